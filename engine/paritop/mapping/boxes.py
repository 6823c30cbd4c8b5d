"""The output of an Ultralytics model that holds its boxes, and their unit.

Its exports for TensorFlow give boxes and keypoints as shares of the input's size, and its others in pixels. That lets
one int8 range hold both the boxes and the scores. Its own loader multiplies them back, and so does paritop.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from paritop.core.counterparts import BoxScale, OutputMapping, OutputPart, SampleOutputs
from paritop.core.layouts import picture_size
from paritop.core.quantization import decode
from paritop.core.tensors import Array
from paritop.data.ultralytics import HeadTask, UltralyticsHead
from paritop.errors import ModelError
from paritop.inputs.samples import InputPlan
from paritop.mapping.outputs import agreement_db
from paritop.metrics.decibels import finite

DIVIDING_FORMATS = ("tflite", "saved_model", "frozen_graph")


@dataclass(frozen=True, kw_only=True)
class BoxOutputs:
    heads: Sequence[UltralyticsHead]
    """The heads that the metadata of the two sides describe. It may be stale, so the output's shape picks one."""
    mismatch: str
    """The error to raise if the outputs confirm that only one side selects its best boxes."""
    may_be_divided: tuple[bool, bool]
    """Whether the source's and the conversion's format may hold normalised coordinates.

    The values then say whether it does. The metadata cannot: it is the same for a file that was converted from the ONNX
    export and keeps its pixels, and a quantizer may drop it.
    """

    def mark(
        self, outputs: Sequence[OutputMapping], feeds: Sequence[InputPlan], run: SampleOutputs
    ) -> tuple[OutputMapping, ...]:
        takes_a_picture = len(feeds) == 1 and len(feeds[0].shape) == 4
        size = picture_size(feeds[0].shape) if takes_a_picture and any(self.may_be_divided) else None
        marked = (self._marked(each, size, run) for each in outputs)
        return tuple(
            replace(each, score=agreement_db(each, [run])) if each.holds_boxes and each.converted else each
            for each in marked
        )

    def _marked(self, output: OutputMapping, size: tuple[int, int] | None, run: SampleOutputs) -> OutputMapping:
        expected = decode(run[0][output.source.name], output.source)
        if expected.ndim != 3:
            return output
        if self.mismatch and (not output.converted or output.align(run) is None):
            raise ModelError(self.mismatch)
        head = self._head(expected.shape)
        axis = -1 if head.selects else -2
        if expected.shape[axis] <= max(head.first_extra - 1, *head.coordinates(1)):
            return output
        output = replace(output, has_ranked_rows=head.selects, parts=_parts(head, axis, expected.shape[axis]))
        if not size or not output.converted or (aligned := output.align(run)) is None:
            return output
        in_source, in_converted = (
            _magnitude(each.take(range(4), axis)) for each in (expected, output.to_real(aligned))
        )
        halfway = math.sqrt(min(size))  # The geometric mean of the two possible factors, 1 and the size.
        in_conversion = self.may_be_divided[1] and in_source > in_converted * halfway
        if not (in_conversion or (self.may_be_divided[0] and in_converted > in_source * halfway)):
            return output
        factors = np.ones(expected.shape[axis])
        factors[head.coordinates(0)], factors[head.coordinates(1)] = size if in_conversion else 1 / np.array(size)
        what = "boxes and keypoints" if head.keypoints[0] else "boxes"
        return replace(output, box_scale=BoxScale(axis, tuple(factors.tolist()), what, size))

    def _head(self, shape: Sequence[int]) -> UltralyticsHead:
        """The head that fits this shape, with or without selection of boxes, which older exports do not record."""
        options = *self.heads, *(replace(each, selects=not each.selects) for each in self.heads if not each.is_detr)
        return next((each for each in options if each.describes(shape)), self.heads[0])


def _parts(head: UltralyticsHead, axis: int, width: int) -> tuple[OutputPart, ...]:
    extra = {HeadTask.SEGMENT: "mask weights", HeadTask.POSE: "visibility", HeadTask.OBB: "angles"}
    names = ["boxes"] * 4 + (["scores", "classes"] if head.selects else ["scores"] * head.classes)
    names += [extra.get(head.task, "the rest")] * (width - len(names))
    for column in head.coordinates(0)[2:] + head.coordinates(1)[2:]:
        names[column] = "keypoints"
    return tuple(
        OutputPart(name, axis, tuple(at for at, each in enumerate(names) if each == name))
        for name in dict.fromkeys(names)
    )


def _magnitude(boxes: Array) -> float:
    return float(np.abs(finite(boxes.astype(np.float64))).sum())
