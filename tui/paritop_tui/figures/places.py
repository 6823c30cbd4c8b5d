"""What the source, the conversion and the labels have at each place of a picture, side by side."""

from typing import NamedTuple

import numpy as np

from paritop.frontend import Array
from paritop.results import Mask, PictureObject, PictureObjects
from paritop_tui.formatting.text import printable

SIDES = ("source", "conversion", "labels")
DIFFERS = "≠"
_SAME_PLACE_IOU = 0.3
"""The IoU from which boxes share a place. It is looser than a task's, so that a moved box stays beside its original."""


class Place(NamedTuple):
    number: int
    objects: tuple[PictureObject | None, ...]
    """One for each side. There is no third without labels."""

    @property
    def differs(self) -> bool:
        return any(each.differs for each in self.objects if each)

    @property
    def tag(self) -> str:
        return f"{DIFFERS * self.differs}{self.number}"


def places_of(objects: PictureObjects) -> list[Place]:
    """Group the sides' objects by place. The places that differ come first, and then the most confident."""
    sides = [objects.source, objects.converted, *([objects.labels] if objects.labels else [])]
    rows: list[list[PictureObject | None]] = []
    for column, side in enumerate(sides):
        likeness = _likeness([next(filter(None, row)) for row in rows], list(side))
        left = dict(enumerate(side))
        while likeness.size and likeness.max() > 0:
            row, at = map(int, np.unravel_index(likeness.argmax(), likeness.shape))
            rows[row][column], likeness[row], likeness[:, at] = left.pop(at), 0, 0
        rows += [[each if at == column else None for at in range(len(sides))] for each in left.values()]
    places = sorted(
        (Place(0, tuple(row)) for row in rows),
        key=lambda place: (not place.differs, -max(each.confidence or 0 for each in place.objects if each)),
    )
    return [place._replace(number=number) for number, place in enumerate(places, 1)]


def name_of(found: PictureObject) -> str:
    """An object's class name. A bare number gets "class" before it, or it would read as that of a place."""
    return "class " * found.name.isdecimal() + printable(found.name)


def caption(found: PictureObject | None) -> str:
    if found is None:
        return "none here"
    return name_of(found) + ("" if found.confidence is None else f" {found.confidence:.2f}")


def mask_cells(mask: Mask) -> Array:
    """A mask as a boolean grid, which is true inside it."""
    cells = np.zeros(mask.height * mask.width, bool)
    inside = np.repeat(np.arange(len(mask.runs)) % 2, mask.runs)[: cells.size]
    cells[: inside.size] = inside
    return cells.reshape(mask.height, mask.width)


def bounds(found: PictureObject) -> Array:
    """Left, top, right and bottom, as shares of the picture."""
    points = np.reshape(found.corners or found.keypoints, (-1, 2))
    if not found.corners and found.mask:
        cells = np.argwhere(mask_cells(found.mask))[:, ::-1]
        points = np.concatenate([cells, cells + 1]) / (found.mask.width, found.mask.height)
    points = np.nan_to_num(points).clip(0, 1) if len(points) else np.zeros((1, 2))
    return np.concatenate([points.min(axis=0), points.max(axis=0)])


def _likeness(placed: list[PictureObject], others: list[PictureObject]) -> Array:
    """How alike each pair of objects is, or 0 if they lie apart. The regions of a semantic mask go by their class."""
    ours, theirs = (np.reshape([bounds(each) for each in side], (-1, 4)) for side in (placed, others))
    ours = ours[:, None]
    shared = (np.minimum(ours[..., 2:], theirs[:, 2:]) - np.maximum(ours[..., :2], theirs[:, :2])).clip(0).prod(axis=2)
    areas = sum((each[..., 2:] - each[..., :2]).prod(axis=-1) for each in (ours, theirs))
    iou = shared / np.maximum(areas - shared, 1e-12)
    named_alike = np.reshape([one.name == other.name for one in placed for other in others], iou.shape)
    agree = np.reshape([not one.differs and not other.differs for one in placed for other in others], iou.shape)
    is_box = np.array([bool(each.corners) for each in others], bool)
    return np.asarray(np.where(is_box, (iou >= _SAME_PLACE_IOU) * (iou + named_alike + agree), named_alike))
