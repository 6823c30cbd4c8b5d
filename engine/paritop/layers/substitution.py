"""Aligning a tensor that is wrong, and so has no values to be recognised by.

The source is run with one of the conversion's tensors in its place. If the tensors after it then agree, the two are
counterparts, and the fault lies before them.
"""

import itertools
from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from paritop.core.graph import Op, OpFamily
from paritop.core.sketch import TensorSketch, ratios, solid
from paritop.core.tensors import Tensors
from paritop.errors import ModelError, RunnerLostError
from paritop.layers.align.alignment import AlignedBy, TensorMatch
from paritop.layers.align.by_value import is_past_activation, may_be
from paritop.layers.models.graph_index import INERT, LIGHT, GraphSegment
from paritop.layers.operator_test import OperatorTest, OperatorTester
from paritop.targets.inspected_model import floats
from paritop.verdict import limits

_MOST_TRIALS, _TRIALS_FOR_A_TENSOR = 64, 4
_DEEPEST = 3
"""How many heavy operators into the segment the fault is looked for, and how many further on it is confirmed."""
_MOST_FOLLOWING = 40


async def align_by_substitution(
    tester: OperatorTester, suspect: OperatorTest, tried: Container[TensorMatch]
) -> TensorMatch | None:
    """The first pair of counterparts in a segment that failed its test, other than those in `tried`."""
    search = _Search(tester, suspect, await tester.converted_values(suspect.source_segment.frontier))
    weak: list[tuple[bool, TensorMatch]] = []
    first_nan = await search.first_nan()
    options = (option for option in search.options() if option[0] not in tried)
    for match, is_level in itertools.islice(options, _MOST_TRIALS):
        try:
            confirmed = await search.confirmed_by(match)
        except RunnerLostError:
            raise
        except ModelError:
            continue  # The source refused the values, which therefore show nothing.
        proofs = [fit for fit, is_proof in confirmed if is_proof]
        if max(proofs, default=0) >= limits.SAME_TENSOR_DB:
            return match
        if proofs or (is_level and (confirmed or match.converted == first_nan)):
            weak.append((bool(proofs), match))
    return max(weak, key=lambda each: each[0])[1] if weak else None


