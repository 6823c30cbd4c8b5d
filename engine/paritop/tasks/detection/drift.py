"""How far apart the objects that both models find lie, in memory that does not grow with the data."""

from collections import Counter, defaultdict

import numpy as np

from paritop.tasks.detection.partners import Differences

_WORST_SHARE = 0.05
_DECIMALS = 2
_HIGHER_IS_BETTER = ("box_iou", "mask_iou")


class Drift:
    def __init__(self) -> None:
        self._sums: defaultdict[str, float] = defaultdict(float)
        self._counts: defaultdict[str, Counter[float]] = defaultdict(Counter)

    def add(self, found: Differences) -> None:
        for name, values in found.drifts.items():
            if values.size:
                self._sums[name] += float(values.sum())
                self._counts[name].update(np.round(values.astype(np.float64), _DECIMALS).tolist())

    def figures(self) -> dict[str, float]:
        """The mean of each, and the percentile that the worst twentieth lie beyond."""
        figures = {}
        for name, counts in self._counts.items():
            is_overlap = name in _HIGHER_IS_BETTER
            worst_first = sorted(counts, reverse=not is_overlap)
            beyond = np.cumsum([counts[each] for each in worst_first]) > _WORST_SHARE * counts.total()
            figures[name] = self._sums[name] / counts.total()
            figures[f"{name}_{'p5' if is_overlap else 'p95'}"] = worst_first[beyond.argmax()]
        return figures
