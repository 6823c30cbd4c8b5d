"""The files that `check` reads and writes. Mistakes in them are found before any model runs."""

import os
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

from paritop import Cell, Engine, ParitopError, Report, UsageError
from paritop.history import baseline
from paritop_tui.cli.console import make_console, progress
from paritop_tui.reports.files import REPORT_KINDS, write_file, write_reports


class CheckFiles:
    def __init__(self, args: Namespace) -> None:
        self._reports: dict[str, Path] = {kind: path for kind in REPORT_KINDS if (path := getattr(args, kind))}
        self._save_to: Path | None = args.save_baseline
        taken = {os.path.realpath(path) for path in (args.baseline, args.save_baseline) if path}
        for path in self._reports.values():
            if os.path.realpath(path) in taken:
                raise UsageError(f"{path} is named for two purposes: give each report a file of its own")
            taken.add(os.path.realpath(path))
            # However this run ends, an earlier one's report must not stand for it. A pipe is opened only once.
            if os.path.isfile(path) or os.path.isdir(path) or not os.path.exists(path):  # noqa: PTH110, PTH112, PTH113
                write_file(path, "")
        self._baseline = baseline.load(args.baseline) if args.baseline else None
        if self._save_to:
            if args.only or args.target:
                raise UsageError("--save-baseline would lose what --only and --target leave out: save a whole run")
            baseline.require_replaceable(self._save_to)

    def held(self, report: Report, asked_for: Callable[[Cell], bool]) -> Report:
        return baseline.compare_with_baseline(report, self._baseline, asked_for) if self._baseline else report

    async def write(self, engine: Engine, report: Report) -> list[str]:
        """Write the baseline and the reports.

        Problems are returned and not raised, so that results are still printed.
        """
        problems = []
        if self._save_to and isinstance(report, baseline.BaselineReport) and (report.regressed or report.incomparable):
            why = "over a regression" if report.regressed else "from other inputs"
            problems.append(f"{self._save_to} was not saved {why}. To accept it, leave out --baseline")
        elif self._save_to:
            try:
                baseline.save(report, self._save_to)
            except ParitopError as problem:
                problems.append(problem.message)
        paths, stderr = dict(self._reports), make_console(stderr=True)
        if "model_explorer" in paths and not any(result.layers for result in report.results):
            del paths["model_explorer"]
            stderr.print("paritop: there is no data for Model Explorer, since no layers could be inspected")
        if paths:
            try:
                with progress(stderr, "writing reports"):
                    await write_reports(engine, report, paths)
            except ParitopError as problem:
                problems.append(problem.message)
        return problems
