"""`paritop advise`: which operators of a quantized model to keep in float."""

import json
from argparse import Namespace

from paritop.frontend import advise
from paritop_tui.cli import status
from paritop_tui.cli.console import make_console, progress
from paritop_tui.cli.settings import data_settings
from paritop_tui.formatting.advice import describe_advice


async def run(args: Namespace) -> int:
    with progress(make_console(stderr=True), "comparing the outputs") as show:

        def report(stage: str, share: float) -> None:
            show(stage + (f" {share:.0%}" if share > 0 else ""))

        advice = await advise(args.source, args.converted, args.keep, data_settings(args), report)
    if args.json:
        print(json.dumps(advice.to_json(), indent=2, allow_nan=False))
    else:
        make_console().print(*describe_advice(advice), sep="\n")
    return status.OK
