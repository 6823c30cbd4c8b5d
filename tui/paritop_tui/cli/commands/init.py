"""`paritop init`: write a commented paritop.toml."""

from argparse import Namespace

from paritop.frontend import init
from paritop_tui.cli import status
from paritop_tui.cli.console import make_console, progress
from paritop_tui.formatting.text import printable


async def run(args: Namespace) -> int:
    with progress(make_console(stderr=True), "looking for models"):
        path = await init(args.folder)
    print(f"Wrote {printable(str(args.folder / path.name))}")
    return status.OK
