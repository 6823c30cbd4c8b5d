"""Objects as they are drawn on their picture."""

import numpy as np

from paritop.core.tensors import Array
from paritop.data.labels import ClassNames
from paritop.data.preprocessing.feeder import Placement
from paritop.results import PictureObject
from paritop.tasks.detection.objects import VISIBLE, Objects
from paritop.tasks.regions import coarse_mask, on_picture


def drawn(
    objects: Objects, place: Placement, classes: ClassNames, differs: Array | None = None
) -> tuple[PictureObject, ...]:
    """Convert objects to shares of the picture, for drawing. Labels have no `differs`, and no confidences."""
    start, extent = np.array([place.left, place.top]), np.array([place.width, place.height])

    def shares(points: Array) -> tuple[tuple[float, float], ...]:
        return tuple((x, y) for x, y in np.round((points[:, :2] - start) / extent, 4).tolist())

    points, masks = objects.keypoints, None if objects.prototypes is None else objects.masks()
    return tuple(
        PictureObject(
            name=classes.name(int(objects.classes[at])),
            confidence=None if differs is None else round(float(objects.scores[at]), 4),
            corners=shares(outline),
            keypoints=() if points is None else shares(points[at][points[at, :, 2] >= VISIBLE]),
            mask=None if masks is None else coarse_mask(on_picture(masks[at], place)),
            differs=differs is not None and bool(differs[at]),
        )
        for at, outline in enumerate(objects.outlines())
    )
