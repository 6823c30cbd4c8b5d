"""One source's conversions on every target, and how each stands among the others."""

from collections.abc import Mapping, Sequence
from functools import cached_property

from paritop.results import HOST, Cell, Pair, Result
from paritop_tui.dashboard.state.cell_state import CellState
from paritop_tui.dashboard.state.unbeaten import advantages, is_candidate, unbeaten
from paritop_tui.formatting.quality import measure_of
from paritop_tui.formatting.text import printable


class Variants:
    def __init__(self, pairs: Sequence[Pair], targets: Sequence[str], cells: Mapping[Cell, CellState]) -> None:
        self.pairs, self.targets = pairs, targets
        self._states = {cell: cells.get(cell) or CellState() for cell in self._cells()}
        self.results = [state.result for state in self._states.values() if state.result is not None]
        self.measure = measure_of(self.results)
        self.smallest = min(filter(None, (each.converted_bytes for each in self.results)), default=0)
        self.fastest = min(filter(None, (each.latency_ms for each in self.results)), default=0)

    def state(self, cell: Cell) -> CellState:
        return self._states[cell]

    def is_candidate(self, cell: Cell) -> bool:
        """An operator that is wrong on the host may be wrong in the file, whatever another target shows."""
        result, host = self._states[cell].current, self._states.get(Cell(cell.pair, HOST))
        on_host = host.current if host else None
        return result is not None and is_candidate(result) and (on_host is None or not on_host.first_divergence)

    @cached_property
    def unbeaten(self) -> dict[Cell, Result]:
        """On each target by itself. One file alone is no choice."""
        found: dict[Cell, Result] = {}
        for target in self.targets if len(self.pairs) > 1 else ():
            cells = filter(self.is_candidate, (Cell(pair, target) for pair in self.pairs))
            results = (self._states[cell].current for cell in cells)
            found |= {each.cell: each for each in unbeaten(each for each in results if each is not None)}
        return found

    def standing(self, cell: Cell) -> str:
        """Why it has the mark or lacks it."""
        if (result := self._states[cell].current) is None or len(self.pairs) < 2:
            return ""
        if cell in self.unbeaten:
            return f"No other file beats it on {printable(cell.target)}"
        for other in self.unbeaten.values() if self.is_candidate(cell) else ():
            if other.cell.target == cell.target and (leads := advantages(other, result)):
                return printable(f"{other.converted} is {' and '.join(leads)}, and otherwise no worse")
        return "" if self.is_candidate(cell) else "It is no candidate until it is shown to be right"

    def _cells(self) -> list[Cell]:
        return [Cell(pair, target) for pair in self.pairs for target in self.targets]
