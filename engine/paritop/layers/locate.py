"""From two models on one sample to their aligned tensors, and the first whose own operator is at fault."""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from paritop.checks.tensor_mapping import TensorMapping
from paritop.core.layouts import ChannelMove, Shape
from paritop.core.model import Precision, Signature
from paritop.core.tensors import Tensors
from paritop.layers.alignment import AlignedBy, LayerAlignment, SketchedGraph, TensorMatch, align_by_value, nearest
from paritop.layers.graph_index import INERT, GraphIndex
from paritop.layers.inspected_model import InspectedModel
from paritop.layers.operator_test import OperatorTest, OperatorTester
from paritop.layers.sketch import TensorSketch, solid
from paritop.layers.structure import align_by_structure
from paritop.mapping.outputs import OutputMapping

_RECOVERY_DB = 6.0
"""An error that is real cannot be this much smaller in the whole run than in the operator alone."""
_ROUNDS = 7
_MAX_REALIGNED = 50
_BACK = {ChannelMove.TO_LAST: (2, 0, 1), ChannelMove.TO_FIRST: (1, 2, 0), ChannelMove.NONE: (0, 1, 2)}


@dataclass(frozen=True)
class OperatorTests:
    """The test of every aligned operator of a pair, and those that failed."""

    tester: OperatorTester
    tests: dict[str, OperatorTest]
    """In the source's order."""
    faulty: list[OperatorTest]
    unreached: list[OutputMapping]
    """Outputs whose shapes differ, so that nothing near them could be compared."""


async def locate(
    source: InspectedModel,
    converted: InspectedModel,
    mapping: TensorMapping,
    precision: Precision,
    move: ChannelMove,
    failed: bool,
) -> OperatorTests:
    """Only a model that has `failed` is blamed for clipping, which random inputs cause in good ones too."""
    in_source = await _view(source, mapping.source, ())
    in_converted = await _view(
        converted, mapping.converted, {solid(sketch.shape) for sketch in in_source.sketches.values()}
    )
    alignment = await asyncio.to_thread(align_by_value, in_source, in_converted)
    unreached = [
        output for output in mapping.output_mappings if output.converted and not _align_output(alignment, output)
    ]
    tester = OperatorTester(source, converted, alignment, precision)
    tests: dict[str, OperatorTest] = {}
    grown = False
    for round_ in range(_ROUNDS):
        tests = await tester.read(tests)
        faulty = [test for test in tests.values() if _is_faulty(test, failed)]
        if round_ == _ROUNDS - 1:
            break
        if await asyncio.to_thread(_realign, alignment, faulty):
            continue
        if mistaken := _misaligned(faulty, tests, {output.source.name for output in mapping.output_mappings}):
            for name in mistaken:
                alignment.remove(name)
        elif grown or not await asyncio.to_thread(_refine, alignment, faulty, unreached, _BACK[move]):
            break
        else:
            grown = True
    return OperatorTests(tester, tests, faulty, unreached)


async def _view(side: InspectedModel, signature: Signature, wanted: Collection[Shape]) -> SketchedGraph:
    inputs, outputs = ([spec.name for spec in specs] for specs in (signature.inputs, signature.outputs))
    graph = GraphIndex(await side.graph(), inputs, outputs)
    sketches: dict[str, TensorSketch] = {}
    async for batch in side.capture(graph.settled()):
        sketches |= await asyncio.to_thread(_sketch, batch, wanted)
    return SketchedGraph(graph, sketches)


def _sketch(tensors: Tensors, wanted: Collection[Shape]) -> dict[str, TensorSketch]:
    with np.errstate(all="ignore"):
        return {name: TensorSketch.of(array, wanted) for name, array in tensors.items() if array.size}


def _align_output(alignment: LayerAlignment, output: OutputMapping) -> bool:
    """Outputs correspond as the verdict took them to, however unlike they are."""
    assert output.converted
    source, converted = (
        alignment.source.sketches.get(output.source.name),
        alignment.converted.sketches.get(output.converted.name),
    )
    if not source or not converted:
        return True
    kept = [axis for axis, size in enumerate(converted.shape) if size != 1]
    back = np.argsort(output.layout.axes).tolist() if output.layout.axes else range(len(converted.shape))
    axes = tuple(kept.index(axis) for axis in back if axis in kept)
    if len(axes) != len(kept) or converted.dims(axes) != solid(source.shape):
        return False
    alignment.add(TensorMatch(output.source.name, output.converted.name, axes, AlignedBy.OUTPUT))
    return True


def _is_faulty(test: OperatorTest, failed: bool) -> bool:
    tolerance = test.tolerance
    if not tolerance.accepts(test.own):
        return test.total.snr_db <= test.own.snr_db + _RECOVERY_DB
    return failed and tolerance.saturates(test.whole)


def _realign(alignment: LayerAlignment, faulty: Sequence[OperatorTest]) -> bool:
    """Noise from earlier layers can make a neighbour look like the counterpart. Without that noise it shows."""
    changed = False
    for test in faulty[:_MAX_REALIGNED]:
        old = test.match
        if old.by is not AlignedBy.OUTPUT and (found := nearest(alignment, old.source, test.alone)):
            snr, match = found
            is_other = (match.converted, match.axes) != (old.converted, old.axes)
            moves = all(op.family in INERT for op in test.source_segment.ops)  # These match their own input.
            if is_other and not moves and snr >= max(test.tolerance.limit_db, test.whole.snr_db + _RECOVERY_DB):
                alignment.remove(old.source)
                alignment.add(match)
                changed = True
    return changed


def _misaligned(faulty: Sequence[OperatorTest], tests: dict[str, OperatorTest], outputs: Collection[str]) -> list[str]:
    """A tensor that only seems to be the other's counterpart spoils what the source computes from it."""
    following: dict[str, list[OperatorTest]] = defaultdict(list)
    for test in tests.values():
        for name in test.source_segment.frontier:
            following[name].append(test)
    wrong = {test.match.source for test in faulty}
    mistaken = []
    for test in faulty:
        name = test.match.source
        after = [
            each for each in following[name] if not all(op.family in INERT for op in each.source_segment.ops)
        ] or following[name]
        spoiled = any(each.total.snr_db > each.own.snr_db + _RECOVERY_DB for each in after)
        guessed_move = test.match.by is AlignedBy.STRUCTURE and all(
            op.family in INERT for op in test.source_segment.ops
        )
        unhelpful = guessed_move and after and all(each.match.source in wrong for each in after)
        if name not in outputs and (spoiled or unhelpful):
            mistaken.append(name)
    return mistaken


def _refine(
    alignment: LayerAlignment, faulty: Sequence[OperatorTest], unreached: Sequence[OutputMapping], moved: Shape
) -> bool:
    """Look inside the stretches that are wrong."""
    segments = [(test.source_segment, test.converted_segment) for test in faulty]
    segments += [
        alignment.segments(TensorMatch(output.source.name, output.converted.name, (), AlignedBy.OUTPUT))
        for output in unreached
        if output.converted
    ]
    source, converted = ({op.name for pair in segments for op in pair[side].ops} for side in (0, 1))
    return align_by_structure(alignment, source, converted, moved)
