"""A worker process on the host. This imports little, so that workers can start before the engine is imported."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from itertools import islice
from pathlib import Path

from paritop.core.programs import environment_with
from paritop.core.system import is_halted
from paritop.errors import ParitopError, RunnerLostError
from paritop.formats.description import StartCost
from paritop.formats.registry import QUIET_ENVIRONMENT, folder_formats, format_of, runtimes
from paritop.runners.installation import require_installed, usable
from paritop.runners.pipe import LogTail, describe_exit, end_process, start_piped

_GLANCE_FOLDERS = 10
_PIECE = 1 << 19
_early: list[tuple[str, "WorkerPipe"]] = []


class WorkerPipe:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdin and process.stdout and process.stderr
        self.log = LogTail()
        self._process, self._requests, self._replies = process, process.stdin, process.stdout
        self._logging = asyncio.create_task(self._keep_log(process.stderr))

    @classmethod
    async def start(
        cls, runtime: str, background: bool = False, environment: Mapping[str, str] | None = None
    ) -> "WorkerPipe":
        """Start a worker, or adopt one from `head_start`.

        `environment` is that of a `UserPython`, which has the runtime in place of paritop's own.
        """
        if not (background or environment) and (early := next((each for each in _early if each[0] == runtime), None)):
            _early.remove(early)
            return early[1]
        known = runtimes()[runtime]
        if not environment:
            require_installed(known)
        # -P keeps the current folder off the import path: opening a stranger's folder runs nothing from it.
        command = [sys.executable, "-P", "-m", "paritop.backends.worker", runtime, known.backend, str(os.getpid())]
        return await cls.spawn(command + (["background"] if background else []), added=environment)

    @classmethod
    async def start_as_guest(cls, runtime: str, python: str, folder: Path) -> "WorkerPipe":
        """Start a worker in the user's own interpreter, where it only loads and runs models."""
        known, script = runtimes()[runtime], Path(__file__).parents[1] / "backends/guest_worker.py"
        return await cls.spawn(
            [python, "-B", str(script), known.title, known.guest_backend or known.backend, str(os.getpid())], folder
        )

    @classmethod
    async def spawn(
        cls, command: Sequence[str], folder: Path | None = None, added: Mapping[str, str] | None = None
    ) -> "WorkerPipe":
        environment = environment_with(QUIET_ENVIRONMENT, added or {})
        if folder is None:
            environment["OPENBLAS_NUM_THREADS"] = "1"
            # Workers take turns on the cores. OpenMP's long spin then makes llama.cpp and PyTorch crawl.
            environment.setdefault("GOMP_SPINCOUNT", "1000")
        try:
            process = await start_piped(command, folder, environment)
        except OSError as problem:
            raise RunnerLostError(f"{command[0]} cannot be started: {problem.strerror}. Check its path") from None
        return cls(process)

    @property
    def ended(self) -> bool:
        return self._requests.is_closing() or self._process.returncode is not None or is_halted(self._process.pid)

    async def send(self, parts: Sequence[bytes | memoryview]) -> None:
        """Write in pieces, since asyncio would copy all that the pipe does not take at once."""
        waiting, size = [], 0
        for piece in (part[start : start + _PIECE] for part in parts for start in range(0, len(part), _PIECE)):
            waiting.append(piece)
            if (size := size + len(piece)) >= _PIECE:
                self._requests.writelines(waiting)
                await self._requests.drain()
                waiting, size = [], 0
        self._requests.writelines(waiting)
        await self._requests.drain()

    async def receive(self, size: int) -> bytes | memoryview:
        if size <= _PIECE:
            return await self._replies.readexactly(size)
        import numpy as np  # Its large arrays get huge pages.

        data, filled = np.empty(size, np.uint8).data, 0
        while filled < size:
            if not (piece := await self._replies.read(size - filled)):
                raise EOFError
            data[filled : filled + len(piece)] = piece
            filled += len(piece)
        return data.toreadonly()

    @property
    def memory(self) -> int:
        import psutil

        try:
            worker = psutil.Process(self._process.pid)  # On Windows that may be only a launcher.
            return sum(each.memory_info().rss for each in (worker, *worker.children()))
        except psutil.Error:
            return 0

    async def ending(self) -> str:
        await asyncio.wait([self._logging], timeout=2)
        with suppress(TimeoutError):
            return describe_exit(await asyncio.wait_for(self._process.wait(), 2))
        return "stopped answering"

    async def close(self) -> None:
        await end_process(self._process)
        self._logging.cancel()

    async def _keep_log(self, stream: asyncio.StreamReader) -> None:
        while data := await stream.read(1 << 16):
            self.log.add(data)


@asynccontextmanager
async def head_start(paths: Iterable[Path]) -> AsyncIterator[None]:
    """Start the workers that these files and folders seem to need, for an engine within the block to take over."""
    try:
        started = []
        names = list(_glance(paths))
        files = [usable(kind.runs_on[0]) for kind in map(format_of, names) if kind]
        likely = list(dict.fromkeys(files))
        if len(likely) == 1 and len(files) > 1:
            likely *= 2  # Each side of a pair has a worker.
        likely = [each for each in likely if each.start_cost is StartCost.CHEAP]
        # Every check waits for a Hugging Face folder's worker, but only if something may have been made from it.
        exports = [name for name in names if (kind := format_of(name)) and ("model" in name or kind.only_converted_to)]
        folders = [kind.runs_on[0] for kind in folder_formats() if exports and any(map(kind.is_weights, names))]
        for runtime in (each.name for each in (*folders, *likely)):
            with suppress(ParitopError):  # The engine will try again, and report it.
                started.append((runtime, await WorkerPipe.start(runtime)))
        _early.extend(started)
        yield
    finally:
        while _early:
            await _early.pop()[1].close()


def _glance(paths: Iterable[Path]) -> Iterator[str]:
    for path in paths:
        yield path.name
        for _, folders, names in islice(os.walk(path), _GLANCE_FOLDERS):
            folders[:] = [name for name in folders if not name.startswith(".")]
            yield from names
