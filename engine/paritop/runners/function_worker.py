"""Serves a user's Python function in the protocol of `core.wire`.

It runs in the user's own interpreter, which has NumPy but not paritop, and may be as old as Python 3.9.

    LOAD [file, function]            -> OK
    RUN  ["call"], inputs            -> OK, outputs
    RUN  ["score", rows], inputs     -> OK, logits            for a decoder: those of its last tokens
    RUN  ["start", seed]             -> OK                    for a generator of inputs
    RUN  ["next"]                    -> OK ["more"], inputs   or OK [] at its end
"""

from __future__ import annotations

import importlib.util
import inspect
import platform
import sys
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np


def _load(path: Path, name: str) -> Any:
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _array(value: Any) -> Any:
    if hasattr(value, "detach"):
        value = value.detach().cpu()
    array = np.asarray(value)
    if array.dtype.kind not in "fiubc":
        raise TypeError(f"it gave {type(value).__name__}, where an array of numbers is needed")
    return array


def _named(value: Any, prefix: str) -> dict[str, Any]:
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        return {str(name): _array(item) for name, item in value.items()}
    items = value if isinstance(value, (tuple, list)) else [value]
    return {f"{prefix}{index}": _array(item) for index, item in enumerate(items)}


def _logits(value: Any, rows: int) -> Any:
    """The last `rows` logits of what a decoder function returned. Anything else, such as a cache, is ignored."""
    value = getattr(value, "logits", value)
    if isinstance(value, Mapping):
        value = [item for name, item in value.items() if "logits" in str(name)] or list(value.values())
    if isinstance(value, (tuple, list)) and value:
        value = next((item for item in value if getattr(item, "ndim", 0) == 3), value[0])
    value = value[:, -rows:] if getattr(value, "ndim", 0) == 3 else value
    logits = _array(value.float() if hasattr(value, "detach") else value).astype(np.float32)
    if not (logits.view(np.uint32) & 0xFFFF).any() and np.unique(logits % 1).size > 32:
        raise TypeError("it computes in bfloat16, which rounds more than a conversion may. Load the model in float32")
    return logits


class Server:
    def __init__(self, wire: Any) -> None:
        self._wire = wire
        self._function: Any = None
        self._samples: Any = None

    def answer(self, request: Any) -> Any:
        try:
            return self._wire.Message(self._wire.MessageKind.OK, *self._do(request))
        except (Exception, SystemExit) as problem:
            traceback.print_exc()
            return self._wire.Message(self._wire.MessageKind.ERROR, [f"{type(problem).__name__}: {problem}"])

    def _do(self, request: Any) -> tuple[list[str], dict[str, Any]]:
        what, *details = request.texts
        if request.kind == self._wire.MessageKind.LOAD:
            sys.path.insert(0, str(Path(what).parent))
            self._function = getattr(_load(Path(what), "paritop_user_code"), details[0])
            return [], {}
        parameters = inspect.signature(self._function).parameters
        if what in ("call", "score"):
            inputs = {name: array.copy() for name, array in request.tensors.items()}
            by_name = all(name in parameters for name in inputs)
            value = self._function(**inputs) if by_name else self._function(*inputs.values())
            return [], _named(value, "output_") if what == "call" else {"logits": _logits(value, int(details[0]))}
        if what == "start":
            self._samples = iter(self._function(seed=int(details[0])) if "seed" in parameters else self._function())
            return [], {}
        sample = next(self._samples, None)
        return ([], {}) if sample is None else (["more"], _named(sample, "#"))


if __name__ == "__main__":
    package = Path(__file__).parent.parent
    sys.path[:] = [entry for entry in sys.path if entry != str(Path(__file__).resolve().parent)]
    system = _load(package / "core/system.py", "paritop_system")
    system.die_with_parent(int(sys.argv[1]))
    system.bind_descendants()
    protocol = _load(package / "core/wire.py", "paritop_wire")
    protocol.serve(lambda: (platform.python_version(), Server(protocol).answer))
