"""Keys for real data: choosing it, browsing what changed on it, and asking what to keep in float."""

import glob
import os
from pathlib import PurePosixPath
from weakref import WeakSet

from paritop import UsageError
from paritop_tui.dashboard.action_context import ActionContext
from paritop_tui.dashboard.actions.selection import selected_result
from paritop_tui.dashboard.dialogs.advice import AdviceDialog
from paritop_tui.dashboard.dialogs.prompt import PromptDialog

_HINT = "A folder of pictures or of sound, a data.yaml, a table, or arrays. Empty goes back to paritop.toml."
_in_background = WeakSet[object]()
"""The advice whose end will be announced."""


async def choose_data(context: ActionContext) -> None:
    def meant(text: str) -> str:
        """The existing path that a typed text means, or "".

        A path that is dropped on a terminal comes in quotes. A relative one may be from the watched folder too.
        """
        typed = os.path.expanduser(text.strip().strip("'\""))  # noqa: PTH111 (which raises for an unknown user)
        places = (typed, str(context.engine.folder / typed))
        return next((each for each in places if os.path.lexists(each) or glob.glob(each, recursive=True)), "")  # noqa: PTH207

    def objection(text: str) -> str:
        return "That does not exist." if text.strip() and not meant(text) else ""

    text = await context.ask(
        PromptDialog("Data", os.fspath(context.engine.data or ""), hint=_HINT, objection=objection)
    )
    if text is not None:
        context.engine.data = meant(text) if text.strip() else None


async def browse_changes(context: ActionContext) -> None:
    from paritop_tui.dashboard.dialogs.changed_samples import ChangedSamplesDialog  # It needs NumPy and Pillow.

    result = selected_result(context, "browse")
    if result.task is None:
        raise UsageError("Nothing to browse: that needs data and a known task. Press D to choose the data.")
    if not result.task.changed:
        raise UsageError(f"Nothing to browse: none of the {result.task.samples} samples changed its answer.")
    await context.ask(ChangedSamplesDialog(result.converted, result.task))


async def advise(context: ActionContext) -> None:
    result = selected_result(context, "advise on")
    job = context.engine.start_advice(result.cell)
    if await context.ask(AdviceDialog(result.converted, job)):
        written, conversion = await job.write(), PurePosixPath(result.converted)
        is_folder = written.name == conversion.name
        context.show_and_log(f"Wrote {(written.parent if is_folder else written).name} beside {result.converted}")
    elif not job.done and job not in _in_background:
        _in_background.add(job)
        context.show_message("The advice goes on in the background. A shows how far it is.")
        await job.result()
        context.show_and_log(f"The advice for {result.converted} is ready. Select it and press A.")
