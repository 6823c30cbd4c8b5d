"""The app: engine events go into the board, the board is painted, and keys go to their actions."""

import asyncio
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, TypeVar

from textual import events
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.notifications import SeverityLevel
from textual.reactive import var
from textual.screen import ModalScreen, Screen

from paritop import ParitopError, UsageError
from paritop.events import Activity
from paritop.results import Cell, Result
from paritop_tui.dashboard import keymap, paint_loop
from paritop_tui.dashboard.actions.layers import ask_for_layers
from paritop_tui.dashboard.actions.panels import show_palette
from paritop_tui.dashboard.bars.demo_hint import DemoHint
from paritop_tui.dashboard.bars.header import HeaderBar, HeaderView
from paritop_tui.dashboard.bars.key_bar import KeyBar
from paritop_tui.dashboard.bars.notices import NoticeBar
from paritop_tui.dashboard.dialogs.help import HelpDialog
from paritop_tui.dashboard.key import KeyAction, with_tooltips
from paritop_tui.dashboard.panels.area import PanelArea
from paritop_tui.dashboard.preferences import Preferences
from paritop_tui.dashboard.state.board import Board
from paritop_tui.dashboard.state.cell_state import CellState
from paritop_tui.dashboard.theme import LIGHT_THEME, THEME, VARIABLES, rich_theme
from paritop_tui.dashboard.widgets.scroll_panel import MOVE_KEYS
from paritop_tui.demo import Demo
from paritop_tui.formatting.fit import abbreviate
from paritop_tui.formatting.text import printable

if TYPE_CHECKING:
    from paritop import Engine
    from paritop_tui.dashboard.pictures import PicturesScreen

T = TypeVar("T")


