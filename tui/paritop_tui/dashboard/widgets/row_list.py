"""A list with a cursor, between a heading and a foot that stay put."""

from typing import ClassVar

from rich.text import Text
from textual import events
from textual.binding import BindingType

from paritop_tui.dashboard.widgets.line_panel import LinePanel
from paritop_tui.dashboard.widgets.scroll_panel import MOVE_KEYS
from paritop_tui.formatting.fit import pad


class RowList(LinePanel, inherit_bindings=False):
    BINDINGS: ClassVar[list[BindingType]] = MOVE_KEYS

    def __init__(self) -> None:
        super().__init__()
        self.cursor = 0
        self.count = 0
        self._foot: list[Text] | None = None

    def heading(self) -> Text:
        raise NotImplementedError

    def row(self, index: int) -> Text:
        """The line of one row. Its first character is left to the cursor."""
        raise NotImplementedError

    def placeholder(self) -> str:
        """Why there are no rows."""
        return ""

    def foot(self) -> list[Text]:
        """More about the selected row."""
        return []

    def chosen(self) -> None:
        """The user moved the cursor."""

    def clicked(self) -> None:
        """The user clicked the row that is now selected."""

    def refit(self) -> None:
        """The width changed."""

    @property
    def foot_height(self) -> int:
        return 0

    @property
    def width(self) -> int:
        """The width without the scrollbar, whether that shows or not."""
        return max(self.size.width - 1, 1)

    def replace_rows(self, count: int, cursor: int) -> None:
        self.count, self.cursor = count, max(0, min(cursor, count - 1))
        self.refit()
        self.set_length(count + self.size.height - self._page)
        self._reveal()

    def choose(self, index: int, *, centre: bool = False) -> None:
        if self.count:
            self.cursor = max(0, min(index, self.count - 1))
            self.chosen()
            self._reveal(centre=centre)

    def on_resize(self) -> None:
        self.replace_rows(self.count, self.cursor)

    def notify_style_update(self) -> None:
        super().notify_style_update()
        self._foot = None

    def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        if offset is not None and 0 < offset.y <= min(self._page, self.count):
            self.choose(offset.y - 1 + self.scroll_offset.y)
            self.clicked()

    def action_move(self, rows: int, columns: int) -> None:
        self.choose(self.cursor + rows)

    def action_page(self, direction: int) -> None:
        self.choose(self.cursor + direction * self._page)

    def action_end(self, direction: int) -> None:
        self.choose(direction * self.count)

    @property
    def _page(self) -> int:
        return max(self.size.height - 1 - self.foot_height, 1)

    def line(self, y: int) -> Text:
        if not self.count:
            lines = Text(self.placeholder(), "muted").wrap(self.app.console, max(self.width - 1, 1))
            return Text(" ") + lines[y] if y < len(lines) else Text()
        if y == 0:
            return self.heading()
        if y > self._page:
            self._foot = self.foot() if self._foot is None else self._foot
            return self._foot[y - self._page - 1] if y - self._page <= len(self._foot) else Text()
        index = y - 1 + self.scroll_offset.y
        if index != self.cursor:
            return self.row(index) if index < self.count else Text()
        line = pad(Text.assemble(("▌", "accent"), self.row(index)[1:]), self.width)
        line.stylize_before("on.cursor-cell" if self.has_focus else "on.cursor-row")
        return line

    def _reveal(self, *, centre: bool = False) -> None:
        top = self.scroll_offset.y
        if centre or not top - 1 <= self.cursor <= top + self._page:
            top = self.cursor - self._page // 2
        top = max(min(top, self.cursor), self.cursor - self._page + 1)
        self.scroll_to(y=top, animate=False, force=True, immediate=True)
        self._foot = None
        self.redraw()
