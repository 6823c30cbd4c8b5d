"""Finds what an action applies to, or says why there is nothing."""

from paritop import UsageError
from paritop.results import Cell, Result, Unpaired
from paritop_tui.dashboard.action_context import ActionContext


def selected_cell(context: ActionContext, verb: str) -> Cell:
    match context.panels.selection:
        case None:
            why = "the filter hides every model" if context.board.cells else "there are no models yet"
            raise UsageError(f"Nothing to {verb}: {why}.")
        case Unpaired(path=path, reason=reason):
            raise UsageError(f"Nothing to {verb}: {path} is unpaired ({reason}).")
        case cell:
            return cell


def selected_result(context: ActionContext, verb: str) -> Result:
    state = context.board.state(selected_cell(context, verb))
    if state.cancelled:
        raise UsageError(f"Nothing to {verb}: the selected cell's check was cancelled. Press r to run it again.")
    if state.current is None:
        raise UsageError(f"Nothing to {verb}: the selected cell has no current result yet.")
    return state.current
