"""The values of tensors that are made of weights alone, by OpenVINO's reference kernels, which need no compiling."""

from collections.abc import Mapping
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from paritop.backends.openvino.layers import DTYPES, FLOATS, NARROW_FLOATS, IrPort
from paritop.backends.openvino.startup import ov
from paritop.core.tensors import Array

CONVERTS = ("Convert", "ConvertLike")
_ROUNDED_TWICE = 1 + 2.0**-6
"""The margin for double rounding. OpenVINO and NNCF round to float8 by way of fp16."""


def fold(port: IrPort, known: Mapping[IrPort, Array] | None = None) -> Array | None:
    """Evaluate a constant tensor, with the given values for those in `known`. None if that cannot be done.

    As in the kernels, a Convert to a narrow float rounds, but arithmetic on narrow floats is done in float32.
    """
    layer = port.layer
    if known and port in known:
        return known[port]
    if not layer.is_stored or (shape := port.shape) is None or port.element in ("string", "dynamic"):
        return None
    if layer.type == "Constant":
        if port.element in DTYPES and port.element != "bf16":
            return np.asarray(layer.node.data).reshape(shape)
        return np.asarray(_converted(layer.node, "f32" if port.element in FLOATS else "i8").data)
    operands = [value for each in layer.reads if (value := fold(each, known)) is not None]
    if len(operands) < len(layer.reads):
        return None
    if layer.type in CONVERTS:
        return _cast(operands[0], layer.reads[0].element, port.element)
    if layer.type == "Gather":  # Its reference kernel takes no narrow indices.
        operands[1] = operands[1].astype(np.result_type(operands[1], np.int32))
    wide = [as_constant(each, np.float32 if each.dtype == np.float16 else each.dtype) for each in operands]
    results = [ov.Tensor(_computed_as(each.element), list(each.shape or ())) for each in layer.ports]
    try:
        done = layer.node.evaluate(results, [each.get_tensor_view() for each in wide])
    except RuntimeError:
        return None
    return np.asarray(results[port.at].data) if done else None


def _cast(values: Array, source: str, target: str) -> Array:
    if source not in FLOATS or target not in FLOATS:
        return values.astype(_computed_as(target))
    if target in NARROW_FLOATS and target != source and source in DTYPES:  # NF4 reaches its kernel unrounded.
        return np.asarray(_converted(ov.op.Constant(_converted(as_constant(values), target)), "f32").data)
    return values


def as_constant(values: Array, dtype: Any = np.float32) -> Any:
    """A Constant layer, which shares their memory if they already lie as it needs them."""
    array = np.require(values, dtype, ["C", "A"])
    # The binding refuses a read-only array, such as a view of a file, though nothing ever writes to a constant.
    unlocked = SimpleNamespace(__array_interface__=array.__array_interface__ | {"data": (array.ctypes.data, False)})
    unlocked.owner = array
    return ov.op.Constant(np.asarray(unlocked), shared_memory=True)


def half_gaps(values: Array, table: Array) -> Array:
    """How far from each of these entries of a sorted table a number can lie that is rounded to it."""
    gaps = np.diff(table) / 2
    widest = np.maximum(np.append(gaps, 0), np.append(0, gaps)).astype(np.float32) * _ROUNDED_TWICE
    return np.asarray(widest[np.searchsorted(table[:-1] + gaps, values)])


@cache
def values_of(element: str) -> Array:
    """All that a float type of 8 bits or fewer can hold, sorted."""
    kind = getattr(ov.Type, element)
    codes = ov.Tensor(kind, ov.Shape([256 * 8 // kind.bitwidth]))
    codes.data.view(np.uint8)[:] = np.arange(256)
    values = _converted(ov.op.Constant(codes), "f32").data
    return np.asarray(np.unique(values[np.isfinite(values)]))


def _computed_as(element: str) -> np.dtype[Any]:
    return np.dtype("float32" if element in NARROW_FLOATS else DTYPES.get(element, "int8"))


def _converted(constant: Any, element: str) -> Any:
    result = ov.Tensor(getattr(ov.Type, element), constant.get_output_shape(0))
    convert = ov.opset13.convert(ov.op.Parameter(constant.get_element_type(), result.shape), element)
    if not convert.evaluate([result], [constant.get_tensor_view()]):
        raise ValueError(f"OpenVINO cannot read a constant of type {constant.get_element_type().to_string()}")
    return result
