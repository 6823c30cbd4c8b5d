"""A calibrating quantizer may shift a bias, to make up for what rounding does to its own data."""

import numpy as np

from paritop.core.graph import Op, OpFamily
from paritop.core.tensors import Array, Tensors
from paritop.layers.models.graph_index import INERT, GraphIndex
from paritop.layers.rounding.declared import Grid
from paritop.layers.rounding.integer_noise import SUMMED_STEPS
from paritop.layers.rounding.trial import Trial
from paritop.verdict.allowance import Allowance

_PASS_ON = INERT | {OpFamily.CONCAT, OpFamily.PAD, OpFamily.POOL, OpFamily.RESIZE}


def largest_shifts(graph: GraphIndex, op: Op, source: Tensors, converted: Tensors) -> Array | None:
    """For each output channel, how far rounding a constant input moves it. None if the bias cannot have been shifted.

    The quantizer measures that on the mean of each input channel, so all the taps of a kernel share one rounding.
    """
    if not op.numerics.kernel_step or not (graph.grids or graph.channel_grids) or _same_bias(source, converted, op):
        return None
    kernel = converted["kernel"]
    sums = kernel.reshape(*kernel.shape[:2], -1).sum(axis=2)
    return np.asarray(SUMMED_STEPS * _step(graph, op.inputs[0]) * np.linalg.norm(sums, axis=1))


def _step(graph: GraphIndex, tensor: str) -> float:
    """That of its own grid, or the largest of those that its elements are taken from."""
    if tensor in graph.grids or tensor in graph.channel_grids:
        return float(Grid.of(graph, tensor, np.empty(0)).step.max())
    op = graph.writer.get(tensor)
    return max((_step(graph, name) for name in op.inputs), default=0.0) if op and op.family in _PASS_ON else 0.0


def allow_shifted_bias(trial: Trial, shifts: Array) -> None:
    """Allow as much as the rounded kernel moves the result, and give each channel its offset, up to `shifts`."""
    allowance, expected = trial.allowance, trial.allowance.within_range(trial.expected)
    with np.errstate(all="ignore"):
        effect = np.nan_to_num(np.abs(expected - allowance.within_range(trial.plain)), posinf=0)
        trial.allowance = allowance.widened(effect + float(np.sqrt(np.mean(np.square(effect), dtype=np.float64))))
        trial.judge()
        for axis in np.flatnonzero(np.equal(expected.shape, shifts.size)):
            if not trial.excess.within:
                shifted = _shifted(expected, trial.actual, allowance, int(axis), shifts)
                if (excess := trial.allowance.excess(shifted, trial.actual)).worst < trial.excess.worst:
                    trial.expected, trial.excess = shifted, excess


def _shifted(expected: Array, actual: Array, allowance: Allowance, axis: int, shifts: Array) -> Array:
    """An element that a ReLU or a range has clipped may have moved by any part of its channel's offset."""
    free = np.logical_and(
        *((each > allowance.low) & (each < allowance.high) & (each != 0) for each in (expected, actual))
    )
    others = tuple(each for each in range(expected.ndim) if each != axis)
    means = np.where(free, actual - expected, 0).sum(others, keepdims=True) / free.sum(others, keepdims=True)
    limits = shifts.reshape(means.shape)
    moved = expected + np.clip(np.nan_to_num(means), -limits, limits).astype(expected.dtype)
    return np.where(free, moved, np.clip(actual, np.minimum(expected, moved), np.maximum(expected, moved)))


def _same_bias(source: Tensors, converted: Tensors, op: Op) -> bool:
    """False if either is added elsewhere, and so cannot be compared."""
    first, second = source.get("bias"), converted.get("bias")
    if first is None or second is None or first.size != second.size:
        return False
    return np.allclose(first.ravel(), second.ravel(), rtol=1e-5, atol=op.numerics.constant_step)
