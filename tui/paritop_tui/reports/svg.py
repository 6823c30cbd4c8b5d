"""The outlines of the HTML page's plots, in a box of 1 by 1 that the page stretches and colours."""

from typing import NamedTuple

import numpy as np

from paritop.frontend import Array
from paritop_tui.figures import charts
from paritop_tui.figures.summary import HeatMap, TensorFigures

SIZE = 1000
_DOTS = 110, 70
_CELLS = 64
_LEVELS = 8


def bars(heights: Array, broken: bool = False) -> str:
    """The finite bars, or else the broken ones at full height."""
    step, chosen = SIZE / len(heights), np.isinf(heights) if broken else np.isfinite(heights) & (heights > 0)
    gap = step * 0.08 if len(heights) <= 70 else 0
    return "".join(
        f"M{at * step + gap:.1f} {SIZE}v-{max(min(heights[at], 1) * SIZE, 8):.0f}h{step - 2 * gap:.1f}V{SIZE}z"
        for at in np.flatnonzero(chosen)
    )


def dots(figures: TensorFigures) -> str:
    across, up = charts.points(figures, *_DOTS)
    return "".join(f"M{x * SIZE:.0f} {(1 - y) * SIZE:.0f}h.1" for x, y in zip(across, up, strict=True))


class HeatMapOutlines(NamedTuple):
    rows: int
    columns: int
    top: float
    levels: list[tuple[float, str]]
    """An opacity, and the outline of the cells that have it."""
    broken: str


def heat(heat_map: HeatMap) -> HeatMapOutlines:
    rows, columns = (min(size, _CELLS) for size in heat_map.error.shape)
    shares, top = charts.heat(heat_map, rows, columns)
    levels = np.ceil(shares * _LEVELS)
    outlines = [(((level - 0.7) / (_LEVELS - 0.7)), _cells(levels == level)) for level in range(1, _LEVELS + 1)]
    return HeatMapOutlines(rows, columns, top, [each for each in outlines if each[1]], _cells(np.isinf(shares)))


def _cells(chosen: Array) -> str:
    """An SVG path for the chosen cells, with one rectangle for each run in a row."""
    edges = np.argwhere(np.diff(chosen, prepend=False, append=False)).reshape(-1, 4)
    return "".join(f"M{start} {row}H{end}v1H{start}z" for row, start, _, end in edges)
