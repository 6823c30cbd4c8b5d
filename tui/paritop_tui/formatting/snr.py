"""The figure that stands for a result in a cell. Where it has several outputs, that of the worst."""

import math
import statistics
from collections.abc import Callable

from paritop.history.changes import output_snr_db
from paritop.results import OutputResult, Result
from paritop_tui.formatting.numbers import decibels


def lowest_db(result: Result) -> float | None:
    return min((snr for snr in map(output_snr_db, result.outputs) if snr is not None), default=None)


def median_db(result: Result) -> float | None:
    """The median SNR over the samples. The verdict's figure is that of the worst, which moves much more by chance."""
    series = (_by_sample(output) for output in result.outputs)
    return min((statistics.median_low(snrs) for snrs in series if len(snrs) > 2), default=None)


def worst_sample(result: Result) -> int | None:
    ranked = ((snr, sample) for output in result.outputs for sample, snr in enumerate(_by_sample(output)))
    return min(ranked, default=(0, None))[1]


def _by_sample(output: OutputResult) -> list[float]:
    return [-math.inf if math.isnan(snr) else snr for snr in output.snr_by_sample]


def snr_text(result: Result, figure: Callable[[Result], float | None] = lowest_db) -> str:
    snr = figure(result)
    return "" if snr is None else decibels(snr) + (" dB" if math.isfinite(snr) else "")
