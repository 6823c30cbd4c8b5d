"""Running a converter, with no shell, and streaming what it prints."""

import asyncio
import json
import os
import re
import sys
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from paritop.core.programs import environment_with, program_folders
from paritop.core.waiting import time_limit
from paritop.errors import ModelError, RunnerHungError
from paritop.formats.registry import QUIET_ENVIRONMENT
from paritop.runners.pipe import close_pipes, describe_exit, start_piped

_KEPT_LINES = 60
_LINE_BYTES = 2000
_SIGNALS = range(1, 32)
_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


async def run_command(
    command: Sequence[str],
    folder: Path,
    environment: Mapping[str, str],
    timeout: float,
    on_line: Callable[[str], None],
    timeout_key: str = "convert_timeout",
    venv: str = "",
) -> None:
    """Run a command, and raise ModelError, with the end of its output as the detail, unless it succeeds.

    `timeout_key` is the key of paritop.toml that sets the timeout. The command runs as if `venv` were activated.
    """
    variables = {name: os.path.expandvars(value) for name, value in environment.items()}
    if venv:
        variables = _activated(folder, venv, variables)
    try:
        process = await start_piped(
            [sys.executable, "-P", "-m", "paritop.runners.supervisor", *command],
            folder,
            environment_with(QUIET_ENVIRONMENT, {"PYTHONUNBUFFERED": "1"}),
        )
    except (OSError, ValueError) as problem:
        raise ModelError(f"{command[0]} cannot be started: {problem}") from None
    assert process.stdin and process.stdout and process.stderr
    process.stdin.write(f"{json.dumps(variables)}\n".encode())
    output: deque[str] = deque(maxlen=_KEPT_LINES)
    errors: deque[str] = deque(maxlen=_KEPT_LINES)
    readers = asyncio.gather(_relay(process.stdout, output, on_line), _relay(process.stderr, errors, on_line))
    failure = ModelError
    try:
        async with time_limit(timeout):
            await asyncio.shield(readers)
            status = await process.wait()
        ending = describe_exit(128 - status if status - 128 in _SIGNALS else status) if status else ""
    except TimeoutError:
        failure, ending = RunnerHungError, f"was stopped after {timeout:g} s (raise `{timeout_key}`)"
    finally:
        process.stdin.close()
        with suppress(TimeoutError):
            async with time_limit(5):
                await asyncio.gather(readers, process.wait())
        close_pipes(process)
    if ending:
        last = f": {(errors or output)[-1][:300]}" if errors or output else ""
        raise failure(f"{command[0]} {ending}{last}", "\n".join([*output, *errors]))


def _activated(folder: Path, venv: str, variables: dict[str, str]) -> dict[str, str]:
    root = folder / os.path.expanduser(venv)  # noqa: PTH111 (Path raises for an unknown user)
    if not (places := program_folders(root)):
        raise ModelError(f"`convert_venv` names {venv}, which is no virtual environment")
    search = [*map(str, places), *os.get_exec_path(environment_with(variables))]
    return variables | {"PATH": os.pathsep.join(search), "VIRTUAL_ENV": str(root)}


async def _relay(stream: asyncio.StreamReader, kept: deque[str], on_line: Callable[[str], None]) -> None:
    rest = b""
    while True:
        data = await stream.read(1 << 16)
        *lines, rest = (rest + (data or b"\n")).split(b"\n")
        rest = rest[-_LINE_BYTES:]
        for line in lines[-_KEPT_LINES:]:
            # A progress bar redraws its line: keep the last drawing.
            text = _ESCAPES.sub("", line[-_LINE_BYTES:].decode(errors="replace")).rstrip().rpartition("\r")[2]
            if text:
                kept.append(text)
                on_line(text)
        if not data:
            return
        await asyncio.sleep(0.02)  # A flood must not starve the dashboard.
