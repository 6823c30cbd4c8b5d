"""Running adb, zig and pip on the host."""

import asyncio
import contextlib
import os
import subprocess
import tempfile
from collections.abc import Mapping

from paritop.core.programs import detached, environment_with
from paritop.core.waiting import time_limit

_OUTPUT_BYTES = 4000


async def run_on_host(*command: str, timeout: float, env: Mapping[str, str] | None = None) -> tuple[bool | None, str]:
    """Run a program out of the user's sight. Returns whether it succeeded, and the end of its output.

    The first is None if it ran out of time.
    """
    # A file, since a pipe stays open for as long as any daemon that the program starts.
    with tempfile.TemporaryFile() as output:
        try:
            process = await asyncio.create_subprocess_exec(
                *command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=environment_with(env or {}),
                **detached(),  # Keeps password prompts off the terminal.
            )
        except OSError as error:
            return False, str(error)
        try:
            async with time_limit(timeout):
                await process.wait()
        except TimeoutError:
            return None, f"It was stopped after {timeout:g} s."
        finally:
            if process.returncode is None:
                _kill_tree(process.pid)
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(process.wait(), 2)
        output.seek(max(0, output.seek(0, os.SEEK_END) - _OUTPUT_BYTES))
        return process.returncode == 0, output.read().decode(errors="replace").strip()


def _kill_tree(pid: int) -> None:
    import psutil

    with contextlib.suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in (root, *root.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                process.kill()
