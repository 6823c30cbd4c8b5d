"""The ATen operators that quantize or dequantize, and the integers that they stand for."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from paritop.backends.shared.aten.program import AtenCall, AtenProgram
from paritop.core.graph import NumberType
from paritop.core.tensors import Array, Dim, QuantizationGrid

Blocks = Callable[[dict[str, Any], int], list[int]]
"""From a call's arguments and its tensor's rank: how many elements along each axis share a scale, or 0 if all do."""


def _per_tensor(given: dict[str, Any], rank: int) -> list[int]:
    return [0] * rank


def _per_channel(given: dict[str, Any], rank: int) -> list[int]:
    return [int(axis == given["axis"] % rank) for axis in range(rank)]


def _per_row(given: dict[str, Any], rank: int) -> list[int]:
    return [1] * (rank - 1) + [given.get("group_size", 0)]


def _per_block(given: dict[str, Any], rank: int) -> list[int]:
    return [size if isinstance(size, int) else 0 for size in given["block_size"]]


_OPERATORS: dict[str, tuple[str, Blocks]] = {
    "quantize_per_tensor": ("quantize", _per_tensor),
    "quantize_per_channel": ("quantize", _per_channel),
    "quantize_per_channel_group": ("quantize", _per_row),
    "quantize_per_token": ("quantize", _per_row),
    "quantize_affine": ("quantize", _per_block),
    "dequantize_per_tensor": ("dequantize", _per_tensor),
    "dequantize_per_channel": ("dequantize", _per_channel),
    "dequantize_per_channel_group": ("dequantize", _per_row),
    "dequantize_per_token": ("dequantize", _per_row),
    "dequantize_affine": ("dequantize", _per_block),
    "fake_quantize_per_tensor_affine": ("fakequantize", _per_tensor),
    "fake_quantize_per_channel_affine": ("fakequantize", _per_channel),
    "fake_quant_per_channel": ("fakequantize", _per_channel),
}


@dataclass(frozen=True)
class AtenQuantizer:
    """Integers q from `low` to `high` stand for scale * (q - zero). Each of those two is a number or a tensor."""

    kind: str
    scale: float | str
    zero: float | str
    low: int
    high: int
    blocks: tuple[int, ...] = ()

    @property
    def type(self) -> NumberType:
        """The type of its integers. 7 bits count as int8, since quantizers use that many to avoid saturation."""
        levels = self.high - self.low + 1
        if levels < 2**7 - 1:
            return NumberType.INT4
        return NumberType.INT8 if levels <= 2**8 else NumberType.INT16 if levels <= 2**16 else NumberType.INT32

    @property
    def tensors(self) -> list[str]:
        return [each for each in (self.scale, self.zero) if isinstance(each, str)]

    def block_counts(self, shape: tuple[Dim, ...]) -> tuple[Dim, ...]:
        return tuple(
            size if block == 1 else size // block if block and isinstance(size, int) else 1
            for size, block in zip(shape, self.blocks, strict=True)
        )

    def parameters(self, shape: tuple[Dim, ...], read: Callable[[str], Array]) -> tuple[Array, Array]:
        """The scale and the zero point, so that they broadcast against a tensor of this shape."""

        def spread(given: float | str) -> Array:
            values = np.asarray(read(given) if isinstance(given, str) else given, np.float64)
            if values.size == 1:
                return values.reshape(())
            values = values.reshape([each if isinstance(each, int) else -1 for each in self.block_counts(shape)])
            for axis, block in enumerate(self.blocks):
                values = values.repeat(block, axis) if block > 1 and values.shape[axis] > 1 else values
            return values

        return spread(self.scale), spread(self.zero)

    def rounded(self, real: Array, scale: Array, zero: Array) -> Array:
        """The integers, as floats. The kernels multiply by the scale's inverse in float32, which decides near ties."""
        return np.asarray(np.clip(np.rint(real * (1 / scale).astype(np.float32)) + zero, self.low, self.high))

    def grid(self, scale: Array, zero: Array) -> QuantizationGrid | None:
        if scale.size == zero.size == 1:
            return QuantizationGrid(scale.item(), int(zero.item()), self.low, self.high)
        lows, highs = scale * (self.low - zero), scale * (self.high - zero)
        whole = QuantizationGrid.between(float(lows.min()), float(highs.max()), self.high - self.low + 1)
        if not whole or max(lows.shape) < lows.size:
            return whole
        spans = tuple(zip(lows.ravel().tolist(), highs.ravel().tolist(), strict=True))
        axis = lows.shape.index(lows.size) - lows.ndim
        return QuantizationGrid(whole.scale, whole.zero_point, whole.low, whole.high, spans, axis)


def quantizer_of(call: AtenCall, program: AtenProgram) -> AtenQuantizer | None:
    if call.operator not in _OPERATORS:
        return None
    (kind, blocks), given = _OPERATORS[call.operator], call.arguments
    integers = {"quantize": program.dtype(call.outputs[0]), "dequantize": program.dtype(call.inputs[0])}
    if not (dtype := integers.get(kind, "int32")).startswith(("int", "uint")):
        return None

    def parameter(key: str) -> float | str:
        return call.tensor(key, f"{key}s") or float(given.get(key) or 0)

    low, high = program.numbers([given["quant_min"], given["quant_max"]]) or (np.iinfo(dtype).min, np.iinfo(dtype).max)
    shared = tuple(blocks(given, len(program.shape(call.inputs[0]))))
    return AtenQuantizer(kind, parameter("scale"), parameter("zero_point"), int(low), int(high), shared)


def dequantized(integers: Array, scale: Array, zero: Array) -> Array:
    wide = np.float32 if integers.itemsize <= 2 else np.float64
    return np.asarray((integers.astype(wide) - zero.astype(wide)) * scale.astype(wide), np.float32)
