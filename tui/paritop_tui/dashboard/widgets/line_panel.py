"""A panel that draws only its visible lines, and after a change only those that differ."""

from rich.console import Console
from rich.style import Style
from rich.text import Text
from textual.geometry import Region, Size
from textual.scroll_view import ScrollView
from textual.strip import Strip

from paritop_tui.formatting.fit import pad


class LinePanel(ScrollView, can_focus=True):
    """A panel that redraws only changed lines. Painting shares a thread with the engine, so it delays verdicts."""

    def __init__(self) -> None:
        super().__init__(classes="panel")
        self._drawn: dict[int, Text] = {}

    def line(self, y: int) -> Text:
        """The line at `y`, counted from the top of what shows."""
        raise NotImplementedError

    def set_length(self, lines: int) -> None:
        """Set the scrollable length.

        Any change makes Textual lay the screen out, so all lengths that fit count as one.
        """
        self.virtual_size = Size(0, max(lines, self.size.height))

    def redraw(self) -> None:
        if not self.display:
            self.refresh()
            return
        width, height = self.size
        changed = [y for y, drawn in self._drawn.items() if y < height and not _same(drawn, self.line(y))]
        if changed:
            self.refresh(*(Region(0, y, width, 1) for y in changed))

    def render_line(self, y: int) -> Strip:
        text = self._drawn[y] = self.line(y)
        return _to_strip(text, self.scrollable_content_region.width, self.app.console, self.rich_style)


def _same(one: Text, other: Text) -> bool:
    return one == other and one.style == other.style


def _to_strip(text: Text, width: int, console: Console, base: Style) -> Strip:
    line = Text.assemble(pad(text, width))
    return Strip(line.render(console), width).apply_style(base)
