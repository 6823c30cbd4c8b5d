"""Where in the picture the error is. Lightness carries it, so hue is not needed."""

import math

import numpy as np
from rich.style import Style
from rich.text import Text
from textual.color import Color, Gradient

from paritop_tui.dashboard.pictures.canvas import Canvas, Drawing, PlotColours, sentence_drawing
from paritop_tui.figures import charts
from paritop_tui.figures.summary import TensorFigures

_LEVELS = 16
_SHADES = "·░▒▓█"
_TITLE = "Heat map: largest error"


def heat_map(figures: TensorFigures, canvas: Canvas) -> Drawing:
    assert figures.heat_map
    if not figures.worst or canvas.height < 2:
        return sentence_drawing(_TITLE, "Enter zooms" if figures.worst else charts.without_errors(figures), canvas)
    palette = canvas.palette
    lines, columns = _fitted(figures.heat_map.error.shape, canvas.height - 1, canvas.width)
    shares, top = charts.heat(figures.heat_map, lines if palette.plain else 2 * lines, columns)
    if palette.plain:
        rows = [Text("".join(map(_shade, row))) for row in shares]
        scale = Text(_SHADES)
    else:
        colours = _ramp(palette)
        levels = np.where(np.isinf(shares), _LEVELS + 1, np.ceil(shares.clip(0, 1) * _LEVELS)).astype(int)
        rows = [
            Text.assemble(*(_cell(colours, above, below) for above, below in zip(upper, lower, strict=True)))
            for upper, lower in zip(levels[::2], levels[1::2], strict=True)
        ]
        scale = Text.assemble(*(("▄", colour.hex) for colour in colours[: _LEVELS + 1 : 2]))
    legend = Text.assemble("0 ", scale, f" {charts.number(top, 2)}", style=palette.muted.hex)
    if figures.broken:
        legend.append("  × NaN or inf", palette.broken.hex)
    centred = (Text(" " * ((canvas.width - line.cell_len) // 2)) + line for line in (*rows, legend))
    above = [Text()] * ((canvas.height - 1 - lines) // 2)
    body = Text("\n", no_wrap=True).join([*above, *centred])
    return Drawing(_TITLE, body, [charts.heat_caption(figures, figures.heat_map)])


def _fitted(shape: tuple[int, ...], lines: int, columns: int) -> tuple[int, int]:
    """The lines and columns of a heat map. Its cells stay square, unless that would leave a thin strip.

    A character is twice as tall as wide.
    """
    scale = min(2 * lines / shape[0], columns / shape[1])
    if max(shape) > 4 * min(shape):
        return lines, columns
    scale = math.floor(scale) or scale
    return max(math.ceil(shape[0] * scale / 2 - 1e-9), 1), max(round(shape[1] * scale), 1)


def _ramp(palette: PlotColours) -> list[Color]:
    """The heat map's colours, from just off the background to far from it. The last is for NaN and infinity."""
    dark = palette.background.brightness < 0.5
    stops = (
        (palette.fail.darken(0.25), palette.fail, palette.warm)
        if dark
        else (palette.fail.lighten(0.35), palette.fail, palette.fail.darken(0.25))
    )
    gradient = Gradient.from_colors(palette.background.blend(palette.faint, 0.35), *stops)
    return [*(gradient.get_color(level / _LEVELS) for level in range(_LEVELS + 1)), palette.broken]


def _cell(colours: list[Color], above: int, below: int) -> tuple[str, Style]:
    if max(above, below) > _LEVELS:
        return "×", Style(color=colours[0].rich_color, bgcolor=colours[-1].rich_color, bold=True)
    return "▀", Style(color=colours[above].rich_color, bgcolor=colours[below].rich_color)


def _shade(share: float) -> str:
    return "×" if math.isinf(share) else _SHADES[round(share * (len(_SHADES) - 1))]
