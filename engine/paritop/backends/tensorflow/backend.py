"""Keras files, SavedModels, frozen graphs, and TFLite files with Flex operators, on TensorFlow."""

from pathlib import Path
from typing import cast

from paritop.backends.litert import model_info as tflite_info
from paritop.backends.litert.inspector import TfliteInspector
from paritop.backends.litert.model_file import TfliteFile
from paritop.backends.tensorflow import flex, frozen_graph, model_info, saved_model
from paritop.backends.tensorflow.inspector import open_signature
from paritop.backends.tensorflow.keras import model_info as keras_info
from paritop.backends.tensorflow.keras.inspector import KerasInspector
from paritop.backends.tensorflow.keras.model import KerasModel
from paritop.backends.tensorflow.nodes import mutates, to_graph
from paritop.backends.tensorflow.session import GraphModel
from paritop.backends.tensorflow.startup import restart_eager, tf
from paritop.core.backend import Backend, LoadedModel, ModelInspector
from paritop.core.model import ModelInfo
from paritop.core.runtime_options import RuntimeOptions

_latest: dict[tuple[Path, int], GraphModel | KerasModel] = {}
"""The one model that was opened last, since a load usually follows its description."""


def _open(path: Path) -> GraphModel | KerasModel:
    key = path, path.stat().st_mtime_ns
    if key not in _latest:
        _latest.clear()
        if path.is_dir():
            _latest[key] = saved_model.read(path)
        else:
            _latest[key] = frozen_graph.read(path) if path.suffix == ".pb" else KerasModel(path)
    return _latest[key]


class TensorFlowBackend:
    version: str = tf.__version__

    def describe(self, path: Path) -> ModelInfo:
        if path.suffix == ".tflite":
            return tflite_info.describe(path)
        if isinstance(opened := _open(path), GraphModel):
            return model_info.describe(to_graph(opened.flat), opened.entries, mutates(opened.serving))
        return keras_info.describe(opened)

    def load(self, path: Path, options: RuntimeOptions) -> LoadedModel:
        if path.is_file() and path.suffix not in (".pb", ".tflite") and restart_eager(options.threads):
            _latest.clear()
        return flex.start(TfliteFile(path), options) if path.suffix == ".tflite" else _open(path).start(options)

    def inspect(self, path: Path, signature: str, options: RuntimeOptions) -> ModelInspector:
        if path.suffix == ".tflite":
            file = TfliteFile(path)
            return TfliteInspector(file, signature, lambda content: flex.start(file, options, content))
        if isinstance(opened := _open(path), GraphModel):
            return open_signature(opened, signature, options)
        return KerasInspector(lambda: cast(KerasModel, _open(path)))


BACKEND: Backend = TensorFlowBackend()
