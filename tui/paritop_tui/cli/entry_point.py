"""The entry point: runs one command, and turns however it ends into an exit status."""

import errno
import gc
import io
import os
import sys
import traceback
from argparse import Namespace
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from importlib import import_module

from paritop_tui.cli import status
from paritop_tui.cli.arguments import parse
from paritop_tui.cli.fast_import import fast_imports
from paritop_tui.formatting.text import printable

_CANNOT_WRITE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EBADF)


def main(argv: Sequence[str] | None = None) -> int:
    if sys.stdout is None:
        print("paritop: its standard output is closed. Send it to a file, or to the null device", file=sys.stderr)
        return status.USAGE
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # Windows would encode a pipe or a file in its ANSI code page, which has no ✓ and few of the world's names.
            is_ansi = stream.encoding != "utf-8" and "PYTHONIOENCODING" not in os.environ and _is_windows()
            stream.reconfigure(encoding="utf-8" if is_ansi else None, errors="backslashreplace")
    try:
        try:
            return _run(sys.argv[1:] if argv is None else argv)
        finally:
            sys.stdout.flush()
            gc.freeze()  # Nothing is worth collecting on the way out.
    except KeyboardInterrupt:
        return status.INTERRUPTED
    except BrokenPipeError:
        return _reader_has_left()
    except SystemExit:
        raise
    except BaseException as problem:  # Python would exit with 1, which scripts read as a failed check
        if isinstance(problem, OSError) and problem.filename is None:
            if problem.errno in _CANNOT_WRITE:
                return _output_is_lost(problem)
            if problem.errno == errno.EINVAL and _is_windows() and not _can_write():
                return _reader_has_left()
        with suppress(OSError):
            print(printable(traceback.format_exc(), lines=True), end="", file=sys.stderr)
            print("paritop: stopped by the unexpected error above, which is no verdict on any model", file=sys.stderr)
        return status.INTERNAL


def _is_windows() -> bool:
    from paritop.core import system  # `--help` imports nothing of the engine.

    return system.NAME == system.WINDOWS


def _can_write() -> bool:
    """Whether stdout can still be written to. Windows reports a closed pipe as an invalid argument, like much else."""
    try:
        os.write(sys.stdout.fileno(), b"\n")
    except OSError:
        return False
    return True


def _reader_has_left() -> int:
    from paritop_tui.cli.shutdown import discard_output

    discard_output()
    return status.CLOSED_PIPE


def _output_is_lost(problem: OSError) -> int:
    from paritop_tui.cli.shutdown import discard_output

    with suppress(OSError):
        message = f"paritop: its output cannot be written: {problem.strerror}. Free some space, or send it elsewhere"
        print(message, file=sys.stderr, flush=True)
    discard_output()
    return status.UNPROVEN


def _run(argv: Sequence[str]) -> int:
    name, args = parse(argv)

    # Imported only now, so that --help and a mistyped flag wait for neither NumPy nor Textual.
    from paritop_tui.cli.shutdown import run_until_stopped

    return run_until_stopped(_command(name, args))


async def _command(name: str, args: Namespace) -> int:
    from paritop.errors import ParitopError, UsageError
    from paritop.frontend import reuse_freed

    reuse_freed()
    try:
        async with AsyncExitStack() as stack:
            if paths := list(filter(None, map(vars(args).get, ("path", "source", "converted")))):
                from paritop.frontend import head_start  # The dashboard paints before it imports this.

                await stack.enter_async_context(head_start(paths))
            with fast_imports():
                command = import_module(f"paritop_tui.cli.commands.{name.replace('-', '_')}")
            exit_status: int = await command.run(args)
            return exit_status
    except ParitopError as error:
        print(f"paritop: {printable(error.message)}", file=sys.stderr)
        if error.detail:
            print(printable(error.detail, lines=True), file=sys.stderr)
        return status.USAGE if isinstance(error, UsageError) else status.UNPROVEN
