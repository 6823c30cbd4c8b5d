"""What the writers of mixed-precision files ask of a plan."""

import math
from collections.abc import Mapping

from paritop.backends.shared.tensors import require_known
from paritop.core.graph import Graph, OpFamily
from paritop.core.mapped_arrays import ArrayReader
from paritop.core.mixing import MixPlan
from paritop.core.tensors import QuantizationGrid, Tensors


def require_fitting(plan: MixPlan, graph: Graph) -> None:
    """Raise an error that names whatever in the plan this graph cannot follow."""
    require_known(plan.activations, {op.name: op for op in (*graph.ops, *graph.bodies)}, "operator")
    require_known(plan.constants, graph.constants, "constant")
    require_known(plan.ranges, graph.grids, "calibrated tensor")
    for name, given in plan.constants.items():
        if given.shape != (shape := graph.constants[name].shape):
            raise ValueError(f"the constant {name} has the shape {list(shape)}, and its new values {list(given.shape)}")
    for name, (low, high) in plan.ranges.items():
        if not 0 < high - low < math.inf:
            raise ValueError(f"the new range of {name}, from {low} to {high}, is empty or has no end")


def new_constants(plan: MixPlan) -> Tensors:
    """The plan's constants, as views of the files that they lie in."""
    return dict(zip(plan.constants, map(ArrayReader(), plan.constants.values()), strict=True))


def regridded(plan: MixPlan, grids: Mapping[str, QuantizationGrid]) -> dict[str, QuantizationGrid]:
    """The grids of the plan's new ranges, on which 0 is exact.

    A range reaches no further than the clip that it stands for. If all the model's are symmetric, as some runtimes
    need, so are the new ones.
    """
    is_symmetric = all(_is_centred(grid) or grid.zero_point == 0 for grid in grids.values())
    found = {}
    for name, (low, high) in plan.ranges.items():
        old, (least, most) = grids[name], plan.clips.get(name, (-math.inf, math.inf))
        low, high = min(max(low, least), 0), max(min(high, most), 0)
        if low == high:
            raise ValueError(f"the new range of {name} lies outside the clip that it stands for")
        if is_symmetric and _is_centred(old):
            scale, zero = max(-low, high) / (old.high - old.zero_point), old.zero_point
        else:
            scale = (high - low) / (old.high - old.low)
            zero = old.low + round(-low / scale)
        found[name] = QuantizationGrid(scale, zero, old.low, old.high)
    return found


def _is_centred(grid: QuantizationGrid) -> bool:
    return grid.zero_point == (grid.low + grid.high + 1) // 2


def carries_grid(kind: str, family: OpFamily) -> bool:
    """Whether an operator only picks or moves elements, so that an integer kernel can read through it."""
    return family in (OpFamily.MOVE, OpFamily.CONCAT, OpFamily.RESIZE, OpFamily.PAD) or kind == "maxpool"


def is_needless(clip: tuple[float, float], kind: str) -> bool:
    """Whether the results of this kind of operator lie within it anyway."""
    return kind in ("hardsigmoid", "hsigmoid", "sigmoid", "softmax") and clip[0] <= 0 and clip[1] >= 1
