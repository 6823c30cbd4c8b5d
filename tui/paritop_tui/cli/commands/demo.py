"""`paritop demo`: the dashboard on a scratch copy of the sample models."""

from argparse import Namespace
from pathlib import Path
from tempfile import TemporaryDirectory

from paritop_tui.cli.commands.dashboard import show
from paritop_tui.cli.settings import settings_from
from paritop_tui.demo import Demo


async def run(args: Namespace) -> int:
    with TemporaryDirectory(prefix="paritop-demo-", ignore_cleanup_errors=True) as scratch:
        demo = Demo(Path(scratch))
        return await show(demo.folder, settings_from(args), demo)
