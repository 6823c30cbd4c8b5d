"""Detections, matched by class, overlap and score in any order."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from paritop.config import schema
from paritop.core.layouts import show_shape
from paritop.core.tensors import Array
from paritop.errors import ModelError
from paritop.results import Tolerance
from paritop.verdict.outcome import RuleOutcome

_MAX_DETECTIONS = 3000
_SCORE_MARGIN = 0.05
"""A quantized score may lie a few steps beyond 0 or 1."""


@dataclass(frozen=True)
class DetectedBoxes:
    """The detections in one image."""

    corners: Array
    scores: Array
    classes: Array

    def above(self, score: float) -> "DetectedBoxes":
        kept = np.flatnonzero(self.scores >= score)
        if len(kept) > _MAX_DETECTIONS:
            raise ModelError(f"{len(kept)} detections are past the limit of {_MAX_DETECTIONS}. Raise `threshold`")
        return DetectedBoxes(self.corners[kept], self.scores[kept], self.classes[kept])


def parse(
    rule: schema.DetectionsTolerance, tensors: Sequence[Array], transposed: bool, scale: Array
) -> list[DetectedBoxes]:
    """One `DetectedBoxes` for each image, from one output of rows or from the outputs that the rule names.

    `scale` multiplies x and y.
    """
    first = np.asarray(tensors[0], np.float64)
    first = first.swapaxes(-1, -2) if transposed else first
    least = 4 if rule.boxes else 6 if rule.columns == "objectness,class_scores" else 5
    if first.ndim not in (2, 3) or first.shape[-1] < least or (rule.boxes and first.shape[-1] != 4):
        raise ModelError(
            f"an output of shape {show_shape(tensors[0].shape)} does not hold boxes. Correct its `tolerance`"
        )
    if rule.columns == "score,class" and first.shape[-1] > 6:  # Keypoints or masks would go unchecked.
        raise ModelError(
            f"an output of shape {show_shape(tensors[0].shape)} has more columns than a box, a score and a class. "
            "Set `columns` in its `tolerance`, or choose another rule"
        )
    rows = first if first.ndim == 3 else first[None]
    classes = np.zeros(rows.shape[:2])
    if not rows.size:
        scores = classes
    elif rule.boxes:
        if not tensors[1].size or tensors[1].size % classes.size or (rule.classes and tensors[2].size != classes.size):
            raise ModelError("the boxes, scores and classes differ in number. Correct the `tolerance`")
        by_class = tensors[1].ndim == 3 and tensors[1].shape[1] != rows.shape[1]
        each = (tensors[1].swapaxes(1, 2) if by_class else tensors[1]).reshape(*classes.shape, -1)
        scores, classes = each.max(-1), tensors[2].reshape(classes.shape) if rule.classes else each.argmax(-1)
    elif rule.columns == "score,class":
        scores, classes = rows[..., 4], np.rint(rows[..., 5]) if rows.shape[-1] > 5 else classes
    else:
        each = rows[..., 4:] if rule.columns == "class_scores" else rows[..., 5:] * rows[..., 4:5]
        scores, classes = each.max(-1), each.argmax(-1)
    start, extent = rows[..., :2] * scale, rows[..., 2:4] * scale
    if rule.box_format != "xyxy":
        start = start - extent / 2 if rule.box_format == "cxcywh" else start
        extent = start + extent
    corners = np.concatenate([np.minimum(start, extent), np.maximum(start, extent)], -1)
    return [DetectedBoxes(*image) for image in zip(corners, scores, classes, strict=True)]


def are_scores(columns: Array) -> Array:
    """Whether each column could hold scores, which lie between 0 and 1."""
    return np.asarray((abs(columns - 0.5) <= 0.5 + _SCORE_MARGIN).all(axis=0))


def has_columns_first(head: Array) -> bool:
    """Guess whether a raw detection head without metadata is [columns, candidates] or the transpose.

    The fifth column holds only scores, and the fifth candidate does not. If the values fit either way, as with
    normalised boxes, the longer axis is taken to be the candidates.
    """
    if head.ndim < 2 or min(head.shape[-2:]) <= 4:
        return False
    as_first, as_last = (bool(are_scores(each).all()) for each in (head[..., 4, :], head[..., 4]))
    return as_first if as_first != as_last else head.shape[-2] < head.shape[-1]


def iou(a: Array, b: Array) -> Array:
    """The intersection over union of boxes whose corners are on the last axis. The other axes broadcast."""
    wide, high = (
        np.maximum(np.minimum(a[..., at + 2], b[..., at + 2]) - np.maximum(a[..., at], b[..., at]), 0) for at in (0, 1)
    )
    own, other = ((each[..., 2] - each[..., 0]) * (each[..., 3] - each[..., 1]) for each in (a, b))
    shared = wide * high
    union = own + other - shared
    return np.asarray(shared / union if (union > 0).all() else np.where(union > 0, shared / union, (a == b).all(-1)))


def overlaps(first: Array, second: Array) -> Array:
    return iou(first[:, None], second[None])


class DetectionsRule:
    """Holds a detector's outputs to a `detections` tolerance."""

    def __init__(self, rule: schema.DetectionsTolerance) -> None:
        self._rule = rule
        self._transposed: bool | None = None
        self._matched = self._missing = self._extra = self._broken = 0
        self._least_overlap = 1.0

    def add(self, expected: Sequence[Array], actual: Sequence[Array]) -> None:
        rule = self._rule
        if self._transposed is None:  # Raw heads often put their thousands of candidates on the last axis.
            self._transposed = rule.columns != "score,class" and not rule.boxes and has_columns_first(expected[0])
        self._broken += any(
            (~np.isfinite(b)).sum() > (~np.isfinite(a)).sum() for a, b in zip(expected, actual, strict=True)
        )
        first = parse(rule, expected, self._transposed, np.ones(2))
        second = parse(rule, actual, self._transposed, np.asarray(rule.box_scale))
        if len(first) != len(second):
            raise ModelError(f"it gives detections for {len(second)} images, the source for {len(first)}")
        # A detection just under the threshold may match one just over it, and needs no match itself.
        floor = max(rule.threshold - rule.score, 1e-9)
        for source, converted in zip(first, second, strict=True):
            self._match(source.above(floor), converted.above(floor))

    def _match(self, source: DetectedBoxes, converted: DetectedBoxes) -> None:
        rule = self._rule
        overlap, gap = overlaps(source.corners, converted.corners), np.abs(source.scores[:, None] - converted.scores)
        allowed = (overlap >= rule.iou) & (gap <= rule.score) & (source.classes[:, None] == converted.classes)
        unmatched, unclaimed = np.ones(len(source.scores), bool), np.ones(len(converted.scores), bool)
        for row, column in np.argwhere(allowed)[np.argsort((gap - overlap)[allowed], kind="stable")]:
            if unmatched[row] and unclaimed[column]:
                unmatched[row] = unclaimed[column] = False
                self._matched += bool(source.scores[row] >= rule.threshold)
                self._least_overlap = min(self._least_overlap, float(overlap[row, column]))
        self._missing += int((unmatched & (source.scores >= rule.threshold)).sum())
        self._extra += int((unclaimed & (converted.scores >= rule.threshold)).sum())

    def outcome(self) -> RuleOutcome:
        rule, total = self._rule, self._matched + self._missing
        passed = not (self._missing or self._extra or self._broken)
        text = f"{self._matched} of {total} detections match within IoU {rule.iou:g} and score ±{rule.score:g}"
        text += f", and {self._extra} are extra" if self._extra else ""
        text += ", and some are NaN" if self._broken else ""
        tolerance = Tolerance(
            rule="detections", limit=rule.iou, tightest=self._least_overlap if passed else None, description=text
        )
        unproven = f"the source detects nothing above {rule.threshold:g}" if passed and not total else ""
        return RuleOutcome(passed, f"{self._matched}/{total + self._extra} boxes", text, tolerance, unproven)
