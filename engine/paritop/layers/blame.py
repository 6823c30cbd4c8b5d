"""Choosing which operator to name for a test that failed."""

from dataclasses import asdict, replace

from paritop.core.counterparts import OutputMapping
from paritop.core.graph import Op, OpFamily
from paritop.core.origin import shared_origin
from paritop.layers.align.alignment import LayerAlignment
from paritop.layers.models.graph_index import LIGHT, main_op
from paritop.layers.operator_test import OperatorTest
from paritop.results import Divergence


def divergence_at(alignment: LayerAlignment, culprit: OperatorTest, known: Op | None = None) -> Divergence:
    """The first divergence for a failed test. `known` is the source's operator that a cause points to, if any."""
    in_source, in_converted = culprit.source_segment, culprit.converted_segment
    op = known or _other_size(alignment, culprit) or main_op(in_source.ops)
    source, converted = culprit.match.source, culprit.match.converted
    confirmed = bool(known) or len(in_source.heavy) <= 1
    later = in_source.ops[in_source.ops.index(op) + 1 :] if op in in_source.ops else None
    if later is None or any(each.family not in LIGHT for each in later):
        # No tensor of the conversion matches this operator's result, so name the nearest one.
        source = op.outputs[0]
        if later is None:
            converted = in_converted.frontier[0]
        elif confirmed and op.inputs and (before := alignment.matches.get(op.inputs[0])):
            converted = before.converted
        elif in_converted.ops:
            converted = main_op(in_converted.ops).outputs[0]
    elif known and source not in op.outputs:
        source = op.outputs[0]
    delegate = next((each.delegate for each in in_converted.ops if each.delegate), None)
    if delegate and not known and len(in_source.ops) > 1:
        stretch = shared_origin(each.origin for each in in_source.ops if each.origin)
        return replace(_divergence(source, converted, replace(op, origin=stretch), False), delegate=delegate)
    return _divergence(source, converted, op, confirmed)


def culprit_name(divergence: Divergence, culprit: OperatorTest) -> str:
    """The name of the operator, or run of operators, at fault, worded to start a sentence."""
    ops, name = culprit.source_segment.ops, f"{divergence.node} ({divergence.op})"
    if divergence.delegate:
        first, last = ((op.origin and op.origin.module) or op.name for op in (ops[0], ops[-1]))
        return f"The subgraph from {first} to {last}, which {divergence.delegate} runs as one operator,"
    if not divergence.confirmed:
        return f"The subgraph from {name} to {ops[-1].name}"
    return f"The {divergence.op} in {divergence.module}" if divergence.module else name


def where_shapes_part(alignment: LayerAlignment, output: OutputMapping) -> Divergence | None:
    """Where an output's shape goes wrong: at the main operator after the last aligned tensors."""
    assert output.converted
    source = alignment.source.graph.segment(output.source.name, alignment.matches)
    counterparts = {match.converted for match in alignment.matches.values()}
    converted = alignment.converted.graph.segment(output.converted.name, counterparts)
    if not source.ops or not converted.ops:
        return None
    op = main_op(source.ops)
    return _divergence(op.outputs[0], main_op(converted.ops).outputs[0], op, confirmed=False)


def _other_size(alignment: LayerAlignment, culprit: OperatorTest) -> Op | None:
    """The source's slice or pooling whose result has another size in the conversion, and so cannot be aligned."""
    ops = culprit.converted_segment.ops
    names = (*culprit.converted_segment.frontier, *(name for op in ops for name in op.outputs))
    sizes = {sketch.size for name in names if (sketch := alignment.converted.sketches.get(name))}
    shared = {op.family for op in ops} & {OpFamily.MOVE, OpFamily.POOL}
    for op in (each for each in culprit.source_segment.ops if each.family in shared):
        if (sketch := alignment.source.sketches.get(op.outputs[0])) and sketch.size not in sizes:
            return op
    return None


def _divergence(source: str, converted: str, op: Op, confirmed: bool) -> Divergence:
    known = {key: value or None for key, value in asdict(op.origin).items()} if op.origin else {}
    return Divergence(source=source, converted=converted, op=op.type, node=op.name, confirmed=confirmed, **known)
