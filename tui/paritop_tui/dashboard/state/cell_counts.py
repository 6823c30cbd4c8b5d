"""Running counts of the cells, so that no frame has to visit them all."""

from collections import Counter

from paritop.results import Cell, Verdict
from paritop_tui.dashboard.state.cell_state import CellState
from paritop_tui.formatting.faults import has_fault
from paritop_tui.formatting.skips import is_intended_skip
from paritop_tui.formatting.tally import VerdictTally


class CellCounts:
    def __init__(self) -> None:
        self.moving = 0
        self.faults = 0
        self.trends = 0
        """How many cells have earlier saves."""
        self.failed: set[Cell] = set()
        self.converting: Counter[str] = Counter()
        """For each source, how many cells await its converter."""
        self.samples: Counter[int] = Counter()
        """How many results were found on each number of samples."""
        self._verdicts: Counter[Verdict] = Counter()
        self._pending = self._cancelled = self._starred = self._intended_skips = 0

    def count(self, cell: Cell, state: CellState, times: int) -> None:
        """Add a cell's state to the counts: `times` is 1 as it enters the state, and -1 as it leaves."""
        self.moving += times * state.moving
        self.faults += times * has_fault(state.result)
        self.trends += times * bool(state.earlier)
        self.converting[cell.pair.source] += times * state.converting
        if state.failed:
            (self.failed.add if times > 0 else self.failed.discard)(cell)
        if state.result is not None and state.result.samples and not state.pending:
            self.samples[state.result.samples] += times
        if (result := state.current) is None:
            self._cancelled += times * state.cancelled
            self._pending += times * (not state.cancelled)
            return
        self._verdicts[result.verdict] += times
        self._starred += times * result.starred
        self._intended_skips += times * is_intended_skip(result)

    def tally(self, unpaired: int) -> VerdictTally:
        return VerdictTally(
            verdicts=+self._verdicts,
            starred=self._starred,
            pending=self._pending,
            cancelled=self._cancelled,
            unpaired=unpaired,
            intended_skips=self._intended_skips,
        )
