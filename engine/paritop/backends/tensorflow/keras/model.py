"""Keras models, traced in inference mode."""

import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest.mock import patch

from paritop.backends.shared.tensors import portable, require_known, unique
from paritop.backends.tensorflow.keras import keras_2
from paritop.backends.tensorflow.keras.safety import EXPORT, inspect
from paritop.backends.tensorflow.nodes import every_node, mutates
from paritop.backends.tensorflow.safety import check_graph
from paritop.backends.tensorflow.startup import tf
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
        self.spans: dict[int, slice] = {}
        """Where the operators of each layer lie among those of the traced graph, by the layer's `id`."""
        self.traced = self._trace((), self.spans)
        graph_def = self.traced.graph.as_graph_def()
        check_graph(graph_def)
        self.stateful = mutates(every_node(graph_def))
        state = [variable for variable in self.traced.variables if self.stateful and not variable.trainable]
        self.initial = [(variable, variable.numpy()) for variable in state]

    def start(self, chosen: RuntimeOptions) -> "LoadedKerasModel":
        return LoadedKerasModel(
            self._trace(chosen.expose, {}) if chosen.expose else self.traced, self.inputs, self.initial
        )

    def _trace(self, expose: Sequence[str], spans: dict[int, slice]) -> Any:
        def forward(*tensors: Any) -> dict[str, Any]:
            inner = dict(zip(self.inputs, tensors, strict=True))
            with ExitStack() as taps:
                for name, layer in _layers(self.model):
                    method = "quantized_call" if getattr(layer, "quantization_mode", None) else "call"
                    taps.enter_context(patch.object(layer, method, _tap(layer, method, name, inner, spans)))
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
    # Beside the snapshot, so that it goes with that even if this process is killed.
    with tempfile.TemporaryDirectory(dir=path.parent, ignore_cleanup_errors=True) as folder:
        if suffix == ".h5":
            path = keras_2.readable(path, Path(folder, "model.h5"))
        elif path.suffix != suffix:  # Keras goes by the suffix. On Windows a link takes a privilege.
            path = shutil.copyfile(path, Path(folder, "model" + suffix))
        try:
            model = keras.saving.load_model(path, compile=False, safe_mode=True)
        except Exception as problem:
            cause = re.split(r"Exception encountered: ", str(problem))[-1].strip()
            cause = re.split(r"\. |\n", cause)[0][:300]
            raise ValueError(f"Keras {keras.__version__} cannot rebuild it ({cause}). {EXPORT}") from None
    if not isinstance(unwrapped(model), keras.Function):
        raise ValueError("it does not record its inputs. Start it with `keras.Input`, and save it again")
    return model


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


def _layers(model: Any, scope: str = "") -> Iterator[tuple[str, Any]]:
    for layer in getattr(unwrapped(model), "operations", ()):
        yield scope + layer.name, layer
        if isinstance(layer, keras.Model):
            yield from _layers(layer, f"{scope}{layer.name}/")


def _tap(layer: Any, method: str, name: str, inner: dict[str, Any], spans: dict[int, slice]) -> Callable[..., Any]:
    """Wrap a layer's method so that it records its results and its span. The results of a later use are numbered on."""
    call = getattr(layer, method)
    seen: list[Any] = []

    def tapped(*arguments: Any, **options: Any) -> Any:
        graph = tf.compat.v1.get_default_graph()
        start = graph.version
        results = call(*arguments, **options)
        spans[id(layer)] = slice(start, graph.version)
        seen.extend(result for result in keras.tree.flatten(results) if tf.is_tensor(result))
        inner.update({numbered(name, index): tensor for index, tensor in enumerate(seen)})
        return results

    return tapped
