"""Testing each operator alone: the source's, on the very inputs that the conversion's had."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass

from paritop.core.model import Precision
from paritop.core.tensors import Tensors
from paritop.layers.alignment import LayerAlignment, TensorMatch
from paritop.layers.graph_index import GraphSegment
from paritop.layers.inspected_model import InspectedModel
from paritop.layers.sketch import TensorSketch
from paritop.layers.tolerance import OperatorTolerance, TensorError


@dataclass(frozen=True)
class OperatorTest:
    """What one aligned tensor shows."""

    match: TensorMatch
    source_segment: GraphSegment
    converted_segment: GraphSegment
    tolerance: OperatorTolerance
    total: TensorError
    """With all that has built up before it."""
    own: TensorError
    whole: TensorError
    """`own`, with what the calibrated range cuts off."""
    alone: TensorSketch
    """What the source makes of the conversion's inputs."""


@dataclass(frozen=True)
class OperatorTester:
    """Runs the source's operators on the inputs that their counterparts had, and measures the difference."""

    source: InspectedModel
    converted: InspectedModel
    alignment: LayerAlignment
    precision: Precision

    async def converted_values(self, names: Iterable[str]) -> Tensors:
        """The conversion's values for these tensors of the source, in the source's layout."""
        matches = [self.alignment.matches[name] for name in dict.fromkeys(names)]
        values = await self.converted.values([match.converted for match in matches])
        sketches = self.alignment.source.sketches
        return {each.source: each.to_source(values[each.converted], sketches[each.source].shape) for each in matches}

    async def read(self, known: dict[str, OperatorTest]) -> dict[str, OperatorTest]:
        """Every aligned tensor in order. One in `known` is run again only if its alignment or its inputs' changed."""
        alignment = self.alignment
        matches = [match for match in alignment.in_order() if match.source in alignment.source.graph.writer]
        segments = await asyncio.to_thread(lambda: {match.source: alignment.segments(match) for match in matches})
        moved = {name for name, old in known.items() if old.match != alignment.matches.get(name)}
        tests = {
            name: old
            for name, old in known.items()
            if (old.source_segment, old.converted_segment) == segments.get(name)
            and not moved.intersection((name, *old.source_segment.frontier))
        }
        for batch in self.source.batches([name for name in segments if name not in tests]):
            cuts = [name for each in batch for name in segments[each][0].frontier]
            actual, original = await self.converted_values([*batch, *cuts]), await self.source.values(batch)
            alone = await self.source.probe(batch, floats({name: actual[name] for name in cuts}))
            tests |= await asyncio.to_thread(self._measure, {n: segments[n] for n in batch}, original, alone, actual)
        return {name: tests[name] for name in segments}

    def _measure(
        self, segments: dict[str, tuple[GraphSegment, GraphSegment]], original: Tensors, alone: Tensors, actual: Tensors
    ) -> dict[str, OperatorTest]:
        tests = {}
        for name, (source, converted) in segments.items():
            match, observed = self.alignment.matches[name], actual[name]
            grid = self.alignment.converted.graph.grids.get(match.converted)
            tolerance = OperatorTolerance.of(self.precision, grid, source, converted, observed)
            expected = alone[name] if name in alone and alone[name].shape == observed.shape else original[name]
            whole, total = TensorError.between(expected, observed), TensorError.between(original[name], observed)
            own = tolerance.error(expected, observed) if grid else whole
            tests[name] = OperatorTest(
                match, source, converted, tolerance, total, own, whole, TensorSketch.of(expected)
            )
        return tests


def floats(tensors: Tensors) -> Tensors:
    """Only these are handed over: a wrong index could make the source fail."""
    return {name: array for name, array in tensors.items() if array.dtype.kind == "f"}
