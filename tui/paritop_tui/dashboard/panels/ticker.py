"""One line that stands in for the activity log on a small screen."""

from collections.abc import Sequence

from rich.text import Text
from textual.widget import Widget

from paritop_tui.dashboard.panels.activity import log_text, stamp
from paritop_tui.dashboard.state.board import LogLine
from paritop_tui.formatting.fit import pad


class ActivityTicker(Widget):
    def __init__(self, log: Sequence[LogLine]) -> None:
        super().__init__()
        self._entries = log

    def render(self) -> Text:
        """The latest cause or warning: the verdicts are on screen already."""
        line = next((entry for entry in reversed(self._entries) if not entry.verdict), None)
        return pad(stamp(line) + log_text(line), self.size.width) if line else Text()
