"""Signal-to-noise ratios in dB."""

import math

import numpy as np

from paritop.core.tensors import Array


def decibels(signal: float, noise: float) -> float:
    """The ratio of two powers in dB. It is inf if there is no noise, and -inf for NaN."""
    if noise == 0:
        return math.inf
    return 10 * math.log10(ratio) if (ratio := signal / noise) > 0 else -math.inf


def row_dots(first: Array, second: Array) -> Array:
    """`np.vecdot`, which the numpy of an Intel Mac lacks."""
    return np.asarray(np.matmul(first[..., None, :], second[..., :, None])[..., 0, 0])


def dot(first: Array, second: Array) -> float:
    """The dot product over all elements. BLAS is quickest, but on long vectors it wakes threads that runtimes need."""
    if first.ndim and first.shape == second.shape and 32 <= first.shape[-1] <= 8192:
        return float(row_dots(first, second).sum())
    return float(np.einsum("i,i", first.ravel(), second.ravel()))


def power(array: Array) -> float:
    return dot(array, array)


def finite(values: Array) -> Array:
    """The values with 0 for each NaN and infinity. It is the same array if there are none."""
    return values if np.isfinite(values).all() else np.nan_to_num(values, posinf=0, neginf=0)
