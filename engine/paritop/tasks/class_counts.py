"""Counting what becomes of each class's answers, for every task that has classes."""

from collections import Counter, defaultdict
from collections.abc import Mapping

import numpy as np

from paritop.core.tensors import Array
from paritop.data.labels import ClassNames
from paritop.results import ClassChange, ClassFigures
from paritop.verdict.class_rule import ClassTallies, ClassTally
from paritop.verdict.limits import NEAR_TIE

_STEPS = 64
"""Shares are counted in this many bins, so that memory does not grow with the data."""
_EXAMPLES = 8
_ROWS_FOR_LEAD = 1024

_Group = tuple[ClassChange, int]
"""A kind of change, and twice the class's number, plus one for its small regions."""


class NearTies:
    """Tells where the source barely preferred its answer. The conversion's noise has no say in that."""

    def __init__(self) -> None:
        self._leads, self._samples = 0.0, 0

    def find(self, scores: Array, source: Array, converted: Array) -> Array:
        """Which of a sample's changed answers were near ties. `scores` has a row of the source's for each answer."""
        some = scores[:: len(scores) // _ROWS_FOR_LEAD + 1].astype(np.float64)
        changed, tied = np.flatnonzero(source != converted), np.zeros(len(source), bool)
        with np.errstate(invalid="ignore"):
            leads = some.max(axis=1) - np.median(some, axis=1)
            if np.isfinite(leads).any():
                self._leads += float(leads[np.isfinite(leads)].mean())
                self._samples += 1
            margins = scores[changed, source[changed]] - scores[changed, converted[changed]]
        tied[changed] = (margins <= NEAR_TIE * self._leads / max(self._samples, 1)) & (converted[changed] >= 0)
        return tied


class ClassCounts:
    def __init__(self, classes: ClassNames, has_regions: bool = False) -> None:
        self._classes, self._has_regions = classes, has_regions
        self._appearances: Counter[_Group] = Counter()
        self._changes: defaultdict[_Group, Counter[tuple[int, int]]] = defaultdict(Counter)
        self._examples: defaultdict[_Group, list[int]] = defaultdict(list)
        self._answers = {change: Counter[int]() for change in ClassChange}
        self._differing: Counter[int] = Counter()

    def add(
        self, index: int, change: ClassChange, classes: Array, differs: Array, tied: Array, small: Array | bool = False
    ) -> list[int]:
        """Count one side's answers on one sample: the source's for `LOST`, and the conversion's for `NEW`.

        Returns the classes of which half or more change.
        """
        groups, is_class = 2 * classes.astype(np.int64) + small, classes >= 0
        totals = np.bincount(groups[is_class])
        self._appearances.update((change, group) for group in np.flatnonzero(totals).tolist())
        clear, ties = (np.bincount(groups[is_class & differs & each], minlength=len(totals)) for each in (~tied, tied))
        for group in np.flatnonzero(totals).tolist():
            self._answers[change][group // 2] += int(totals[group])
            self._differing[group // 2] += int(clear[group] + ties[group])
        halved = np.flatnonzero((2 * (clear + ties) >= totals) & (totals > 0))
        for group in np.flatnonzero(clear + ties).tolist():
            steps = [round(_STEPS * each[group] / totals[group]) for each in (clear, ties)]
            self._changes[change, group][steps[0], steps[1]] += 1
            if group in halved and len(examples := self._examples[change, group]) < _EXAMPLES:
                examples.append(index)
        return list((halved // 2).tolist())

    def figures(self, scores: Mapping[int, tuple[float, float]]) -> tuple[ClassFigures, ...]:
        """The figures of each class. `scores` has the source's and the conversion's, for each class that has labels."""
        both = self._answers[ClassChange.LOST] + self._answers[ClassChange.NEW]
        return tuple(
            ClassFigures(
                index=kind,
                name=self._classes.name(kind),
                answers=self._answers[ClassChange.LOST][kind],
                agreement=1 - self._differing[kind] / both[kind] if both[kind] else None,
                source_score=scores[kind][0] if kind in scores else None,
                converted_score=scores[kind][1] if kind in scores else None,
            )
            for kind in sorted(both.keys() | scores.keys())
        )

    def tallies(self) -> ClassTallies:
        count = max([self._classes.count, 1, *(group // 2 + 1 for _, group in self._appearances)])
        comparisons = count * len(ClassChange) * (1 + self._has_regions)
        return ClassTallies([self._tally(*each) for each in self._changes], self._appearances.total(), comparisons)

    def _tally(self, change: ClassChange, group: int) -> ClassTally:
        changes = self._changes[change, group]
        counts = changes + Counter({(0, 0): self._appearances[change, group] - changes.total()})
        clear, tied = np.array(list(counts)).T / _STEPS
        return ClassTally(
            index=group // 2,
            name=self._classes.name(group // 2),
            change=change,
            small_regions=bool(group % 2),
            clear=clear,
            tied=tied,
            counts=np.array(list(counts.values())),
            examples=tuple(self._examples[change, group]),
        )
