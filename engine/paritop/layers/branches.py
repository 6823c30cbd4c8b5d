"""Whether both models take the same branches. If not, the condition is to blame, and no operator inside."""

from paritop.core.graph import Graph
from paritop.inputs.samples import Sample
from paritop.layers.explain.faulty_operator import Explanation, found
from paritop.layers.float_copies import FloatCopies
from paritop.results import FindingKind


async def other_branch(copies: FloatCopies, sample: Sample, right_on: Sample | None) -> Explanation | None:
    """Explain a fault by a branch that differs or is missing. `right_on` is a sample on which the models agree."""
    graphs = copies.source_side.graph.whole, copies.converted_side.graph.whole
    names = [[op.condition for op in graph.ops if op.condition] for graph in graphs]
    if len(names[0]) > len(names[1]):
        return await _lost_branch(copies, sample, right_on) if _choices(graphs[0]) > _choices(graphs[1]) else None
    if not names[0] or len(names[0]) != len(names[1]):
        return None
    values = [await model.compute(each, {}) for model, each in zip(copies.on(sample), names, strict=True)]
    writers = [{name: op for op in graph.ops for name in op.outputs} for graph in graphs]
    for own, other in zip(*names, strict=True):
        op, counterpart = writers[0].get(own), writers[1].get(other)
        if not (op and counterpart and op.kind == counterpart.kind and own in values[0] and other in values[1]):
            continue
        if (expected := bool(values[0][own].all())) != bool(values[1][other].all()):
            evidence = f"on this input its condition is {not expected}, where the source's is {expected}"
            return found(
                FindingKind.BRANCH, "The conversion takes another branch", evidence, "Compare the two conditions", op
            )
    return None


def _choices(graph: Graph) -> int:
    """How many branches and selects a graph has. A converter may compute both sides of a branch, and select one."""
    return sum(op.kind in ("if", "switch", "where") for op in (*graph.ops, *graph.bodies))


async def _lost_branch(copies: FloatCopies, sample: Sample, right_on: Sample | None) -> Explanation | None:
    """Find a branch of the source that the conversion lacks.

    It goes the other way than on `right_on`, or depends on inputs that the conversion never reads.
    """
    source, graph = copies.source_side.signature, copies.source_side.graph.whole
    unread = {spec.name for spec in copies.converted_side.signature.inputs if not spec.connected}
    branches = [op for op in graph.ops if op.condition]
    ways = [
        await copies.on(each)[0].compute([op.condition for op in branches], {}) for each in (sample, right_on or sample)
    ]
    for op in branches:
        deciding = next((each.inputs for each in source.branches if each.condition == op.condition), ())
        if len({bool(each[op.condition].all()) for each in ways if op.condition in each}) == 2:
            evidence = "on this input the source takes another branch than on the samples, where the two models agree"
        elif deciding and unread.issuperset(deciding):
            evidence = f"the source chooses by {' and '.join(deciding)}, which the conversion never reads"
        else:
            continue
        fix = "Export it with its control flow, or export one model per branch. Tracing keeps only the branch taken"
        return found(FindingKind.BRANCH, f"The branch {op.name} is missing", evidence, fix, op)
    return None
