"""From the numbers that a detector gives to the objects in one picture."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np

from paritop.config.schema import DetectionsTolerance
from paritop.core.tensors import Array
from paritop.data.yolo_labels import MAX_CLASS
from paritop.metrics.decibels import finite
from paritop.tasks.detection.objects import Objects, corners_of
from paritop.tasks.detection.suppression import suppressed
from paritop.verdict.detections_rule import has_columns_first, parse

_MAX_CANDIDATES = 3000
_LARGEST_SHARE = 4
"""Boxes whose coordinates all stay under this are normalised, and not in pixels. They may reach out of the picture."""

Size = tuple[int, int]
"""The width and the height of the model's input."""


@dataclass(frozen=True)
class Candidates:
    """All that a head gives for one picture, each with its best class."""

    objects: Objects
    class_scores: Array | None = None
    """Where a candidate may be of several classes."""
    misnumbered: Array | None = None
    """True where the number of its class is not whole, and its library does not round that."""

    def above(self, least: float, every_class: bool = False) -> Objects:
        """The candidates over a score, the most confident first.

        mAP takes a candidate for `every_class` that it may be, and an application only for its best.
        """
        passing = np.flatnonzero(self.objects.scores >= least)
        if every_class and self.misnumbered is not None:
            passing = passing[~self.misnumbered[passing]]
        if not every_class or self.class_scores is None:
            return self.objects[passing[_surest(self.objects.scores[passing], least)]]
        each = self.class_scores[passing]
        rows, classes = np.divmod(_surest(each.ravel(), least), each.shape[1])
        return replace(self.objects[passing[rows]], scores=each[rows, classes], classes=classes)


def _surest(scores: Array, least: float) -> Array:
    rows = np.flatnonzero(scores >= least)
    if len(rows) > _MAX_CANDIDATES:
        rows = rows[scores[rows] >= np.partition(scores[rows], -_MAX_CANDIDATES)[-_MAX_CANDIDATES]]
    return np.asarray(rows[np.argsort(-scores[rows], kind="stable")[:_MAX_CANDIDATES]])


@dataclass(frozen=True, kw_only=True)
class DetectorHead(ABC):
    outputs: tuple[str, ...]
    classes: int = 0
    """0 if it does not tell how many there are."""
    needs_nms: bool = False
    threshold: float = 0.25
    """From this score on, an application shows an object."""
    box_scale: float | tuple[float, ...] = 1.0
    """What a tolerance multiplies the conversion's boxes by."""
    unread: str = ""
    """Which of its values it cannot read."""

    def read(self, source: Sequence[Array], converted: Sequence[Array], size: Size) -> tuple[Candidates, Candidates]:
        """Decode both models' candidates, in pixels.

        Only the source decides whether lengths are normalised, so a conversion in other units does not agree with it.
        """
        sides = self._candidates(source), self._candidates(converted)
        own = sides[0].objects
        surest = np.flatnonzero(own.scores == own.scores.max(initial=0))  # A stray candidate may reach anywhere.
        boxes, shown = _unit(own.corners[surest], size), None if own.keypoints is None else own.keypoints[surest, :, :2]
        points = _unit(shown, size) if shown is not None and shown.any() else boxes
        first, second = (
            replace(each, objects=_in_pixels(each.objects, np.multiply(boxes, scale), points, size))
            for each, scale in zip(sides, (1, self.box_scale), strict=True)
        )
        return first, second

    def chosen(self, candidates: Objects) -> Objects:
        return suppressed(candidates) if self.needs_nms else candidates

    @abstractmethod
    def _candidates(self, outputs: Sequence[Array]) -> Candidates: ...


def are_shares(lengths: Array) -> bool:
    return bool(0 < np.abs(lengths).max(initial=0) <= _LARGEST_SHARE)


def _unit(lengths: Array, size: Size) -> Size:
    return size if are_shares(lengths) else (1, 1)


def _in_pixels(objects: Objects, boxes: Array, points: Size, size: Size) -> Objects:
    grid = size if objects.prototypes is None else objects.prototypes.shape[:0:-1]
    return replace(
        objects,
        corners=objects.corners * np.tile(boxes, 2),
        classes=np.rint(objects.classes).clip(-1, MAX_CLASS).astype(np.int64),  # A broken file gives any number.
        keypoints=None if objects.keypoints is None else objects.keypoints * np.array([*points, 1], np.float32),
        cell=(size[0] / grid[0], size[1] / grid[1]),
    )


def _finite(values: Array) -> Array:
    return finite(np.asarray(values, np.float32))


def _by_best_class(corners: Array, scores: Array) -> Candidates:
    classes = scores.argmax(axis=1)
    return Candidates(Objects(corners, scores[np.arange(len(scores)), classes], classes), scores)


