"""What the scorers of all tasks are given, and the wording that they have in common."""

import heapq
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from paritop.core.tensors import Array
from paritop.data.data_set import DataItem
from paritop.data.preprocessing.feeder import Placement
from paritop.metrics.shown import show_share
from paritop.results import ChangedSample, PictureObjects, TaskResult, WrittenTexts
from paritop.verdict.task_rule import TaskTallies

_MAX_TEXT = 400
_MOST_DRAWN = 100
_FEWEST_ANSWERS = 20
"""The fewest answers that can pass. Among fewer, one changed answer is already more than the usual rule allows."""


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
    """Set by `result` if the source's own score shows that the data is what it expects."""
    too_few_samples = ""
    """Set by `result` if equal answers would prove nothing."""
    unread = ""
    """Set by `result` if the outputs hold values that the task does not judge. It says which."""
    note = ""
    """What else a reader of its figures must know."""

    @abstractmethod
    def add(self, sample: ScoredSample) -> None: ...

    @abstractmethod
    def result(self) -> tuple[TaskResult, TaskTallies]: ...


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


class ChangedSamples:
    """The samples whose answers changed. Only the worst of them keep what there is to draw."""

    def __init__(self) -> None:
        self._samples: list[ChangedSample] = []
        self._drawn: list[tuple[float, int]] = []

    def add(
        self,
        sample: ChangedSample,
        objects: Callable[[], PictureObjects] | None = None,
        written: Callable[[], WrittenTexts] | None = None,
    ) -> None:
        rank = sample.severity, -len(self._samples)
        self._samples.append(sample)
        if not (sample.file or written) or (len(self._drawn) == _MOST_DRAWN and rank < self._drawn[0]):
            return
        self._samples[-1] = replace(
            sample, objects=objects() if objects else None, written=written() if written else None
        )
        heapq.heappush(self._drawn, rank)
        if len(self._drawn) > _MOST_DRAWN:
            mildest = -heapq.heappop(self._drawn)[1]
            self._samples[mildest] = replace(self._samples[mildest], objects=None, written=None)

    def all(self) -> tuple[ChangedSample, ...]:
        return tuple(self._samples)


def certainty(tallies: TaskTallies, samples: int, noun: str, score_name: str = "") -> str:
    """A sentence with the confidence intervals of the agreement and the score.

    They come from the rule's own test, so a figure fails exactly if its limit lies above its interval.
    """
    if tallies.agreement.share is None:
        return ""
    low, high = tallies.agreement.interval()
    text = f"With {samples} {noun}, the true agreement lies between {show_share(low)} and {high:.1%} (95% interval)"
    if tallies.scores and tallies.scores[0].share is not None:
        text += f", and its {score_name} is at least {show_share(tallies.scores[0].interval()[0])} of the source's"
    return text


def too_few(count: int, noun: str) -> str:
    advice = f"The task needs {_FEWEST_ANSWERS} {noun} to pass a conversion, and the data gives {count}. Give it more"
    return advice * (count < _FEWEST_ANSWERS)
