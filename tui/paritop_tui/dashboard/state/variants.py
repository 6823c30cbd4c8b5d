"""One source's conversions on every target, and how each stands among the others."""

from collections.abc import Mapping, Sequence
from functools import cached_property

from paritop.results import Cell, Pair, Result
from paritop_tui.dashboard.state.cell_state import CellState
from paritop_tui.formatting.quality import measure_of
from paritop_tui.formatting.text import printable
from paritop_tui.formatting.unbeaten import advantages, candidates, unbeaten
from paritop_tui.formatting.units import time_ms


class Variants:
    def __init__(self, pairs: Sequence[Pair], targets: Sequence[str], cells: Mapping[Cell, CellState]) -> None:
        self.pairs, self.targets = pairs, targets
        self._states = {cell: cells.get(cell) or CellState() for cell in self._cells()}
        self.results = [state.result for state in self._states.values() if state.result is not None]
        self.measure = measure_of(self.results)
        self.smallest = min(filter(None, (each.converted_bytes for each in self.results)), default=0)
        self.fastest = min(filter(None, map(time_ms, self.results)), default=0)

    def state(self, cell: Cell) -> CellState:
        return self._states[cell]

    @cached_property
    def current(self) -> list[Result]:
        return [state.current for state in self._states.values() if state.current is not None]

    @cached_property
    def unbeaten(self) -> dict[Cell, Result]:
        return unbeaten(self.current, len(self.pairs))

    def standing(self, cell: Cell) -> str:
        """Why it has the mark or lacks it."""
        if (result := self._states[cell].current) is None or len(self.pairs) < 2:
            return ""
        if cell in self.unbeaten:
            return f"No other file beats it on {printable(cell.target)}"
        if all(each is not result for each in candidates(self.current)):
            return "It is no candidate until it is shown to be right"
        for other in self.unbeaten.values():
            if other.cell.target == cell.target and (leads := advantages(other, result)):
                return printable(f"{other.converted} is {' and '.join(leads)}, and otherwise no worse")
        return ""

    def _cells(self) -> list[Cell]:
        return [Cell(pair, target) for pair in self.pairs for target in self.targets]
