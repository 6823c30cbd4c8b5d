"""What the integers of a quantized TFLite tensor mean."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from paritop.backends.litert.schema import schema
from paritop.core.tensors import Array


@dataclass(frozen=True, eq=False)
class TfliteCoding:
    """Quantization parameters: a real value is `scale * (code - zero)`. Both broadcast once they are `spread`."""

    scale: Array
    zero: Array
    block: int = 1
    """The block size: how many neighbours along the last axis share a scale."""
    calibrated: tuple[float, float] | None = None
    """The range that it was made for, where the file says so. Symmetric codes may cover up to twice as much."""

    @classmethod
    def declared(cls, quantization: Any, rank: int) -> "TfliteCoding | None":
        """The coding that a `QuantizationParametersT` declares, with one scale or one for each channel."""
        if quantization is None or quantization.scale is None or not np.count_nonzero(quantization.scale):
            return None
        axis = quantization.quantizedDimension if rank > 1 else 0
        shape = [-1 if at == axis else 1 for at in range(rank)]
        zero = [0] if quantization.zeroPoint is None or not len(quantization.zeroPoint) else quantization.zeroPoint
        arrays = (np.asarray(each, np.float32) for each in (quantization.scale, zero))
        scale, zero = (each.reshape(shape if each.size > 1 else ()) for each in arrays)
        ends = [float(each[0]) for each in (quantization.min, quantization.max) if each is not None and len(each) == 1]
        return cls(scale, zero, calibrated=(ends[0], ends[1]) if len(ends) == 2 else None)

    @classmethod
    def single(cls, scale: float, zero: int = 0, calibrated: tuple[float, float] | None = None) -> "TfliteCoding":
        return cls(np.asarray(scale, np.float32), np.asarray(zero, np.float32), calibrated=calibrated)

    def parameters(self) -> Any:
        """As a `QuantizationParametersT`. It has no place for blocks."""
        table = schema.QuantizationParametersT()
        table.scale = self.scale.ravel()
        table.zeroPoint = np.broadcast_to(self.zero.ravel(), self.scale.size).astype(np.int64)
        table.quantizedDimension = int(np.argmax(self.scale.shape)) if self.scale.ndim else 0
        if self.calibrated:
            table.min, table.max = ([end] for end in self.calibrated)
        return table

    def spread(self, values: Array) -> Array:
        return np.repeat(values, self.block, -1) if self.block > 1 and values.ndim else values

    def real(self, codes: Array) -> Array:
        values = codes.astype(np.float32)
        values -= self.spread(self.zero)
        values *= self.spread(self.scale)
        return values

    def codes(self, values: Array) -> Array:
        """The codes for these real values, not yet rounded."""
        scale = self.spread(self.scale).astype(np.float64)
        return np.asarray(values / np.where(scale, scale, np.inf) + self.spread(self.zero))


def same_coding(one: TfliteCoding | None, other: TfliteCoding | None) -> bool:
    if one is None or other is None or one is other:
        return one is other
    if (one.scale.shape, one.block) != (other.scale.shape, other.block):
        return False
    return bool((one.scale == other.scale).all() and (one.zero == other.zero).all())
