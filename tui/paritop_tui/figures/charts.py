"""Figures at the resolution of a picture, with their ticks and captions. Positions run from 0 to 1."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from paritop.frontend import Array, show_shape
from paritop_tui.figures.summary import (
    BINS,
    GRID,
    HUGE,
    ChannelFigures,
    HeatMap,
    PositionFigures,
    TensorFigures,
    TopClasses,
)
from paritop_tui.formatting.language import DIVERGENCE, SAME_TOP
from paritop_tui.formatting.text import count
from paritop_tui.formatting.units import decibels

Ticks = list[tuple[float, str]]
NOTHING_FINITE = "No element is finite on both sides"


class BarChart(NamedTuple):
    heights: Array
    """The height of each bar, which is infinite for a broken one."""
    x_ticks: Ticks
    y_ticks: Ticks


def number(value: float, digits: int = 3) -> str:
    if isinstance(value, int):
        return str(value)
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else "inf" if value > 0 else "-inf"
    if abs(value) == HUGE:
        return f"{'>' if value > 0 else '<'}{value:.0e}".replace("+", "")
    return f"{value + 0.0:.{digits}g}".replace("e-0", "e-").replace("e+0", "e").replace("e+", "e")


def facts(figures: TensorFigures) -> list[tuple[str, bool]]:
    """A few phrases, and whether each is alarming."""
    if positions := figures.positions:
        kl, same_top = DIVERGENCE.show(float(np.mean(positions.kl))), SAME_TOP.show(positions.same_top)
        return [(each, False) for each in (show_shape(positions.shape), f"KL {kl}", f"{same_top} same top")]
    phrases = [(show_shape(figures.shape) if figures.shape else "scalar", False)]
    if figures.broken:
        phrases.append((f"{figures.broken:,} NaN or inf on one side", True))
    if figures.compared:
        rest = "the rest " if figures.broken else ""
        phrases.append((rest + decibels(figures.snr_db), False))
    if figures.max_abs:
        phrases.append((f"max error {number(figures.max_abs)}", False))
    if alike := math.prod(figures.shape) - figures.compared - figures.broken:
        phrases.append((f"{alike:,} masked, NaN or inf on both sides", False))
    return phrases


def without_errors(figures: TensorFigures) -> str:
    """Why no error has a size to draw. Empty if some have."""
    if figures.max_abs:
        return ""
    if not figures.compared:
        return NOTHING_FINITE
    whole = figures.compared == math.prod(figures.shape)
    return "No error: every element is equal" if whole else "No error in the elements that can be compared"


def histogram(figures: TensorFigures, most: int) -> BarChart:
    """The histogram of the errors, with an odd number of bars, so that one is centred on zero.

    Heights are logarithmic, so that one outlier shows.
    """
    bars = min(most, max(int(2 * math.sqrt(figures.compared)), 15), BINS) - 1 | 1
    counts = np.add.reduceat(figures.histogram, np.round(np.arange(bars) * BINS / bars).astype(int))
    top = math.log1p(counts.max())
    powers = [10**power for power in range(int(math.log10(counts.max())) + 1)]
    y_ticks = [(math.log1p(each) / top, _rounded(each)) for each in (powers if len(powers) > 1 else {1, counts.max()})]
    limit = number(figures.max_abs, 2)
    return BarChart(np.log1p(counts) / top, [(0, f"-{limit}"), (0.5, "0"), (1, limit)], y_ticks)


def _rounded(amount: int) -> str:
    return f"{amount // 10**6}M" if amount >= 10**6 else f"{amount // 1000}k" if amount >= 1000 else str(amount)


def channel_bars(channels: ChannelFigures, most: int) -> BarChart:
    """The RMS error by channel. Where channels share a bar, it shows the worst of them."""
    errors, size = channels.rms_error, len(channels.rms_error)
    top = float(errors[np.isfinite(errors)].max(initial=0))
    x_ticks = [((at + 0.5) / size, str(at)) for at in dict.fromkeys((0, size // 2, size - 1))]
    y_ticks = [(share, number(top * share, 2)) for share in ((0, 0.5, 1) if top else (0,))]
    return BarChart(_resized(errors, min(most, size), 0) / (top or 1), x_ticks, y_ticks)


def kl_bars(kl: Sequence[float], most: int) -> BarChart:
    """The KL divergence by position. Where positions share a bar, it shows the worst of them."""
    values, size = np.nan_to_num(np.array(kl), nan=math.inf, posinf=math.inf), len(kl)
    top = float(values[np.isfinite(values)].max(initial=0))
    x_ticks = [((at + 0.5) / size, str(at + 1)) for at in dict.fromkeys((0, size // 2, size - 1))]
    y_ticks = [(share, DIVERGENCE.show(top * share)) for share in ((0, 0.5, 1) if top else (0,))]
    return BarChart(_resized(values, min(most, size), 0) / (top or 1), x_ticks, y_ticks)


def position_rows(positions: PositionFigures) -> list[tuple[str, ...]]:
    """A table of the worst positions, heading first. Each side has its likeliest token's id and probability."""
    rows = (
        (
            str(at + 1),
            DIVERGENCE.show(positions.kl[at]),
            f"{ours} {our_share:4.0%}",
            "=" if ours == theirs else "≠",
            f"{theirs} {their_share:4.0%}",
        )
        for at, (ours, our_share), (theirs, their_share) in positions.worst
    )
    return [("after", "KL", "source's id", "", "converted"), *rows]


