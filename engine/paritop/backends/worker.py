"""A host worker: serves one runtime on its standard input and output, in the protocol of `core.wire`."""

import importlib
import sys
import time
from collections.abc import Callable
from pathlib import Path

from paritop.core import requests, wire
from paritop.core.backend import (
    Backend,
    ExampleBackend,
    ExposingInspector,
    ExtractingInspector,
    LoadedModel,
    ModelInspector,
    Resettable,
)
from paritop.core.requests import from_text, tensor_group, to_text
from paritop.core.runtime_options import RuntimeOptions
from paritop.core.system import die_with_parent, lower_priority, widen_pipe
from paritop.core.wire import Message, MessageKind
from paritop.errors import ModelError, UnavailableError


class BackendServer:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._loaded: LoadedModel | None = None
        self._loaded_by: list[str] = []
        self._inspectors: dict[tuple[str, str, str], ModelInspector] = {}

    def answer(self, request: Message) -> Message:
        try:
            match request.kind:
                case MessageKind.DESCRIBE:
                    return Message(MessageKind.OK, [to_text(self.backend.describe(Path(request.texts[0])))])
                case MessageKind.EXAMPLE if isinstance(self.backend, ExampleBackend):
                    return Message(MessageKind.OK, [], self.backend.example(Path(request.texts[0])))
                case MessageKind.INSPECT:
                    return self._inspect(request)
                case MessageKind.LOAD:
                    return self._load(request)
                case _:
                    return self._run(request)
        except UnavailableError as problem:
            return Message(MessageKind.ERROR, [problem.message, wire.UNAVAILABLE])

    def _load(self, request: Message) -> Message:
        if request.texts == self._loaded_by and isinstance(self._loaded, Resettable):
            self._loaded.reset()
        else:
            path, *options = request.texts
            self._loaded, self._loaded_by = None, request.texts  # Never hold two models in memory.
            chosen = from_text(options[0], RuntimeOptions) if options else RuntimeOptions()
            self._loaded = self.backend.load(Path(path), chosen)
        return Message(MessageKind.OK, self._loaded.notes)

    def _run(self, request: Message) -> Message:
        if self._loaded is None:
            raise ValueError("no model is loaded")
        signature, *names = request.texts
        started = time.perf_counter_ns()
        loaded_by, self._loaded_by = self._loaded_by, []  # A reset does not mend what a failed run leaves behind.
        outputs = self._loaded.run(signature, request.tensors, names)
        self._loaded_by = loaded_by
        return Message(MessageKind.OK, [str(time.perf_counter_ns() - started)], dict(zip(names, outputs, strict=True)))

    def _inspect(self, message: Message) -> Message:
        request = from_text(message.texts[0], requests.Inspect)
        key = request.path, request.signature, to_text(request.options)
        if key not in self._inspectors:
            self._inspectors = dict([*self._inspectors.items()][-1:])  # Both sides of one pair, and no more.
            self._inspectors[key] = self.backend.inspect(Path(request.path), request.signature, request.options)
        inspector, tensors = self._inspectors[key], tensor_group(message, 0)
        match request.question:
            case requests.GetGraph():
                return Message(MessageKind.OK, [to_text(inspector.graph())])
            case requests.GetWeights(operator):
                return Message(MessageKind.OK, [], inspector.weights(operator))
            case requests.Compute(names):
                overrides, kernels = tensor_group(message, 1), tensor_group(message, 2)
                return Message(MessageKind.OK, [], inspector.compute(tensors, overrides, names, kernels))
            case requests.Expose(names, new_file) if isinstance(inspector, ExposingInspector):
                inputs, positions, given = inspector.expose(tensors, names, Path(new_file))
                return Message(MessageKind.OK, [to_text(requests.Exposed(inputs, positions))], given)
            case requests.Extract(operators, folder) if isinstance(inspector, ExtractingInspector):
                written = requests.Extracted(*inspector.extract(operators, tensors, Path(folder)))
                return Message(MessageKind.OK, [to_text(written)])
        raise UnavailableError("this runtime cannot write a part of a model")


def _start(runtime: str, module: str) -> tuple[str, Callable[[Message], Message]]:
    try:
        server = BackendServer(importlib.import_module(module).BACKEND)
    except ModelError:
        raise
    except Exception as problem:
        raise RuntimeError(f"{runtime} cannot start ({problem}). Install paritop again") from None
    return server.backend.version, server.answer


if __name__ == "__main__":
    runtime_name, backend_module, parent, *flags = sys.argv[1:]
    die_with_parent(int(parent))
    if "background" in flags:
        lower_priority()
    widen_pipe(0)
    widen_pipe(1)
    wire.serve(lambda: _start(runtime_name, backend_module))
