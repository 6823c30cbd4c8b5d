"""The commands and their flags.

To add a command, add it to `COMMANDS` and write `async def run(args) -> int` in `commands/NAME.py`,
with `_` for any `-` in its name.
"""

import argparse
import difflib
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from paritop_tui.cli import status
from paritop_tui.formatting.text import printable

_FORMATS = (
    "Reads PyTorch .pt2, ONNX, ORT, TFLite, Keras, SavedModel,\n"
    "frozen graphs, OpenVINO IR, ExecuTorch, ncnn, Hugging Face\n"
    "folders and GGUF, and recordings in test_data_set_N folders."
)
"""A copy of `formats_text()`, so that --help imports nothing of the engine. A test keeps the two equal."""


class CommandParser(argparse.ArgumentParser):
    def __init__(self, prog: str, description: str, usage: str | None = None, epilog: str | None = None) -> None:
        formatter = argparse.RawDescriptionHelpFormatter
        super().__init__(prog, usage, description, epilog, formatter_class=formatter, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        print(f"paritop: {printable(message)} (see `{self.prog} --help`)", file=sys.stderr)
        raise SystemExit(status.USAGE)


def _path(text: str) -> Path:
    if not text:  # an unset shell variable must not mean the current folder
        raise argparse.ArgumentTypeError("the path is empty")
    return Path(text)


def _name(text: str) -> str:
    if not text:
        raise argparse.ArgumentTypeError("the name is empty")
    return text


_MANY: dict[str, Any] = {"action": "append", "type": _name, "default": []}


def _folder(parser: CommandParser) -> None:
    parser.add_argument("folder", type=_path, nargs="?", default=Path(), metavar="DIR", help="a folder of models")


def _running(parser: CommandParser) -> None:
    add = parser.add_argument
    add("--samples", type=int, metavar="N", help="inputs to try on each pair (default: 8, or all the data)")
    add("--seed", type=int, metavar="N", help="the same seed gives the same inputs (default: 0)")
    add("--allow-commands", action="store_true", help="run paritop.toml's commands, and code in .pt2 files, unasked")
    add(
        "--timeout",
        type=float,
        metavar="SECONDS",
        help="limit for each load and inference (default: 60, and more for a large model)",
    )


def _data(parser: CommandParser) -> None:
    add = parser.add_argument
    add("--data", type=_path, metavar="PATH", help="real samples: pictures, sound, a data.yaml, a table, or arrays")
    add("--preprocessing", metavar="NAME", help="for pictures: imagenet, inception, caffe, letterbox, unit or pixels")


def _common(parser: CommandParser) -> None:
    _data(parser)
    _running(parser)
    add = parser.add_argument
    add("--no-probes", action="store_true", help="try only the samples, and no inputs that are read off the graphs")
    add("--device", action="append", metavar="SERIAL", help="use this adb device; repeatable (default: all)")
    add("--no-devices", action="store_true", help="run on the host only, and never touch adb")
    add("--keep-models", action="store_true", help="leave the models on the devices, so the next run need not push")
    add("--accelerator", **_MANY, metavar="NAME", help="add gpu or gpu-fp16, or on devices xnnpack or nnapi")
    add("--layer", **_MANY, metavar="NAME", help="compare this tensor or operator of the source; repeatable")
    add("--poll", action="store_true", help="look for changes once a second, for network drives")


def _check(parser: CommandParser) -> None:
    parser.usage = "%(prog)s [options] DIR\n       %(prog)s [options] SOURCE CONVERTED"
    parser.epilog = "exit status: 0 passed, 1 a check failed, 2 bad usage, 3 something is unproven"
    parser.add_argument("path", type=_path, metavar="DIR | SOURCE", help="a folder of models, or a source model")
    parser.add_argument(
        "converted", type=_path, nargs="?", metavar="CONVERTED", help="a model or a folder made from SOURCE"
    )
    parser.add_argument("--json", action="store_true", help="print the report as JSON, alone on stdout")
    _common(parser)
    add = parser.add_argument_group("a part of a folder").add_argument
    add("--only", **_MANY, metavar="GLOB", help="check only the conversions whose paths match; repeatable")
    add("--target", **_MANY, metavar="NAME", help="check only on this target, as host or SERIAL/gpu; repeatable")
    add = parser.add_argument_group("files").add_argument
    for flag, purpose in (
        ("--junit", "write JUnit XML"),
        ("--markdown", "write Markdown, for a pull request"),
        ("--html", "write one page with the plots and the layers"),
        ("--model-explorer", "write each layer's error as node data for Model Explorer"),
        ("--baseline", "also fail on a regression from this file"),
        ("--save-baseline", "write this run's verdicts and figures, for --baseline"),
    ):
        add(flag, type=_path, metavar="FILE", help=purpose)


def _watch(parser: CommandParser) -> None:
    _folder(parser)
    parser.add_argument("--jsonl", action="store_true", required=True, help="print one JSON line per event")
    _common(parser)


def _devices(parser: CommandParser) -> None:
    forms = "[--json]", "prepare --abi ABI [--json]", "clean [--device SERIAL] [--json]"
    parser.usage = "\n       ".join(f"%(prog)s {form}" for form in forms)
    parser.add_argument(
        "action",
        nargs="?",
        choices=["prepare", "clean"],
        help="prepare: fetch and build what a device needs offline; clean: remove paritop's files from devices",
    )
    parser.add_argument("--abi", help="the kind of device to prepare for; leave it out to list them")
    parser.add_argument("--device", type=_name, metavar="SERIAL", help="the device to clean (default: all)")
    parser.add_argument("--json", action="store_true", help="print JSON, alone on stdout")


def _doctor(parser: CommandParser) -> None:
    parser.epilog = "exit status: 0 nothing is wrong, 3 there is a problem"
    parser.add_argument("--json", action="store_true", help="print JSON, alone on stdout")
    parser.add_argument("--no-devices", action="store_true", help="never touch adb")


def _approve(parser: CommandParser) -> None:
    _folder(parser)
    parser.add_argument("--yes", action="store_true", help="approve without asking, for scripts")


def _record(parser: CommandParser) -> None:
    parser.add_argument("model", type=_path, metavar="MODEL", help="the model to run")
    parser.add_argument("--out", type=_path, metavar="DIR", help="where test_data_set_N go (default: beside MODEL)")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--target", metavar="NAME", help="run on this [[target]] of paritop.toml (default: host)")
    where.add_argument("--device", metavar="SERIAL", help="run on this adb device")
    _running(parser)


def _extract(parser: CommandParser) -> None:
    add = parser.add_argument
    add("source", type=_path, metavar="SOURCE", help="an ONNX model")
    add("converted", type=_path, metavar="CONVERTED", help="a model converted from SOURCE")
    add("--out", type=_path, default=Path("case"), metavar="DIR", help="a new or empty folder (default: case)")
    _running(parser)


def _advise(parser: CommandParser) -> None:
    add = parser.add_argument
    add("source", type=_path, metavar="SOURCE", help="the model in float")
    add("converted", type=_path, metavar="CONVERTED", help="the same model, quantized")
    add("--write", type=_path, metavar="FILE", help="write the mended model to this new file")
    add("--keep", type=int, metavar="N", help="keep this many operators in float (default: the cheapest mend)")
    add("--json", action="store_true", help="print the advice as JSON, alone on stdout")
    add("--no-devices", action="store_true", help=argparse.SUPPRESS)  # It never uses one.
    _data(parser)
    _running(parser)


class CommandSpec(NamedTuple):
    summary: str
    add_arguments: Callable[[CommandParser], None]


COMMANDS = {
    "demo": CommandSpec("open the dashboard on a scratch copy of the sample models", _common),
    "check": CommandSpec("check a folder or one pair once, for CI", _check),
    "watch": CommandSpec("check again on every save, and print JSON lines", _watch),
    "advise": CommandSpec("find the cheapest mend for a quantized model, and write it", _advise),
    "devices": CommandSpec("list adb devices, what each can run and what stands in the way", _devices),
    "doctor": CommandSpec("check the installation, and say how to mend what is wrong", _doctor),
    "init": CommandSpec("write a commented paritop.toml for the models in a folder", _folder),
    "approve": CommandSpec("review and allow paritop.toml's commands, and code in .pt2 files", _approve),
    "record": CommandSpec("save a model's inputs and outputs, to compare later runs with", _record),
    "extract": CommandSpec("write the operator at fault as a small test case for a bug report", _extract),
    "clear-history": CommandSpec("remove a folder's earlier results, notes and baselines", _folder),
}


def parse(argv: Sequence[str]) -> tuple[str, argparse.Namespace]:
    """The command's name and its arguments. With no command, the name is "dashboard"."""
    main = _main_parser()
    name = argv[0] if argv and argv[0] in COMMANDS else main.parse_known_args(argv)[0].folder
    if name in COMMANDS:
        parser = CommandParser(f"paritop {name}", f"{COMMANDS[name].summary[0].upper()}{COMMANDS[name].summary[1:]}.")
        COMMANDS[name].add_arguments(parser)
        rest = list(argv)
        rest.remove(name)
        return name, parser.parse_intermixed_args(rest)

    args, extra = main.parse_known_args(argv)
    if args.version:
        from importlib.metadata import version

        print(f"paritop {version('paritop')}")
        raise SystemExit(status.OK)
    if problem := _mistake(name, extra):
        main.error(problem)
    args.folder = Path(name)
    return "dashboard", args


def _main_parser() -> CommandParser:
    commands = "\n".join(f"  {name:<15}{command.summary}" for name, command in COMMANDS.items())
    parser = CommandParser(
        "paritop",
        "Watch a folder of models, and show whether each conversion still computes the same.\n\n"
        f"{_FORMATS}\n\ncommands:\n{commands}",
        usage="%(prog)s [options] [DIR]\n       %(prog)s COMMAND [options]",
        epilog="New here? Run `paritop demo`. Each command has its own --help.",
    )
    parser.add_argument("folder", nargs="?", default=".", metavar="DIR", help="the folder to watch (default: .)")
    parser.add_argument("--version", action="store_true", help="print the version and exit")
    _common(parser)
    return parser


def _mistake(word: str, extra: Sequence[str]) -> str:
    """What the user probably meant, if the arguments do not name one folder."""
    if any(argument.startswith("-") for argument in extra):
        return f"unrecognized arguments: {' '.join(extra)}"
    if os.path.isfile(word):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
        from paritop.frontend import quote_word

        folder = quote_word(str(Path(word).parent))
        return f"{word} is a file: run `paritop {folder}` to watch its folder, or `paritop check SOURCE CONVERTED`"
    if not os.path.lexists(word) and (close := difflib.get_close_matches(word, COMMANDS, n=1, cutoff=0.7)):
        return f"{word} is no command or folder: did you mean `paritop {close[0]}`?"
    if not word:
        return "the path is empty"
    if extra and not os.path.lexists(word):
        return f"{word} is no command or folder: the commands are {', '.join(COMMANDS)}"
    return f"unrecognized arguments: {' '.join(extra)}" if extra else ""
