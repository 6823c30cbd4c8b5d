"""Running the conversion with some of its operators in float: the source's own take their place."""

from collections.abc import Sequence

from paritop.advice.candidates import Candidate, TrialSample, converted_names, in_converted_layout
from paritop.core.quantization import rounded
from paritop.core.tensors import Tensors
from paritop.layers.models.graph_index import GraphIndex


def longest_chain(graph: GraphIndex, kept: Sequence[Candidate]) -> int:
    """How many of them lie on one path at most. `kept` are in the order in which they run."""
    depths: dict[str, int] = {}
    for each in kept:
        before = graph.ancestors([each.result.source])
        depths[each.result.source] = 1 + max((depth for name, depth in depths.items() if name in before), default=0)
    return max(depths.values(), default=0)


async def run_hybrid(
    sample: TrialSample, start: Tensors, kept: Sequence[Candidate], chain: int, outputs: Sequence[str]
) -> Tensors:
    """The conversion's outputs. `start` holds the tensors of its plain run.

    Each turn gives one more operator of the chain its final inputs, and the runtimes keep their graphs meanwhile.
    """
    converted, names = start, list(dict.fromkeys([*converted_names(kept), *outputs]))
    for _ in range(chain):
        exact = await sample.in_float(kept, converted)
        overrides = {}
        for each in kept:
            values = in_converted_layout(each.result, exact[each.result.source], start[each.result.converted])
            is_read_rounded = not all(reader in kept for reader in each.readers)
            overrides[each.result.converted] = rounded(values, each.grid) if each.grid and is_read_rounded else values
        converted = await sample.converted.compute(names, overrides) | overrides
    return {name: converted[name] for name in outputs}
