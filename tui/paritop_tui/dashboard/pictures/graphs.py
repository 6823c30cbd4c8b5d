"""The three plots with axes, drawn by plotext."""

import numpy as np
from rich.text import Text
from textual_plotext import Plot

from paritop.frontend import Array
from paritop_tui.dashboard.pictures.canvas import Canvas, Drawing, sentence_drawing
from paritop_tui.figures import charts
from paritop_tui.figures.charts import BarChart, Ticks
from paritop_tui.figures.logits import LIKELIEST
from paritop_tui.figures.summary import TensorFigures

_LEAST = 16, 5
_EIGHTHS = " ▁▂▃▄▅▆▇█"


def histogram(figures: TensorFigures, canvas: Canvas) -> Drawing:
    title = "Error in log-probability" if figures.positions else "Error histogram"
    if why := charts.without_errors(figures) or _cramped(canvas):
        return sentence_drawing(title, why, canvas)
    axes = _Axes(canvas, charts.histogram(figures, canvas.width).y_ticks)
    bars = charts.histogram(figures, axes.columns)
    body = _bars(_Axes(canvas, bars.y_ticks, axes.margin), bars)
    return Drawing(title, body, ["↑ log count, converted − source →", "↑ log count"])


def channels(figures: TensorFigures, canvas: Canvas) -> Drawing:
    assert figures.channels
    title = "Error by channel"
    if why := _cramped(canvas) if figures.worst else charts.without_errors(figures):
        return sentence_drawing(title, why, canvas)
    axes = _Axes(canvas, charts.channel_bars(figures.channels, 1).y_ticks)
    bars = charts.channel_bars(figures.channels, axes.columns)
    return Drawing(title, _bars(axes, bars), charts.channel_captions(figures.channels))


def positions(figures: TensorFigures, canvas: Canvas) -> Drawing:
    assert figures.positions
    title, kl = "KL by position", figures.positions.kl
    if why := _cramped(canvas):
        return sentence_drawing(title, why, canvas)
    axes = _Axes(canvas, charts.kl_bars(kl, 1).y_ticks)
    return Drawing(title, _bars(axes, charts.kl_bars(kl, axes.columns)), ["↑ nats, after so many tokens →"])


def scatter(figures: TensorFigures, canvas: Canvas) -> Drawing:
    title = "Log-probabilities" if figures.positions else "Values"
    if why := _cramped(canvas) if figures.compared else charts.NOTHING_FINITE:
        return sentence_drawing(title, why, canvas)
    ticks = charts.value_ticks(figures)
    axes = _Axes(canvas, ticks)
    diagonal = np.linspace(0, 1, max(axes.columns // 3, 2))
    axes.mark(
        diagonal * (axes.columns - 1),
        diagonal * (axes.rows - 1),
        "·",
        canvas.palette.faint.blend(canvas.palette.muted, 0.5).rgb,
    )
    across, up = charts.points(figures, 2 * axes.columns, 4 * axes.rows)
    marker = "braille" if len(across) > 32 else "•"
    axes.mark(across * (axes.columns - 1), up * (axes.rows - 1), marker, canvas.palette.ink.rgb)
    caption = "↑ converted, source →"
    return Drawing(
        title,
        axes.build(ticks),
        [*[f"of the source's {LIKELIEST} likeliest tokens · {caption}"] * bool(figures.positions), caption],
    )


def _cramped(canvas: Canvas) -> str:
    return "Enter zooms" if canvas.width < _LEAST[0] or canvas.height < _LEAST[1] else ""


class _Axes:
    """A plot whose coordinates are its own character cells."""

    def __init__(self, canvas: Canvas, y_ticks: Ticks, margin: int = 0) -> None:
        self.margin = max(margin, *(len(label) for _, label in y_ticks))
        self.columns, self.rows, self.palette = canvas.width - self.margin - 1, canvas.height - 2, canvas.palette
        self._plot = plot = Plot()
        plot._limit_size(False, False)  # type: ignore[attr-defined]  # or it is cut to what stdout's size seems
        plot.plot_size(canvas.width, canvas.height)
        plot.theme("clear")
        plot.ticks_color(canvas.palette.muted.rgb)
        plot.xaxes(True, False)
        plot.yaxes(True, False)
        plot.xlim(0, self.columns - 1)
        plot.ylim(0, self.rows - 1)
        by_row = {round(at * (self.rows - 1)): label.rjust(self.margin) for at, label in y_ticks}
        plot.yticks(list(by_row), list(by_row.values()))

    def mark(self, across: Array, up: Array, marker: str, colour: tuple[int, int, int]) -> None:
        if len(across):
            self._plot.scatter(across.tolist(), up.tolist(), marker=marker, color=colour)

    def build(self, x_ticks: Ticks) -> Text:
        """Render the plot.

        If the labels are crowded only the ends are kept, since plotext would drop some at random.
        """
        if 3 * max(len(label) + 2 for _, label in x_ticks) > self.columns + 4:
            x_ticks = [x_ticks[0], x_ticks[-1]]
        self._plot.xticks([round(at * (self.columns - 1)) for at, _ in x_ticks], [label for _, label in x_ticks])
        return Text.from_ansi(self._plot.build().rstrip("\n"), no_wrap=True)


def _bars(axes: _Axes, bars: BarChart) -> Text:
    count = len(bars.heights)
    columns = axes.columns // count * count if axes.columns >= 2 * count else axes.columns  # bars of one width
    owner = ((np.arange(columns) + 0.5) * count / columns).astype(int)
    heights = bars.heights[owner]
    if columns >= 3 * count:
        heights[np.flatnonzero(np.diff(owner))] = 0
    eighths = np.ceil(heights * axes.rows * 8)[:, None] - 8 * np.arange(axes.rows)
    broken = np.isinf(eighths)
    for filled in range(1, 9):
        across, up = np.nonzero((eighths.clip(0, 8) == filled) & ~broken)
        axes.mark(across, up, _EIGHTHS[filled], axes.palette.ink.rgb)
    across, up = np.nonzero(broken)
    axes.mark(across, up, "×", axes.palette.broken.rgb)
    return axes.build([(at * (columns - 1) / (axes.columns - 1), label) for at, label in bars.x_ticks])
