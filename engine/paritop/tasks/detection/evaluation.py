"""Both models' mAP on the labels: of the boxes, and of the keypoints or the masks."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from paritop.core.tensors import Array
from paritop.data.data_set import DataItem
from paritop.data.preprocessing.feeder import Placement
from paritop.data.yolo_labels import YoloLabels
from paritop.results import Score
from paritop.tasks.detection.average_precision import AveragePrecision
from paritop.tasks.detection.objects import Objects
from paritop.tasks.detection.similarity import box_similarity, keypoint_similarity, mask_similarity
from paritop.tasks.detection.truth import labelled_objects
from paritop.verdict.chance import Tally

LEAST_SCORE = 0.001
"""The least confidence of a detection that counts for mAP, as in Ultralytics' validation."""
_BOXES, _POSE, _MASKS = "mAP", "pose mAP", "mask mAP"


@dataclass
class Scores:
    scores: list[Score] = field(default_factory=list)
    tallies: list[Tally] = field(default_factory=list)
    by_class: dict[int, tuple[float, float]] = field(default_factory=dict)
    """Both models' first score, for each class."""


class Evaluation:
    def __init__(self, labels: YoloLabels, sigmas: tuple[float, ...] = ()) -> None:
        self._labels, self._sigmas = labels, sigmas
        self._precisions: defaultdict[str, list[AveragePrecision]] = defaultdict(
            lambda: [AveragePrecision(), AveragePrecision()]
        )
        self._has_keypoints = False

    def add(self, item: DataItem, place: Placement, sides: Sequence[Objects]) -> Objects:
        """Score both models' objects in one picture, and return its labels."""
        truth = labelled_objects(self._labels.read(item), place, sides[0])
        self._has_keypoints |= truth.keypoints is not None and bool(truth.keypoints[..., 2].any())
        for side, found in enumerate(sides):
            boxes = box_similarity(found, truth)
            self._precisions[_BOXES][side].add(found, truth, boxes)
            if truth.keypoints is not None:
                self._precisions[_POSE][side].add(found, truth, keypoint_similarity(found, truth, self._sigmas))
            if truth.prototypes is not None:
                self._precisions[_MASKS][side].add(found, truth, _masks(found, truth, boxes))
        return truth

    def result(self) -> Scores:
        found = Scores()
        for name, sides in self._precisions.items():
            own, other = (each.result() for each in sides)
            if own is None or other is None or (name == _POSE and not self._has_keypoints):
                continue
            if name == _BOXES:
                found.by_class = {kind: (each, other.by_class[kind]) for kind, each in own.by_class.items()}
            for ious, source, converted in zip(("50-95", "50"), own[:2], other[:2], strict=True):
                sums = [round(float(each.sum()), 12) for each in (source, converted)]
                found.scores.append(Score(name=name + ious, source=sums[0], converted=sums[1]))
                found.tallies.append(Tally.of(converted, source, greatest_gain=sides[0].largest_part()))
        return found


def _masks(found: Objects, truth: Objects, boxes: Array) -> Array:
    """The mask IoUs.

    A mask lies within its box, so only those whose box touches a label of their class are computed.
    """
    near = np.flatnonzero(((boxes > 0) & (found.classes[:, None] == truth.classes)).any(axis=1))
    similarity = np.zeros(boxes.shape)
    similarity[near] = mask_similarity(found[near].masks(), truth.masks())
    return similarity
