"""Slow work that must neither block the event loop nor hold up the exit."""

import asyncio
import contextlib
import os
import subprocess
import tempfile
import threading
from collections.abc import Callable, Coroutine, Hashable, Mapping
from typing import Any, Generic, TypeVar

import psutil

from paritop.errors import RunnerLostError

T = TypeVar("T")
_OUTPUT_BYTES = 4000


async def run_in_thread(call: Callable[[], T], discard: Callable[[T], object] | None = None) -> T:
    """Like `asyncio.to_thread`, whose threads the exit waits for. `discard` gets a result that came too late."""
    loop = asyncio.get_running_loop()
    future: asyncio.Future[T] = loop.create_future()

    def succeed(result: T) -> None:
        if not future.done():
            future.set_result(result)
        elif discard:
            discard(result)

    def fail(error: Exception) -> None:
        if not future.done():
            future.set_exception(error)

    def work() -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            try:
                result = call()
            except Exception as error:
                loop.call_soon_threadsafe(fail, error)
            else:
                loop.call_soon_threadsafe(succeed, result)

    threading.Thread(target=work, name="paritop-devices", daemon=True).start()
    return await future


async def run_on_host(*command: str, timeout: float, env: Mapping[str, str] | None = None) -> tuple[bool, str]:
    """Run a program out of the user's sight. Returns whether it succeeded, and the end of its output."""
    # A file, since a pipe stays open for as long as any daemon that the program starts.
    with tempfile.TemporaryFile() as output:
        try:
            process = await asyncio.create_subprocess_exec(
                *command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env={**os.environ, **(env or {})},
                start_new_session=True,  # Keeps password prompts off the terminal.
            )
        except OSError as error:
            return False, str(error)
        try:
            async with asyncio.timeout(timeout):
                await process.wait()
        except TimeoutError:
            return False, f"It was stopped after {timeout:g} s."
        finally:
            if process.returncode is None:
                _kill_tree(process.pid)
                await process.wait()
        output.seek(max(0, output.seek(0, os.SEEK_END) - _OUTPUT_BYTES))
        return process.returncode == 0, output.read().decode(errors="replace").strip()


def _kill_tree(pid: int) -> None:
    with contextlib.suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in (root, *root.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                process.kill()


class SharedTasks(Generic[T]):
    """Jobs that run once for all who want them at the same time, and go on when a waiter is cancelled."""

    def __init__(self) -> None:
        self._running: dict[Hashable, asyncio.Task[T]] = {}

    async def join(self, key: Hashable, start: Callable[[], Coroutine[Any, Any, T]]) -> T:
        task = self._running.get(key)
        if task is None or task.done():
            task = self._running[key] = asyncio.create_task(start())
            task.add_done_callback(lambda done: done.cancelled() or done.exception())
        await asyncio.wait([task])
        if task.cancelled():
            raise RunnerLostError("The device went away while it was being prepared. Reconnect it")
        return task.result()

    async def close(self) -> None:
        for task in self._running.values():
            task.cancel()
        await asyncio.gather(*self._running.values(), return_exceptions=True)
