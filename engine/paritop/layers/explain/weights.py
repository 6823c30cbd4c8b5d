"""Weights that are rearranged, scaled, or simply different."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from paritop.core.graph import NumberType, Op, OpFamily
from paritop.core.tensors import Array
from paritop.layers.explain.faulty_operator import Explanation, FaultyOperator, found
from paritop.metrics.decibels import dot, power
from paritop.metrics.shown import show_db
from paritop.metrics.tensor_error import TensorError
from paritop.results import FindingKind

_SAME_DB, _COARSELY_ROUNDED_DB = 80.0, 15.0
_ROUNDED_DB = {NumberType.FP32: _SAME_DB, NumberType.FP16: 55.0, NumberType.BF16: 40.0}
_GATES = ("input", "forget", "cell", "output")
_FOLDED = (OpFamily.NORM, OpFamily.ARITHMETIC)
_WEIGHTED = (OpFamily.CONV, OpFamily.DENSE, OpFamily.RECURRENT)


class _Kernels(NamedTuple):
    op: Op
    source: Array
    converted: Array
    same_db: float
    """The least agreement that rounding leaves."""


async def _kernels(fault: FaultyOperator) -> _Kernels | None:
    """The weights of both sides, if each segment has just one operator with weights and their shapes fit."""
    source, converted = (
        [op for op in side.ops if op.family in _WEIGHTED]
        for side in (fault.test.source_segment, fault.test.converted_segment)
    )
    if len(source) != 1 or len(converted) != 1:
        return None
    first = (await fault.weights(source[0])).get("kernel")
    second = (await fault.weights(converted[0], converted=True)).get("kernel")
    if first is None or second is None or first.squeeze().shape != second.squeeze().shape:
        return None
    second = second.reshape(first.shape)
    # The float copy has the source's own weights, unless those were not recognised. They are then still rounded.
    stored_as = fault.tester.alignment.converted.graph.stored_as(converted)
    same_db = _ROUNDED_DB.get(stored_as, _COARSELY_ROUNDED_DB) if fault.test.is_uncertain else _SAME_DB
    return _Kernels(source[0], first, second, same_db)


def _agreement(source: Array, converted: Array) -> float:
    """The agreement of two kernels in dB, with a free factor for each output channel, since norms get folded in."""
    a, b = (array.reshape(len(array), -1) for array in (source, converted))
    # A kernel can be gigabytes, and einsum sums in float64 without a copy.
    shared, own = (np.einsum("ij,ij->i", a, other, dtype=np.float64) for other in (b, a))
    return TensorError.between(b, a * np.nan_to_num(shared / own)[:, None]).snr_db


def _rearrangements(op: Op, kernel: Array) -> Iterator[tuple[str, Array]]:
    if op.family is OpFamily.RECURRENT and len(kernel) % 4 == 0:
        gates = np.split(kernel, 4)
        for order in itertools.permutations(range(4)):
            listed = ", ".join(_GATES[gate] for gate in order)
            yield (
                f"Its gates are in another order: its {', '.join(_GATES)} gates hold the weights of {listed}",
                np.concatenate([gates[gate] for gate in order]),
            )
    spatial = range(2, kernel.ndim)
    for first, second in itertools.combinations(spatial, 2):
        yield "Its kernel is transposed: two spatial axes are swapped", kernel.swapaxes(first, second)
    if kernel.ndim > 1:
        yield "Its weights are transposed: the input and output channels are swapped", kernel.swapaxes(0, 1)
        yield "Its weights take the input channels in reverse order", np.flip(kernel, 1)
    for count in range(len(spatial), 0, -1):
        for axes in itertools.combinations(spatial, count):
            yield "Its kernel is flipped: the weights are reversed along a spatial axis", np.flip(kernel, axes)


async def rearranged(fault: FaultyOperator) -> Explanation | None:
    if not (kernels := await _kernels(fault)):
        return None
    before = _agreement(kernels.source, kernels.converted)
    for message, moved in _rearrangements(kernels.op, kernels.source) if before < kernels.same_db else ():
        after = _agreement(moved, kernels.converted) if moved.shape == kernels.converted.shape else -math.inf
        if after >= max(kernels.same_db, before + 10):
            evidence = f"the weights agree to {show_db(after)} once that is undone, and to {show_db(before)} as stored"
            fix = "Store the weights in the order that the runtime expects"
            return found(FindingKind.WEIGHTS_ORDER, message, evidence, fix, kernels.op)
    return None


async def scaled(fault: FaultyOperator) -> Explanation | None:
    kernels = await _kernels(fault)
    segments = fault.test.source_segment, fault.test.converted_segment
    may_be_folded = any(op.family in _FOLDED and op.kind != "add" for each in segments for op in each.ops)
    if not kernels or may_be_folded or not kernels.source.any():
        return None
    factor = dot(kernels.source, kernels.converted) / power(kernels.source)
    before, after = (TensorError.between(kernels.source * each, kernels.converted).snr_db for each in (1, factor))
    if before >= kernels.same_db or after < max(kernels.same_db, before + 10):
        return None
    evidence = f"the weights agree to {show_db(after)} with that factor, and to {show_db(before)} without"
    return found(FindingKind.WEIGHTS, f"Its weights are the source's times {factor:.4g}", evidence, op=kernels.op)


async def different(fault: FaultyOperator) -> Explanation | None:
    kernels = await _kernels(fault)
    # A converter may rightly permute the weights after a flatten, or reverse them for a transposed convolution.
    if not kernels or fault.ops(OpFamily.MOVE) or kernels.op.kind == "convtranspose":
        return None
    if (agreement := _agreement(kernels.source, kernels.converted)) >= kernels.same_db:
        return None
    evidence = (
        f"they agree to {show_db(agreement)}, even with a factor for each output channel, "
        f"where rounding would leave {show_db(kernels.same_db)}"
    )
    fix = "Convert from the same checkpoint"
    explanation = found(FindingKind.WEIGHTS, "Its weights differ from the source's", evidence, fix, kernels.op)
    return replace(explanation, is_specific=False)
