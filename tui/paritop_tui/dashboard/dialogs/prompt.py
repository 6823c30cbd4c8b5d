"""One line of input at the foot of the screen."""

from collections.abc import Callable
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import HorizontalGroup, VerticalGroup
from textual.screen import ModalScreen
from textual.widgets import Input, Label


class PromptDialog(ModalScreen[str]):
    """A one-line prompt. It ends with the text, or with None if it is cancelled."""

    AUTO_FOCUS = "Input"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss", "Cancel")]

    def __init__(
        self,
        label: str,
        value: str = "",
        *,
        hint: str = "",
        limit: int = 0,
        changed: Callable[[str], None] = lambda _: None,
        objection: Callable[[str], str] = lambda _: "",
    ) -> None:
        """`changed` is called on each edit. If `objection` returns a message, that is shown and the prompt stays."""
        super().__init__()
        self._label, self._changed, self._objection = label, changed, objection
        self._hint = Label(hint, id="hint", markup=False)
        self._hint.display = bool(hint)
        self._input = Input(value, max_length=limit, select_on_focus=False, compact=True)

    def compose(self) -> ComposeResult:
        with VerticalGroup():
            yield self._hint
            with HorizontalGroup():
                yield Label(self._label, id="label", markup=False)
                yield self._input

    def on_input_changed(self, event: Input.Changed) -> None:
        self._changed(event.value)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        if objection := self._objection(event.value):
            self._hint.update(objection)
            self._hint.add_class("-objection").display = True
        else:
            self.dismiss(event.value)
