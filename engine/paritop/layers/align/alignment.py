"""Which tensor of the conversion is which tensor of the source, and the first way of finding out: by value."""

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum

import numpy as np

from paritop.core.graph import Op
from paritop.core.layouts import Shape
from paritop.core.reductions.sketch import TensorSketch, channel_moves, ratios, solid
from paritop.core.tensors import Array
from paritop.layers.models.graph_index import INERT, LIGHT, GraphIndex, GraphSegment

ALIKE_DB = 8.0
_FEW_ELEMENTS, _FEW_ALIKE_DB = 24, 18.0
"""A handful of numbers can be alike by chance."""
_SAME_DB = 2.0
"""Within this of the best match, a rearranged copy is the same tensor."""
_FEW_SAME_DB = 8.0
_EXACT_DB = 110.0
_ROWS_AT_ONCE = 256


class AlignedBy(Enum):
    """What showed that two inner tensors are counterparts."""

    VALUE = "by value"
    STRUCTURE = "by structure"
    OUTPUT = "as an output"


@dataclass(frozen=True)
class TensorMatch:
    """A tensor of the source and its counterpart in the conversion."""

    source: str
    converted: str
    axes: Shape
    """The order in which the conversion's axes, without those of size 1, give the source's."""
    by: AlignedBy

    def to_source(self, converted: Array, shape: Shape) -> Array:
        return converted.squeeze().transpose(self.axes).reshape(shape)


@dataclass
class SketchedGraph:
    """One model's graph with the sketches of its tensors."""

    graph: GraphIndex
    sketches: Mapping[str, TensorSketch]
    origin: dict[str, str] = field(init=False)
    """For each tensor, the first one that holds the same elements in any order."""

    def __post_init__(self) -> None:
        self.origin = {}
        sizes: dict[str, int] = {}
        for name in self.graph.position:
            op, sketch = self.graph.writer.get(name), self.sketches.get(name)
            before = op.inputs[0] if op and op.family in INERT and len(op.inputs) == 1 else ""
            sizes[name] = sketch.size if sketch else sizes.get(before, -1)
            same = before in self.origin and sizes[before] in (sizes[name], -1)
            self.origin[name] = self.origin[before] if same else name

    def light_run(self, name: str) -> list[str]:
        """The origins of the tensors before and after this one, as far as light operators lead without a fork."""

        def is_step(op: Op) -> bool:
            return op.family in LIGHT and len(op.inputs) == len(op.outputs) == len(readers[op.inputs[0]]) == 1

        readers, run = self.graph.readers, [name]
        while (op := self.graph.writer.get(run[0])) and is_step(op):
            run.insert(0, op.inputs[0])
        while (following := readers[run[-1]]) and is_step(following[0]):
            run.append(following[0].outputs[0])
        return list(dict.fromkeys(self.origin[each] for each in run))

    def steps(self, run: Sequence[str]) -> list[str]:
        """The types of the operators that lead along a light run."""
        return [self.graph.writer[name].type for name in run[1:]]


