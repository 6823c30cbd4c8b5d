"""The values of tensors that are made of weights alone, by OpenVINO's reference kernels, which need no compiling."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from paritop.backends.openvino.layers import DTYPES, FLOATS, NARROW_FLOATS, IrPort
from paritop.backends.openvino.startup import ov
from paritop.core.tensors import Array

CONVERTS = ("Convert", "ConvertLike")


def fold(port: IrPort, known: Mapping[IrPort, Array] | None = None) -> Array | None:
    """None if it is not stored, or cannot be worked out. Tensors that are `known` have those values.

    Arithmetic on narrow floats is done in float32, as the kernels do it.
    """
    layer = port.layer
    if known and port in known:
        return known[port]
    if not layer.is_stored or (shape := port.shape) is None or port.element in ("string", "dynamic"):
        return None
    if layer.type == "Constant":
        if port.element in DTYPES and port.element != "bf16":
            return np.asarray(layer.node.data).reshape(shape)
        return _converted(layer.node, "f32" if port.element in FLOATS else "i8")
    operands = [value for each in layer.reads if (value := fold(each, known)) is not None]
    if len(operands) < len(layer.reads):
        return None
    if layer.type in CONVERTS:
        if port.element in FLOATS and layer.reads[0].element in FLOATS:
            return operands[0]
        return operands[0].astype(_computed_as(port.element))
    wide = [as_constant(each, np.float32 if each.dtype == np.float16 else each.dtype) for each in operands]
    results = [ov.Tensor(_computed_as(each.element), list(each.shape or ())) for each in layer.ports]
    try:
        done = layer.node.evaluate(results, [each.get_tensor_view() for each in wide])
    except RuntimeError:
        return None
    return np.asarray(results[port.at].data) if done else None


def as_constant(values: Array, dtype: Any = np.float32) -> Any:
    """A Constant layer, which shares their memory if they already lie as it needs them."""
    return ov.op.Constant(np.require(values, dtype, ["C", "A"]), shared_memory=True)


def half_gaps(values: Array, element: str) -> Array:
    """How far from each of these values of a narrow float type a number can lie that is rounded to it."""
    table = _all_values(element)
    gaps = np.diff(table) / 2
    widest = np.maximum(np.append(gaps, 0), np.append(0, gaps)).astype(np.float32)
    return np.asarray(widest[np.searchsorted(table[:-1] + gaps, values)])


@cache
def _all_values(element: str) -> Array:
    kind = getattr(ov.Type, element)
    codes = ov.Tensor(kind, ov.Shape([256 * 8 // kind.bitwidth]))
    codes.data.view(np.uint8)[:] = np.arange(256)
    values = _converted(ov.op.Constant(codes), "f32")
    return np.unique(values[np.isfinite(values)])


def _computed_as(element: str) -> np.dtype[Any]:
    return np.dtype("float32" if element in NARROW_FLOATS else DTYPES.get(element, "int8"))


def _converted(constant: Any, element: str) -> Array:
    result = ov.Tensor(getattr(ov.Type, element), constant.get_output_shape(0))
    convert = ov.opset13.convert(ov.op.Parameter(constant.get_element_type(), result.shape), element)
    if not convert.evaluate([result], [constant.get_tensor_view()]):
        raise ValueError(f"OpenVINO cannot read a constant of type {constant.get_element_type().to_string()}")
    return np.asarray(result.data)
