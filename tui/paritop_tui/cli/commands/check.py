"""`paritop check`: one pass, a report and an exit status."""

import json
import os
import sys
from argparse import Namespace
from dataclasses import replace

from rich.text import Text

from paritop import Cell, Engine, UsageError
from paritop.events import Activity, ConverterOutput, Finished, Inspected, Inspecting, Pending, Planned, Stage
from paritop.frontend import matches_any
from paritop_tui.cli import status
from paritop_tui.cli.check_files import CheckFiles
from paritop_tui.cli.console import make_console, progress
from paritop_tui.cli.settings import settings_from
from paritop_tui.formatting.text import printable
from paritop_tui.formatting.units import stage_text
from paritop_tui.reports.reproduce import mending_commands
from paritop_tui.reports.terminal import report_lines


async def run(args: Namespace) -> int:
    files = CheckFiles(args)
    async with _engine(args) as engine:
        await _follow(engine, every_layer=args.model_explorer is not None)
        report = engine.report()
        for pattern in args.only:
            if not any(matches_any(result.converted, [pattern]) for result in report.results):
                raise UsageError(f"--only {pattern} matches no conversion. Paths are as `paritop check` prints them")
        report = files.held(report, lambda cell: _asked_for(cell, args))
        problems = await files.write(engine, report)
    if args.json:
        print(json.dumps(report.to_json(), indent=2, allow_nan=False))
    else:
        make_console().print(Text("\n").join(report_lines(report, mending_commands(engine, report))))
    for problem in problems:
        print(f"paritop: {printable(problem)}", file=sys.stderr)
    return report.exit_status or (status.UNPROVEN if problems else status.OK)


def _engine(args: Namespace) -> Engine:
    settings = replace(settings_from(args), only=tuple(args.only), targets=tuple(dict.fromkeys(args.target)))
    if args.converted is not None:
        return Engine.for_pair(args.path, args.converted, settings)
    if os.path.isfile(args.path):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
        raise UsageError(f"{args.path} is one file: give its folder, or both models as SOURCE CONVERTED")
    return Engine(args.path, settings, watch=False)


def _asked_for(cell: Cell, args: Namespace) -> bool:
    on_target = not args.target or cell.target in args.target
    return on_target and matches_any(cell.pair.converted, args.only or ["*"])


async def _follow(engine: Engine, every_layer: bool) -> None:
    """Wait for the pass to end, with warnings and progress on stderr."""
    stderr = make_console(stderr=True)
    finished: set[Cell] = set()
    inspecting: list[Cell] = []
    cells = 0
    with progress(stderr, "looking for models") as show:
        async for event in engine.events():
            match event:
                case Planned(pairs, targets):
                    cells = len(pairs) * len(targets)
                    for pair in pairs if every_layer else ():
                        engine.pin(pair, ())
                case Finished(result, inspecting=True):
                    inspecting.append(result.cell)
                    show(f"{len(finished)}/{cells} checked, inspecting the layers of {inspecting[0].pair.converted}")
                case Finished(result) | Inspected(result):
                    finished.add(result.cell)
                    inspecting = [cell for cell in inspecting if cell != result.cell]
                    doing = f", inspecting the layers of {inspecting[0].pair.converted}" if inspecting else ""
                    show(f"{len(finished)}/{cells} checked{doing}")
                case Inspecting(cell, step, percent):
                    show(f"{len(finished)}/{cells} checked, {step} {percent}%: {cell.pair.converted}")
                case Pending(cell, Stage.CONVERTING):
                    show(f"{len(finished)}/{cells} checked, converting {cell.pair.source}")
                case ConverterOutput(source, line):
                    show(f"{len(finished)}/{cells} checked, converting {source}: {line.expandtabs(4).strip()}")
                case Pending(cell, stage, done, total) if stage != Stage.QUEUED:
                    doing = stage_text(stage, event.percent) + (f" {done}/{total}" if total else "")
                    show(f"{len(finished)}/{cells} checked, {doing} on {cell.target}: {cell.pair.converted}")
                case Activity(text, warning=True):
                    stderr.print(Text(f"paritop: {printable(text)}", "warning"))
