"""One-call forms of the engine, for scripts and tests."""

import asyncio
from collections.abc import Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from paritop.core.waiting import keep_awake
from paritop.engine import Engine, StrPath, require_one
from paritop.events import Planned
from paritop.results import Report, Result
from paritop.settings import Settings

T = TypeVar("T")


def compare(
    source: StrPath,
    converted: StrPath,
    *,
    samples: int | None = None,
    seed: int | None = None,
    timeout: float | None = None,
    layers: Sequence[str] = (),
    probes: bool | None = None,
    allow_commands: bool = False,
    data: StrPath | None = None,
) -> Result:
    """Check one conversion on the host. A broken model is an `error` result; a wrong argument raises UsageError."""
    settings = Settings(
        samples=samples,
        seed=seed,
        timeout=timeout,
        devices=(),
        layers=layers,
        probes=probes,
        allow_commands=allow_commands,
        data=data,
    )
    return _block(_once(Engine.for_pair(source, converted, settings), of_one_pair=True)).results[0]


def check(folder: StrPath, settings: Settings | None = None) -> Report:
    """Check every pair in a folder once, as `paritop check` does."""
    return _block(_once(Engine(folder, settings, watch=False)))


async def _once(engine: Engine, of_one_pair: bool = False) -> Report:
    keep_awake()  # Until the loop has closed, which waits for a thread too.
    async with engine:
        async for event in engine.events():
            if of_one_pair and isinstance(event, Planned):
                require_one(event.pairs)
        return engine.report()


def _block(work: Coroutine[Any, Any, T]) -> T:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return asyncio.run(work)
    with ThreadPoolExecutor(1) as thread:  # A notebook already runs a loop in this thread.
        return thread.submit(asyncio.run, work).result()
