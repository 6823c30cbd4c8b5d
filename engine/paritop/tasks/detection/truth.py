"""A picture's labels, as objects in the model's input."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from paritop.core.tensors import Array
from paritop.data.preprocessing.feeder import Placement
from paritop.data.yolo_labels import Label
from paritop.tasks.detection.objects import Objects, corners_of, turned

_OUTLINE_STEP = 0.25
"""The distance in pixels between the points that are sampled along an outline."""


def labelled_objects(labels: Sequence[Label], place: Placement, like: Objects) -> Objects:
    """Labels as `Objects`, with angles, keypoints or masks if `like` has them and the labels do too."""
    start, extent = np.array([place.left, place.top]), np.array([place.width, place.height])
    outlines = [start + extent * each.outline for each in labels]
    corners = np.array([[*each.min(axis=0), *each.max(axis=0)] for each in outlines]).reshape(-1, 4)
    truth = Objects(corners, np.ones(len(labels)), np.array([each.kind for each in labels], np.int64))
    if like.angles is not None:
        boxes = np.array([_smallest_box(each) for each in outlines]).reshape(-1, 5)
        return replace(truth, corners=boxes[:, :4], angles=boxes[:, 4])
    if like.keypoints is not None:
        points = np.zeros((len(labels), *like.keypoints.shape[1:]))
        for row, each in enumerate(labels):
            if each.keypoints is not None:
                points[row] = each.keypoints * np.append(extent, 1) + np.append(start, 0)
        return replace(truth, keypoints=points)
    if like.prototypes is not None and all(each.is_polygon for each in labels):
        maps = _masks(outlines, (place.input_height, place.input_width), like.prototypes.shape[1:])
        return replace(truth, prototypes=maps, cell=like.cell)
    return truth


def _smallest_box(points: Array) -> list[float]:
    """The smallest rotated box around a polygon that lies along one of its sides: its upright corners and its angle."""
    sides = np.roll(points, -1, axis=0) - points
    angles = np.arctan2(sides[:, 1], sides[:, 0])
    upright = turned(points[None], -angles[:, None])
    low, high = upright.min(axis=1), upright.max(axis=1)
    best = (high - low).prod(axis=1).argmin()
    return [*corners_of(turned((low + high)[best] / 2, angles[best]), (high - low)[best]), angles[best]]


def _masks(polygons: Sequence[Array], shape: tuple[int, int], grid: Sequence[int]) -> Array:
    """Rasterise polygons at the input's size, and sample them at the centres of the grid's cells.

    A smaller mask covers a larger one, as in training.
    """
    from PIL import Image, ImageDraw

    centres = [(np.arange(count) + 0.5) * side / count - 0.5 for count, side in zip(grid, shape, strict=True)]
    rows, columns = (np.array([np.floor(each), np.ceil(each)], int) for each in centres)
    masks = np.zeros((len(polygons), *grid), bool)
    for mask, polygon in zip(masks, polygons, strict=True):
        canvas = Image.new("L", (shape[1] + 1, shape[0] + 1))
        ImageDraw.Draw(canvas).polygon(_pixels_along(polygon).ravel().tolist(), fill=1, outline=1)
        mask[:] = np.asarray(canvas)[rows][..., columns].mean(axis=(0, 2)) >= 1 / 2
    covered = np.zeros(grid, bool)
    for at in np.argsort(masks.sum(axis=(1, 2)), kind="stable"):
        masks[at], covered = masks[at] & ~covered, covered | masks[at]
    return masks


def _pixels_along(polygon: Array) -> Array:
    """The pixels that a polygon's outline passes through. A mask has all of them, whatever its corners round to."""
    closed = np.concatenate([polygon, polygon[:1]])
    way = np.concatenate([[0], np.cumsum(np.linalg.norm(np.diff(closed, axis=0), axis=1))])
    stops = np.sort(np.concatenate([way, np.arange(0, way[-1], _OUTLINE_STEP)]))
    return np.column_stack([np.interp(stops, way, each) for each in closed.T]).astype(int)
