"""Bringing kernels into the canonical layout: [out, in / groups, *spatial]."""

import numpy as np

from paritop.core.tensors import Array


def from_spatial_first(kernel: Array) -> Array:
    """Convert a kernel from [*spatial, in, out]."""
    return np.moveaxis(kernel, (-1, -2), (0, 1))


def from_depthwise(kernel: Array) -> Array:
    """Convert a depthwise kernel from [*spatial, in, multiplier]."""
    return from_spatial_first(kernel.reshape(*kernel.shape[:-2], 1, -1))


def from_transposed(kernel: Array, groups: int = 1) -> Array:
    """Convert a transposed convolution's kernel from [in, out / groups, *spatial]."""
    grouped = kernel.reshape(groups, -1, *kernel.shape[1:]).swapaxes(1, 2)
    return grouped.reshape(-1, *grouped.shape[2:])


def from_matrix(matrix: Array, out_first: bool) -> Array:
    """Convert an operand of a matrix product. The matrices of a batch are stacked."""
    if matrix.ndim < 2:
        return matrix.reshape(1, -1)
    rows = matrix if out_first else matrix.swapaxes(-1, -2)
    return rows.reshape(-1, rows.shape[-1])


def from_gates(rows: Array, order: str) -> Array:
    """Reorder an LSTM's gates to "ifco". `order` has their initials as they are now."""
    gates = dict(zip(order, np.split(rows, 4), strict=True))
    return np.concatenate([gates[gate] for gate in "ifco"])
