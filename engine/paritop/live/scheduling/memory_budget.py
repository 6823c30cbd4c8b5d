"""Letting only as many checks of large models run at once as the host's memory holds."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from paritop.checks.memory_needs import is_large, likely_bytes
from paritop.checks.spec import CheckSpec
from paritop.core import memory
from paritop.runners.workers import HostWorkers


class MemoryBudget:
    """Shares half of the host's memory among checks. A check that needs more than that runs alone."""

    def __init__(self, workers: HostWorkers) -> None:
        self._workers = workers
        self._reserved = 0
        self._freed = asyncio.Event()

    @asynccontextmanager
    async def holding(self, check_spec: CheckSpec) -> AsyncIterator[None]:
        """Reserve the memory that a check needs, waiting until it is free.

        The block must not wait for another check.
        """
        if not is_large(check_spec):
            yield
            return
        needed = likely_bytes(check_spec)
        while self._reserved and self._reserved + needed > memory.total_bytes() // 2:
            self._freed.clear()
            await self._freed.wait()
        self._reserved += needed
        try:
            if needed > memory.total_bytes() // 8:
                await self._workers.shed()  # Idle workers still hold the models of earlier checks.
            yield
        finally:
            self._reserved -= needed
            self._freed.set()
