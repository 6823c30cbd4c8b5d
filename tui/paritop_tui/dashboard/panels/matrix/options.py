"""Which models and targets are listed, and in what order."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import groupby

from paritop.events import Planned
from paritop.results import Cell, Pair, Result, Unpaired
from paritop_tui.dashboard.state.cell_state import CellState
from paritop_tui.dashboard.text.cell_metrics import DEFAULT_METRIC
from paritop_tui.formatting.quality import closeness
from paritop_tui.formatting.tally import WORST_FIRST
from paritop_tui.formatting.units import time_ms


def _or_last(value: float | None) -> float:
    return math.inf if value is None else value


ORDERS: dict[str, Callable[[Result], tuple[float, ...]]] = {
    "by name": lambda result: (),
    "worst first": lambda result: (WORST_FIRST.index(result.verdict), *closeness(result)),
    "smallest first": lambda result: (_or_last(result.converted_bytes),),
    "fastest first": lambda result: (_or_last(time_ms(result)),),
}


@dataclass(frozen=True, kw_only=True)
class MatrixOptions:
    text: str = ""
    failures_only: bool = False
    order: str = "by name"
    headline: str = DEFAULT_METRIC

    @property
    def filtering(self) -> bool:
        return bool(self.text or self.failures_only)

    @property
    def follows_results(self) -> bool:
        return self.filtering or self.order != MatrixOptions.order

    def describe(self) -> list[str]:
        """How it differs from the default."""
        return [
            *([f"“{self.text}”"] if self.text else []),
            *(["failures only"] if self.failures_only else []),
            *([self.order] if self.order != MatrixOptions.order else []),
            *([f"showing {self.headline}"] if self.headline != DEFAULT_METRIC else []),
        ]

    def apply(self, plan: Planned, cells: Mapping[Cell, CellState], keep: Cell | Unpaired | None = None) -> Planned:
        """The plan, filtered and sorted.

        `keep` stays listed whatever its result, so that the selection need not move.
        """
        if self.filtering:
            chosen = [cell for cell, state in cells.items() if cell == keep or self.admits(cell, state)]
            pairs, targets = {cell.pair for cell in chosen}, {cell.target for cell in chosen}
            unpaired = [model for model in plan.unpaired if self._matches(model.path) and not self.failures_only]
            plan = replace(
                plan,
                pairs=tuple(pairs),
                targets=tuple(name for name in plan.targets if name in targets or not (targets and self.text)),
                unpaired=tuple(unpaired),
            )
        return replace(plan, pairs=self._sorted(plan, cells))

    def admits(self, cell: Cell, state: CellState) -> bool:
        precision = state.result.precision if state.result is not None else ""
        return (state.failed or not self.failures_only) and self._matches(*cell.pair, cell.target, precision or "")

    def _matches(self, *names: str) -> bool:
        return all(word in " ".join(names).casefold() for word in self.text.casefold().split())

    def _sorted(self, plan: Planned, cells: Mapping[Cell, CellState]) -> tuple[Pair, ...]:
        """The pairs in the chosen order.

        A source's conversions stay together, and the first of them places the group.
        """

        def rank(pair: Pair) -> tuple[float, ...]:
            if self.order == MatrixOptions.order:
                return ()
            results = (cells[Cell(pair, target)].result for target in plan.targets)
            return min((ORDERS[self.order](result) for result in results if result is not None), default=(math.inf,))

        groups = [sorted(group, key=rank) for _, group in groupby(sorted(plan.pairs), lambda pair: pair.source)]
        return tuple(pair for group in sorted(groups, key=lambda group: rank(group[0])) for pair in group)
