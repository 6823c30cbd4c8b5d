"""`paritop devices`, and its actions `prepare` and `clean`."""

import json
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import asdict

from rich.filesize import decimal
from rich.text import Text

from paritop import UsageError
from paritop.events import DevicesChanged
from paritop.frontend import ABIS, CleanupResult, clean, list_devices, prepare
from paritop_tui.cli import status
from paritop_tui.cli.console import make_console, progress
from paritop_tui.formatting.devices import device_lines
from paritop_tui.formatting.text import printable
from paritop_tui.formatting.units import stage_text


async def run(args: Namespace) -> int:
    if args.abi is not None and args.action != "prepare":
        raise UsageError(f"--abi belongs to prepare: run `paritop devices prepare --abi {args.abi}`")
    if args.device is not None and args.action != "clean":
        raise UsageError(f"--device belongs to clean: run `paritop devices clean --device {args.device}`")
    if args.action == "clean":
        return await _clean(args.device, args.json)
    if args.action == "prepare":
        await _prepare(args.abi, args.json)
    else:
        await _list(args.json)
    return status.OK


async def _list(as_json: bool) -> None:
    with progress(make_console(stderr=True), "asking adb"):
        found = await list_devices()
    if as_json:
        print(json.dumps({"schema": 1, **asdict(found)}, indent=2))
    else:
        make_console().print(Text("\n").join(_lines(found)))


def _lines(found: DevicesChanged) -> Iterator[Text]:
    for device in found.devices:
        heading, *rest = device_lines(device)
        yield heading
        yield from (Text("  ") + line for line in rest)
    if not found.devices:
        yield Text("No devices: checks run on the host only.")
        if found.hint:
            yield Text(printable(found.hint), "muted")


async def _prepare(abi: str | None, as_json: bool) -> None:
    if abi is None:
        raise UsageError(f"prepare needs --abi with one of: {', '.join(ABIS)}")
    with progress(make_console(stderr=True), f"preparing for {abi}") as show:
        files = await prepare(abi, lambda stage, percent=None: show(f"{stage_text(stage, percent)} for {abi}"))
    if as_json:
        print(json.dumps({"schema": 1, "abi": abi, "files": [str(path) for path in files]}, indent=2))
    else:
        print(f"Ready to run on {abi} devices with no network:", *(printable(str(path)) for path in files), sep="\n  ")


async def _clean(serial: str | None, as_json: bool) -> int:
    with progress(make_console(stderr=True), "cleaning"):
        outcomes = await clean(serial)
    if as_json:
        print(json.dumps({"schema": 1, "devices": [asdict(each) for each in outcomes]}, indent=2))
    else:
        print("\n".join(printable(_cleaned(each)) for each in outcomes) or "No devices: there is nothing to clean.")
    return status.UNPROVEN if any(each.problem for each in outcomes) else status.OK


def _cleaned(outcome: CleanupResult) -> str:
    kept = f", and kept {decimal(outcome.kept_bytes)} that a running paritop is using" if outcome.kept_bytes else ""
    return outcome.problem or f"{outcome.serial}: removed {decimal(outcome.freed_bytes)}{kept}"
