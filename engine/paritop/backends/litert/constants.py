"""Decoding the constants of a TFLite file."""

import math
from typing import Any

import numpy as np

from paritop.backends.litert.subgraph import TfliteTensor
from paritop.backends.shared.inspector import stored_as
from paritop.core.backend import DecodedConstant
from paritop.core.graph import SMALL_CONSTANT, Constant, NumberType, coarsest
from paritop.core.tensors import Array

_PACKED_BITS = {"int4": 4, "uint4": 4, "int2": 2}
_FLOATS = {"float16": NumberType.FP16, "bfloat16": NumberType.BF16}
_CODES = {"int8": NumberType.INT8, "uint8": NumberType.INT8, "int16": NumberType.INT16, "uint16": NumberType.INT16}
_CODES |= dict.fromkeys(_PACKED_BITS, NumberType.INT4)


def is_numeric(tensor: TfliteTensor) -> bool:
    return any(word in tensor.dtype for word in ("float", "int", "bool"))


def number_type(tensor: TfliteTensor) -> NumberType:
    """The coarsest type that its values have been in."""
    if tensor.unreadable:
        return NumberType.UNKNOWN
    if tensor.earlier_error is not None:
        return NumberType.INT32
    if not tensor.coding and "float" not in tensor.dtype:
        return NumberType.WHOLE
    own = _CODES.get(tensor.dtype, NumberType.INT32) if tensor.coding else _FLOATS.get(tensor.dtype, NumberType.FP32)
    return coarsest([own, number_type(tensor.decoded_from)]) if tensor.decoded_from else own


def outline(tensor: TfliteTensor) -> Constant:
    kind, values = number_type(tensor), list[Any]()
    if math.prod(tensor.shape) <= SMALL_CONSTANT and kind is not NumberType.UNKNOWN:
        values = real_values(tensor).ravel().tolist()
    return Constant(tensor.shape, kind, tuple(map(int, values) if kind is NumberType.WHOLE else values))


def decoded(tensor: TfliteTensor) -> DecodedConstant:
    link: TfliteTensor | None = tensor
    error = tensor.earlier_error
    while link:
        if (coding := link.coding) and (link is tensor or not link.table.sparsity):  # DENSIFY keeps the codes.
            half_step = coding.spread(np.abs(coding.scale, dtype=np.float32) / 2)
            error = np.asarray(half_step if error is None else error + half_step)
        link = link.decoded_from
    return DecodedConstant(real_values(tensor), error)


def real_values(tensor: TfliteTensor) -> Array:
    """A constant's values, which are NaN if it is unreadable."""
    if tensor.load:
        return tensor.load()
    if tensor.unreadable:
        return np.broadcast_to(np.float32("nan"), tensor.shape)
    if not tensor.decoded_from:
        return to_real(tensor, _elements(tensor))
    values = real_values(tensor.decoded_from)
    if tensor.dtype == "bfloat16":
        bits = values.astype(np.float32).view(np.uint32)
        return np.asarray((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000, np.uint32).view(np.float32)
    return to_real(tensor, to_stored(tensor, values)) if tensor.coding or tensor.dtype == "float16" else values


def to_real(tensor: TfliteTensor, values: Array) -> Array:
    return tensor.coding.real(values) if tensor.coding else values


def to_stored(tensor: TfliteTensor, values: Array) -> Array:
    if tensor.coding:  # The kernels round halves away from zero.
        steps = tensor.coding.codes(values) - (zero := tensor.coding.spread(tensor.coding.zero))
        values = np.asarray(np.trunc(steps + np.copysign(0.5, steps)) + zero)
    if bits := _PACKED_BITS.get(tensor.dtype):
        low = -(1 << bits - 1) if tensor.dtype.startswith("int") else 0
        return np.asarray(np.clip(values, low, low + (1 << bits) - 1), np.int8)
    return stored_as(values, np.dtype(tensor.dtype))


def _elements(tensor: TfliteTensor) -> Array:
    data: Any = tensor.stored
    if bits := _PACKED_BITS.get(tensor.dtype):  # The first element is in the lowest bits.
        raised = np.stack([data << shift for shift in range(8 - bits, -1, -bits)], -1)
        data = raised.view(np.int8 if tensor.dtype.startswith("int") else np.uint8).ravel() >> (8 - bits)
    elif tensor.dtype == "bfloat16":
        data = (data.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    else:
        data = data.view(tensor.dtype)
    if tensor.table.sparsity:
        return _densified(data, tensor.table.sparsity, tensor.shape)
    return np.asarray(data[: math.prod(tensor.shape)].reshape(tensor.shape))


def _densified(values: Array, sparsity: Any, shape: tuple[int, ...]) -> Array:
    """Expand a sparse tensor. Its axes, then those within a block, are stored in `traversalOrder`, dense or as CSR."""
    order = list(sparsity.traversalOrder)
    axes = [*range(len(shape)), *(() if sparsity.blockMap is None else sparsity.blockMap)]
    sizes = [*shape, *(sparsity.dimMetadata[order.index(at)].denseSize for at in range(len(shape), len(axes)))]
    strides = [math.prod(shape[axis + 1 :]) for axis in axes]
    for axis, block in zip(axes[len(shape) :], sizes[len(shape) :], strict=True):
        strides[axis] *= block
    places = np.zeros(1, np.int64)
    for at, level in zip(order, sparsity.dimMetadata, strict=True):
        if level.format:
            counts = np.diff(level.arraySegments.values)
            places = np.repeat(places, counts) + strides[at] * np.asarray(level.arrayIndices.values, np.int64)
        else:
            places = (places[:, None] + strides[at] * np.arange(level.denseSize)).ravel()
    dense = np.zeros(shape, values.dtype)
    dense.ravel()[places] = values[: places.size]
    return dense
