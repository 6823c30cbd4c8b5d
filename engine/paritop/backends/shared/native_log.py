"""Reading what a native library prints, where its API tells less."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_STDERR = 2


@contextmanager
def capturing_stderr(receive: Callable[[bytes], object]) -> Iterator[None]:
    """Hand `receive` what the process printed meanwhile, even after an error."""
    with tempfile.TemporaryFile() as file:
        saved = os.dup(_STDERR)
        os.dup2(file.fileno(), _STDERR)
        try:
            yield
        finally:
            os.dup2(saved, _STDERR)
            os.close(saved)
            file.seek(0)
            receive(file.read())
