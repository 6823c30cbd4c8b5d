"""What Ultralytics' metadata says about the output of an export."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Any, Self

import msgspec

_Count = Annotated[int, msgspec.Meta(gt=0)]
ENTRY_TYPES: Mapping[str, Any] = {
    "task": str,
    "imgsz": _Count | Annotated[list[_Count], msgspec.Meta(min_length=1)],
    "stride": _Count,
    "names": list[Any] | dict[Any, Any] | None,
    "args": dict[Any, Any] | None,
    "kpt_shape": tuple[_Count, _Count] | None,
}


class HeadTask(StrEnum):
    """The values of `task` whose output holds boxes."""

    DETECT = "detect"
    SEGMENT = "segment"
    POSE = "pose"
    OBB = "obb"


@dataclass(frozen=True, kw_only=True)
class UltralyticsHead:
    """The layout of an Ultralytics detector's output.

    A raw head gives [batch, 4 + classes + extras, candidates]: a box's centre and size, and a score for each class.

    One that `selects` gives [batch, detections, 6 + extras]: a box, a score and a class. The extras are a mask's
    coefficients, keypoints or an angle.
    """

    task: HeadTask
    classes: int
    selects: bool = False
    """The model selects the final boxes itself: it is end-to-end, has NMS in its graph, or is an RT-DETR."""
    is_detr: bool = False
    """Its boxes are centres and sizes, as shares of the input's size."""
    keypoints: tuple[int, int] = (0, 0)
    """How many there are, and how many values each has: x, y and perhaps a confidence."""

    @classmethod
    def of(cls, metadata: Mapping[str, Any]) -> Self | None:
        """The head that the metadata describes. None for a model that gives no boxes."""
        if (task := metadata.get("task")) not in list(HeadTask):
            return None
        is_detr, arguments = metadata.get("head") == "RTDETRDecoder", metadata.get("args") or {}
        count, width = metadata.get("kpt_shape") or (0, 0)
        return cls(
            task=HeadTask(task),
            classes=len(metadata.get("names") or ()),
            selects=is_detr or metadata.get("end2end") is True or arguments.get("nms") is True,
            is_detr=is_detr,
            keypoints=(int(count), int(width)),
        )

    @property
    def first_extra(self) -> int:
        return 6 if self.selects else 4 + self.classes

    def describes(self, shape: Sequence[int]) -> bool:
        """Whether an output of three axes has as many columns as this head."""
        extras = shape[2 if self.selects else 1] - self.first_extra
        if self.task is HeadTask.SEGMENT:
            return 0 < extras < shape[1 if self.selects else 2]
        return extras == self.keypoints[0] * self.keypoints[1] + (self.task is HeadTask.OBB)

    def coordinates(self, axis: int) -> list[int]:
        """The columns that are measured along x (0) or along y (1)."""
        count, width = self.keypoints
        return [axis, 2 + axis, *(self.first_extra + width * each + axis for each in range(count))]
