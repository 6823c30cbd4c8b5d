"""What the panels share: the keys that move a cursor, or else scroll."""

from typing import ClassVar

from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll

MOVE_KEYS: list[BindingType] = [
    Binding("up,k", "move(-1, 0)", priority=True, tooltip="Select the row above, or scroll up"),
    Binding("down,j", "move(1, 0)", priority=True, tooltip="Select the row below, or scroll down"),
    Binding("left,h", "move(0, -1)", priority=True, tooltip="Select the target to the left"),
    Binding("right,l", "move(0, 1)", priority=True, tooltip="Select the target to the right"),
    Binding("pageup", "page(-1)", priority=True, tooltip="Go up a page"),
    Binding("pagedown", "page(1)", priority=True, tooltip="Go down a page"),
    Binding("home,g", "end(-1)", priority=True, tooltip="Go to the top"),
    Binding("end,G", "end(1)", priority=True, tooltip="Go to the bottom"),
]
SCROLL_KEYS: list[BindingType] = [
    Binding("j", "scroll_down", show=False),
    Binding("k", "scroll_up", show=False),
    Binding("g", "scroll_home", show=False),
    Binding("G", "scroll_end", show=False),
]


class ScrollPanel(VerticalScroll):
    BINDINGS: ClassVar[list[BindingType]] = SCROLL_KEYS
    DEFAULT_CLASSES = "panel"
