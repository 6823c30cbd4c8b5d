"""The calls that differ between operating systems."""

from __future__ import annotations  # Users' own interpreters load this file too.

import ctypes
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

LINUX, MACOS, WINDOWS = "linux", "darwin", "win32"
NAME: str = sys.platform
"""Every branch on the operating system reads this, as `system.NAME`, so that a test can take it on another."""
INSTALL_VISUAL_CPP = "winget install Microsoft.VCRedist.2015+.x64"

_PR_SET_PDEATHSIG = 1
_PARENT_POLL_SECONDS = 0.2
_SYNCHRONIZE, _FOREVER = 0x00100000, 0xFFFFFFFF
_EXTENDED_LIMITS, _KILL_ON_JOB_CLOSE = 9, 0x2000


def die_with_parent(parent: int) -> None:
    """End this process when `parent` ends, however that ends."""
    if NAME == LINUX:
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != parent:
            os._exit(1)
        return

    def follow() -> None:
        if NAME == WINDOWS:
            kernel = _kernel32()
            kernel.WaitForSingleObject(ctypes.c_void_p(kernel.OpenProcess(_SYNCHRONIZE, False, parent)), _FOREVER)
        else:
            while os.getppid() == parent:
                time.sleep(_PARENT_POLL_SECONDS)
        os._exit(1)

    threading.Thread(target=follow, daemon=True).start()


def bind_descendants() -> None:
    """On Windows, have all that this process starts end with it. It has no process groups that could be killed."""
    if NAME == WINDOWS:
        kernel = _kernel32()
        job = ctypes.c_void_p(kernel.CreateJobObjectW(None, None))
        limits = (ctypes.c_uint32 * 36)()  # JOBOBJECT_EXTENDED_LIMIT_INFORMATION, whose flags follow two 64-bit times.
        limits[4] = _KILL_ON_JOB_CLOSE
        kernel.SetInformationJobObject(job, _EXTENDED_LIMITS, limits, ctypes.sizeof(limits))
        kernel.AssignProcessToJobObject(job, ctypes.c_void_p(kernel.GetCurrentProcess()))


def _kernel32() -> Any:
    kernel = ctypes.WinDLL("kernel32")  # type: ignore[attr-defined]
    for function in (kernel.OpenProcess, kernel.CreateJobObjectW, kernel.GetCurrentProcess):
        function.restype = ctypes.c_void_p
    return kernel


def is_halted(child: int) -> bool:
    """Whether a child process has ended or was stopped by a signal. False where that cannot be asked cheaply."""
    if NAME != LINUX:
        return False
    try:
        return os.waitid(os.P_PID, child, os.WEXITED | os.WSTOPPED | os.WNOHANG | os.WNOWAIT) is not None
    except ChildProcessError:
        return True


def open_for_writing(path: Path) -> bool | None:
    """Whether any process on this machine has the file open for writing, or None if that cannot be known.

    Linux grants a read lease only while nobody does.
    """
    if NAME != LINUX:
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
    """Whether the path is on a local file system. Network file systems refuse leases for reasons of their own."""
    import psutil

    real = path.resolve()
    mounts = [mount for mount in psutil.disk_partitions(all=True) if real.is_relative_to(mount.mountpoint)]
    nearest = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
    return nearest is not None and not nearest.fstype.startswith(("nfs", "cifs", "smb"))


def widen_pipe(descriptor: int) -> None:
    """On Linux, enlarge a pipe's buffer, so that a tensor passes in a few writes and not in hundreds."""
    if NAME == LINUX:
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, 1 << 20)


def lower_priority() -> None:
    if NAME == WINDOWS:
        import psutil

        psutil.Process().nice(psutil.BELOW_NORMAL_PRIORITY_CLASS)  # type: ignore[attr-defined]
    else:
        os.nice(10)


def cpu_count() -> int:
    """The processors that this process may use."""
    return len(os.sched_getaffinity(0)) if NAME == LINUX else os.cpu_count() or 1
