"""Keys that say what to check, and when."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

from paritop import UsageError
from paritop.settings import MAX_SAMPLES
from paritop_tui.dashboard.actions import selected_cell
from paritop_tui.dashboard.bars.demo_hint import DemoHint
from paritop_tui.dashboard.dialogs.approval import ApprovalDialog
from paritop_tui.demo import BREAKABLE
from paritop_tui.formatting.text import count

if TYPE_CHECKING:
    from paritop_tui.dashboard.app import Dashboard


def rerun(app: Dashboard) -> None:
    app.engine.rerun([selected_cell(app, "rerun")])


def rerun_all(app: Dashboard) -> None:
    if not app.board.cells:
        raise UsageError("Nothing to rerun: there are no pairs yet.")
    app.engine.rerun()


def rerun_failed(app: Dashboard) -> None:
    if not (failed := sorted(app.board.counts.failed)):
        raise UsageError("Nothing to rerun: no check has failed.")
    app.engine.rerun(failed)


def new_inputs(app: Dashboard) -> None:
    if not app.board.cells:
        raise UsageError("Nothing to feed new inputs to: there are no pairs yet.")
    app.engine.new_inputs()


def scale_samples(app: Dashboard, factor: float) -> None:
    """From the selected cell's number, since a set of real inputs brings its own."""
    result = app.board.state(app.workspace.selection).current
    before = (result.samples if result is not None else 0) or app.engine.samples
    samples = max(1, min(int(before * factor), MAX_SAMPLES))
    if samples == before:
        raise UsageError(f"There can be no {'more' if factor > 1 else 'fewer'} than {count(samples, 'sample')}.")
    if result is not None and result.samples and samples == app.engine.settings.samples:
        raise UsageError(
            f"The selected cell keeps its {count(before, 'sample')}, which come from files or a recording."
        )
    app.engine.samples = samples


def convert(app: Dashboard) -> None:
    cell = selected_cell(app, "convert")
    result, unapproved = app.board.state(cell).current, app.board.unapproved
    if app.engine.convert([cell]):
        return
    if result is not None and any(text in result.message for text in unapproved):
        raise UsageError("This model needs a command that is not approved: press a to review it.")
    if unapproved:  # the engine does not say which converter a text belongs to
        raise UsageError("It converts only if its command is approved: press a to review those that are not.")
    raise UsageError(f"Nothing to convert: no [[pair]] in paritop.toml has a `convert` for {cell.pair.converted}.")


async def approve(app: Dashboard) -> None:
    shown = app.board.unapproved  # paritop.toml may change while the dialog is open
    if not shown:
        raise UsageError("Nothing needs approval.")
    if await app.ask(ApprovalDialog(shown)):
        app.engine.approve(shown)


def pause(app: Dashboard) -> None:
    app.engine.paused = not app.engine.paused


async def toggle_fault(app: Dashboard) -> None:
    assert app.demo is not None
    try:
        await asyncio.to_thread(app.demo.toggle)
    except OSError as error:
        raise UsageError(f"Could not overwrite {BREAKABLE}: {error.strerror}.") from error
    app.screen_stack[0].query_one(DemoHint).broken = app.demo.broken
    app.workspace.matrix.select(BREAKABLE)
