"""Keys for finding one's way among the models."""

from dataclasses import replace

from paritop import UsageError
from paritop_tui.dashboard.action_context import ActionContext
from paritop_tui.dashboard.dialogs.prompt import PromptDialog
from paritop_tui.dashboard.panels.matrix.options import ORDERS
from paritop_tui.dashboard.text.cell_metrics import metrics_of


def next_failure(context: ActionContext, step: int) -> None:
    """Select the next or the previous failure in reading order, wrapping around."""
    matrix, failed = context.panels.matrix, context.board.counts.failed
    if place := next((place for place, cell in matrix.cursor.onward(step) if cell in failed), None) if failed else None:
        matrix.choose(*place)
    else:
        raise UsageError("The filter hides every failure." if failed else "No check has failed.")


async def filter_models(context: ActionContext) -> None:
    matrix = context.panels.matrix
    _require_models(context, "filter")

    def apply(text: str) -> None:
        matrix.relist(replace(matrix.listing, text=text.strip()))

    hint = "Each word must be in the name of a model, its source, its precision or its target."
    apply(await context.ask(PromptDialog("Filter", matrix.listing.text, hint=hint, changed=apply)) or "")


def toggle_failures(context: ActionContext) -> None:
    matrix = context.panels.matrix
    if not matrix.listing.failures_only and not context.board.counts.failed:
        raise UsageError("Nothing would be left: no check has failed.")
    matrix.relist(replace(matrix.listing, failures_only=not matrix.listing.failures_only))


def next_order(context: ActionContext) -> None:
    _require_models(context, "sort")
    matrix = context.panels.matrix
    matrix.relist(replace(matrix.listing, order=_after(matrix.listing.order, list(ORDERS))))


def next_headline(context: ActionContext) -> None:
    _require_models(context, "measure")
    matrix = context.panels.matrix
    results = [state.result for state in context.board.cells.values() if state.result is not None]
    shown = matrix.listing.headline
    matrix.relist(replace(matrix.listing, headline=_after(shown, metrics_of(results, keeping=shown))))


def _after(choice: str, choices: list[str]) -> str:
    return choices[(choices.index(choice) + 1) % len(choices)]


def _require_models(context: ActionContext, verb: str) -> None:
    if not context.panels.matrix.full_height:
        raise UsageError(f"Nothing to {verb}: there are no models yet.")
