"""The SNR of each sample, as one line."""

import math
from collections.abc import Sequence

from paritop_tui.formatting.numbers import sparkline

_MAX_BARS = 32
_MIN_SPAN_DB = 20
"""The least range of the bars, so that a decibel of scatter does not look like drift."""


def drift_line(snrs: Sequence[float], width: int) -> str:
    """Bars from the first sample to the last. Where samples share a bar, it shows the worst of them."""
    if len(snrs) < 2 or all(snr == math.inf for snr in snrs):
        return ""
    snrs = [-math.inf if math.isnan(snr) else snr for snr in snrs]
    figures = f"{_figure(snrs[0])} → {_figure(snrs[-1])} dB"
    if _figure(min(snrs)) not in (_figure(snrs[0]), _figure(snrs[-1])):
        figures += f", low {_figure(min(snrs))}"
    bars = min(len(snrs), _MAX_BARS, max(width - len(figures) - 1, 4))
    worst = [min(snrs[len(snrs) * bar // bars : len(snrs) * (bar + 1) // bars]) for bar in range(bars)]
    return f"{sparkline(worst, _MIN_SPAN_DB)} {figures}"


def _figure(snr: float) -> str:
    return str(math.floor(snr)) if math.isfinite(snr) else "∞" if snr > 0 else "-∞"
