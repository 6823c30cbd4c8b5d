"""What becomes of the objects of one picture, and how that is said."""

from dataclasses import dataclass

import numpy as np

from paritop.core.tensors import Array
from paritop.data.labels import ClassNames
from paritop.tasks.detection.heads import Candidates, DetectorHead
from paritop.tasks.detection.objects import Objects
from paritop.tasks.detection.partners import Differences, differences, is_near_tie, partners
from paritop.tasks.detection.similarity import box_similarity
from paritop.verdict.object_limits import PARTNER_IOU, PARTNER_SCORE

_LISTED = 3


@dataclass(frozen=True)
class DetectorSide:
    """The objects of one model that count: those over the threshold, and their partners."""

    paired: Objects
    lonely: Objects
    objects: Objects
    """`paired`, followed by `lonely`."""


@dataclass(frozen=True)
class Comparison:
    source: DetectorSide
    converted: DetectorSide
    differences: Differences
    faults: list[str]
    """For each pair, the first part in which it differs, or nothing if it is the same."""

    @classmethod
    def of(cls, head: DetectorHead, sides: tuple[Candidates, Candidates], side: int) -> "Comparison":
        """Pair and compare both models' objects in one picture. `side` is the length of the input's longer side."""
        candidates = [each.above(PARTNER_SCORE * head.threshold) for each in sides]
        own, other = map(head.chosen, candidates)
        rows, columns = partners(own, other)
        counts = np.maximum(own.scores[rows], other.scores[columns]) >= head.threshold
        source, converted = _side(own, rows[counts], head.threshold), _side(other, columns[counts], head.threshold)
        found, faults = differences(source.paired, converted.paired, side), [""] * int(counts.sum())
        for at in np.flatnonzero(found.worst > 1).tolist():
            if not is_near_tie(source.paired[[at]], converted.paired[[at]], candidates[0], side):
                faults[at] = next(part for part, misses in found.misses.items() if misses[at] > 1)
        return cls(source, converted, found, faults)

    def differs(self, side: DetectorSide) -> Array:
        return np.array([*map(bool, self.faults), *[True] * len(side.lonely)], bool)

    @property
    def severity(self) -> float:
        """How bad the differences are. A lost or new object adds its confidence, and a changed one up to that."""
        weights = (1 - 1 / (1 + self.differences.worst)) * self.source.paired.scores
        changed = weights[[bool(each) for each in self.faults]]
        return float(self.source.lonely.scores.sum() + self.converted.lonely.scores.sum() + changed.sum())

    def answers(self, classes: ClassNames) -> tuple[str, str]:
        """What each model says, at the same place in both lists, of the objects on which they differ."""

        def named(objects: Objects, at: int) -> str:
            return classes.with_confidence(int(objects.classes[at]), objects.scores[at])

        lost, new = self.source.lonely, self.converted.lonely
        overlap, left, pairs = box_similarity(lost, new), list(range(len(new))), []
        for row in range(len(lost)):
            instead = next((at for at in left if overlap[row, at] >= PARTNER_IOU), -1)
            left = [at for at in left if at != instead]
            pairs.append((named(lost, row), named(new, instead) if instead >= 0 else "nothing"))
        pairs += [("nothing", named(new, at)) for at in left]
        pairs += [
            (named(self.source.paired, at), named(self.converted.paired, at) + self._how(part, at))
            for at, part in enumerate(self.faults)
            if part
        ]
        more = f" and {len(pairs) - _LISTED} more" * (len(pairs) > _LISTED)
        own, other = (", ".join(each) + more for each in zip(*pairs[:_LISTED], strict=True))
        return own, other

    def _how(self, part: str, at: int) -> str:
        if part == "box":
            return f" with its box {self.differences.drifts['box_drift'][at]:.1f} px off"
        if part == "angle":
            return f" with its box turned by {self.differences.drifts['angle_drift'][at]:.0f}°"
        return {"keypoints": " with other keypoints", "mask": " with another mask"}.get(part, "")


def _side(objects: Objects, paired: Array, threshold: float) -> DetectorSide:
    lonely = np.setdiff1d(np.flatnonzero(objects.scores >= threshold), paired)
    return DetectorSide(objects[paired], objects[lonely], objects[np.concatenate([paired, lonely])])
