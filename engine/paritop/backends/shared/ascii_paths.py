"""Paths for the runtimes that open files in the ANSI code page on Windows, and so miss any with an accent."""

from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path


@contextmanager
def ascii_path(path: Path) -> Iterator[str]:
    """An ASCII path to a snapshot's file, valid within the block.

    It changes into the file's folder if need be, since only the folders above the file have the user's names.
    """
    if str(path).isascii():
        yield str(path)
    else:
        with chdir(path.parent):
            yield path.name
