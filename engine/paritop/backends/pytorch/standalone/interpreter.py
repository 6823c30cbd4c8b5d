"""Running an exported program one node at a time, with any tensor read or replaced on the way."""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch.utils import _pytree as pytree

from .outline import arguments, is_view, written_in_place


def without_shared_writes(program: Any) -> Any:
    """The program, or one like it in which no node's result depends on a write to a tensor that it does not read.

    A plain `relu_` is no such write. Rewriting takes seconds, so it is done only for those to a view or a buffer.
    """
    place = {node: index for index, node in enumerate(program.graph.nodes)}

    def is_private(tensor: Any, writer: Any) -> bool:
        others = [user for user in tensor.users if user is not writer]
        is_own = tensor.op == "call_function" and (not is_view(tensor) or bool(written_in_place(tensor)))
        return is_own and all(place[user] < place[writer] and not is_view(user) for user in others)

    if all(is_private(tensor, node) for node in place for tensor in written_in_place(node)):
        return program
    return program.run_decompositions({})


def to_torch(array: Any, like: Any, dtype: Any = None) -> Any:
    """Convert an array to a tensor or a number. `like` is what the graph records for the node that gets it."""
    if not isinstance(like, torch.Tensor):
        return array.item()
    return torch.from_numpy(array.copy()).to(dtype or like.dtype)


def to_numpy(value: Any) -> Any:
    tensor = torch.as_tensor(value).detach().cpu()
    is_foreign = tensor.is_floating_point() and tensor.dtype not in (torch.float16, torch.float32, torch.float64)
    return (tensor.float() if is_foreign else tensor).resolve_conj().numpy().copy()


def evaluate(
    graph: Any, stored: dict[str, Any], inputs: Any, overrides: Any, names: list[str], runner: NodeRunner
) -> dict[str, Any]:
    """The values of these nodes. Only what they depend on is run, and nothing is kept past its last reader."""
    wanted = set(names)
    needed, readers = [], dict.fromkeys(names, 0)
    for node in reversed(graph.nodes):
        if node.name in wanted or (readers.get(node.name) and node.name not in overrides):
            needed.append(node)
            for source in () if node.name in runner.constants else node.all_input_nodes:
                readers[source.name] = readers.get(source.name, 0) + 1
    values = {node.name: runner.fed(node, overrides[node.name]) for node in graph.nodes if node.name in overrides}
    results = {}
    for node in reversed(needed):
        if node.op != "placeholder" or node.name in runner.constants:
            value = runner.run(node, values)
        else:
            value = (
                runner.widened(node.name, stored[node.name])
                if node.name in stored
                else runner.fed(node, inputs[node.name])
            )
        values.setdefault(node.name, value)
        if node.name in wanted and isinstance(value, (torch.Tensor, bool, int, float)):
            results[node.name] = to_numpy(value)
        for source in () if node.name in runner.constants else node.all_input_nodes:
            readers[source.name] -= 1
            if not readers[source.name]:
                del values[source.name]
    return results


class NodeRunner:
    """Runs single nodes. `edits` is empty, or `AtenEdits` as plain data, with "floats" for the narrowest float type."""

    def __init__(self, edits: dict[str, Any], constants: dict[str, Any], prefix: str = "") -> None:
        self._edits, self.constants, self._prefix = edits, constants, prefix
        self._dtypes, self._floats = edits.get("dtypes", {}), getattr(torch, edits.get("floats", "float32"))

    def fed(self, node: Any, array: Any) -> Any:
        dtype = self._dtypes.get(self._prefix + node.name)
        return to_torch(array, node.meta.get("val"), dtype and getattr(torch, dtype))

    def widened(self, name: str, value: Any) -> Any:
        return value.to(getattr(torch, self._dtypes[name])) if name in self._dtypes else value

    def run(self, node: Any, values: dict[str, Any]) -> Any:
        """Run one node. `values` has the values of its operands, by their nodes' names."""
        name = self._prefix + node.name
        if name in self.constants:
            return self.fed(node, self.constants[name])
        if node.op == "get_attr":
            held = operator.attrgetter(node.target)(node.graph.owning_module)
            is_edited = self._edits and isinstance(held, torch.fx.GraphModule)
            return (
                NodeRunner(self._edits, self.constants, f"{self._prefix}{node.target}.").body(held)
                if is_edited
                else held
            )
        own = {each: values[each.name] for each in node.all_input_nodes}
        if not self._prefix:  # Nothing rewrote the bodies, so a write there may be meant for another tensor too.
            own.update({each: own[each].clone() for each in written_in_place(node)})
        if not self._edits:
            args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), own.__getitem__)
            return node.target(*args, **kwargs)
        return self.widened(name, self._edited(node, name, own))

    def _edited(self, node: Any, name: str, own: dict[Any, Any]) -> Any:
        tensors = [
            each for each in pytree.tree_leaves(list(arguments(node).values())) if isinstance(each, torch.fx.Node)
        ]
        if name in self._edits["replaced"]:
            result = _stepped(own[tensors[0]], self._edits["replaced"][name], [own[each] for each in tensors])
            return result if name in self._dtypes else result.to(node.meta["val"].dtype)
        is_kept = name in self._edits["kept"]
        for each, steps in dict(zip(tensors, self._edits["kept"].get(name, ()))).items():  # noqa: B905
            if steps is not None:
                own[each] = _stepped(own[each], steps, []).to(each.meta["val"].dtype)

        def operand(value: Any) -> Any:
            is_narrow = isinstance(value, torch.dtype) and value.is_floating_point and value != torch.float64
            return (
                own[value] if isinstance(value, torch.fx.Node) else self._floats if is_narrow and not is_kept else value
            )

        keys, numbers = list(arguments(node)), self._edits["numbers"]
        args, kwargs = torch.fx.node.map_aggregate((node.args, node.kwargs), operand)
        args = [numbers.get(f"{name}:{key}", value) for key, value in zip(keys, args)]  # noqa: B905
        kwargs = {
            key: numbers.get(f"{name}:{key}", kwargs.get(key))
            for key in keys[len(args) :]
            if key in kwargs or f"{name}:{key}" in numbers
        }
        if node.target.__name__ == "wrap_with_autocast":
            return args[4](*args[5:])
        return node.target(*args, **kwargs)

    def body(self, module: Any) -> Any:
        """A function that runs a subgraph."""

        def run(*given: Any) -> Any:
            values = {node.name: each for node, each in zip(module.graph.nodes, given)}  # noqa: B905
            *nodes, output = module.graph.nodes
            for node in nodes[len(given) :]:
                if "_assert" not in str(node.target):
                    values[node.name] = self.run(node, values)
            return torch.fx.node.map_arg(output.args[0], lambda each: values[each.name])

        return run


def _stepped(tensor: Any, steps: Any, operands: list[Any]) -> Any:
    tensor = tensor.double()
    for function, other in steps:
        if isinstance(other, int):  # A scale for each row may lack the last axis.
            other = operands[other][(..., *[None] * (tensor.ndim - operands[other].ndim))]
        others = [] if other is None else [torch.as_tensor(other, dtype=torch.float64)]
        tensor = getattr(torch, function)(tensor, *others)
    return tensor
