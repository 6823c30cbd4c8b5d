"""Finding the tensors that both models compute with the very same operators and constants."""

from collections.abc import Iterable

from paritop.core.concurrency import meanwhile
from paritop.core.definitions import Definitions, structural_hash
from paritop.core.layouts import are_in_order
from paritop.layers.align.alignment import AlignedBy, LayerAlignment, TensorMatch
from paritop.targets.inspected_model import InspectedModel
from paritop.verdict import limits


async def comparable_definitions(
    source: InspectedModel, converted: InspectedModel
) -> tuple[Definitions, Definitions] | None:
    """Those of both models, if they run on one runtime, and neither has tensors forced to other values."""
    if source.session.runtime != converted.session.runtime or source.forced or converted.forced:
        return None
    async with meanwhile(converted.definitions()) as other:
        both = await source.definitions(), await other
    return both if all(both) else None


def computed_alike(
    alignment: LayerAlignment, definitions: tuple[Definitions, Definitions], names: Iterable[str]
) -> list[str]:
    """Those of these aligned tensors that both sides compute alike from the aligned tensors before them."""
    plain = {name: match for name, match in alignment.matches.items() if _is_plain(alignment, match)}
    in_source, in_converted = {name: name for name in plain}, {each.converted: name for name, each in plain.items()}
    return [
        name
        for name in names
        if name in plain
        and (own := structural_hash(definitions[0], [name], in_source))
        and own == structural_hash(definitions[1], [plain[name].converted], in_converted)
    ]


def align_by_structure(alignment: LayerAlignment, definitions: tuple[Definitions, Definitions]) -> list[TensorMatch]:
    """Match the tensors behind a gross fault, by working back from the outputs that it has made unrecognisable.

    A milder difference is left to be aligned by value, since it may be a converter's rewrite and no fault at all.

    Where both sides compute an aligned tensor with the same operator and constants, its operands are counterparts too.
    They must also share a name, since a converter may swap the operands of a sum. Operands that agree far worse than
    their result are left out: the operator undoes their difference, as a product does a scale moved between its sides.
    So are the models' inputs, since no test would show that those differ.
    """
    views, found = (alignment.source, alignment.converted), dict[str, TensorMatch]()
    taken = {each.converted for each in alignment.matches.values()}
    ends = [each for each in alignment.matches.values() if each.by is AlignedBy.OUTPUT and _is_plain(alignment, each)]
    starts = [((each.source, each.converted), alignment.sketched_error(each).snr_db) for each in ends]
    pending = [(pair, snr_db) for pair, snr_db in starts if snr_db < limits.ALIKE_DB]
    seen = {pair for pair, _ in pending}
    while pending:
        result, result_db = pending.pop()
        for pair in _varying_operands(definitions, result):
            copies = [_copies(own, name) for own, name in zip(definitions, pair, strict=True)]
            own, other = (
                next((name for name in names if name in view.sketches), "")
                for names, view in zip(copies, views, strict=True)
            )
            if pair in seen or own in alignment.matches or own in found or other in taken:
                continue
            seen.add(pair)
            own_db = result_db
            if own and other:
                match = TensorMatch(own, other, next(iter(views[1].sketches[other].views)), AlignedBy.STRUCTURE)
                if {*copies[0]}.isdisjoint(copies[1]) or not _is_plain(alignment, match):
                    continue
                own_db = alignment.sketched_error(match).snr_db
                if own not in views[0].graph.writer or own_db < result_db - limits.WORSE_DB:
                    continue
                found[own] = match
                taken.add(other)
            pending.append((pair, own_db))
    return list(found.values())


def _varying_operands(definitions: tuple[Definitions, Definitions], pair: tuple[str, str]) -> list[tuple[str, str]]:
    """The operands of two tensors' operators, side by side, if those operators and their constants are the same."""
    own, other = (side.get(_copies(side, name)[-1]) for side, name in zip(definitions, pair, strict=True))
    if not own or not other or own.digest != other.digest:
        return []
    operands = list(zip(own.operands, other.operands, strict=True))
    stored = [[_stored(side, name) for side, name in zip(definitions, each, strict=True)] for each in operands]
    if any(first != second for first, second in stored):
        return []
    return [each for each, (constant, _) in zip(operands, stored, strict=True) if not constant]


def _stored(definitions: Definitions, tensor: str) -> str:
    """The digest of a constant. It is empty for any other tensor."""
    own = definitions.get(_copies(definitions, tensor)[-1])
    return own.digest if own and not own.operands else ""


def _copies(definitions: Definitions, tensor: str) -> list[str]:
    """The tensor, and back from it those that it is only a copy of."""
    names = [tensor]
    while (own := definitions.get(names[-1])) and not own.digest:
        names += own.operands
    return names


def _is_plain(alignment: LayerAlignment, match: TensorMatch) -> bool:
    """Whether both tensors have one shape, type, order of axes and unit, so that either can stand for the other."""
    own, other = alignment.source.sketches[match.source], alignment.converted.sketches[match.converted]
    is_unmoved = are_in_order(match.axes)
    return is_unmoved and not match.box_scale and (own.shape, own.dtype) == (other.shape, other.dtype)
