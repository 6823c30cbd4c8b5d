"""Where a source's conversions lie on a plot of size against KL. Both scales are logarithmic, and run from 0 to 1."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from paritop.history.changes import FLOORS, KL
from paritop.results import Result
from paritop_tui.formatting.distinct_names import telling_names
from paritop_tui.formatting.language import DIVERGENCE
from paritop_tui.formatting.units import size

_MARGIN = 0.02
_DECADES = 4
"""The most decades on the KL axis. Anything lower is drawn on the axis, so that a float file leaves others room."""


class Point(NamedTuple):
    across: float
    up: float
    result: Result
    name: str


class TradeOff(NamedTuple):
    points: list[Point]
    """The smallest first."""
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def trade_off(results: Sequence[Result]) -> TradeOff | None:
    """The plot of these results. None if fewer than two have a size and a KL divergence."""
    known = sorted(
        (
            (math.log(each.converted_bytes), math.log10(max(kl, FLOORS[KL])), each)
            for each in results
            if each.converted_bytes and (kl := DIVERGENCE.of(each)) is not None and math.isfinite(kl)
        ),
        key=lambda each: each[:2],
    )
    if len(known) < 2:
        return None
    margin = (known[-1][0] - known[0][0]) * _MARGIN or 1
    left, right = known[0][0] - margin, known[-1][0] + margin
    least, most = min(each[1] for each in known), max(each[1] for each in known)
    top = math.floor(most) + 1
    bottom = max(math.floor(least), top - _DECADES)
    points = [
        Point((x - left) / (right - left), max(y - bottom, 0) / (top - bottom), result, name)
        for (x, y, result), name in zip(known, telling_names([each[2].converted for each in known]), strict=True)
    ]
    y_ticks = [
        ((power - bottom) / (top - bottom), "≤" * (least < power == bottom) + f"{10.0**power:g}".replace("e-0", "e-"))
        for power in range(bottom, top + 1)
    ]
    return TradeOff(points, [(each.across, size(each.result)) for each in points], y_ticks)
