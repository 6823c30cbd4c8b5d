"""`paritop record`: save a model's inputs and outputs on one target."""

import os
from argparse import Namespace

from paritop import UsageError
from paritop.frontend import load, record, suggest
from paritop.results import HOST
from paritop_tui.cli import status
from paritop_tui.cli.console import make_console, progress
from paritop_tui.cli.settings import running_settings
from paritop_tui.formatting.text import count, printable


async def run(args: Namespace) -> int:
    settings = running_settings(args)
    target = _target(args)
    with progress(make_console(stderr=True), f"recording {args.model} on {target}"):
        folders = await record(args.model, args.out, target, settings)
    print(printable(f"Recorded {count(len(folders), 'sample')} on {target}:"))
    place = args.out or (args.model if folders[0].is_relative_to(os.path.abspath(args.model)) else args.model.parent)  # noqa: PTH100
    for folder in folders:
        print(f"  {printable(str(place / folder.name))}")
    return status.OK


def _target(args: Namespace) -> str:
    """The target that the flags name. A mistyped one is caught here, since the engine would take it for a serial."""
    on_host = dict.fromkeys([HOST, *(rule.name for rule in load(args.model.absolute().parent).target)])
    if args.device is None:
        target: str = HOST if args.target is None else args.target
        if target not in on_host:
            raise UsageError(f"the paritop.toml beside the model has no target {target}. {suggest(target, on_host)}")
        return target
    if not args.device or args.device in on_host:
        raise UsageError("--device needs a serial: `paritop devices` lists them. For this computer, use --target")
    return str(args.device)
