"""Aligning what no longer matches by value: tensors that follow from the same tensors by the same kind of steps."""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass

from paritop.core.graph import Op, OpFamily
from paritop.core.layouts import Shape
from paritop.core.reductions.sketch import ratios, solid
from paritop.layers.align.alignment import ALIKE_DB, AlignedBy, LayerAlignment, SketchedGraph, TensorMatch
from paritop.layers.models.graph_index import INERT, LIGHT

_MAX_STEPS = 16
_MAX_ROUNDS = 400
_HABIT_DB = 3.0
"""How much better another order of the axes must fit than the expected one."""
_NAME_HINT = 1.5
"""What an equal name is worth: less than a missing activation."""
_COPY_HINT = 2.0
"""What it is worth that rearranged copies of both are counterparts. It tells keys from values, say."""
_NONE = ("linear", "none", "", None)
_SCALING = (OpFamily.NORM, OpFamily.ARITHMETIC)
_ALIKE = {OpFamily.DENSE: OpFamily.CONV, OpFamily.REDUCE: OpFamily.POOL}


@dataclass(frozen=True)
class _Path:
    """How a tensor follows from aligned ones."""

    starts: frozenset[str]
    """The source's names for them, with rearranged copies as one."""
    first: str
    ops: tuple[Op, ...] = ()

    @property
    def heavy(self) -> tuple[OpFamily, ...]:
        return tuple(_ALIKE.get(op.family, op.family) for op in self.ops if op.family not in LIGHT)

    @property
    def inert(self) -> bool:
        return all(op.family in INERT for op in self.ops)

    @property
    def activations(self) -> tuple[int, int]:
        """How many come before its heavy operator, and how many with or after it."""
        turn = next((index for index, op in enumerate(self.ops) if op.family not in LIGHT), 0)
        found = [op.family is OpFamily.ACTIVATION or op.attributes.get("activation") not in _NONE for op in self.ops]
        return sum(found[:turn]), sum(found[turn:])

    @property
    def scales(self) -> bool:
        return any(op.family in _SCALING and len(op.inputs) == 1 for op in self.ops)

    def merges(self, view: SketchedGraph) -> int:
        joins = (op for op in self.ops if op.family is OpFamily.ARITHMETIC and len(set(op.inputs)) > 1)
        return sum(view.graph.inside_activations.isdisjoint(op.inputs) for op in joins)


def align_by_structure(
    alignment: LayerAlignment, in_source: Collection[str], in_converted: Collection[str], moved: Shape | None
) -> bool:
    """Add matches among the operators with these names. Returns whether there were any.

    `moved` is how the channels of an image usually go back to the source's place, in three axes.
    """
    source, converted = alignment.source, alignment.converted
    source_ops = [op for op in source.graph.ops if op.name in in_source]
    converted_ops = [op for op in converted.graph.ops if op.name in in_converted]
    count = len(alignment.matches)
    for _ in range(_MAX_ROUNDS):
        first = _paths(source_ops, source, lambda name: source.origin[name] if name in alignment.matches else None)
        second = _paths(
            converted_ops,
            converted,
            lambda name: source.origin[twin.source] if (twin := alignment.twins.get(name)) else None,
        )
        by_start: dict[tuple[frozenset[str], int], list[tuple[str, _Path]]] = defaultdict(list)
        for name, path in second.items():
            by_start[path.starts, converted.sketches[name].size].append((name, path))
        copies = {(source.origin[each.source], converted.origin[each.converted]) for each in alignment.matches.values()}
        options = [
            option
            for name, path in first.items()
            if path.ops
            for other, other_path in by_start[path.starts, source.sketches[name].size]
            if (option := _weigh(alignment, name, path, other, other_path, moved))
        ]
        options = [
            (cost - _COPY_HINT * ((source.origin[match.source], converted.origin[match.converted]) in copies), match)
            for cost, match in options
        ]
        taken: set[tuple[int, str]] = set()
        chosen = []
        for _, match in sorted(options, key=lambda option: option[0]):
            # Two different results cannot both be one tensor, in whatever order its copies hold it.
            keys = {(0, match.source), (1, match.converted)}
            if not first[match.source].inert:
                keys.add((2, converted.origin[match.converted]))
            if not keys & taken:
                chosen.append(match)
            taken |= keys
        if not chosen:
            break
        for match in chosen:
            alignment.add(match)
    return len(alignment.matches) > count


