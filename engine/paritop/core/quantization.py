"""Quantizing and dequantizing: converting between real values and what a tensor stores."""

import numpy as np

from paritop.core.tensors import Array, QuantizationGrid, TensorSpec


def quantize(real: Array, grid: QuantizationGrid) -> Array:
    return np.asarray(np.clip(np.rint(real / grid.scale) + grid.zero_point, grid.low, grid.high))


def dequantize(stored: Array, grid: QuantizationGrid) -> Array:
    return np.asarray((stored.astype(np.float32) - np.float32(grid.zero_point)) * np.float32(grid.scale))


def encode(real: Array, spec: TensorSpec) -> Array:
    """Convert real values to what an input takes, quantizing them if it is quantized."""
    stored = quantize(real, spec.grid) if spec.quantized and spec.grid else real
    return np.asarray(stored, dtype=spec.dtype, order="C")


def decode(stored: Array, spec: TensorSpec) -> Array:
    """Convert a tensor's stored contents to real values, dequantizing them if it is quantized."""
    return dequantize(stored, grid) if (grid := coding(spec)) else stored


def coding(spec: TensorSpec) -> QuantizationGrid | None:
    """The grid whose integers a tensor holds, if it does not hold real values."""
    return spec.grid if spec.quantized else None


def rounded(real: Array, grid: QuantizationGrid) -> Array:
    """Round values to the nearest that the grid can hold. They must be in the layout of the grid's tensor."""
    if not grid.channel_spans:
        return dequantize(quantize(real, grid), grid)
    low, high = channel_limits(grid)
    step = np.maximum((high - low) / (grid.high - grid.low), np.finfo(np.float32).tiny)
    return np.asarray(low + np.rint((np.clip(real, low, high) - low) / step) * step, np.float32)


def channel_limits(grid: QuantizationGrid) -> tuple[Array, Array]:
    """The ends of each channel's range. They broadcast against its tensor."""
    low, high = np.transpose(grid.channel_spans).reshape(2, -1, *[1] * (-1 - grid.channel_axis))
    return low, high


def beyond(real: Array, grid: QuantizationGrid) -> Array:
    """A mask of the values that lie more than one step outside the grid's range."""
    return np.asarray((real < grid.span[0] - grid.scale) | (real > grid.span[1] + grid.scale))


def representable(real: Array, specs: list[TensorSpec]) -> Array:
    """The nearest values that all these inputs can hold, so that every side starts from the same numbers.

    Values outside a calibrated range stay as they are: clipping both sides would hide a range that is too narrow.
    """
    grids = [spec.grid for spec in specs if spec.grid]
    if grids:
        coarsest = max(grids, key=lambda grid: grid.scale)
        real = np.where(beyond(real, coarsest), real, rounded(real, coarsest))
    if any(spec.dtype == "float16" for spec in specs):
        real = real.astype(np.float16).astype(np.float32)
    if any(np.dtype(spec.dtype).kind in "iub" and not spec.quantized for spec in specs):
        real = np.asarray(np.rint(real)) if real.dtype.kind == "f" else real
    return real
