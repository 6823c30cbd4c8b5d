"""Building a Keras layer again in float32, from its configuration and its decoded weights."""

from typing import Any

from paritop.backends.tensorflow.keras import constants
from paritop.backends.tensorflow.keras.graph import LayerGraph
from paritop.backends.tensorflow.keras.model import keras
from paritop.backends.tensorflow.rounding import NARROW_FLOATS
from paritop.core.tensors import Tensors


def in_float32(layer: Any, outline: LayerGraph, replaced: Tensors) -> Any:
    config = _widened(keras.saving.serialize_keras_object(layer))
    for key in constants.settings(layer):
        if (name := outline.names[id(layer), key]) in replaced:
            config["config"][key] = replaced[name].tolist()
    copy = keras.saving.deserialize_keras_object(config)
    for part, twin in zip(constants.parts(layer), constants.parts(copy), strict=True):
        originals = constants.own_weights(part)
        for variable in constants.own_weights(twin):
            original = originals.pop([one.name for one in originals].index(variable.name))
            if name := outline.names.get((id(original), None), ""):
                variable.assign(replaced[name] if name in replaced else outline.held[name].decoded().values)
        if isinstance(twin, keras.layers.Normalization):
            twin.finalize_state()
    return copy


def _widened(config: Any) -> Any:
    if type(config) in (list, tuple):
        return type(config)(map(_widened, config))
    if not isinstance(config, dict):
        return config
    return {
        key: _wide_type(value) if key == "dtype" else _widened(value)
        for key, value in config.items()
        if key != "quantization_config"
    }


def _wide_type(written: Any) -> Any:
    """The type to use in the float copy, for the name of a type or a policy. Narrow floats become float32."""
    if written is None:
        return None
    dtype = keras.dtype_policies.get(written).compute_dtype
    return "float32" if dtype in NARROW_FLOATS else dtype
