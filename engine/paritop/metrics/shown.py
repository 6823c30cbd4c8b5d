"""Figures as text. It imports no NumPy, so that the dashboard can paint before that has loaded."""

import math

NO_KL = 1e-6
"""A KL divergence up to this is shown as 0."""


def show_db(value: float) -> str:
    """Format a figure in dB, rounded down so that one under a limit never reads as the limit."""
    if math.isinf(value):
        return "exact" if value > 0 else "-inf dB"
    return f"{math.floor(value * 10) / 10:.1f} dB"


def show_share(share: float, decimals: int = 1) -> str:
    """Format a percentage, rounded down so that it never reads as a limit that it misses, or wrongly as 100%."""
    return f"{math.floor(100 * 10**decimals * share + 1e-9) / 10**decimals:.{decimals}f}%"


def show_kl(kl: float) -> str:
    """Format a KL divergence to two digits, within the six columns of a cell."""
    if 1e-3 <= kl < math.inf:
        return f"{kl:.{max(1 - math.floor(math.log10(kl)), 0)}f}"
    return "0" if kl <= NO_KL else f"{kl:.1e}".replace("e-0", "e-")
