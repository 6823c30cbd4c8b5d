"""Keys that take something out of the dashboard. None of them replaces a file. Each loads what it needs."""

from __future__ import annotations

import asyncio
import os
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from paritop import ParitopError, UsageError
from paritop.core.home import state_dir
from paritop.results import Result
from paritop_tui.dashboard.actions import selected_result
from paritop_tui.dashboard.dialogs.prompt import PromptDialog
from paritop_tui.dashboard.panels.layout import PanelId
from paritop_tui.formatting.fit import abbreviate

if TYPE_CHECKING:
    from paritop_tui.dashboard.app import Dashboard

REPORTS = {"html": "report.html", "markdown": "report.md", "junit": "junit.xml", "model_explorer": "nodes.json"}


async def pictures(app: Dashboard) -> None:
    from paritop_tui.dashboard.pictures import PicturesScreen

    app.pictures = PicturesScreen(app.engine, *_tensors(app, "draw"))
    await app.push_screen(app.pictures)


def copy_command(app: Dashboard) -> None:
    """It is shown too, since some terminals let no program set the clipboard."""
    from paritop_tui.reports import reproduce

    command = reproduce.command(app.engine, selected_result(app, "copy"))
    app.copy_to_clipboard(command)
    app.say(f"Copied: {command}")


async def save_tensors(app: Dashboard) -> None:
    from paritop_tui.figures import fetch

    result, layer = _tensors(app, "save")
    what = f"the layer {layer}" if layer else "the outputs"
    hint = f"The inputs, and {what} of both sides, on the worst sample."
    if path := await _ask_path(app, "Save as", Path(result.converted).stem, ".npz", hint):
        sample = await fetch.FigureLoader(app.engine, result, layer).telling_sample(fetch.worst_first(result)[0])
        values = await app.engine.values(result.cell, sample, layer)
        await asyncio.to_thread(values.save, path)
        app.tell(f"Saved {what} of sample {sample} in {abbreviate(path)}")


async def write_reports(app: Dashboard) -> None:
    from paritop_tui.reports import files

    if not app.board.cells:
        raise UsageError("Nothing to report: there are no pairs yet.")
    hint = "HTML, Markdown, JUnit and Model Explorer data. A check that has not finished counts as an error."
    if not (folder := await _ask_path(app, "New folder for the reports", "paritop-report", "", hint)):
        return
    report = app.engine.report()
    # Model Explorer's data is the layers.
    kinds = [kind for kind in REPORTS if kind != "model_explorer" or any(each.layers for each in report.results)]
    app.say("Writing the reports…")
    try:
        await files.write_reports(app.engine, report, {kind: folder / REPORTS[kind] for kind in kinds})
    except ParitopError as problem:
        raise ParitopError(f"{problem.message}. Any other reports are in {abbreviate(folder)}") from problem
    app.tell(f"Wrote the reports in {abbreviate(folder)}")


def _tensors(app: Dashboard, verb: str) -> tuple[Result, str | None]:
    """The selected result, and in the layers panel the selected layer."""
    result = selected_result(app, verb)
    if not result.outputs:
        raise UsageError(f"Nothing to {verb}: {result.message}")
    layer = app.workspace.layer_list.selection if app.workspace.active is PanelId.LAYERS else None
    return result, layer.source if layer else None


async def _ask_path(app: Dashboard, label: str, stem: str, suffix: str, hint: str) -> Path | None:
    """A name that is free, in a folder that exists. What it suggests lies outside the watched folder."""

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
        if (folder := Path.cwd()).is_relative_to(app.engine.folder.resolve()):
            (folder := state_dir() / "exports").mkdir(parents=True, exist_ok=True)
    except OSError:
        folder = Path.home()
    names = (folder / f"{stem}{f'-{number}' * (number > 1)}{suffix}" for number in count(1))
    free = next(path for path in names if not os.path.lexists(path))
    text = await app.ask(PromptDialog(label, abbreviate(free), hint=hint, objection=objection))
    return None if text is None else meant(text)
