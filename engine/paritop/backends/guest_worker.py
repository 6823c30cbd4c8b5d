"""A worker in the user's own interpreter, which has a runtime but not paritop. It only loads and runs models."""

from __future__ import annotations

import importlib
import sys
import types
from pathlib import Path
from typing import Any

_OLDEST_PYTHON = (3, 11)


def _start(title: str, module: str) -> tuple[str, Any]:
    if sys.version_info < _OLDEST_PYTHON:
        raise RuntimeError(f"{sys.executable} is older than Python 3.11. Correct `python` of its [[target]]")
    try:
        loader = importlib.import_module(module).BACKEND
    except Exception as problem:
        step = "Install it there, or correct `python` of its [[target]]"
        raise RuntimeError(f"{title} cannot start in {sys.executable} ({problem}). {step}") from None
    return loader.version, importlib.import_module("paritop.backends.model_server").ModelServer(loader).answer


if __name__ == "__main__":
    # This folder has packages with the runtimes' own names, and paritop's site-packages are for another Python.
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != Path(__file__).resolve().parent]
    package = sys.modules["paritop"] = types.ModuleType("paritop")
    package.__path__ = [str(Path(__file__).parent.parent)]
    runtime_title, backend_module, parent = sys.argv[1:]
    importlib.import_module("paritop.core.system").die_with_parent(int(parent))
    importlib.import_module("paritop.core.wire").serve(lambda: _start(runtime_title, backend_module))
