"""Finding the tensors that both models compute with the very same operators and constants."""

from collections.abc import Iterable

from paritop.core.definitions import Definitions, structural_hash
from paritop.layers.align.alignment import LayerAlignment, TensorMatch


def computed_alike(
    alignment: LayerAlignment, definitions: tuple[Definitions, Definitions], names: Iterable[str]
) -> list[str]:
    """Those of these aligned tensors that both sides compute alike from the aligned tensors before them."""
    if not all(definitions):
        return []
    plain = {name: match for name, match in alignment.matches.items() if _is_plain(alignment, match)}
    in_source, in_converted = {name: name for name in plain}, {each.converted: name for name, each in plain.items()}
    return [
        name
        for name in names
        if name in plain
        and (own := structural_hash(definitions[0], [name], in_source))
        and own == structural_hash(definitions[1], [plain[name].converted], in_converted)
    ]


def _is_plain(alignment: LayerAlignment, match: TensorMatch) -> bool:
    """Whether both tensors have one shape, type, order of axes and unit, so that either can stand for the other."""
    own, other = alignment.source.sketches[match.source], alignment.converted.sketches[match.converted]
    is_in_order = match.axes == tuple(sorted(match.axes))
    return is_in_order and not match.box_scale and (own.shape, own.dtype) == (other.shape, other.dtype)
