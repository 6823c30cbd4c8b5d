"""What a Keras layer holds: its weights, those of the layers inside it, and the numbers among its settings."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from paritop.backends.tensorflow.keras.model import keras
from paritop.backends.tensorflow.keras.operators import values_of
from paritop.backends.tensorflow.rounding import NARROW_FLOATS
from paritop.core.backend import DecodedConstant
from paritop.core.graph import SMALL_CONSTANT, Constant, NumberType


@dataclass(frozen=True)
class HeldConstant:
    held: Any
    """A variable, or an array."""
    quantized: Any = None
    """If the variable holds int8 codes, Keras's view of them and their scales."""

    def described(self) -> Constant:
        shape, dtype = tuple(self.held.shape), str(self.held.dtype)
        stored_as = NARROW_FLOATS.get(dtype, NumberType.FP32 if "float" in dtype else NumberType.WHOLE)
        if dtype in ("int8", "uint8") and isinstance(self.held, keras.Variable):
            stored_as = NumberType.INT8 if self.quantized else NumberType.UNKNOWN
        is_small = math.prod(shape) <= SMALL_CONSTANT
        return Constant(shape, stored_as, tuple((self.decoded().values + 0).ravel().tolist()) if is_small else ())

    def decoded(self) -> DecodedConstant:
        if not self.quantized:
            return DecodedConstant(values_of(self.held))
        ones = self.quantized.with_tensors([keras.ops.ones(self.held.shape, "int8"), self.quantized.scale])
        return DecodedConstant(
            values_of(self.quantized.dequantize("float32")), values_of(ones.dequantize("float32")) / 2
        )


def parts(layer: Any) -> list[Any]:
    """A layer and the layers inside it. An operation such as `keras.ops.add` has none."""
    return list(layer._flatten_layers()) if isinstance(layer, keras.Layer) else []


def own_weights(part: Any) -> list[Any]:
    return [*part._trainable_variables, *part._non_trainable_variables]


def int8_view(part: Any) -> Any:
    """Keras's view of a layer's one int8 weight. None for other modes, and in releases that have no such views."""
    codes = [one for one in own_weights(part) if one.dtype == "int8"]
    is_plain = getattr(part, "quantization_mode", None) == "int8" and len(codes) == 1
    return part._quantized_weight() if is_plain and hasattr(part, "_quantized_weight") else None


def weights(layer: Any) -> list[HeldConstant]:
    """A layer's weights, without the scales that only decode others."""
    views = [view for part in parts(layer) if (view := int8_view(part))]
    scales, by_codes = {id(view.scale) for view in views}, {id(view.codes): view for view in views}
    found = (one for one in getattr(layer, "weights", ()) if id(one) not in scales and one.dtype != "string")
    return [HeldConstant(one, by_codes.get(id(one))) for one in found]


def settings(layer: Any) -> dict[str, HeldConstant]:
    """The settings of a layer that act as weights, by their keys in its configuration."""
    found = {}
    if isinstance(layer, keras.layers.Rescaling):
        found = {"scale": layer.scale, "offset": layer.offset}
    elif isinstance(layer, keras.layers.Normalization) and layer.input_mean is not None:
        found = {"mean": layer.input_mean, "variance": layer.input_variance}
    return {key: HeldConstant(values_of(value).astype(np.float32)) for key, value in found.items()}
