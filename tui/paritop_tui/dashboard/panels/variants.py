"""The variants panel: one source's conversions side by side, for choosing which to ship."""

from dataclasses import dataclass, replace

from rich.console import Group
from rich.text import Text
from textual.message import Message

from paritop.results import Cell, Pair
from paritop_tui.dashboard.state.board import Board
from paritop_tui.dashboard.state.variants import Variants
from paritop_tui.dashboard.text.cell import badge
from paritop_tui.dashboard.text.trade_off_plot import GOOD_LINES, LEAST_LINES, MOST_LINES, trade_off_plot
from paritop_tui.dashboard.text.variants import VariantsTable
from paritop_tui.dashboard.widgets.row_list import RowList
from paritop_tui.figures.trade_off import trade_off
from paritop_tui.formatting.blocks import beside, facts
from paritop_tui.formatting.fit import as_lines
from paritop_tui.formatting.language import SPEED, qualities_of
from paritop_tui.formatting.lead import lead_sentence
from paritop_tui.formatting.task import score_line, scores_of
from paritop_tui.formatting.text import printable
from paritop_tui.formatting.unbeaten import LEGEND

_MIN_FOOT = 4


@dataclass(frozen=True)
class VariantsView:
    selected: Cell | None = None
    pairs: tuple[Pair, ...] = ()
    targets: tuple[str, ...] = ()
    revision: int = 0
    """The board's `revision`."""


class VariantsPanel(RowList):
    """The variants panel. It computes nothing until it is drawn, and then once for each result."""

    @dataclass
    class VariantChosen(Message):
        cell: Cell

    def __init__(self, board: Board) -> None:
        super().__init__()
        self.view = VariantsView()
        self._board = board
        self._known: Variants | None = None
        self._tables: dict[tuple[str, int], VariantsTable] = {}

    @property
    def legend(self) -> str:
        return LEGEND if len(self.view.pairs) > 1 else ""

    def show(self, view: VariantsView) -> None:
        before, self.view = self.view, view
        if replace(view, selected=None) != replace(before, selected=None):
            self._known, self._tables = None, {}
        if view != before:
            selected = view.selected.pair if view.selected else None
            self.replace_rows(len(view.pairs), view.pairs.index(selected) if selected in view.pairs else 0)

    def chosen(self) -> None:
        self.post_message(self.VariantChosen(self._cell))

    def action_move(self, rows: int, columns: int) -> None:
        if not (columns and self.count):
            super().action_move(rows, columns)
            return
        targets = self.view.targets
        column = max(0, min(targets.index(self._cell.target) + columns, len(targets) - 1))
        self.post_message(self.VariantChosen(Cell(self._cell.pair, targets[column])))

    def heading(self) -> Text:
        return self._table.heading()

    def row(self, index: int) -> Text:
        return self._table.row(index)

    def placeholder(self) -> str:
        return "The conversions of the selected model's source are compared here."

    def foot(self) -> list[Text]:
        """The plot, and the words about the selected file if they fit too. The detail panel has those as well."""
        cell, variants, about = self._cell, self._variants, self._about()
        plot = trade_off([each for each in variants.current if each.cell.target == cell.target])
        if not plot:
            return about
        if self.foot_height <= LEAST_LINES:
            return [self._rule(" z shows KL against size "), *about[1:]]
        about *= self.foot_height > GOOD_LINES + len(about)
        height = min(self.foot_height - 1 - len(about), MOST_LINES)
        lines = trade_off_plot(plot, variants.unbeaten, cell, self.width - 1, height)
        rule = self._rule(" KL against size: lower and further left is better ")
        return [rule, *(Text(" ") + line for line in lines), *about]

    def _rule(self, title: str = "") -> Text:
        return Text.assemble(("─", "faint"), (title, "muted"), ("─" * (self.width - len(title) - 1), "faint"))

    def _about(self) -> list[Text]:
        result = self._variants.state(self._cell).current
        if result is None:
            return []
        own = ((each.title, each.source_text([result])) for each in (*qualities_of([result]), SPEED))
        scores = map(score_line, scores_of(result.task)) if result.task else ()
        about = Group(
            beside(badge(result), Text(lead_sentence(result))),
            facts(choice=self._variants.standing(self._cell), score=Text("\n".join(map(printable, scores)))),
            facts(source=" · ".join(f"{title} {text}" for title, text in own if text)),
        )
        lines = as_lines(about, self.width - 1, self.app.console)
        return [self._rule(), *(Text(" ") + line for line in lines)]

    @property
    def foot_height(self) -> int:
        """The lines that the rows leave."""
        spare = self.size.height - 1 - self.count
        return spare if spare >= _MIN_FOOT else 0

    @property
    def _cell(self) -> Cell:
        assert self.view.selected
        return Cell(self.view.pairs[self.cursor], self.view.selected.target)

    @property
    def _variants(self) -> Variants:
        self._known = self._known or Variants(self.view.pairs, self.view.targets, self._board.cells)
        return self._known

    @property
    def _table(self) -> VariantsTable:
        if (key := (self._cell.target, self.width)) not in self._tables:
            self._tables[key] = VariantsTable(self._variants, *key)
        return self._tables[key]
