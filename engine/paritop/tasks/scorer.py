"""What the scorers of all tasks are given, and the arithmetic on shares that they have in common."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from paritop.core.tensors import Array
from paritop.data.data_set import DataItem
from paritop.data.preprocessing.feeder import Placement
from paritop.metrics.decibels import show_share
from paritop.results import ChangedSample, TaskResult

_Z = 1.96
"""Of a 95% interval."""
_MAX_TEXT = 400
_FEWEST_ANSWERS = 20
"""Among fewer, one changed answer is already more than the usual rule allows."""


@dataclass(frozen=True, kw_only=True)
class ScoredSample:
    """One sample's outputs: those that the task reads, as real values in the source's layout."""

    index: int
    item: DataItem
    source: Sequence[Array]
    converted: Sequence[Array]
    placement: Placement | None = None
    kept_tokens: Array | None = None
    """False at each position that is padding."""


class TaskScorer(ABC):
    """Follows a task over the samples. It keeps a few numbers of each, and no tensors."""

    doubt = ""
    """Set by `result` if the source's own score says that the data is not what it expects."""
    is_competent = False
    """Set by `result` if that score says that it is."""
    too_few_samples = ""
    """Set by `result` if equal answers would prove nothing."""

    @abstractmethod
    def add(self, sample: ScoredSample) -> None: ...

    @abstractmethod
    def result(self) -> TaskResult: ...


def changed(
    index: int, item: DataItem, source: str, converted: str, severity: float, position: int | None = None
) -> ChangedSample:
    return ChangedSample(
        sample=item.name,
        source=source,
        converted=converted,
        position=position,
        index=index,
        severity=severity,
        text=" | ".join(item.content)[:_MAX_TEXT] if isinstance(item.content, tuple) else "",
        file=str(item.content) if isinstance(item.content, Path) else "",
    )


def wilson_interval(share: float, count: int) -> tuple[float, float]:
    """Wilson's, for a share that was seen among this many."""
    middle, weight = share + _Z**2 / (2 * count), 1 + _Z**2 / count
    reach = _Z * math.sqrt(share * (1 - share) / count + _Z**2 / (4 * count**2))
    return max((middle - reach) / weight, 0.0), min((middle + reach) / weight, 1.0)


def certainty(agreement: float | None, count: int, noun: str) -> str:
    if agreement is None or not count:
        return ""
    low, high = wilson_interval(agreement, count)
    return f"With {count} {noun}, the true agreement lies between {show_share(low)} and {high:.1%} (95% interval)"


def too_few(count: int, noun: str) -> str:
    advice = f"The task needs {_FEWEST_ANSWERS} {noun} to pass a conversion, and the data gives {count}. Give it more"
    return advice * (count < _FEWEST_ANSWERS)


def smallest_visible_loss(flipped: int, count: int) -> float:
    """In points of accuracy, where `flipped` samples are right on one side only. It is half of a 95% interval."""
    return 100 * min(_Z * math.sqrt(flipped + _Z**2 / 2) / count, 1)
