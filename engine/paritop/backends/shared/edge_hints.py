"""Where a graph's own constants say that its behaviour changes: at which values of an input, and at which sizes."""

import math
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence

from paritop.backends.shared.hint_nodes import HintNode, HintRole
from paritop.backends.shared.operator_families import family_of, plain_type
from paritop.core.graph import OpFamily
from paritop.core.model import Branch
from paritop.core.tensors import Threshold

Readers = Mapping[Hashable, Sequence[HintNode]]
_EQUALITIES = {"equal", "notequal"}
_COMPARISONS = _EQUALITIES | {"greater", "greaterequal", "greaterorequal", "less", "lessequal", "lessorequal"}
_CLIPS = {"clamp", "clip", "clipbyvalue", "max", "maximum", "min", "minimum", "relu6", "relun1to1", "relu0to1"}
_FIXED_POINTS = {
    **dict.fromkeys(("round", "rint", "floor", "ceil", "ceiling"), (0.5, 1.5, 2.5, -0.5, -1.5, 1.0)),
    "relu6": (6.0,),
    "sign": (0.0,),
}
_SHAPING = {"broadcast", "expand", "pad", "range", "reshape", "slice", "split", "stridedslice", "tile", "trilu"}
_SIZED_BY_VALUES = {"constantofshape", "fill", "loop", "loopcond", "onehot", "range", "statelesswhile", "while"}
_SIZED_BY_LATER_OPERANDS = {"broadcast", "broadcastto", "expand", "pad", "resize", "tile"}
_CONDITION_PLACE = {"if": 0, "statelessif": 0, "switch": 1}
_MAX_THRESHOLDS = 16
_MAX_NUMBER = 2.0**53
_MAX_SIZE = 1 << 16


def thresholds(start: Hashable, readers: Readers) -> tuple[Threshold, ...]:
    """The values of an input at which it is compared, clipped or rounded, perhaps once scaled, shifted or pooled."""
    found: dict[float, bool] = {}
    pending, seen = [(start, 1.0, 0.0, True)], set[tuple[Hashable, bool]]()
    while pending and len(found) < _MAX_THRESHOLDS:
        tensor, scale, shift, exact = pending.pop(0)
        for node in readers.get(tensor, ()):
            for point in _points(node):
                if math.isfinite(value := (point - shift) / scale) and abs(value) < _MAX_NUMBER:
                    found[value + 0.0] = exact or found.get(value, False)
            for factor, offset, keeps_exact in _passes_on(node, tensor):
                for output in node.outputs:
                    if (key := (output, scale * factor > 0)) not in seen and scale * factor:
                        seen.add(key)
                        pending.append((output, scale * factor, shift * factor + offset, exact and keeps_exact))
    return tuple(Threshold(value, exact) for value, exact in found.items())[:_MAX_THRESHOLDS]


def _points(node: HintNode) -> Iterable[float]:
    kind = plain_type(node.operator)
    if kind in _FIXED_POINTS:
        return _FIXED_POINTS[kind]
    return node.constants if kind in _COMPARISONS or _is_clip(node) else ()


def _is_clip(node: HintNode) -> bool:
    """TensorFlow's Max and Min reduce an axis, which their constant names, and ONNX's take two operands."""
    return plain_type(node.operator) in _CLIPS and not node.reduces


def _passes_on(node: HintNode, tensor: Hashable) -> Iterator[tuple[float, float, bool]]:
    """The factors and offsets that the node applies to an input whose elements are all equal, and whether exactly."""
    kind, family = plain_type(node.operator), family_of(node.operator)
    if node.role in (HintRole.SCALE, HintRole.SHIFT) and tensor in node.data:
        yield (node.number, 0.0, False) if node.role is HintRole.SCALE else (1.0, node.number, False)
    elif node.role is HintRole.MOVE and tensor in node.data:
        yield 1.0, 0.0, True
    elif kind in ("abs", "neg", "negative"):
        yield from ((factor, 0.0, True) for factor in ((1.0, -1.0) if kind == "abs" else (-1.0,)))
    elif kind == "relu" or _is_clip(node):
        yield 1.0, 0.0, True
    elif family in (OpFamily.CAST, OpFamily.POOL, OpFamily.REDUCE):
        yield 1.0, 0.0, False


def is_selector(users: Sequence[HintNode]) -> bool:
    """Whether all that is asked of an input is whether it equals some constants, as with a sample rate."""
    readers = [node for node in users if node.role not in (HintRole.MOVE, HintRole.SHAPE)]
    return bool(readers) and all(plain_type(node.operator) in _EQUALITIES and node.constants for node in readers)


def is_length(users: Sequence[HintNode]) -> bool:
    """Whether an input is put in order with more than one constant number."""
    return any(plain_type(node.operator) in _COMPARISONS - _EQUALITIES and len(node.constants) != 1 for node in users)


def sets_sizes(reached: Collection[Hashable], readers: Readers) -> bool:
    """Whether one of these tensors decides how large another is, or how long a loop runs."""
    return any(
        (kind := plain_type(node.operator)) in _SIZED_BY_VALUES
        or (kind in _SIZED_BY_LATER_OPERANDS and tensor in node.inputs[1:])
        for tensor in reached
        for node in readers.get(tensor, ())
    )


def named_sizes(nodes: Iterable[HintNode], varying: Collection[Hashable]) -> tuple[int, ...]:
    """The whole numbers in slices, reshapes and arithmetic on shapes, and the sizes of tables that are cut to fit."""
    found: set[int] = set()
    for node in nodes:
        on_values = any(tensor in varying for tensor in node.inputs)
        if plain_type(node.operator) in _SHAPING or not on_values:
            found.update(abs(each) for each in node.constants if isinstance(each, int))
        if not on_values and family_of(node.operator) is OpFamily.MOVE:
            found.update(node.stored_shape)
    return tuple(sorted(size for size in found if 1 < size <= _MAX_SIZE))


def largest_clip(nodes: Iterable[HintNode], varying: Collection[Hashable]) -> float:
    """The largest magnitude at which any value is clipped. It is 0 if none is, or only by a ReLU."""
    clips = (node for node in nodes if _is_clip(node) and any(tensor in varying for tensor in node.inputs))
    limits = (abs(each) for node in clips for each in _points(node) or ((1.0,) if len(node.inputs) == 1 else ()))
    return float(max((each for each in limits if each < _MAX_NUMBER), default=0.0))


def branches(nodes: Iterable[HintNode], varying: Collection[Hashable]) -> tuple[Branch, ...]:
    """Those that an input's values decide. One that a shape decides is reached by other sizes."""
    found = {
        node.inputs[place]: Branch(node.name, node.input_names[place] if node.input_names else "")
        for node in nodes
        if (place := _CONDITION_PLACE.get(plain_type(node.operator))) is not None and node.inputs[place] in varying
    }
    return tuple(found.values())
