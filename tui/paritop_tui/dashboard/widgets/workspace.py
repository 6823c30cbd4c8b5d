"""The panels: it puts each where the layout says, and hands each its part of the board."""

from textual import events
from textual.app import ComposeResult
from textual.containers import Container
from textual.content import Content
from textual.geometry import Region
from textual.message import Message
from textual.style import Style
from textual.widget import Widget

from paritop.results import Cell, Unpaired
from paritop_tui.dashboard.comparison import Comparer
from paritop_tui.dashboard.fault_text import has_fault
from paritop_tui.dashboard.layout import TALL, Layout, Needs, Place, lay_out
from paritop_tui.dashboard.state.board import Board
from paritop_tui.dashboard.views import detail_view, history_view, layer_view, variants_view
from paritop_tui.dashboard.widgets.activity import ActivityLog
from paritop_tui.dashboard.widgets.detail import Detail
from paritop_tui.dashboard.widgets.devices import Devices
from paritop_tui.dashboard.widgets.history import History
from paritop_tui.dashboard.widgets.layers import Layers
from paritop_tui.dashboard.widgets.matrix import Matrix
from paritop_tui.dashboard.widgets.ticker import Ticker
from paritop_tui.dashboard.widgets.variants import Variants
from paritop_tui.dashboard.widgets.welcome import Welcome
from paritop_tui.text import printable

_COMPANIONS = Place.LAYERS, Place.HISTORY, Place.VARIANTS


