"""From two models on one sample to their aligned tensors, and the test of each."""

import asyncio
import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from paritop.checks.matching.tensor_mapping import TensorMapping
from paritop.core.concurrency import meanwhile
from paritop.core.graph import Graph, OpFamily
from paritop.core.layouts import ChannelMove, Shape
from paritop.core.model import Precisions, Signature
from paritop.core.reductions.sketch import TensorSketch, sketches_of, solid
from paritop.inputs.masks import AttentionMask
from paritop.layers.align.alignment import (
    ALIKE_DB,
    AlignedBy,
    LayerAlignment,
    SketchedGraph,
    TensorMatch,
    align_by_value,
    chance_db,
    is_as_alike,
    nearest,
)
from paritop.layers.align.structure import align_by_structure
from paritop.layers.models.graph_index import INERT, GraphIndex, GraphSegment, is_selection
from paritop.layers.models.inspected_model import InspectedModel
from paritop.layers.omissions import align_omission
from paritop.layers.operator_test import RECOVERY_DB, OperatorTest, OperatorTester
from paritop.layers.rounding.trial import run_on
from paritop.mapping.outputs import OutputMapping

_ROUNDS = 6
_NOISE_ROUNDS = 12
_MAX_REALIGNED = 200
_BACK = {ChannelMove.TO_LAST: (2, 0, 1), ChannelMove.TO_FIRST: (1, 2, 0), ChannelMove.NONE: (0, 1, 2)}


@dataclass(frozen=True)
class OperatorTests:
    """The test of every aligned operator of a pair, on one sample."""

    tester: OperatorTester
    tests: dict[str, OperatorTest]
    """In the source's order."""
    unreached: list[OutputMapping]
    """Outputs whose shapes differ, so that nothing near them could be compared."""

    async def measure(self, names: Iterable[str]) -> None:
        """Complete the allowances of these tests. That takes many runs, which those after a fault can do without."""
        self.tests.update(await self.tester.test([name for name in names if not self.tests[name].measured]))


async def locate(
    source: InspectedModel,
    converted: InspectedModel,
    mapping: TensorMapping,
    precisions: Precisions,
    mask: AttentionMask,
    move: ChannelMove,
    known: LayerAlignment | None = None,
    exact_inputs: bool = False,
) -> OperatorTests:
    """`known` is the alignment on another sample, to start from."""
    in_source, in_converted = await _views(source, converted, mapping)
    alignment = (
        known.on(in_source, in_converted) if known else await asyncio.to_thread(align_by_value, in_source, in_converted)
    )
    unreached = [
        output for output in mapping.output_mappings if output.converted and not _align_output(alignment, output)
    ]
    tester = OperatorTester(source, converted, alignment, precisions, mask, exact_inputs)
    if not known:
        await _align_without_noise(tester)
    unreached = [output for output in unreached if not await _align_selection(tester, output)]
    outputs = {output.source.name for output in mapping.output_mappings}
    tests = await tester.read({})
    if not known and await align_omission(tester, tests):
        await _align_without_noise(tester)
    tests = await _corrected(tester, tests, outputs)
    coarse = [
        test for test in tests.values() if test.is_suspect or _is_coarse(test.source_segment, test.converted_segment)
    ]
    if await asyncio.to_thread(_refine, alignment, coarse, unreached, _BACK[move]):
        tests = await _corrected(tester, tests, outputs)
    return OperatorTests(tester, tests, unreached)


async def aligned(
    source: InspectedModel, converted: InspectedModel, mapping: TensorMapping, precisions: Precisions, move: ChannelMove
) -> LayerAlignment:
    """The alignment alone, which is far quicker than with the tests. It takes the operators to be faithful."""
    in_source, in_converted = await _views(source, converted, mapping)
    alignment = await asyncio.to_thread(align_by_value, in_source, in_converted)
    for output in (each for each in mapping.output_mappings if each.converted):
        _align_output(alignment, output)
    await _align_without_noise(OperatorTester(source, converted, alignment, precisions))
    coarse = [pair for pair in map(alignment.segments, alignment.in_order()) if _is_coarse(*pair)]
    inside = ({op.name for pair in coarse for op in pair[side].ops} for side in (0, 1))
    await asyncio.to_thread(align_by_structure, alignment, next(inside), next(inside), _BACK[move])
    return alignment


async def _corrected(
    tester: OperatorTester, known: Mapping[str, OperatorTest], outputs: Collection[str]
) -> dict[str, OperatorTest]:
    """The tests, once the alignments that they contradict have been changed or dropped."""
    alignment, tests = tester.alignment, await tester.read(known)
    for _ in range(_ROUNDS):
        suspects = [test for test in tests.values() if test.is_suspect]
        if not (await asyncio.to_thread(_realign, alignment, tests) or _follow_reads(alignment, suspects)):
            if not (mistaken := _misaligned(suspects, tests, outputs)):
                break
            for name in mistaken:
                alignment.remove(name)
        tests = await tester.read(tests)
    return tests