@dataclass
class LayerAlignment:
    """Which inner tensor of the conversion is which inner tensor of the source."""

    source: SketchedGraph
    converted: SketchedGraph
    matches: dict[str, TensorMatch] = field(default_factory=dict)
    """By the source's tensor."""
    twins: dict[str, TensorMatch] = field(default_factory=dict)
    """The same by the conversion's tensor, with its rearranged copies."""

    def add(self, match: TensorMatch) -> None:
        self.matches[match.source] = match
        self.twins.setdefault(match.converted, match)

    def remove(self, source: str) -> None:
        del self.matches[source]
        self.twins = {name: match for name, match in self.twins.items() if match.source != source}
        for match in self.matches.values():
            self.twins.setdefault(match.converted, match)

    def without(self, sources: Collection[str]) -> "LayerAlignment":
        """A copy in which these tensors of the source have no counterpart."""
        matches = {name: match for name, match in self.matches.items() if name not in sources}
        twins = {name: match for name, match in self.twins.items() if match.source not in sources}
        return LayerAlignment(self.source, self.converted, matches, {m.converted: m for m in matches.values()} | twins)

    def on(self, source: SketchedGraph, converted: SketchedGraph) -> "LayerAlignment":
        """A copy for another sample, without the tensors whose shapes have changed."""

        def holds(match: TensorMatch) -> bool:
            sides = (match.source, self.source, source), (match.converted, self.converted, converted)
            return all(
                name in new.sketches and new.sketches[name].shape == old.sketches[name].shape
                for name, old, new in sides
            )

        matches, twins = (
            {name: match for name, match in each.items() if holds(match)} for each in (self.matches, self.twins)
        )
        return LayerAlignment(source, converted, matches, twins)

    def is_out_of_step(self, match: TensorMatch) -> bool:
        """Whether both models take the same light steps around these tensors, and one is further along."""
        first, second = self.source.light_run(match.source), self.converted.light_run(match.converted)
        places = first.index(self.source.origin[match.source]), second.index(self.converted.origin[match.converted])
        return self.source.steps(first) == self.converted.steps(second) and places[0] != places[1]

    def in_order(self) -> list[TensorMatch]:
        return sorted(self.matches.values(), key=lambda match: self.source.graph.position[match.source])

    def segments(self, match: TensorMatch) -> tuple[GraphSegment, GraphSegment]:
        in_source = self.source.graph.segment(match.source, self.matches)
        counterparts = {self.matches[name].converted for name in in_source.frontier}
        if match.by is AlignedBy.STRUCTURE and match.converted in counterparts and not in_source.heavy:
            return in_source, GraphSegment((), (match.converted,))  # The conversion has left it out.
        in_converted = self.converted.graph.segment(match.converted, self.twins)
        if _computes(in_source) and not _computes(in_converted):
            # A copy of the result is no place to start from, unless the source starts from it too.
            origin = self.source.origin
            stops = {name for name, twin in self.twins.items() if origin[twin.source] != origin[match.source]}
            in_converted = self.converted.graph.segment(match.converted, stops)
        return in_source, in_converted


def _computes(segment: GraphSegment) -> bool:
    return any(op.family not in INERT for op in segment.ops)


def align_by_value(source: SketchedGraph, converted: SketchedGraph) -> LayerAlignment:
    """Two tensors match if each is the other's best, counting rearranged copies as one."""
    found = _likenesses(source, converted)
    best_for_source: dict[str, tuple[float, str]] = {}
    best_for_converted: dict[str, tuple[float, str]] = {}
    for snr, match in found:
        in_source, in_converted = source.origin[match.source], converted.origin[match.converted]
        for best, key, other in (
            (best_for_source, in_source, in_converted),
            (best_for_converted, in_converted, in_source),
        ):
            if key not in best or min(snr, _EXACT_DB) > best[key][0]:
                best[key] = min(snr, _EXACT_DB), other
    fits: dict[tuple[str, str], float] = defaultdict(lambda: -math.inf)
    for snr, match in found:
        pair = source.origin[match.source], converted.origin[match.converted]
        fits[pair] = max(fits[pair], snr)
    chosen = {
        _beyond_doubt(source, converted, (in_source, in_converted), fits)
        for in_source, (_, in_converted) in best_for_source.items()
        if best_for_converted[in_converted][1] == in_source
    }
    alignment = LayerAlignment(source, converted)
    for snr, match in found:
        pair = source.origin[match.source], converted.origin[match.converted]
        if snr >= _EXACT_DB or (pair in chosen and snr >= fits[pair] - _SAME_DB):
            earlier = alignment.matches.get(match.source)
            if not earlier or _is_closer_copy(source, converted, match, earlier):
                alignment.add(match)
            alignment.twins.setdefault(match.converted, match)
    return alignment


def chance_db(sketch: TensorSketch | None) -> float:
    """By how much noise alone can make one tensor fit better than its neighbour."""
    return _FEW_SAME_DB if sketch and sketch.size < _FEW_ELEMENTS else _SAME_DB


def _beyond_doubt(
    source: SketchedGraph, converted: SketchedGraph, pair: tuple[str, str], fits: Mapping[tuple[str, str], float]
) -> tuple[str, str]:
    """A step that changes less than the noise, such as a small bias, leaves it open which side of it a tensor is on.

    If both models take the same steps there, they tell. If not, only the tensors after all such steps are sure.
    """
    first, second = source.light_run(pair[0]), converted.light_run(pair[1])
    if source.steps(first) == converted.steps(second):
        later = max(first.index(pair[0]), second.index(pair[1]))
        return first[later], second[later]
    least = fits[pair] - chance_db(source.sketches.get(pair[0]))
    alike = [each for each in itertools.product(first, second) if fits.get(each, -math.inf) >= least]
    if fits[pair] >= _EXACT_DB or not any((each[0] == pair[0]) != (each[1] == pair[1]) for each in alike):
        return pair
    return max(alike, key=lambda each: first.index(each[0]) + second.index(each[1]))


