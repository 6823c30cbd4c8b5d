"""A host worker: serves one runtime on its standard input and output, in the protocol of `core.wire`."""

import importlib
import json
import sys
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from paritop.core import wire
from paritop.core.runtime_options import RuntimeOptions
from paritop.core.system import die_with_parent, lower_priority, widen_pipe
from paritop.core.wire import Message, MessageKind
from paritop.errors import UnavailableError


class BackendServer:
    def __init__(self, runtime: str) -> None:
        self.backend = importlib.import_module(f"paritop.backends.{runtime}.backend").BACKEND
        self._loaded: Any = None
        self._request: list[str] = []
        self._inspectors: dict[tuple[str, ...], Any] = {}

    def answer(self, request: Message) -> Message:
        try:
            return self._do(request)
        except UnavailableError as problem:
            return Message(MessageKind.ERROR, [problem.message, wire.UNAVAILABLE])

    def _do(self, request: Message) -> Message:
        subject, *details = request.texts
        if request.kind is MessageKind.DESCRIBE:
            return Message(MessageKind.OK, [json.dumps(asdict(self.backend.describe(Path(subject))))])
        if request.kind is MessageKind.INSPECT:
            return self._inspect(request)
        if request.kind is MessageKind.LOAD:
            if request.texts == self._request and hasattr(self._loaded, "reset"):
                self._loaded.reset()
            else:
                self._loaded, self._request = None, request.texts  # Never hold two models in memory.
                options = RuntimeOptions(**json.loads(details[0])) if details else RuntimeOptions()
                self._loaded = self.backend.load(Path(subject), options)
            return Message(MessageKind.OK, self._loaded.notes)
        started = time.perf_counter_ns()
        outputs = self._loaded.run(subject, request.tensors, details)
        return Message(
            MessageKind.OK, [str(time.perf_counter_ns() - started)], dict(zip(details, outputs, strict=True))
        )

    def _inspect(self, request: Message) -> Message:
        path, signature, options, what, *names = request.texts
        key = path, signature, options
        if key not in self._inspectors:
            self._inspectors = dict([*self._inspectors.items()][-1:])  # Both sides of one pair, and no more.
            self._inspectors[key] = self.backend.inspect(
                Path(path), signature, RuntimeOptions(**json.loads(options or "{}"))
            )
        inspector = self._inspectors[key]
        if what == "graph":
            return Message(MessageKind.OK, [json.dumps(asdict(inspector.graph()))])
        if what == "extract":
            return Message(MessageKind.OK, [json.dumps(inspector.extract(names[1:], request.tensors, Path(names[0])))])
        if what == "expose":
            *wiring, given = inspector.expose(request.tensors, names[1:], Path(names[0]))
            return Message(MessageKind.OK, [json.dumps(wiring)], given)
        if what == "weights":
            return Message(MessageKind.OK, [], inspector.weights(names[0]))
        overrides = {name[1:]: array for name, array in request.tensors.items() if name.startswith("=")}
        inputs = {name: array for name, array in request.tensors.items() if not name.startswith("=")}
        return Message(MessageKind.OK, [], inspector.probe(inputs, overrides, names))


def _start(runtime: str) -> tuple[str, Callable[[Message], Message]]:
    try:
        server = BackendServer(runtime)
    except Exception as problem:
        raise RuntimeError(f"{runtime} cannot start ({problem}). Install paritop again") from None
    return server.backend.version, server.answer


if __name__ == "__main__":
    die_with_parent(int(sys.argv[2]))
    if "background" in sys.argv[3:]:
        lower_priority()
    widen_pipe(0)
    widen_pipe(1)
    wire.serve(lambda: _start(sys.argv[1]))
