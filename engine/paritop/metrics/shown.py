"""Figures as text. It imports no NumPy, so that the dashboard can paint before that has loaded."""

import math

NO_KL = 1e-6
"""Less is shown as none."""


def show_db(value: float) -> str:
    """Rounded down, so that a figure under a limit never reads as the limit."""
    if math.isinf(value):
        return "exact" if value > 0 else "-inf dB"
    return f"{math.floor(value * 10) / 10:.1f} dB"


def show_share(share: float, decimals: int = 1) -> str:
    """Rounded down too, so that a figure that misses its limit never reads as the limit, nor nearly all as all."""
    return f"{math.floor(100 * 10**decimals * share + 1e-9) / 10**decimals:.{decimals}f}%"


def show_kl(kl: float) -> str:
    """To two digits, and in the six columns that a cell has."""
    if 1e-3 <= kl < math.inf:
        return f"{kl:.{max(1 - math.floor(math.log10(kl)), 0)}f}"
    return "0" if kl <= NO_KL else f"{kl:.1e}".replace("e-0", "e-")
