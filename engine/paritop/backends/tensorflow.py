"""Keras files, SavedModels, frozen graphs, and TFLite files with Flex operators, on TensorFlow."""

from pathlib import Path
from typing import Protocol, cast

from paritop.backends import flex, frozen_graph, saved_model, tflite_info
from paritop.backends.keras_inspect import KerasInspector
from paritop.backends.keras_model import KerasModel
from paritop.backends.probing import Inspector
from paritop.backends.tf_inspect import GraphInspector
from paritop.backends.tf_session import GraphModel
from paritop.backends.tf_setup import restart_eager, tf
from paritop.backends.tflite_file import TfliteFile
from paritop.backends.tflite_inspect import TfliteInspector
from paritop.core.model import ModelInfo
from paritop.core.runtime_options import RuntimeOptions
from paritop.core.tensors import Array, Tensors

__all__ = ["VERSION", "Loaded", "describe", "inspect"]

VERSION: str = tf.__version__


class _Running(Protocol):
    notes: list[str]

    def run(self, signature: str, inputs: Tensors, output_names: list[str]) -> list[Array]: ...

    def reset(self) -> None: ...


class _Opened(Protocol):
    def describe(self) -> ModelInfo: ...

    def start(self, chosen: RuntimeOptions) -> _Running: ...


_latest: dict[tuple[Path, int], _Opened] = {}
"""The one model that was opened last, since a load usually follows its description."""


def _open(path: Path) -> _Opened:
    key = path, path.stat().st_mtime_ns
    if key not in _latest:
        _latest.clear()
        if path.is_dir():
            _latest[key] = saved_model.read(path)
        else:
            _latest[key] = frozen_graph.read(path) if path.suffix == ".pb" else KerasModel(path)
    return _latest[key]


def describe(path: Path) -> ModelInfo:
    return tflite_info.describe(path) if path.suffix == ".tflite" else _open(path).describe()


def inspect(path: Path, signature: str, chosen: RuntimeOptions) -> Inspector:
    if path.suffix == ".tflite":
        file = TfliteFile(path)
        return TfliteInspector(file, signature, lambda content: flex.start(file, chosen, content))
    if isinstance(opened := _open(path), GraphModel):
        return GraphInspector(opened, signature, chosen)
    return KerasInspector(lambda: cast(KerasModel, _open(path)))


class Loaded:
    def __init__(self, path: Path, chosen: RuntimeOptions) -> None:
        if path.is_file() and path.suffix not in (".pb", ".tflite") and restart_eager(chosen.threads):
            _latest.clear()
        running: _Running = (
            flex.start(TfliteFile(path), chosen) if path.suffix == ".tflite" else _open(path).start(chosen)
        )
        self.notes, self.run, self.reset = running.notes, running.run, running.reset
