"""Aligning tensors that hold the same values."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np

from paritop.core.counterparts import OutputMapping
from paritop.core.graph import OpFamily
from paritop.core.layouts import Shape, are_in_order
from paritop.core.sketch import TensorSketch, channel_moves, ratios, solid
from paritop.layers.align.alignment import AlignedBy, LayerAlignment, TensorMatch
from paritop.verdict import limits

Sketches = Mapping[str, TensorSketch]
_ROWS_AT_ONCE, _MOST_ALIKE = 256, 64
_TIE_DB = 0.5


def align_by_value(
    alignment: LayerAlignment, source: Sketches, converted: Sketches, least_db: float
) -> list[TensorMatch]:
    """Match the tensors that are each other's nearest by value. Rearranged copies of a tensor count as one."""
    views = alignment.source, alignment.converted
    found: defaultdict[str, defaultdict[str, list[tuple[float, TensorMatch]]]] = defaultdict(lambda: defaultdict(list))
    best: defaultdict[tuple[int, str], float] = defaultdict(float)
    for snr, match in _similar_pairs(source, converted, least_db):
        sketches = source[match.source], converted[match.converted]
        is_past = snr < limits.SAME_TENSOR_DB and is_past_activation(alignment, match.source, *sketches)
        if is_past or _lacks_bias(alignment, match):
            continue
        origins = views[0].origin[match.source], views[1].origin[match.converted]
        found[origins[0]][origins[1]].append((snr, match))
        for key in enumerate(origins):
            best[key] = max(best[key], snr)

    def preference(match: TensorMatch) -> tuple[bool, bool, bool, int]:
        has_shape = converted[match.converted].shape == source[match.source].shape
        is_moved = not are_in_order(match.axes)
        return match.converted != match.source, not has_shape, is_moved, views[1].graph.position[match.converted]

    chosen: dict[str, TensorMatch] = {}
    taken: set[str] = set()
    for own in sorted(found, key=views[0].graph.position.__getitem__):
        options = {
            other: good
            for other, likes in found[own].items()
            if (good := [match for snr, match in likes if snr >= max(best[0, own], best[1, other]) - _TIE_DB])
        }
        # An operator that changes nothing on this input leaves equal tensors. They are paired in their order.
        named = (other for other, good in options.items() if any(each.source == each.converted for each in good))
        free = sorted(options.keys() - taken, key=views[1].graph.position.__getitem__)
        if other := next(named, "") or next(iter(free), ""):
            taken.add(other)
            chosen |= {match.source: match for match in sorted(options[other], key=preference, reverse=True)}
    return list(chosen.values())


def _similar_pairs(source: Sketches, converted: Sketches, least_db: float) -> Iterator[tuple[float, TensorMatch]]:
    """Every pair of similar tensors with its agreement, in each order of axes.

    The agreement is capped at `EXACT_DB`, so that float32's rounding breaks no ties.
    """
    groups: dict[int, tuple[list[str], list[tuple[str, Shape]]]] = defaultdict(lambda: ([], []))
    for name, sketch in source.items():
        if np.ptp(sketch.own) or (sketch.size == 1 and sketch.own.any()):
            groups[sketch.size][0].append(name)
        elif (other := converted.get(name)) and other.shape == sketch.shape and np.array_equal(other.own, sketch.own):
            yield limits.EXACT_DB, TensorMatch(name, name, next(iter(other.views)), AlignedBy.VALUE)
    for name, sketch in converted.items():
        groups[sketch.size][1].extend((name, axes) for axes in sketch.views)
    for size, (in_source, in_converted) in groups.items():
        if not in_source or not in_converted:
            continue
        least = least_db + limits.BEYOND_CHANCE_DB * (size < limits.LEAST_SLICE)
        views = np.stack([converted[name].views[axes] for name, axes in in_converted])
        for start in range(0, len(in_source), _ROWS_AT_ONCE):
            rows = in_source[start : start + _ROWS_AT_ONCE]
            for name, row in zip(rows, ratios(np.stack([source[name].own for name in rows]), views), strict=True):
                alike = np.flatnonzero(row >= max(least, min(row.max(), limits.EXACT_DB) - limits.WORSE_DB))
                for column in alike[np.argsort(-row[alike].clip(max=limits.EXACT_DB), kind="stable")[:_MOST_ALIKE]]:
                    other, axes = in_converted[column]
                    if may_be(solid(source[name].shape), converted[other], axes):
                        yield min(float(row[column]), limits.EXACT_DB), TensorMatch(name, other, axes, AlignedBy.VALUE)


def carried_over(alignment: LayerAlignment, usual: LayerAlignment) -> Iterator[TensorMatch]:
    """The matches from an ordinary sample that fit this input. On a probe, values alone may tell few tensors apart."""
    for match in usual.matches.values():
        own, other = alignment.source.sketches.get(match.source), alignment.converted.sketches.get(match.converted)
        if own and other and own.size == other.size and match.axes in other.views:
            before = usual.source.sketches[match.source].shape, usual.converted.sketches[match.converted].shape
            if (own.shape, other.shape) == before or (match.source == match.converted and own.shape == other.shape):
                yield match


def is_past_activation(alignment: LayerAlignment, name: str, own: TensorSketch, other: TensorSketch) -> bool:
    """Whether `other` looks like the result of a ReLU that the source's tensor has yet to go through.

    Such a false match would pass its tests, since a second ReLU changes nothing.
    """
    readers = alignment.source.graph.readers[name]
    return own.own.min() < 0 <= other.own.min() and all(op.family is OpFamily.ACTIVATION for op in readers)


def _lacks_bias(alignment: LayerAlignment, match: TensorMatch) -> bool:
    """Whether the source's tensor includes a bias that the conversion adds later. With a small one they look alike."""
    graph = alignment.source.graph
    op = graph.writer.get(alignment.source.origin[match.source])
    has_bias = op is not None and op.weights > 0 and len([*filter(None, op.operands)]) > len(op.inputs) + 1
    return has_bias and alignment.converted.graph.awaits_bias(match.converted)


def may_be(dims: Shape, converted: TensorSketch, axes: Shape) -> bool:
    """Whether the conversion's tensor, with its axes in this order, may correspond to one of shape `dims`.

    It may be transposed or reshaped. Both together are allowed only for a move of the channels, and neither for a
    flatten, whose order matters, nor to get back to the same shape, which similar values would fit by chance.
    """
    unmoved, is_reshaped = are_in_order(axes), len(dims) > 1 and solid(converted.shape) != dims
    return unmoved or converted.dims(axes) == dims or (is_reshaped and axes in channel_moves(len(axes)))


def output_match(alignment: LayerAlignment, output: OutputMapping) -> TensorMatch | None:
    """The match for an output, taken from the mapping whatever its values are. None if the shapes differ."""
    assert output.converted
    source, converted = (
        alignment.source.sketches[output.source.name],
        alignment.converted.sketches[output.converted.name],
    )
    kept = [axis for axis, size in enumerate(converted.shape) if size != 1]
    back = np.argsort(output.layout.axes).tolist() if output.layout.axes else range(len(converted.shape))
    axes = tuple(kept.index(axis) for axis in back if axis in kept)
    if len(axes) != len(kept) or converted.dims(axes) != solid(source.shape):
        return None
    return TensorMatch(output.source.name, output.converted.name, axes, AlignedBy.OUTPUT, output.box_scale)
