"""The objects that a model finds in one picture, or that its labels mark."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from paritop.core.tensors import Array

VISIBLE = 0.5
"""Applications show a keypoint from this confidence on."""
_UNIT_CORNERS = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) / 2


@dataclass(frozen=True)
class Objects:
    """The objects in one picture. Each array has a row for each, and lengths are in the pixels of the model's input."""

    corners: Array
    """Left, top, right and bottom. An oriented box has those from before it is turned about its centre."""
    scores: Array
    classes: Array
    angles: Array | None = None
    """In radians."""
    keypoints: Array | None = None
    """For each, x, y and a confidence."""
    coefficients: Array | None = None
    prototypes: Array | None = None
    """Maps that cover the input, and that all objects share. A mask is where their weighted sum is positive.

    Labels have no coefficients, and a map of its own for each object.
    """
    cell: tuple[float, float] = (1, 1)
    """The width and the height of a cell of those maps."""

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, which: Array | Sequence[int] | slice) -> Self:
        rows = ("corners", "scores", "classes", "angles", "keypoints", "coefficients")
        return replace(self, **{name: each[which] for name in rows if (each := getattr(self, name)) is not None})

    @property
    def centres(self) -> Array:
        return np.asarray((self.corners[:, :2] + self.corners[:, 2:]) / 2)

    @property
    def sizes(self) -> Array:
        return np.asarray(self.corners[:, 2:] - self.corners[:, :2])

    def outlines(self) -> Array:
        """The four corners of each box, in order around it."""
        offsets = self.sizes[:, None] * _UNIT_CORNERS
        offsets = offsets if self.angles is None else turned(offsets, self.angles[:, None])
        return np.asarray(self.centres[:, None] + offsets)

    def mask_logits(self) -> Array:
        assert self.coefficients is not None and self.prototypes is not None
        return np.tensordot(self.coefficients, self.prototypes, 1)

    def cells_in_boxes(self) -> Array:
        assert self.prototypes is not None
        left, top, right, bottom = (self.corners / np.tile(self.cell, 2)).T[..., None, None]
        rows, columns = np.arange(self.prototypes.shape[1])[:, None], np.arange(self.prototypes.shape[2])
        return np.asarray(((columns >= left) & (columns < right)) & ((rows >= top) & (rows < bottom)))

    def masks(self) -> Array:
        if self.coefficients is None and self.prototypes is not None:
            return self.prototypes
        return np.asarray((self.mask_logits() > 0) & self.cells_in_boxes())


def corners_of(centres: Array, sizes: Array) -> Array:
    return np.concatenate([centres - sizes / 2, centres + sizes / 2], axis=-1)


def turned(points: Array, angles: Array) -> Array:
    """Rotate points about the origin, clockwise on a picture."""
    x, y, cos, sin = points[..., 0], points[..., 1], np.cos(angles), np.sin(angles)
    return np.stack([x * cos - y * sin, x * sin + y * cos], axis=-1)
