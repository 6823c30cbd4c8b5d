"""`paritop advise`: the cheapest mend for a quantized model, and the mended file."""

import asyncio
import json
from argparse import Namespace
from pathlib import Path

from rich.text import Text

from paritop.frontend import Countdown, advise
from paritop.results import Advice, Verdict
from paritop_tui.cli import status
from paritop_tui.cli.console import make_console, progress
from paritop_tui.cli.settings import data_settings
from paritop_tui.formatting.advice import answer, describe_progress, details
from paritop_tui.formatting.text import printable

_REPAINT_SECONDS = 0.5


async def run(args: Namespace) -> int:
    countdown = Countdown()
    with progress(make_console(stderr=True), "checking it as it is") as show:

        async def repaint() -> None:
            while True:
                await asyncio.sleep(_REPAINT_SECONDS)
                done = f"{countdown.share:.0%} " * bool(countdown.share)
                show(done + describe_progress(countdown.step, countdown.seconds_left))

        painter = asyncio.create_task(repaint())
        try:
            advice = await advise(args.source, args.converted, args.keep, data_settings(args), countdown, args.write)
        finally:
            painter.cancel()
    if args.json:
        print(json.dumps(advice.to_json() | {"written": args.write and str(args.write)}, indent=2, allow_nan=False))
    else:  # The answer comes last, where the lists cannot push it off the screen.
        console = make_console()
        for each in (*details(advice), *answer(advice), *_next_step(advice, args.write)):
            console.print(each)
    if args.write is None or advice.point.verdict is Verdict.PASS:
        return status.OK
    return status.FAILED if advice.point.verdict is Verdict.FAIL else status.UNPROVEN


def _next_step(advice: Advice, written: Path | None) -> list[Text]:
    if written is not None:
        return [Text(f"Wrote {printable(str(written))}{', which is a copy of it' * (not advice.advised)}.", "bold")]
    return [Text("Add --write FILE to get that file.")] if advice.advised and advice.point.verdict else []
