"""Keys for the history. They act on the save under the cursor in its panel, and elsewhere on the latest."""

from __future__ import annotations

from typing import TYPE_CHECKING

from paritop import UsageError
from paritop.results import Run
from paritop_tui.dashboard.actions import selected_cell
from paritop_tui.dashboard.dialogs.prompt import PromptDialog
from paritop_tui.dashboard.panels.layout import PanelId
from paritop_tui.dashboard.text.changes import when

if TYPE_CHECKING:
    from paritop_tui.dashboard.app import Dashboard


async def annotate(app: Dashboard) -> None:
    from paritop.history.store import MAX_NOTE  # not before the first paint

    run = _selected_run(app, "annotate")
    note = await app.ask(PromptDialog(f"Note on the save of {when(run)}", run.note, limit=MAX_NOTE))
    if note is not None:
        app.engine.history.annotate(run, note)


def toggle_baseline(app: Dashboard) -> None:
    run = _selected_run(app, "make the baseline")
    unpin = app.workspace.history.is_baseline(run)
    app.engine.history.set_baseline(run.result.cell, None if unpin else run)
    app.say("This cell has no baseline now." if unpin else f"The save of {when(run)} is this cell's baseline.")


def _selected_run(app: Dashboard, verb: str) -> Run:
    saves, in_panel = app.board.state(selected_cell(app, verb)).saves, app.workspace.history.selection
    if problem := app.engine.history.problem:
        raise UsageError(problem)
    if not saves:
        raise UsageError(f"Nothing to {verb}: the selected cell has no result in the history.")
    return in_panel if in_panel and app.workspace.active is PanelId.HISTORY else saves[-1]
