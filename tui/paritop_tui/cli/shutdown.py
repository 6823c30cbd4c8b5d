"""Running a command so that signals and a closed pipe end it through its own clean-up."""

import asyncio
import logging
import os
import signal
import stat
import sys
import threading
from collections.abc import Coroutine
from contextlib import ExitStack
from typing import Any

from paritop.core import system
from paritop.frontend import keep_awake
from paritop_tui.cli import status

GRACE_SECONDS = 10
_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]


def run_until_stopped(command: Coroutine[Any, Any, int]) -> int:
    """The command's exit status, or 128 plus the number of the signal that cancelled it."""
    logging.getLogger("asyncio").setLevel(logging.ERROR)  # It warns of a worker that died just as it was being killed.
    with ExitStack() as afterwards, asyncio.Runner() as runner:  # The runner's end waits for every thread.
        exit_status = runner.run(_supervise(command))
        sys.stdout.flush()
        afterwards.callback(_exit_soon(exit_status).cancel)
    return exit_status


def _exit_soon(exit_status: int) -> threading.Timer:
    """Force the exit after a grace period, in case a thread is stuck in a download, on a disk or on a lost terminal."""
    deadline = threading.Timer(GRACE_SECONDS, os._exit, [exit_status])
    deadline.daemon = True
    deadline.start()
    return deadline


def discard_output() -> None:
    """Send all further output nowhere, once nobody is left to read it."""
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 1)
    os.dup2(nowhere, 2)
    os.close(nowhere)


async def _supervise(command: Coroutine[Any, Any, int]) -> int:
    keep_awake()
    loop = asyncio.get_running_loop()
    task = asyncio.create_task(command)
    stopped: int | None = None

    def stop(exit_status: int) -> None:
        nonlocal stopped
        if stopped is not None or task.done():
            return
        stopped = exit_status
        loop.call_soon_threadsafe(task.cancel)
        _exit_soon(exit_status)

    def on_signal(number: int, _frame: object = None) -> None:
        if signal.Signals(number).name == "SIGHUP":
            discard_output()
        if number == signal.SIGINT and (stopped is not None or task.done()):
            os._exit(status.INTERRUPTED)
        stop(status.SIGNALLED + number)

    def on_closed_pipe() -> None:
        loop.remove_reader(1)
        stop(status.CLOSED_PIPE)

    if system.NAME == system.WINDOWS:  # A socket that is full wakes the loop anyway, and is worth no traceback.
        signal.set_wakeup_fd(signal.set_wakeup_fd(-1), warn_on_full_buffer=False)
    for number in _SIGNALS:
        if signal.getsignal(number) is signal.SIG_IGN:  # as under nohup
            continue
        if system.NAME == system.WINDOWS:
            signal.signal(number, on_signal)
        else:
            loop.add_signal_handler(number, on_signal, number)
    if _stdout_is_a_pipe():
        loop.add_reader(1, on_closed_pipe)  # the writing end turns "readable" only when its reader has left

    try:
        return await task
    except asyncio.CancelledError:
        if stopped is None:
            raise
        return stopped


def _stdout_is_a_pipe() -> bool:
    if system.NAME != system.LINUX:
        return False
    import fcntl

    return stat.S_ISFIFO(os.fstat(1).st_mode) and fcntl.fcntl(1, fcntl.F_GETFL) & os.O_ACCMODE == os.O_WRONLY
