"""The element types that ONNX rounds to, most of which NumPy lacks."""

from dataclasses import dataclass

import numpy as np

from paritop.backends.onnxruntime.reading.nodes import Tensor
from paritop.core.graph import NumberType
from paritop.core.tensors import Array


@dataclass(frozen=True)
class NarrowType:
    number: NumberType
    bits: int
    low: float
    high: float
    mantissa: int | None = None
    """The number of a float's mantissa bits. None for an integer."""
    bias: int = 0
    """A float's exponent bias."""

    def step(self, values: Array) -> Array:
        """The gap from each value to the next one of larger magnitude."""
        if self.mantissa is None:
            return np.ones((), np.float32)
        exponents = np.frexp(np.maximum(np.abs(values, dtype=np.float32), np.float32(2.0 ** (1 - self.bias))))[1]
        return np.asarray(np.ldexp(np.float32(1), exponents - 1 - self.mantissa))

    def rounded(self, values: Array) -> Array:
        """Round values to this type: to the nearest, with ties to even, and saturating."""
        step = self.step(values)
        return np.asarray(np.clip(np.rint(values / step) * step, self.low, self.high), np.float32)

    def from_bytes(self, data: Array, count: int) -> Array:
        """Decode `count` elements. Integers come as int8 or uint8, and floats as float32."""
        if self.number is NumberType.BF16:
            return (data.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
        codes, half = unpacked(data, self.bits)[:count], 1 << self.bits - 1
        if self.mantissa is None:
            return (codes ^ half).astype(np.int8) - np.int8(half) if self.low else codes
        exponents, fractions = np.divmod(np.arange(half), 1 << self.mantissa)
        sizes = (fractions / (1 << self.mantissa) + (exponents > 0)) * 2.0 ** (np.maximum(exponents, 1) - self.bias)
        sizes[sizes > self.high] = np.nan
        return np.asarray(np.concatenate([sizes, -sizes]).astype(np.float32)[codes])


def unpacked(data: Array, bits: int) -> Array:
    """The codes in these bytes along their last axis, with the low bits of each byte first."""
    codes = (data[..., None] >> np.arange(0, 8, bits, dtype=np.uint8)) & np.uint8((1 << bits) - 1)
    return np.asarray(codes).reshape(*data.shape[:-1], -1)


NARROW_TYPES: dict[int, NarrowType] = {
    Tensor.INT32: NarrowType(NumberType.INT32, 32, -(2**31), 2**31 - 1),
    Tensor.INT16: NarrowType(NumberType.INT16, 16, -32768, 32767),
    Tensor.UINT16: NarrowType(NumberType.INT16, 16, 0, 65535),
    Tensor.INT8: NarrowType(NumberType.INT8, 8, -128, 127),
    Tensor.UINT8: NarrowType(NumberType.INT8, 8, 0, 255),
    Tensor.INT4: NarrowType(NumberType.INT4, 4, -8, 7),
    Tensor.UINT4: NarrowType(NumberType.INT4, 4, 0, 15),
    Tensor.FLOAT16: NarrowType(NumberType.FP16, 16, -np.inf, np.inf, 10, 15),
    Tensor.BFLOAT16: NarrowType(NumberType.BF16, 16, -np.inf, np.inf, 7, 127),
    Tensor.FLOAT8E4M3FN: NarrowType(NumberType.FP8, 8, -448, 448, 3, 7),
    Tensor.FLOAT8E4M3FNUZ: NarrowType(NumberType.FP8, 8, -240, 240, 3, 8),
    Tensor.FLOAT8E5M2: NarrowType(NumberType.FP8, 8, -57344, 57344, 2, 15),
    Tensor.FLOAT8E5M2FNUZ: NarrowType(NumberType.FP8, 8, -57344, 57344, 2, 16),
    23: NarrowType(NumberType.INT4, 4, -6, 6, 1, 1),  # FLOAT4E2M1. Older schemas have no names for these three.
    25: NarrowType(NumberType.INT4, 2, 0, 3),  # UINT2
    26: NarrowType(NumberType.INT4, 2, -2, 1),  # INT2
}
NARROW_FLOATS = {code: each.number for code, each in NARROW_TYPES.items() if each.mantissa is not None}
FLOATS = {Tensor.FLOAT, Tensor.DOUBLE, *NARROW_FLOATS}
