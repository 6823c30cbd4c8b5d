"""The plot of size against KL under the variants."""

from collections.abc import Collection

from rich.cells import cell_len
from rich.text import Text

from paritop.results import Cell, Result
from paritop_tui.dashboard.text.cell import SYMBOLS
from paritop_tui.figures.trade_off import TradeOff
from paritop_tui.formatting.fit import shorten
from paritop_tui.formatting.unbeaten import candidates, star
from paritop_tui.formatting.units import size

LEAST_LINES, GOOD_LINES, MOST_LINES = 7, 11, 19
_LONGEST_NAME = 24


class _Row:
    """A line on which nothing is written over."""

    def __init__(self, width: int) -> None:
        self._width = width
        self._written: list[tuple[int, Text]] = []

    def put(self, start: int, text: Text, gap: int = 1) -> bool:
        end = start + text.cell_len
        is_free = all(end + gap <= at or at + other.cell_len + gap <= start for at, other in self._written)
        if fits := is_free and start >= 0 and end <= self._width:
            self._written.append((start, text))
        return fits

    def text(self) -> Text:
        line = Text()
        for start, text in sorted(self._written, key=lambda each: each[0]):
            line.append(" " * (start - line.cell_len)).append(text)
        return line


def trade_off_plot(plot: TradeOff, unbeaten: Collection[Cell], selected: Cell, width: int, height: int) -> list[Text]:
    """The lines of the plot.

    Where room is short, the selected file is labelled first, and then those that none beats.
    """
    margin = max(len(label) for _, label in plot.y_ticks)
    columns, rows = width - margin - 1, [_Row(width - margin - 1) for _ in range(height - 2)]

    def column(across: float) -> int:
        return round(across * (columns - 1))

    ranked = sorted(plot.points, key=lambda each: (each.result.cell != selected, each.result.cell not in unbeaten))
    places = [(column(across), round(up * (len(rows) - 1)), result) for across, up, result, _ in ranked]
    for x, y, result in places:
        any(rows[y].put(at, _sign(result, result.cell in unbeaten), 0) for at in (x, x + 1, x - 1))
    sizes = _Row(columns)
    for (x, y, result), point in zip(places, ranked, strict=True):
        style = "bold reverse" if result.cell == selected else "" if result.cell in unbeaten else "muted"
        name = Text(shorten(point.name, _LONGEST_NAME), style)
        beside = [(y, x + 2), (y, x - 1 - name.cell_len)]
        near = [(at, min(x, columns - name.cell_len)) for at in (y + 1, y - 1) if 0 <= at < len(rows)]
        any(rows[at].put(start, name) for at, start in (*beside, *near))
        label = size(result)
        sizes.put(max(0, min(x - cell_len(label) // 2, columns - cell_len(label))), Text(label, "muted"))
    labels = {round(at * (len(rows) - 1)): label for at, label in reversed(plot.y_ticks)}
    lines = [
        Text.assemble((labels.get(y, "").rjust(margin) + ("┤" if y in labels else "│"), "muted"), rows[y].text())
        for y in reversed(range(len(rows)))
    ]
    ticks = {x for x, _, _ in places}
    axis = "└".rjust(margin + 1) + "".join("┬" if x in ticks else "─" for x in range(columns))
    return [*lines, Text(axis, "muted"), Text(" " * (margin + 1)) + sizes.text()]


def _sign(result: Result, is_unbeaten: bool) -> Text:
    if is_unbeaten:
        return Text(star(result), "better" if result.passed else "muted")
    return Text("•", "muted") if candidates([result]) else Text(SYMBOLS[result.verdict], result.verdict.value)
