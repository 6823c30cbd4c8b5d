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
from paritop.layers.alignment import LayerAlignment, SketchedGraph, TensorMatch, align_by_value, nearest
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
    bench: OperatorTester
    readings: dict[str, OperatorTest]
    """In the source's order."""
    faulty: list[OperatorTest]
    unreached: list[OutputMapping]
    """Outputs whose shapes differ, so that nothing near them could be compared."""


async def locate(
    source: InspectedModel,
    converted: InspectedModel,
    bridge: TensorMapping,
    precision: Precision,
    move: ChannelMove,
    failed: bool,
) -> OperatorTests:
    """Only a model that has `failed` is blamed for clipping, which random inputs cause in good ones too."""
    ours = await _view(source, bridge.source, ())
    theirs = await _view(converted, bridge.converted, {solid(sketch.shape) for sketch in ours.sketches.values()})
    alignment = await asyncio.to_thread(align_by_value, ours, theirs)
    unreached = [link for link in bridge.links if link.converted and not _align_output(alignment, link)]
    bench = OperatorTester(source, converted, alignment, precision)
    readings: dict[str, OperatorTest] = {}
    grown = False
    for round_ in range(_ROUNDS):
        readings = await bench.read(readings)
        faulty = [reading for reading in readings.values() if _is_faulty(reading, failed)]
        if round_ == _ROUNDS - 1:
            break
        if await asyncio.to_thread(_realign, alignment, faulty):
            continue
        if mistaken := _misaligned(faulty, readings, {link.source.name for link in bridge.links}):
            for name in mistaken:
                alignment.remove(name)
        elif grown or not await asyncio.to_thread(_refine, alignment, faulty, unreached, _BACK[move]):
            break
        else:
            grown = True
    return OperatorTests(bench, readings, faulty, unreached)


async def _view(side: InspectedModel, signature: Signature, wanted: Collection[Shape]) -> SketchedGraph:
    inputs, outputs = ([spec.name for spec in specs] for specs in (signature.inputs, signature.outputs))
    topology = GraphIndex(await side.graph(), inputs, outputs)
    sketches: dict[str, TensorSketch] = {}
    async for batch in side.capture(topology.settled()):
        sketches |= await asyncio.to_thread(_sketch, batch, wanted)
    return SketchedGraph(topology, sketches)


def _sketch(tensors: Tensors, wanted: Collection[Shape]) -> dict[str, TensorSketch]:
    with np.errstate(all="ignore"):
        return {name: TensorSketch.of(array, wanted) for name, array in tensors.items() if array.size}


def _align_output(alignment: LayerAlignment, link: OutputMapping) -> bool:
    """Outputs correspond as the verdict took them to, however unlike they are."""
    assert link.converted
    ours, theirs = (
        alignment.source.sketches.get(link.source.name),
        alignment.converted.sketches.get(link.converted.name),
    )
    if not ours or not theirs:
        return True
    kept = [axis for axis, size in enumerate(theirs.shape) if size != 1]
    back = np.argsort(link.layout.axes).tolist() if link.layout.axes else range(len(theirs.shape))
    axes = tuple(kept.index(axis) for axis in back if axis in kept)
    if len(axes) != len(kept) or theirs.dims(axes) != solid(ours.shape):
        return False
    alignment.add(TensorMatch(link.source.name, link.converted.name, axes, "output"))
    return True


def _is_faulty(reading: OperatorTest, failed: bool) -> bool:
    gauge = reading.gauge
    if not gauge.accepts(reading.own):
        return reading.total.snr_db <= reading.own.snr_db + _RECOVERY_DB
    return failed and gauge.saturates(reading.whole)


def _realign(alignment: LayerAlignment, faulty: Sequence[OperatorTest]) -> bool:
    """Noise from earlier layers can make a neighbour look like the counterpart. Without that noise it shows."""
    changed = False
    for reading in faulty[:_MAX_REALIGNED]:
        old = reading.match
        if old.by != "output" and (found := nearest(alignment, old.source, reading.alone)):
            snr, match = found
            is_other = (match.converted, match.axes) != (old.converted, old.axes)
            moves = all(op.family in INERT for op in reading.ours.ops)  # These match their own input.
            if is_other and not moves and snr >= max(reading.gauge.limit_db, reading.whole.snr_db + _RECOVERY_DB):
                alignment.remove(old.source)
                alignment.add(match)
                changed = True
    return changed


def _misaligned(
    faulty: Sequence[OperatorTest], readings: dict[str, OperatorTest], outputs: Collection[str]
) -> list[str]:
    """A tensor that only seems to be the other's counterpart spoils what the source computes from it."""
    following: dict[str, list[OperatorTest]] = defaultdict(list)
    for reading in readings.values():
        for name in reading.ours.frontier:
            following[name].append(reading)
    wrong = {reading.match.source for reading in faulty}
    mistaken = []
    for reading in faulty:
        name = reading.match.source
        after = [each for each in following[name] if not all(op.family in INERT for op in each.ours.ops)] or following[
            name
        ]
        spoiled = any(each.total.snr_db > each.own.snr_db + _RECOVERY_DB for each in after)
        guessed_move = reading.match.by == "structure" and all(op.family in INERT for op in reading.ours.ops)
        unhelpful = guessed_move and after and all(each.match.source in wrong for each in after)
        if name not in outputs and (spoiled or unhelpful):
            mistaken.append(name)
    return mistaken


def _refine(
    alignment: LayerAlignment, faulty: Sequence[OperatorTest], unreached: Sequence[OutputMapping], moved: Shape
) -> bool:
    """Look inside the stretches that are wrong."""
    segments = [(reading.ours, reading.theirs) for reading in faulty]
    segments += [
        alignment.segments(TensorMatch(link.source.name, link.converted.name, (), ""))
        for link in unreached
        if link.converted
    ]
    ours, theirs = ({op.name for pair in segments for op in pair[side].ops} for side in (0, 1))
    return align_by_structure(alignment, ours, theirs, moved)
