"""`paritop doctor`."""

import json
from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import groupby

from rich.text import Text

from paritop.frontend import Checkup, Health, examine
from paritop_tui.cli import status
from paritop_tui.cli.console import make_console, progress
from paritop_tui.formatting.text import count, printable

_MARKS = {Health.OK: ("✓", "pass"), Health.ABSENT: ("-", "muted"), Health.PROBLEM: ("✗", "fail")}


async def run(args: Namespace) -> int:
    with progress(make_console(stderr=True), "starting each runtime"):
        checkups = await examine(devices=not args.no_devices)
    problems = sum(each.health is Health.PROBLEM for each in checkups)
    if args.json:
        print(json.dumps({"schema": 1, "checkups": [asdict(each) for each in checkups]}, indent=2))
    else:
        ending = Text(f"{count(problems, 'problem')}.", "fail") if problems else Text("Nothing is wrong.")
        make_console().print(Text("\n").join([*_lines(checkups), ending]))
    return status.UNPROVEN if problems else status.OK


def _lines(checkups: Sequence[Checkup]) -> Iterator[Text]:
    width = max(len(printable(each.name)) for each in checkups) + 2
    for topic, group in groupby(checkups, lambda each: each.topic):
        yield Text(topic, "bold")
        for each in group:
            yield Text.assemble("  ", _MARKS[each.health], f" {printable(each.name):<{width}}{printable(each.detail)}")
            if each.command:
                yield Text.assemble(" " * (width + 4), ("run: ", "muted"), (printable(each.command), "bold"))
        yield Text()
