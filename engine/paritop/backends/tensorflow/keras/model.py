"""Keras models, traced in inference mode."""

import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest.mock import patch

from paritop.backends.shared import fingerprints
from paritop.backends.shared.tensors import portable, require_known, unique
from paritop.backends.tensorflow import model_info as tf_info
from paritop.backends.tensorflow.keras.safety import EXPORT, inspect
from paritop.backends.tensorflow.nodes import every_node
from paritop.backends.tensorflow.safety import check_graph
from paritop.backends.tensorflow.startup import tf
from paritop.core.model import ModelInfo, Precision
from paritop.core.runtime_options import RuntimeOptions
from paritop.core.tensors import Array, Tensors

# isort: split
import keras  # Only once `startup` has chosen its backend.

__all__ = ["KerasModel", "keras", "numbered", "unwrapped"]


class KerasModel:
    def __init__(self, path: Path) -> None:
        self.model = model = _load(path)
        sequential = isinstance(model, keras.Sequential)
        self._structure = model.inputs[0] if sequential and len(model.inputs) == 1 else unwrapped(model).input
        self.inputs = _ports(self._structure)
        self.outputs = _ports(unwrapped(model).output)
        self._function = self._trace(())
        graph_def = self._function.graph.as_graph_def()
        check_graph(graph_def)
        self._stateful = tf_info.mutates(every_node(graph_def))
        state = [variable for variable in self._function.variables if self._stateful and not variable.trainable]
        self.initial = [(variable, variable.numpy()) for variable in state]

    def describe(self) -> ModelInfo:
        graph = self._function.graph
        ends = dict(zip(sorted(self.outputs), graph.outputs, strict=True))
        inputs = [
            (tensor.name, tf_info.spec(name, tensor.dtype, tensor.shape, alias))
            for (name, (alias, _)), tensor in zip(self.inputs.items(), graph.inputs, strict=False)
        ]
        outputs = [
            (ends[name].name, tf_info.spec(name, ends[name].dtype, _shape(ends[name], symbol), alias))
            for name, (alias, symbol) in self.outputs.items()
        ]
        found = [tf_info.precision(graph.get_operations())]
        found += [Precision.WEIGHTS for _, layer in _layers(self.model) if getattr(layer, "quantization_mode", None)]
        return ModelInfo(
            signatures=(tf_info.hints(graph.get_operations()).signature("", inputs, outputs),),
            precision=max(found, key=lambda level: level.coarseness),
            stateful=self._stateful,
            fingerprints=fingerprints.fingerprints(
                each.numpy()
                for each in self.model.weights
                if each.dtype in ("float16", "float32") and fingerprints.is_wanted(each.shape)
            ),
        )

    def start(self, chosen: RuntimeOptions) -> "LoadedKerasModel":
        return LoadedKerasModel(
            self._trace(chosen.expose) if chosen.expose else self._function, self.inputs, self.initial
        )

    def _trace(self, expose: Sequence[str]) -> Any:
        def forward(*tensors: Any) -> dict[str, Any]:
            inner = dict(zip(self.inputs, tensors, strict=True))
            with ExitStack() as taps:
                for name, layer in _layers(self.model) if expose else ():
                    method = "quantized_call" if getattr(layer, "quantization_mode", None) else "call"
                    taps.enter_context(patch.object(layer, method, _tap(getattr(layer, method), name, inner)))
                results = self.model(keras.tree.pack_sequence_as(self._structure, list(tensors)), training=False)
            outputs = dict(zip(self.outputs, keras.tree.flatten(results), strict=True))
            known = {name.rpartition("/")[2]: tensor for name, tensor in inner.items()} | inner | outputs
            require_known(expose, known, "layer")
            return {name: known[name] for name in (*outputs, *expose)}

        specs = [tf.TensorSpec(symbol.shape, symbol.dtype) for _, symbol in self.inputs.values()]
        return tf.function(forward, autograph=False).get_concrete_function(*specs)


