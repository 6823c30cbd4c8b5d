"""Importing a large part of the program."""

import gc
import os
from importlib import import_module
from types import ModuleType

_THREADS = "OPENBLAS_NUM_THREADS"
"""NumPy's own would spin on the cores that the workers need. Users' converters must not inherit the setting."""


def fast_import(name: str) -> ModuleType:
    """What it defines lives for ever, so the collector neither runs meanwhile nor looks at it afterwards."""
    before = os.environ.get(_THREADS)
    os.environ[_THREADS] = "1"
    gc.disable()
    try:
        return import_module(name)
    finally:
        gc.freeze()
        gc.enable()
        del os.environ[_THREADS]
        if before is not None:
            os.environ[_THREADS] = before
