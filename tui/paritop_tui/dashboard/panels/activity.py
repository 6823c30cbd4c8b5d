"""The activity log. It follows its newest line unless the user has scrolled up."""

from collections.abc import Sequence
from typing import ClassVar

from rich.text import Text
from textual.binding import BindingType

from paritop_tui.dashboard.state.board import LogLine
from paritop_tui.dashboard.widgets.line_panel import LinePanel
from paritop_tui.dashboard.widgets.scroll_panel import SCROLL_KEYS
from paritop_tui.formatting.text import printable

_STAMP_WIDTH = len("00:00:00 ")


def stamp(line: LogLine) -> Text:
    return Text.assemble((f"{line.time:%H:%M:%S} ", "muted"))


def log_text(line: LogLine) -> Text:
    if not line.verdict:
        return Text.assemble((printable(line.text), line.style))
    turned = "→" in line.verdict
    verdict = (f" {line.verdict} ", f"tint.{line.style}") if turned else (line.verdict, line.style)
    return Text.assemble(verdict, " ", (printable(line.text), "" if turned else "muted"))


class ActivityPanel(LinePanel):
    BINDINGS: ClassVar[list[BindingType]] = SCROLL_KEYS

    def __init__(self, log: Sequence[LogLine]) -> None:
        super().__init__()
        self._entries = log
        self._wrapped: dict[LogLine, list[Text]] = {}
        self._lines: list[Text] = []

    def on_resize(self) -> None:
        self._wrapped.clear()
        self.sync(follow=True)

    def sync(self, *, follow: bool = False) -> None:
        """Catch up with the log."""
        if not self.size.width or not self._entries or self._entries[-1] in self._wrapped:
            return
        follow = follow or self.is_vertical_scroll_end
        self._wrapped = {entry: self._wrapped.get(entry) or self._wrap(entry) for entry in self._entries}
        self._lines = [line for lines in self._wrapped.values() for line in lines]
        self.set_length(len(self._lines))
        if follow:
            self.scroll_to(y=len(self._lines), animate=False, force=True, immediate=True)
        self.redraw()

    def line(self, y: int) -> Text:
        index = y + self.scroll_offset.y
        return self._lines[index] if index < len(self._lines) else Text()

    def _wrap(self, entry: LogLine) -> list[Text]:
        text, width = log_text(entry), max(self.size.width - _STAMP_WIDTH - 1, 10)
        cut = entry.verdict or entry.live  # the detail panel has the rest
        first, *rest = [text] if cut else text.wrap(self.app.console, width)
        return [stamp(entry) + first, *(Text(" " * _STAMP_WIDTH) + line for line in rest)]
