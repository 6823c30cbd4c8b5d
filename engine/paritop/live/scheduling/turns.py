"""Whose turn it is on a device."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

Rank = Callable[[], tuple[int, ...]]


class Turns:
    """A semaphore that goes to the lowest rank as of that moment, and among equals to the first who asked."""

    def __init__(self, slots: int) -> None:
        self._free = slots
        self._waiting: dict[asyncio.Future[None], Rank] = {}

    @asynccontextmanager
    async def take(self, rank: Rank) -> AsyncIterator[None]:
        loop = asyncio.get_running_loop()
        turn: asyncio.Future[None] = loop.create_future()
        self._waiting[turn] = rank
        if self._free:
            loop.call_soon(self._hand_out)  # By then all that were started together have asked.
        try:
            await turn
            yield
        finally:
            self._waiting.pop(turn, None)
            if turn.done() and not turn.cancelled():
                self._free += 1
                self._hand_out()

    def _hand_out(self) -> None:
        while self._free and self._waiting:
            turn = min(self._waiting, key=lambda each: self._waiting[each]())
            del self._waiting[turn]
            if not turn.cancelled():
                self._free -= 1
                turn.set_result(None)