class Scoring(Enum):
    """What follows a box in a row."""

    CLASS_SCORES = auto()
    OBJECTNESS = auto()
    """An objectness score and then the classes' scores, as in YOLOv5."""
    SCORE_AND_CLASS = auto()

    def first_extra(self, classes: int) -> int:
        return 6 if self is Scoring.SCORE_AND_CLASS else 4 + classes + (self is Scoring.OBJECTNESS)


@dataclass(frozen=True, kw_only=True)
class RowHead(DetectorHead):
    """One output holds a box, its scores and perhaps one kind of extras for each candidate, as in YOLO."""

    scoring: Scoring
    columns_first: bool = False
    is_centred: bool = True
    rounds_classes: bool = True
    """Whether class numbers are rounded.

    Ultralytics does not: its `predict` cuts off a fraction that int8 leaves, and its `val` finds no such class.
    """
    has_angle: bool = False
    keypoints: tuple[int, int] = (0, 0)
    prototype_axis: int = 0
    """The prototypes' axis in the second output, if that holds the prototypes of masks."""

    def _candidates(self, outputs: Sequence[Array]) -> Candidates:
        rows = _finite(outputs[0][0].T if self.columns_first else outputs[0][0])
        end, boxes = self.scoring.first_extra(self.classes), rows[:, :4].astype(np.float64)
        corners = corners_of(boxes[:, :2], boxes[:, 2:]) if self.is_centred else boxes
        if self.scoring is Scoring.SCORE_AND_CLASS:
            numbers = rows[:, 5] if rows.shape[1] > 5 else np.zeros(len(rows))
            classes = np.rint(numbers) if self.rounds_classes else np.trunc(numbers)
            found = Candidates(
                Objects(corners, rows[:, 4], classes), None, None if self.rounds_classes else classes != numbers
            )
        else:
            scores = rows[:, 5:end] * rows[:, 4:5] if self.scoring is Scoring.OBJECTNESS else rows[:, 4:end]
            found = _by_best_class(corners, scores)
        return replace(found, objects=self._with_extras(found.objects, rows[:, end:], outputs))

    def _with_extras(self, objects: Objects, extras: Array, outputs: Sequence[Array]) -> Objects:
        if self.has_angle:
            return replace(objects, angles=extras[:, 0].astype(np.float64))
        if self.prototype_axis:
            prototypes = np.ascontiguousarray(np.moveaxis(_finite(outputs[1]), self.prototype_axis, 1)[0])
            return replace(objects, coefficients=extras, prototypes=prototypes)
        if self.keypoints[0]:
            points = extras.reshape(len(extras), *self.keypoints)
            sure = np.ones((*points.shape[:2], 3 - points.shape[2]), np.float32)
            return replace(objects, keypoints=np.concatenate([points, sure], axis=2))
        return objects


@dataclass(frozen=True, kw_only=True)
class DetrHead(DetectorHead):
    """Logits and centred boxes, as transformers gives them."""

    has_empty_class: bool
    """DETR takes a softmax, whose last class is "nothing". Its successors, such as RT-DETR, take a sigmoid of each."""
    threshold: float = 0.5

    def _candidates(self, outputs: Sequence[Array]) -> Candidates:
        logits, boxes = outputs[0][0].astype(np.float64), _finite(outputs[1][0]).astype(np.float64)
        corners = corners_of(boxes[:, :2], boxes[:, 2:])
        if not self.has_empty_class:
            return _by_best_class(corners, _finite(np.exp(-np.logaddexp(0, -logits))))
        scores = np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))[:, :-1]
        return Candidates(_by_best_class(corners, _finite(scores)).objects)


@dataclass(frozen=True, kw_only=True)
class DeclaredHead(DetectorHead):
    """A head that a `detections` tolerance describes."""

    rule: DetectionsTolerance
    columns_first: bool

    @classmethod
    def of(cls, rule: DetectionsTolerance, name: str, values: Array, classes: int) -> "DeclaredHead":
        is_raw = rule.columns != "score,class" and not rule.boxes
        return cls(
            outputs=tuple(filter(None, (rule.boxes, rule.scores, rule.classes))) or (name,),
            classes=classes,
            needs_nms=is_raw,
            threshold=rule.threshold,
            box_scale=rule.box_scale,
            rule=rule,
            columns_first=is_raw and has_columns_first(values),
        )

    def _candidates(self, outputs: Sequence[Array]) -> Candidates:
        found = parse(self.rule, [_finite(each) for each in outputs], self.columns_first, np.ones(2))[0]
        return Candidates(Objects(found.corners, found.scores, found.classes))
