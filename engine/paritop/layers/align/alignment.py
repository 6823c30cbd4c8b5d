"""Which tensor of the conversion is which tensor of the source."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum

import numpy as np

from paritop.core.counterparts import BoxScale
from paritop.core.layouts import Shape, are_in_order
from paritop.core.sketch import TensorSketch
from paritop.core.tensors import Array
from paritop.layers.models.graph_index import INERT, GraphIndex, GraphSegment
from paritop.metrics.tensor_error import TensorError


class AlignedBy(Enum):
    """What showed that two inner tensors are counterparts."""

    VALUE = "by value"
    STRUCTURE = "by structure"
    SUBSTITUTION = "by what follows"
    OUTPUT = "as an output"


@dataclass(frozen=True)
class TensorMatch:
    """A tensor of the source and its counterpart in the conversion."""

    source: str
    converted: str
    axes: Shape
    """The order in which the conversion's axes, without those of size 1, give the source's."""
    by: AlignedBy = field(compare=False)
    box_scale: BoxScale | None = None
    """The factors between the two sides' units of box coordinates. Only an output can have them."""

    def to_source(self, converted: Array, shape: Shape) -> Array:
        moved = converted if are_in_order(self.axes) else converted.squeeze().transpose(self.axes)
        return self.box_scale.to_source(moved.reshape(shape)) if self.box_scale else moved.reshape(shape)

    def sketched(self, converted: TensorSketch, shape: Shape) -> Array:
        """The conversion's elements that correspond to the sketch of the source's tensor, which has this shape."""
        view = converted.views.get(self.axes, converted.own)
        return view * TensorSketch.of(self.box_scale.to_source(np.ones(shape))).own if self.box_scale else view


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
            same = before in self.origin and sizes[before] in (sizes[name], -1) and len(op.outputs if op else ()) == 1
            self.origin[name] = self.origin[before] if same else name


@dataclass
class LayerAlignment:
    """Which inner tensor of the conversion is which inner tensor of the source."""

    source: SketchedGraph
    converted: SketchedGraph
    matches: dict[str, TensorMatch] = field(default_factory=dict)
    """The matches by the name of the source's tensor."""
    _counterparts: set[str] = field(default_factory=set, init=False)

    def __post_init__(self) -> None:
        self._counterparts = {match.converted for match in self.matches.values()}

    def including(self, matches: Iterable[TensorMatch]) -> "LayerAlignment":
        return LayerAlignment(self.source, self.converted, self.matches | {each.source: each for each in matches})

    def without(self, sources: Collection[str]) -> "LayerAlignment":
        """A copy in which these tensors of the source have no counterpart."""
        matches = {name: match for name, match in self.matches.items() if name not in sources}
        return LayerAlignment(self.source, self.converted, matches)

    def in_order(self) -> list[TensorMatch]:
        """The matches of the tensors that the source's operators compute, in the source's order."""
        return [self.matches[name] for name in self.source.graph.writer if name in self.matches]

    def sketched_error(self, match: TensorMatch) -> TensorError:
        """A tensor's accumulated error, estimated from the sketches of both sides."""
        own, other = self.source.sketches[match.source], self.converted.sketches[match.converted]
        return TensorError.between(own.own, match.sketched(other, own.shape))

    def segments(self, match: TensorMatch) -> tuple[GraphSegment, GraphSegment]:
        """The subgraph in each model that computes a match's tensor from the aligned tensors before it."""
        in_source, origin = self.source.graph.segment(match.source, self.matches), self.converted.origin
        given = {self.matches[name].converted for name in in_source.frontier}
        if match.converted in given:  # The conversion has nothing for these operators.
            return in_source, GraphSegment((), (match.converted,))
        # Do not stop at a rearranged copy of the result, unless the source's segment starts from it too.
        own = set(self.converted.graph.copies_before(match.converted)) if in_source.computes else set()
        own = set() if origin[match.converted] in {origin[name] for name in given} else own
        return in_source, self.converted.graph.segment(
            match.converted, self._counterparts - own if own else self._counterparts
        )
