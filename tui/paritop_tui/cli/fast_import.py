"""Speeds up the import of a large part of the program."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

_THREADS = "OPENBLAS_NUM_THREADS"
"""The variable that limits NumPy's threads during the import. They would spin on the cores that the workers need.

Users' converters must not inherit the setting.
"""


@contextmanager
def fast_imports() -> Iterator[None]:
    """What the block imports lives for ever, so the collector neither runs meanwhile nor looks at it afterwards."""
    before = os.environ.get(_THREADS)
    os.environ[_THREADS] = "1"
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        del os.environ[_THREADS]
        if before is not None:
            os.environ[_THREADS] = before