def _paths(ops: list[Op], view: SketchedGraph, start_of: Callable[[str], str | None]) -> dict[str, _Path]:
    """The tensors within a few light operators and one heavy one of aligned tensors."""
    paths: dict[str, _Path] = {}
    open_ends = {name for op in ops for name in op.outputs if not start_of(name)}
    for op in ops:
        if not open_ends.intersection(op.outputs):
            continue
        for name in op.inputs:
            if start := start_of(name):
                paths[name] = _Path(frozenset({start}), name)
        if any(name in open_ends and name not in paths for name in op.inputs):
            continue
        if before := [paths[name] for name in op.inputs if name in paths]:
            steps = {step.name: step for path in before for step in path.ops} | {op.name: op}
            path = _Path(frozenset().union(*(path.starts for path in before)), before[0].first, tuple(steps.values()))
            if len(path.ops) <= _MAX_STEPS and len(path.heavy) <= 1:
                paths |= dict.fromkeys(open_ends.intersection(op.outputs), path)
    return {name: path for name, path in paths.items() if name in view.sketches}


def _weigh(
    alignment: LayerAlignment, name: str, path: _Path, other: str, other_path: _Path, moved: Shape | None
) -> tuple[float, TensorMatch] | None:
    """How unlike the two ways are. Less is better."""
    source, converted = alignment.source.sketches[name], alignment.converted.sketches[other]
    dims = solid(source.shape)
    if path.heavy != other_path.heavy or path.inert != other_path.inert:
        return None
    if not path.scales and any(op.family is OpFamily.NORM for op in other_path.ops) and not path.heavy:
        return None  # No converter makes a norm out of nothing.
    if _feeds_batch_norm(alignment.source, name) and not _feeds_batch_norm(alignment.converted, other) and path.heavy:
        return None  # The norm is folded into the weights, so the source's tensor no longer exists.
    if name in alignment.source.graph.inside_activations and other not in alignment.converted.graph.inside_activations:
        return None  # The activation is fused, so the source's tensor no longer exists.
    flatten = path.inert and len(dims) == 1
    orders = [
        axes for axes in converted.views if converted.dims(axes) == dims or (flatten and axes == tuple(sorted(axes)))
    ]
    if not orders or not (other_path.ops or flatten):
        return None
    twin = alignment.twins[other_path.first]
    rearranges = any(op.attributes.get("perm") for op in (*path.ops, *other_path.ops))
    habits = [moved] if rearranges else [twin.axes, moved]
    habit = next((axes for axes in habits if axes in orders), orders[0])
    fits = {axes: float(ratios(source.own[None], converted.views[axes][None])[0, 0]) for axes in orders}
    axes = max(orders, key=lambda axes: max(fits[axes], ALIKE_DB) + _HABIT_DB * (axes == habit))
    # A quantizer drops a ReLU in favour of a range that starts at zero.
    grid = alignment.converted.graph.grids.get(other)
    rectifies = grid is not None and not grid.span[0]
    (before, after), (other_before, other_after) = path.activations, other_path.activations
    other_after = max(other_after, min(after, rectifies))
    merges = path.merges(alignment.source) - other_path.merges(alignment.converted)
    cost = 2.0 * (abs(before - other_before) + abs(after - other_after) + abs(merges))
    cost += rectifies and not after and _only_reader(alignment.source, name, OpFamily.ACTIVATION)
    weights = [sum(op.weights for op in each.ops) for each in (path, other_path)]
    cost += 3.0 * (all(weights) and weights[0] != weights[1])
    if OpFamily.CONV in path.heavy:  # Converters fold what only scales or shifts into the weights before it.
        source_folds, converted_folds = (
            _only_reader(view, each, *_SCALING)
            for view, each in ((alignment.source, name), (alignment.converted, other))
        )
        cost += (0.5 + _NAME_HINT * (name == other)) * (
            source_folds != converted_folds
        )  # The result may keep the name.
    else:
        cost += 1.0 * (path.scales != other_path.scales)
    cost += -0.2 * len(other_path.ops) if path.inert else 0.01 * (len(path.ops) + len(other_path.ops))
    cost -= _NAME_HINT * (name == other)
    return cost - 0.05 * min(max(fits[axes], -10), 20), TensorMatch(name, other, axes, AlignedBy.STRUCTURE)


def _feeds_batch_norm(view: SketchedGraph, name: str) -> bool:
    return _only_reader(view, name, OpFamily.NORM) and "batch" in view.graph.readers[name][0].type.lower()


def _only_reader(view: SketchedGraph, name: str, *families: OpFamily) -> bool:
    """Whether all that reads the tensor is one operator of these families, which reads nothing else."""
    readers = view.graph.readers[name]
    return len(readers) == 1 and readers[0].family in families and len(readers[0].inputs) == 1
