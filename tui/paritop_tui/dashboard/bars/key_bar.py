"""The last line: as many of the active panel's keys as fit. Each can be clicked."""

from collections.abc import Sequence

from rich.text import Text
from textual.reactive import reactive
from textual.widget import Widget

from paritop_tui.dashboard.key import KeyAction
from paritop_tui.formatting.fit import spread

_ALWAYS = 2
"""How many of the last keys show at any width."""


class KeyBar(Widget):
    keys: reactive[Sequence[KeyAction]] = reactive(())

    def on_mount(self) -> None:
        self.auto_links = False

    def render(self) -> Text:
        hints = [Text.assemble((key.display, "key"), f" {key.label}").on(click=key.action) for key in self.keys]
        left, right = Text(), Text("  ").join(hints[-_ALWAYS:])
        for hint in hints[:-_ALWAYS]:
            if left.cell_len + hint.cell_len + 2 + right.cell_len <= self.size.width:
                left += hint + "  "
        return spread(left, right, self.size.width)
