"""What the layers panel needs to know of one inspection. Each part is worked out once, when it is first needed."""

import math
from functools import cached_property

from rich.cells import cell_len

from paritop.results import Layer


class LayerIndex:
    def __init__(self, layers: tuple[Layer, ...] = ()) -> None:
        self.layers = layers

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
        """Positions, by the error that each layer adds."""
        return sorted(range(len(self.layers)), key=lambda position: _own_db(self.layers[position]))

    @cached_property
    def words(self) -> list[str]:
        """What a search looks in."""
        return [_words(layer) for layer in self.layers]

    @cached_property
    def name_width(self) -> int:
        return max((cell_len(layer.source) for layer in self.layers), default=0)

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
    return "\n".join((layer.source, layer.converted or "", layer.op, *operators)).casefold()
