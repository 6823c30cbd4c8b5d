"""COCO's mean average precision: over the classes, over IoU from 0.5 to 0.95, and at 101 recalls."""

from collections import Counter

import numpy as np

from paritop.core.tensors import Array
from paritop.verdict.detections_rule import DetectedBoxes, overlaps

_IOUS = np.linspace(0.5, 0.95, 10)
_RECALLS = np.linspace(0, 1, 101)
_MAX_PER_CLASS = 100
_DETECTION = np.dtype([("kind", np.int16), ("score", np.float32), ("hits", np.uint16)])
"""`hits` has a bit for each IoU."""


class AveragePrecision:
    def __init__(self) -> None:
        self._detections: list[Array] = [np.zeros(0, _DETECTION)]
        self._truths: Counter[int] = Counter()

    def add(self, found: DetectedBoxes, truth: DetectedBoxes) -> None:
        self._truths.update(truth.classes.astype(int).tolist())
        order, rows = np.argsort(-found.scores, kind="stable"), list[tuple[int, float, int]]()
        for kind in np.unique(found.classes):
            own = order[found.classes[order] == kind][:_MAX_PER_CLASS]
            hits = _hits(overlaps(found.corners[own], truth.corners[truth.classes == kind]))
            rows += zip([kind] * len(own), found.scores[own], hits, strict=True)
        self._detections.append(np.array(rows, _DETECTION))

    def mean(self) -> float | None:
        """None without a labelled box."""
        self._detections = [every := np.concatenate(self._detections)]
        precisions = []
        for kind, count in self._truths.items():
            own = every[every["kind"] == kind]
            hits = own["hits"][np.argsort(-own["score"], kind="stable")]
            for bit in range(len(_IOUS)):
                right = np.cumsum(hits >> bit & 1)
                best_after = np.maximum.accumulate((right / np.arange(1, len(right) + 1))[::-1])[::-1]
                precisions.append(np.append(best_after, 0)[np.searchsorted(right / count, _RECALLS)].mean())
        return float(np.mean(precisions)) if precisions else None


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
