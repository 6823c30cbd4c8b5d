"""Which of the conversion's objects is which of the source's, and whether the two are the same."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from paritop.core.tensors import Array
from paritop.tasks.detection.objects import VISIBLE, Objects, corners_of, turned
from paritop.tasks.detection.similarity import box_similarity
from paritop.verdict import object_limits as limits
from paritop.verdict.detections_rule import iou
from paritop.verdict.limits import NEAR_TIE

_MAX_RIVALS = 16


@dataclass
class Differences:
    """The differences between paired objects."""

    misses: dict[str, Array] = field(default_factory=dict)
    """For each part of an object, how many times its limit each pair is off."""
    drifts: dict[str, Array] = field(default_factory=dict)
    """The measured differences, by the name of the figure that summarises them."""

    @property
    def worst(self) -> Array:
        return np.asarray(np.max(list(self.misses.values()), axis=0))


def partners(source: Objects, converted: Objects) -> tuple[Array, Array]:
    """Pair both sides' objects, the closest boxes of a class first. Returns the row indices of each side."""
    overlap = np.where(source.classes[:, None] == converted.classes, box_similarity(source, converted), 0)
    rows, columns = np.nonzero(overlap >= limits.PARTNER_IOU)
    order = np.argsort(abs(source.scores[rows] - converted.scores[columns]) - overlap[rows, columns], kind="stable")
    pairs, taken = dict[int, int](), set[int]()
    for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
        if row not in pairs and column not in taken:
            pairs[row] = column
            taken.add(column)
    return np.array(list(pairs), np.int64), np.array(list(pairs.values()), np.int64)


def differences(source: Objects, converted: Objects, side: int) -> Differences:
    """Compare paired objects row by row. `side` is the length of the input's longer side."""
    found = Differences()
    _compare_boxes(source, converted, found)
    found.drifts["confidence_drift"] = gaps = abs(source.scores - converted.scores)
    found.misses["confidence"] = gaps / limits.SAME_CONFIDENCE
    if converted.keypoints is not None:
        _compare_keypoints(source, converted.keypoints, side, found)
    if source.prototypes is not None:
        _compare_masks(source, converted, found)
    return found


def is_near_tie(source: Objects, converted: Objects, candidates: Objects, side: int) -> bool:
    """Whether one object of the conversion is a candidate to which the source barely preferred its own.

    Several candidates see each object, and the least noise changes which of them is left.
    """
    is_close = (candidates.classes == source.classes) & (candidates.scores >= (1 - NEAR_TIE) * source.scores)
    overlap = box_similarity(converted, rivals := candidates[is_close])[0]
    rivals = rivals[np.argsort(-overlap, kind="stable")[:_MAX_RIVALS]]
    return bool((differences(rivals, converted[[0] * len(rivals)], side).worst <= 1).any())


def _compare_boxes(source: Objects, converted: Objects, found: Differences) -> None:
    """Add the boxes' differences to `found`.

    An oriented box is measured along the source's axes. A quarter turn with its sides swapped is the same box.
    """
    sizes, shift, turn = converted.sizes, converted.centres - source.centres, np.zeros(len(source))
    if source.angles is not None and converted.angles is not None:
        quarters = np.rint((converted.angles - source.angles) / (math.pi / 2))
        turn = converted.angles - source.angles - quarters * math.pi / 2
        sizes, shift = np.where(quarters[:, None] % 2 == 1, sizes[:, ::-1], sizes), turned(shift, -source.angles)
    own, other = corners_of(np.zeros_like(shift), source.sizes), corners_of(shift, sizes)
    found.drifts["box_iou"] = overlap = iou(own, other)
    by_pixels = abs(own - other).max(axis=1) / limits.SAME_EDGE_PIXELS
    found.misses["box"] = np.minimum((1 - overlap) / (1 - limits.SAME_IOU), by_pixels)
    apart = (
        replace(source, corners=own, angles=None).outlines() - replace(source, corners=other, angles=turn).outlines()
    )
    found.drifts["box_drift"] = np.linalg.norm(apart, axis=2).mean(axis=1)
    if source.angles is not None:
        slenderness = source.sizes.min(axis=1) / np.maximum(source.sizes.max(axis=1), 1e-9)
        found.drifts["angle_drift"] = degrees = np.degrees(abs(turn))
        found.misses["angle"] = degrees / np.clip(np.degrees(slenderness / 2), *limits.SAME_ANGLE_DEGREES)


def _compare_keypoints(source: Objects, converted: Array, side: int, found: Differences) -> None:
    """Add the keypoints' differences to `found`. A keypoint's position counts if either side has it visible."""
    assert source.keypoints is not None
    distances = np.linalg.norm(source.keypoints[..., :2] - converted[..., :2], axis=2)
    is_shown = np.maximum(source.keypoints[..., 2], converted[..., 2]) >= VISIBLE
    least, most = (max(each * side, limits.KEYPOINT_LEAST_PIXELS) for each in limits.KEYPOINT_INPUT_SHARES)
    allowed = np.clip(limits.KEYPOINT_SHARE * np.sqrt(abs(source.sizes.prod(axis=1))), least, most)
    confidences = abs(source.keypoints[..., 2] - converted[..., 2]).max(axis=1) / limits.KEYPOINT_CONFIDENCE
    found.misses["keypoints"] = np.maximum((distances * is_shown).max(axis=1) / allowed, confidences)
    found.drifts["keypoint_drift"] = distances[is_shown]


def _compare_masks(source: Objects, converted: Objects, found: Differences) -> None:
    """Add the masks' differences to `found`.

    For the verdict both are cut to the source's box, which is judged apart.
    """
    logits, box = source.mask_logits(), source.cells_in_boxes()
    own, uncut = (logits > 0) & box, converted.mask_logits() > 0
    sureness = np.abs(logits, out=logits)
    usual = sureness.sum(axis=(1, 2), where=box) / np.maximum(_cells(box), 1)
    clear = (own != (uncut & box)) & (sureness > NEAR_TIE * usual[:, None, None].astype(np.float32))
    found.misses["mask"] = _cells(clear) / np.maximum((1 - limits.SAME_MASK_IOU) * _cells(own | (uncut & box)), 1)
    other = uncut & converted.cells_in_boxes()
    shared, either = _cells(own & other), _cells(own | other)
    found.drifts["mask_iou"] = shared[either > 0] / either[either > 0]


def _cells(masks: Array) -> Array:
    return np.array([np.count_nonzero(each) for each in masks], np.int64)
