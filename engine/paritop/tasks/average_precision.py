"""COCO's mean average precision: over the classes, over IoU from 0.5 to 0.95, and at 101 recalls."""

from array import array

import numpy as np

from paritop.core.tensors import Array
from paritop.verdict.detections_rule import DetectedBoxes, overlaps

_IOUS = np.linspace(0.5, 0.95, 10)
_RECALLS = np.linspace(0, 1, 101)
_MAX_PER_CLASS = 100
_DETECTION = np.dtype([("picture", np.uint32), ("kind", np.int16), ("score", np.float32), ("hits", np.uint16)])
"""`hits` has a bit for each IoU."""


class AveragePrecision:
    def __init__(self) -> None:
        self._detections: list[Array] = [np.zeros(0, _DETECTION)]
        self._truths = array("i")
        """The picture and the class of each labelled box."""
        self._pictures = 0

    def add(self, found: DetectedBoxes, truth: DetectedBoxes) -> None:
        for kind in truth.classes.astype(int).tolist():
            self._truths.extend((self._pictures, kind))
        order, rows = np.argsort(-found.scores, kind="stable"), list[tuple[int, int, float, int]]()
        for kind in np.unique(found.classes):
            own = order[found.classes[order] == kind][:_MAX_PER_CLASS]
            hits = _hits(overlaps(found.corners[own], truth.corners[truth.classes == kind]))
            rows += [(self._pictures, kind, *each) for each in zip(found.scores[own], hits, strict=True)]
        self._detections.append(np.array(rows, _DETECTION))
        self._pictures += 1

    def by_picture(self) -> Array | None:
        """What each picture adds to the mAP, which is their sum. None without a labelled box."""
        self._detections = [every := np.concatenate(self._detections)]
        kinds, counts = np.unique(self._truths[1::2], return_counts=True)
        parts = np.zeros(self._pictures)
        for kind, count in zip(kinds, counts, strict=True):
            own = every[every["kind"] == kind]
            own = own[np.argsort(-own["score"], kind="stable")]
            each = sum(_by_detection(own["hits"] >> bit & 1, count) for bit in range(len(_IOUS)))
            parts += np.bincount(own["picture"], each, self._pictures)
        return parts / (len(kinds) * len(_IOUS)) if len(kinds) else None

    def largest_part(self) -> float:
        """The most that one picture's labelled boxes are worth."""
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


def _hits(overlap: Array) -> list[int]:
    """Each detection, the surest first, takes the free labelled box that it overlaps most."""
    hits = [0] * len(overlap)
    for bit, least in enumerate(_IOUS if overlap.size else ()):
        free = overlap.copy()
        for row in np.flatnonzero(overlap.max(axis=1) >= least):
            if free[row].max() >= least:
                free[:, free[row].argmax()] = -1
                hits[row] |= 1 << bit
    return hits
