"""`paritop approve`: show what waits for approval, and ask. Nothing runs."""

import asyncio
import os
import sys
import threading
from argparse import Namespace
from concurrent.futures import Future

from paritop import Engine, Settings, UsageError
from paritop.events import Unapproved
from paritop_tui.cli import status
from paritop_tui.cli.console import make_console, progress
from paritop_tui.formatting.approval import WARNING, numbered, revealed


async def run(args: Namespace) -> int:
    engine = Engine(args.folder, Settings(devices=()), watch=False)
    texts = await _waiting(engine)
    if not texts:
        print("Nothing needs approval.")
        return status.OK
    console = make_console()
    console.print("This folder asks to run:")
    if sys.stdout.isatty():
        console.print(numbered(texts), soft_wrap=False)
    else:
        console.print(*map(revealed, texts), sep="\n")
    if not args.yes:
        if not (sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()):
            raise UsageError("there is no terminal to ask on, so nothing was approved: pass --yes if you trust this")
        print(f"{WARNING}\nApprove for this folder, now and in future? [y/N] ", end="", flush=True)
        if (await _read_line()).strip().lower() not in (b"y", b"yes"):
            print("Nothing was approved.")
            return status.DECLINED
    engine.approve(texts)
    print("Approved.")
    return status.OK


async def _waiting(engine: Engine) -> tuple[str, ...]:
    texts: tuple[str, ...] = ()
    engine.paused = True
    with progress(make_console(stderr=True), "reading the folder"):
        async with engine:
            async for event in engine.events():
                if isinstance(event, Unapproved):
                    texts = event.texts
    return texts


async def _read_line() -> bytes:
    """Read from standard input on a daemon thread, so that Ctrl+C ends the command at once."""
    line: Future[bytes] = Future()

    def read() -> None:
        if line.set_running_or_notify_cancel():
            try:
                line.set_result(os.read(sys.stdin.fileno(), 4096))
            except OSError:
                line.set_result(b"")

    threading.Thread(target=read, daemon=True).start()
    return await asyncio.wrap_future(line)