class LoadedKerasModel:
    def __init__(self, function: Any, inputs: dict[str, tuple[str, Any]], initial: list[tuple[Any, Array]]) -> None:
        self.notes: list[str] = []
        self._function, self._inputs, self._initial = function, inputs, initial
        self.reset()

    def reset(self) -> None:
        for variable, value in self._initial:
            variable.assign(value)

    def run(self, signature: str, inputs: Tensors, output_names: list[str]) -> list[Array]:
        try:
            results = self._function(*(tf.cast(inputs[name], one.dtype) for name, (_, one) in self._inputs.items()))
        except tf.errors.OpError as problem:
            raise ValueError(" ".join(problem.message.rpartition("\n\n")[2].split())) from None
        require_known(output_names, results, "output")
        return [portable(name, results[name].numpy()) for name in output_names]


def _load(path: Path) -> Any:
    suffix = inspect(path)
    keras.backend.clear_session(free_memory=False)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        # Keras goes by the suffix, and Keras 2 wrote HDF5 under any name.
        if path.suffix != suffix:
            path = shutil.copyfile(path, Path(folder, "model" + suffix))  # On Windows a link takes a privilege.
        try:
            model = keras.saving.load_model(
                path, _keras_2_layers() if suffix == ".h5" else None, compile=False, safe_mode=True
            )
        except Exception as problem:
            cause = re.split(r"Exception encountered: ", str(problem))[-1].strip()
            cause = re.split(r"\. |\n", cause)[0][:300]
            raise ValueError(f"Keras {keras.__version__} cannot rebuild it ({cause}). {EXPORT}") from None
    if not isinstance(unwrapped(model), keras.Function):
        raise ValueError("it does not record its inputs. Start it with `keras.Input`, and save it again")
    return model


def _keras_2_layers() -> dict[str, type]:
    """Layers that accept a setting which Keras 2 always wrote and Keras 3 dropped, at the value that does nothing."""

    def lenient(name: str, setting: str, neutral: object) -> type:
        layer = getattr(keras.layers, name)

        def from_config(_: type, config: dict[str, Any]) -> Any:
            return layer.from_config(
                {key: value for key, value in config.items() if (key, value) != (setting, neutral)}
            )

        return type(name, (layer,), {"from_config": classmethod(from_config)})

    return {name: lenient(name, "time_major", False) for name in ("LSTM", "GRU", "SimpleRNN")} | {
        name: lenient(name, "groups", 1) for name in ("DepthwiseConv2D", "Conv2DTranspose")
    }


def unwrapped(model: Any) -> Any:
    return model._functional if isinstance(model, keras.Sequential) else model


def _ports(structure: Any) -> dict[str, tuple[str, Any]]:
    """The dictionary key and the symbolic tensor of each input or output, by its layer's name."""
    paths, symbols = zip(*keras.tree.flatten_with_path(structure), strict=True)
    names = unique(numbered(one._keras_history.operation.name, one._keras_history.tensor_index) for one in symbols)
    keys = ["/".join(key for key in path if isinstance(key, str)) for path in paths]
    return dict(zip(names, zip(keys, symbols, strict=True), strict=True))


def numbered(name: str, index: int) -> str:
    return f"{name}:{index}" if index else name


def _shape(traced: Any, symbol: Any) -> Any:
    """Each of TensorFlow and Keras may know sizes that the other does not."""
    return traced.shape.merge_with(symbol.shape) if traced.shape.is_compatible_with(symbol.shape) else traced.shape


def _layers(model: Any, scope: str = "") -> Iterator[tuple[str, Any]]:
    for layer in getattr(unwrapped(model), "operations", ()):
        yield scope + layer.name, layer
        if isinstance(layer, keras.Model):
            yield from _layers(layer, f"{scope}{layer.name}/")


def _tap(call: Callable[..., Any], name: str, inner: dict[str, Any]) -> Callable[..., Any]:
    """`call`, which also records its results. Those of a layer that is used again are numbered on."""
    seen: list[Any] = []

    def tapped(*arguments: Any, **options: Any) -> Any:
        results = call(*arguments, **options)
        seen.extend(result for result in keras.tree.flatten(results) if tf.is_tensor(result))
        inner.update({numbered(name, index): tensor for index, tensor in enumerate(seen)})
        return results

    return tapped
