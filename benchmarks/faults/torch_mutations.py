"""Faults in a PyTorch program. Each changes one node of a `.pt2` file."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from faults import kernels
from faults.kernels import Mutation

_PRODUCTS = ("conv1d", "conv2d", "linear")
_HEAVY = (*_PRODUCTS, "matmul", "bmm", "addmm", "softmax", "layer_norm", "scaled_dot_product_attention")
_CONFUSED_WITH = {"relu": "silu", "gelu": "silu", "silu": "hardswish", "hardswish": "relu", "sigmoid": "hardsigmoid"}
_EPSILON_AT = {"layer_norm": 4, "group_norm": 4, "batch_norm": 7}


class Site:
    """One node of a program, with the means to change it."""

    def __init__(self, program: torch.export.ExportedProgram, node: torch.fx.Node) -> None:
        self.program, self.node, self.type = program, node, _type(node)

    def placing_names(self) -> list[str]:
        """The node's module, the node, and the light nodes after it, which a converter may fuse with it."""
        chain = [self.node]
        while len(chain) <= kernels.FUSED_STEPS and len(chain[-1].users) == 1:
            (reader,) = chain[-1].users
            if reader.op == "output" or _type(reader) in _HEAVY:
                break
            chain.append(reader)
        modules = [path for path, _ in self.node.meta.get("nn_module_stack", {}).values() if path]
        return [*modules[-1:], *(each.name for each in chain)]

    def save(self, path: Path) -> None:
        self.program.graph_module.recompile()
        torch.export.save(self.program, path)

    def become(self, op: str, argument: torch.fx.Node) -> None:
        self.node.target, self.node.args, self.node.kwargs = getattr(torch.ops.aten, op).default, (argument,), {}

    def set(self, position: int, value: object) -> None:
        """Arguments that were left at their defaults are filled in up to it."""
        defaults = [each.default_value for each in self.node.target._schema.arguments]
        self.node.args = (*self.node.args, *defaults[len(self.node.args) : position + 1])
        self.node.update_arg(position, value)

    def rewrite_kernel(self, change: Callable[[np.ndarray], np.ndarray]) -> None:
        kernel = self._parameter(1).data
        kernel.copy_(torch.from_numpy(change(kernel.numpy().copy()).copy()))

    def lose_bias(self) -> None:
        self._parameter(2).data.zero_()

    @property
    def kernel_shape(self) -> tuple[int, ...] | None:
        return None if (kernel := self._parameter(1)) is None else tuple(kernel.shape)

    @property
    def has_bias(self) -> bool:
        return self._parameter(2) is not None

    def _parameter(self, position: int) -> torch.Tensor | None:
        """One of a product's own. A tied one would put the fault in two places."""
        argument = self.node.args[position] if self.type in _PRODUCTS and position < len(self.node.args) else None
        if argument is None or len(argument.users) > 1:
            return None
        values = self.program.state_dict.get(self.program.graph_signature.inputs_to_parameters.get(argument.name))
        if values is None or sum(each.data_ptr() == values.data_ptr() for each in self.program.state_dict.values()) > 1:
            return None
        return values


def sites(path: Path) -> list[Site]:
    program = torch.export.load(path)
    return [Site(program, node) for node in program.graph.nodes if node.op == "call_function"]


def _type(node: torch.fx.Node) -> str:
    """As "relu", for `aten.relu.default` and for its form that works in place."""
    return getattr(node.target, "__name__", "").partition(".")[0].rstrip("_")


def _branch_of_residual(at: Site) -> torch.fx.Node | None:
    """The side of a sum that is computed from the other side, by way of a kernel."""
    if at.type != "add" or len(sides := at.node.all_input_nodes) != 2:
        return None
    shortcut, branch = sorted(sides)
    reached, through_kernel = {shortcut}, set()
    for node in at.program.graph.nodes:
        if not reached.isdisjoint(node.all_input_nodes):
            reached.add(node)
            if _type(node) in _PRODUCTS or not through_kernel.isdisjoint(node.all_input_nodes):
                through_kernel.add(node)
    return branch if branch in through_kernel else None


MUTATIONS = (
    *kernels.MUTATIONS,
    Mutation(
        "other activation",
        lambda at: at.type in _CONFUSED_WITH,
        lambda at: at.become(_CONFUSED_WITH[at.type], at.node.args[0]),
    ),
    Mutation("lost activation", lambda at: at.type in _CONFUSED_WITH, lambda at: at.become("clone", at.node.args[0])),
    Mutation(
        "lost residual",
        lambda at: _branch_of_residual(at) is not None,
        lambda at: at.become("clone", _branch_of_residual(at)),
    ),
    Mutation("epsilon", lambda at: at.type in _EPSILON_AT, lambda at: at.set(_EPSILON_AT[at.type], 1e-3)),
    Mutation("softmax axis", lambda at: at.type == "softmax", lambda at: at.set(1, -2)),
)
