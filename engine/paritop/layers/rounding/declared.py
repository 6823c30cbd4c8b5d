"""The roundings that the types of a segment of operators ask for, read from the two graphs."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from paritop.core.graph import FloatType, Op, OpFamily, coarsest
from paritop.core.model import Precision, Precisions
from paritop.core.tensors import Array
from paritop.layers.align.alignment import LayerAlignment, TensorMatch
from paritop.layers.models.graph_index import INERT, GraphIndex, GraphSegment

FP32_ROUNDOFF = 1e-5
"""A hundred times that of one operation: sums are long, and runtimes approximate their transcendental functions."""
_STORED = {FloatType.FP32: 0.0, FloatType.FP16: 2.0**-11, FloatType.BF16: 2.0**-8}
"""The relative error of one rounding to a type."""
_ROUNDINGS_PER_OPERATOR = 4
_UNSEEN = {Precision.FP32: 0.0, Precision.FP16: 2.0**-8, Precision.INT16: 2.0**-8}
_UNSEEN_INT8 = 0.05
"""The relative error that is granted to an operator whose inside cannot be seen, by the model's precision."""


class Grid(NamedTuple):
    """The values that a quantized tensor can hold. There may be one range for each channel."""

    low: Array
    high: Array
    step: Array

    @classmethod
    def of(cls, graph: GraphIndex, tensor: str, values: Array) -> "Grid":
        """`values` set the range of a tensor that is quantized on the fly."""
        if grid := graph.grids.get(tensor):
            return cls(*map(np.asarray, (*grid.span, grid.scale)))
        if channels := graph.channel_grids.get(tensor):
            ends = np.reshape([channels.low, channels.high], (2, *channels.shape))
            return cls(ends.min(0), ends.max(0), np.ptp(ends, axis=0) / (channels.levels - 1))
        least, most = np.nan_to_num([values.min(initial=0), values.max(initial=0)], posinf=0, neginf=0)
        step = np.float32(most - least) / 255 or np.float32(1e-30)
        low = -np.rint(-least / step) * np.float64(step)
        return cls(*map(np.asarray, (low, low + 255 * np.float64(step), step)))

    def round(self, values: Array) -> Array:
        """NNCF may give an attention mask a range with no end. Its result is unknown: NaN, which no test judges."""
        with np.errstate(invalid="ignore"):
            steps = np.rint((np.clip(values, self.low, self.high) - self.low) / np.maximum(self.step, 1e-30))
            return np.asarray(self.low + steps * self.step, np.float32)


@dataclass(frozen=True, kw_only=True)
class IntegerRounding:
    """Where one model rounds to integers on the way to a tensor."""

    result: tuple[str, ...] = ()
    """Quantized tensors that hold the result itself, the last first."""
    inner: tuple[str, ...] = ()
    """Those before it."""
    operators: tuple[Op, ...] = ()
    """Those with integer constants, and those that quantize their input unseen."""


@dataclass(frozen=True, kw_only=True)
class DeclaredRounding:
    """All that may rightly set a segment of the conversion apart from the source's."""

    roundoff: float
    """The relative error of its floats."""
    unseen: float = 0.0
    """The error that is granted to operators whose inside cannot be seen, relative to the whole tensor."""
    has_halves: bool = False
    """Its smallest constants may have been flushed to zero."""
    shares_grid: bool = False
    """The source rounds its result in the same way."""
    source: IntegerRounding
    converted: IntegerRounding
    on_the_way: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """For an input of the source's segment, the quantized tensors that it passes through before it is read."""

    @property
    def is_float(self) -> bool:
        return self.converted == IntegerRounding() and not self.on_the_way and self.unseen < _UNSEEN_INT8


