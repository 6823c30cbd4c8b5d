"""A dialog of things to switch on and off. Each takes effect at once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.screen import ModalScreen

from paritop_tui.dashboard.widgets.row_list import RowList
from paritop_tui.formatting.fit import pad, shorten
from paritop_tui.formatting.text import printable

_LABEL = 30


@dataclass(frozen=True)
class Switch:
    label: str
    remark: str
    is_on: Callable[[], bool]
    turn: Callable[[bool], None]
    indent: int = 0


class SwitchList(RowList):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("space,enter", "flip", priority=True)]

    def __init__(self, introduction: str, switches: Sequence[Switch]) -> None:
        super().__init__()
        self._introduction, self._switches, self.count = introduction, switches, len(switches)
        self.styles.height = len(switches) + 3

    def heading(self) -> Text:
        return Text(f" {self._introduction}", "muted")

    def row(self, index: int) -> Text:
        switch = self._switches[index]
        box = ("[x] ", "key") if switch.is_on() else ("[ ] ", "muted")
        label = Text.assemble(" " * (1 + switch.indent), box, shorten(switch.label, _LABEL - 6 - switch.indent))
        return pad(label, _LABEL) + Text(printable(switch.remark), "muted")

    def clicked(self) -> None:
        self.action_flip()

    def action_flip(self) -> None:
        switch = self._switches[self.cursor]
        switch.turn(not switch.is_on())
        self.refresh()


class SwitchDialog(ModalScreen[None]):
    AUTO_FOCUS = "SwitchList"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,q,t", "dismiss", "Close", priority=True)]

    def __init__(self, title: str, introduction: str, switches: Sequence[Switch]) -> None:
        super().__init__()
        self._list = SwitchList(introduction, switches)
        self._list.border_title, self._list.border_subtitle = title, "space switches · esc close"

    def compose(self) -> ComposeResult:
        yield self._list
