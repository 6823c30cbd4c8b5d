"""Objects in YOLO's text files: boxes, polygons, oriented boxes and keypoints."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from paritop.core.tensors import Array
from paritop.data.data_set import DataItem, DataSet, Labelling, UnreadableSampleError
from paritop.data.labels import model_classes
from paritop.data.model_card import ModelCard
from paritop.errors import ModelError

MAX_CLASS = 1 << 14
_MARGIN = 0.1
"""How far a label may reach out of its picture."""


def label_folders(pictures: Path) -> list[Path]:
    """Where YOLO's text files may be: beside the pictures, or in `labels` where those are in `images`."""
    parts = pictures.parts
    places = [at for at, part in enumerate(parts) if part.lower() == "images"][-1:]
    return [pictures, *(Path(*parts[:at], "labels", *parts[at + 1 :]) for at in places)]


def label_file(item: DataItem) -> Path | None:
    if not isinstance(picture := item.content, Path):
        return None
    candidates = [folder / f"{picture.stem}.txt" for folder in reversed(label_folders(picture.parent))]
    return next((each for path in candidates for each in (path, path.with_suffix(".TXT")) if each.is_file()), None)


@dataclass(frozen=True)
class Label:
    """One object. Its points are shares of the picture's width and height."""

    kind: int
    outline: Array
    """A polygon's points, or the four corners of a box."""
    is_polygon: bool = False
    keypoints: Array | None = None
    """For each, x, y and whether it is labelled."""


@dataclass(frozen=True)
class YoloLabels:
    """How the labels of one set are read for one model."""

    keypoints: tuple[int, int] = (0, 0)
    classes: Sequence[int] = ()
    """The model's number for each class of the labels. It is empty if neither says which classes there are."""
    note: str = ""

    @classmethod
    def of(cls, data: DataSet, card: ModelCard, names: Sequence[str]) -> "YoloLabels":
        """The label reader for a data set and a model. `names` are the model's classes."""
        stated, own = data.labelling or Labelling(), card.head.keypoints if card.head else (0, 0)
        if stated.keypoints[0] and own[0] not in (0, stated.keypoints[0]):
            raise ModelError(
                f"{data.name} has {stated.keypoints[0]} keypoints in its `kpt_shape`, and the model gives {own[0]}. "
                "Give it the data that the model was trained for"
            )
        return cls(stated.keypoints if stated.keypoints[0] else own, *model_classes(data.name, stated.names, names))

    def read(self, item: DataItem) -> list[Label]:
        """A picture's objects. It has none if there is no label file, and a line that is repeated counts once."""
        if (path := label_file(item)) is None:
            return []
        try:
            lines = path.read_text(encoding="utf-8-sig").split("\n")
        except (OSError, UnicodeDecodeError):
            raise UnreadableSampleError(f"{path.name} cannot be read as UTF-8 text") from None
        found = {}
        for number, line in ((number, line) for number, line in enumerate(lines, 1) if line.strip()):
            try:
                kind, *values = row = tuple(map(float, line.replace(",", ".").split()))
                found[row] = self._label(kind, np.array(values))
            except ValueError:
                form = "`class x y width height`" + (self.keypoints[0] > 0) * f" and {self.keypoints[0]} keypoints"
                raise UnreadableSampleError(f"line {number} of {path.name} is not {form}, from 0 to 1") from None
            except IndexError:
                problem = f"has class {kind:g}, and the last is {len(self.classes) - 1}"
                raise UnreadableSampleError(f"line {number} of {path.name} {problem}") from None
        return list(found.values())

    def _label(self, kind: float, values: Array) -> Label:
        if not 0 <= kind < MAX_CLASS or kind % 1 or len(values) < 4 or not np.isfinite(values).all():
            raise ValueError
        number, (count, width) = self.classes[int(kind)] if self.classes else int(kind), self.keypoints
        if count and len(values) not in (4, 4 + count * width):
            raise ValueError
        has_visibilities = len(values) % 3 == 1 and np.isin(values[6::3], (0, 1, 2)).all()
        if not count and len(values) >= 6 and len(values) % 2 == 0 and not has_visibilities:
            return Label(number, _within_picture(values).reshape(-1, 2), is_polygon=True)
        centre, size = _within_picture(values[:4]).reshape(2, 2)
        outline = centre + size * np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) / 2
        if not count or len(values) == 4:
            return Label(number, outline)
        points = values[4:].reshape(count, width)
        is_labelled = points[:, 2] != 0 if width == 3 else (points >= 0).all(axis=1)
        _within_picture(points[is_labelled, :2])
        return Label(number, outline, keypoints=np.column_stack([points[:, :2], is_labelled]))


def _within_picture(values: Array) -> Array:
    if (abs(values - 0.5) > 0.5 + _MARGIN).any():
        raise ValueError
    return values
