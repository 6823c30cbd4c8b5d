"""One run of a program on a device, in a folder of its own.

A shell there reads paritop's requests, and never waits for the program. So it always sees its input end, whether
paritop finished, was killed or lost the connection, and then it kills the program and removes the folder.
If that shell is killed too, the next sweep of the storage removes what it left.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from secrets import token_hex
from shlex import join, quote

from paritop.core.waiting import time_limit
from paritop.runners.pipe import describe_exit
from paritop.targets.adb.connection import device_connection
from paritop.targets.adb.connection.device_connection import DeviceConnection
from paritop.targets.adb.connection.stream import ShellStream
from paritop.targets.adb.storage.layout import DEVICE_ROOT, RUNS, SHELL_TAG, UNDO

MAX_OUTPUT_BYTES = 1 << 28
_LOCK = f"{DEVICE_ROOT}/runs.lock"
_CHUNK_BYTES = 1 << 20
_EXCERPT = "{ head -n 200 .log; tail -n 2200 .log | tail -n +201; } | cut -c 1-400"
"""The start and the end of what the program printed."""
_SIGNALS = range(1, 32)
_HINTS = {
    126: "Check that it was built for this device",
    127: "Check that `push` names it and its libraries, and that it was built for this device",
}


@dataclass(frozen=True, kw_only=True)
class Invocation:
    command: Callable[[str], Sequence[str]]
    """The arguments, given the folder."""
    environment: Mapping[str, str]
    libraries: str
    """A folder that goes first on the library path, or nothing."""
    inputs: Mapping[str, bytes]
    outputs: Sequence[str]
    """An absolute path is the same for every paritop, so such jobs take turns."""
    timeout: float
    ends: tuple[int, int] | None = None
    """If given, only so many bytes of an output's start and of its end are fetched."""

    @property
    def shared(self) -> list[str]:
        return [file for file in self.outputs if file.startswith("/")]

    def kept_as(self, file: str) -> str:
        """Where an output is once the program has ended."""
        return f".shared-{self.shared.index(file)}" if file in self.shared else f"./{file}"


@dataclass
class InvocationResult:
    problem: str = ""
    """What went wrong, to follow the program's name in a sentence."""
    advice: str = ""
    log: str = ""
    files: dict[str, bytes] = field(default_factory=dict)


async def execute(connection: DeviceConnection, job: Invocation, title: str) -> InvocationResult:
    """Raises ModelError only for faults of the device or of the connection."""
    activity, outcome = f"running {title}", None
    async with connection.command(f"exec sh -s {SHELL_TAG}-run", activity) as stream:
        with suppress(EOFError):  # The link tells why the shell ended.
            shell, token = _ControlShell(stream), token_hex(8)
            folder = f"{RUNS}/{await shell.ask(_opening(job, token))}-{token}"
            for file, data in job.inputs.items():
                await _put(connection, f"{folder}/{file}", data)
            outcome = await _run(shell, job, folder)
            await shell.tell("exit 0")
            async with time_limit(device_connection.STALL_SECONDS):
                await stream.finish()
    if outcome is None:
        raise connection.lost(activity)
    return outcome


def _opening(job: Invocation, token: str) -> str:
    parents = {f"./{PurePosixPath(file).parent}" for file in (*job.inputs, *job.outputs) if file not in job.shared}
    tidy = f"(flock -n 0 && rm -f {join(job.shared)}) <{_LOCK}" if job.shared else ":"
    needed = "setsid flock" if job.shared else "setsid"
    undo = f"touch {_LOCK} && mkdir -p {UNDO} && cat >{UNDO}/$$ <<'{token}'\n{tidy}\n{token}" if job.shared else ""
    return f"""
        for program in {needed}; do command -v $program >/dev/null || {{ echo "it has no $program" >&2; exit 1; }}; done
        mkdir -p {RUNS} || exit 1
        {undo}
        [ $? = 0 ] || exit 1
        folder={RUNS}/$$-{token} job=
        stop() {{
            [ -z "$job" ] || {{ kill -s KILL $job; kill -s KILL -- -$job; wait $job; }} 2>/dev/null
            job=
        }}
        leave() {{ stop; cd /; {tidy}; rm -rf $folder {UNDO}/$$; }}
        trap leave EXIT; trap : HUP PIPE
        mkdir $folder && cd $folder && mkdir -p . {join(sorted(parents))} || exit 1
        echo $$
    """


def _launch(job: Invocation, folder: str) -> str:
    """The shell code that starts the program in a process group of its own, with a shell that enforces the timeout.

    That shell's standard input is the lock file, if the job writes to shared paths.
    """
    settings = [join(["export", f"{name}={value}"]) for name, value in job.environment.items()]
    if job.libraries:
        settings.append(f"export LD_LIBRARY_PATH={quote(job.libraries)}${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}")
    lines = ["trap : TERM; ulimit -c 0"]
    if job.shared:
        gone = " && ".join(f"[ ! -e {quote(file)} ]" for file in job.shared)
        lines.append(f"flock 0 && rm -f {join(job.shared)} && {gone} || {{ echo stale; exit; }}")
    lines += [
        # The host keeps the time. This is for a connection that hangs without ending.
        f"(sleep {math.ceil(job.timeout) + 1}; kill -s KILL -- -$$) </dev/null >/dev/null &",
        "echo started",
        f"({'; '.join([*settings, join(['exec', *job.command(folder)])])}) </dev/null >.log 2>&1",
        "status=$?",
        *(f"[ -f {quote(file)} ] && mv {quote(file)} {job.kept_as(file)}" for file in job.shared),
        "echo $status; kill -s KILL -- -$$",
    ]
    script = quote("\n".join(lines))
    return f"setsid sh -c {script} <{_LOCK if job.shared else '/dev/null'} 2>.log & job=$!"


