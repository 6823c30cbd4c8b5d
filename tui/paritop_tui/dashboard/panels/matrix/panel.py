"""The matrix: a row for each converted model, and a column for each target."""

import time
from itertools import groupby
from typing import ClassVar

from rich.text import Text
from textual import events
from textual.binding import BindingType
from textual.geometry import Region, Size
from textual.message import Message

from paritop.events import Planned
from paritop.results import HOST, Cell, Pair, Unpaired
from paritop_tui.dashboard.panels.matrix.lines import (
    MatrixColumns,
    comfortable_width,
    header_height,
    header_text,
    row_text,
)
from paritop_tui.dashboard.panels.matrix.options import MatrixOptions
from paritop_tui.dashboard.panels.matrix.rows import MatrixCursor, arrange
from paritop_tui.dashboard.state.board import Board
from paritop_tui.dashboard.text.cell import SPIN_SECONDS
from paritop_tui.dashboard.widgets.line_panel import LinePanel
from paritop_tui.dashboard.widgets.scroll_panel import MOVE_KEYS
from paritop_tui.formatting.faults import has_fault


class MatrixPanel(LinePanel, inherit_bindings=False):
    BINDINGS: ClassVar[list[BindingType]] = MOVE_KEYS

    class CursorMoved(Message):
        """The user chose another cell."""

    def __init__(self, board: Board) -> None:
        super().__init__()
        self.board = board
        self.cursor = MatrixCursor()
        self.listing = MatrixOptions()
        self.listed = Planned((), (HOST,), ())
        self.families: dict[str, tuple[Pair, ...]] = {}
        """The listed pairs of each source."""
        self.full_height = 0
        """The height, with its border and header, at which it shows every model. 0 if there are none."""
        self.full_width = 0
        self._outline = self.listed
        self._basis: object = None
        self._columns = MatrixColumns.fitting([], 1, 0)
        self._fitted = Size()
        self._frame = 0
        self._live: dict[int, object] = {}
        self._is_untouched = True

    def on_resize(self) -> None:
        self._rearrange()
        self._reveal()

    def sync(self) -> None:
        """Catch up with the board, and redraw the lines that changed."""
        self._list(self.cursor.selection)
        self._follow_fault()
        self._frame = int(time.monotonic() / SPIN_SECONDS)
        for y, live in self._live.items():
            if live != self._live_parts(y):
                self.refresh(Region(0, y, self.size.width, 1))

    def relist(self, listing: MatrixOptions) -> None:
        self.listing = listing
        self._list(None)
        self._moved()

    def select(self, path: str) -> None:
        for index, row in enumerate(self.cursor.rows):
            if row.path == path:
                self.choose(index, self.cursor.column)

    def choose(self, row: int, column: int) -> None:
        self.cursor.choose(row, column)
        self._moved()

    def action_move(self, rows: int, columns: int) -> None:
        self.cursor.move(rows, columns)
        self._moved()

    def action_page(self, direction: int) -> None:
        self.action_move(direction * max(self._page - 1, 1), 0)

    def action_end(self, direction: int) -> None:
        self.action_move(direction * len(self.cursor.rows), 0)

    def on_click(self, event: events.Click) -> None:
        if (offset := event.get_content_offset(self)) is not None:
            row = offset.y - self._header + self.scroll_offset.y if offset.y >= self._header else self.cursor.row
            column = self._columns.at(offset.x)
            self.choose(row, self.cursor.column if column is None else column)

    def line(self, y: int) -> Text:
        if self.size != self._fitted:  # a frame can come before the news of a resize
            self._fit_columns()
        index = y - self._header + self.scroll_offset.y
        self._live[y] = self._live_parts(y)
        if y < self._header:
            return header_text(self.cursor, self._columns, trends=bool(self.board.counts.trends))[y]
        if index < len(self.cursor.rows):
            return row_text(self.board, self.cursor, index, self._columns, self._frame, self.listing.headline)
        return Text("" if index else " Nothing passes the filter. Esc clears it.", "muted")

    def _live_parts(self, y: int) -> object:
        """What can change on a line while the rows and the cursor stay as they are."""
        index, rows = y - self._header + self.scroll_offset.y, self.cursor.rows
        if y < self._header:
            return bool(self.board.counts.trends)
        if not (index < len(rows) and isinstance(pair := rows[index].item, Pair)):
            return None
        states = (self.board.cells.get(Cell(pair, target)) for target in self.cursor.targets)
        return [(state, state.moving and self._frame) for state in states if state]

    @property
    def _header(self) -> int:
        return header_height(self.cursor.targets)

    @property
    def _page(self) -> int:
        """How many rows show under the header."""
        return max(self.size.height - self._header, 1)

    def _list(self, keep: Cell | Unpaired | None) -> None:
        """Update the listed rows. The panel keeps the size for all models, so nothing moves while a filter is typed."""
        if (outline := self.board.outline()) is not self._outline:
            self._outline = outline
            rows = arrange(MatrixOptions().apply(outline, self.board.cells), gaps=True)
            self.full_height = len(rows) + header_height(outline.targets) + 2 if rows else 0
            self.full_width = comfortable_width(rows, len(outline.targets)) + 2
        listing, board = self.listing, self.board
        kept = keep if isinstance(keep, Cell) and not listing.admits(keep, board.state(keep)) else None
        if (basis := (outline, listing, kept, listing.follows_results and board.revision)) == self._basis:
            return
        self._basis = basis
        if (listed := listing.apply(outline, board.cells, kept)) != self.listed:
            self.listed = listed
            self.families = {source: tuple(pairs) for source, pairs in groupby(listed.pairs, lambda pair: pair.source)}
            self._rearrange()

    def _rearrange(self) -> None:
        """Lay the rows out again, with the selected one on the same line of the screen if it can be."""
        line, plan = self.cursor.row - self.scroll_offset.y, self.listed
        page = self.size.height - header_height(plan.targets)
        rows = arrange(plan, gaps=True)
        if len(rows) > page:
            rows = arrange(plan, gaps=False)
        self.cursor.replan(rows, plan.targets)
        self._fit_columns()
        self.set_length(len(rows) + self._header)
        self.scroll_to(y=self.cursor.row - line, animate=False, force=True, immediate=True)
        self._live.clear()
        self.refresh()

    def _fit_columns(self) -> None:
        cursor, self._fitted = self.cursor, self.size
        width = self.size.width - (len(cursor.rows) > self._page)  # the scrollbar
        self._columns = MatrixColumns.fitting(cursor.rows, len(cursor.targets), width).showing(cursor.column)

    def _follow_fault(self) -> None:
        """Until the user chooses a cell, the selection goes to a fault, so that it is explained with no key."""
        board = self.board
        if self._is_untouched and board.counts.faults and not has_fault(board.state(self.cursor.selection).result):
            faults = (place for place, cell in self.cursor.onward(1) if has_fault(board.state(cell).result))
            if place := next(faults, None):
                self.choose(*place)
                self._is_untouched = True

    def _moved(self) -> None:
        self._is_untouched = False
        self._columns = self._columns.showing(self.cursor.column)
        self._reveal()
        self.redraw()
        self.post_message(self.CursorMoved())

    def _reveal(self) -> None:
        row = self.cursor.row
        top = max(min(self.scroll_offset.y, row - 1), row - self._page + 1)  # the line above may be its heading
        self.scroll_to(y=top, animate=False, force=True, immediate=True)
