"""Where a TensorFlow graph rounds: its narrow floats, and the operators that quantize and dequantize in one step."""

import inspect
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from paritop.backends.tensorflow.nodes import setting
from paritop.backends.tensorflow.startup import tf
from paritop.core.graph import Constant, Graph, NumberType, Op
from paritop.core.tensors import Array, QuantizationGrid, Tensors

NARROW_FLOATS = {"float16": NumberType.FP16, "bfloat16": NumberType.BF16}
QUANTIZERS = {
    "FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel",
    "QuantizeAndDequantizeV2", "QuantizeAndDequantizeV4",
}  # fmt: skip


def float_type(dtype: Any) -> NumberType:
    return NARROW_FLOATS.get(dtype.name, NumberType.FP8 if "float8" in dtype.name else NumberType.FP32)


def unrounded(graph: Graph, constants: Tensors) -> Graph:
    """What a graph says once it computes in float32, with these constants in place of its own."""

    def exact(name: str, constant: Constant) -> Constant:
        values = tuple(constants[name].ravel().tolist()) if name in constants and constant.values else constant.values
        return Constant(constant.shape, NumberType.FP32 if constant.stored_as.rounds else constant.stored_as, values)

    def in_float(ops: Sequence[Op]) -> tuple[Op, ...]:
        return tuple(replace(op, arithmetic=NumberType.FP32, quantizes_input=False) for op in ops)

    exacts = {name: exact(name, constant) for name, constant in graph.constants.items()}
    return replace(graph, ops=in_float(graph.ops), bodies=in_float(graph.bodies), constants=exacts, grids={})


def code_type(quantizer: Any) -> NumberType:
    bits = quantizer.get_attr("num_bits")
    return NumberType.INT4 if bits < 8 else NumberType.INT8 if bits == 8 else NumberType.INT16


def is_calibrated(quantizer: Any) -> bool:
    return bool(setting(quantizer, "range_given", default=True))


def rounded(quantizer: Any, operands: Sequence[Any]) -> Array:
    """What its own kernel makes of these operands."""
    kernel = getattr(tf.raw_ops, quantizer.type)
    names = list(inspect.signature(kernel).parameters)
    settings = {name: quantizer.get_attr(name) for name in names[len(operands) :] if name != "name"}
    return np.asarray(kernel(**dict(zip(names, operands, strict=False)), **settings))


def grid(quantizer: Any, limits: Sequence[Any]) -> QuantizationGrid | None:
    """The grid of a calibrated quantizer, from the values of its operands after the first."""
    low, high, levels = _range(quantizer, limits)
    whole = QuantizationGrid.between(float(low.min()), float(high.max()), levels)
    if whole is None or low.size == 1:
        return whole
    axis = setting(quantizer, "axis", default=-1)
    axis = axis if axis < 0 else axis - (quantizer.inputs[0].shape.rank or axis + 1)
    return replace(whole, channel_spans=tuple(zip(low.tolist(), high.tolist(), strict=True)), channel_axis=axis)


def half_step(quantizer: Any, operands: Sequence[Any]) -> Array:
    """Half of a quantizer's step, shaped to broadcast against its first operand."""
    (values, *limits), axis = operands, setting(quantizer, "axis", default=-1)
    if not is_calibrated(quantizer):
        others = tuple(at for at in range(values.ndim) if at != axis)
        limits = [values.min(others), values.max(others)]
    low, high, levels = _range(quantizer, limits)
    shape = (-1, *[1] * (values.ndim - 1 - axis)) if axis >= 0 else low.shape
    return np.asarray((high - low) / (levels - 1) / 2, np.float32).reshape(shape)


def _range(quantizer: Any, limits: Sequence[Any]) -> tuple[Array, Array, int]:
    """The least and the greatest value of each channel, and how many levels there are."""
    low, high = (np.asarray(one, np.float64) for one in limits or map(quantizer.get_attr, ("min", "max")))
    levels, is_narrow = 2 ** quantizer.get_attr("num_bits"), quantizer.get_attr("narrow_range")
    if quantizer.type.startswith("FakeQuant"):
        return low, high, levels - is_narrow
    if not quantizer.get_attr("signed_input"):
        return 0 * high, high, levels
    least, most = is_narrow - levels // 2, levels // 2 - 1
    step = np.maximum(low / least, high / max(most, 1))
    return least * step, most * step, levels - is_narrow
