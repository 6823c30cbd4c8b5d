"""Finding the classes that a conversion harms, however rare they are.

A class fails if it misses its agreement limit by more than chance explains. Among many small classes some always miss
it, since one changed answer in three is enough. So a smaller miss counts, as inconclusive, only if the class also loses
significantly more answers than the other classes do.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from paritop.core.tensors import Array
from paritop.results import ClassChange, HarmedClass, Verdict
from paritop.verdict.chance import enough_evidence, evidence
from paritop.verdict.limits import COIN_TOSS, NEAR_TIES_LOST

_LEAST_ALLOWANCE = 1e-9


@dataclass(frozen=True, kw_only=True, eq=False)
class ClassTally:
    """How often one model's answers of one class differ in the other model.

    A sample counts once, however many answers of that class it has.
    """

    index: int
    name: str
    change: ClassChange
    small_regions: bool
    clear: Array
    tied: Array
    """The shares of a sample's answers that differ: `clear` where the source was sure, `tied` at a near tie."""
    counts: Array
    """How many samples have each pair of `clear` and `tied`."""
    examples: tuple[int, ...]

    def evidence(self, clear_rate: float, tied_rate: float) -> float:
        """The evidence that more answers change than these rates allow.

        Near ties count only for a lost class, since noise often brings in a class that nearly wins anyway.
        """
        tied = self.tied / tied_rate * (self.change is ClassChange.LOST)
        return evidence(self.clear / max(clear_rate, _LEAST_ALLOWANCE) + tied - 1, self.counts)


@dataclass(frozen=True)
class ClassTallies:
    changed: Sequence[ClassTally] = ()
    """The tallies of the classes in which any answer changed."""
    appearances: int = 0
    """The samples in which a side gives a class, summed over both sides and all classes."""
    comparisons: int = 1
    """How many tallies the model could have, for the correction for multiple comparisons.

    It does not depend on the data, so that more samples of other classes cannot excuse a class.
    """


def judge_classes(classes: ClassTallies, limit: float, usual_loss: float) -> list[tuple[HarmedClass, float]]:
    """The harmed classes, worst first, each with its evidence on the scale of `Tally.proof_of_less`.

    `usual_loss` is the share of all answers that may change.
    """
    needed, found = enough_evidence(classes.comparisons), []
    all_clear = sum(float(each.counts @ each.clear) for each in classes.changed)
    for each in classes.changed:
        if not (proof := each.evidence(1 - limit, max(NEAR_TIES_LOST, 1 - limit)) / needed):
            continue
        samples = int(each.counts.sum())
        # A changed answer is counted on both sides. One more is assumed, so that the rate is never zero.
        elsewhere = max(all_clear - 2 * float(each.counts @ each.clear), 0)
        rate = (elsewhere + 2) / (classes.appearances - samples + 2)
        if proof >= 1 or each.evidence(min(rate, usual_loss), COIN_TOSS) >= needed:
            harmed = HarmedClass(
                index=each.index,
                name=each.name,
                change=each.change,
                small_regions=each.small_regions,
                samples=samples,
                agreement=max(1 - float(np.average(each.clear + each.tied, weights=each.counts)), 0),
                verdict=Verdict.FAIL if proof >= 1 else Verdict.INCONCLUSIVE,
                examples=each.examples,
            )
            found.append((harmed, proof))
    # Lost classes come before new ones, since they are the cause of what the others gain.
    return sorted(found, key=lambda each: (each[1] < 1, each[0].change is ClassChange.NEW, -each[1], each[0].index))
