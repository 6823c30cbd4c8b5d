"""Which classes suffer, however few of the answers they have.

A class that misses its limit by more than chance explains fails. Among many small classes some always miss it, since
one changed answer in three is enough. So a smaller miss counts, as inconclusive, only if the class also loses more than
chance explains at the rate of the other classes.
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
    """What became of one side's answers of one class. A sample counts once, however many of them it has."""

    index: int
    name: str
    change: ClassChange
    small_regions: bool
    clear: Array
    tied: Array
    """The shares of a sample's answers that differ on the other side: where the source was sure, and at a near tie."""
    counts: Array
    """How many samples have each pair of those."""
    examples: tuple[int, ...]

    def evidence(self, clear_rate: float, tied_rate: float) -> float:
        """That more answers change than these rates allow. Noise often brings in a class that nearly wins anyway."""
        tied = self.tied / tied_rate * (self.change is ClassChange.LOST)
        return evidence(self.clear / max(clear_rate, _LEAST_ALLOWANCE) + tied - 1, self.counts)


@dataclass(frozen=True)
class ClassTallies:
    changed: Sequence[ClassTally] = ()
    """Classes that keep all their answers are left out."""
    appearances: int = 0
    """The samples in which a side gives a class, summed over both sides and all classes."""
    comparisons: int = 1
    """How many tallies the model could have. It does not follow the data, so other samples cannot excuse a class."""


def judge_classes(classes: ClassTallies, limit: float, usual_loss: float) -> list[tuple[HarmedClass, float]]:
    """The worst first, each with its proof as `Tally.proof_of_less` has it. `usual_loss` is what the whole may lose."""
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
    # A lost class is the cause of what the others gain.
    return sorted(found, key=lambda each: (each[1] < 1, each[0].change is ClassChange.NEW, -each[1], each[0].index))
