"""Recognising a conversion's kernel as the source's, rounded, so that it can be put into the source."""

import numpy as np

from paritop.core.graph import FloatType, OpNumerics
from paritop.core.tensors import Array
from paritop.layers.models.kernel_matches import RoundedKernel

_HALF_STEP = 0.51
_LEAST_SHARE = 0.02
"""Quantizers keep the step of a channel that is all but zero above a share of the largest one."""
_FEWEST_LEVELS = 7
"""On each side of zero, as in int4."""
_FLOAT_STEPS = {FloatType.FP32: 2.0**-20, FloatType.FP16: 2.0**-10, FloatType.BF16: 2.0**-7}
"""The distance between two floats, relative to their size. That of fp32 leaves room for folding."""
_SMALLEST_NORMAL_HALF = 2.0**-14
SMALLEST_HALF = 1e-7
"""Converters flush a smaller fp16 constant to zero, or raise it to this."""


def row_steps(kernel: Array, numerics: OpNumerics) -> Array:
    """How far apart the values that each output channel can hold are, at most."""
    peaks = _row_peaks(kernel.reshape(len(kernel), -1))
    stored = (numerics.constants, numerics.arithmetic or FloatType.FP32)
    steps = peaks * max(_FLOAT_STEPS[each] for each in stored) + 2 * SMALLEST_HALF * (FloatType.FP16 in stored)
    if numerics.truncates_constants:  # That errs by a whole step, where rounding errs by half of one.
        steps = 2 * (steps + _SMALLEST_NORMAL_HALF)
    # A channel's own step is in proportion to its range, which is at most twice its largest magnitude.
    share = np.clip(2 * peaks / (peaks.max() or 1), _LEAST_SHARE, 1) if numerics.per_channel else 1
    step = numerics.kernel_step
    if numerics.per_channel and not peaks.all():  # A channel of zeros is given any scale, often 1.
        step = min(step, float(peaks.max()) / _FEWEST_LEVELS)
    return np.asarray(steps + step * share)


def as_rounded(source: Array, converted: Array, numerics: OpNumerics) -> RoundedKernel | None:
    """None unless the conversion's kernel is the source's to within its own step. Both are canonical.

    A converter may fold a norm into it, which scales each output channel, or reorder its inputs after a flatten.
    """
    if source.size != converted.size or len(source) != len(converted):
        return None
    own, other = source.reshape(len(source), -1), converted.reshape(len(source), -1)
    steps = row_steps(other, numerics)
    if _is_near(own, other, _HALF_STEP * steps):
        return RoundedKernel(other.reshape(source.shape))
    shared, size = (np.einsum("ij,ij->i", own, each, dtype=np.float64)[:, None] for each in (other, own))
    factors = np.nan_to_num(shared / size).astype(np.float32)
    if _is_near(own * factors, other, steps):
        # A channel of zeros shows no factor. Unless rounding alone explains it, it may as well have been lost.
        lost = (factors == 0) & (_row_peaks(own) > steps)
        unfolded = np.where(lost, own, np.where(factors != 0, other / factors, 0))
        doubt = 0.5 * steps / np.sqrt(np.square(other).sum(axis=1, keepdims=True))
        if numerics.kernel_step and not numerics.per_channel:
            doubt = np.maximum(doubt, _farthest_factor(own * factors, other, _HALF_STEP * steps))
        doubt = np.minimum(np.nan_to_num(doubt), 1)
        doubt = np.where(factors == 0, 0, doubt).reshape(-1, *[1] * (source.ndim - 1))
        is_folded = not _is_near(np.where(lost, other, own), other, _HALF_STEP * steps)
        return RoundedKernel(unfolded.reshape(source.shape), doubt, whole=not (is_folded and lost.any()))
    reordered = np.empty_like(own)
    np.put_along_axis(reordered, own.argsort(axis=1), np.sort(other, axis=1), axis=1)  # Rounding keeps the order.
    return RoundedKernel(reordered.reshape(source.shape)) if _is_near(own, reordered, _HALF_STEP * steps) else None


def _farthest_factor(fitted: Array, converted: Array, limits: Array) -> Array:
    """For each channel, by what share it could be scaled further and still round to the conversion's.

    Under a shared step most weights of a small channel round to zero, which pulls a fitted factor down.
    """
    centres, reaches = converted / fitted, limits / np.abs(fitted)
    low = (centres - reaches).max(axis=1, keepdims=True, initial=-np.inf, where=np.isfinite(reaches))
    high = (centres + reaches).min(axis=1, keepdims=True, initial=np.inf, where=np.isfinite(reaches))
    return np.asarray(np.where(low <= high, np.maximum(high - 1, 1 - low), 0))


def accumulator_overflow(kernel: Array, bias: Array, input_step: float) -> Array:
    """For each output channel, how far its result jumps if its int32 sum wraps around. Zero if it cannot.

    A channel whose weights are all but zero gets so fine a step that its bias alone fills the accumulator.
    """
    rows = np.abs(kernel.reshape(len(kernel), -1), dtype=np.float64)
    capacity = 2.0**31 * input_step * rows.max(axis=1) / 127
    reach = np.abs(bias.ravel()) + 255 * input_step * rows.sum(axis=1)
    return np.where((reach > capacity) & (capacity > 0), 2 * reach, 0)


def _is_near(first: Array, second: Array, limits: Array) -> bool:
    """There is one limit for each row."""
    return bool((_row_peaks(first - second) <= limits).all())


def _row_peaks(rows: Array) -> Array:
    return np.asarray(np.maximum(rows.max(axis=1, keepdims=True), -rows.min(axis=1, keepdims=True)))
