"""Detection: whether both models find the same boxes after NMS, and each one's mAP on YOLO's labels."""

from array import array
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from paritop.config.schema import DetectionsTolerance
from paritop.core.tensors import Array
from paritop.data.labels import ClassNames
from paritop.data.preprocessing.feeder import Placement
from paritop.data.yolo_labels import box_file, read_boxes
from paritop.results import ChangedSample, ClassChange, TaskKind, TaskResult
from paritop.tasks.average_precision import AveragePrecision
from paritop.tasks.class_counts import ClassCounts
from paritop.tasks.scorer import ScoredSample, TaskScorer, certainty, changed, too_few
from paritop.verdict.chance import Tally
from paritop.verdict.detections_rule import DetectedBoxes, overlaps, parse
from paritop.verdict.limits import NEAR_TIE
from paritop.verdict.task_rule import TaskTallies

_LEAST_SCORE, _NMS_IOU, _MAX_CANDIDATES, _MAX_BOXES = 0.001, 0.7, 3000, 300
"""As Ultralytics validates."""
_SAME_IOU = 0.5
_HOPELESS_MAP = 0.01
_MAX_CLASS = 1 << 15
"""A broken conversion may give any number as a class."""

BoxReader = Callable[[Sequence[Array], bool], DetectedBoxes]
"""From one side's outputs, and whether that is the conversion, to the boxes of the first picture."""


def rule_reader(rule: DetectionsTolerance, class_count: int = 0) -> BoxReader:
    """Columns past `class_count` classes hold masks or keypoints."""

    def read(outputs: Sequence[Array], is_converted: bool) -> DetectedBoxes:
        first, is_raw = outputs[0], rule.columns != "score,class" and not rule.boxes
        first = first.swapaxes(-1, -2) if is_raw and 4 < first.shape[-2] < first.shape[-1] else first
        used = 6 if rule.columns == "score,class" else class_count and class_count + 4 + ("objectness" in rule.columns)
        scale = np.asarray(rule.box_scale if is_converted else 1.0)
        boxes = parse(rule, [first[..., : used or None], *outputs[1:]], False, scale)[0]
        return _suppressed(boxes) if is_raw else boxes

    return read


def detr_reader(source_logits: Array, class_count: int) -> BoxReader:
    """For logits and centred boxes, which need no NMS. `class_count` is 0 if the model's files name no classes.

    DETR takes a softmax, whose last class is "nothing" and wins most queries. Its successors, such as RT-DETR, have no
    such class and take a sigmoid of each.
    """
    columns = source_logits.shape[-1]
    last_wins = columns > 1 and (source_logits.argmax(axis=-1) == columns - 1).mean() > 1 / 2
    has_empty_class = columns > class_count if class_count and columns - class_count in (0, 1) else last_wins

    def read(outputs: Sequence[Array], is_converted: bool) -> DetectedBoxes:
        logits, boxes = (each[0].astype(np.float64) for each in outputs)
        if has_empty_class:
            scores = np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))[:, :-1]
        else:
            scores = np.exp(-np.logaddexp(0, -logits))
        corners = np.concatenate([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2], axis=1)
        return DetectedBoxes(corners, scores.max(axis=1), scores.argmax(axis=1))

    return read


def _suppressed(boxes: DetectedBoxes) -> DetectedBoxes:
    order = np.argsort(-boxes.scores, kind="stable")[:_MAX_CANDIDATES]
    order, kept = order[boxes.scores[order] >= _LEAST_SCORE], list[int]()
    while order.size and len(kept) < _MAX_BOXES:
        kept.append(best := order[0])
        is_near = overlaps(boxes.corners[best : best + 1], boxes.corners[order])[0] > _NMS_IOU
        order = order[1:][~(is_near & (boxes.classes[order] == boxes.classes[best]))[1:]]
    return _picked(boxes, np.array(kept, int))


def _picked(boxes: DetectedBoxes, which: Array) -> DetectedBoxes:
    return DetectedBoxes(boxes.corners[which], boxes.scores[which], boxes.classes[which])