def spaced(ticks: Ticks, gap: float) -> Ticks:
    """The ticks, without those that follow another by less than `gap`."""
    kept: Ticks = []
    for tick in ticks:
        kept += [tick] * (not kept or tick[0] - kept[-1][0] >= gap)
    return kept


def channel_captions(channels: ChannelFigures) -> list[str]:
    """Captions for the plot of channels, from the longest to the shortest."""
    if (broken := np.flatnonzero(np.isinf(channels.rms_error))).size:
        return [f"× NaN or inf in {count(broken.size, 'channel')}, first in {broken[0]}", "× NaN or inf"]
    largest, weakest = int(channels.rms_error.argmax()), int(channels.snr_db.argmin())
    full = f"most in {largest}, lowest SNR in {weakest}: {decibels(channels.snr_db[weakest])}"
    return [f"RMS along axis {channels.axis} · {full}", full, f"most in {largest}"]


def points(figures: TensorFigures, columns: int, rows: int) -> tuple[Array, Array]:
    """Source values across and converted values up, with one point for each dot of the picture that has any."""
    columns, rows = min(columns, GRID), min(rows, GRID)
    across, up = np.nonzero(_resized(_resized(figures.pairs, columns, 0), rows, 1))
    return (across + 0.5) / columns, (up + 0.5) / rows


def value_ticks(figures: TensorFigures) -> Ticks:
    low, high = figures.span
    middle = -low / (high - low) if low < 0 < high and 0.3 < -low / (high - low) < 0.7 else 0.5
    values = low, 0.0 if middle != 0.5 else (low + high) / 2, high
    largest = max(-low, high)
    digits = max(math.ceil(math.log10(largest / (high - low) * 30)), 3 if largest >= 100 else 2)
    return [(at, number(value, digits)) for at, value in zip((0, middle, 1), values, strict=True)]


def heat(heat_map: HeatMap, rows: int, columns: int) -> tuple[Array, float]:
    """The heat map as shares of the largest finite error, and that error. Shrinking keeps the worst of each block."""
    top = float(heat_map.error[np.isfinite(heat_map.error)].max(initial=0))
    return _resized(_resized(heat_map.error, rows, 0), columns, 1) / (top or 1), top


def heat_caption(figures: TensorFigures, heat_map: HeatMap) -> str:
    down, across = heat_map.axes
    return f"axis {down} ({figures.shape[down]}) down, {across} ({figures.shape[across]}) across"


def part_rows(figures: TensorFigures) -> list[tuple[str, ...]]:
    """A table of the error of each part, heading first."""
    rows = (
        (each.name, "NaN or inf" if each.broken else decibels(each.snr_db), number(each.max_abs), _span(each))
        for each in figures.parts
    )
    return [("part", "SNR", "max error", "values"), *rows]


def _span(figures: TensorFigures) -> str:
    return " to ".join(number(each) for each in figures.span) if figures.max_abs else ""


def class_caption(classes: TopClasses) -> str:
    row = "" if classes.row is None else f"row {classes.row}: "
    return row + ("the first agrees" if classes.source[0][0] == classes.converted[0][0] else "the first differs")


def _resized(array: Array, size: int, axis: int) -> Array:
    """The maximum of each stretch when shrinking, and repeats when growing."""
    resized: Array = np.maximum.reduceat(array, np.arange(size) * array.shape[axis] // size, axis)
    return resized
