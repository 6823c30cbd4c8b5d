"""The byte stream to a runner process, and its log."""

import asyncio
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from paritop.core.programs import detached

_LOG_BYTES = 4000
_WINDOWS_CRASHES = 0xC0000000


class LogTail:
    """The end of what a runner printed. A flood costs no memory."""

    def __init__(self) -> None:
        self._tail = b""

    def add(self, data: bytes) -> None:
        self._tail = (self._tail + data)[-_LOG_BYTES:]

    def take(self) -> str:
        text, self._tail = self._tail.decode(errors="replace").strip(), b""
        return text


class Pipe(Protocol):
    """The byte stream to a runner process."""

    log: LogTail

    @property
    def ended(self) -> bool:
        """Whether the process is known to be gone."""

    @property
    def memory(self) -> int:
        """How many bytes of the host's memory the process holds."""

    async def send(self, parts: Sequence[bytes | memoryview]) -> None:
        """Write to the process. Raises OSError once it is gone."""

    async def receive(self, size: int) -> bytes | memoryview:
        """Read exactly `size` bytes. Raises EOFError or OSError once the process is gone."""

    async def ending(self) -> str | None:
        """How the process ended, to follow its name in a sentence: "crashed (SIGSEGV)".

        It is None if the connection to the process broke first.
        """

    async def close(self) -> None:
        """End the process, even if it hangs. Never raises, and may be called again."""


async def start_piped(
    command: Sequence[str], folder: Path | None, environment: Mapping[str, str]
) -> asyncio.subprocess.Process:
    """Start a detached child with three pipes, in a way that is safe to cancel.

    If asyncio's own start is cancelled, it waits for all three pipes to close, and a grandchild may hold them for ever.
    So this start always completes, which takes a few turns of the loop, and the child is then ended.
    """
    pipe = asyncio.subprocess.PIPE
    starting = asyncio.create_task(
        asyncio.create_subprocess_exec(
            *command, stdin=pipe, stdout=pipe, stderr=pipe, cwd=folder, env=environment, limit=1 << 22, **detached()
        )
    )
    try:
        return await asyncio.shield(starting)
    except asyncio.CancelledError:
        with suppress(OSError, ValueError):
            await end_process(await starting)
        raise


async def end_process(process: asyncio.subprocess.Process) -> None:
    with suppress(ProcessLookupError):
        process.kill()
    close_pipes(process)  # A reply that nobody reads would keep them open.
    with suppress(TimeoutError):
        await asyncio.wait_for(process.wait(), 2)


def close_pipes(process: asyncio.subprocess.Process) -> None:
    """Close a child's pipes now.

    asyncio does so only at the end of every stream, and otherwise leaves it to the collector, after the loop has
    closed.
    """
    process._transport.close()  # type: ignore[attr-defined]


def describe_exit(status: int) -> str:
    """Words for an exit status, which is negative for a signal."""
    if status >= _WINDOWS_CRASHES:
        return f"crashed (0x{status:X})"
    if status >= 0:
        return f"exited with status {status}"
    name = next((known.name for known in signal.Signals if known == -status), f"signal {-status}")
    return "was killed (out of memory?)" if name == "SIGKILL" else f"crashed ({name})"
