"""Keys for the history. They act on the save under the cursor in its panel, and elsewhere on the latest."""

from paritop import UsageError
from paritop.results import Run
from paritop_tui.dashboard.action_context import ActionContext
from paritop_tui.dashboard.actions.selection import selected_cell
from paritop_tui.dashboard.dialogs.prompt import PromptDialog
from paritop_tui.dashboard.panels.layout import PanelId
from paritop_tui.dashboard.text.changes import when


async def annotate(context: ActionContext) -> None:
    from paritop.frontend import MAX_NOTE  # not before the first paint

    run = _selected_run(context, "annotate")
    note = await context.ask(PromptDialog(f"Note on the save of {when(run)}", run.note, limit=MAX_NOTE))
    if note is not None:
        context.engine.history.annotate(run, note)


def toggle_baseline(context: ActionContext) -> None:
    run = _selected_run(context, "make the baseline")
    unpin = context.panels.history.is_baseline(run)
    context.engine.history.set_baseline(run.result.cell, None if unpin else run)
    context.show_message(
        "This cell has no baseline now." if unpin else f"The save of {when(run)} is this cell's baseline."
    )


def _selected_run(context: ActionContext, verb: str) -> Run:
    saves, in_panel = context.board.state(selected_cell(context, verb)).saves, context.panels.history.selection
    if problem := context.engine.history.problem:
        raise UsageError(problem)
    if not saves:
        raise UsageError(f"Nothing to {verb}: the selected cell has no result in the history.")
    return in_panel if in_panel and context.panels.active is PanelId.HISTORY else saves[-1]
