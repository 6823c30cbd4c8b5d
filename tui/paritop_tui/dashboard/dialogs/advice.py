"""The dialog that shows the advice, or how far it has come. Closing it does not end the work."""

from typing import TYPE_CHECKING, ClassVar

from rich.console import Group
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.screen import ModalScreen
from textual.widgets import Static

from paritop_tui.dashboard.widgets.scroll_panel import ScrollPanel
from paritop_tui.formatting.advice import answer, describe_progress, details
from paritop_tui.formatting.fit import bar, elide
from paritop_tui.formatting.text import printable

if TYPE_CHECKING:
    from paritop.frontend import AdviceJob

_REPAINT_SECONDS = 0.25


class AdviceDialog(ModalScreen[bool]):
    """The advice dialog. Its answer is whether to write the file."""

    AUTO_FOCUS = "ScrollPanel"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape,q,A", "dismiss(False)", "Close"),
        Binding("w", "write", "Write"),
        Binding("y", "copy", "Copy"),
        Binding("X", "stop", "Stop"),
    ]

    def __init__(self, model: str, job: "AdviceJob") -> None:
        super().__init__()
        self._model, self._job, self._body = model, job, Static()
        self._shown: object = None
        self._copied = -1

    def compose(self) -> ComposeResult:
        with ScrollPanel() as panel:
            panel.border_title = Content(f"Advice · {elide(self._model, 56)}")
            yield self._body

    def on_mount(self) -> None:
        self._show()
        self.set_interval(_REPAINT_SECONDS, self._show)

    def _show(self) -> None:
        job, progress = self._job, self._job.progress
        step = describe_progress(progress.step, progress.seconds_left)
        if (state := job.problem or job.advice or (step, progress.share)) == self._shown:
            return
        self._shown = state
        if job.problem:
            self._body.update(Text(printable(job.problem.message), "warning"))
            self._offer("esc close")
        elif job.advice:
            self._body.update(Group(*answer(job.advice), Text(), *details(job.advice)))
            self._offer_for_advice("y copy the setting")
        else:
            self._body.update(bar(progress.share, 16, "pending") + Text(f" {step[0].upper()}{step[1:]}", "pending"))
            self._offer("esc go on in the background · X stop")

    def _offer(self, keys: str) -> None:
        self.query_one(ScrollPanel).border_subtitle = Content(keys)

    def _offer_for_advice(self, copying: str) -> None:
        keys = ["w write the file"] * self._job.has_file + [copying] * bool(self._settings)
        self._offer(" · ".join([*keys, "↑↓ scroll" * (self._copied < 0) or "y next", "esc close"]))

    @property
    def _settings(self) -> list[tuple[str, str]]:
        advice = self._job.advice
        return list(advice.settings.items()) if advice and advice.keep_float else []

    def action_copy(self) -> None:
        """Copy a quantizer's setting to the clipboard. Each press copies that of the next quantizer."""
        if settings := self._settings:
            self._copied = (self._copied + 1) % len(settings)
            self.app.copy_to_clipboard(settings[self._copied][1])
            self._offer_for_advice(f"copied for {elide(settings[self._copied][0], 20)}")

    def action_write(self) -> None:
        if self._job.has_file:
            self.dismiss(True)

    def action_stop(self) -> None:
        self._job.cancel()
        self._show()
