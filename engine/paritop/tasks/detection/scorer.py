"""Whether both models find the same objects, and each one's mAP on YOLO's labels."""

from array import array
from collections import Counter

import numpy as np

from paritop.data.labels import ClassNames
from paritop.data.preprocessing.feeder import Placement
from paritop.results import ClassChange, PictureObjects, TaskKind, TaskResult
from paritop.tasks.class_counts import ClassCounts
from paritop.tasks.detection.comparison import Comparison
from paritop.tasks.detection.drawing import drawn
from paritop.tasks.detection.drift import Drift
from paritop.tasks.detection.evaluation import LEAST_SCORE, Evaluation, Scores
from paritop.tasks.detection.heads import DetectorHead
from paritop.tasks.detection.objects import Objects
from paritop.tasks.detection.suppression import MAX_OBJECTS
from paritop.tasks.scorer import ChangedSamples, ScoredSample, TaskScorer, certainty, changed, too_few
from paritop.verdict.chance import Tally
from paritop.verdict.limits import NEAR_TIE
from paritop.verdict.object_limits import SAME_EDGE_PIXELS
from paritop.verdict.task_rule import TaskTallies

_CHANCE_MAP = 0.01
_USUAL_INPUT = Placement(0, 0, 640, 640, 640, 640)
"""The placement to assume for a model that takes no picture."""
_FATES = {
    "lost": "lost",
    "new": "new",
    "box": "moved",
    "angle": "turned",
    "confidence": "with another confidence",
    "keypoints": "with other keypoints",
    "mask": "with another mask",
}
_MISNUMBERED = (
    "Its class numbers are not whole. Ultralytics' `predict` truncates them and its `val` counts no such box "
    "as a match, and these figures do the same. Keep its last operators in float."
)
_FIGURE_OF_PART = {"keypoints": "keypoint_drift", "mask": "mask_iou"}


class DetectionScorer(TaskScorer):
    def __init__(self, head: DetectorHead, classes: ClassNames, evaluation: Evaluation | None = None) -> None:
        """There is an `evaluation` if there are labels."""
        self._head, self._classes, self._evaluation = head, classes, evaluation
        self._same, self._boxes = array("I"), array("I")
        """For each picture, how many objects are the same, and of how many."""
        self._fates: Counter[str] = Counter()
        self._parts: set[str] = set()
        self._by_class, self._drift, self._changed = ClassCounts(classes), Drift(), ChangedSamples()

    def add(self, sample: ScoredSample) -> None:
        head, place, truth = self._head, sample.placement or _USUAL_INPUT, None
        size = place.input_width, place.input_height
        with np.errstate(all="ignore"):
            sides = head.read(sample.source, sample.converted, size)
            if (misnumbered := sides[1].misnumbered) is not None and misnumbered.any():
                self.note = _MISNUMBERED
            if self._evaluation:
                found = [head.chosen(each.above(LEAST_SCORE, every_class=True))[:MAX_OBJECTS] for each in sides]
                truth = self._evaluation.add(sample.item, place, found)
            compared = Comparison.of(head, sides, max(size))
            self._count(sample.index, compared)
            if self._same[-1] < self._boxes[-1]:
                entry = changed(sample.index, sample.item, *compared.answers(self._classes), compared.severity)
                self._changed.add(entry, objects=lambda: self._drawn(compared, truth, place))

    def _count(self, index: int, compared: Comparison) -> None:
        threshold, lost, new = self._head.threshold, len(compared.source.lonely), len(compared.converted.lonely)
        for change, side in zip(ClassChange, (compared.source, compared.converted), strict=True):
            tied = side.objects.scores <= threshold + NEAR_TIE * (1 - threshold)
            self._by_class.add(index, change, side.objects.classes, compared.differs(side), tied)
        self._same.append(compared.faults.count(""))
        self._boxes.append(len(compared.faults) + lost + new)
        self._fates.update(filter(None, compared.faults), lost=lost, new=new)
        self._parts.update(compared.differences.misses)
        self._drift.add(compared.differences)

    def _drawn(self, compared: Comparison, truth: Objects | None, place: Placement) -> PictureObjects:
        source, converted = (
            drawn(side.objects, place, self._classes, compared.differs(side))
            for side in (compared.source, compared.converted)
        )
        labels = () if truth is None else drawn(truth, place, self._classes)
        return PictureObjects(source=source, converted=converted, labels=labels)

    def result(self) -> tuple[TaskResult, TaskTallies]:
        samples, same, boxes, fates = len(self._boxes), sum(self._same), sum(self._boxes), self._fates
        found, drift = self._evaluation.result() if self._evaluation else Scores(), self._drift.figures()
        main = found.scores[0] if found.scores else None
        self.too_few_samples = too_few(boxes, "boxes")
        self._judge_source(main.source if main else None, boxes - fates["new"])
        has_drifted = drift.get("box_drift", 0) > SAME_EDGE_PIXELS / 2
        tallies = TaskTallies(
            Tally.of(self._same, self._boxes),
            tuple(found.tallies),
            self._by_class.tallies(),
            overlap=drift["box_iou"] if has_drifted and not self.is_competent else None,
        )
        unseen = (part for part, name in _FIGURE_OF_PART.items() if part in self._parts and name not in drift)
        self.unread = self._head.unread or next((f"No box shows its {part}" for part in unseen), "")
        others = ", ".join(f"{fates[fate]} {words}" for fate, words in _FATES.items() if fates[fate])
        counts = {"matched": same, "lost": fates["lost"], "new": fates["new"]}
        result = TaskResult(
            kind=TaskKind.DETECTION,
            samples=samples,
            agreement=tallies.agreement.share,
            source_score=main.source if main else None,
            converted_score=main.converted if main else None,
            changed=self._changed.all(),
            summary=f"{same} of {boxes} boxes are the same" + (others and f" ({others})"),
            score_name="mAP" if main else "",
            figures={**counts, "changed": boxes - sum(counts.values()), **drift},
            certainty=certainty(tallies, samples, "pictures", main.name if main else ""),
            scores=tuple(found.scores),
            classes=self._by_class.figures(found.by_class),
        )
        return result, tallies

    def _judge_source(self, score: float | None, boxes: int) -> None:
        self.doubt, self.is_competent = "", score is not None and score > 10 * _CHANCE_MAP
        if score is not None and score < _CHANCE_MAP:
            self.doubt = f"The source itself has an mAP of {score:.3f}"
        elif not boxes:
            threshold = self._head.threshold
            self.doubt = f"The source detects nothing above {threshold:g}"
