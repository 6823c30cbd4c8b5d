"""The selected cell against its baseline or its previous save, layer by layer."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Self

from cachetools import LRUCache

from paritop.history.changes import Direction, ResultChanges, SnrChange, compare_results, of_outputs
from paritop.results import Result, Run
from paritop_tui.dashboard.state.cell_state import CellState
from paritop_tui.dashboard.state.layer_index import LayerIndex
from paritop_tui.formatting.snr import worst_sample

_KEPT = 16


@dataclass(frozen=True, eq=False)
class LayerChanges:
    by_layer: Mapping[str, tuple[SnrChange | None, SnrChange | None]] = field(default_factory=dict)
    """The change of the total error, and of the layer's own."""
    moved: tuple[SnrChange, ...] = ()
    """The changes of own error that count, largest first."""
    same_sample: bool = True
    """Whether both inspections ran on one sample.

    Each takes its result's worst, and on two the figures differ anyway.
    """

    @classmethod
    def between(cls, before: Result, after: Result) -> Self:
        changes = compare_results(before, after)
        total, own = ({each.name: each for each in kind} for kind in (changes.layers, changes.own_layers))
        moved = [change for change in changes.own_layers if change.direction is not Direction.SAME]
        return cls(
            {name: (total.get(name), own.get(name)) for name in total | own},
            tuple(sorted(moved, key=lambda change: -abs(change.delta_db or 0))),
            changes.same_inputs and worst_sample(before) == worst_sample(after),
        )


_UNKNOWN = LayerChanges()


@dataclass(frozen=True)
class RunComparison:
    run: Run
    changes: ResultChanges
    """The changes of the outputs."""
    is_baseline: bool
    layers: LayerChanges


class RunComparer:
    """Compares a cell with an earlier run, whose layers are read on demand and compared off the event loop."""

    def __init__(self) -> None:
        self._known: LRUCache[tuple[int, LayerIndex], LayerChanges] = LRUCache(_KEPT)
        self._reading = False

    def compare(self, state: CellState) -> RunComparison | None:
        run, result = state.reference, state.current
        if run is None or result is None:
            return None
        layers = self._known.get((run.id, state.inspection), _UNKNOWN)
        return RunComparison(run, of_outputs(run.result, result), run is state.baseline, layers)

    def claim(self, state: CellState) -> bool:
        """Whether `read` is to be called now. One is read at a time, so rows that are only passed over cost nothing."""
        run, result = state.reference, state.current
        if self._reading or run is None or result is None or not result.layers:
            return False
        self._reading = (run.id, state.inspection) not in self._known
        return self._reading

    async def read(self, state: CellState, whole: Callable[[Run], Awaitable[Result]]) -> None:
        assert state.reference is not None and state.result is not None
        try:
            changes = await asyncio.to_thread(LayerChanges.between, await whole(state.reference), state.result)
            self._known[state.reference.id, state.inspection] = changes
        finally:
            self._reading = False