def _is_closer_copy(source: SketchedGraph, converted: SketchedGraph, match: TensorMatch, earlier: TensorMatch) -> bool:
    """The result of a reshape or a transposition goes with the copy that has its shape."""
    writer, shape = source.graph.writer.get(match.source), source.sketches[match.source].shape
    has_shape = [converted.sketches[each.converted].shape == shape for each in (match, earlier)]
    return writer is not None and writer.family in INERT and has_shape == [True, False]


def nearest(alignment: LayerAlignment, name: str, sketch: TensorSketch) -> tuple[float, TensorMatch] | None:
    """The conversion's tensor that is most like these values for a tensor of the source."""
    options = [
        (TensorMatch(name, other, axes, AlignedBy.VALUE), view)
        for other, converted in alignment.converted.sketches.items()
        if converted.size == sketch.size
        for axes, view in converted.views.items()
        if may_be(solid(sketch.shape), converted, axes)
    ]
    if not options:
        return None
    fits = ratios(sketch.own[None], np.stack([view for _, view in options]))[0]
    best = int(np.flatnonzero(fits >= min(fits.max() - _SAME_DB, _EXACT_DB))[0])
    return float(fits[best]), options[best][0]


def is_as_alike(alignment: LayerAlignment, new: TensorMatch, old: TensorMatch) -> bool:
    """Whether another tensor of the conversion, of the same shape, is as like the source's as its counterpart."""
    first, second = (alignment.converted.sketches[each.converted] for each in (new, old))
    if first.shape != second.shape or not all(old.axes in each.views for each in (first, second)):
        return False
    views = np.stack([first.views[old.axes], second.views[old.axes]])
    fits = ratios(alignment.source.sketches[old.source].own[None], views)[0]
    return bool(fits[0] >= max(min(fits[1], _EXACT_DB) - _SAME_DB, _FEW_ALIKE_DB))


def _likenesses(source: SketchedGraph, converted: SketchedGraph) -> list[tuple[float, TensorMatch]]:
    """Every pair that is alike, in its best order of axes. Earlier tensors come first."""
    groups: dict[int, tuple[list[str], list[tuple[str, Shape]]]] = defaultdict(lambda: ([], []))
    for name, sketch in source.sketches.items():
        if np.ptp(sketch.own) or (sketch.size == 1 and sketch.own.any()):
            groups[sketch.size][0].append(name)
    for name, sketch in converted.sketches.items():
        groups[sketch.size][1].extend((name, axes) for axes in sketch.views)
    best: dict[tuple[str, str], tuple[float, TensorMatch]] = {}
    for size, (in_source, in_converted) in groups.items():
        if not in_source or not in_converted:
            continue
        views = np.stack([converted.sketches[name].views[axes] for name, axes in in_converted])
        for start in range(0, len(in_source), _ROWS_AT_ONCE):
            rows = in_source[start : start + _ROWS_AT_ONCE]
            table = ratios(np.stack([source.sketches[name].own for name in rows]), views)
            least = ALIKE_DB if size >= _FEW_ELEMENTS else _FEW_ALIKE_DB
            for row, name in enumerate(rows):
                alike = np.flatnonzero(table[row] >= least)
                for column in np.sort(alike[np.argsort(-table[row, alike], kind="stable")[:32]]):
                    (other, axes), snr = in_converted[column], float(table[row, column])
                    fits = may_be(solid(source.sketches[name].shape), converted.sketches[other], axes)
                    if fits and snr > best.get((name, other), (0, None))[0] + 1:
                        best[name, other] = snr, TensorMatch(name, other, axes, AlignedBy.VALUE)
    positions = source.graph.position, converted.graph.position
    return [best[key] for key in sorted(best, key=lambda key: (positions[0][key[0]], positions[1][key[1]]))]


def may_be(dims: Shape, converted: TensorSketch, axes: Shape) -> bool:
    """A transposition or a reshape, but both only if the channels moved, and not for a flatten, whose order counts."""
    unmoved = axes == tuple(sorted(axes))
    return unmoved or converted.dims(axes) == dims or (len(dims) > 1 and axes in channel_moves(len(axes)))
