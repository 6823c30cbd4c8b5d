"""Detection: whether both models find the same boxes after NMS, and each one's mAP on YOLO's labels."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from paritop.config.schema import DetectionsTolerance
from paritop.core.tensors import Array
from paritop.data.labels import ClassNames
from paritop.data.preprocessing.feeder import Placement
from paritop.data.yolo_labels import box_file, read_boxes
from paritop.results import ChangedSample, TaskKind, TaskResult
from paritop.tasks.average_precision import AveragePrecision
from paritop.tasks.scorer import ScoredSample, TaskScorer, certainty, changed, too_few
from paritop.verdict.detections_rule import DetectedBoxes, overlaps, parse

_LEAST_SCORE, _NMS_IOU, _MAX_CANDIDATES, _MAX_BOXES = 0.001, 0.7, 3000, 300
"""As Ultralytics validates."""
_SAME_IOU = 0.5
_HOPELESS_MAP = 0.01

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


def read_detr(outputs: Sequence[Array], is_converted: bool) -> DetectedBoxes:
    """Logits whose last class is "nothing", and centred boxes. It needs no NMS."""
    logits, boxes = (each[0].astype(np.float64) for each in outputs)
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    shares = (weights / weights.sum(axis=1, keepdims=True))[:, :-1]
    corners = np.concatenate([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2], axis=1)
    return DetectedBoxes(corners, shares.max(axis=1), shares.argmax(axis=1))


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
        self._precisions = (AveragePrecision(), AveragePrecision()) if has_labels else ()
        self._samples = self._matched = self._missing = self._extra = 0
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
        self._samples += 1

    def _compare(self, sample: ScoredSample, *sides: DetectedBoxes) -> None:
        """A box just over the threshold may answer to one a little under it, which needs no partner itself."""
        source, converted = (_picked(each, np.flatnonzero(each.scores >= 0.8 * self._threshold)) for each in sides)
        overlap = overlaps(source.corners, converted.corners) * (source.classes[:, None] == converted.classes)
        sure = [each.scores >= self._threshold for each in (source, converted)]
        lonely, unclaimed = sure[0].copy(), sure[1].copy()
        while overlap.size and (overlap := np.nan_to_num(overlap)).max() >= _SAME_IOU:
            row, column = np.unravel_index(overlap.argmax(), overlap.shape)
            self._matched += bool(sure[0][row] or sure[1][column])
            lonely[row] = unclaimed[column] = False
            overlap[row], overlap[:, column] = 0, 0
        missing, extra = int(lonely.sum()), int(unclaimed.sum())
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

    def result(self) -> TaskResult:
        total = self._matched + self._missing + self._extra
        agreement = self._matched / total if total else None
        self.too_few_samples = too_few(total, "boxes")
        scores = [each.mean() for each in self._precisions] or [None, None]
        self.doubt, self.is_competent = "", scores[0] is not None and scores[0] > 10 * _HOPELESS_MAP
        if scores[0] is not None and scores[0] < _HOPELESS_MAP:
            self.doubt = f"The source itself has an mAP of {scores[0]:.3f}. Check the preprocessing and the labels"
        elif not self._matched + self._missing:
            self.doubt = (
                f"The source detects nothing above {self._threshold:g}. Check the preprocessing and the pictures"
            )
        return TaskResult(
            kind=TaskKind.DETECTION,
            samples=self._samples,
            agreement=agreement,
            source_score=scores[0],
            converted_score=scores[1],
            changed=tuple(self._changed),
            summary=f"{self._matched} boxes match, {self._missing} are lost and {self._extra} are new",
            score_name="" if scores[0] is None else "mAP",
            figures={"matched": self._matched, "lost": self._missing, "new": self._extra},
            certainty=certainty(agreement, total, "boxes"),
        )


def _in_picture(boxes: DetectedBoxes, place: Placement, in_shares: bool) -> DetectedBoxes:
    """As shares of the picture's own width and height, as its labels are."""
    pixels = boxes.corners * (np.tile([place.input_width, place.input_height], 2) if in_shares else 1)
    corners = (pixels - np.tile([place.left, place.top], 2)) / np.tile([place.width, place.height], 2)
    kept = DetectedBoxes(np.clip(corners, 0, 1), boxes.scores, boxes.classes)
    return _picked(kept, np.flatnonzero(boxes.scores >= _LEAST_SCORE))
