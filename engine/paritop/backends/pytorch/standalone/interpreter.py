"""Running an exported program one node at a time, with any tensor read or replaced on the way."""

from __future__ import annotations

import operator
from typing import Any

import torch

from .outline import arguments, is_view, stored_values, written_in_place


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


def to_torch(array: Any, like: Any) -> Any:
    """`like` is what the graph records for the node that gets it."""
    if not isinstance(like, torch.Tensor):
        return array.item()
    return torch.tensor(array).to(like.dtype)


def to_numpy(value: Any) -> Any:
    tensor = torch.as_tensor(value).detach().cpu()
    is_foreign = tensor.is_floating_point() and tensor.dtype not in (torch.float16, torch.float32, torch.float64)
    return (tensor.float() if is_foreign else tensor).resolve_conj().numpy().copy()


def evaluate(program: Any, inputs: Any, overrides: Any, names: list[str], operands: Any) -> dict[str, Any]:
    """The values of these nodes. Only what they depend on is run, and nothing is kept past its last reader."""
    stored, wanted = stored_values(program), set(names)
    needed, readers = [], dict.fromkeys(names, 0)
    for node in reversed(program.graph.nodes):
        if node.name in wanted or (readers.get(node.name) and node.name not in overrides):
            needed.append(node)
            for source in node.all_input_nodes:
                readers[source.name] = readers.get(source.name, 0) + 1
    nodes = {node.name: node for node in program.graph.nodes}
    values = {name: to_torch(array, nodes[name].meta.get("val")) for name, array in overrides.items()}
    results = {}
    for node in reversed(needed):
        if node.op == "placeholder":
            value = stored[node.name] if node.name in stored else to_torch(inputs[node.name], node.meta.get("val"))
        elif node.op == "get_attr":
            value = operator.attrgetter(node.target)(program.graph_module)
        else:
            value = _call(node, values, operands)
        values.setdefault(node.name, value)
        if node.name in wanted and isinstance(value, (torch.Tensor, bool, int, float)):
            results[node.name] = to_numpy(value)
        for source in node.all_input_nodes:
            readers[source.name] -= 1
            if not readers[source.name]:
                del values[source.name]
    return results


def _call(node: Any, values: dict[str, Any], operands: Any) -> Any:
    own = {each: values[each.name].clone() for each in written_in_place(node)}
    for key, source in arguments(node).items() if operands else ():
        if (array := operands.get(f"{node.name}:{key}")) is not None:
            own[source] = to_torch(array, values[source.name])
    args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), lambda each: own.get(each, values[each.name]))
    return node.target(*args, **kwargs)