class Dashboard(App[None]):
    """Shows an engine that the caller starts, attaches and stops. It paints first, since an engine loads slowly.

    It is the `ActionContext` of the keys' actions, and that protocol describes the methods that they call.
    """

    engine: "Engine"
    terminal_title = var("", init=False)
    """The terminal's title. It is kept apart from `title`, a change of which would repaint the whole screen."""

    TITLE = "paritop"
    CSS_PATH = "dashboard.tcss"
    ENABLE_COMMAND_PALETTE = False
    AUTO_FOCUS = None
    BINDINGS: ClassVar[list[BindingType]] = [
        *(key.binding() for key in keymap.KEYS.values()),
        Binding("ctrl+c", "quit", show=False, priority=True),
    ]

    def __init__(self, folder: Path, demo: Demo | None = None) -> None:
        super().__init__()
        self.demo = demo
        self.board = Board()
        self.header_bar = HeaderBar()
        self.notices = NoticeBar()
        self.panels = PanelArea(self.board)
        self.key_bar = KeyBar()
        self.folder_label = abbreviate(folder)
        self.pictures: PicturesScreen | None = None
        self.painted = asyncio.Event()
        self._attached = asyncio.Event()
        self._outdated = asyncio.Event()
        self._key_done = asyncio.Event()
        self._turns = 0
        self.preferences = Preferences.load()
        self.register_theme(THEME)
        self.register_theme(LIGHT_THEME)
        self.console.push_theme(rich_theme(THEME))
        self.apply_theme()

    def attach(self, engine: "Engine") -> None:
        self.engine = engine
        self._attached.set()

    def get_theme_variable_defaults(self) -> dict[str, str]:
        return VARIABLES

    def compose(self) -> ComposeResult:
        yield self.header_bar
        yield self.notices
        if self.demo is not None:
            yield DemoHint()
        yield self.panels
        yield self.key_bar

    def on_load(self) -> None:
        # From Python 3.12 Textual starts tasks eagerly. The engine shares the loop, and must run as it does in `check`.
        asyncio.get_running_loop().set_task_factory(None)

    def on_mount(self) -> None:
        if self.demo is not None:
            self.board.apply(Activity("Two of the segmenter's conversions are faulty on purpose"))
        self.header_bar.view = HeaderView(folder=self.folder_label)
        self._show_keys()
        self.run_worker(self._listen())
        self.run_worker(self._paint(), name="paint")

    def on_ready(self) -> None:
        self.painted.set()

    def on_key(self, event: events.Key) -> None:
        """Explain a key that does nothing because the pictures cover the panels."""
        unbound = event.key in keymap.NAMES and event.key not in self.screen.active_bindings
        if unbound and self.screen is self.pictures:
            self.show_message("That key is for the panels. Esc closes the pictures.", "warning")

    def on_panel_area_selection_changed(self) -> None:
        self._outdated.set()

    def on_panel_area_layers_opened(self) -> None:
        ask_for_layers(self)

    def watch_terminal_title(self, title: str) -> None:
        if self._driver is not None and not self.is_headless:  # Textual has no call for the terminal's own title
            self._driver.write(f"\x1b]2;{title}\a")

    def apply_theme(self) -> None:
        theme = LIGHT_THEME if self.preferences.light else THEME
        self.console.pop_theme()
        self.console.push_theme(rich_theme(theme))
        self.theme = theme.name

    def offers(self, key: KeyAction) -> bool:
        return key.scope != ("folder" if self.demo else "demo")

    def key_groups(self) -> dict[str, list[KeyAction]]:
        return {title: list(filter(self.offers, keys)) for title, keys in keymap.GROUPS.items()}

    def applies(self, key: KeyAction) -> bool:
        """Whether a key works on the screen that is on top."""
        return len(self.screen_stack) == 1 or (key.scope == "anywhere" and not isinstance(self.screen, ModalScreen))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "press" or self.applies(keymap.KEYS[str(parameters[0])])

    async def action_press(self, name: str) -> None:
        """Run a key's action. The next key waits until this one is done, or has opened its dialog."""
        await self._attached.wait()
        self._key_done = ready = asyncio.Event()
        self.clear_notifications()
        self.panels.sync()
        self.run_worker(self._act(keymap.KEYS[name], ready))
        await ready.wait()

    async def ask(self, dialog: Screen[T]) -> T | None:
        answer: asyncio.Future[T | None] = asyncio.Future()
        await self.push_screen(dialog, answer.set_result)
        self._key_done.set()
        return await answer

    def show_message(self, text: str, severity: SeverityLevel = "information") -> None:
        self.clear_notifications()
        self.notify(printable(text), severity=severity, timeout=4 + len(text) / 30, markup=False)

    def show_and_log(self, text: str) -> None:
        self.board.apply(Activity(text))
        self.show_message(text)

    def update_demo_hint(self) -> None:
        self.screen_stack[0].query_one(DemoHint).broken = self.demo is not None and self.demo.broken

    async def open_pictures(self, result: Result, layer: str | None) -> None:
        from paritop_tui.dashboard.pictures import PicturesScreen  # not before the first paint

        self.pictures = PicturesScreen(self.engine, result, layer)
        await self.push_screen(self.pictures)

    async def open_help(self) -> None:
        from paritop_tui.dashboard.pictures import PicturesScreen

        groups = {title: [key.binding() for key in keys] for title, keys in self.key_groups().items()}
        groups["Move"] = with_tooltips(MOVE_KEYS)
        pictures = {"In the pictures": with_tooltips(PicturesScreen.BINDINGS)}
        await self.push_screen(HelpDialog(pictures | groups if self.screen is self.pictures else groups | pictures))

    async def open_palette(self) -> None:
        from paritop_tui.dashboard.dialogs.command_palette import command_palette

        keys = (key for group in self.key_groups().values() for key in group if key.run is not show_palette)
        bindings = [*with_tooltips(self.screen.BINDINGS), *(key.binding() for key in keys if self.applies(key))]
        await self.push_screen(command_palette(self.screen, bindings))

    async def _act(self, key: KeyAction, ready: asyncio.Event) -> None:
        try:
            if not self.offers(key):
                raise UsageError(f"{key.label} {'does not work' if self.demo else 'works only'} in `paritop demo`.")
            if rest := key.run(self):
                await rest
        except ParitopError as why:
            self.show_message(why.message, "warning")
        finally:
            ready.set()
            self._outdated.set()

    async def _listen(self) -> None:
        await self._attached.wait()
        async for event in self.engine.events():
            if not self.board.only_advances(event):
                self._outdated.set()
            self.board.apply(event)

    async def _recall(self, state: CellState) -> None:
        await self.panels.comparer.read(state, self.engine.history.whole)
        self._outdated.set()

    async def _paint(self) -> None:
        await self._attached.wait()
        await paint_loop.paint(
            self._outdated, lambda: self.is_running, lambda: self.board.working, self._draw_verdicts, self._draw_panels
        )

    def _draw_verdicts(self) -> None:
        board, engine = self.board, self.engine
        header = self.header_bar.view = HeaderView(
            folder=self.folder_label,
            tally=board.tally() if board.plan else None,
            samples=tuple(sorted(+board.counts.samples)) or (engine.samples,),
            seed=engine.seed,
            paused=engine.paused,
        )
        self.terminal_title = header.title
        if board.turns > self._turns and self.preferences.bell:
            self.bell()
        self._turns, board.history_problem = board.turns, engine.history.problem
        self.notices.show(board.config_problem, len(board.unapproved))
        self.panels.matrix.sync()
        if self.pictures is not None and self.pictures in self.screen_stack:
            self.pictures.follow(board.state(self.pictures.cell))
        else:
            self.pictures = None

    def _draw_panels(self) -> None:
        board, engine, panels = self.board, self.engine, self.panels
        panels.sync()
        self._show_keys()
        selection = panels.selection
        engine.prefer(selection.pair if isinstance(selection, Cell) else None)
        if panels.comparer.claim(state := board.state(selection)):
            self.run_worker(self._recall(state))

    def _show_keys(self) -> None:
        self.key_bar.keys = list(filter(self.offers, keymap.hints(self.panels.active)))
