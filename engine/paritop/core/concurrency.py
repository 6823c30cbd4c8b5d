"""Work that goes on beside other work, and neither blocks the event loop nor holds up the exit."""

import asyncio
import contextlib
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Hashable
from contextlib import asynccontextmanager
from typing import Any, Generic, TypeVar

from paritop.errors import RunnerLostError

T = TypeVar("T")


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


@asynccontextmanager
async def meanwhile(work: Awaitable[T]) -> AsyncIterator["asyncio.Future[T]"]:
    """Run `work` beside the block, and no longer."""
    task = asyncio.ensure_future(work)
    try:
        yield task
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)


@asynccontextmanager
async def running(work: Coroutine[Any, Any, None], on_crash: Callable[[BaseException], None]) -> AsyncIterator[None]:
    """Run `work` beside the block, as `meanwhile` does, for work that nobody awaits."""

    def ended(task: asyncio.Future[None]) -> None:
        if not task.cancelled() and (bug := task.exception()):
            on_crash(bug)

    async with meanwhile(work) as task:
        task.add_done_callback(ended)
        yield


def spawn(tasks: set["asyncio.Task[Any]"], work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
    """Start `work`, and keep it in `tasks` until it ends."""
    task = asyncio.create_task(work)
    tasks.add(task)
    task.add_done_callback(tasks.discard)
    return task
