"""Numbers in a few characters."""

import math
from collections.abc import Sequence

_BARS = "▁▂▃▄▅▆▇█"


def decibels(snr: float | None) -> str:
    """A ratio in dB without the unit, rounded down as a verdict's figure is, so that it reads the same everywhere."""
    if snr is None or math.isnan(snr):
        return "n/a"
    if math.isinf(snr):
        return "exact" if snr > 0 else "-∞"
    return f"{math.floor(snr * 10) / 10:.1f}" if abs(snr) < 100 else str(math.floor(snr))


def number(value: float | None, form: str = ".3g") -> str:
    return "n/a" if value is None else format(value, form)


def shape(sizes: Sequence[int]) -> str:
    return "×".join(map(str, sizes)) or "scalar"


def sparkline(figures: Sequence[float], min_span: float) -> str:
    """A bar for each figure. They span at least `min_span`, so that scatter does not look like change."""
    finite = [each for each in figures if math.isfinite(each)] or [0.0]
    top = max(finite) + (min_span if math.inf in figures else 0)
    span = max(top - min(finite), min_span)
    heights = (max(0.0, min(1 - (top - each) / span, 1.0)) for each in figures)
    return "".join(_BARS[round(height * (len(_BARS) - 1))] for height in heights)
