"""A host worker: serves one runtime on its standard input and output, in the protocol of `core.wire`."""

import gc
import importlib
import sys
from collections.abc import Callable
from pathlib import Path

from paritop.backends.inspection_server import InspectionServer
from paritop.backends.model_server import ModelServer
from paritop.backends.weight_sampling import sample_weights
from paritop.core import memory, system, wire
from paritop.core.backend import Backend, ExampleBackend, GpuTestingBackend, NoiseFixingBackend
from paritop.core.requests import to_text
from paritop.core.wire import Message, MessageKind
from paritop.errors import SEE_DOCTOR, ModelError


class BackendServer(ModelServer):
    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self.backend, self._inspection = backend, InspectionServer(backend)

    def _release(self) -> None:
        super()._release()
        self._inspection = InspectionServer(self.backend)
        gc.collect()
        memory.return_freed()

    def _answer(self, request: Message) -> Message:
        match request.kind:
            case MessageKind.DESCRIBE if request.texts[1:]:  # A signature, whose weights are asked for.
                sample = sample_weights(self.backend, Path(request.texts[0]), request.texts[1])
                return Message(MessageKind.OK, [], vars(sample))
            case MessageKind.DESCRIBE:
                return Message(MessageKind.OK, [to_text(self.backend.describe(Path(request.texts[0])))])
            case MessageKind.EXAMPLE if isinstance(self.backend, ExampleBackend):
                return Message(MessageKind.OK, [], self.backend.example(Path(request.texts[0])))
            case MessageKind.FIX_NOISE if isinstance(self.backend, NoiseFixingBackend):
                self.backend.fix_noise(*map(Path, request.texts))
                return Message(MessageKind.OK)
            case MessageKind.ADAPTER if isinstance(self.backend, GpuTestingBackend):
                return Message(MessageKind.OK, self.backend.test_gpu(request.texts[0] == "fp16").to_texts())
            case MessageKind.INSPECT:
                return self._inspection.answer(request)
            case _:
                return super()._answer(request)


def _start(runtime: str, module: str) -> tuple[str, Callable[[Message], Message]]:
    gc.disable()  # An import makes little garbage, and looking for it takes a fifth of torch's start.
    try:
        server = BackendServer(importlib.import_module(module).BACKEND)
    except ModelError:
        raise
    except Exception as problem:
        step = SEE_DOCTOR
        if system.NAME == system.WINDOWS and type(problem) in (ImportError, OSError):  # A DLL did not load.
            step = f"It may need the Visual C++ runtime: run `{system.INSTALL_VISUAL_CPP}`"
        raise RuntimeError(f"{runtime} cannot start ({problem}). {step}") from None
    gc.freeze()
    gc.enable()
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
