"""What the writers of mixed-precision files ask of a plan."""

import math

from paritop.backends.shared.tensors import require_known
from paritop.core.graph import Graph
from paritop.core.mixing import MixPlan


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
