"""From two models on one sample to their aligned tensors, and the test of each."""

import asyncio
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from paritop.checks.matching.tensor_mapping import TensorMapping
from paritop.core.concurrency import meanwhile
from paritop.core.graph import Graph
from paritop.core.layouts import ChannelMove, Shape
from paritop.core.model import Precisions, Signature
from paritop.core.reductions.sketch import TensorSketch, sketches_of, solid
from paritop.inputs.masks import AttentionMask
from paritop.layers.align.alignment import (
    AlignedBy,
    LayerAlignment,
    SketchedGraph,
    TensorMatch,
    align_by_value,
)
from paritop.layers.align.structure import align_by_structure
from paritop.layers.models.graph_index import GraphIndex, GraphSegment, is_selection
from paritop.layers.models.inspected_model import InspectedModel
from paritop.layers.omissions import align_omission
from paritop.layers.operator_test import OperatorTest, OperatorTester
from paritop.layers.realignment import corrected
from paritop.layers.rounding.trial import run_on
from paritop.mapping.outputs import OutputMapping

_NOISE_ROUNDS = 12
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
    tests = await corrected(tester, tests, outputs)
    coarse = [
        test for test in tests.values() if test.is_suspect or _is_coarse(test.source_segment, test.converted_segment)
    ]
    if await asyncio.to_thread(_refine, alignment, coarse, unreached, _BACK[move]):
        tests = await corrected(tester, tests, outputs)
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
