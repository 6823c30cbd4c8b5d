"""Warm runners, each lent to one user at a time so that a crash or a hang costs one check."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

from paritop.core.concurrency import spawn
from paritop.errors import ParitopError
from paritop.runners.pipe import Pipe
from paritop.runners.runner import Runner

_GRACE_SECONDS = 1.0
"""How long a cancelled request may go on before its runner is killed rather than kept warm."""
IDLE_SECONDS = 900.0
"""A runner that nobody has used for this long is closed."""
_PATIENCE_SECONDS = 3.0
"""How long to wait for a borrower that sends its runner no request. It may itself be waiting, even for the waiter."""


@dataclass(eq=False)
class _Loan:
    model: str
    """The model's hash. Empty for a runner that is to read a file."""
    runner: Runner | None = None
    ended: asyncio.Event = field(default_factory=asyncio.Event)


class RunnerPool:
    def __init__(self, runtime: str, start: Callable[[], Awaitable[Pipe]], keep: int, shares: bool = False) -> None:
        """With `shares`, users of the same model take turns with one runner, so that the model is loaded only once."""
        self._shares = shares
        self._loans: set[_Loan] = set()
        self._runtime = runtime
        self._start = start
        self._keep = keep
        self._idle: dict[Runner, asyncio.TimerHandle] = {}
        self._all: set[Runner] = set()
        self._chores: set[asyncio.Task[None]] = set()
        self._emptying: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def lease(self, key: str | None = None) -> AsyncIterator[Runner]:
        """A runner, by preference one that already holds the model with this key."""
        loan = _Loan((key or "").partition("{")[0])  # A key is the model's hash, followed by its options.
        await self._await_turn(loan.model)
        self._loans.add(loan)
        try:
            runner = loan.runner = await self._take(key)
        except BaseException:
            self._settle(loan)
            raise
        try:
            if not runner.version:
                await runner.greet()
            yield runner
            await runner.forget()
        finally:
            if self._shelve(runner):
                self._settle(loan)
            else:
                spawn(self._chores, self._recover(runner)).add_done_callback(lambda _: self._settle(loan))

    async def shed(self, most_bytes: int) -> None:
        """Unload the models of idle runners that hold more than `most_bytes`, and end those that keep the memory."""

        async def empty(runner: Runner) -> None:
            with suppress(ParitopError):
                await runner.release()
            if runner.memory > most_bytes or not self._shelve(runner):
                await self._end(runner)

        large = [runner for runner in self._idle if runner.memory > most_bytes]
        for runner in large:
            self._idle.pop(runner).cancel()
            spawn(self._emptying, empty(runner))
        await self._await_emptied()

    async def _await_emptied(self) -> None:
        if self._emptying:
            await asyncio.wait(self._emptying)  # They go on if the caller is cancelled.

    async def close(self) -> None:
        for chore in (chores := self._chores | self._emptying):
            chore.cancel()
        while self._idle:
            self._idle.popitem()[1].cancel()
        await asyncio.gather(*chores, *(runner.close() for runner in self._all), return_exceptions=True)
        self._all.clear()

    async def _await_turn(self, model: str) -> None:
        while self._shares and (loan := next((e for e in self._loans if model in ("", e.model) or not e.model), None)):
            if any(idle.ready and (not model or (idle.held or "").startswith(model)) for idle in self._idle):
                return
            asked = loan.runner.requests if loan.runner else 0
            with suppress(TimeoutError):
                await asyncio.wait_for(loan.ended.wait(), _PATIENCE_SECONDS)
            if loan in self._loans and loan.runner and loan.runner.ready and loan.runner.requests == asked:
                return

    def _settle(self, loan: _Loan) -> None:
        self._loans.discard(loan)
        loan.ended.set()

    async def _take(self, key: str | None) -> Runner:
        if not self._idle:
            await self._await_emptied()  # That is quicker than starting another.
        for dead in [idle for idle in self._idle if not idle.ready]:
            self._retire(dead)
        if not self._idle:
            runner = Runner(self._runtime, await self._start())
            self._all.add(runner)
            return runner
        runner = min(self._idle, key=lambda idle: (idle.held != key, idle.inspected != key, bool(idle.held)))
        self._idle.pop(runner).cancel()
        return runner

    def _shelve(self, runner: Runner) -> bool:
        if wanted := runner.ready and len(self._idle) < self._keep:
            self._idle[runner] = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._retire, runner)
        return wanted

    def _retire(self, runner: Runner) -> None:
        self._idle.pop(runner).cancel()
        spawn(self._chores, self._end(runner))

    async def _recover(self, runner: Runner) -> None:
        await runner.settle(_GRACE_SECONDS)
        if not self._shelve(runner):
            await self._end(runner)

    async def _end(self, runner: Runner) -> None:
        await runner.close()
        self._all.discard(runner)