async def _run(shell: "_ControlShell", job: Invocation, folder: str) -> InvocationResult:
    await shell.tell(_launch(job, folder))
    outcome, shared = InvocationResult(), ", ".join(job.shared)
    start = await shell.line_within(job.timeout + device_connection.STALL_SECONDS)
    if start is None and shared:
        outcome = InvocationResult(f"could not start, since another paritop keeps {shared} in use", "Rerun later")
    elif start is None:
        raise TimeoutError
    elif start != "started":
        outcome = InvocationResult(f"could not start, since the old {shared} cannot be removed", "Remove it")
    elif (ending := await shell.line_within(job.timeout)) is None:
        outcome = InvocationResult(f"was stopped after {job.timeout:g} s", "Raise `timeout` if it needs longer")
    elif status := int(ending):
        described = describe_exit(128 - status if status - 128 in _SIGNALS else status)
        outcome = InvocationResult(described, _HINTS.get(status, "Check its command and its output"))
    await shell.tell(f"stop; {_EXCERPT} >.excerpt; echo stopped")
    while not (await shell.line()).endswith("stopped"):  # The keeper may have spoken just too late.
        pass
    outcome.log = (await shell.read(".excerpt", await shell.size(".excerpt") or 0)).decode(errors="replace").strip()
    for file in () if outcome.problem else job.outputs:
        if job.ends:
            cut = "{{ head -c {0} {2} && tail -c {1} {2}; }} >.ends && mv .ends {2} || rm -f {2}"
            await shell.ask(f"{cut.format(*job.ends, quote(job.kept_as(file)))}; echo")
        size = await shell.size(job.kept_as(file))
        if size is None:
            return InvocationResult(
                f"exited with status 0 but wrote no {file}", "Check its command and its output", outcome.log
            )
        if size > MAX_OUTPUT_BYTES:
            return InvocationResult(
                f"wrote {size} bytes to {file}, past the limit of 256 MB", "Use smaller inputs", outcome.log
            )
        outcome.files[file] = await shell.read(job.kept_as(file), size)
    return outcome


async def _put(connection: DeviceConnection, path: str, data: bytes) -> None:
    # After a failure the rest is read and dropped, so that the reason reaches the host.
    async with connection.command(
        f"cat >{quote(path)} || {{ cat >/dev/null; exit 1; }}", "receiving an input"
    ) as stream:
        for start in range(0, len(data), _CHUNK_BYTES):
            async with time_limit(device_connection.STALL_SECONDS):
                await stream.send([data[start : start + _CHUNK_BYTES]])
        async with time_limit(device_connection.STALL_SECONDS):
            await stream.finish()


class _ControlShell:
    """The shell that controls a run.

    Its methods raise TimeoutError if the device stalls, and EOFError if it has ended.
    """

    def __init__(self, stream: ShellStream) -> None:
        self._stream = stream

    async def tell(self, script: str) -> None:
        # In braces, a request that is cut short does not run.
        async with time_limit(device_connection.STALL_SECONDS):
            await self._stream.send([f"{{ {script}\n}}\n".encode(errors="surrogateescape")])

    async def ask(self, script: str) -> str:
        await self.tell(script)
        return await self.line()

    async def line(self) -> str:
        if (line := await self.line_within(device_connection.STALL_SECONDS)) is None:
            raise TimeoutError
        return line

    async def line_within(self, seconds: float) -> str | None:
        line = b""
        with suppress(TimeoutError):
            async with time_limit(seconds):
                while not line.endswith(b"\n"):
                    line += await self._stream.receive(1)
                return line.decode(errors="replace").strip()
        return None

    async def size(self, file: str) -> int | None:
        answer = await self.ask(f"[ -f {quote(file)} ] && wc -c <{quote(file)} || echo none")
        return int(answer) if answer.isdecimal() else None

    async def read(self, file: str, size: int) -> bytes:
        """Read a file from the device. It must still have this size, or the shell's next line would be out of step."""
        await self.tell(f"cat {quote(file)} || exit 1; echo end")
        chunks = []
        for start in range(0, size, _CHUNK_BYTES):
            async with time_limit(device_connection.STALL_SECONDS):
                chunks.append(await self._stream.receive(min(_CHUNK_BYTES, size - start)))
        if await self.line() != "end":
            await self.tell("echo 'an output was still being written' >&2; exit 1")
            await self._stream.finish()
            raise EOFError
        return b"".join(chunks)
