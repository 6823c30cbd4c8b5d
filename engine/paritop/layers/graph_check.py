"""Is the conversion's graph the source's? Its float copy is held against the source, operator by operator."""

import asyncio
import itertools
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace

from paritop.core.counterparts import OutputMapping
from paritop.core.layouts import Shape
from paritop.core.signature import Signature
from paritop.core.sketch import solid
from paritop.errors import ModelError, RunnerLostError
from paritop.layers.align.alignment import AlignedBy, LayerAlignment, SketchedGraph, TensorMatch
from paritop.layers.align.by_structure import align_by_structure, comparable_definitions
from paritop.layers.align.by_value import align_by_value, carried_over, output_match
from paritop.layers.models.graph_index import GraphIndex, GraphSegment
from paritop.layers.operator_test import OperatorTest, OperatorTester
from paritop.layers.substitution import align_by_substitution
from paritop.targets.inspected_model import InspectedModel
from paritop.verdict import limits

_MOST_SUBSTITUTIONS, _DEEPEST_IN_FLOAT64 = 6, 4


async def align(
    source: InspectedModel,
    converted: InspectedModel,
    graphs: tuple[GraphIndex, GraphIndex],
    signatures: tuple[Signature, Signature],
    outputs: Sequence[OutputMapping],
    usual: LayerAlignment | None = None,
) -> tuple[LayerAlignment, list[OutputMapping]]:
    """Align the tensors whose values agree, and the outputs. Also returns the outputs whose shapes differ.

    `usual` is the alignment on an ordinary sample.
    """
    first = await _view(source, graphs[0], signatures[0], (), "reading the source's tensors")
    shapes = {solid(sketch.shape) for sketch in first.sketches.values()}
    second = await _view(converted, graphs[1], signatures[1], shapes, "reading the conversion's tensors")
    alignment = LayerAlignment(first, second)
    found = await asyncio.to_thread(align_by_value, alignment, first.sketches, second.sketches, limits.SAME_TENSOR_DB)
    ends = {
        each: output_match(alignment, each)
        for each in outputs
        if each.converted and each.source.name in first.sketches and each.converted.name in second.sketches
    }
    misshapen = [each for each, match in ends.items() if not match]
    alignment = alignment.including(
        [*found, *(carried_over(alignment, usual) if usual else ()), *filter(None, ends.values())]
    )
    alignment = alignment.without([each.source.name for each in misshapen])
    if definitions := await comparable_definitions(source, converted):
        alignment = alignment.including(await asyncio.to_thread(align_by_structure, alignment, definitions))
    return alignment, misshapen


async def _view(
    model: InspectedModel, graph: GraphIndex, signature: Signature, wanted: Collection[Shape], step: str
) -> SketchedGraph:
    # An integer input is compared before any cast, since no operator's test would show what the cast loses.
    whole = [spec.name for spec in signature.inputs if spec.dtype.startswith(("int", "uint")) and not spec.quantized]
    return SketchedGraph(graph, await model.sketches(list(dict.fromkeys([*whole, *graph.settled()])), wanted, step))


