"""Paths for the runtimes that open files in the ANSI code page on Windows, and so miss any with an accent."""

from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path


@contextmanager
def ascii_path(path: Path) -> Iterator[str]:
    """A name for a snapshot's file that holds within the block. Only the folders above it are the user's to name."""
    if str(path).isascii():
        yield str(path)
    else:
        with chdir(path.parent):
            yield path.name
