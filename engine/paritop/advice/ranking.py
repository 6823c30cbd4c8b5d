"""What each operator's rounding costs at the outputs: its error alone is put into the source, and carried through."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from paritop.advice.candidates import Candidate, TrialSample, in_converted_layout
from paritop.core.quantization import rounded
from paritop.core.tensors import Array
from paritop.layers.models.graph_index import GraphIndex
from paritop.metrics.decibels import decibels, power

_TELLING_SHARE = 0.25
_FIRST_ROUND = 12
"""All operators are tried on this many samples, and the likeliest on the rest too."""


def read_after(graph: GraphIndex, tensor: str) -> list[str]:
    """What the operators after a tensor read from elsewhere. Given those, nothing before it has to run."""
    later = graph.descendants([tensor])
    reads = (name for op in graph.ops if op.outputs[0] in later and tensor not in op.outputs for name in op.inputs)
    return [name for name in dict.fromkeys(reads) if name not in later and name not in graph.inputs]


async def rank(
    graph: GraphIndex,
    found: Sequence[Candidate],
    samples: Sequence[TrialSample],
    outputs: Sequence[str],
    finalists: int,
    report: Callable[[float], None],
) -> list[tuple[Candidate, float]]:
    """Each with the signal-to-noise ratio that its rounding alone leaves at the outputs, the costliest first.

    One that loses much in its calibrated result is followed by its readers, since it gains only with them.
    """
    errors = await _own_errors(found, samples)
    first = sorted(set(np.linspace(0, len(samples) - 1, _FIRST_ROUND).round().astype(int).tolist()))
    rest = [at for at in range(len(samples)) if at not in first]
    noise, signal = dict.fromkeys(found, 0.0), dict.fromkeys(found, 0.0)
    runs, total = 0, len(found) * len(first) + min(finalists, len(found)) * len(rest)

    async def measure(chosen: Sequence[Candidate], positions: Sequence[int]) -> list[Candidate]:
        nonlocal runs
        for each in chosen:  # One operator at a time, since a runtime builds a graph for each.
            name, beside = each.result.source, read_after(graph, each.result.source)
            for at in positions:
                own = samples[at].tensors
                moved = {name: own[name] + errors[at][each]}
                result = (
                    await samples[at].source.compute(outputs, {n: own[n] for n in beside if n in own} | moved) | moved
                )
                signal[each] += sum(power(np.nan_to_num(own[output], posinf=0, neginf=0)) for output in outputs)
                noise[each] += sum(power(np.nan_to_num(result[output] - own[output])) for output in outputs)
            report((runs := runs + len(positions)) / total)
        return sorted(chosen, key=lambda each: -noise[each] / (signal[each] or math.inf))

    with np.errstate(all="ignore"):
        order = await measure(found, first)
        order[:finalists] = await measure(order[:finalists], rest)
    groups = ([each, *(each.readers if _loses_in_result(each, samples, errors) else ())] for each in order)
    return [(each, decibels(signal[each], noise[each])) for each in dict.fromkeys(chain.from_iterable(groups))]


def _loses_in_result(each: Candidate, samples: Sequence[TrialSample], errors: Sequence[dict[Candidate, Array]]) -> bool:
    if each.grid is None:
        return False
    widest = replace(each.grid, channel_spans=())
    exact = (np.nan_to_num(sample.tensors[each.result.source], posinf=0, neginf=0) for sample in samples)
    in_result = sum(power(rounded(values, widest) - values) for values in exact)
    return in_result > _TELLING_SHARE * sum(power(own[each]) for own in errors)


async def _own_errors(found: Sequence[Candidate], samples: Sequence[TrialSample]) -> list[dict[Candidate, Array]]:
    """Each operator reads what the source's does, so that no earlier rounding is counted."""
    reads, results = {match for each in found for match in each.inputs}, [each.result.converted for each in found]
    plain = [
        await sample.converted.compute(list(dict.fromkeys(each.converted for each in reads)), {}) for sample in samples
    ]
    errors = []
    for sample in samples:
        like, exact = plain.pop(0), sample.tensors
        given = {each.converted: in_converted_layout(each, exact[each.source], like[each.converted]) for each in reads}
        converted = await sample.converted.compute(list(dict.fromkeys(results)), given)
        with np.errstate(all="ignore"):
            differences = (
                sample.in_source_layout(each.result, converted) - exact[each.result.source] for each in found
            )
            errors.append(
                {
                    each: np.nan_to_num(values, posinf=0, neginf=0)
                    for each, values in zip(found, differences, strict=True)
                }
            )
    return errors
