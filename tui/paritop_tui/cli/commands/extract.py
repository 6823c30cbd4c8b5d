"""`paritop extract`: write the operator at fault as a test case."""

from argparse import Namespace

from rich.text import Text

from paritop.frontend import extract
from paritop_tui.cli import status
from paritop_tui.cli.console import make_console, progress
from paritop_tui.cli.settings import running_settings
from paritop_tui.formatting.lead import lead_sentence
from paritop_tui.formatting.text import printable
from paritop_tui.reports.diagnosis import diagnosis


async def run(args: Namespace) -> int:
    with progress(make_console(stderr=True), f"looking for the operator at fault in {args.converted}"):
        result = await extract(args.source, args.converted, args.out, running_settings(args))
    written = (Text(f"  {printable(str(path))}") for path in sorted(args.out.iterdir()))
    heading = Text("\nWrote that operator, with its real inputs and expected outputs:")
    make_console().print(Text(lead_sentence(result)), *diagnosis(result), heading, *written, sep="\n")
    return status.OK
