"""Whether both models take the same branches. Where they do not, the condition is wrong, and nothing inside."""

from paritop.inputs.samples import Sample
from paritop.layers.explain.faulty_operator import Explanation, found
from paritop.layers.float_copies import FloatCopies


async def other_branch(copies: FloatCopies, sample: Sample) -> Explanation | None:
    """The first condition that the same kind of operator works out in both models, with another result."""
    graphs = copies.source_side.graph.whole, copies.converted_side.graph.whole
    names = [[op.condition for op in graph.ops if op.condition] for graph in graphs]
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
            return found("branch", "The conversion takes another branch", evidence, "Compare the two conditions", op)
    return None