class Workspace(Container):
    class Changed(Message):
        """Another panel or another cell is selected."""

    class LayersOpened(Message):
        """The user wants to see the layers of the selected cell."""

    def __init__(self, board: Board) -> None:
        super().__init__()
        self.board = board
        self.matrix = Matrix(board)
        self.detail = Detail()
        self.layer_list = Layers()
        self.history = History()
        self.variants = Variants(board)
        self.devices = Devices()
        self.activity = ActivityLog(board.log)
        self.comparer = Comparer()
        self.active = Place.MODELS
        self.zoomed = False
        self._panels: dict[Place, Widget] = {
            Place.MODELS: self.matrix,
            Place.DETAIL: self.detail,
            Place.LAYERS: self.layer_list,
            Place.HISTORY: self.history,
            Place.VARIANTS: self.variants,
            Place.DEVICES: self.devices,
            Place.ACTIVITY: self.activity,
        }
        self._welcome = Welcome()
        self._no_models = Container(self._welcome, id="welcome", classes="panel")
        self._ticker = Ticker(board.log)
        self._arranged: object = None
        self._companion: Place | None = None

    @property
    def selection(self) -> Cell | Unpaired | None:
        return self.matrix.cursor.selection

    def compose(self) -> ComposeResult:
        yield from (*self._panels.values(), self._no_models, self._ticker)

    def on_resize(self) -> None:
        self._arrange()

    def on_descendant_focus(self, event: events.DescendantFocus) -> None:
        for place, panel in self._panels.items():
            if panel is event.widget and panel.has_focus and place is not self.active:
                self.activate(place)

    def on_matrix_moved(self) -> None:
        self.board.unseen_fault = None
        self.sync()
        self.post_message(self.Changed())

    def on_variants_chosen(self, event: Variants.Chosen) -> None:
        if place := self.matrix.cursor.place_of(event.cell):
            self.matrix.choose(*place)

    def sync(self) -> None:
        """Catch up with the board."""
        self.matrix.sync()
        board, selection = self.board, self.selection
        comparison = self.comparer.compare(board.state(selection))
        self.detail.show(detail_view(board, selection, comparison))
        self.layer_list.show(layer_view(board, selection, comparison))
        self.history.show(history_view(board, selection))
        self.variants.show(variants_view(board, selection, self.matrix.families))
        self.devices.show(self.board.devices)
        self.activity.sync()
        if self._ticker.display:
            self._ticker.refresh()
        self._welcome.scanned = self.board.plan is not None
        self._arrange()

    def activate(self, place: Place, *, zoom: bool = False) -> None:
        """Show a panel and give it the keys. Zoomed, it has the screen to itself."""
        self.active, self.zoomed = place, zoom
        if place in _COMPANIONS:
            self._companion = place
        self._arrange()
        self.post_message(self.Changed())
        if place is Place.LAYERS:
            self.post_message(self.LayersOpened())

    def _arrange(self) -> None:
        area = self.size.region
        if ticking := area.height <= TALL and self.active is not Place.ACTIVITY:
            area, line = area.split_horizontal(-1)
            _put(self._ticker, line)
        needs = Needs(
            active=self.active,
            zoomed=self.zoomed,
            companions=self._companions(),
            models_height=self.matrix.full_height,
            models_width=self.matrix.full_width,
            fault=bool(self.board.census.faults),
        )
        remarks = self._remarks()
        if (area, needs, remarks) == self._arranged:
            return
        self._arranged = area, needs, remarks
        layout = lay_out(area, needs)
        self._ticker.display = ticking and Place.ACTIVITY not in layout.regions
        panels = {**self._panels, Place.MODELS: self.matrix if needs.models_height else self._no_models}
        _put(self._no_models if needs.models_height else self.matrix, None)
        for place, panel in panels.items():
            _put(panel, layout.regions.get(place))
            panel.border_title = _title(place, layout)
            panel.border_subtitle = Content(printable(remarks.get(place) or "esc back" * self.zoomed))
        active = panels[self.active]
        self.screen.set_focus(active if active.can_focus else None, scroll_visible=False)

    def _companions(self) -> tuple[Place, ...]:
        """A fault's layers come first, then what the user last opened, then whatever has something to show."""
        state = self.board.state(self.selection)
        return (
            *[Place.LAYERS] * (has_fault(state.result) and bool(state.layers)),
            *filter(None, [self._companion]),
            *[Place.LAYERS] * (bool(state.layers) or state.inspecting),
            *[Place.HISTORY] * (len(state.saves) > 1),
            Place.VARIANTS,
        )

    def _remarks(self) -> dict[Place, str]:
        """What a panel is leaving out, or why not to trust it."""
        matrix, layers, view = self.matrix, self.layer_list, self.layer_list.view
        pairs = f"{len(matrix.listed.pairs)} of {len(self.board.outline().pairs)} · esc clears"
        against = "baseline" if view.comparison and view.comparison.is_baseline else "previous save"
        chance = ", on another sample" if view.comparison and not view.comparison.layers.same_sample else ""
        remarks = {
            Place.MODELS: [*matrix.listing.describe(), pairs * matrix.listing.filtering],
            Place.LAYERS: [
                "stale" * view.stale,
                "most own error first" * layers.worst_first,
                f"▲▼ against the {against}{chance}" * bool(view.changes),
                layers.search and f"“{layers.search}” · {layers.count} of {len(view.layers)} · esc clears",
            ],
            Place.HISTORY: ["◆ baseline" * bool(self.history.view.state.baseline), "★ best" * bool(self.history.best)],
        }
        return {place: " · ".join(filter(None, parts)) for place, parts in remarks.items()}


def _put(widget: Widget, region: Region | None) -> None:
    widget.display = region is not None
    if region is not None:
        widget.styles.offset = region.offset
        widget.styles.width, widget.styles.height = max(region.width, 0), max(region.height, 0)


def _title(place: Place, layout: Layout) -> Content:
    """The hidden panels are tabs on the one whose place they would take."""
    tabs = [each for each in Place if each is place or (place is layout.shared and each not in layout.regions)]
    return Content(" ").join(
        Content.assemble(
            (f"{tab.value} ", "$accent"),
            (tab.name.title(), "bold" if tab is place else "$parity-muted"),
            " " * (tab is not tabs[-1]),
        ).stylize(Style.from_meta({"@click": f"app.press('{tab.value}')"}))
        for tab in tabs
    )
