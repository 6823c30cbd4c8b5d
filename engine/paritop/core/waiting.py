"""Limits on waiting. They count only the time in which paritop runs, so a suspended one loses nothing."""

import asyncio
import traceback
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from paritop.errors import StalledError

TICK_SECONDS = 1.0
"""The longest step in which waiting is counted, and so the most that a suspension of the process counts for."""
_LEAST_TICKS = 10
LEAST_STALL_SECONDS = 300.0
"""The shortest time without progress that counts as a stall."""
STALL_TIMEOUTS = 5
"""A stall also lasts at least this many times the timeout of one step."""
_PACKAGE = Path(__file__).parents[1]


class _Ticker:
    """Calls `on_tick` at intervals. However late a tick comes, it is one tick."""

    def __init__(self, seconds: float, on_tick: Callable[[], None]) -> None:
        self._seconds, self._on_tick = seconds, on_tick
        self._next = asyncio.get_running_loop().call_later(seconds, self._tick)

    def stop(self) -> None:
        self._next.cancel()

    def _tick(self) -> None:
        self._next = asyncio.get_running_loop().call_later(self._seconds, self._tick)
        self._on_tick()


def keep_awake() -> Callable[[], None]:
    """Have the event loop look for work every second, until the returned function is called.

    A thread that has finished wakes the loop with a byte on a socket, and asyncio ignores a send that fails. Wine
    refuses one while another thread's is under way. A loop with no timer then sleeps for ever beside the result.
    """
    return _Ticker(TICK_SECONDS, lambda: None).stop


@dataclass(eq=False)
class _Watched:
    """A block of `stall_limit`."""

    seconds: float
    quiet_seconds: float = 0
    limited_waits: int = 0


_all_watched: set[_Watched] = set()
_watched: ContextVar[_Watched | None] = ContextVar("watched", default=None)


@asynccontextmanager
async def time_limit(seconds: float) -> AsyncIterator[None]:
    """Like `asyncio.timeout`, but a suspension of the process counts for at most a second, or a tenth of the limit."""
    tick, spent = min(TICK_SECONDS, seconds / _LEAST_TICKS), 0.0

    def count() -> None:
        nonlocal spent
        if (spent := spent + tick) >= seconds:
            ticker.stop()
            timeout.reschedule(0)

    async with asyncio.timeout(None) as timeout:
        ticker, watched = _Ticker(tick, count), _watched.get()
        if watched:
            watched.limited_waits += 1
        try:
            yield
        finally:
            ticker.stop()
            if watched:
                watched.limited_waits -= 1
                _note_progress()


@asynccontextmanager
async def stall_limit(doing: str, timeout: float) -> AsyncIterator[None]:
    """The limit for what cannot have its own: waiting for a thread, a lock, a turn or another check.

    The block may take any time while it, or another one that it may be waiting for, gets on: that is, waits within a
    `time_limit`, or ends. Once none has for several times the `timeout` of one step, it raises StalledError.
    """
    watched = _Watched(max(LEAST_STALL_SECONDS, STALL_TIMEOUTS * timeout))

    def count() -> None:
        everyone = _all_watched.copy()
        is_quiet = not any(each.limited_waits for each in everyone)
        watched.quiet_seconds = watched.quiet_seconds + TICK_SECONDS if is_quiet else 0
        if watched.quiet_seconds >= max(each.seconds for each in everyone):
            ticker.stop()
            limit.reschedule(0)

    ticker, token = _Ticker(TICK_SECONDS, count), _watched.set(watched)
    _all_watched.add(watched)
    try:
        async with asyncio.timeout(None) as limit:
            yield
        _note_progress()
    except TimeoutError as stall:
        if not limit.expired():
            raise
        raise _stalled(doing, watched.quiet_seconds, stall.__cause__ or stall) from None
    finally:
        ticker.stop()
        _all_watched.discard(watched)
        _watched.reset(token)


def _note_progress() -> None:
    for each in _all_watched.copy():  # Another thread may have an event loop too.
        each.quiet_seconds = 0


def _stalled(doing: str, seconds: float, cancellation: BaseException) -> StalledError:
    frames = traceback.extract_tb(cancellation.__traceback__)
    last = [each for each in frames if Path(each.filename).is_relative_to(_PACKAGE) and each.name.isidentifier()][-1]
    place = f"{last.name} of {Path(last.filename).relative_to(_PACKAGE).as_posix()}"
    return StalledError(
        f"paritop got no further for {seconds:g} s while {doing}, waiting in {place}. "
        "Check that its disks answer and rerun. If it recurs, please report it",
        "".join(frames.format()),
    )
