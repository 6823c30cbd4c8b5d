"""The part of the dashboard that a key's action may use."""

from collections.abc import Awaitable
from typing import TYPE_CHECKING, Protocol, TypeVar

from textual.screen import Screen

from paritop.results import Result
from paritop_tui.dashboard.panels.area import PanelArea
from paritop_tui.dashboard.preferences import Preferences
from paritop_tui.dashboard.state.board import Board
from paritop_tui.demo import Demo

if TYPE_CHECKING:
    from paritop import Engine

T = TypeVar("T")


class ActionContext(Protocol):
    """What a key's action may use.

    The app implements it, and actions see only this, so they do not depend on the app.
    """

    engine: "Engine"
    board: Board
    panels: PanelArea
    preferences: Preferences
    demo: Demo | None

    def show_message(self, text: str) -> None:
        """Show a line for a few seconds."""

    def show_and_log(self, text: str) -> None:
        """Show a line, and keep it in the activity log."""

    async def ask(self, dialog: Screen[T]) -> T | None:
        """Open a dialog and return its answer, which is None if it is cancelled."""

    def open_pictures(self, result: Result, layer: str | None) -> Awaitable[None]:
        """Open the plots of a result's outputs, or of one of its layers."""

    def open_help(self) -> Awaitable[None]: ...

    def open_palette(self) -> Awaitable[None]: ...

    def apply_theme(self) -> None:
        """Switch to the theme that the preferences name."""

    def update_demo_hint(self) -> None: ...

    def copy_to_clipboard(self, text: str) -> None: ...

    def exit(self) -> None: ...
