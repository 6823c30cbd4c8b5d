"""A baseline file kept in the user's repository, and a report held against it. docs/tasks/ci.md gives the format."""

import json
import math
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from paritop.errors import UsageError
from paritop.history.changes import (
    CEILING_DB,
    ERRORS,
    LARGEST_ERROR,
    Direction,
    SnrChange,
    compare_results,
    figure_name,
    output_snr_db,
    show_figure,
    task_directions,
    task_figures,
)
from paritop.metrics.shown import show_db
from paritop.results import Cell, Pair, Report, Result, Verdict

VERSION = 3
"""In version 2 `task` has only the agreement and the main score. Version 1 has no `task` and no `data`."""
MAX_BYTES = 16 << 20
_VERSION_KEY = "paritop_baseline"
_StoredSnr = Annotated[float, msgspec.Meta(ge=-1e6, le=1e6)] | Literal["broken"] | None


class BaselineEntry(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One cell as it was. It holds nothing that differs from one run or one machine to the next."""

    source: str
    converted: str
    target: str
    verdict: Literal["pass", "fail", "inconclusive", "error"]
    seed: int
    samples: int
    snr_db: dict[str, _StoredSnr]
    task: dict[str, Annotated[float, msgspec.Meta(ge=0, le=LARGEST_ERROR)]] = {}
    data: str | None = ""
    """The name of the data that its figures come from. None if it is not known whether there was any."""

    def __post_init__(self) -> None:
        if shares := [key for key, figure in self.task.items() if figure > 1 and key not in ERRORS]:
            raise ValueError(f"{shares[0]} is a share, and is above 1")

    @property
    def cell(self) -> Cell:
        return Cell(Pair(self.source, self.converted), self.target)


class _BaselineFile(msgspec.Struct, forbid_unknown_fields=True):
    paritop_baseline: Literal[1, 2, 3]
    results: Annotated[list[BaselineEntry], msgspec.Meta(min_length=1)]


Baseline = Mapping[Cell, BaselineEntry]
DifferenceKind = Literal["worse", "missing", "other_inputs", "better", "new", "left_out"]


@dataclass(frozen=True, kw_only=True)
class BaselineDifference:
    """One way in which a run is not as its baseline says."""

    source: str
    converted: str
    target: str
    kind: DifferenceKind
    message: str

    @property
    def regression(self) -> bool:
        return self.kind in ("worse", "missing")


@dataclass(frozen=True, kw_only=True)
class BaselineReport(Report):
    """A report that was compared with a baseline. That can make it worse, and never better."""

    differences: tuple[BaselineDifference, ...]

    @property
    def regressed(self) -> bool:
        return any(each.regression for each in self.differences)

    @property
    def regressed_cells(self) -> set[Cell]:
        return {Cell(Pair(each.source, each.converted), each.target) for each in self.differences if each.regression}

    @property
    def incomparable(self) -> bool:
        return any(each.kind == "other_inputs" for each in self.differences)

    @property
    def exit_status(self) -> int:
        return 1 if self.regressed else super().exit_status or (3 if self.incomparable else 0)

    def to_json(self) -> dict[str, Any]:
        return {**super().to_json(), "baseline": [asdict(each) for each in self.differences]}


def compare_with_baseline(
    report: Report, baseline: Baseline, asked_for: Callable[[Cell], bool] = lambda _: True
) -> BaselineReport:
    """Compare a report with a baseline.

    A cell that the run lacks is a regression, unless the run was narrowed so as not to ask for it.
    """
    results = {result.cell: result for result in report.results}
    found: list[tuple[Cell, DifferenceKind, str]] = []
    for cell in sorted(baseline.keys() | results.keys()):
        before, now = baseline.get(cell), results.get(cell)
        if now is not None and now.verdict is not Verdict.SKIPPED:
            found += (
                [(cell, *each) for each in _differences(before, now)] if before else [(cell, "new", "not in it yet")]
            )
        elif before and now is not None:
            found.append((cell, "missing", f"was {before.verdict}, and is now skipped: {now.message}"))
        elif before and asked_for(cell):
            found.append((cell, "missing", f"was {before.verdict}, and this run does not have it"))
        elif before:
            found.append((cell, "left_out", "left out of this run by --only or --target"))
    differences = tuple(
        BaselineDifference(**cell.pair._asdict(), target=cell.target, kind=kind, message=message)
        for cell, kind, message in found
    )
    return BaselineReport(
        **{field.name: getattr(report, field.name) for field in fields(Report)}, differences=differences
    )


def _differences(before: BaselineEntry, now: Result) -> Iterator[tuple[DifferenceKind, str]]:
    kinds: dict[Direction, DifferenceKind] = {Direction.WORSE: "worse", Direction.BETTER: "better"}
    if kind := kinds.get(compare_results(replace(now, verdict=Verdict(before.verdict)), now).direction):
        yield kind, f"was {before.verdict}, and is now {now.verdict}"
    if not (now.outputs and before.snr_db):
        if before.snr_db and not kind:
            yield "missing", "none of its outputs was compared"
        return
    if (before.seed, before.samples) != (now.seed, now.samples):
        yield "other_inputs", f"its figures are for other inputs: --seed {before.seed} --samples {before.samples}"
    if before.data == "" and now.data:
        yield "other_inputs", f"its figures are not for {now.data.name}: save it again with that --data"
        return
    snrs, figures = _stored_snrs(now), _stored_figures(now)
    if before.data == "" and (lost := sorted(before.task.keys() - figures.keys())):
        yield "missing", f"its {figure_name(lost[0], now)} is no longer measured"
        return
    if before.task.keys() - figures.keys() or (before.data and before.data != (now.data and now.data.name)):
        yield "other_inputs", f"its figures are for {before.data}: give it that --data, with any labels that it had"
        return
    for key, direction in task_directions(before.task, figures).items():
        if kind := kinds.get(direction):
            was, is_now = show_figure(key, before.task[key]), show_figure(key, figures[key])
            yield kind, f"its {figure_name(key, now)} was {was}, and is now {is_now}"
    yield from (("new", f"its {figure_name(key, now)} is not in it yet") for key in figures if key not in before.task)
    by_task = now.task.outputs if now.task and before.task else ()
    for name, old in before.snr_db.items():
        new = snrs.get(name)
        if name not in snrs or (new is None and old is not None):
            yield "missing", f"{name} was {_snr_text(old)}, and is no longer compared"
        elif name not in by_task and (kind := kinds.get(SnrChange(name, _decibels(old), _decibels(new)).direction)):
            yield kind, f"{name} was {_snr_text(old)}, and is now {_snr_text(new)}"
    yield from (("new", f"{name} is not in it yet") for name in snrs if name not in before.snr_db)


def _stored_figures(result: Result) -> dict[str, float]:
    """The task's figures to store: all on the user's data, and on generated inputs only the errors, such as KL."""
    return {key: figure for key, figure in task_figures(result).items() if result.data or key in ERRORS}


def _stored_snrs(result: Result) -> dict[str, _StoredSnr]:
    snrs: dict[str, _StoredSnr] = {}
    for output in result.outputs:
        name, snr = output.source, output_snr_db(output)
        while name in snrs:  # signatures may share an output's name
            name += "'"
        if snr is None:
            snrs[name] = None
        else:  # rounded down, as everywhere else
            snrs[name] = math.floor(min(snr, CEILING_DB) * 10) / 10 if snr > -math.inf else "broken"
    return snrs


def _decibels(snr: _StoredSnr) -> float | None:
    return -math.inf if isinstance(snr, str) else snr


def _snr_text(snr: _StoredSnr) -> str:
    if snr is None or isinstance(snr, str):
        return snr or "without a figure"
    return f"{CEILING_DB:.0f} dB or more" if snr >= CEILING_DB else show_db(snr)


def load(path: Path) -> Baseline:
    try:
        data = json.loads(_read(path), object_pairs_hook=_without_repeats)
        _refuse_newer(path, data)
        file = msgspec.convert(data, _BaselineFile)
        results = file.results
        if file.paritop_baseline < 3:  # It may have left the name out, if there was no task.
            results = [msgspec.structs.replace(each, data=each.data or None) for each in results]
        return _without_repeats([(each.cell, each) for each in results])
    except FileNotFoundError:
        raise UsageError(f"{path} does not exist. Make it with --save-baseline") from None
    except OSError as problem:
        raise UsageError(f"{path} cannot be read: {problem.strerror}. Name a file made by --save-baseline") from None
    except (ValueError, RecursionError) as problem:
        step = "Restore it, or make it again with --save-baseline"
        raise UsageError(f"{path} is damaged, or is no baseline: {problem}. {step}") from None


def require_replaceable(path: Path) -> None:
    """Raise unless a baseline may be written here.

    A damaged one may be replaced, but no newer one and no other file.
    """
    try:
        if not os.access(next(filter(Path.exists, path.resolve().parents), path), os.W_OK):
            raise UsageError(f"{path} cannot be written: its folder is read-only. Choose another")
        content = _read(path)
        if content.strip() and _VERSION_KEY.encode() not in content.replace(b"\0", b""):
            raise UsageError(f"{path} exists and is no baseline, so it is left alone. Choose another name")
        _refuse_newer(path, json.loads(content))
    except (FileNotFoundError, ValueError, RecursionError):
        pass
    except OSError as problem:
        raise UsageError(f"{path} cannot be written: {problem.strerror}. Choose another name") from None


def save(report: Report, path: Path) -> None:
    """Write the whole file, or leave it as it was."""
    results = [
        {**result.cell.pair._asdict(), "target": result.cell.target, "verdict": result.verdict.value}
        | {"seed": result.seed, "samples": result.samples, "snr_db": _stored_snrs(result)}
        | ({"task": figures} if (figures := _stored_figures(result)) else {})
        | ({"data": result.data.name} if result.data else {})
        for result in sorted(report.results, key=lambda result: result.cell)
        if result.verdict is not Verdict.SKIPPED
    ]
    if not results:
        raise UsageError(f"{path} was not written, since nothing was checked")
    text = json.dumps({_VERSION_KEY: VERSION, "results": results}, indent=2, ensure_ascii=False) + "\n"
    real = path.resolve()
    draft = real.with_name(f".paritop-baseline-{os.getpid()}")
    try:
        real.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(text.encode(errors="backslashreplace"))  # which is JSON's own escape for a surrogate
            draft.replace(real)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as problem:
        raise UsageError(f"{path} cannot be written: {problem.strerror}. Choose another name") from None


def _read(path: Path) -> bytes:
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise UsageError(f"{path} is over {MAX_BYTES >> 20} MB, so it is no baseline. Check the name")
    return content


def _refuse_newer(path: Path, data: object) -> None:
    if isinstance(data, dict) and isinstance(version := data.get(_VERSION_KEY), int) and version > VERSION:
        raise UsageError(f"{path} has format {version}, and this paritop reads format {VERSION}. Upgrade paritop")


def _without_repeats(items: list[tuple[Any, Any]]) -> dict[Any, Any]:
    """Build a dict, and raise on a repeated key. A careless merge leaves two, and the later must not silently win."""
    found = {}
    for key, value in items:
        if key in found:
            name = f"{key.pair.converted} on {key.target}" if isinstance(key, Cell) else key
            raise ValueError(f"it has {name} twice")
        found[key] = value
    return found
