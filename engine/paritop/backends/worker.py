"""A host worker: serves one runtime on its standard input and output, in the protocol of `core.wire`."""

import gc
import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np

from paritop.backends.model_server import ModelServer
from paritop.core import memory, requests, system, wire
from paritop.core.backend import (
    Backend,
    ExampleBackend,
    ExposingInspector,
    ExtractingInspector,
    ModelInspector,
    ResumingInspector,
)
from paritop.core.reductions.kernel_parts import reduced
from paritop.core.reductions.sketch import sketches_of
from paritop.core.requests import from_text, tensor_group, to_text
from paritop.core.tensors import Tensors, within
from paritop.core.wire import Message, MessageKind
from paritop.errors import SEE_DOCTOR, ModelError, UnavailableError


class BackendServer(ModelServer):
    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self.backend = backend
        self._inspectors: dict[tuple[str, str, str], ModelInspector] = {}
        self._graphs: WeakKeyDictionary[ModelInspector, str] = WeakKeyDictionary()
        self._kept_kernels: Tensors = {}
        """By their labels. See `requests.Compute`."""

    def _release(self) -> None:
        super()._release()
        self._inspectors, self._kept_kernels = {}, {}
        gc.collect()
        memory.return_freed()

    def _answer(self, request: Message) -> Message:
        match request.kind:
            case MessageKind.DESCRIBE:
                return Message(MessageKind.OK, [to_text(self.backend.describe(Path(request.texts[0])))])
            case MessageKind.EXAMPLE if isinstance(self.backend, ExampleBackend):
                return Message(MessageKind.OK, [], self.backend.example(Path(request.texts[0])))
            case MessageKind.INSPECT:
                return self._inspect(request)
            case _:
                return super()._answer(request)

    def _inspect(self, message: Message) -> Message:
        request = from_text(message.texts[0], requests.Inspect)
        key = request.path, request.signature, to_text(request.options)
        if key not in self._inspectors:
            self._inspectors = dict([*self._inspectors.items()][-1:])  # Both sides of one pair, and no more.
            self._inspectors[key] = self.backend.inspect(Path(request.path), request.signature, request.options)
        inspector, tensors = self._inspectors[key], tensor_group(message, 0)
        match request.question:
            case requests.GetGraph():
                self._graphs[inspector] = self._graphs.get(inspector) or to_text(inspector.graph())
                return Message(MessageKind.OK, [self._graphs[inspector]])
            case requests.GetWeights(operator, part):
                return Message(MessageKind.OK, [], requests.memory_order(reduced(inspector.weights(operator), part)))
            case requests.Sketch() as question:
                return _sketched(inspector, tensors, question)
            case requests.Compute(names) as question:
                overrides, kernels = tensor_group(message, 1), self._kernels(question, tensor_group(message, 2))
                return Message(MessageKind.OK, [], inspector.compute(tensors, overrides, names, kernels))
            case requests.Expose(names, new_file) if isinstance(inspector, ExposingInspector):
                inputs, positions, given = inspector.expose(tensors, names, Path(new_file))
                return Message(MessageKind.OK, [to_text(requests.Exposed(inputs, positions))], given)
            case requests.Extract(operators, folder) if isinstance(inspector, ExtractingInspector):
                written = requests.Extracted(*inspector.extract(operators, tensors, Path(folder)))
                return Message(MessageKind.OK, [to_text(written)])
        raise UnavailableError("this runtime cannot write a part of a model")

    def _kernels(self, question: requests.Compute, sent: Tensors) -> Tensors:
        if question.drops_kept_kernels:
            self._kept_kernels.clear()
        kernels, labels = requests.from_memory_order(sent), question.kernel_labels
        self._kept_kernels |= {labels[op]: kernel for op, kernel in kernels.items() if op in labels}
        return kernels | {op: self._kept_kernels[label] for op, label in labels.items()}


def _sketched(inspector: ModelInspector, inputs: Tensors, question: requests.Sketch) -> Message:
    """Large tensors are reduced here, and never leave this process."""
    if question.is_stretch and isinstance(inspector, ResumingInspector):
        tensors = inspector.advance(inputs, question.names)
    else:
        tensors = inspector.compute(inputs, {}, question.names)
    sketches, small = sketches_of(tensors, set(question.wanted)), within(tensors, question.room)
    found = {
        name: requests.Sketched(each.shape, tensors[name].nbytes, [*each.views]) for name, each in sketches.items()
    }
    views = {name: np.stack([*each.views.values()]) for name, each in sketches.items()}
    return Message(MessageKind.OK, [to_text(found)], requests.grouped(views, small))


def _start(runtime: str, module: str) -> tuple[str, Callable[[Message], Message]]:
    try:
        server = BackendServer(importlib.import_module(module).BACKEND)
    except ModelError:
        raise
    except Exception as problem:
        step = SEE_DOCTOR
        if system.NAME == system.WINDOWS and type(problem) in (ImportError, OSError):  # A DLL did not load.
            step = f"It may need the Visual C++ runtime: run `{system.INSTALL_VISUAL_CPP}`"
        raise RuntimeError(f"{runtime} cannot start ({problem}). {step}") from None
    return server.backend.version, server.answer


if __name__ == "__main__":
    runtime_name, backend_module, parent, *flags = sys.argv[1:]
    system.die_with_parent(int(parent))
    system.bind_descendants()
    if "background" in flags:
        system.lower_priority()
    memory.reuse_freed()
    system.widen_pipe(0)
    system.widen_pipe(1)
    wire.serve(lambda: _start(runtime_name, backend_module))
