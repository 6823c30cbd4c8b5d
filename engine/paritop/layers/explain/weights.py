"""Weights that are rearranged, rounded away, or simply others."""

import itertools
from collections.abc import Iterator

import numpy as np

from paritop.core.graph import Op, OpFamily
from paritop.core.model import Precision
from paritop.core.tensors import Array
from paritop.layers.explain.faulty_operator import Explanation, FaultyOperator, found
from paritop.layers.tolerance import TensorError
from paritop.metrics.decibels import show_db

_SAME_DB = {
    Precision.FP32: 80.0,
    Precision.FP16: 45.0,
    Precision.INT16: 45.0,
    Precision.WEIGHTS: 25.0,
    Precision.DYNAMIC: 25.0,
    Precision.INT8: 25.0,
}
_GATES = ("input", "forget", "cell", "output")
_WEIGHTED = (OpFamily.CONV, OpFamily.DENSE, OpFamily.RECURRENT)


async def _kernels(fault: FaultyOperator) -> tuple[Op, Array, Array, float] | None:
    """The one kernel on each side, and how well they agree, if that is badly."""
    source, converted = (
        [op for op in side.ops if op.family in _WEIGHTED]
        for side in (fault.test.source_segment, fault.test.converted_segment)
    )
    if len(source) != 1 or len(converted) != 1:
        return None
    first, second = (
        (await fault.weights(source[0])).get("kernel"),
        (await fault.weights(converted[0], converted=True)).get("kernel"),
    )
    if first is None or second is None or first.squeeze().shape != second.squeeze().shape:
        return None
    agreement = _agreement(first, second := second.reshape(first.shape))
    return (source[0], first, second, agreement) if agreement < _SAME_DB[fault.tester.precision] else None


def _agreement(source: Array, converted: Array) -> float:
    """In dB, allowing each output channel a factor, since norms get folded into kernels."""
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
        yield "Its weights are transposed: inputs and outputs are swapped", kernel.swapaxes(0, 1)
        yield "Its weights take the input channels in reverse order", np.flip(kernel, 1)
    for count in range(len(spatial), 0, -1):
        for axes in itertools.combinations(spatial, count):
            yield "Its kernel is flipped, as a true convolution is against a correlation", np.flip(kernel, axes)


async def rearranged(fault: FaultyOperator) -> Explanation | None:
    if kernels := await _kernels(fault):
        op, source, converted, before = kernels
        for message, moved in _rearrangements(op, source):
            if (
                moved.shape == converted.shape
                and (after := _agreement(moved, converted)) >= _SAME_DB[fault.tester.precision]
            ):
                evidence = f"the weights agree to {show_db(before)} as they are, and to {show_db(after)} rearranged so"
                return found(
                    "weights_order", message, evidence, "Store the weights in the order that the runtime expects", op
                )
    return None


async def shared_scale(fault: FaultyOperator) -> Explanation | None:
    weighted = [op for op in fault.test.converted_segment.ops if op.family in _WEIGHTED]
    if not fault.tester.precision.quantized or len(weighted) != 1:
        return None
    kernel = (await fault.weights(weighted[0], converted=True)).get("kernel")
    if kernel is None or not kernel.any() or len(np.unique(kernel)) > 256:
        return None
    peaks = np.abs(kernel.reshape(len(kernel), -1)).max(axis=1) / np.abs(kernel[kernel != 0]).min()
    starved, axis = peaks < 8, fault.channel_axis
    if not starved.any() or starved.all() or fault.expected.shape[axis : axis + 1] != starved.shape:
        return None
    healthy = tuple(~starved if each == axis else slice(None) for each in range(fault.expected.ndim))
    if evidence := fault.evidence(fault.expected, healthy):
        message = f"One scale for all its weights leaves {starved.sum()} of {len(starved)} channels under 8 steps"
        return found(
            "shared_scale", message, f"without those channels {evidence}", "Quantize the weights for each channel"
        )
    return None


async def coarsely_rounded(fault: FaultyOperator) -> Explanation | None:
    kernels = await _kernels(fault) if fault.tester.precision.quantized else None
    if not kernels or not 1 < len(levels := np.unique(kernels[2])) <= 256:
        return None
    op, source, converted, agreement = kernels
    if np.abs(converted - source).max() > 0.51 * (step := float(np.diff(levels).min())):
        return None
    evidence = f"they are the source's, rounded to steps of {step:.3g}, and agree to {show_db(agreement)}"
    message = "One scale for all its weights rounds them too coarsely"
    return found("shared_scale", message, evidence, "Quantize the weights for each channel", op)


async def different(fault: FaultyOperator) -> Explanation | None:
    kernels = await _kernels(fault)
    # A converter may rightly permute the weights after a flatten, or reverse them for a transposed convolution.
    if not kernels or fault.ops(OpFamily.MOVE) or "transpose" in kernels[0].type.lower():
        return None
    evidence = f"they agree to {show_db(kernels[3])}, even with a factor for each output channel"
    return found(
        "weights", "Its weights differ from the source's", evidence, "Convert from the same checkpoint", kernels[0]
    )
