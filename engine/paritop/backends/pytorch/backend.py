"""Exported programs on PyTorch."""

from pathlib import Path

import msgspec

from paritop.backends.pytorch.connection import connect
from paritop.backends.shared import fingerprints
from paritop.backends.shared.aten import model_info
from paritop.backends.shared.aten.inspector import AtenInspector
from paritop.backends.shared.aten.program import AtenCall, AtenProgram, AtenTensor
from paritop.backends.shared.tensors import require_known
from paritop.core.backend import Backend
from paritop.core.model import ModelInfo
from paritop.core.origin import code_origin
from paritop.core.runtime_options import RuntimeOptions
from paritop.core.tensors import Array, Tensors, TensorSpec

_TORCH = connect()


def _program(path: Path, inspectable: bool) -> AtenProgram:
    outline, _ = _TORCH.ask("outline", path, inspectable, {})
    origins = [code_origin(*call.pop("module")) for call in outline["calls"]]
    return AtenProgram(
        calls=tuple(
            AtenCall(**{**call, "outputs": tuple(call["outputs"])}, origin=origin)
            for call, origin in zip(outline["calls"], origins, strict=True)
        ),
        tensors=msgspec.convert(outline["tensors"], dict[str, AtenTensor]),
        inputs=msgspec.convert(outline["inputs"], tuple[TensorSpec, ...]),
        outputs=msgspec.convert(outline["outputs"], tuple[tuple[str, TensorSpec], ...]),
        stateful=outline["stateful"],
    )


class TorchInspector(AtenInspector):
    takes_kernels = True

    def __init__(self, path: Path) -> None:
        self._path = path
        super().__init__(_program(path, inspectable=True))

    def _evaluate(self, given: Tensors, overrides: Tensors, names: list[str], operands: Tensors) -> Tensors:
        groups = enumerate((given, overrides, operands))
        tensors = {f"{at}:{name}": array for at, group in groups for name, array in group.items()}
        return _TORCH.ask("evaluate", self._path, names, tensors)[1]


class LoadedProgram:
    def __init__(self, path: Path, options: RuntimeOptions) -> None:
        self.notes: list[str] = []
        self._path, self._threads = path, options.threads
        self._outputs = [spec.name for _, spec in _program(path, inspectable=False).outputs]
        self._inspector = TorchInspector(path) if options.expose else None
        if self._inspector:
            require_known(options.expose, [name for op in self._inspector.graph().ops for name in op.outputs])
        self.reset()

    def reset(self) -> None:
        _TORCH.ask("reset", self._path, self._threads, {})

    def run(self, signature: str, inputs: Tensors, output_names: list[str]) -> list[Array]:
        inner = [name for name in output_names if name not in self._outputs]
        values = self._inspector.compute(inputs, {}, inner) if self._inspector and inner else {}
        values |= zip(self._outputs, _TORCH.ask("run", self._path, None, inputs)[1].values(), strict=True)
        require_known(output_names, values, "output")
        return [values[name] for name in output_names]


class TorchBackend:
    version = _TORCH.version

    def describe(self, path: Path) -> ModelInfo:
        program = _program(path, inspectable=False)
        kernels = model_info.kernels_to_fingerprint(program)[: fingerprints.MAX_KERNELS]
        return ModelInfo(
            signatures=(model_info.signature("", program),),
            precision=model_info.precision(program),
            stateful=program.stateful,
            fingerprints=fingerprints.fingerprints(_TORCH.ask("stored", path, kernels, {})[1].values()),
        )

    def example(self, path: Path) -> Tensors:
        return _TORCH.ask("example", path, None, {})[1]

    def load(self, path: Path, options: RuntimeOptions) -> LoadedProgram:
        return LoadedProgram(path, options)

    def inspect(self, path: Path, signature: str, options: RuntimeOptions) -> TorchInspector:
        return TorchInspector(path)


BACKEND: Backend = TorchBackend()
