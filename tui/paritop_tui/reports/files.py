"""Writing the reports to files."""

import asyncio
import os
from collections.abc import Mapping
from pathlib import Path

from paritop import Engine, ParitopError, Report, UsageError
from paritop.frontend import FILE_NAME, is_model_name
from paritop_tui.reports.reproduce import mending_commands

REPORT_KINDS = ("junit", "markdown", "html", "model_explorer")


async def write_reports(engine: Engine, report: Report, paths: Mapping[str, str | os.PathLike[str]]) -> list[Path]:
    """Write a report of each kind in `paths`, and return the files. One that fails does not stop the others."""
    written: list[Path] = []
    problems: list[str] = []
    for kind, path in paths.items():
        try:
            for file, text in (await _render(kind, engine, report, Path(path))).items():
                await asyncio.to_thread(write_file, file, text)
                written.append(file)
        except ParitopError as problem:
            problems.append(problem.message)
    if problems:
        raise ParitopError(". ".join(problems))
    return written


async def _render(kind: str, engine: Engine, report: Report, path: Path) -> Mapping[Path, str]:
    from paritop_tui.reports import html, junit, markdown, model_explorer  # `check` seldom needs them

    commands = mending_commands(engine, report)
    match kind:
        case "junit":
            return {path: await asyncio.to_thread(junit.render, report, commands)}
        case "markdown":
            return {path: await asyncio.to_thread(markdown.render, report, commands)}
        case "html":
            return {path: await html.render(engine, report, commands)}
        case "model_explorer":
            return await asyncio.to_thread(model_explorer.render, report, path)
    raise UsageError(f"there is no report of the kind {kind}. Choose from: {', '.join(REPORT_KINDS)}")


def write_file(path: Path, text: str) -> None:
    """Write a report, but not over paritop.toml or a model, as `paritop check --html net.onnx net.tflite` would."""
    if is_model_name(path):
        raise UsageError(f"{path} is a model's name, and a report would replace it. Choose another name")
    if path.name == FILE_NAME:
        raise UsageError(f"{path} is the configuration, and a report would replace it. Choose another name")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode(errors="backslashreplace"))
    except OSError as problem:
        raise UsageError(f"{path} cannot be written: {problem.strerror}. Choose another name") from None
