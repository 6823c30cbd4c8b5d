"""The dialog that works out what to keep in float. Closing it ends the work."""

from collections.abc import Awaitable, Callable
from typing import ClassVar

from rich.console import Group
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.screen import ModalScreen
from textual.widgets import Static

from paritop import ParitopError
from paritop.results import Advice
from paritop_tui.dashboard.widgets.scroll_panel import ScrollPanel
from paritop_tui.formatting.advice import describe_advice
from paritop_tui.formatting.fit import bar, elide
from paritop_tui.formatting.text import printable


class AdviceDialog(ModalScreen[None]):
    AUTO_FOCUS = "ScrollPanel"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape,q,A", "dismiss", "Close"),
        Binding("y", "copy", "Copy"),
    ]

    def __init__(self, model: str, advise: Callable[[Callable[[str, float], None]], Awaitable[Advice]]) -> None:
        super().__init__()
        self._model, self._advise, self._body = model, advise, Static()
        self.advice: Advice | None = None

    def compose(self) -> ComposeResult:
        with ScrollPanel() as panel:
            panel.border_title = Content(f"What to keep in float · {elide(self._model, 40)}")
            panel.border_subtitle = "y copy the setting · ↑↓ scroll · esc close"
            yield self._body

    def on_mount(self) -> None:
        self._report("waiting for its turn", 0)
        self.run_worker(self._work())

    async def _work(self) -> None:
        try:
            self.advice = await self._advise(self._report)
        except ParitopError as problem:
            self._body.update(Text(printable(problem.message), "warning"))
        else:
            self._body.update(Group(*describe_advice(self.advice)))

    def _report(self, stage: str, share: float) -> None:
        self._body.update(Text(f"{stage.capitalize()}… ", "pending") + (bar(share, 24, "pending") if share else ""))

    def action_copy(self) -> None:
        if self.advice and self.advice.settings:
            self.app.copy_to_clipboard(next(iter(self.advice.settings.values())))
            self.query_one(ScrollPanel).border_subtitle = "copied · ↑↓ scroll · esc close"
