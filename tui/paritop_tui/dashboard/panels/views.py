"""What each panel shows of the selected cell."""

from collections.abc import Mapping

from paritop import frontend
from paritop.results import Cell, Pair, Unpaired, Verdict
from paritop_tui.dashboard.panels.detail import DetailView
from paritop_tui.dashboard.panels.history import HistoryView
from paritop_tui.dashboard.panels.layers import LayersView
from paritop_tui.dashboard.panels.variants import VariantsView
from paritop_tui.dashboard.state.board import Board
from paritop_tui.dashboard.state.cell_state import CellState
from paritop_tui.dashboard.state.comparison import RunComparison


def detail_view(board: Board, selection: Cell | Unpaired | None, comparison: RunComparison | None) -> DetailView:
    state = board.cells.get(selection) if isinstance(selection, Cell) else None
    printed = tuple(board.converter_output.get(selection.pair.source, ())) if isinstance(selection, Cell) else ()
    return DetailView(selection, state, printed, comparison, _chain(board, state))


def _chain(board: Board, state: CellState | None) -> str:
    if state is None or state.current is None or not board.counts.failed:
        return ""
    return frontend.Chains(each.current for each in board.cells.values() if each.current is not None).sentence(
        state.current
    )


def layer_view(board: Board, selection: Cell | Unpaired | None, comparison: RunComparison | None) -> LayersView:
    if not isinstance(selection, Cell):
        return LayersView(absence="The layers of the selected model appear here.")
    state = board.state(selection)
    return LayersView(
        cell=selection,
        inspection=state.inspection,
        stale=bool(state.layers) and (state.inspecting or state.current is None),
        absence="" if state.layers else _why_no_layers(board, selection),
        comparison=comparison,
        pins=board.pins.get(selection.pair, {}),
    )


def history_view(board: Board, selection: Cell | Unpaired | None) -> HistoryView:
    cell = selection if isinstance(selection, Cell) else None
    absence = "Each save of the selected model is listed here, once it has been checked."
    return HistoryView(cell, board.state(cell), board.history_problem or absence)


def variants_view(
    board: Board, selection: Cell | Unpaired | None, families: Mapping[str, tuple[Pair, ...]], targets: tuple[str, ...]
) -> VariantsView:
    if not isinstance(selection, Cell):
        return VariantsView()
    return VariantsView(selection, families.get(selection.pair.source, ()), targets, board.revision)


def _why_no_layers(board: Board, cell: Cell) -> str:
    state = board.state(cell)
    if state.awaits_layers:
        return f"Inspecting the layers{state.step and ': '}{state.step}…"
    if state.cancelled:
        return "Its check was cancelled. Press r to run it again."
    if (result := state.current) is None:
        return "Waiting for the verdict…"
    if result.verdict in (Verdict.ERROR, Verdict.SKIPPED):
        return "It did not run, so it has no layers."
    if result.passed and cell.pair not in board.pins:
        return "Its outputs were conclusive, so its layers were not compared. Press 3 to compare them."
    return (
        "No layers could be compared. The detail has any notes on why. A recording or a function has none to compare."
    )
