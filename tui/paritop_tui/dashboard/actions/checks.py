"""Keys that say what to check, and when."""

import asyncio

from paritop import UsageError
from paritop.results import Reason
from paritop.settings import MAX_SAMPLES
from paritop_tui.dashboard.action_context import ActionContext
from paritop_tui.dashboard.actions.selection import selected_cell
from paritop_tui.dashboard.dialogs.approval import ApprovalDialog
from paritop_tui.demo import BREAKABLE
from paritop_tui.formatting.text import count


def rerun(context: ActionContext) -> None:
    context.engine.rerun([selected_cell(context, "rerun")])


def rerun_all(context: ActionContext) -> None:
    if not context.board.cells:
        raise UsageError("Nothing to rerun: there are no pairs yet.")
    context.engine.rerun()


def rerun_failed(context: ActionContext) -> None:
    if not (failed := sorted(context.board.counts.failed)):
        raise UsageError("Nothing to rerun: no check has failed.")
    context.engine.rerun(failed)


def cancel(context: ActionContext) -> None:
    if not context.engine.cancel():
        raise UsageError("Nothing to cancel: no check is under way.")


def new_inputs(context: ActionContext) -> None:
    if not context.board.cells:
        raise UsageError("Nothing to feed new inputs to: there are no pairs yet.")
    context.engine.new_inputs()


def scale_samples(context: ActionContext, factor: float) -> None:
    """Multiply the number of samples. It starts from the selected cell's, since a set of real inputs brings its own."""
    result = context.board.state(context.panels.selection).current
    before = (result.samples if result is not None else 0) or context.engine.samples
    samples = max(1, min(int(before * factor), MAX_SAMPLES))
    if samples == before:
        raise UsageError(f"There can be no {'more' if factor > 1 else 'fewer'} than {count(samples, 'sample')}.")
    if result is not None and result.samples and samples == context.engine.settings.samples:
        raise UsageError(
            f"The selected cell keeps its {count(before, 'sample')}, which come from files or a recording."
        )
    context.engine.samples = samples


def convert(context: ActionContext) -> None:
    cell = selected_cell(context, "convert")
    result, unapproved = context.board.state(cell).current, context.board.unapproved
    if context.engine.convert([cell]):
        return
    if result is not None and result.reason is Reason.UNAPPROVED:
        raise UsageError("This model needs a command that is not approved: press a to review it.")
    if unapproved:  # the engine does not say which converter a text belongs to
        raise UsageError("It converts only if its command is approved: press a to review those that are not.")
    raise UsageError(f"Nothing to convert: no [[pair]] in paritop.toml has a `convert` for {cell.pair.converted}.")


async def approve(context: ActionContext) -> None:
    shown = context.board.unapproved  # paritop.toml may change while the dialog is open
    if not shown:
        raise UsageError("Nothing needs approval.")
    if await context.ask(ApprovalDialog(shown)):
        context.engine.approve(shown)


def pause(context: ActionContext) -> None:
    context.engine.paused = not context.engine.paused


async def toggle_fault(context: ActionContext) -> None:
    assert context.demo is not None
    try:
        await asyncio.to_thread(context.demo.toggle)
    except OSError as error:
        raise UsageError(f"Could not overwrite {BREAKABLE}: {error.strerror}.") from error
    context.update_demo_hint()
    context.panels.matrix.select(BREAKABLE)
