"""The detail panel: everything about the selected cell."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.text import Text
from textual.binding import BindingType

from paritop.results import Cell, Unpaired
from paritop_tui.dashboard.state.cell_state import CellState
from paritop_tui.dashboard.state.comparison import RunComparison
from paritop_tui.dashboard.text.detail import describe_cell, describe_unpaired
from paritop_tui.dashboard.widgets.line_panel import LinePanel
from paritop_tui.dashboard.widgets.scroll_panel import SCROLL_KEYS
from paritop_tui.formatting.blocks import SectionHeading
from paritop_tui.formatting.fit import as_lines


@dataclass(frozen=True)
class DetailView:
    """The contents of the detail panel. They are laid out when they are drawn, for the width that it then has."""

    selection: Cell | Unpaired | None = None
    state: CellState | None = None
    printed: tuple[str, ...] = ()
    comparison: RunComparison | None = None
    chain: str = ""
    airy: bool = False
    """There is room for a blank line above each heading."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for part in self._parts(options.max_width):
            if self.airy and isinstance(part, SectionHeading):
                yield Text()
            yield part

    def _parts(self, width: int) -> Iterator[RenderableType]:
        if isinstance(self.selection, Unpaired):
            yield from describe_unpaired(self.selection)
        elif self.selection is not None and self.state is not None:
            yield from describe_cell(
                self.selection, self.state, self.printed, self.comparison, self.chain, width, airy=self.airy
            )
        else:
            yield Text("The metrics of the selected model appear here.", "muted")


class DetailPanel(LinePanel):
    BINDINGS: ClassVar[list[BindingType]] = SCROLL_KEYS

    def __init__(self) -> None:
        super().__init__()
        self.view = DetailView()
        self._lines: list[Text] = []

    def show(self, view: DetailView) -> None:
        before, self.view = self.view, view
        if view.selection != before.selection:
            self.scroll_to(y=0, animate=False, immediate=True)
        if view != before:
            self._lay_out()

    def line(self, y: int) -> Text:
        index = y + self.scroll_offset.y
        return self._lines[index] if index < len(self._lines) else Text()

    def on_resize(self) -> None:
        self._lay_out()

    def on_show(self) -> None:
        self._lay_out()

    def on_mount(self) -> None:
        self.app.theme_changed_signal.subscribe(self, lambda _: self._lay_out())

    def _lay_out(self) -> None:
        if self.display and self.size.width:
            view = replace(self.view, airy=self.size.height >= 20)
            self._lines = as_lines(view, self.scrollable_content_region.width, self.app.console)
            self.set_length(len(self._lines))
            self.redraw()
