"""The variants panel: one source's conversions on one target, side by side."""

from dataclasses import dataclass
from posixpath import basename
from typing import NamedTuple

from rich.cells import cell_len
from rich.text import Text
from textual.message import Message

from paritop.history.changes import CEILING_DB
from paritop.results import Cell, Pair, Result
from paritop_tui.dashboard.panels.matrix.lines import short_precision
from paritop_tui.dashboard.state.board import Board
from paritop_tui.dashboard.text.cell import mark
from paritop_tui.dashboard.widgets.row_list import RowList
from paritop_tui.formatting.fit import bar, elide, pad
from paritop_tui.formatting.snr import lowest_db, snr_text
from paritop_tui.formatting.units import latency, size

_MARKS, _PRECISION, _FIGURE = 5, 7, 9
_TITLES = "SNR", "size", "latency"


@dataclass(frozen=True)
class VariantsView:
    selected: Cell | None = None
    pairs: tuple[Pair, ...] = ()
    revision: int = 0
    """The board's."""


class _ColumnMaxima(NamedTuple):
    name_width: int
    costs: tuple[float, float, float]


class VariantsPanel(RowList):
    @dataclass
    class VariantChosen(Message):
        cell: Cell

    def __init__(self, board: Board) -> None:
        super().__init__()
        self.view = VariantsView()
        self._board = board
        self._extremes: _ColumnMaxima | None = None

    def show(self, view: VariantsView) -> None:
        before, self.view = self.view, view
        if _basis(view) != _basis(before):
            self._extremes = None
        if view != before:
            selected = view.selected.pair if view.selected else None
            self.replace_rows(len(view.pairs), view.pairs.index(selected) if selected in view.pairs else 0)
        else:
            self.redraw()  # a variant may have gone stale

    def chosen(self) -> None:
        self.post_message(self.VariantChosen(self._cell(self.cursor)))

    def heading(self) -> Text:
        name_width, length = self._widths()
        names = name_width + _MARKS + _PRECISION
        line = pad(Text(f" on {elide(self._cell(0).target, max(names - 5, 0))}"), names)
        line.append("".join(f"{title:>{_FIGURE}}".ljust(_FIGURE + 1 + length) for title in _TITLES))
        line.stylize("muted")
        return line

    def row(self, index: int) -> Text:
        cell, (name_width, length) = self._cell(index), self._widths()
        state = self._board.state(cell)
        result, final = state.result, state.current is not None
        sign = mark(result) if result is not None and final else Text.assemble((" · ", "pending"))
        line = Text.assemble(" ", sign, " ", pad(Text(elide(cell.pair.converted, name_width - 1)), name_width))
        if result is None or not result.outputs:
            return line + Text(result.verdict.value if result is not None and final else "waiting", "muted")
        line += pad(Text(short_precision(result.precision or "") if final else state.age, "muted"), _PRECISION)
        texts = snr_text(result), size(result), latency(result)
        for text, cost, most in zip(texts, _costs(result), self._measured().costs, strict=True):
            line += Text(f"{text:>{_FIGURE}} ") + bar(cost / (most or 1), length, "pending")
        if not final:
            line.stylize("stale")
        return line

    def placeholder(self) -> str:
        return "The conversions of the selected model's source are compared here."

    def _cell(self, index: int) -> Cell:
        assert self.view.selected
        return Cell(self.view.pairs[index], self.view.selected.target)

    def _widths(self) -> tuple[int, int]:
        """Of the names, and of each bar."""
        room = self.width - _MARKS - _PRECISION - 3 * (_FIGURE + 1)
        length = max(4, min((room - self._measured().name_width) // 3, 20))
        return max(room - 3 * length, 0), length

    def _measured(self) -> _ColumnMaxima:
        """Only when the panel is drawn, and once for each result."""
        if self._extremes is None:
            results = (self._board.state(self._cell(index)).result for index in range(self.count))
            _, sizes, times = zip((0, 0, 0), *(_costs(result) for result in results if result is not None), strict=True)
            width = max(cell_len(basename(pair.converted)) + 3 for pair in self.view.pairs)
            self._extremes = _ColumnMaxima(width, (1, max(sizes), max(times)))
        return self._extremes


def _basis(view: VariantsView) -> object:
    return view.pairs, view.revision, view.selected and view.selected.target


def _costs(result: Result) -> tuple[float, float, float]:
    """Error, size and latency. Of each, less is better."""
    snr = lowest_db(result)
    return 0 if snr is None else 1 - snr / CEILING_DB, result.converted_bytes or 0, result.latency_ms or 0
