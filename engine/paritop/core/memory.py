"""How much memory there is, and having the C library reuse what large tensors leave behind."""

import ctypes
from contextlib import suppress
from pathlib import Path

from paritop.core import system

_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8
_RETAINED_BYTES = 256 << 20
_CONTAINER_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))


def total_bytes() -> int:
    """The memory of this machine, or the limit of paritop's container if that is lower."""
    import psutil

    limits = [psutil.virtual_memory().total]
    for file in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(file.read_bytes()))
    return int(min(limits))


def reuse_freed() -> None:
    """Have glibc keep freed memory for reuse.

    By default it returns each large block at once, and filling a fresh one costs more than most arithmetic on it.
    """
    for option, value in ((_MMAP_MAX, 0), (_ARENA_MAX, 1), (_TRIM_THRESHOLD, _RETAINED_BYTES)):
        _call("mallopt", option, value)


def return_freed() -> None:
    _call("malloc_trim", 0)


def _call(function: str, *arguments: int) -> None:
    if system.NAME == system.LINUX:
        with suppress(AttributeError):  # It is not glibc.
            getattr(ctypes.CDLL(None), function)(*arguments)
