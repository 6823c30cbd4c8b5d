"""Where a graph's own constants say that its behaviour changes: at which values of an input, and at which sizes."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence

from paritop.backends.shared.interface.flow import DataFlow
from paritop.backends.shared.interface.windows import Windows
from paritop.backends.shared.operator_families import COMPARISONS, EQUALITIES
from paritop.core.graph import SMALL_CONSTANT, Op, OpFamily
from paritop.core.signature import Branch, SizeThreshold
from paritop.core.tensors import Threshold

_CLIPS = {"clip", "max", "maximum", "min", "minimum", "relu6", "relun1to1", "relu0to1"}
_FIXED_POINTS = {
    **dict.fromkeys(("round", "floor", "ceil"), (0.5, 1.5, 2.5, -0.5, -1.5, 1.0)),
    "relu6": (6.0,),
    "sign": (0.0,),
}
_SHAPING = {"broadcast", "expand", "pad", "range", "reshape", "slice", "split", "stridedslice", "tile", "trilu"}
_SLICES = {"narrow", "slice", "stridedslice"}
_ON_SIZES = EQUALITIES | {"floormod", "mod", "remainder", "trilu"}
_WINDOWS = ("local_window_size", "sliding_window", "window")
"""Attributes of fused attention."""
_SIZED_BY_VALUES = {"constantofshape", "fill", "loop", "loopcond", "onehot", "range"}
_SIZED_BY_LATER_OPERANDS = {"broadcast", "broadcastto", "expand", "pad", "resize", "tile"}
_CONDITION_PLACE = {"if": 0, "switch": 1}
_LONG_STEP = 128
"""The least step of a rounded size or position that counts as a threshold. Ordinary sizes pass any shorter one."""
_MAX_NUMBER = 2.0**53
_MAX_SIZE = 1 << 20


def thresholds(flow: DataFlow, start: str) -> tuple[Threshold, ...]:
    """The values of an input at which it is compared, clipped or rounded, perhaps once scaled, shifted or pooled."""
    found: dict[float, bool] = {}
    pending, seen = [(start, 1.0, 0.0, True)], set[tuple[str, bool]]()
    while pending:
        tensor, scale, shift, exact = pending.pop(0)
        for op in (each for each in flow.readers[tensor] if tensor in each.inputs):
            for point in _points(flow, op):
                if math.isfinite(value := (point - shift) / scale) and abs(value) < _MAX_NUMBER:
                    found[value + 0.0] = exact or found.get(value, False)
            for factor, offset, keeps_exact in _passes_on(flow, op, tensor):
                for output in op.outputs:
                    if (key := (output, scale * factor > 0)) not in seen and scale * factor:
                        seen.add(key)
                        pending.append((output, scale * factor, shift * factor + offset, exact and keeps_exact))
    return tuple(Threshold(value, exact) for value, exact in found.items())


def _points(flow: DataFlow, op: Op) -> Iterable[float]:
    if op.kind in _FIXED_POINTS:
        return _FIXED_POINTS[op.kind]
    return flow.numbers(op) if op.kind in COMPARISONS or _is_clip(op) else ()


def _is_clip(op: Op) -> bool:
    """Whether an operator clips. ONNX's Max and Min do, but TensorFlow's reduce an axis that their constant names."""
    return op.kind in _CLIPS and op.family not in (OpFamily.REDUCE, OpFamily.RANK)


def _passes_on(flow: DataFlow, op: Op, tensor: str) -> Iterator[tuple[float, float, bool]]:
    """The factors and offsets that it applies to an input whose elements are all equal, and whether exactly."""
    if line := flow.line(op, tensor):
        yield *line, False
    elif tensor in flow.moved(op) or op.kind == "relu" or _is_clip(op):
        yield 1.0, 0.0, True
    elif op.kind in ("abs", "neg"):
        yield from ((factor, 0.0, True) for factor in ((1.0, -1.0) if op.kind == "abs" else (-1.0,)))
    elif op.family in (OpFamily.CAST, OpFamily.POOL, OpFamily.REDUCE):
        yield 1.0, 0.0, False


def is_selector(flow: DataFlow, users: Sequence[Op]) -> bool:
    """Whether all that is asked of an input is whether it equals some constants, as with a sample rate."""
    return bool(users) and all(op.kind in EQUALITIES and flow.numbers(op) for op in users)


def is_length(flow: DataFlow, users: Sequence[Op]) -> bool:
    """Whether an input is compared by order with more than one constant, as a length is with positions."""
    return any(op.kind in COMPARISONS - EQUALITIES and len(flow.numbers(op)) != 1 for op in users)


def sets_sizes(flow: DataFlow, reached: Collection[str]) -> bool:
    """Whether one of these tensors decides how large another is, or how long a loop runs."""
    return any(
        op.kind in _SIZED_BY_VALUES or (op.kind in _SIZED_BY_LATER_OPERANDS and tensor in op.operands[1:])
        for tensor in reached
        for op in flow.readers[tensor]
    )


def named_sizes(flow: DataFlow, ops: Iterable[Op], varying: set[str]) -> tuple[int, ...]:
    """The whole numbers in slices, reshapes and arithmetic on shapes, and the sizes of tables that are cut to fit."""
    found: set[int] = set()
    for op in ops:
        on_values = not varying.isdisjoint(op.operands)
        if op.kind in _SHAPING or not on_values:
            found.update(abs(each) for each in flow.numbers(op) if isinstance(each, int))
        if not on_values and op.family in (OpFamily.MOVE, OpFamily.LOOKUP) and op.operands[0] in flow.graph.constants:
            found.update(flow.graph.constants[op.operands[0]].shape)
    return tuple(sorted(size for size in found if 1 < size <= _MAX_SIZE))


def cuts(flow: DataFlow, ops: Iterable[Op]) -> tuple[int, ...]:
    return tuple(sorted({size for op in ops if op.kind in _SLICES for size in _sizes(flow.numbers(op))}))


def size_thresholds(
    flow: DataFlow, ops: Iterable[Op], varying: set[str], contents: set[str], windows: Windows
) -> tuple[SizeThreshold, ...]:
    """The numbers that the graph compares sizes or positions with.

    `varying` are the tensors that depend on the inputs' values, and `contents` those that depend on inputs that are no
    positions or masks.
    """
    found: list[SizeThreshold] = []
    lines: dict[str, tuple[float, float]] = {}  # The factor and the offset that each has been given so far.
    for op in ops:
        stride, on_shapes, on_sizes = (
            windows.stride_at(op),
            varying.isdisjoint(op.inputs),
            contents.isdisjoint(op.inputs),
        )
        read = [name for name in op.inputs if name not in flow.graph.constants] if on_sizes else []
        factor, offset = next((lines[name] for name in read if name in lines), (1.0, 0.0))
        if read and (step := flow.line(op, read[0])):
            lines |= dict.fromkeys(
                op.outputs, (factor * step[0], offset * step[0] + step[1]) if step[0] else (1.0, 0.0)
            )
        elif (factor, offset) != (1, 0) and op.kind not in COMPARISONS:
            lines |= dict.fromkeys(op.outputs, (factor, offset))
        orders = op.kind in COMPARISONS - EQUALITIES or _is_clip(op)
        if (orders and on_sizes) or (on_shapes and op.kind in _ON_SIZES):
            # A row of numbers is the positions themselves, and no limit on them.
            limits = numbers if len(numbers := flow.numbers(op)) <= SMALL_CONSTANT else []
            if orders and abs(factor) != 1:
                limits = [round((each - offset) / factor) for each in limits if each and abs(each) < _MAX_NUMBER]
            decides = orders and _decides_branch(flow, op)
            found += (SizeThreshold(size, stride, decides_branch=decides) for size in _sizes(limits))
        elif on_sizes and op.kind in ("floor", "ceil") and 0 < factor * _LONG_STEP < 1:
            found += (SizeThreshold(size, stride) for size in _sizes([round(1 / factor)]))
        elif on_shapes and op.kind in _SLICES and (table := flow.graph.constants.get(op.operands[0])):
            found += (SizeThreshold(size, stride, is_table=True) for size in _sizes([max(table.shape, default=0)]))
        elif op.kind == "attention":
            lengths = (each for key in _WINDOWS if isinstance(each := op.attributes.get(key), int) and each > 0)
            found += map(SizeThreshold, _sizes(lengths))
    return tuple(dict.fromkeys(found))


def _decides_branch(flow: DataFlow, comparison: Op) -> bool:
    readers = flow.users(comparison.outputs[0], lambda op, tensor: tensor in flow.moved(op))
    return any(op.kind in _CONDITION_PLACE for op, _ in readers)


def _sizes(numbers: Iterable[float]) -> Iterator[int]:
    return (int(abs(each)) for each in numbers if 1 < abs(each) <= _MAX_SIZE and each % 1 == 0)


def largest_clip(flow: DataFlow, ops: Iterable[Op], varying: set[str]) -> float:
    """The largest magnitude at which a value is clipped or compared with a float. 0 if there is none but zero."""
    limits = [0.0]
    for op in (each for each in ops if not varying.isdisjoint(each.operands)):
        if _is_clip(op):
            limits += _points(flow, op) or ((1.0,) if len(op.operands) == 1 else ())
        elif op.kind in COMPARISONS - EQUALITIES:
            limits += (each for each in flow.numbers(op) if isinstance(each, float))
    return float(max(abs(each) for each in limits if abs(each) < _MAX_NUMBER))


def branches(flow: DataFlow, ops: Iterable[Op], inputs: Sequence[str], varying: Collection[str]) -> tuple[Branch, ...]:
    """The branches whose condition depends on an input's values. One that a shape decides is reached by other sizes."""
    found = {
        op.operands[place]: op
        for op in ops
        if (place := _CONDITION_PLACE.get(op.kind)) is not None and op.operands[place] in varying
    }
    reached = {name: flow.downstream([name], values_only=True) for name in inputs} if found else {}
    return tuple(
        Branch(op.name, op.condition, tuple(name for name in inputs if deciding in reached[name]))
        for deciding, op in found.items()
    )
