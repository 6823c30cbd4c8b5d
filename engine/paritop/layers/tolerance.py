"""How much error rounding explains in a tensor as a whole."""

import math
from dataclasses import dataclass

import numpy as np

from paritop.core.tensors import Array, QuantizationGrid
from paritop.metrics.decibels import decibels
from paritop.metrics.tensor_error import TensorError

_PREDICTION_SLACK = 2.0
"""A cause's prediction may be off by this many times the allowance, since it is computed on the plain source."""
_FINEST_DB = 85.0
"""No prediction needs to agree better than this, since causes are computed in float32."""


@dataclass(frozen=True)
class OperatorTolerance:
    """An operator's allowance, pooled over its tensor. It tells whether a cause leaves no more than rounding."""

    allowed_rms: float
    signal_rms: float
    grid: QuantizationGrid | None
    """The quantization parameters of the conversion's tensor."""

    @property
    def allowed_db(self) -> float:
        """The signal-to-noise ratio down to which rounding explains an error."""
        return decibels(self.signal_rms**2, self.allowed_rms**2)

    @property
    def limit_db(self) -> float:
        return min(self.allowed_db - 20 * math.log10(_PREDICTION_SLACK), _FINEST_DB)

    def within_range(self, expected: Array) -> Array:
        return np.clip(expected, *self.grid.span) if self.grid and expected.dtype.kind == "f" else expected

    def error(self, expected: Array, actual: Array) -> TensorError:
        """The error, leaving out what the calibrated range clips."""
        return TensorError.between(self.within_range(expected), self.within_range(actual))

    def accepts(self, error: TensorError) -> bool:
        return error.snr_db >= self.limit_db > 0 or error.rms <= _PREDICTION_SLACK * self.allowed_rms
