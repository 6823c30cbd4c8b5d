"""The interface of a Keras model, from the TensorFlow graph that it was traced to."""

from dataclasses import replace
from typing import Any

from paritop.backends.shared import fingerprints
from paritop.backends.shared.interface.precision import precision_of
from paritop.backends.tensorflow import model_info
from paritop.backends.tensorflow.keras.graph import LayerGraph
from paritop.backends.tensorflow.keras.model import KerasModel
from paritop.backends.tensorflow.session import GraphEntryPoint
from paritop.core.model import ModelInfo


def describe(opened: KerasModel) -> ModelInfo:
    graph = opened.traced.graph
    ends = dict(zip(sorted(opened.outputs), graph.outputs, strict=True))
    inputs = [
        (tensor.name, model_info.spec(name, tensor.dtype, tensor.shape, alias))
        for (name, (alias, _)), tensor in zip(opened.inputs.items(), graph.inputs, strict=False)
    ]
    outputs = [
        (ends[name].name, model_info.spec(name, ends[name].dtype, _shape(ends[name], symbol), alias))
        for name, (alias, symbol) in opened.outputs.items()
    ]
    info = model_info.describe(graph, {"": GraphEntryPoint(inputs, outputs)}, opened.stateful)
    if any(getattr(layer, "quantization_mode", None) for layer in opened.model._flatten_layers()):
        # The traced graph spells its quantizers out as plain arithmetic.
        info = replace(info, precision=precision_of(LayerGraph(opened).graph, opened.outputs))
    kernels = (
        each.numpy()
        for each in opened.model.weights
        if each.dtype in ("float16", "float32") and fingerprints.is_wanted(each.shape)
    )
    return replace(info, fingerprints=fingerprints.fingerprints(kernels))


def _shape(traced: Any, symbol: Any) -> Any:
    """A tensor's shape, merged from TensorFlow's and Keras's, since each may know sizes that the other does not."""
    return traced.shape.merge_with(symbol.shape) if traced.shape.is_compatible_with(symbol.shape) else traced.shape