def _is_coarse(source: GraphSegment, converted: GraphSegment) -> bool:
    """The allowance of a long segment can hide a fault."""
    return len(source.heavy) > 1 and len(converted.heavy) > 1


async def _align_without_noise(tester: OperatorTester) -> None:
    """Where built-up error hides the likeness, start the source anew from the conversion's last aligned tensors."""
    alignment = tester.alignment
    for _ in range(_NOISE_ROUNDS):
        segments = await asyncio.to_thread(lambda: [alignment.segments(each) for each in alignment.in_order()])
        coarse = [pair for pair in segments if _is_coarse(*pair)]
        source = _unaligned(alignment.source, [pair[0] for pair in coarse], alignment.matches)
        converted = _unaligned(alignment.converted, [pair[1] for pair in coarse], alignment.twins)
        if not source or not converted:
            return
        given = await tester.converted_values([name for pair in coarse for name in pair[0].frontier], one_run=False)
        anew: dict[str, TensorSketch] = {}
        for batch in tester.source.batches(list(source), tester.converted):
            anew |= await asyncio.to_thread(sketches_of, await run_on(tester.source, batch, given), ())
        anew = {name: sketch for name, sketch in anew.items() if sketch.shape == source[name].shape}
        views = SketchedGraph(alignment.source.graph, anew), SketchedGraph(alignment.converted.graph, converted)
        found = await asyncio.to_thread(align_by_value, *views)
        if not found.matches:
            return
        alignment.matches |= found.matches
        alignment.twins = found.twins | alignment.twins


async def _align_selection(tester: OperatorTester, output: OutputMapping) -> bool:
    """How many boxes NMS keeps depends on the scores, so the shapes are compared with the source given the same."""
    alignment, name = tester.alignment, output.source.name
    segment = alignment.source.graph.segment(name, alignment.matches)
    if not any(map(is_selection, segment.ops)):
        return False
    anew = sketches_of(await run_on(tester.source, [name], await tester.converted_values(segment.frontier)), ())
    alignment.source.sketches = {**alignment.source.sketches, **anew}
    return _align_output(alignment, output)


def _unaligned(
    view: SketchedGraph, segments: Sequence[GraphSegment], aligned: Collection[str]
) -> dict[str, TensorSketch]:
    names = (name for segment in segments for op in segment.ops for name in op.outputs)
    return {name: view.sketches[name] for name in names if name in view.sketches and name not in aligned}


async def _views(
    source: InspectedModel, converted: InspectedModel, mapping: TensorMapping
) -> tuple[SketchedGraph, SketchedGraph]:
    async with meanwhile(converted.graph()) as graph:
        first = await _view(source, await source.graph(), mapping.source, (), "reading the source's tensors")
        shapes = {solid(sketch.shape) for sketch in first.sketches.values()}
        return first, await _view(converted, await graph, mapping.converted, shapes, "reading the conversion's tensors")


async def _view(
    side: InspectedModel, read: Graph, signature: Signature, wanted: Collection[Shape], step: str
) -> SketchedGraph:
    inputs, outputs = ([spec.name for spec in specs] for specs in (signature.inputs, signature.outputs))
    graph = GraphIndex(read, inputs, outputs)
    # An integer input is compared before any cast, since no operator's test would show what the cast loses.
    whole = [spec.name for spec in signature.inputs if spec.dtype.startswith(("int", "uint")) and not spec.quantized]
    return SketchedGraph(graph, await side.sketches(list(dict.fromkeys([*whole, *graph.settled()])), wanted, step))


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
    earlier, origin = alignment.matches.get(output.source.name), alignment.converted.origin
    if earlier and origin[earlier.converted] != origin[output.converted.name]:
        alignment.remove(earlier.source)  # Or the conversion's segment would begin there, with none of its roundings.
    alignment.add(TensorMatch(output.source.name, output.converted.name, axes, AlignedBy.OUTPUT))
    return True