def declared_rounding(
    alignment: LayerAlignment, match: TensorMatch, segments: tuple[GraphSegment, GraphSegment], known: Precisions
) -> DeclaredRounding:
    source, converted = segments
    graph, source_graph = alignment.converted.graph, alignment.source.graph
    inputs = {name: alignment.matches[name].converted for name in source.frontier}
    given = {copy for name in inputs.values() for copy in graph.copies_before(name)}
    on_the_way = _on_the_way(alignment, converted, inputs)
    replayed = {name for names in on_the_way.values() for name in names}
    in_converted = _integer_rounding(graph, match.converted, converted, given | replayed)
    source_given = {copy for name in source.frontier for copy in source_graph.copies_before(name)}
    in_source = _integer_rounding(source_graph, match.source, source, source_given)
    shared = {source_graph.grids.get(name) for name in (*in_source.result, *in_source.inner)} - {None}
    shared &= {graph.grids.get(name) for name in (*in_converted.result, *in_converted.inner)}

    arithmetic = coarsest(op.numerics.arithmetic or FloatType.FP32 for op in (*source.ops, *converted.ops))
    if known.target is Precision.FP16 or (known.source is Precision.FP16 and _any_unseen(source.ops)):
        arithmetic = coarsest([arithmetic, FloatType.FP16])
    constants = coarsest(op.numerics.constants for op in converted.ops)
    if _stored_types(source.ops) == _stored_types(converted.ops):
        constants = FloatType.FP32  # The rounding that both share excuses nothing.
    stored = _STORED[constants] * (1 + any(op.numerics.truncates_constants for op in converted.ops))
    hidden = [known.converted] if _any_unseen(converted.ops) else []
    if known.target.coarseness > 1:
        hidden.append(known.target)
    return DeclaredRounding(
        roundoff=max(FP32_ROUNDOFF, _ROUNDINGS_PER_OPERATOR * _STORED[arithmetic], stored),
        unseen=max((_UNSEEN.get(precision, _UNSEEN_INT8) for precision in hidden), default=0.0),
        has_halves=FloatType.FP16 in (arithmetic, constants),
        shares_grid=any(graph.grids.get(name) in shared for name in in_converted.result[:1]),
        source=IntegerRounding(
            result=tuple(name for name in in_source.result if source_graph.grids.get(name) not in shared),
            inner=tuple(name for name in in_source.inner if source_graph.grids.get(name) not in shared),
        ),
        converted=in_converted,
        on_the_way=on_the_way,
    )


def _any_unseen(ops: Iterable[Op]) -> bool:
    return any(op.numerics.arithmetic is None for op in ops)


def _stored_types(ops: Iterable[Op]) -> list[tuple[FloatType, int]]:
    """The operators that have rounded constants. If the lists of both models are equal, none was folded or cast."""
    return [(op.numerics.constants, op.weights) for op in ops if op.numerics.constants is not FloatType.FP32]


def _quantized(graph: GraphIndex, names: Iterable[str]) -> tuple[str, ...]:
    """Those of these copies of one tensor that are quantized, less each that only repeats the grid before it."""
    found = [name for name in names if graph.is_quantized(name)]
    return tuple(
        name
        for name, before in zip(found, [*found[1:], ""], strict=False)
        if name not in graph.grids or graph.grids[name] != graph.grids.get(before)
    )


def _integer_rounding(graph: GraphIndex, result: str, segment: GraphSegment, given: set[str]) -> IntegerRounding:
    """`given` are the tensors whose rounding the other model is fed too."""

    def rounded(tensor: str) -> list[str]:
        return [name for name in _quantized(graph, graph.copies_before(tensor)) if name not in given]

    read = [name for op in segment.ops if op.family not in INERT or len(op.inputs) > 1 for name in op.inputs]
    return IntegerRounding(
        result=tuple(rounded(result)),
        inner=tuple(dict.fromkeys(name for tensor in read for name in rounded(tensor))),
        operators=tuple(
            op
            for op in segment.ops
            if op.numerics.kernel_step
            or op.numerics.constant_step
            or (op.numerics.quantizes_input and op.family is not OpFamily.CAST)
        ),
    )


def _on_the_way(alignment: LayerAlignment, segment: GraphSegment, inputs: dict[str, str]) -> dict[str, tuple[str, ...]]:
    """Roundings between an aligned tensor and the operators that read it, which the source can be given exactly."""
    view, found = alignment.converted, {}
    read = [name for op in segment.ops if op.family not in INERT for name in op.inputs]
    for name, aligned in inputs.items():
        before = set(view.graph.copies_before(aligned))
        ways = {
            tuple(each for each in reversed(_quantized(view.graph, copies)) if each not in before)
            for copies in map(view.graph.copies_before, read)
            if not before.isdisjoint(copies)
        }
        way = ways.pop() if len(ways) == 1 else ()
        if way and all(each in view.graph.grids or _has_layout_of(alignment, each, aligned) for each in way):
            found[name] = way
    return found


def _has_layout_of(alignment: LayerAlignment, tensor: str, aligned: str) -> bool:
    """Whether a range that is worked out for `aligned` holds for this copy of it."""
    view = alignment.converted
    if tensor not in view.graph.channel_grids:
        return view.origin[tensor] == view.origin[aligned]
    copies = view.graph.copies_before(tensor)
    between = copies[: copies.index(aligned)] if aligned in copies else None
    return between is not None and all(view.graph.writer[name].family is OpFamily.CAST for name in between)
