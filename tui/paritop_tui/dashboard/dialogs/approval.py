"""The dialog that asks for approval. Only `y` gives it: Enter is too easily pressed."""

from collections.abc import Sequence
from typing import ClassVar

from rich.console import Group
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.screen import ModalScreen
from textual.widgets import Static

from paritop_tui.dashboard.widgets.scroll_panel import ScrollPanel
from paritop_tui.formatting.approval import WARNING, numbered
from paritop_tui.formatting.text import count


class ApprovalDialog(ModalScreen[bool]):
    AUTO_FOCUS = "ScrollPanel"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("y", "dismiss(True)", "Approve"),
        Binding("escape,n,q", "dismiss(False)", "Cancel"),
    ]

    def __init__(self, texts: Sequence[str]) -> None:
        super().__init__()
        self._texts = texts

    def compose(self) -> ComposeResult:
        with ScrollPanel() as panel:
            panel.border_title = f"This folder asks to run {count(len(self._texts), 'thing')}"
            panel.border_subtitle = "y approve for this folder · esc cancel · ↑↓ scroll"
            ending = Text("\nThat is all. A text that changes needs approval again.", "muted")
            yield Static(Group(Text(f"{WARNING}\n", "warning"), numbered(self._texts), ending))