class DetectionScorer(TaskScorer):
    def __init__(self, read: BoxReader, threshold: float, classes: ClassNames, has_labels: bool) -> None:
        self._read, self._threshold, self._classes = read, threshold, classes
        self._precisions = [AveragePrecision(), AveragePrecision()] if has_labels else []
        self._matched, self._boxes = array("I"), array("I")
        """For each picture."""
        self._missing = self._extra = 0
        self._by_class = ClassCounts(classes)
        self._changed: list[ChangedSample] = []

    def add(self, sample: ScoredSample) -> None:
        with np.errstate(all="ignore"):
            sides = self._read(sample.source, False), self._read(sample.converted, True)
            if self._precisions and sample.placement and isinstance(sample.item.content, Path):
                labels = read_boxes(path) if (path := box_file(sample.item.content)) else np.zeros((0, 5))
                truth = DetectedBoxes(labels[:, 1:], np.ones(len(labels)), labels[:, 0])
                in_shares = np.nan_to_num(sides[0].corners).max(initial=0) <= 2
                for precision, boxes in zip(self._precisions, sides, strict=True):
                    precision.add(_in_picture(boxes, sample.placement, in_shares), truth)
            self._compare(sample, *sides)

    def _compare(self, sample: ScoredSample, *sides: DetectedBoxes) -> None:
        """A box just over the threshold may answer to one a little under it, which needs no partner itself."""
        source, converted = (_picked(each, np.flatnonzero(each.scores >= 0.8 * self._threshold)) for each in sides)
        overlap = overlaps(source.corners, converted.corners) * (source.classes[:, None] == converted.classes)
        sure = [each.scores >= self._threshold for each in (source, converted)]
        lonely, unclaimed, matched = sure[0].copy(), sure[1].copy(), 0
        while overlap.size and (overlap := np.nan_to_num(overlap)).max() >= _SAME_IOU:
            row, column = np.unravel_index(overlap.argmax(), overlap.shape)
            matched += bool(sure[0][row] or sure[1][column])
            lonely[row] = unclaimed[column] = False
            overlap[row], overlap[:, column] = 0, 0
        missing, extra = int(lonely.sum()), int(unclaimed.sum())
        for change, boxes, counted, differs in zip(
            ClassChange, (source, converted), sure, (lonely, unclaimed), strict=True
        ):
            tied = boxes.scores[counted] <= self._threshold + NEAR_TIE * (1 - self._threshold)
            self._by_class.add(
                sample.index, change, boxes.classes[counted].clip(max=_MAX_CLASS), differs[counted], tied
            )
        self._matched.append(matched)
        self._boxes.append(matched + missing + extra)
        self._missing += missing
        self._extra += extra
        if missing or extra:
            own, other = self._listed(source.classes[sure[0]]), self._listed(converted.classes[sure[1]])
            severity = float(source.scores[lonely].sum() + converted.scores[unclaimed].sum())
            self._changed.append(
                changed(sample.index, sample.item, own, f"{other} ({missing} lost, {extra} new)", severity)
            )

    def _listed(self, classes: Array) -> str:
        counts = Counter(classes.astype(int).tolist()).most_common(6)
        return ", ".join(f"{count} {self._classes.name(kind)}" for kind, count in counts) or "nothing"

    def result(self) -> tuple[TaskResult, TaskTallies]:
        samples, matched = len(self._boxes), sum(self._matched)
        self.too_few_samples = too_few(sum(self._boxes), "boxes")
        source, converted = [each.by_picture() for each in self._precisions] or [None, None]
        scores = [None if each is None else round(float(each.sum()), 12) for each in (source, converted)]
        score = None
        if source is not None and converted is not None:
            score = Tally.of(converted, source, greatest_gain=self._precisions[0].largest_part())
        tallies = TaskTallies(Tally.of(self._matched, self._boxes), score, self._by_class.tallies())
        self.doubt, self.is_competent = "", scores[0] is not None and scores[0] > 10 * _HOPELESS_MAP
        if scores[0] is not None and scores[0] < _HOPELESS_MAP:
            self.doubt = f"The source itself has an mAP of {scores[0]:.3f}. Check the preprocessing and the labels"
        elif not matched + self._missing:
            self.doubt = (
                f"The source detects nothing above {self._threshold:g}. Check the preprocessing and the pictures"
            )
        result = TaskResult(
            kind=TaskKind.DETECTION,
            samples=samples,
            agreement=tallies.agreement.share,
            source_score=scores[0],
            converted_score=scores[1],
            changed=tuple(self._changed),
            summary=f"{matched} boxes match, {self._missing} are lost and {self._extra} are new",
            score_name="" if scores[0] is None else "mAP",
            figures={"matched": matched, "lost": self._missing, "new": self._extra},
            certainty=certainty(tallies, samples, "pictures", "mAP"),
        )
        return result, tallies


def _in_picture(boxes: DetectedBoxes, place: Placement, in_shares: bool) -> DetectedBoxes:
    """As shares of the picture's own width and height, as its labels are."""
    pixels = boxes.corners * (np.tile([place.input_width, place.input_height], 2) if in_shares else 1)
    corners = (pixels - np.tile([place.left, place.top], 2)) / np.tile([place.width, place.height], 2)
    kept = DetectedBoxes(np.clip(corners, 0, 1), boxes.scores, boxes.classes)
    return _picked(kept, np.flatnonzero(boxes.scores >= _LEAST_SCORE))
