"""Whether a figure misses its limit by more than chance explains. Every task uses this one test.

Each sample has an excess: what it loses, less what the limit allows it to lose. If the model meets the limit, the
excesses average zero or less, and a bet on them is unlikely to pay: it grows twentyfold about once in twenty times at
most. The evidence is the logarithm of what the best bet returns, which is the empirical likelihood ratio. For samples
that are either right or wrong, that is Chernoff's bound on the binomial tail. It assumes no bell curve, takes no random
numbers, and lets the pixels or tokens of one sample fail together.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from paritop.core.tensors import Array
from paritop.verdict.limits import CHANCE

_ROUNDING = 1e-9
_HALVINGS = 20
_FIGURES = 2
"""How many figures share the false-alarm rate `CHANCE`: the agreement and the score."""


def evidence(excess: Array, counts: Array) -> float:
    """The log empirical likelihood ratio against the limit being met, or 0 if it is met.

    `counts` says how many samples have each `excess`, which must be scaled so that it cannot be under -1.
    """
    if counts @ excess <= _ROUNDING:
        return 0.0
    stake = _largest_where(lambda stake: bool(counts @ (excess / (1 + stake * excess)) > 0))
    return max(float(counts @ np.log1p(stake * excess)), _ROUNDING)


def enough_evidence(comparisons: int) -> float:
    """The evidence needed to fail one of so many figures: a Bonferroni correction of the rate `CHANCE`."""
    return math.log(comparisons / CHANCE)


def _largest_where(holds: Callable[[float], bool]) -> float:
    """Bisect for the largest number from 0 to 1 at which `holds` is true. It must be true of all smaller ones."""
    low, high = 0.0, 1.0
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low


@dataclass(frozen=True, eq=False)
class Tally:
    """A figure such as accuracy as a ratio of sums over the samples: that of `kept` over that of `total`."""

    kept: Array
    total: Array
    counts: Array
    """How many samples have each pair of `kept` and `total`."""
    greatest_gain: float = 0.0
    """The most by which one sample's `kept` can exceed its `total`, as when only the conversion is right."""

    @classmethod
    def of(cls, kept: Sequence[float] | Array, total: Sequence[float] | Array, greatest_gain: float = 0.0) -> "Tally":
        """Build it from one `kept` and one `total` for each sample."""
        pairs, counts = np.unique(np.asarray(kept, float) + 1j * np.asarray(total, float), return_counts=True)
        return cls(pairs.real, pairs.imag, counts, greatest_gain)

    @property
    def share(self) -> float | None:
        total = float(self.counts @ self.total)
        return float(self.counts @ self.kept) / total if total > 0 else None

    def proof_of_less(self, limit: float) -> float:
        """The evidence that the figure is below `limit`, which grows in proportion to the number of samples.

        It is 0 if the figure meets the limit, and 1 or more if it misses by more than chance explains.
        """
        return self._proof(
            limit * self.total - self.kept, self.greatest_gain or (1 - limit) * self.total.max(initial=0)
        )

    def proof_of_more(self, limit: float) -> float:
        """As `proof_of_less`, for an upper limit on a figure that is never negative."""
        return self._proof(self.kept - limit * self.total, limit * self.total.max(initial=0))

    def interval(self) -> tuple[float, float]:
        """The figure's confidence interval within 0 to 1: the limits that it neither surely misses nor exceeds."""
        largest = self.greatest_gain or self.total.max(initial=0)
        low = _largest_where(lambda limit: self._proof(self.kept - limit * self.total, limit * largest) >= 1)
        return low, _largest_where(lambda limit: self.proof_of_less(limit) < 1)

    def _proof(self, excess: Array, best_case: float) -> float:
        unit = max(best_case, -excess.min(initial=0), _ROUNDING)
        return evidence(np.where(abs(excess) > 1e-12, excess / unit, 0), self.counts) / enough_evidence(_FIGURES)
