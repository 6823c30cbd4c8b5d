"""The lines of the matrix, and the widths of its columns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Self

from rich.cells import cell_len
from rich.text import Text

from paritop.results import Cell, Unpaired
from paritop_tui.dashboard.panels.matrix.rows import MatrixCursor, MatrixRow
from paritop_tui.dashboard.state.board import Board
from paritop_tui.dashboard.text.cell import AMPLE, COMPACT, FULL, PLAIN, TIMED, cell_text
from paritop_tui.formatting.fit import elide, pad, shorten, spread
from paritop_tui.formatting.text import printable
from paritop_tui.formatting.units import short_precision

_MIN_NAME, _GOOD_NAME = 22, 32
_PRECISION = 8
_MORE_SAVES = 11
_TREND_LEGEND = "saves: taller is better"
_GAP = 1
"""The gap before each cell. The selected one has its mark there."""


@dataclass(frozen=True)
class MatrixColumns:
    name: int
    precision: int
    cell: int
    shown: range
    """The targets on screen. The others scroll into view with the cursor."""
    width: int

    @classmethod
    def fitting(cls, rows: list[MatrixRow], targets: int, width: int) -> Self:
        """The column widths that fit. Cells are made narrower before any target is hidden."""
        wanted = _name_width(rows)
        good = min(wanted, _GOOD_NAME)
        tiers = (AMPLE, wanted), (FULL, good), (TIMED, good), (PLAIN, _MIN_NAME)
        cell = _GAP + next((size for size, name in tiers if name + targets * (size + _GAP) <= width), COMPACT)
        shown = max(1, min(targets, (width - _MIN_NAME) // cell))
        room = max(width - shown * cell, 0)
        name, precision = min(wanted, room), _PRECISION * (room >= wanted + _PRECISION)
        if cell > AMPLE:
            cell += min((room - name - precision) // shown, _MORE_SAVES)
        return cls(name, precision, cell, range(shown), width)

    def showing(self, column: int) -> Self:
        first = max(min(self.shown.start, column), column - len(self.shown) + 1)
        return replace(self, shown=range(first, first + len(self.shown)))

    def at(self, x: int) -> int | None:
        place = (x - self.name - self.precision) // self.cell
        return self.shown[place] if 0 <= place < len(self.shown) else None


def comfortable_width(rows: list[MatrixRow], targets: int) -> int:
    return min(_name_width(rows), _GOOD_NAME) + targets * (FULL + _GAP)


def _name_width(rows: list[MatrixRow]) -> int:
    return max([_MIN_NAME, *(cell_len(row.branch + printable(row.label)) + 2 for row in rows if row.item)])


def header_height(targets: Sequence[str]) -> int:
    """The header's lines: two if a device has several columns, since it is then named once above them."""
    return 1 + any("/" in name for name in targets)


def header_text(cursor: MatrixCursor, columns: MatrixColumns, *, trends: bool) -> list[Text]:
    """The header's lines. `trends` says whether any cell has a sparkline of its saves."""
    targets, margin = cursor.targets, columns.name + columns.precision
    grouped = {name.partition("/")[0] for name in targets if "/" in name}
    above, line = Text(" " * margin), pad(Text(" model", "muted"), margin)
    for device, group in groupby(columns.shown, lambda column: targets[column].partition("/")[0]):
        span = len(members := list(group)) * columns.cell
        label = shorten(device, span - 3) if device in grouped else ""
        rule = f" {'─' * span}"[: span - 2 - cell_len(label)] if label else ""
        above += pad(Text.assemble("  ", (label, "bold"), (rule, "faint")), span)
        for column in members:
            before = f"‹{column} " if column == columns.shown.start > 0 else ""
            hidden = len(targets) - 1 - column if column == columns.shown[-1] else 0
            after = f" {hidden}›" if hidden else ""
            name = (targets[column].partition("/")[2] or "cpu") if device in grouped else targets[column]
            name = shorten(name, columns.cell - 2 - len(before + after))
            style = "bold" if column == cursor.column else "muted"
            title = Text.assemble("  ", (before, "warning"), (name, style), (after, "warning"))
            has_legend = trends and columns.cell > FULL and title.cell_len + len(_TREND_LEGEND) < columns.cell
            line += spread(title, Text(_TREND_LEGEND * has_legend, "muted"), columns.cell)
    return [above, line] if grouped else [line]


def row_text(board: Board, cursor: MatrixCursor, index: int, columns: MatrixColumns, frame: int, headline: str) -> Text:
    row, selected = cursor.rows[index], index == cursor.row
    if row.item is None:
        return Text(f" {elide(row.label, columns.width - 2)}", "bold")

    label = elide(row.label, columns.name - len(row.branch) - 1)
    line = Text.assemble(
        ("▌" if selected else " ", "accent"), (row.branch, "faint"), (label, "" if row.branch else "bold")
    )
    if isinstance(row.item, Unpaired):
        line += Text(f"  {printable(row.item.reason)}", "muted")
    else:
        line = pad(line, columns.name)
        # The board may be a frame ahead of the rows, so a cell can be gone.
        states = [board.cells.get(Cell(row.item, target)) for target in cursor.targets]
        precisions = (state.result.precision for state in states if state and state.result is not None)
        if columns.precision:
            line += pad(Text(f" {short_precision(next(filter(None, precisions), ''))}", "muted"), columns.precision)
        for column in columns.shown:
            state, chosen = states[column], selected and column == cursor.column
            cell = Text.assemble(("▸" if chosen and len(states) > 1 else " ", "accent"))
            cell = pad(cell + (cell_text(state, columns.cell - _GAP, frame, headline) if state else ""), columns.cell)
            if chosen:
                cell.stylize("on.cursor-cell")
                cell.stylize("bold")
            line += cell
    line = pad(line, columns.width)
    if selected:
        line.stylize_before("on.cursor-row")
    return line
