"""What a Keras layer does, in the common vocabulary, and its weights in the canonical layout."""

import math
from typing import Any

import numpy as np

from paritop.backends.shared import kernel_layout
from paritop.backends.shared.float_ops import batch_norm
from paritop.backends.shared.operator_families import activation, clipping, family_of, kind_of, resizing
from paritop.backends.tensorflow.keras.model import keras
from paritop.backends.tensorflow.startup import tf
from paritop.core.graph import OpFamily
from paritop.core.tensors import Array

_COPIED = ("axis", "epsilon", "alpha", "groups", "go_backwards", "return_sequences", "approximate")
_RENAMED = {"kernel_size": "kernel", "pool_size": "kernel", "strides": "strides", "dilation_rate": "dilations"}


def family(layer: Any) -> OpFamily:
    kind = type(layer).__name__
    return OpFamily.SOFTMAX if kind == "Activation" and "softmax" in _function(layer) else family_of(kind)


def kind(layer: Any) -> str:
    name = type(layer).__name__
    return kind_of((_function(layer) or name) if name == "Activation" else name)


def _function(layer: Any) -> str:
    return getattr(getattr(layer, "activation", None), "__name__", "")


def attributes(layer: Any, rank: int) -> dict[str, Any]:
    kind, group = type(layer).__name__, family(layer)
    plain = {key: getattr(layer, key, None) for key in _COPIED}
    found: dict[str, Any] = {
        key: list(value) if isinstance(value, tuple | list) else value
        for key, value in plain.items()
        if isinstance(value, int | float | tuple | list)
    }
    if group is OpFamily.SOFTMAX:
        return {"axis": -1} | found
    if group is not OpFamily.RECURRENT:  # Its activation is inside the cell.
        found |= activation(_function(layer) or (kind if group is OpFamily.ACTIVATION else ""))
    first = getattr(layer, "data_format", "") == "channels_first"
    if group in (OpFamily.CONV, OpFamily.POOL):
        found |= _window(layer, rank - 2)
    elif kind == "ReLU":
        found |= clipping(layer.threshold, layer.max_value)
    elif group is OpFamily.RESIZE:
        mode = getattr(layer, "interpolation", "nearest").removeprefix("bi")
        found |= resizing(mode, False, mode != "nearest" or not kind.startswith("UpSampling"))
    elif kind.startswith("ZeroPadding"):
        spatial = np.reshape(layer.padding, (-1, 2)).tolist()
        pairs = [[0, 0], [0, 0], *spatial] if first else [[0, 0], *spatial, [0, 0]]
        found |= {"padding": np.transpose(pairs).ravel().tolist(), "fill": "constant"}
    elif kind == "Permute":
        found["perm"] = [0, *layer.dims]
    elif kind.startswith("Global"):
        found["axis"] = list(range(2, rank) if first else range(1, rank - 1))
    if slope := getattr(layer, "negative_slope", 0.2 if _function(layer) == "leaky_relu" else 0):
        found |= {"activation": "leaky_relu", "alpha": float(slope)}
    return found


def _window(layer: Any, axes: int) -> dict[str, Any]:
    found: dict[str, Any] = {"dilations": [1] * axes, "padding": getattr(layer, "padding", "valid")}
    for setting, key in _RENAMED.items():
        if (value := getattr(layer, setting, None)) is not None:
            found[key] = np.broadcast_to(value, axes).tolist()
    if found["padding"] == "causal":
        found["padding"] = [found["dilations"][0] * (found["kernel"][0] - 1), 0]
    kind = type(layer).__name__
    if kind.startswith("Average"):
        found["count_include_pad"] = False
    elif kind.startswith("Depthwise") and hasattr(layer, "kernel"):
        found["groups"] = layer.kernel.shape[-2]
    elif "Conv" in kind:
        found["groups"] = getattr(layer, "groups", 1)
    return found


def _holder(layer: Any) -> Any:
    layer = getattr(layer, "forward_layer", layer)
    return getattr(layer, "cell", layer)


def _kernel(layer: Any) -> Any:
    found = (getattr(_holder(layer), name, None) for name in ("kernel", "pointwise_kernel", "embeddings"))
    return next((one for one in found if one is not None), None)


def kernel_size(layer: Any) -> int:
    return 0 if (kernel := _kernel(layer)) is None else math.prod(kernel.shape)


def weights(layer: Any) -> dict[str, Array | None]:
    group = family(layer)

    def value(name: str) -> Array | None:
        found = getattr(_holder(layer), name, None)
        return None if found is None else values_of(found)

    if isinstance(layer, keras.layers.BatchNormalization):
        mean, variance, scale, offset = (
            values_of(layer.moving_mean),
            values_of(layer.moving_variance),
            value("gamma"),
            value("beta"),
        )
        scale, shift = np.ones_like(mean) if scale is None else scale, np.zeros_like(mean) if offset is None else offset
        return batch_norm(scale, shift, mean, variance, layer.epsilon) | {"offset": offset}
    if isinstance(layer, keras.layers.Rescaling):
        return _line(values_of(layer.scale).astype(np.float64), values_of(layer.offset))
    if isinstance(layer, keras.layers.Normalization):
        mean = values_of(layer.mean)
        spread = np.maximum(np.sqrt(values_of(layer.variance), dtype=np.float64), keras.config.epsilon())
        return _line(spread, mean) if layer.invert else _line(1 / spread, -mean / spread)
    if group is OpFamily.NORM:
        return {"offset": value("beta")}
    if getattr(_holder(layer), "quantization_mode", None) or (stored := _kernel(layer)) is None:
        return {}
    return {"kernel": _canonical(values_of(stored), layer), "bias": value("bias")}


def _line(factor: Array, shift: Array) -> dict[str, Array | None]:
    """The "factor" and the "shift", broadcast to one shape, which is flat if they vary along one axis at most."""
    both = np.array(np.broadcast_arrays(factor, shift), np.float64)
    return dict(zip(("factor", "shift"), both.reshape(2, -1) if np.squeeze(both).ndim <= 2 else both, strict=True))


def values_of(held: Any) -> Array:
    """A variable, a tensor or plain numbers as an array, with floats in float32 unless they are stored in 64 bits."""
    if isinstance(held, keras.Variable) or tf.is_tensor(held):
        held = tf.convert_to_tensor(held)  # Keras's own `__array__` fails on NumPy 1, which Intel Macs have.
        if held.dtype == tf.float64:
            return np.asarray(held)
    values = np.asarray(held)
    return values.astype(np.float32, copy=False) if "float" in values.dtype.name else values


def _canonical(kernel: Array, layer: Any) -> Array:
    kind = type(_holder(layer)).__name__
    if kind.startswith("Depthwise"):
        return kernel_layout.from_depthwise(kernel)
    if kind.endswith("Transpose"):
        return kernel_layout.from_spatial_first(kernel).swapaxes(0, 1)
    if "Conv" in kind:
        return kernel_layout.from_spatial_first(kernel)
    return kernel if family(layer) is OpFamily.LOOKUP else kernel_layout.from_matrix(kernel, out_first=False)
