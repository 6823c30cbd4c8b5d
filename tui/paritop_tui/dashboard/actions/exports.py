"""Keys that take something out of the dashboard. None of them replaces a file. Each loads what it needs."""

import asyncio
import os
from itertools import count
from pathlib import Path

from paritop import ParitopError, UsageError
from paritop.results import Result
from paritop_tui.dashboard.action_context import ActionContext
from paritop_tui.dashboard.actions.selection import selected_result
from paritop_tui.dashboard.dialogs.prompt import PromptDialog
from paritop_tui.dashboard.panels.layout import PanelId
from paritop_tui.formatting.fit import abbreviate
from paritop_tui.formatting.language import is_stepped

REPORTS = {"html": "report.html", "markdown": "report.md", "junit": "junit.xml", "model_explorer": "nodes.json"}


async def pictures(context: ActionContext) -> None:
    await context.open_pictures(*_tensors(context, "draw"))


def copy_command(context: ActionContext) -> None:
    """Copy the command that checks the cell again. It is shown too, since some terminals have no clipboard."""
    from paritop_tui.reports import reproduce

    command = reproduce.command(context.engine, selected_result(context, "copy"))
    context.copy_to_clipboard(command)
    context.show_message(f"Copied: {command}")


async def save_tensors(context: ActionContext) -> None:
    from paritop_tui.figures import fetch

    result, layer = _tensors(context, "save")
    what = f"the layer {layer}" if layer else "the outputs"
    hint = f"The inputs, and {what} of both sides, on the input that does worst."
    if is_stepped(result) and not layer:
        hint = "The tokens of the text that does worst, the steps in which they are fed, and both sides' logits."
    if path := await _ask_path(context, "Save as", Path(result.converted).stem, ".npz", hint):
        sample = await fetch.FigureLoader(context.engine, result, layer).telling_sample(fetch.worst_first(result)[0])
        values = await context.engine.values(result.cell, sample, layer)
        await asyncio.to_thread(values.save, path)
        context.show_and_log(f"Saved {what} on {fetch.sample_name(result, sample)} in {abbreviate(path)}")


async def write_reports(context: ActionContext) -> None:
    from paritop_tui.reports import files

    if not context.board.cells:
        raise UsageError("Nothing to report: there are no pairs yet.")
    hint = "HTML, Markdown, JUnit and Model Explorer data. A check that has not finished counts as an error."
    if not (folder := await _ask_path(context, "New folder for the reports", "paritop-report", "", hint)):
        return
    report = context.engine.report()
    # Model Explorer's data is the layers.
    kinds = [kind for kind in REPORTS if kind != "model_explorer" or any(each.layers for each in report.results)]
    context.show_message("Writing the reports…")
    try:
        await files.write_reports(context.engine, report, {kind: folder / REPORTS[kind] for kind in kinds})
    except ParitopError as problem:
        raise ParitopError(f"{problem.message}. Any other reports are in {abbreviate(folder)}") from problem
    context.show_and_log(f"Wrote the reports in {abbreviate(folder)}")


def _tensors(context: ActionContext, verb: str) -> tuple[Result, str | None]:
    """The selected result, and in the layers panel the selected layer."""
    result = selected_result(context, verb)
    if not result.outputs:
        raise UsageError(f"Nothing to {verb}: {result.message}")
    layer = context.panels.layer_list.selection if context.panels.active is PanelId.LAYERS else None
    return result, layer.source if layer else None


async def _ask_path(context: ActionContext, label: str, stem: str, suffix: str, hint: str) -> Path | None:
    """Ask for a free name in a folder that exists. It suggests the current folder, since an export can hold data."""

    def meant(text: str) -> Path:
        path = Path(os.path.expanduser(text.strip())).absolute()  # noqa: PTH111 (which raises for an unknown user)
        return path if path.name.lower().endswith(suffix) else Path(f"{path}{suffix}")

    def objection(text: str) -> str:
        if not text.strip():
            return "Type a name, or press Esc."
        if os.path.lexists(meant(text)):
            return "That exists already, and paritop replaces nothing. Choose another name."
        return "" if os.path.isdir(meant(text).parent) else "Its folder does not exist."  # noqa: PTH112 (never raises)

    try:
        folder = Path.cwd()
    except OSError:
        folder = context.engine.folder
    names = (folder / f"{stem}{f'-{number}' * (number > 1)}{suffix}" for number in count(1))
    free = next(path for path in names if not os.path.lexists(path))
    text = await context.ask(PromptDialog(label, abbreviate(free), hint=hint, objection=objection))
    return None if text is None else meant(text)
