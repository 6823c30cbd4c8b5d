"""The places at which a conversion rounds, and what it takes to stop each. All names are the conversion's."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from enum import Enum, auto

from paritop.core.graph import Op, OpFamily
from paritop.core.tensors import QuantizationGrid
from paritop.layers.models.graph_index import INERT, PRODUCTS, GraphIndex


class Rounded(Enum):
    WEIGHTS = auto()
    CALIBRATED = auto()
    """A tensor is quantized to a range that the file stores."""
    ON_THE_FLY = auto()
    """An operator's inputs or its result are rounded in any other way."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Rounding:
    what: Rounded
    op: Op
    """The operator that it is charged to."""
    tensor: str
    """The first tensor that holds its error."""
    ops: frozenset[str]
    """The operators that must compute in float, with `constants` in float, to remove this rounding."""
    constants: frozenset[str] = frozenset()
    inputs: tuple[str, ...] = ()
    """What `tensor` is computed from, unless it is calibrated."""
    grid: QuantizationGrid | None = None


def find_roundings(graph: GraphIndex, restorable: Collection[str], tuned: Collection[str]) -> list[Rounding]:
    """All of a conversion's roundings, in execution order.

    `restorable` are the constants that the source has, and `tuned` those that a quantizer has changed.
    """
    grids = _carried_grids(graph)
    found = [*_calibrated(graph, grids), *_in_operators(graph, grids, restorable, tuned)]
    return sorted(found, key=lambda each: graph.position[each.tensor])


def _copies_values(op: Op) -> bool:
    picks = op.kind == "maxpool" or op.attributes.get("mode") == "nearest"
    return picks or op.family in INERT or op.family in (OpFamily.CONCAT, OpFamily.PAD)


def _carried_grids(graph: GraphIndex) -> dict[str, QuantizationGrid]:
    """The graph's grids, plus those of the tensors that are only copied from calibrated ones."""
    grids = dict(graph.grids)
    for op in filter(_copies_values, graph.ops):
        if len(own := {grids.get(name) for name in op.inputs if name in graph.position}) == 1 and (grid := own.pop()):
            grids |= {name: grids.get(name, grid) for name in op.outputs}
    return grids


def _calibrated(graph: GraphIndex, grids: dict[str, QuantizationGrid]) -> Iterator[Rounding]:
    for name in (name for name in graph.position if name in graph.grids):
        writer, grid = graph.writer.get(name), grids[name]
        sources = [each for each in writer.inputs if each in graph.position] if writer else []
        if writer and _copies_values(writer) and all(grids.get(each) == grid for each in sources):
            continue
        before, after = list(_writers(graph, grids, name)), _readers(graph, grids, name)
        origin = graph.writer.get(graph.copies_before(name)[-1])
        if op := origin or next((each for each in after if each.family not in INERT), None):
            ops = frozenset(each.name for each in (*before, *after))
            yield Rounding(what=Rounded.CALIBRATED, op=op, tensor=name, ops=ops, grid=grid)


def _writers(graph: GraphIndex, grids: dict[str, QuantizationGrid], tensor: str) -> Iterator[Op]:
    """The writers of a tensor, back through casts to the operator that computes it or to an earlier rounding."""
    while op := graph.writer.get(tensor):
        yield op
        if op.family is not OpFamily.CAST or (tensor := op.inputs[0]) in grids:
            return


def _readers(graph: GraphIndex, grids: dict[str, QuantizationGrid], tensor: str) -> list[Op]:
    """The operators that read a tensor, or a copy of it that is on the same grid."""
    found, pending = dict[str, Op](), [tensor]
    while pending:
        for op in (op for op in graph.readers[pending.pop()] if op.name not in found):
            found[op.name] = op
            pending += [name for name in op.outputs if _copies_values(op) and grids.get(name) == grids[tensor]]
            found |= {each.name: each for each in _bias(graph, op)}
    return list(found.values())


def _bias(graph: GraphIndex, op: Op) -> list[Op]:
    """The operator that adds a product's bias, where the two are one kernel. A quantizer may have tuned it."""
    readers = graph.readers[op.outputs[0]]
    is_bias = [(each.kind, sum(name in graph.position for name in each.inputs)) for each in readers] == [("add", 1)]
    return readers if is_bias and op.family in PRODUCTS and op.outputs[0] not in graph.grids else []


def _in_operators(
    graph: GraphIndex, grids: dict[str, QuantizationGrid], restorable: Collection[str], tuned: Collection[str]
) -> Iterator[Rounding]:
    biases = {each.name for op in graph.ops for each in _bias(graph, op)}
    for op in (op for op in graph.ops if op.family not in INERT and op.name not in biases):
        kernel = [op, *_bias(graph, op)]
        quantizers = [graph.writer[name] for name in op.inputs if _is_quantized_on_the_fly(graph, name)]
        inputs = tuple(_before_quantizers(graph, name) for name in op.inputs if name in graph.position)
        casts = list(_casts_after(graph, kernel[-1].outputs[0]))
        tensor, ops = [*kernel, *casts][-1].outputs[0], frozenset(each.name for each in (*kernel, *casts))
        stored = graph.whole.constants
        if constants := frozenset(
            name
            for name in graph.constants_of(kernel)
            if name in restorable and (stored[name].stored_as.rounds or name in tuned)
        ):
            yield Rounding(what=Rounded.WEIGHTS, op=op, tensor=tensor, ops=ops, constants=constants, inputs=inputs)
        is_calibrated = any(name in grids for name in (*op.inputs, tensor))
        if (op.arithmetic.rounds or op.quantizes_input or quantizers) and not is_calibrated:
            yield Rounding(what=Rounded.ON_THE_FLY, op=op, tensor=tensor, ops=ops, inputs=inputs)


def _is_quantized_on_the_fly(graph: GraphIndex, tensor: str) -> bool:
    return _before_quantizers(graph, tensor) != tensor


def _before_quantizers(graph: GraphIndex, tensor: str) -> str:
    """The tensor before any dynamic quantizers.

    Those serve the operator that reads it, and go when that is in float.
    """
    while (op := graph.writer.get(tensor)) and op.family is OpFamily.CAST and op.quantizes_input:
        tensor = op.inputs[0]
    return tensor


def _casts_after(graph: GraphIndex, tensor: str) -> Iterator[Op]:
    """The chain of casts after a tensor, up to one that is calibrated or that anything else reads."""
    while tensor not in graph.grids and tensor not in graph.outputs and len(readers := graph.readers[tensor]) == 1:
        if readers[0].family is not OpFamily.CAST or readers[0].quantizes_input:
            return
        yield readers[0]
        tensor = readers[0].outputs[0]
