"""The ReLUs and other clips that a quantizer has folded into calibrated ranges."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator

from paritop.core.graph import Op, OpFamily
from paritop.layers.models.graph_index import KEEP_RANGE, LIGHT, GraphIndex

Clip = tuple[float, float]
RELU = 0.0, math.inf
_RECTIFIERS = ("relu", "relu6", "sigmoid", "hard_sigmoid")
_FIXED_CLIPS = {"relu": RELU, "relu6": (0.0, 6.0)}


def folded_clips(graph: GraphIndex, other: GraphIndex, assumed: Collection[Clip]) -> dict[str, Clip]:
    """The clip that each calibrated range of `graph` stands for, by tensor.

    Quantizers drop a ReLU or ReLU6 if a range clips the same values. So a range stands for the narrowest clip that
    contains it, of those that are `assumed` or that `other` has more of. The range clips at least as much, so this can
    hide no fault.
    """
    missing = {*assumed, *_without_maximums(_clips_in(other.ops) - _clips_in(graph.ops), graph, other)}
    missing |= {RELU for low, _ in missing if low == 0}
    # An input's range starts at zero because its calibration data did, unless the other model clips it there too.
    at_input, clips_at_input = {op.name for op in _before_any_kernel(graph)}, _clips_in(_before_any_kernel(other))
    found: dict[str, Clip] = {}
    rectified: set[str] = set()  # Tensors that are never negative anyway.
    for op in graph.ops if missing else ():
        keeps_signs = op.family in KEEP_RANGE or op.kind in ("add", "mul")
        if op.attributes.get("activation") in _RECTIFIERS or (
            keeps_signs and op.inputs and rectified.issuperset(op.inputs)
        ):
            rectified.update(op.outputs)
        elif grid := graph.grids.get(op.outputs[0]):
            low, high = grid.span[0] + grid.scale / 2, grid.span[1] - grid.scale
            possible = missing & clips_at_input.keys() if op.name in at_input else missing
            if holding := [clip for clip in possible if clip[0] <= low and high <= clip[1]]:
                found[op.outputs[0]] = clip = min(holding, key=lambda clip: (-clip[0], clip[1]))
                rectified.update(op.outputs if clip[0] >= 0 else ())
    return found


def _before_any_kernel(graph: GraphIndex) -> Iterator[Op]:
    reached = set(graph.inputs)
    for op in graph.ops:
        if op.family in LIGHT | KEEP_RANGE and all(name in reached for name in op.inputs if name in graph.position):
            reached.update(op.outputs)
            yield op


def _clips_in(ops: Iterable[Op]) -> Counter[Clip]:
    found: Counter[Clip] = Counter()
    for attributes in (op.attributes for op in ops):
        if (activation := attributes.get("activation")) in _FIXED_CLIPS:
            found[_FIXED_CLIPS[activation]] += 1
        elif activation == "clip":
            low, high = attributes.get("min"), attributes.get("max")
            found[-math.inf if low is None else low, math.inf if high is None else high] += 1
    return found


def _without_maximums(clips: Counter[Clip], graph: GraphIndex, other: GraphIndex) -> Counter[Clip]:
    """`clips` without those that `graph` computes as a maximum with a constant, which may have been rounded."""
    own, others = (
        [
            op
            for op in each.ops
            if op.family is OpFamily.ARITHMETIC and op.kind in ("max", "maximum") and len(op.inputs) == 1
        ]
        for each in (graph, other)
    )
    left = Counter(clips)
    for op in own[len(others) :]:
        floors = [value for name in graph.constants_of([op]) for value in graph.whole.constants[name].values]
        if len(floors) == 1 and (gaps := [(abs(low - floors[0]), low) for low, high in +left if high == math.inf]):
            left[min(gaps)[1], math.inf] -= 1
    return +left
