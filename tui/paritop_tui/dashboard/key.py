"""What a key is. The bindings, the key bar, the help and the command palette are all made from these."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import Literal

from textual.binding import Binding, BindingType
from textual.keys import format_key

from paritop_tui.dashboard.action_context import ActionContext


@dataclass(frozen=True)
class KeyAction:
    keys: str
    """The keys as Textual names them, with commas between."""
    label: str
    tooltip: str
    run: Callable[[ActionContext], Awaitable[None] | None]
    """The action. It raises ParitopError with the reason if it does not apply."""
    scope: Literal["panels", "demo", "folder", "anywhere"] = "panels"
    """Where it works: on the panels, in the demo only, outside the demo only, or also on the screen of pictures."""

    @property
    def name(self) -> str:
        return self.keys.split(",")[0]

    @property
    def display(self) -> str:
        return key_display(self.name)

    @property
    def action(self) -> str:
        return f"app.press({self.name!r})"

    def binding(self) -> Binding:
        # With priority, keys that arrive in a burst act one by one, each on what the one before has opened.
        return Binding(self.keys, self.action, self.label, show=False, tooltip=self.tooltip, priority=True)


def with_tooltips(bindings: Iterable[BindingType]) -> list[Binding]:
    """The bindings that the help and the command palette list."""
    return [binding for binding in bindings if isinstance(binding, Binding) and binding.tooltip]


def key_display(keys: str) -> str:
    return " ".join(format_key(key).replace("ctrl+", "^") for key in keys.split(","))
