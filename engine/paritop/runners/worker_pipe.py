"""A worker process on the host. This imports little, so that workers can start before the engine is imported."""

import asyncio
import importlib.util
import os
import sys
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from itertools import islice
from pathlib import Path

from paritop.core.system import is_halted
from paritop.errors import RunnerLostError, UnavailableError
from paritop.formats.description import Runtime, StartCost
from paritop.formats.registry import QUIET_ENVIRONMENT, format_of, runtimes
from paritop.runners.pipe import LogTail, describe_exit

_GLANCE_FOLDERS = 10
_early: dict[str, "WorkerPipe"] = {}


def require_installed(runtime: Runtime) -> None:
    if runtime.extra and importlib.util.find_spec(runtime.package) is None:
        other = ", or set `python` in paritop.toml to an environment that has it" * runtime.takes_users_python
        raise UnavailableError(
            f"{runtime.title} is not installed. Install paritop with its extra, [{runtime.extra}]{other}"
        )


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
        """The `environment` is that of a `UserPython`, which has the runtime in place of paritop's own."""
        if runtime in _early and not background:
            return _early.pop(runtime)
        known = runtimes()[runtime]
        if not environment:
            require_installed(known)
        # -P keeps the current folder off the import path: opening a stranger's folder runs nothing from it.
        command = [sys.executable, "-P", "-m", "paritop.backends.worker", runtime, known.backend, str(os.getpid())]
        return await cls.spawn(command + ["background"] * background, added=environment)

    @classmethod
    async def spawn(
        cls, command: Sequence[str], folder: Path | None = None, added: Mapping[str, str] | None = None
    ) -> "WorkerPipe":
        pipe, environment = asyncio.subprocess.PIPE, {**os.environ, **QUIET_ENVIRONMENT, **(added or {})}
        if folder is None:
            environment["OPENBLAS_NUM_THREADS"] = "1"
        try:
            process = await asyncio.create_subprocess_exec(
                *command,
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
                cwd=folder,
                env=environment,
                limit=1 << 22,
                start_new_session=True,
            )
        except OSError as problem:
            raise RunnerLostError(f"{command[0]} cannot be started: {problem.strerror}. Check its path") from None
        return cls(process)

    @property
    def ended(self) -> bool:
        return self._requests.is_closing() or self._process.returncode is not None or is_halted(self._process.pid)

    async def send(self, parts: Sequence[bytes | memoryview]) -> None:
        self._requests.writelines(parts)
        await self._requests.drain()

    async def receive(self, size: int) -> bytes:
        return await self._replies.readexactly(size)

    async def ending(self) -> str:
        await asyncio.wait([self._logging], timeout=2)
        with suppress(TimeoutError):
            return describe_exit(await asyncio.wait_for(self._process.wait(), 2))
        return "stopped answering"

    async def close(self) -> None:
        with suppress(ProcessLookupError):
            self._process.kill()
        self._requests.close()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._process.wait(), 2)
        self._logging.cancel()

    async def _keep_log(self, stream: asyncio.StreamReader) -> None:
        while data := await stream.read(1 << 16):
            self.log.add(data)


@asynccontextmanager
async def head_start(paths: Iterable[Path]) -> AsyncIterator[None]:
    """Start the workers that these files and folders seem to need, for an engine within the block to take over."""
    try:
        likely = {kind.runs_on[0] for kind in map(format_of, _glance(paths)) if kind}
        for runtime in (each.name for each in likely if each.start_cost is StartCost.CHEAP):
            with suppress(RunnerLostError):  # The engine will try again, and report it.
                _early[runtime] = await WorkerPipe.start(runtime)
        yield
    finally:
        while _early:
            await _early.popitem()[1].close()


def _glance(paths: Iterable[Path]) -> Iterator[str]:
    for path in paths:
        yield path.name
        for _, folders, names in islice(os.walk(path), _GLANCE_FOLDERS):
            folders[:] = [name for name in folders if not name.startswith(".")]
            yield from names
