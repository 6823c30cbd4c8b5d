"""What LiteRT's integer kernels make of the scales and zero points of their operands.

A file may declare codings that a kernel never looks at. What the kernel does is what the model computes.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from paritop.backends.litert.coding import TfliteCoding, same_coding
from paritop.backends.litert.subgraph import TfliteOperator, TfliteSubgraph, TfliteTensor


class WeightedSum(NamedTuple):
    """The positions of a product's three operands.

    The bias is added to the integer sum, so its own scale is ignored.
    """

    data: int
    weights: int
    bias: int | None = None


class IntegerKernel(NamedTuple):
    """An operator whose float kernel computes the same from the same operands, but for rounding."""

    copies: tuple[str, ...] = ()
    """The types whose codes it passes on unchanged, whatever the scale and the zero point of its output."""
    sums: tuple[WeightedSum, ...] = ()
    """If their data is float, it is a hybrid kernel, which quantizes that on the fly."""
    lacks: tuple[int, ...] = ()
    """The places of optional operands with which the integer kernel is not known here."""


_COPYING = """AVERAGE_POOL_2D BATCH_TO_SPACE_ND BROADCAST_TO DEPTH_TO_SPACE DYNAMIC_UPDATE_SLICE EMBEDDING_LOOKUP
    EXPAND_DIMS FILL GATHER GATHER_ND MAXIMUM MAX_POOL_2D MINIMUM MIRROR_PAD PACK PAD PADV2 REDUCE_MAX REDUCE_MIN
    RESHAPE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR REVERSE_V2 SELECT SELECT_V2 SLICE SPACE_TO_BATCH_ND SPACE_TO_DEPTH
    SPLIT SPLIT_V SQUEEZE STRIDED_SLICE TILE TOPK_V2 TRANSPOSE UNPACK"""
_RESCALING = """ABS ADD ARG_MAX ARG_MIN DEQUANTIZE DIV ELU EQUAL EXP GELU GREATER GREATER_EQUAL HARD_SWISH
    L2_NORMALIZATION LEAKY_RELU LESS LESS_EQUAL LOG LOGISTIC LOG_SOFTMAX MEAN MUL NOT_EQUAL PRELU QUANTIZE RANK
    REDUCE_PROD RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 RSQRT SHAPE SOFTMAX SQRT SQUARED_DIFFERENCE SUB SUM TANH"""
_HANDING_OVER = "ASSIGN_VARIABLE IF READ_VARIABLE STABLEHLO_COMPOSITE WHILE"
_LSTM = IntegerKernel(sums=tuple(WeightedSum(0, 1 + gate, 12 + gate) for gate in range(4)), lacks=(16, 21))
KERNELS = {
    **dict.fromkeys(_COPYING.split(), IntegerKernel(copies=("int8", "uint8", "int16"))),
    **dict.fromkeys([*_RESCALING.split(), *_HANDING_OVER.split()], IntegerKernel()),
    "CONCATENATION": IntegerKernel(copies=("int8", "int16")),
    "CONV_2D": IntegerKernel(sums=(WeightedSum(0, 1, 2),)),
    "DEPTHWISE_CONV_2D": IntegerKernel(sums=(WeightedSum(0, 1, 2),)),
    "FULLY_CONNECTED": IntegerKernel(sums=(WeightedSum(0, 1, 2),)),
    "TRANSPOSE_CONV": IntegerKernel(sums=(WeightedSum(2, 1, 3),)),
    "BATCH_MATMUL": IntegerKernel(sums=(WeightedSum(0, 1),)),
    "LSTM": _LSTM,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": _LSTM,
    "BIDIRECTIONAL_SEQUENCE_LSTM": IntegerKernel(sums=(WeightedSum(0, 2),)),
    "RNN": IntegerKernel(sums=(WeightedSum(0, 1),)),
    "UNIDIRECTIONAL_SEQUENCE_RNN": IntegerKernel(sums=(WeightedSum(0, 1),)),
    "BIDIRECTIONAL_SEQUENCE_RNN": IntegerKernel(sums=(WeightedSum(0, 1),)),
}
"""Every operator that is understood on quantized tensors."""
HALVES = ("float16", "bfloat16")
_DECODERS = ("CAST", "DENSIFY", "DEQUANTIZE", "QUANTIZE")
_CODES = ("int8", "uint8", "int16")
_OTHER_FORMATS = ("weightsFormat", "kernelType", "quantSpec")
"""Options that choose a kernel with operands of another kind."""


def is_rounded(tensor: TfliteTensor) -> bool:
    return tensor.coding is not None or tensor.dtype in HALVES or tensor.unreadable


def is_hybrid(operator: TfliteOperator) -> bool:
    return any(not data.coding and weights.coding for _, data, weights in _sums(operator))


def converts(operator: TfliteOperator) -> bool:
    """Whether all that it does is to round its operand, or to undo the coding of a rounded one."""
    if operator.unknown or operator.type == "DENSIFY" or not _keeps_real_values(operator):
        return False
    return all(is_rounded(each) or each.dtype == "float32" for each in (*operator.operands, *operator.outputs))


def copies_codes(operator: TfliteOperator) -> bool:
    if operator.type not in KERNELS or not operator.outputs:
        return False
    return operator.outputs[0].coding is not None and operator.outputs[0].dtype in KERNELS[operator.type].copies


def bias_coding(data: TfliteCoding, weights: TfliteCoding) -> TfliteCoding:
    return TfliteCoding(np.squeeze(data.scale * weights.scale), np.zeros((), np.float32))


def variable_uses(top: TfliteSubgraph) -> dict[object, list[tuple[TfliteOperator, TfliteTensor]]]:
    """For each resource variable, the operators that store or read it, in order, each with that value."""
    uses: dict[object, list[tuple[TfliteOperator, TfliteTensor]]] = defaultdict(list)
    for subgraph in top.family:
        for operator in subgraph.operators:
            if operator.type in ("ASSIGN_VARIABLE", "READ_VARIABLE"):
                handle = subgraph.writers.get(operator.operands[0])
                key = (handle.options.get("container"), handle.options.get("sharedName")) if handle else None
                uses[key].append((operator, [*operator.operands, *operator.outputs][1]))
    return uses


def interpret(top: TfliteSubgraph) -> None:
    """Mark what is unknown and what only decodes a constant, and give each operand the coding that is really used."""
    for subgraph in top.family:
        for operator in subgraph.operators:
            if (constant := _decoded(operator)) and operator.outputs[0] not in subgraph.outputs:
                operator.outputs[0].decoded_from = constant
            else:
                operator.unknown = not _is_known(operator)
        _apply_codings(subgraph)
    for uses in variable_uses(top).values():
        if not _agree([value for _, value in uses]):
            for operator, _ in uses:
                operator.unknown = True


def _decoded(operator: TfliteOperator) -> TfliteTensor | None:
    """The constant whose type is all that it changes. DEQUANTIZE takes no blocks, but a lookup of every row does."""
    if operator.type == "EMBEDDING_LOOKUP" and operator.outputs[0].dtype == "float32":
        ids, table = operator.operands
        takes_all = ids.stored is not None and np.array_equal(ids.stored.view(np.int32), np.arange(table.shape[0]))
        return table if takes_all and table.is_constant and table.coding and table.block_tables else None
    return operator.operands[0] if _keeps_real_values(operator) and operator.operands[0].is_constant else None


def _keeps_real_values(operator: TfliteOperator) -> bool:
    if operator.type not in _DECODERS:
        return False
    ends = (operator.operands[0], operator.outputs[0])
    are_real = all("float" in each.dtype or (each.coding and operator.type != "CAST") for each in ends)
    return are_real and not any(each.unreadable for each in ends)


def _is_known(operator: TfliteOperator) -> bool:
    tensors = [*operator.operands, *operator.outputs]
    if any(each.unreadable for each in tensors) or not all(map(_agree, _handed_over(operator))):
        return False
    if not any(each.coding for each in tensors):
        is_opaque = operator.type in ("CUSTOM", "BITCAST") and any(map(is_rounded, tensors))
        return not is_opaque and operator.type != "FAKE_QUANT"
    if operator.type not in KERNELS or any(np.any(operator.options.get(key)) for key in _OTHER_FORMATS):
        return False
    if is_hybrid(operator):  # Old converters declared signed weights as uint8.
        return all(each.dtype != "uint8" for each in tensors)
    is_coded = bool(operator.bodies) or all(each.coding for each in tensors if each.dtype in _CODES)
    return is_coded and not any(map(operator.operand, KERNELS[operator.type].lacks))


def _handed_over(operator: TfliteOperator) -> Iterator[Sequence[TfliteTensor]]:
    """The groups of tensors, around a call and inside it, between which bytes are copied."""
    given = [operator.operands[operator.type == "IF" :], *(body.inputs for body in operator.bodies)]
    if operator.type == "WHILE":
        yield from zip(*given, operator.calls["bodySubgraphIndex"][0].outputs, operator.outputs, strict=False)
    elif operator.type in ("IF", "STABLEHLO_COMPOSITE"):
        yield from zip(*given, strict=False)
        yield from zip(operator.outputs, *(body.outputs for body in operator.bodies), strict=False)


def _agree(tensors: Sequence[TfliteTensor]) -> bool:
    return all(same_coding(each.coding, tensors[0].coding) for each in tensors)


def _sums(operator: TfliteOperator) -> Iterator[tuple[WeightedSum, TfliteTensor, TfliteTensor]]:
    for places in KERNELS.get(operator.type, IntegerKernel()).sums:
        if (data := operator.operand(places.data)) and (weights := operator.operand(places.weights)):
            yield places, data, weights


def _used_codings(operator: TfliteOperator) -> dict[int, TfliteCoding]:
    """The codings that an operator's kernel uses in place of the declared ones, by the operands' positions."""
    if operator.unknown or operator.type not in KERNELS or not operator.outputs:
        return {}
    result, used = operator.outputs[0], {}
    if result.coding and copies_codes(operator):
        used = {at: result.coding for at, each in enumerate(operator.inputs) if each and each.dtype == result.dtype}
    for places, data, weights in _sums(operator):
        if not (coding := weights.coding):
            continue
        is_symmetric = weights.dtype.startswith("int") and coding.block == 1 and (coding.scale.ndim or not data.coding)
        if is_symmetric and coding.zero.any():
            used[places.weights] = replace(coding, zero=np.zeros((), np.float32))
        if data.coding and places.bias and (bias := operator.operand(places.bias)) and "int" in bias.dtype:
            used[places.bias] = bias_coding(data.coding, coding)
    return used


def _apply_codings(subgraph: TfliteSubgraph) -> None:
    """Give each stored constant the coding that it is read with. One that is read in two ways becomes two."""
    reads = [
        (operator, at, tensor, used.get(at, tensor.coding))
        for operator in subgraph.operators
        for used in [_used_codings(operator)]
        for at, tensor in enumerate(operator.inputs)
        if tensor
    ]
    versions: dict[TfliteTensor, list[TfliteTensor]] = {}
    for operator, at, tensor, coding in reads:
        if tensor.stored is None:
            if coding and tensor.coding and not same_coding(coding, tensor.coding):
                operator.reads_as[at] = coding
        elif tensor not in versions:
            tensor.coding, versions[tensor] = coding, [tensor]
        else:
            version = next((each for each in versions[tensor] if same_coding(each.coding, coding)), None)
            if version is None:
                versions[tensor].append(version := replace(tensor, coding=coding))
                subgraph.tensors.append(version)
            operator.inputs[at] = version
