"""Whether an operator's own error is more than rounding explains. docs/layers.md has the measured levels."""

import math
from dataclasses import dataclass

import numpy as np

from paritop.core.graph import Op, OpFamily
from paritop.core.model import Precision
from paritop.core.tensors import Array, QuantizationGrid
from paritop.layers.graph_index import INERT, GraphSegment
from paritop.metrics.comparison import TensorComparison
from paritop.metrics.decibels import decibels, power

_LIMITS_DB = {
    Precision.FP32: 85.0,
    Precision.FP16: 42.0,
    Precision.INT16: 42.0,
    Precision.WEIGHTS: 18.0,
    Precision.DYNAMIC: 18.0,
    Precision.INT8: 18.0,
}
_WEIGHTLESS_INT8_DB = 27.0
"""With no weights to round, only the output's own rounding is left."""
_FEW_ELEMENTS, _FEW_SLACK_DB = 32, 5.0
"""The ratio of a handful of values swings by chance."""
_ROUNDED = (OpFamily.CONV, OpFamily.DENSE, OpFamily.RECURRENT, OpFamily.LOOKUP, OpFamily.NORM, OpFamily.OTHER)
_ROUNDING_STEPS = 1.5
_SATURATED_DB = 13.0
"""Random inputs clip a little in any calibrated model."""


def _has_weights(op: Op) -> bool:
    """Whether it reads constants that a quantizer may have rounded."""
    return op.family in _ROUNDED or bool(op.weights) or (op.family is OpFamily.ARITHMETIC and len(op.inputs) == 1)


@dataclass(frozen=True)
class TensorError:
    """The difference between two tensors, in three figures."""

    snr_db: float
    max_abs: float
    rms: float

    @classmethod
    def between(cls, expected: Array, actual: Array) -> "TensorError":
        signal = noise = largest = compared = 0.0
        with np.errstate(all="ignore"):
            for block in TensorComparison(expected, actual, skip_fills=True).blocks():
                if block.broken:
                    return cls(-math.inf, math.inf, math.inf)
                signal, noise = signal + power(block.expected), noise + power(block.error)
                largest, compared = max(largest, float(block.error.max(initial=0))), compared + block.compared
        return cls(decibels(signal, noise), largest, math.sqrt(noise / (compared or 1)))


@dataclass(frozen=True)
class OperatorTolerance:
    """How much error of its own an operator may add."""

    limit_db: float
    grid: QuantizationGrid | None
    """That of the conversion's tensor."""
    step: float
    """Between two values that it can hold, or 0."""

    @classmethod
    def of(
        cls,
        precision: Precision,
        grid: QuantizationGrid | None,
        source: GraphSegment,
        converted: GraphSegment,
        observed: Array,
    ) -> "OperatorTolerance":
        limit = _LIMITS_DB[precision]
        weightless = not any(map(_has_weights, (*source.ops, *converted.ops)))
        if precision.quantized and weightless:
            if precision is Precision.WEIGHTS and not any(op.family is OpFamily.CAST for op in converted.ops):
                limit = _LIMITS_DB[Precision.FP16]  # This stretch is not quantized at all.
            elif all(sum(op.family not in INERT for op in side.ops) <= 1 for side in (source, converted)):
                limit = _WEIGHTLESS_INT8_DB
        step = grid.scale if grid else 0.0
        if not grid and converted.ops and converted.ops[-1].type == "DynamicQuantizeLinear":
            step = float(np.nan_to_num(max(observed.max(), 0) - min(observed.min(), 0), posinf=0)) / 255
        few = observed.size < _FEW_ELEMENTS and precision is not Precision.FP32
        return cls(limit - _FEW_SLACK_DB * few, grid, step)

    def within_range(self, expected: Array) -> Array:
        return np.clip(expected, *self.grid.span) if self.grid and expected.dtype.kind == "f" else expected

    def error(self, expected: Array, actual: Array) -> TensorError:
        """Without what the calibrated range cuts off."""
        return TensorError.between(self.within_range(expected), actual)

    def accepts(self, error: TensorError) -> bool:
        return error.snr_db >= self.limit_db or error.rms <= _ROUNDING_STEPS * self.step

    def saturates(self, whole: TensorError) -> bool:
        """`whole` includes what the calibrated range cuts off."""
        return self.grid is not None and whole.snr_db < _SATURATED_DB and whole.rms > _ROUNDING_STEPS * self.step
