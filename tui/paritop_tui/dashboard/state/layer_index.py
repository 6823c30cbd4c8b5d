"""What the layers panel needs to know of one inspection. Each part is worked out once, when it is first needed."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from rich.cells import cell_len

from paritop.results import Layer
from paritop_tui.dashboard.state.layer_folds import modules_of
from paritop_tui.formatting.distinct_names import distinct_names


class LayerIndex:
    def __init__(self, layers: tuple[Layer, ...] = ()) -> None:
        self.layers = layers
        self._names: dict[int, list[str]] = {}

    def __len__(self) -> int:
        return len(self.layers)

    @cached_property
    def fault(self) -> int | None:
        return next((position for position, layer in enumerate(self.layers) if layer.at_fault), None)

    @cached_property
    def positions(self) -> dict[str, int]:
        return {layer.source: position for position, layer in enumerate(self.layers)}

    @cached_property
    def worst_first(self) -> list[int]:
        """The layers' positions, with the one that adds most error first."""
        return sorted(range(len(self.layers)), key=lambda position: _own_db(self.layers[position]))

    @cached_property
    def words(self) -> list[str]:
        """What a search looks in."""
        return [_words(layer) for layer in self.layers]

    @cached_property
    def name_width(self) -> int:
        return max(map(cell_len, self.labels), default=0)

    @cached_property
    def modules(self) -> list[list[str]]:
        return [modules_of(layer) for layer in self.layers]

    @cached_property
    def labels(self) -> list[str]:
        """Each layer's label: its module, and its tensor too if that module computes several."""
        counts = Counter(layer.module for layer in self.layers)
        return [
            layer.source
            if not layer.module or f"{layer.module}." in f"{layer.source}."
            else layer.module + (f" {layer.source}" if counts[layer.module] > 1 else "")
            for layer in self.layers
        ]

    def names(self, width: int) -> list[str]:
        if width not in self._names:
            self._names = {width: distinct_names(self.labels, width)}
        return self._names[width]

    def most_telling(self, positions: Sequence[int]) -> int:
        """Of some layers, the one at fault, or else the one that adds most error."""
        return min(positions, key=lambda at: (not self.layers[at].at_fault, _own_db(self.layers[at])))

    @cached_property
    def op_width(self) -> int:
        return max(map(cell_len, {layer.op for layer in self.layers}), default=0)

    @cached_property
    def highest_db(self) -> float:
        snrs = (snr for layer in self.layers for snr in (layer.snr_db, layer.own_snr_db))
        return max((snr for snr in snrs if snr is not None and math.isfinite(snr)), default=0)


NO_LAYERS = LayerIndex()


def _own_db(layer: Layer) -> float:
    return math.inf if layer.own_snr_db is None else -math.inf if math.isnan(layer.own_snr_db) else layer.own_snr_db


def _words(layer: Layer) -> str:
    operators = (f"{op.name}\n{op.type}" for op in (*layer.source_ops, *layer.converted_ops))
    return "\n".join((layer.source, layer.converted or "", layer.module or "", layer.op, *operators)).casefold()
