"""Users' paths and globs, and telling whether a file has changed."""

import errno
import glob
import os
import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from pathlib import Path
from stat import S_ISREG
from typing import NamedTuple

from blake3 import blake3

_SKIPPED_FOLDERS = {
    "node_modules",
    "__pycache__",
    "site-packages",
    "__MACOSX",
    "lost+found",
    "System Volume Information",
}


class FileStamp(NamedTuple):
    """A stamp that changes whenever the file may have. Only a hash tells whether it did."""

    size: int
    modified: int
    changed: int
    inode: int


def stamp(path: Path) -> FileStamp | None:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    if not S_ISREG(status.st_mode):
        return None
    return FileStamp(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


def require_regular(path: Path) -> None:
    """Reject a path that is not a regular file. Opening a named pipe or a device would block for ever."""
    if not S_ISREG(path.stat().st_mode):
        raise OSError(errno.EINVAL, "it is a pipe, a device or a folder, and not a file", str(path))


def is_skipped(name: str) -> bool:
    return name.startswith(".") or name in _SKIPPED_FOLDERS


def natural_order(name: object) -> list[str | int]:
    """A sorting key that puts input_2 before input_10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", str(name)))]


def expand_glob(folder: Path, pattern: str) -> list[str]:
    """What a path or a glob from paritop.toml names. A name that exists is never read as a glob."""
    pattern = pattern.replace("\\", "/")
    found = [pattern] if os.path.lexists(folder / pattern) else glob.glob(pattern, root_dir=folder, recursive=True)  # noqa: PTH207
    return sorted((tidy_name(folder, name) for name in found), key=natural_order)


def matches_any(name: str, patterns: Iterable[str]) -> bool:
    """Whether a path, as results give it, is one that a user typed or fits one of these globs."""
    typed = (pattern.replace("\\", "/").removeprefix("./") for pattern in patterns)
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in typed)


def tidy_name(folder: Path, name: str) -> str:
    path = Path(os.path.normpath(name.replace("\\", "/")))
    return (path.relative_to(folder) if path.is_relative_to(folder) else path).as_posix()


StampedFiles = tuple[tuple[Path, FileStamp | None], ...]


def copy_hashed(original: Path, copy: Path) -> str:
    """Copy a file, and return the hash of the very bytes that were copied."""
    require_regular(original)
    digest, chunk = blake3(), memoryview(bytearray(1 << 20))  # It stays in the processor's cache for all three steps.
    copy.parent.mkdir(parents=True, exist_ok=True)
    with original.open("rb") as reader, copy.open("wb") as writer, ThreadPoolExecutor(1) as hasher:
        while size := reader.readinto(chunk):
            hashed = hasher.submit(digest.update, chunk[:size])
            writer.write(chunk[:size])
            hashed.result()
    return digest.hexdigest()