@dataclass
class GraphCheck:
    """The tests of all operators on one input. Finding a fault also refines the alignment around it."""

    tester: OperatorTester
    tests: dict[str, OperatorTest] = field(default_factory=dict)
    """The tests by tensor, in the source's order."""
    has_large_integers: bool = False
    """The input has integers that float32 cannot hold, so agreement in float64 excuses nothing."""
    unseen: list[OperatorTest] = field(default_factory=list)
    """Tests that failed where rounding could not be taken out, as inside a delegate."""
    unexplained: list[OperatorTest] = field(default_factory=list)
    """Tests that are off by more than uncertain constants explain, but not by enough to be sure of a fault."""
    inaccurate: list[OperatorTest] = field(default_factory=list)
    """Tests that agree only in float64, so that the difference is a runtime's own error."""
    _tried: set[TensorMatch] = field(default_factory=set)
    _searched: set[tuple[str, tuple[str, ...]]] = field(default_factory=set)

    @property
    def alignment(self) -> LayerAlignment:
        return self.tester.alignment

    async def first_fault(self, outputs: Collection[str], fixed: Collection[str] = ()) -> OperatorTest | None:
        """The first operator upstream of `outputs` that is not faithful, and whose error no later operator cancels.

        An error that reaches the outputs or the `fixed` tensors does not count as cancelled.
        """
        self.tests = await self.tester.test_all(self.tests)
        matters, substitutions = self.alignment.source.graph.ancestors(outputs), 0
        while suspect := self._first_suspect(matters):
            if await self._align_inside(suspect):
                continue
            if not suspect.measured:
                await self._measure_from(suspect)
            elif self._still_rounds(suspect):
                self.unseen.append(suspect)
            elif dropped := await self._undone(suspect, {*outputs, *fixed}):
                await self._realign(self.alignment.without(dropped))
            elif substitutions < _MOST_SUBSTITUTIONS and (match := await self._substitute(suspect)):
                substitutions += 1
                await self._realign(self.alignment.including([match]))
                for later in self._readers([match.source]):
                    await self._align_inside(self.tests.get(later, suspect))
            elif await self._agrees_in_float64(suspect):
                self.inaccurate.append(suspect)
            elif suspect.is_uncertain and suspect.excess.over_db <= limits.WORSE_DB:
                self.unexplained.append(suspect)
            else:
                return suspect
        return None

    def first_failure(self) -> OperatorTest | None:
        """The first of its tests that shows a fault for certain, with the alignment as it is."""
        failed = (test for test in self.tests.values() if not test.faithful and not self._still_rounds(test))
        return next((test for test in failed if test.excess.is_gross or not test.is_uncertain), None)

    def constants_around(self, test: OperatorTest) -> set[str]:
        """The conversion's constants that this test and the next ones read. Its operator may be folded into those."""
        tests = [test, *(self.tests[name] for name in self._readers([test.name]))]
        return self.alignment.converted.graph.constants_of(op for each in tests for op in each.converted_segment.ops)

    def _first_suspect(self, matters: Collection[str]) -> OperatorTest | None:
        settled = {test.name for test in (*self.unseen, *self.unexplained, *self.inaccurate)}
        failed = (test for name, test in self.tests.items() if name in matters and not test.faithful)
        return next((test for test in failed if test.name not in settled), None)

    async def _realign(self, alignment: LayerAlignment) -> None:
        self._tried.update(self.alignment.matches.values(), alignment.matches.values())
        self.tester = replace(self.tester, alignment=alignment)
        self.tests = await self.tester.test_all(self.tests)

    def _readers(self, names: Collection[str]) -> list[str]:
        """The tests that start from one of these tensors."""
        starts = set(names)
        return [
            name for name, test in self.tests.items() if name not in starts and starts & {*test.source_segment.frontier}
        ]

    async def _align_inside(self, test: OperatorTest) -> bool:
        """Align more tensors inside a failed segment, and return whether any were found.

        Downstream of a difference nothing agrees exactly. So the source is rerun from the conversion's values for the
        segment's inputs, and tensors are matched if they are merely alike.
        """
        segments, alignment = (test.source_segment, test.converted_segment), self.alignment
        if (key := (test.name, segments[0].frontier)) in self._searched or min(len(each.ops) for each in segments) < 2:
            return False
        self._searched.add(key)
        own = [name for name in _inner(segments[0], alignment.source) if name not in alignment.matches]
        view = alignment.converted
        nearby = (*_inner(segments[1], view), *view.graph.scaled_aside(segments[1]))
        ends = {name: view.sketches[name] for name in nearby if name in view.sketches}
        anew = await self.tester.source.sketches(
            [*own, test.name], overrides=await self.tester.converted_values(segments[0].frontier)
        )
        anew = {name: each for name, each in anew.items() if each.shape == alignment.source.sketches[name].shape}
        # Include the segment's inputs and result, so that a tensor which matches those best is not matched inside.
        source = {name: alignment.source.sketches[name] for name in segments[0].frontier} | anew
        converted = {name: each for name in segments[1].frontier if (each := alignment.converted.sketches.get(name))}
        found = await asyncio.to_thread(align_by_value, alignment, source, converted | ends, limits.ALIKE_DB)
        if found := [each for each in found if each.source not in alignment.matches and each not in self._tried]:
            await self._realign(alignment.including(found))
        return bool(found)

    async def _measure_from(self, suspect: OperatorTest) -> None:
        """Measure the full allowances of the failed tests from `suspect` on, up to the first that is grossly wrong."""
        later = itertools.dropwhile(lambda test: test is not suspect, self.tests.values())
        names: list[str] = []
        for test in (each for each in later if not each.faithful and not each.measured):
            if names and len(test.source_segment.heavy) > 1:
                continue  # Its inner tensors have yet to be aligned.
            names.append(test.name)
            if test.excess.is_gross and not test.is_uncertain:
                break
        self.tests |= await self.tester.test(names)

    def _still_rounds(self, test: OperatorTest) -> bool:
        source, converted = self.alignment.source.graph, self.alignment.converted.graph
        return source.left_rounding(test.source_segment.ops) or converted.left_rounding(test.converted_segment.ops)

    async def _undone(self, suspect: OperatorTest, fixed: set[str]) -> set[str]:
        """The tensors to drop from the alignment, if the suspect's error is undone after it, or on a parallel branch.

        A scale can move from attention's queries to its keys, which then both differ until they are multiplied.
        """
        later = self.alignment.source.graph.descendants([suspect.name])
        following = itertools.dropwhile(lambda test: test is not suspect, self.tests.values())
        beside = next((test.name for test in following if not test.faithful and test.name not in later), None)
        dropped = await self._faithful_without(suspect, {suspect.name}, fixed)
        return dropped or (await self._faithful_without(suspect, {suspect.name, beside}, fixed) if beside else set())

    async def _faithful_without(self, suspect: OperatorTest, starts: set[str], fixed: set[str]) -> set[str]:
        """The tensors to drop from the alignment, if a longer subgraph from `starts` on is faithful as a whole.

        Converters move scales and shifts from one operator to the next, and drop what the next one ignores. Two tensors
        may also be alike without being counterparts. Empty if there is no such subgraph.
        """
        dropped, wrong = set[str](), starts
        origin, later = self.alignment.source.origin, self.alignment.source.graph.descendants(starts)
        for depth in itertools.count():
            for _ in range(2 ** max(0, depth - limits.IGNORED_WITHIN)):
                origins = {origin[name] for name in wrong}
                dropped |= {name for name in self.tests if name in later and origin[name] in origins}
                wrong = set(self._readers(dropped)) - fixed
            if not fixed.isdisjoint(dropped) or not (after := self._readers(dropped)):
                break
            tester = replace(self.tester, alignment=self.alignment.without(dropped))
            is_made_up_for = any(not self.tests[name].faithful for name in {*dropped, *after} - {suspect.name})
            merged = await tester.test(after, measure=False)
            doubtful = (name for name, test in merged.items() if not test.faithful)
            merged |= await tester.test(
                [name for name in doubtful if self._is_worth_measuring(merged[name], suspect, is_made_up_for)]
            )
            if not (wrong := {name for name, test in merged.items() if not test.faithful}):
                return dropped
            may_be_false = not depth and len(starts) == 1 and suspect.match.by is AlignedBy.VALUE
            if may_be_false and self._is_false_match(merged):
                return dropped
            may_be_undone = any(not test.faithful for name, test in self.tests.items() if name in later - dropped)
            if depth + 1 >= limits.IGNORED_WITHIN and not may_be_undone:
                break
        return set()

    def _is_worth_measuring(self, merged: OperatorTest, suspect: OperatorTest, is_made_up_for: bool) -> bool:
        """Whether a merged segment that failed its test is worth measuring a full allowance for.

        A long segment's allowance is wide enough to hide a faint fault. So its error must have shrunk if a later
        operator compensates for the suspect, and must not have grown by the merge otherwise.
        """
        if is_made_up_for or merged.is_uncertain:
            return merged.local.snr_db >= suspect.local.snr_db + limits.WORSE_DB
        return merged.local.snr_db >= self.tests[merged.name].local.snr_db - limits.WORSE_DB

    def _is_false_match(self, merged: dict[str, OperatorTest]) -> bool:
        """Whether a match was false: a test after it does far better without it, or all fail grossly with it."""
        computing = [name for name in merged if self.tests[name].source_segment.computes]
        is_spoilt = [merged[name].local.snr_db > self.tests[name].local.snr_db + limits.WORSE_DB for name in computing]
        return bool(computing) and (any(is_spoilt) or all(self.tests[name].excess.is_gross for name in computing))

    async def _substitute(self, suspect: OperatorTest) -> TensorMatch | None:
        return await align_by_substitution(self.tester, suspect, {*self._tried, *self.alignment.matches.values()})

    async def _agrees_in_float64(self, suspect: OperatorTest) -> bool:
        if self.has_large_integers:
            return False
        if suspect.local.snr_db < limits.ALIKE_DB or suspect.source_segment.heavy[_DEEPEST_IN_FLOAT64:]:
            return False
        try:
            return await self.tester.agrees_in_float64(suspect)
        except RunnerLostError:
            raise
        except ModelError:
            return False


def _inner(segment: GraphSegment, view: SketchedGraph) -> Iterable[str]:
    return (name for op in segment.ops for name in op.outputs if name in view.sketches)