def _realign(alignment: LayerAlignment, tests: Mapping[str, OperatorTest]) -> bool:
    """Noise from earlier layers can make a neighbour look like the counterpart. Without that noise it shows."""
    failed = [test for test in tests.values() if not test.faithful]
    before = {name: tests[name] for test in failed for name in test.source_segment.frontier if name in tests}
    changed = False
    for test in [*failed, *(each for each in before.values() if each.faithful)][:_MAX_REALIGNED]:
        old = test.match
        if old.by is not AlignedBy.OUTPUT and (found := nearest(alignment, old.source, test.alone)):
            snr, match = found
            origin = alignment.converted.origin
            is_copy = origin[match.converted] == origin[old.converted]
            is_other = not is_copy if test.faithful else (match.converted, match.axes) != (old.converted, old.axes)
            moves = all(op.family in INERT for op in test.source_segment.ops)  # These match their own input.
            gain = chance_db(test.alone) / 2 if test.faithful else RECOVERY_DB
            ops = (*test.source_segment.ops, *test.converted_segment.ops)
            # Where nothing moves an element, another order of the axes can only be the alignment's own mistake.
            is_reordered = is_copy and all(op.family is not OpFamily.MOVE for op in ops)
            needed = ALIKE_DB if is_reordered else max(ALIKE_DB, test.tolerance.limit_db)
            is_nearer = snr >= max(needed, test.whole.snr_db + gain)
            if is_other and is_nearer and not moves and not alignment.is_out_of_step(match):
                alignment.remove(old.source)
                alignment.add(match)
                changed = True
                if is_reordered:
                    _pass_on_order(alignment, old, match.axes)
    return changed


def _pass_on_order(alignment: LayerAlignment, wrong: TensorMatch, axes: Shape) -> None:
    """Tensors that were aligned by structure took their order of the axes from those before them."""
    for name in alignment.source.graph.descendants([wrong.source]) & alignment.matches.keys():
        match = alignment.matches[name]
        sketch = alignment.converted.sketches[match.converted]
        inherited = match.by is AlignedBy.STRUCTURE and match.axes == wrong.axes
        if inherited and axes in sketch.views and sketch.dims(axes) == sketch.dims(wrong.axes):
            alignment.remove(name)
            alignment.add(replace(match, axes=axes))


def _follow_reads(alignment: LayerAlignment, suspects: Sequence[OperatorTest]) -> bool:
    """Of two tensors that are all but equal, the counterpart is the one that the conversion's operator reads."""
    origin, changed = alignment.converted.origin, False
    for test in suspects:
        given = {origin[alignment.matches[name].converted]: name for name in test.source_segment.frontier}
        read = {origin[name]: name for name in test.converted_segment.frontier}
        for unread, other in itertools.product(given.keys() - read.keys(), read.keys() - given.keys()):
            old = alignment.matches[given[unread]]
            new = replace(old, converted=read[other])
            if old.by is not AlignedBy.OUTPUT and is_as_alike(alignment, new, old):
                alignment.add(new)
                changed = True
    return changed


def _misaligned(
    suspects: Sequence[OperatorTest], tests: dict[str, OperatorTest], outputs: Collection[str]
) -> list[str]:
    """A tensor that only seems to be the other's counterpart spoils what the source computes from it."""
    following: dict[str, list[OperatorTest]] = defaultdict(list)
    for test in tests.values():
        for name in test.source_segment.frontier:
            following[name].append(test)
    wrong = {test.match.source for test in suspects}
    mistaken = []
    for test in suspects:
        name = test.match.source
        after = [
            each for each in following[name] if not all(op.family in INERT for op in each.source_segment.ops)
        ] or following[name]
        spoiled = any(each.total.snr_db > each.own.snr_db + RECOVERY_DB for each in after)
        guessed_move = test.match.by is AlignedBy.STRUCTURE and all(
            op.family in INERT for op in test.source_segment.ops
        )
        unhelpful = guessed_move and after and all(each.match.source in wrong for each in after)
        if name not in outputs and (spoiled or unhelpful or _is_past_a_norm(test)):
            mistaken.append(name)
    return mistaken


def _is_past_a_norm(test: OperatorTest) -> bool:
    """A tensor whose spread is about 1 is like its own normalised self, but no converter makes a norm of nothing."""
    may_be_norm = any(op.family in (OpFamily.NORM, OpFamily.REDUCE) for op in test.source_segment.ops)
    return not may_be_norm and any(op.family is OpFamily.NORM for op in test.converted_segment.ops[-2:])


def _refine(
    alignment: LayerAlignment, suspects: Sequence[OperatorTest], unreached: Sequence[OutputMapping], moved: Shape
) -> bool:
    """Look inside these segments."""
    segments = [(test.source_segment, test.converted_segment) for test in suspects]
    segments += [
        alignment.segments(TensorMatch(output.source.name, output.converted.name, (), AlignedBy.OUTPUT))
        for output in unreached
        if output.converted
    ]
    source, converted = ({op.name for pair in segments for op in pair[side].ops} for side in (0, 1))
    return align_by_structure(alignment, source, converted, moved)
