"""The difference between two tensors, in a few figures."""

import math
from dataclasses import dataclass

import numpy as np

from paritop.core.tensors import Array
from paritop.metrics.comparison import TensorComparison
from paritop.metrics.decibels import decibels, power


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


def agreement_db(expected: Array, actual: Array) -> float:
    """The signal-to-noise ratio, which is infinitely bad if the shapes differ."""
    return TensorError.between(expected, actual).snr_db if expected.shape == actual.shape else -math.inf
