"""Running a quantized operator on activations of another range, or of 16 bits."""

import math
from collections.abc import Mapping
from copy import copy
from dataclasses import replace

import numpy as np

from paritop.backends.litert.coding import TfliteCoding, same_coding
from paritop.backends.litert.constants import real_values
from paritop.backends.litert.graph import grid_of
from paritop.backends.litert.kernels import KERNELS, WeightedSum, bias_coding, is_rounded
from paritop.backends.litert.ranges import takes_other_ranges
from paritop.backends.litert.rewriting import blank, stored_again, with_options
from paritop.backends.litert.schema import schema
from paritop.backends.litert.subgraph import TfliteOperator, TfliteTensor
from paritop.backends.litert.versions import versioned

_INT16_KERNELS = """ABS ADD AVERAGE_POOL_2D BATCH_MATMUL CONCATENATION CONV_2D DEPTHWISE_CONV_2D EXPAND_DIMS
    FULLY_CONNECTED GATHER LEAKY_RELU LOGISTIC MAXIMUM MAX_POOL_2D MEAN MINIMUM MIRROR_PAD MUL PACK PAD PADV2 REDUCE_MAX
    REDUCE_MIN RELU RELU6 RESHAPE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SLICE SOFTMAX SPLIT SPLIT_V SQUEEZE
    STRIDED_SLICE SUB TANH TRANSPOSE TRANSPOSE_CONV UNPACK"""
_WITH_INT16 = frozenset(_INT16_KERNELS.split())
_FRACTIONS = ("LOGISTIC", "SOFTMAX", "TANH")
"""The operators whose results have a fixed scale in 16 bits."""
_LEVELS = 1 << 15
_LARGEST_BIAS = 3 << 29
"""The largest code of a bias that leaves room for the sum in 32 bits.

Quantizers give a channel of tiny weights a bias of half of that range.
"""
_QUICK_WITH_INT32 = ("CONV_2D", "FULLY_CONNECTED")
"""Their 16-bit kernels are many times quicker with sums of 32 bits than of 64."""


def weighted_sum(operator: TfliteOperator) -> WeightedSum | None:
    """The positions of the data, the weights and the bias of a convolution or a dense layer."""
    sums = KERNELS[operator.type].sums if operator.type in KERNELS else ()
    return sums[0] if len(sums) == 1 and sums[0].bias else None


def has_int16_kernel(operator: TfliteOperator) -> bool:
    """Whether the operator has a 16-bit kernel, and each of its activations has a calibrated range."""
    if operator.type not in _WITH_INT16 or not takes_other_ranges(operator):
        return False
    others = [*operator.inputs]
    if places := weighted_sum(operator):
        weights, bias = others[places.weights], operator.operand(places.bias)
        if not weights or weights.dtype != "int8" or not weights.coding or weights.coding.zero.any():
            return False
        if not weights.is_constant or weights.table.sparsity or (bias and not bias.is_constant):
            return False
        others = [others[places.data]]
    real = [each for each in (*others, *operator.outputs) if each and (is_rounded(each) or "float" in each.dtype)]
    return bool(real) and all(map(grid_of, real))


def widened(tensor: TfliteTensor) -> TfliteTensor:
    """A tensor's symmetric 16-bit form. Its step divides the tensor's own, so that the values stay the same."""
    if tensor.dtype == "int16" or not (grid := grid_of(tensor)):
        return blank(tensor, tensor.dtype, tensor.coding)
    parts = (_LEVELS - 1) // max(grid.zero_point - grid.low, grid.high - grid.zero_point)
    return blank(tensor, "int16", TfliteCoding.single(grid.scale / parts, calibrated=grid.span))


def int16_result(operator: TfliteOperator, tensor: TfliteTensor) -> TfliteTensor:
    return blank(tensor, "int16", TfliteCoding.single(1 / _LEVELS)) if operator.type in _FRACTIONS else widened(tensor)


def holds_bias(operator: TfliteOperator, ranged: Mapping[TfliteTensor, TfliteTensor]) -> bool:
    """Whether its bias stays within 32 bits, once its data has the range in `ranged`."""
    data, weights, bias = map(operator.operand, weighted_sum(operator) or (None,) * 3)
    if not (data and data in ranged and (coding := ranged[data].coding) and weights and weights.coding and bias):
        return True
    if not bias.is_constant:
        return False
    return data.dtype == "int16" or bool(
        np.abs(bias_coding(coding, weights.coding).codes(real_values(bias))).max() <= _LARGEST_BIAS
    )


def on_tensors(
    operator: TfliteOperator, inputs: list[TfliteTensor | None], outputs: list[TfliteTensor]
) -> TfliteOperator:
    """The operator on these tensors, with a bias, options and a version that suit them."""
    made = replace(operator, inputs=inputs, outputs=outputs)
    is_wider = any(new.dtype != old.dtype for new, old in zip(outputs, operator.outputs, strict=True))
    if places := weighted_sum(operator):
        made = _with_bias(made, places, operator.operands[places.data].coding)
    if is_wider and operator.type in ("ADD", "SUB"):
        if not made.table.builtinOptions:
            made, name = replace(made, table=copy(made.table)), f"{operator.type.title()}Options"
            made.table.builtinOptions = getattr(schema, f"{name}T")()
            made.table.builtinOptionsType = getattr(schema.BuiltinOptions, name)
        made = with_options(made, potScaleInt16=False)
    return versioned(made) if is_wider or made.table is not operator.table else made


def _with_bias(operator: TfliteOperator, places: WeightedSum, before: TfliteCoding | None) -> TfliteOperator:
    """The operator with its bias requantized, since a bias's scale must be the data's times the weights'."""
    data, weights, bias = (operator.operand(at) for at in places)
    if not (data and data.coding and weights and weights.coding) or same_coding(data.coding, before):
        return operator
    coding, dtype = bias_coding(data.coding, weights.coding), "int32"
    if data.dtype == "int16":
        is_quick = operator.type in _QUICK_WITH_INT32 and _fits_int32(weights, bias, coding)
        dtype = "int32" if is_quick else "int64"
        if is_quick or operator.options.get("quantizedBiasType"):
            operator = with_options(operator, quantizedBiasType=getattr(schema.TensorType, dtype.upper()))
    if bias and places.bias:
        operator.inputs[places.bias] = stored_again(bias, dtype, coding)
    return operator


def _fits_int32(weights: TfliteTensor, bias: TfliteTensor | None, coding: TfliteCoding) -> bool:
    """Whether no 16-bit input can make a channel's sum overflow."""
    if weights.stored is None or weights.dtype != "int8":
        return False
    codes = weights.stored.view(np.int8)[: math.prod(weights.shape)].reshape(weights.shape[0], -1)
    largest = np.abs(codes, dtype=np.int16).sum(1, dtype=np.int64) * _LEVELS
    return bool((largest + (np.abs(coding.codes(real_values(bias))) if bias else 0) < np.iinfo(np.int32).max).all())
