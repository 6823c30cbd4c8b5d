"""The difference between two tensors, in a few figures."""

import math
from dataclasses import dataclass

import numpy as np

from paritop.core.tensors import Array
from paritop.metrics.comparison import TensorComparison, are_plain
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
        comparison = TensorComparison(expected, actual, skip_fills=True)
        with np.errstate(all="ignore"):
            if quick := cls._in_float32(comparison):
                return quick
            for block in comparison.blocks():
                if block.broken:
                    return cls(-math.inf, math.inf, math.inf)
                signal, noise = signal + power(block.expected), noise + power(block.error)
                largest, compared = max(largest, float(block.error.max(initial=0))), compared + block.compared
        return cls(decibels(signal, noise), largest, math.sqrt(noise / (compared or 1)))

    @classmethod
    def _in_float32(cls, comparison: TensorComparison) -> "TensorError | None":
        signal = noise = largest = 0.0
        for _, expected, error in comparison.plain_blocks() or ():
            signal, noise, largest = signal + power(expected), noise + power(error), max(largest, float(error.max()))
        size = math.prod(comparison.shape) or 1
        if are_plain(signal / size) and (are_plain(noise / size) or noise == largest == 0):
            return cls(decibels(signal, noise), largest, math.sqrt(noise / size))
        return None


def agreement_db(expected: Array, actual: Array) -> float:
    """The signal-to-noise ratio, which is infinitely bad if the shapes differ."""
    return TensorError.between(expected, actual).snr_db if expected.shape == actual.shape else -math.inf
