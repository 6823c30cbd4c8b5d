"""How alike each of some objects is to each of some others, from 0 to 1, by the measures that mAP is defined with."""

import numpy as np

from paritop.core.tensors import Array
from paritop.tasks.detection.objects import Objects
from paritop.verdict.detections_rule import overlaps

_TINY = 1e-7
_BODY_SHARE = 0.53
"""The share of its box that a person covers, on average in COCO. YOLO's labels have no areas."""
_COCO_SIGMAS = np.array([26, 25, 25, 35, 35, 79, 79, 72, 72, 62, 62, 107, 107, 87, 87, 89, 89]) / 1000


def box_similarity(first: Objects, second: Objects) -> Array:
    """The IoU, or the probabilistic IoU of oriented boxes."""
    if first.angles is None or second.angles is None:
        return overlaps(first.corners, second.corners)
    # Each box stands for the Gaussian with its mean and covariance, and the IoU is 1 less their Hellinger distance.
    xx, yy, xy = ((a[:, None] + b) / 2 for a, b in zip(_covariance(first), _covariance(second), strict=True))
    x, y = np.moveaxis(first.centres[:, None] - second.centres, -1, 0)
    determinant = xx * yy - xy**2 + _TINY
    apart = (yy * x**2 - 2 * xy * x * y + xx * y**2) / determinant
    spreads = np.outer(abs(first.sizes.prod(axis=1)) / 12, abs(second.sizes.prod(axis=1)) / 12) + _TINY
    return np.asarray(1 - np.sqrt(np.maximum(1 - np.exp(-apart / 8) * np.sqrt(spreads / determinant), 0)))


def _covariance(boxes: Objects) -> tuple[Array, Array, Array]:
    assert boxes.angles is not None
    (along, across), cos, sin = boxes.sizes.T**2 / 12, np.cos(boxes.angles), np.sin(boxes.angles)
    return along * cos**2 + across * sin**2, along * sin**2 + across * cos**2, (along - across) * cos * sin


def keypoint_similarity(found: Objects, truth: Objects, sigmas: tuple[float, ...]) -> Array:
    """COCO's OKS. With no `sigmas`, 17 keypoints are COCO's, and others get 1 over their number as in Ultralytics."""
    assert found.keypoints is not None and truth.keypoints is not None
    count = truth.keypoints.shape[1]
    spread = np.array(sigmas) if sigmas else _COCO_SIGMAS if count == len(_COCO_SIGMAS) else np.full(count, 1 / count)
    squares = np.square(found.keypoints[:, None, :, :2] - truth.keypoints[..., :2]).sum(axis=-1)
    areas, labelled = _BODY_SHARE * truth.sizes.prod(axis=1)[:, None] + _TINY, truth.keypoints[..., 2]
    each = np.exp(-squares / (2 * areas * (2 * spread) ** 2))
    return np.asarray((each * labelled).sum(axis=-1) / np.maximum(labelled.sum(axis=-1), 1))


def mask_similarity(first: Array, second: Array) -> Array:
    """The IoU of masks on one grid."""
    cells = first.shape[1] * first.shape[2]
    own, other = (each.reshape(len(each), cells).astype(np.float32) for each in (first, second))
    shared = (own @ other.T).astype(np.float64)
    return np.asarray(shared / np.maximum(own.sum(axis=1)[:, None] + other.sum(axis=1) - shared, 1))
