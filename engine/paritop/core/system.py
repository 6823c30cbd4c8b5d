"""The few calls that only Linux has, each with a portable way beside it."""

from __future__ import annotations  # Users' own interpreters load this file too.

import ctypes
import os
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path

_PR_SET_PDEATHSIG = 1


def die_with_parent(parent: int) -> None:
    """End this process when `parent` ends, however it ends and whatever this process is doing."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != parent:
            os._exit(1)
        return

    def follow() -> None:
        try:
            import psutil
        except ImportError:
            return  # The end of its input still ends it, unless it hangs.
        try:
            psutil.Process(parent).wait()
        finally:
            os._exit(1)

    threading.Thread(target=follow, daemon=True).start()


def is_halted(child: int) -> bool:
    """Whether a child process has ended or was stopped by a signal. False where that cannot be asked cheaply."""
    if sys.platform != "linux":
        return False
    try:
        return os.waitid(os.P_PID, child, os.WEXITED | os.WSTOPPED | os.WNOHANG | os.WNOWAIT) is not None
    except ChildProcessError:
        return True


def open_for_writing(path: Path) -> bool | None:
    """Whether any process on this machine has the file open for writing, or None if that cannot be known.

    Linux grants a read lease only while nobody does.
    """
    if sys.platform != "linux":
        return None
    import fcntl

    try:
        with path.open("rb") as file:
            # A writer that arrives during the lease signals its holder, and the default SIGIO would be fatal.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except BlockingIOError:
        return True if _is_local(path) else None
    except OSError:
        return None
    return False


def _is_local(path: Path) -> bool:
    """Network file systems refuse leases for reasons of their own."""
    import psutil

    real = path.resolve()
    mounts = [mount for mount in psutil.disk_partitions(all=True) if real.is_relative_to(mount.mountpoint)]
    nearest = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
    return nearest is not None and not nearest.fstype.startswith(("nfs", "cifs", "smb"))


def widen_pipe(descriptor: int) -> None:
    """Let a tensor pass in a few writes and not in hundreds. Elsewhere a pipe keeps its size."""
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, 1 << 20)


def lower_priority() -> None:
    if sys.platform == "win32":
        import psutil

        psutil.Process().nice(psutil.BELOW_NORMAL_PRIORITY_CLASS)
    else:
        os.nice(10)


def cpu_count() -> int:
    """The processors that this process may use."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
