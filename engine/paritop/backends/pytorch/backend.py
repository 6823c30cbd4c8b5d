"""Exported programs on PyTorch."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from paritop.backends.pytorch.connection import connect
from paritop.backends.pytorch.stored_tensors import ArchivedTensors
from paritop.backends.shared import fingerprints
from paritop.backends.shared.aten.float_copy import AtenEdits, float64_edits
from paritop.backends.shared.aten.graph_reader import AtenGraphReader
from paritop.backends.shared.aten.inspector import AtenInspector
from paritop.backends.shared.aten.program import AtenCall, AtenProgram, AtenTensor
from paritop.backends.shared.tensors import require_known
from paritop.core.backend import Backend
from paritop.core.model import ModelInfo
from paritop.core.origin import code_origin
from paritop.core.runtime_options import RuntimeOptions
from paritop.core.tensors import Array, Tensors, TensorSpec

_TORCH = connect()


def _reader(path: Path, inspectable: bool) -> AtenGraphReader:
    outline, _ = _TORCH.ask("outline", path, inspectable, {})
    program = AtenProgram(
        calls=tuple(map(_call, outline["calls"])),
        bodies=tuple(map(_call, outline["bodies"])),
        tensors=msgspec.convert(outline["tensors"], dict[str, AtenTensor]),
        inputs=msgspec.convert(outline["inputs"], tuple[TensorSpec, ...]),
        outputs=msgspec.convert(outline["outputs"], tuple[tuple[str, TensorSpec], ...]),
        state=tuple(map(tuple, outline["state"])),
    )
    archive = ArchivedTensors(path)

    def read(name: str) -> Array:
        mapped = archive.view(outline["stored_names"].get(name, ""), program.dtype(name))
        return _TORCH.ask("stored", path, [inspectable, [name]], {})[1][name] if mapped is None else mapped

    return AtenGraphReader(program, read)


def _call(outline: dict[str, Any]) -> AtenCall:
    origin = code_origin(*outline.pop("module"))
    return AtenCall(**{**outline, "outputs": tuple(outline["outputs"])}, origin=origin)


class TorchInspector(AtenInspector):
    def __init__(self, path: Path, reader: AtenGraphReader, edits: AtenEdits | None = None) -> None:
        self._path, self._floats, self._applied = path, "float32", edits
        super().__init__(reader, edits)

    def _edited(self, edits: AtenEdits) -> "TorchInspector":
        return TorchInspector(self._path, self._reader, edits)

    @cached_property
    def _in_float64(self) -> "TorchInspector":
        wide = TorchInspector(self._path, self._reader, self._edits)
        wide._floats, wide._applied = "float64", float64_edits(self._reader, self._edits)
        return wide

    def compute_in_float64(self, inputs: Tensors, overrides: Tensors, names: Sequence[str]) -> Tensors:
        return self._in_float64.compute(inputs, overrides, names)

    def _evaluate(self, inputs: Tensors, overrides: Tensors, names: list[str]) -> Tensors:
        edits = {**vars(self._applied), "floats": self._floats} if self._applied else {}
        groups = enumerate((inputs, overrides, edits.pop("constants", {})))
        tensors = {f"{at}:{name}": array for at, group in groups for name, array in group.items()}
        return _TORCH.ask("evaluate", self._path, [names, edits], tensors)[1]


class LoadedProgram:
    def __init__(self, path: Path, options: RuntimeOptions) -> None:
        self.notes: list[str] = []
        self._path, self._threads = path, options.threads
        self._outputs = [spec.name for _, spec in _reader(path, inspectable=False).program.outputs]
        self._inspector = TorchInspector(path, _reader(path, inspectable=True)) if options.expose else None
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
        return TorchInspector(path, _reader(path, inspectable=True))


BACKEND: Backend = TorchBackend()
