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
from paritop_tui.dashboard.panels.activity import ActivityPanel
from paritop_tui.dashboard.panels.detail import DetailPanel
from paritop_tui.dashboard.panels.devices import DevicesPanel
from paritop_tui.dashboard.panels.history import HistoryPanel
from paritop_tui.dashboard.panels.layers import LayersPanel
from paritop_tui.dashboard.panels.layout import TALL, LayoutRequest, PanelId, PanelLayout, lay_out
from paritop_tui.dashboard.panels.matrix.panel import MatrixPanel
from paritop_tui.dashboard.panels.ticker import ActivityTicker
from paritop_tui.dashboard.panels.variants import VariantsPanel
from paritop_tui.dashboard.panels.views import detail_view, history_view, layer_view, variants_view
from paritop_tui.dashboard.panels.welcome import WelcomeMessage
from paritop_tui.dashboard.state.board import Board
from paritop_tui.dashboard.state.comparison import RunComparer
from paritop_tui.formatting.faults import has_fault
from paritop_tui.formatting.text import printable

_COMPANIONS = PanelId.LAYERS, PanelId.HISTORY, PanelId.VARIANTS


class PanelArea(Container):
    class SelectionChanged(Message):
        """Another panel or another cell is selected."""

    class LayersOpened(Message):
        """The user wants to see the layers of the selected cell."""

    def __init__(self, board: Board) -> None:
        super().__init__()
        self.board = board
        self.matrix = MatrixPanel(board)
        self.detail = DetailPanel()
        self.layer_list = LayersPanel()
        self.history = HistoryPanel()
        self.variants = VariantsPanel(board)
        self.devices = DevicesPanel()
        self.activity = ActivityPanel(board.log)
        self.comparer = RunComparer()
        self.active = PanelId.MODELS
        self.zoomed = False
        self._panels: dict[PanelId, Widget] = {
            PanelId.MODELS: self.matrix,
            PanelId.DETAIL: self.detail,
            PanelId.LAYERS: self.layer_list,
            PanelId.HISTORY: self.history,
            PanelId.VARIANTS: self.variants,
            PanelId.DEVICES: self.devices,
            PanelId.ACTIVITY: self.activity,
        }
        self._welcome = WelcomeMessage()
        self._no_models = Container(self._welcome, id="welcome", classes="panel")
        self._ticker = ActivityTicker(board.log)
        self._arranged: object = None
        self._companion: PanelId | None = None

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

    def on_matrix_panel_cursor_moved(self) -> None:
        self.sync()
        self.post_message(self.SelectionChanged())

    def on_variants_panel_variant_chosen(self, event: VariantsPanel.VariantChosen) -> None:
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
        self.variants.show(variants_view(board, selection, self.matrix.families, self.matrix.cursor.targets))
        self.devices.show(self.board.devices)
        self.activity.sync()
        if self._ticker.display:
            self._ticker.refresh()
        self._welcome.scanned = self.board.plan is not None
        self._arrange()

    def activate(self, place: PanelId, *, zoom: bool = False) -> None:
        """Show a panel and give it the keys. Zoomed, it has the screen to itself."""
        self.active, self.zoomed = place, zoom
        if place in _COMPANIONS:
            self._companion = place
        self._arrange()
        self.post_message(self.SelectionChanged())
        if place is PanelId.LAYERS:
            self.post_message(self.LayersOpened())

    def _arrange(self) -> None:
        area = self.size.region
        if ticking := area.height <= TALL and self.active is not PanelId.ACTIVITY:
            area, line = area.split_horizontal(-1)
            _put(self._ticker, line)
        needs = LayoutRequest(
            active=self.active,
            zoomed=self.zoomed,
            companions=self._companions(),
            models_height=self.matrix.full_height,
            models_width=self.matrix.full_width,
            fault=bool(self.board.counts.faults),
        )
        remarks = self._remarks()
        if (area, needs, remarks) == self._arranged:
            return
        self._arranged = area, needs, remarks
        layout = lay_out(area, needs)
        self._ticker.display = ticking and PanelId.ACTIVITY not in layout.regions
        panels = {**self._panels, PanelId.MODELS: self.matrix if needs.models_height else self._no_models}
        _put(self._no_models if needs.models_height else self.matrix, None)
        for place, panel in panels.items():
            _put(panel, layout.regions.get(place))
            panel.border_title = _title(place, layout)
            panel.border_subtitle = Content(printable(remarks.get(place) or ("esc back" if self.zoomed else "")))
        active = panels[self.active]
        self.screen.set_focus(active if active.can_focus else None, scroll_visible=False)

    def _companions(self) -> tuple[PanelId, ...]:
        """The panels to show beside the models: a fault's layers, the last one opened, then any with content."""
        state = self.board.state(self.selection)
        return (
            *([PanelId.LAYERS] if has_fault(state.result) and state.layers else []),
            *filter(None, [self._companion]),
            *([PanelId.LAYERS] if state.layers or state.awaits_layers else []),
            *([PanelId.HISTORY] if len(state.saves) > 1 else []),
            PanelId.VARIANTS,
        )

    def _remarks(self) -> dict[PanelId, str]:
        """What a panel is leaving out, or why not to trust it."""
        matrix, layers, view = self.matrix, self.layer_list, self.layer_list.view
        pairs = f"{len(matrix.listed.pairs)} of {len(self.board.outline().pairs)} · esc clears"
        against = "baseline" if view.comparison and view.comparison.is_baseline else "previous save"
        chance = ", on another sample" if view.comparison and not view.comparison.layers.same_sample else ""
        remarks = {
            PanelId.MODELS: [*matrix.listing.describe(), pairs * matrix.listing.filtering],
            PanelId.LAYERS: [
                "stale" if view.stale else "",
                "worst alone first" if layers.worst_first else "",
                f"▲▼ against the {against}{chance}" if view.changes else "",
                layers.search and f"“{layers.search}” · {layers.count} of {len(view.layers)} · esc clears",
            ],
            PanelId.VARIANTS: [self.variants.legend if self.variants.display else ""],
            PanelId.HISTORY: [
                "◆ baseline" if self.history.view.state.baseline else "",
                "★ best" if self.history.best else "",
            ],
        }
        return {place: " · ".join(filter(None, parts)) for place, parts in remarks.items()}


def _put(widget: Widget, region: Region | None) -> None:
    widget.display = region is not None
    if region is not None:
        widget.styles.offset = region.offset
        widget.styles.width, widget.styles.height = max(region.width, 0), max(region.height, 0)


def _title(place: PanelId, layout: PanelLayout) -> Content:
    """A panel's title. The hidden panels are tabs on the one whose place they would take."""
    tabs = [each for each in PanelId if each is place or (place is layout.shared and each not in layout.regions)]
    return Content(" ").join(
        Content.assemble(
            (f"{tab.value} ", "$accent"),
            (tab.name.title(), "bold" if tab is place else "$parity-muted"),
            " " if tab is not tabs[-1] else "",
        ).stylize(Style.from_meta({"@click": f"app.press('{tab.value}')"}))
        for tab in tabs
    )
