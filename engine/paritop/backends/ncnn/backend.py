"""ncnn models on ncnn."""

from dataclasses import replace
from pathlib import Path

import ncnn
import numpy as np

from paritop.backends.ncnn import model_info
from paritop.backends.ncnn.inspector import NcnnInspector
from paritop.backends.ncnn.network import BatchedNetwork
from paritop.backends.ncnn.param_file import read_layers
from paritop.backends.shared.tensors import require_known
from paritop.core.acceleration import Acceleration
from paritop.core.backend import Backend
from paritop.core.model import ModelInfo
from paritop.core.runtime_options import RuntimeOptions, Shortcut
from paritop.core.tensors import Array, Tensors

_HALVES = "ncnn uses fp16 only in the kernels that this processor has for it"
_FP16 = Shortcut(
    "uses fp16 on this processor",
    "turn off opt.use_fp16_packed, use_fp16_storage and use_fp16_arithmetic",
    "fp16_storage = false",
)


class LoadedNcnnModel:
    def __init__(self, path: Path, options: RuntimeOptions) -> None:
        self._path, self._options = path, options
        self._blobs = [name for layer in read_layers(path) for name in layer.tops]
        require_known(options.expose, self._blobs)
        self._network = BatchedNetwork(path, options)
        self.notes = [_HALVES] if options.fp16_storage or options.fp16_arithmetic else []

    def shortcuts(self, inputs: Tensors) -> list[Shortcut]:
        """The fp16 shortcut, if it changes any blob of one run. ncnn does not say which of its kernels use fp16."""
        if self._options.gpu or self._options.fp16_storage is False or self._options.fp16_arithmetic:
            return []
        usual = BatchedNetwork(self._path, replace(self._options, usual_kernels=True))
        own, other = (each.extract(inputs, self._blobs) for each in (self._network, usual))
        return [] if all(np.array_equal(own[name], other[name], equal_nan=True) for name in own) else [_FP16]

    def acceleration(self) -> Acceleration | None:
        return self._network.acceleration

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
