"""Shell commands: the one that checks a cell again, and the one that mends a conversion whose rounding costs much."""

import glob
import os
from pathlib import Path

from paritop import Cell, Engine, Report, Result
from paritop.frontend import format_of, free_name, quote_word
from paritop.results import HOST, Reason
from paritop.settings import ACCELERATORS
from paritop_tui.formatting.language import can_be_mended
from paritop_tui.formatting.lead import is_an_outputs_own


def command(engine: Engine, result: Result) -> str:
    """The shell command that checks a cell again, from any folder. It never approves a folder's commands."""
    target = result.cell.target
    options = [("--only", glob.escape(result.converted).replace("\\", "?")), ("--target", target)]
    if target != HOST and result.first_divergence:  # the fault may have been found in the host's layers
        options.append(("--target", HOST))
    if result.device != HOST:
        options.append(("--device", result.device))
    if (column := target.removeprefix(f"{result.device}/")) in ACCELERATORS and column != target:
        options.append(("--accelerator", column))
    options.append(("--seed", str(result.seed)))
    if result.samples and (engine.settings.samples or not result.data):
        options.append(("--samples", str(engine.settings.samples if result.data else result.samples)))
    if engine.data is not None:
        options.append(("--data", str(_absolute(engine.data))))
    options += [("--preprocessing", preset) for preset in filter(None, [engine.settings.preprocessing])]
    options += [("--layer", layer.source) for layer in result.layers if layer.pinned]
    # Apart from its flag, a value that starts with a dash would be taken for another flag.
    flags = (f"{flag}{'=' if value.startswith('-') else ' '}{quote_word(value)}" for flag, value in options)
    return " ".join(
        ["paritop check", quote_word(str(engine.folder)), *flags, *(["--no-devices"] if result.device == HOST else [])]
    )


def mending_commands(engine: Engine, report: Report) -> dict[Cell, str]:
    """An `advise` command for each result whose rounding costs too much on the data, for the current folder."""
    costly = (each for each in report.results if each.reason is Reason.COSTLY and each.data and is_an_outputs_own(each))
    return {
        each.cell: _advise(engine, each) for each in costly if can_be_mended(each) and _finds_its_data(engine, each)
    }


def _finds_its_data(engine: Engine, result: Result) -> bool:
    """Whether `advise` would find the data: it reads a paritop.toml beside the source, or on the way there."""
    folder = _absolute(engine.folder)
    return engine.data is not None or folder.is_relative_to(Path.cwd()) or Path(result.source).parent == Path()


def _advise(engine: Engine, result: Result) -> str:
    source, converted = (engine.folder / name for name in result.cell.pair)
    words = [_near(source), _near(converted)]
    words += ["--data", _near(Path(engine.data))] if engine.data is not None else []
    words += ["--preprocessing", preset] if (preset := engine.settings.preprocessing) else []
    words += ["--samples", str(samples)] if (samples := engine.settings.samples) else []
    if (format := format_of(result.converted)) and format.mixed_activations:
        words += ["--write", _near(free_name(_absolute(converted), format))]
    return " ".join(["paritop advise", *map(quote_word, words)])


def _near(path: Path) -> str:
    """A path for a command line: relative if it is under the current folder, and never starting with a dash."""
    path = _absolute(path)
    text = str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
    return f".{os.sep}{text}" if text.startswith("-") else text


def _absolute(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 (links stay as the user named them)
