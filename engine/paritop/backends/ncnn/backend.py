"""ncnn models on ncnn."""

from pathlib import Path

import ncnn

from paritop.backends.ncnn import model_info
from paritop.backends.ncnn.inspector import NcnnInspector
from paritop.backends.ncnn.network import BatchedNetwork
from paritop.backends.ncnn.param_file import read_layers
from paritop.backends.shared.tensors import require_known
from paritop.core.backend import Backend
from paritop.core.model import ModelInfo
from paritop.core.runtime_options import RuntimeOptions
from paritop.core.tensors import Array, Tensors

_HALVES = "ncnn uses fp16 only in the kernels that this processor has for it"


class LoadedNcnnModel:
    def __init__(self, path: Path, options: RuntimeOptions) -> None:
        require_known(options.expose, [name for layer in read_layers(path) for name in layer.tops])
        self._network = BatchedNetwork(path, options)
        self.notes = [_HALVES] if options.fp16_storage or options.fp16_arithmetic else []

    def run(self, signature: str, inputs: Tensors, output_names: list[str]) -> list[Array]:
        return list(self._network.extract(inputs, output_names).values())


class NcnnBackend:
    version: str = ncnn.__version__

    def describe(self, path: Path) -> ModelInfo:
        return model_info.describe(path)

    def load(self, path: Path, options: RuntimeOptions) -> LoadedNcnnModel:
        return LoadedNcnnModel(path, options)

    def inspect(self, path: Path, signature: str, options: RuntimeOptions) -> NcnnInspector:
        return NcnnInspector(path, options)


BACKEND: Backend = NcnnBackend()
