"""Serves `standalone` in the user's own interpreter, which has torch but not paritop.

RUN [method, path, details as JSON], tensors -> OK [its answer as JSON], tensors
"""

from __future__ import annotations

import importlib
import json
import sys
import types
from pathlib import Path
from typing import Any


def _start(wire: Any) -> tuple[str, Any]:
    module = importlib.import_module("paritop.backends.pytorch.standalone.service")
    service = module.TorchService()

    def answer(request: Any) -> Any:
        method, path, details = request.texts
        value, tensors = service.answer(method, path, json.loads(details), request.tensors)
        return wire.Message(wire.MessageKind.OK, [json.dumps(value)], tensors)

    return module.torch.__version__, answer


if __name__ == "__main__":
    sys.path[0] = str(Path.cwd())  # The user's own classes and operators may be there.
    package = sys.modules["paritop"] = types.ModuleType("paritop")  # Its real start imports what is not installed.
    package.__path__ = [str(Path(__file__).parents[2])]
    importlib.import_module("paritop.core.system").die_with_parent(int(sys.argv[1]))
    protocol = importlib.import_module("paritop.core.wire")
    protocol.serve(lambda: _start(protocol))
