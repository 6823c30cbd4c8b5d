"""`paritop [DIR]`: the dashboard."""

import asyncio
import os
import sys
from argparse import Namespace
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from paritop import Settings, UsageError
from paritop_tui.cli import status
from paritop_tui.cli.fast_import import fast_imports
from paritop_tui.cli.settings import settings_from
from paritop_tui.demo import Demo

if TYPE_CHECKING:
    from paritop import Engine
    from paritop_tui.dashboard.app import Dashboard

_KEEP_TITLE, _RESTORE_TITLE = "\x1b[22;2t", "\x1b[23;2t"


async def run(args: Namespace) -> int:
    settings = settings_from(args)
    if not os.path.isdir(args.folder):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
        raise UsageError(f"{args.folder} is not a folder. Name the folder that holds your models")
    return await show(Path(os.path.abspath(args.folder)), settings)  # noqa: PTH100


async def show(folder: Path, settings: Settings, demo: Demo | None = None) -> int:
    # Textual reads keys from stdin and draws on stderr.
    if not all(stream and stream.isatty() for stream in (sys.stdin, sys.stdout, sys.stderr)):
        raise UsageError("the dashboard needs a terminal: use `paritop check DIR` or `paritop watch DIR --jsonl`")
    if os.environ.get("TERM") == "dumb":
        raise UsageError("the dashboard cannot draw with TERM=dumb: use `paritop check DIR`")
    with fast_imports():
        from paritop_tui.dashboard.app import Dashboard
    app = Dashboard(folder, demo)
    sys.setswitchinterval(2e-4)  # The thread that copies a model would wait 5 ms behind a paint, for each chunk.
    print(_KEEP_TITLE, end="", flush=True)
    running = asyncio.create_task(app.run_async())
    running.add_done_callback(lambda _: app.painted.set())
    try:
        await _serve(app, running, folder, settings)
    finally:
        await _close(app, running)
        with suppress(OSError):  # the terminal may be gone
            print(_RESTORE_TITLE, end="", flush=True)
    return status.INTERNAL if app.return_code else status.OK


async def _serve(app: "Dashboard", running: asyncio.Task[None], folder: Path, settings: Settings) -> None:
    """Start the engine once the screen is up, and attach it to the app until that ends."""
    await app.painted.wait()
    from paritop.frontend import head_start

    async with head_start([folder]):
        engine_class = await asyncio.to_thread(_import_engine)
        async with engine_class(folder, settings) as engine:
            app.attach(engine)
            try:
                await asyncio.shield(running)
            finally:
                await _close(app, running)


def _import_engine() -> type["Engine"]:
    with fast_imports():
        from paritop import Engine
    return Engine


async def _close(app: "Dashboard", running: asyncio.Task[None]) -> None:
    """After a signal or an error, let the app give the terminal back."""
    if not running.done():
        app.exit()
    await running
