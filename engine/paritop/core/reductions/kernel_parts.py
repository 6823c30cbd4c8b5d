"""What can be said of a kernel without moving it, since it may be gigabytes."""

import math
from enum import StrEnum

import numpy as np

from paritop.core.tensors import Array, Tensors

LARGE_KERNEL = 1 << 26
"""A kernel of more weights is never copied whole."""
_THINNED, _BLOCK = 1 << 24, 1 << 20


class KernelPart(StrEnum):
    WHOLE = "whole"
    """A large one is thinned to some of its rows and columns."""
    ROWS = "rows"
    """In its place come the "peaks" and the "norms" of its output channels, and the "length" of one."""


def reduced(constants: Tensors, part: KernelPart) -> Tensors:
    """An operator's constants, in float32."""
    if (kernel := constants.get("kernel")) is not None and part is KernelPart.ROWS:
        return _row_figures(kernel)
    if kernel is not None and kernel.size > LARGE_KERNEL:
        constants = constants | {"kernel": _thinned(kernel)}
    return {key: np.asarray(value, np.float32) for key, value in constants.items()}


def _thinned(kernel: Array) -> Array:
    """The same places on both axes and from both ends, so that a swap or a reversal can still be recognised."""
    side = math.isqrt(_THINNED // math.prod(kernel.shape[2:]))

    def places(size: int) -> Array:
        half = np.linspace(0, size // 2, side // 2, endpoint=False).astype(int)
        return np.arange(size) if size <= side else np.concatenate([half, size - 1 - half[::-1]])

    return np.asarray(kernel[np.ix_(*map(places, kernel.shape[:2]))])


def _row_figures(kernel: Array) -> Tensors:
    peaks, norms = np.zeros((2, len(kernel)), np.float32)
    step = max(16, _BLOCK * len(kernel) // kernel.size)
    for start in range(0, len(kernel), step):
        rows = np.abs(block := kernel[start : start + step], dtype=np.float32).reshape(len(block), -1)
        peaks[start : start + step], norms[start : start + step] = rows.max(axis=1), np.linalg.norm(rows, axis=1)
    return {"peaks": peaks, "norms": norms, "length": np.array(kernel.size // len(kernel))}
