"""The layers panel: the aligned tensors of the selected cell, in the order in which they are computed."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from rich.text import Text

from paritop.history.changes import SnrChange
from paritop.results import Cell, Layer
from paritop_tui.dashboard.state.comparison import RunComparison
from paritop_tui.dashboard.state.layer_folds import LayerRow, folded_rows, next_level
from paritop_tui.dashboard.state.layer_index import NO_LAYERS, LayerIndex
from paritop_tui.dashboard.text.layers import LayerColumns, both_sides, heading, layer_line
from paritop_tui.dashboard.widgets.row_list import RowList
from paritop_tui.formatting.fit import shorten
from paritop_tui.formatting.text import count, printable


@dataclass(frozen=True, kw_only=True)
class LayersView:
    cell: Cell | None = None
    inspection: LayerIndex = NO_LAYERS
    stale: bool = False
    absence: str = ""
    """Why there are no layers."""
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
        self._rows: Sequence[LayerRow] = ()
        self._folded: set[str] = set()
        self._chosen: str | None = None
        self._columns = LayerColumns.fitting(NO_LAYERS, 0, compared=False)

    @property
    def selection(self) -> Layer | None:
        return self.view.layers[self._position(self.cursor)] if self._rows else None

    def show(self, view: LayersView) -> None:
        if view != self.view:
            if view.cell != self.view.cell:
                self._chosen, self._folded = None, set()
            self.view = view
            self._list()

    def find(self, text: str) -> None:
        """Keep the layers with this in a name or a type. The cursor stays on its layer when the others return."""
        if self.search:
            self.chosen()
        self.search = text
        self._list()

    def toggle_order(self) -> None:
        """Switch between the order of execution, and that of the error which each layer adds."""
        self.worst_first = not self.worst_first
        self.chosen()
        self._list()
        if self.worst_first:
            self.choose(0)

    def fold_further(self) -> None:
        self._fold(next_level(self.view.inspection.modules, self._folded))

    def action_move(self, rows: int, columns: int) -> None:
        """Left folds the module around the selected row, and right unfolds that row by one level."""
        if not columns or not self._rows:
            return super().action_move(rows, columns)
        row, modules = self._rows[self.cursor], self.view.inspection.modules
        around = modules[row.positions[0]]
        depth = around.index(row.module) if row.module else len(around)
        if columns > 0:
            return self._fold(self._folded - {row.module})
        sizes = Counter(module for each in modules for module in each)
        return self._fold(self._folded | {*[each for each in around[:depth] if sizes[each] > len(row.positions)][-1:]})

    def _fold(self, modules: set[str]) -> None:
        self.chosen()
        self._folded, self.worst_first = modules, False
        self._list()

    def _position(self, row: int) -> int:
        return self.view.inspection.most_telling(self._rows[row].positions)

    def go_to(self, tensor: str) -> None:
        self._chosen, self.search, index = tensor, "", self.view.inspection
        self._folded -= {*index.modules[index.positions[tensor]]}
        self._list()
        self.choose(self.cursor, centre=True)

    def is_pinned(self, layer: Layer) -> bool:
        return self.view.pins.get(layer.source, layer.pinned) or (layer.pinned and not self.view.stale)

    def heading(self) -> Text:
        return heading(self._columns)

    def row(self, index: int) -> Text:
        row, layer = self._rows[index], self.view.layers[position := self._position(index)]
        name = self.view.inspection.names(self._columns.name - 1)[position]
        if row.module:  # It shows the error at the module's end, and the most that one of its layers adds.
            last, size = self.view.layers[row.positions[-1]], count(len(row.positions), "layer")
            layer = replace(layer, op=size, snr_db=last.snr_db)
            name = f"▸ {shorten(row.module, self._columns.name - 3)}"
        downstream = (fault := self.view.inspection.fault) is not None and position > fault
        changes = self.view.changes.get(layer.source, (None, None))
        line = layer_line(layer, name, self._columns, changes, pinned=self.is_pinned(layer), downstream=downstream)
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
        """Rebuild the rows. Until the user chooses a layer, the cursor rests on the first divergence."""
        index, wanted = self.view.inspection, self.search.casefold()
        rows = index.worst_first if self.worst_first else range(len(index))
        positions = [position for position in rows if wanted in index.words[position]] if wanted else rows
        self._rows = folded_rows(index.modules, positions, () if wanted or self.worst_first else self._folded)
        row_of = {position: at for at, row in enumerate(self._rows) for position in row.positions}
        resting = index.positions.get(self._chosen) if self._chosen else None, index.fault
        self.replace_rows(len(self._rows), next((row_of[each] for each in resting if each in row_of), 0))
