"""The host's worker processes: a pool of warm runners for each runtime."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from paritop.core import memory
from paritop.core.model import Model, ModelInfo, UserPython, timeout_for
from paritop.core.requests import from_text
from paritop.core.system import cpu_count
from paritop.core.weight_sample import WeightSample
from paritop.core.wire import Message, MessageKind
from paritop.formats.description import Format, StartCost
from paritop.formats.registry import FORMATS, runtimes
from paritop.runners.installation import usable
from paritop.runners.pool import RunnerPool
from paritop.runners.runner import Runner
from paritop.runners.worker_pipe import WorkerPipe

SLOTS = max(2, min(cpu_count() // 2, 4))
"""Checks at once on the host: at least two, so that one hung model holds up nothing else."""
_LARGE_WORKER_BYTES, _LARGE_HEAVY_WORKER_BYTES = 256 << 20, 2 << 30
_SOURCE_SHARE = 3
"""A Hugging Face folder stays loaded for its next conversion unless it takes more than the memory divided by this."""


def _is_heavy(runtime: str) -> bool:
    return runtimes()[runtime].start_cost is StartCost.HEAVY


def _runs_folders(runtime: str) -> bool:
    """Whether this runtime runs Hugging Face folders, which are large and which every conversion needs."""
    return any(kind.folder_weights and kind.runtime == runtime for kind in FORMATS.values())


class HostWorkers:
    """The host's pools, one for each runtime. None starts before it is needed."""

    def __init__(self, background_of: "HostWorkers | None" = None) -> None:
        """Background workers have a low priority. They borrow the runtimes that are too heavy to start twice."""
        self._foreground = background_of
        self._pools: dict[tuple[str, UserPython | None], RunnerPool] = {}
        self._describing: dict[str, asyncio.Semaphore] = {}

    def pool(self, runtime: str, python: UserPython | None = None) -> RunnerPool:
        if not python:
            runtime = usable(runtimes()[runtime]).name
        if self._foreground and _is_heavy(runtime):
            return self._foreground.pool(runtime, python)
        if (runtime, python) not in self._pools:
            environment = python.as_environment() if python else None
            start = partial(WorkerPipe.start, runtime, self._foreground is not None, environment)
            if python and not runtimes()[runtime].takes_users_python:
                start = partial(WorkerPipe.start_as_guest, runtime, python.program, Path(python.folder))
            self._pools[runtime, python] = RunnerPool(runtime, start, 2 * SLOTS, shares=_runs_folders(runtime))
        return self._pools[runtime, python]

    async def describe(self, path: Path, kind: Format, timeout: float, python: UserPython | None = None) -> ModelInfo:
        """Parse a file in a worker, where a damaged one can do no harm."""
        async with self._reader(kind, python) as runner:
            reply = await runner.request(Message(MessageKind.DESCRIBE, [str(path)]), "reading it", timeout)
        return from_text(reply.texts[0], ModelInfo)

    async def sample_weights(self, model: Model, kind: Format) -> WeightSample:
        request = Message(MessageKind.DESCRIBE, [str(model.path), model.info.signatures[0].name])
        async with self._reader(kind, model.python) as runner:
            return WeightSample(**(await runner.request(request, "reading it", 2 * timeout_for(model.size))).tensors)

    @asynccontextmanager
    async def _reader(self, kind: Format, python: UserPython | None) -> AsyncIterator[Runner]:
        runtime = usable(kind.runs_on[0]).name
        turn = self._describing.setdefault(runtime, asyncio.Semaphore(1 if _is_heavy(runtime) else SLOTS))
        async with turn, self.pool(kind.runtime, python).lease() as runner:
            yield runner

    async def shed(self) -> None:
        """Give back the memory of large models that are not in use."""
        for (runtime, _), pool in list(self._pools.items()):
            large = _LARGE_HEAVY_WORKER_BYTES if _is_heavy(runtime) else _LARGE_WORKER_BYTES
            await pool.shed(max(large, memory.total_bytes() // _SOURCE_SHARE) if _runs_folders(runtime) else large)

    async def close(self) -> None:
        await asyncio.gather(*(pool.close() for pool in self._pools.values()))
