"""COCO's mean average precision: over the classes, over IoU from 0.5 to 0.95, and at 101 recalls."""

from array import array
from typing import NamedTuple

import numpy as np

from paritop.core.tensors import Array
from paritop.tasks.detection.objects import Objects

_IOUS = np.linspace(0.5, 0.95, 10)
_RECALLS = np.linspace(0, 1, 101)
_DETECTION = np.dtype([("picture", np.uint32), ("kind", np.int16), ("score", np.float32), ("hits", np.uint16)])
"""`hits` has a bit for each IoU."""


class AveragePrecisions(NamedTuple):
    by_picture: Array
    """What each picture adds to the mAP50-95, which is their sum."""
    by_picture_at_50: Array
    by_class: dict[int, float]
    """The AP50-95 of each class that has labels."""


class AveragePrecision:
    def __init__(self) -> None:
        self._detections: list[Array] = [np.zeros(0, _DETECTION)]
        self._truths = array("i")
        """The picture and the class of each labelled object."""
        self._pictures = 0

    def add(self, found: Objects, truth: Objects, similarity: Array) -> None:
        """Add one picture. `found` is sorted by confidence. `similarity` has a row for each, and a column per label."""
        for kind in truth.classes.tolist():
            self._truths.extend((self._pictures, kind))
        rows = np.zeros(len(found), _DETECTION)
        rows["picture"], rows["kind"], rows["score"] = self._pictures, found.classes, found.scores
        rows["hits"] = _hits(np.where(found.classes[:, None] == truth.classes, similarity, 0))
        self._detections.append(rows)
        self._pictures += 1

    def result(self) -> AveragePrecisions | None:
        """The average precisions so far. None if there is no labelled object."""
        self._detections = [every := np.concatenate(self._detections)]
        kinds, counts = np.unique(self._truths[1::2], return_counts=True)
        parts, at_50, by_class = np.zeros(self._pictures), np.zeros(self._pictures), {}
        for kind, count in zip(kinds.tolist(), counts, strict=True):
            own = every[every["kind"] == kind]
            own = own[np.argsort(-own["score"], kind="stable")]
            each = np.array([_by_detection(own["hits"] >> bit & 1, count) for bit in range(len(_IOUS))])
            parts += np.bincount(own["picture"], each.mean(axis=0), self._pictures)
            at_50 += np.bincount(own["picture"], each[0], self._pictures)
            by_class[kind] = round(float(each.mean(axis=0).sum()), 12)
        return AveragePrecisions(parts / len(kinds), at_50 / len(kinds), by_class) if len(kinds) else None

    def largest_part(self) -> float:
        """The most that one picture's labelled objects are worth."""
        _, kinds, counts = np.unique(self._truths[1::2], return_inverse=True, return_counts=True)
        return float(np.bincount(self._truths[::2], 1 / counts[kinds]).max() / len(counts))


def _by_detection(hits: Array, truths: int) -> Array:
    """The average precision, shared out by how it moves with each detection's weight.

    A hit earns its precision and raises that of the later hits. A false alarm lowers theirs, and is charged for it.
    """
    if not hits.any():
        return np.zeros(len(hits))
    right, ranks = np.cumsum(hits), np.arange(1, len(hits) + 1)
    precisions = right / ranks
    best_after = np.maximum.accumulate(precisions[::-1])[::-1]
    average = np.append(best_after, 0)[np.searchsorted(right / truths, _RECALLS)].mean()
    raised, lowered = (np.cumsum((hits * each / ranks)[::-1])[::-1] for each in (1, precisions))
    parts = hits * (precisions + raised) - lowered
    return np.asarray(average * parts / parts.sum())


def _hits(similarity: Array) -> Array:
    """For each detection, a bit for each IoU threshold at which it matches a label.

    Each detection, the most confident first, takes the free label that it is most like.
    """
    hits, levels = np.zeros(len(similarity), np.uint16), np.arange(len(_IOUS))
    is_free = np.ones((len(_IOUS), similarity.shape[1]), bool)
    for row in np.flatnonzero((similarity >= _IOUS[0]).any(axis=1)):
        offered = similarity[row] * is_free
        best = offered.argmax(axis=1)
        is_hit = offered[levels, best] >= _IOUS
        is_free[levels[is_hit], best[is_hit]] = False
        hits[row] = (1 << levels[is_hit]).sum()
    return hits
