"""Exported programs on PyTorch."""

from pathlib import Path
from typing import Any

from paritop.backends.pytorch.connection import connect
from paritop.backends.pytorch.inspector import TorchInspector, program_of
from paritop.backends.pytorch.stored_tensors import ArchivedTensors
from paritop.backends.shared import fingerprints
from paritop.backends.shared.aten.graph_reader import AtenGraphReader
from paritop.backends.shared.tensors import require_known
from paritop.core.backend import Backend
from paritop.core.model import ModelInfo
from paritop.core.runtime_options import RuntimeOptions
from paritop.core.tensors import Array, Tensors

_TORCH = connect()


def _reader(path: Path, inspectable: bool) -> AtenGraphReader:
    outline, _ = _TORCH.ask("outline", path, inspectable, {})
    program, archive = program_of(outline), ArchivedTensors(path)

    def read(name: str) -> Array:
        mapped = archive.view(outline["stored_names"].get(name, ""), program.dtype(name))
        return _TORCH.ask("stored", path, [inspectable, [name]], {})[1][name] if mapped is None else mapped

    return AtenGraphReader(program, read)


def _inspector(path: Path) -> TorchInspector:
    def evaluate(groups: tuple[Tensors, Tensors, Tensors], names: list[str], edits: dict[str, Any]) -> Tensors:
        tensors = {f"{at}:{name}": array for at, group in enumerate(groups) for name, array in group.items()}
        return _TORCH.ask("evaluate", path, [names, edits], tensors)[1]

    return TorchInspector(evaluate, _reader(path, inspectable=True))


class LoadedProgram:
    def __init__(self, path: Path, options: RuntimeOptions) -> None:
        self.notes: list[str] = []
        self._path, self._threads = path, options.threads
        self._outputs = [spec.name for _, spec in _reader(path, inspectable=False).program.outputs]
        self._inspector = _inspector(path) if options.expose else None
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
        reader = _reader(path, inspectable=False)
        floats = {name: each for name, each in reader.program.tensors.items() if "float" in each.dtype}
        constants = reader.rounding.constants
        kernels = (
            name for name, each in floats.items() if each.is_constant and fingerprints.is_wanted(constants.shape(name))
        )
        return ModelInfo(
            signatures=(reader.signature(""),),
            precision=reader.precision(),
            stateful=reader.program.stateful,
            fingerprints=fingerprints.fingerprints(map(constants.values, kernels)),
        )

    def example(self, path: Path) -> Tensors:
        return _TORCH.ask("example", path, None, {})[1]

    def load(self, path: Path, options: RuntimeOptions) -> LoadedProgram:
        return LoadedProgram(path, options)

    def inspect(self, path: Path, signature: str, options: RuntimeOptions) -> TorchInspector:
        return _inspector(path)


BACKEND: Backend = TorchBackend()
