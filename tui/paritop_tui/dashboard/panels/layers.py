"""The layers panel: the aligned tensors of the selected cell, in the order in which they are computed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from rich.text import Text

from paritop.history.changes import SnrChange
from paritop.results import Cell, Layer
from paritop_tui.dashboard.state.comparison import RunComparison
from paritop_tui.dashboard.state.layer_index import NO_LAYERS, LayerIndex
from paritop_tui.dashboard.text.layers import LayerColumns, both_sides, heading, layer_line
from paritop_tui.dashboard.widgets.row_list import RowList
from paritop_tui.formatting.text import printable


@dataclass(frozen=True, kw_only=True)
class LayersView:
    cell: Cell | None = None
    inspection: LayerIndex = NO_LAYERS
    stale: bool = False
    absence: str = ""
    """Why there are none."""
    pins: Mapping[str, bool] = field(default_factory=dict)
    """What the user has pinned or unpinned, which the layers may not yet reflect."""
    comparison: RunComparison | None = None

    @property
    def layers(self) -> tuple[Layer, ...]:
        return self.inspection.layers

    @property
    def changes(self) -> Mapping[str, tuple[SnrChange | None, SnrChange | None]]:
        return self.comparison.layers.by_layer if self.comparison else {}


class LayersPanel(RowList):
    def __init__(self) -> None:
        super().__init__()
        self.view = LayersView()
        self.search = ""
        self.worst_first = False
        self._rows: Sequence[int] = ()
        self._chosen: str | None = None
        self._columns = LayerColumns.fitting(NO_LAYERS, 0, compared=False)

    @property
    def selection(self) -> Layer | None:
        return self.view.layers[self._rows[self.cursor]] if self._rows else None

    def show(self, view: LayersView) -> None:
        if view != self.view:
            if view.cell != self.view.cell:
                self._chosen = None
            self.view = view
            self._list()

    def find(self, text: str) -> None:
        """Keep the layers with this in a name or a type. The cursor stays on its layer when the others return."""
        if self.search:
            self.chosen()
        self.search = text
        self._list()

    def toggle_order(self) -> None:
        """Between the order of execution, and that of the error which each layer adds."""
        self.worst_first = not self.worst_first
        self.chosen()
        self._list()
        if self.worst_first:
            self.choose(0)

    def go_to(self, tensor: str) -> None:
        self._chosen, self.search = tensor, ""
        self._list()
        self.choose(self.cursor, centre=True)

    def is_pinned(self, layer: Layer) -> bool:
        return self.view.pins.get(layer.source, layer.pinned) or (layer.pinned and not self.view.stale)

    def heading(self) -> Text:
        return heading(self._columns)

    def row(self, index: int) -> Text:
        layer = self.view.layers[position := self._rows[index]]
        downstream = (fault := self.view.inspection.fault) is not None and position > fault
        changes = self.view.changes.get(layer.source, (None, None))
        line = layer_line(layer, self._columns, changes, pinned=self.is_pinned(layer), downstream=downstream)
        if self.view.stale:
            line.stylize("stale")
        return line

    def placeholder(self) -> str:
        return printable(
            f"No layer has “{self.search}” in a name or a type." if self.view.layers else self.view.absence
        )

    def foot(self) -> list[Text]:
        layer = self.selection
        return both_sides(layer, self.width, self.foot_height, self.app.console) if layer else []

    def chosen(self) -> None:
        if layer := self.selection:
            self._chosen = layer.source

    def refit(self) -> None:
        self._columns = LayerColumns.fitting(self.view.inspection, self.width, compared=bool(self.view.changes))

    @property
    def foot_height(self) -> int:
        height = self.size.height
        return 0 if height < 8 else max(height // 4, min(height // 2, 7), height - len(self.view.layers) - 2)

    def _list(self) -> None:
        """Until the user chooses a layer, the cursor rests on the first divergence."""
        index, wanted = self.view.inspection, self.search.casefold()
        rows = index.worst_first if self.worst_first else range(len(index))
        self._rows = rows = [position for position in rows if wanted in index.words[position]] if wanted else rows
        resting = index.positions.get(self._chosen) if self._chosen else None, index.fault
        self.replace_rows(
            len(rows), next((rows.index(each) for each in resting if each is not None and each in rows), 0)
        )