@dataclass
class _Search:
    tester: OperatorTester
    suspect: OperatorTest
    given: Tensors

    def options(self) -> Iterator[tuple[TensorMatch, bool]]:
        """Candidate matches in the source's order, each with whether both tensors have the same `_depths`."""
        alignment, segments = self.tester.alignment, (self.suspect.source_segment, self.suspect.converted_segment)
        in_source, in_converted = (_depths(each) for each in segments)
        writers = alignment.source.graph.writer
        # A wrong reshape still holds the right values, so it was aligned in an order of axes that no operator reads.
        reshaped = [name for name in segments[0].frontier if name in writers and writers[name].family is OpFamily.MOVE]
        inner = [name for op in segments[0].ops for name in op.outputs if in_source[name] <= _DEEPEST]
        for name in (*reshaped, *sorted(inner, key=in_source.__getitem__)):
            if name != self.suspect.name and (sketch := alignment.source.sketches.get(name)):
                depth = in_source[name]
                near = {other: abs(each - depth) for other, each in in_converted.items() if each <= depth + 1}
                if name in reshaped:
                    origin = alignment.converted.origin
                    near = {each: 0 for each in near if origin[each] == origin[alignment.matches[name].converted]}
                yield from self._counterparts(name, sketch, near)

    def _counterparts(
        self, name: str, sketch: TensorSketch, near: Mapping[str, int]
    ) -> Iterator[tuple[TensorMatch, bool]]:
        """The few likeliest counterparts of this tensor, skipping any whose values repeat another's."""
        sketches, ranked = self.tester.alignment.converted.sketches, []
        layouts = {self.tester.alignment.matches[each].axes for each in self.suspect.source_segment.frontier}
        for other in (each for each in near if each in sketches and sketches[each].size == sketch.size):
            if is_past_activation(self.tester.alignment, name, sketch, sketches[other]):
                continue
            for axes, view in sketches[other].views.items():
                if may_be(solid(sketch.shape), sketches[other], axes):
                    snr = float(ratios(sketch.own[None], view[None])[0, 0])
                    has_shape = sketches[other].dims(axes) == solid(sketch.shape)
                    rank = (
                        other != name,
                        near[other],
                        not has_shape,
                        axes not in layouts,
                        -snr,
                        other in self.suspect.converted_segment.frontier,
                    )
                    ranked += [(rank, view.tobytes(), TensorMatch(name, other, axes, AlignedBy.SUBSTITUTION))]
        distinct: dict[bytes, TensorMatch] = {}
        for _, values, match in sorted(ranked, key=lambda each: each[0]):
            distinct.setdefault(values, match)
        for match in list(distinct.values())[:_TRIALS_FOR_A_TENSOR]:
            yield match, not near[match.converted]

    async def confirmed_by(self, match: TensorMatch) -> list[tuple[float, bool]]:
        """The agreement of each later tensor that agrees only with this substitution, and whether that proves it.

        One with no heavy operator in between proves nothing: an activation would agree after any tensor that the
        conversion applies the same activation to.
        """
        tester, alignment = self.tester, self.tester.alignment
        following = _following(self.suspect.source_segment.ops, match.source)
        following = {name: depth for name, depth in following.items() if name in alignment.source.sketches}
        values = (await tester.converted.values([match.converted]))[match.converted]
        substitute = match.to_source(values, alignment.source.sketches[match.source].shape)
        anew = await tester.source.sketches(list(following), overrides=self.given | {match.source: substitute})
        origin = alignment.converted.origin
        later = alignment.converted.graph.descendants([match.converted])
        later = {name for name in later if origin[name] != origin[match.converted]}
        found = []
        for name, sketch in anew.items():
            if name == self.suspect.name:
                own = self.suspect.match.sketched(
                    alignment.converted.sketches[self.suspect.match.converted], sketch.shape
                )
                fit = float(ratios(sketch.own[None], own[None]).max()) if own.size == sketch.own.size else -np.inf
                before = self.suspect.local.snr_db
            else:
                fit, before = self._fit(sketch, later), self._fit(alignment.source.sketches[name], later)
            varies = sketch.size == 1 or np.ptp(sketch.own) > 0
            if varies and fit >= max(limits.ALIKE_DB, before) + limits.BEYOND_CHANCE_DB:
                found.append((fit, following[name] > 0 or name == self.suspect.name))
        return found

    async def first_nan(self) -> str | None:
        """The conversion's first tensor with a NaN. No later tensor can confirm a match there, so the NaN must do."""
        if self.suspect.local.max_abs != np.inf:
            return None
        sketches = self.tester.alignment.converted.sketches
        inner = [name for op in self.suspect.converted_segment.ops for name in op.outputs if name in sketches]
        for batch in self.tester.converted.batches(inner, self.tester.converted):
            values = floats(await self.tester.converted.values(batch))
            if found := next((name for name in batch if name in values and np.isnan(values[name]).any()), None):
                return found
        return None

    def _fit(self, sketch: TensorSketch, among: Collection[str]) -> float:
        """The best agreement, in dB, of `sketch` with any of these tensors of the conversion."""
        sketches = self.tester.alignment.converted.sketches
        views = [
            view
            for other in among
            if other in sketches and sketches[other].size == sketch.size
            for view in sketches[other].views.values()
        ]
        return float(ratios(sketch.own[None], np.stack(views)).max()) if views else -np.inf


def _depths(segment: GraphSegment) -> dict[str, int]:
    """The depth of each tensor in the segment: how many heavy operators lie on the longest path to it."""
    depths = dict.fromkeys(segment.frontier, 0)
    for op in segment.ops:
        depth = max((depths.get(name, 0) for name in op.inputs), default=0) + (op.family not in LIGHT)
        depths |= dict.fromkeys(op.outputs, depth)
    return depths


def _following(ops: Sequence[Op], start: str) -> dict[str, int]:
    """The first results that are computed from a tensor, each with the number of heavy operators on the way."""
    depths, found = {start: 0}, dict[str, int]()
    for op in ops:
        if reached := [depths[name] for name in op.inputs if name in depths]:
            depths |= dict.fromkeys(op.outputs, depth := max(reached) + (op.family not in LIGHT))
            if depth <= _DEEPEST and len(found) < _MOST_FOLLOWING and (op.family not in INERT or op is ops[-1]):
                found[op.outputs[0]] = depth
    return found
