"""Bringing kernels into the canonical layout: [out, in / groups, *spatial]."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from paritop.core.tensors import Array

_ROWS_IN_CACHE = 64
"""Transposing a kernel by so many rows at a time takes half as long."""


def from_spatial_first(kernel: Array) -> Array:
    """From [*spatial, in, out]."""
    return np.moveaxis(kernel, (-1, -2), (0, 1))


def from_depthwise(kernel: Array) -> Array:
    """From [*spatial, in, multiplier]."""
    return from_spatial_first(kernel.reshape(*kernel.shape[:-2], 1, -1))


def from_transposed(kernel: Array, groups: int = 1) -> Array:
    """From [in, out / groups, *spatial]."""
    grouped = kernel.reshape(groups, -1, *kernel.shape[1:]).swapaxes(1, 2)
    return grouped.reshape(-1, *grouped.shape[2:])


def from_matrix(matrix: Array, out_first: bool) -> Array:
    """From an operand of a matrix product. Those of a batch are stacked."""
    if matrix.ndim < 2:
        return matrix.reshape(1, -1)
    rows = matrix if out_first else matrix.swapaxes(-1, -2)
    return rows.reshape(-1, rows.shape[-1])


def from_gates(rows: Array, order: str) -> Array:
    """From an LSTM's gates in this order of their initials."""
    gates = dict(zip(order, np.split(rows, 4), strict=True))
    return np.concatenate([gates[gate] for gate in "ifco"])


def to_stored(kernel: Array, shape: Sequence[int], to_canonical: Callable[[Array], Array]) -> Array:
    """The inverse of any of these: a canonical kernel in the layout in which its operator stores it."""
    stored = np.empty(shape, np.float32)
    if np.may_share_memory(view := to_canonical(stored), stored):
        is_whole = view.size == stored.size and min(view.strides) >= 0
        if is_whole and (kernel.dtype, kernel.shape, kernel.strides) == (view.dtype, view.shape, view.strides):
            return np.lib.stride_tricks.as_strided(kernel, stored.shape, stored.strides)  # It already lies so.
        for start in range(0, len(view), _ROWS_IN_CACHE):
            view[start : start + _ROWS_IN_CACHE] = kernel[start : start + _ROWS_IN_CACHE]
    else:
        stored.ravel()[to_canonical(np.arange(kernel.size, dtype=np.uint32).reshape(shape))] = kernel
    return stored


def dequantized(values: Array, scale: Array, zero: Array, axis: int) -> Array:
    shape = [-1 if at == axis % values.ndim else 1 for at in range(values.ndim)]
    scale, zero = (one.reshape(shape if one.size > 1 else ()) for one in (scale, zero))
    is_exact = values.itemsize <= 2 and scale.itemsize <= 4 and np.array_equal(zero, np.rint(zero))
    real: Any = values.astype(np.float32 if is_exact else np.float64)
    real -= zero.astype(real.dtype)
    real *= scale
    return np.asarray(real, np.float32)
