"""Aligning across an operator that the conversion has left out, such as an activation or a residual connection.

Nothing after it matches by value, and nothing in the conversion stands for it. But if the source skips it too, the
tensors that follow match again.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from paritop.core.graph import Op, OpFamily
from paritop.core.reductions.sketch import TensorSketch
from paritop.core.tensors import Tensors
from paritop.layers.align.alignment import AlignedBy, LayerAlignment, nearest
from paritop.layers.models.graph_index import INERT
from paritop.layers.operator_test import OperatorTest, OperatorTester
from paritop.layers.rounding.trial import run_on

_OMISSIBLE = (OpFamily.ACTIVATION, OpFamily.ARITHMETIC, OpFamily.NORM)
_MAX_TRIED = 6
_FOLLOWING = 8
_MATCH_DB, _GAIN_DB = 18.0, 10.0


async def align_omission(tester: OperatorTester, tests: Mapping[str, OperatorTest]) -> bool:
    """Give the result of the first omitted operator its input's counterpart. Returns whether there is one."""
    alignment = tester.alignment
    graph = alignment.source.graph
    suspects = [test for test in tests.values() if test.is_suspect]
    for op, skipped_to in itertools.islice(_candidates(alignment, suspects), _MAX_TRIED):
        result = op.outputs[0]
        later = graph.descendants([result]) - {result}
        computed = (name for name in alignment.source.sketches if name in later)
        following = [name for name in computed if graph.writer[name].family not in INERT][:_FOLLOWING]
        given = await tester.converted_values([name for name in op.inputs if name in alignment.matches], one_run=False)
        with_it = _best_fits(alignment, await run_on(tester.source, following, given), skipped_to)
        skipping = given | {result: given[skipped_to]}
        without = _best_fits(alignment, await run_on(tester.source, following, skipping), skipped_to)
        if any(snr >= max(_MATCH_DB, with_it.get(name, 0) + _GAIN_DB) for name, snr in without.items()):
            for name in later & alignment.matches.keys():
                is_proved = name in tests and tests[name].faithful and tests[name].total.snr_db >= _MATCH_DB
                if alignment.matches[name].by is not AlignedBy.OUTPUT and not is_proved:
                    alignment.remove(name)
            alignment.add(replace(alignment.matches[skipped_to], source=result, by=AlignedBy.STRUCTURE))
            return True
    return False


def _candidates(alignment: LayerAlignment, suspects: Sequence[OperatorTest]) -> Iterator[tuple[Op, str]]:
    """The light operators of the suspects that read an aligned tensor of their result's shape, with that tensor."""
    sketches, position = alignment.source.sketches, alignment.source.graph.position
    ops = {op.name: op for test in suspects for op in test.source_segment.ops if op.family in _OMISSIBLE}
    for op in sorted(ops.values(), key=lambda op: position[op.outputs[0]]):
        if (result := sketches.get(op.outputs[0])) and op.outputs[0] not in alignment.matches:
            aligned = [name for name in op.inputs if name in alignment.matches and sketches[name].shape == result.shape]
            yield from ((op, name) for name in aligned if not _is_still_a_gate(alignment, op, name))


def _is_still_a_gate(alignment: LayerAlignment, op: Op, name: str) -> bool:
    """The sigmoid of x * sigmoid(x) is much like the product. If both models go on to multiply, neither has lost it."""
    counterpart = alignment.matches[name].converted
    source, converted = alignment.source.graph, alignment.converted.graph
    return len(op.inputs) > 1 and name in source.inside_activations and counterpart in converted.inside_activations


def _best_fits(alignment: LayerAlignment, values: Tensors, given: str) -> dict[str, float]:
    """For each, how like it the nearest tensor of the conversion is, unless that is only what the source was given."""
    origin = alignment.converted.origin
    found = {name: nearest(alignment, name, TensorSketch.of(each)) for name, each in values.items() if each.any()}
    start = origin[alignment.matches[given].converted]
    return {name: fit[0] for name, fit in found.items() if fit and origin[fit[1].converted] != start}
