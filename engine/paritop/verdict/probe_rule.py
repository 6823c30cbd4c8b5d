"""Comparing an output on one probe, relative to its error on the ordinary samples."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from paritop.core import quantization
from paritop.core.counterparts import OutputMapping, SampleOutputs
from paritop.core.layouts import show_shape
from paritop.core.model import Precision
from paritop.core.tensors import Array
from paritop.inputs.masks import AttentionMask
from paritop.metrics.accumulator import MetricsAccumulator, SampleError
from paritop.metrics.comparison import TensorComparison
from paritop.metrics.decibels import decibels
from paritop.metrics.logits import row_shifts
from paritop.verdict.limits import ELEMENT_SLACK_DB, LIMITS_DB, ROUNDING_STEPS, WORSE_DB
from paritop.verdict.outcome import describe_not_finite


@dataclass(frozen=True)
class UsualError:
    """How one output did on the ordinary samples."""

    signal: float
    peak: float
    worst_db: float
    all_finite: bool
    """Whether the source's values were all finite."""
    is_logits: bool = False

    @classmethod
    def of(cls, samples: Sequence[SampleError], all_finite: bool, is_logits: bool = False) -> "UsualError":
        signal, peak = (
            statistics.median([getattr(each, key) for each in samples] or [0.0]) for key in ("signal", "peak")
        )
        typical = cls(signal, peak, math.inf, all_finite)
        return cls(signal, peak, min(map(typical.agreement_db, samples), default=-math.inf), all_finite, is_logits)

    def agreement_db(self, error: SampleError) -> float:
        """The lower of the whole tensor's figure and its worst element's. A weak signal counts as a usual one."""
        element = 2 * decibels(max(error.peak, self.peak), error.max_abs) + ELEMENT_SLACK_DB
        return min(decibels(max(error.signal, self.signal), error.noise), element)

    @property
    def suspect_below_db(self) -> float:
        return min(self.worst_db - WORSE_DB, LIMITS_DB[Precision.FP32])


@dataclass(frozen=True)
class OutputOnProbe:
    """One output on one probe."""

    agreement_db: float = math.inf
    not_finite: str = ""
    """How many values are NaN or infinite in only one model, and in which, in words."""
    misfit: str = ""
    """Both shapes in words, if they differ."""


def is_sound(expected: Array, usual: UsualError) -> bool:
    """Whether the source's output is usable as a reference: it is finite, or was not on the ordinary samples either."""
    has_no_number = expected.dtype.kind in "fc" and not np.isfinite(expected).all()
    return not (has_no_number and usual.all_finite)


def compare_on_probe(
    output: OutputMapping, run: SampleOutputs, usual: UsualError, padding: AttentionMask
) -> OutputOnProbe:
    assert output.converted
    expected, stored = run[0][output.source.name], output.align(run)
    if stored is None:
        shapes = show_shape(run[1][output.converted.name].shape), show_shape(expected.shape)
        return OutputOnProbe(-math.inf, misfit="its shape is {}, the source's {}".format(*shapes))
    expected, actual = quantization.decode(expected, output.source), output.to_real(stored)
    with np.errstate(all="ignore"):
        shifts = row_shifts(expected, actual) if usual.is_logits else None
        error = _error(expected, actual, shifts)
        if error.broken:  # This counts even at a padded position, since a NaN spreads through any sum over positions.
            has_inf, is_finite = bool(np.isinf(expected).any()), bool(np.isfinite(actual).all())
            words = describe_not_finite(error.broken, source_has_inf=has_inf, conversion_is_finite=is_finite)
            return OutputOnProbe(-math.inf, not_finite=words)
        hidden = padding.hidden_in(output.source.name, expected)
        if (hidden := output.undecided(expected, actual) if hidden is None else hidden) is not None:
            error = _error(expected, np.where(hidden, expected, actual if shifts is None else actual - shifts))
    return OutputOnProbe(math.inf if error.max_abs <= ROUNDING_STEPS * output.step else usual.agreement_db(error))


def _error(expected: Array, actual: Array, shifts: Array | None = None) -> SampleError:
    return MetricsAccumulator(class_scores=False).add(
        0, TensorComparison(expected, actual, skip_fills=True, shifts=shifts)
    )
