"""An exported program as plain data, in the shape of `shared.aten.program`."""

from __future__ import annotations

import operator
import sys
from typing import Any

import torch
from torch.utils import _pytree as pytree

_SMALL_CONSTANT = 8
_FREE_BELOW = 2
"""torch.export assumes that a dynamic size is at least this, and still lets a program take less."""


def is_fed(spec: Any) -> bool:
    """Whether an input or an output is the user's, and no constant that the export has fixed."""
    return spec.kind.name in ("USER_INPUT", "USER_OUTPUT") and type(spec.arg).__name__ != "ConstantArgument"


def stored_values(program: Any) -> dict[str, Any]:
    """The values of parameters, buffers, constants and fixed arguments, by the names of their nodes.

    The parts of a tensor subclass, such as the integers and the scales of torchao's weights, count too.
    """
    stored = {**program.state_dict, **program.constants}
    found = {
        spec.arg.name: stored.get(spec.target) if spec.target else getattr(spec.arg, "value", None)
        for spec in program.graph_signature.input_specs
        if not is_fed(spec)
    }
    for node in program.graph.nodes:
        if "access_subclass_inner_tensor" in str(node.target) and node.args[0].name in found:
            found[node.name] = getattr(found[node.args[0].name], node.args[1])
    return found


def written_in_place(node: Any) -> list[Any]:
    """The operands that a node changes."""
    schema = getattr(node.target, "_schema", None)
    given = arguments(node) if schema and schema.is_mutable else {}
    changed = [given[each.name] for each in schema.arguments if each.is_write] if schema and given else []
    return [each for each in pytree.tree_leaves(changed) if isinstance(each, torch.fx.Node)]


def is_view(node: Any) -> bool:
    schema = getattr(node.target, "_schema", None)
    returns_alias = schema is not None and any(each.alias_info is not None for each in schema.returns)
    return returns_alias or node.target is operator.getitem


def arguments(node: Any) -> dict[str, Any]:
    if not isinstance(node.target, torch._ops.OpOverload):
        return {**{str(index): value for index, value in enumerate(node.args)}, **node.kwargs}
    declared = node.target._schema.arguments
    given = {**{each.name: value for each, value in zip(declared, node.args)}, **node.kwargs}  # noqa: B905
    return {each.name: given.get(each.name, each.default_value) for each in declared}


def graph_outline(module: Any, stored: dict[str, Any], state: list[tuple[str, str]]) -> dict[str, Any]:
    """The calls and the tensors of anything that has an FX `graph`."""
    tensors: dict[str, Any] = {}
    calls, bodies = _calls(module, "", {}, tensors)
    buffers = {buffer for _, buffer in state}
    for name, value in stored.items():
        if name not in tensors or not isinstance(value, torch.Tensor):
            continue
        if hasattr(value, "__tensor_flatten__"):
            tensors[name]["is_opaque"] = True
        elif name in buffers:
            tensors[name]["is_state"] = True
        else:
            is_small = value.numel() <= _SMALL_CONSTANT and not value.is_complex()
            values = (value.int() if value.dtype == torch.bool else value).flatten().tolist() if is_small else []
            tensors[name].update(is_constant=True, values=values)
    calls = [call for call in calls if call["name"] not in stored]
    return {"calls": calls, "bodies": bodies, "tensors": tensors, "state": state}


def outline(program: Any, examples: dict[str, Any]) -> dict[str, Any]:
    nodes, signature = {node.name: node for node in program.graph.nodes}, program.graph_signature
    inputs = [spec.arg.name for spec in signature.input_specs if is_fed(spec)]
    returned = [spec for spec in signature.output_specs if spec.kind.name == "USER_OUTPUT"]
    names = _output_names(program.call_spec.out_spec)
    return {
        **graph_outline(program.graph_module, stored_values(program), state_writes(program)),
        "inputs": [_input(nodes[name], program.range_constraints, examples.get(name)) for name in inputs],
        "outputs": [
            (spec.arg.name, _spec(name, nodes[spec.arg.name]))
            for name, spec in zip(names, returned)  # noqa: B905
            if is_fed(spec)
        ],
        "stored_names": {spec.arg.name: spec.target for spec in signature.input_specs if spec.target},
    }


def _calls(module: Any, prefix: str, outer: dict[Any, str], tensors: dict[str, Any]) -> tuple[list[Any], list[Any]]:
    """Its own calls, and those in its subgraphs, whose names start with the subgraph's. It adds to `tensors`."""
    names = {node: outer.get(node, prefix + node.name) for node in module.graph.nodes if node.op != "get_attr"}
    calls, bodies = [], []
    for node, name in names.items():
        if node.op != "output" and node not in outer and (tensor := _tensor(node.meta.get("val"))):
            tensors[name] = tensor
        if node.op != "call_function" or _is_item(node):
            continue
        calls.append(_call(node, names))
        for held in (each for each in node.all_input_nodes if each.op == "get_attr"):
            if isinstance(body := operator.attrgetter(held.target)(module), torch.fx.GraphModule):
                places = body.graph.find_nodes(op="placeholder")[::-1]
                shared = {own: names[each] for own, each in zip(places, _captured(node)[::-1]) if each in names}  # noqa: B905
                own, inner = _calls(body, f"{prefix}{held.target}.", shared, tensors)
                bodies += own + inner
    return calls, bodies


def _captured(node: Any) -> list[Any]:
    """The last operands of a call with subgraphs. They get these as they are, unlike the ones that a loop carries."""
    return list(node.args[-1] if isinstance(node.args[-1], (list, tuple)) else node.args)


def state_writes(program: Any) -> list[tuple[str, str]]:
    """Each node whose value goes into a buffer, with that buffer's node."""
    signature = program.graph_signature
    buffers = {spec.arg.name: spec.target for spec in signature.input_specs if spec.kind.name != "USER_INPUT"}
    declared = {spec.target: spec.arg.name for spec in signature.output_specs if spec.kind.name == "BUFFER_MUTATION"}
    found = [(declared[target], name) for name, target in buffers.items() if target in declared]
    for node in program.graph.nodes:
        changed = written_in_place(node)
        if node.op == "call_function" and isinstance(node.target, torch._ops.HigherOrderOperator):
            bodies = [
                getattr(program.graph_module, each.target) for each in node.all_input_nodes if each.op == "get_attr"
            ]
            if any(written_in_place(each) for body in bodies for each in body.graph.nodes):
                changed = [each for each in node.all_input_nodes if each.name in signature.inputs_to_buffers]
        for each in changed:
            while each.op == "call_function" and is_view(each):
                each = each.all_input_nodes[0]
            found += [(node.name, each.name)] * (each.name in buffers)
    return found


def _output_names(structure: Any) -> list[str]:
    """A dictionary's keys, and otherwise names that no converter gives, so that they settle nothing by accident."""
    paths = pytree.tree_flatten_with_path(pytree.tree_unflatten([0] * structure.num_leaves, structure))[0]
    names = []
    for path, _ in paths:
        parts = [f"[{key.idx}]" if hasattr(key, "idx") else f".{getattr(key, 'key', None) or key}" for key in path]
        name = "".join(part.replace("..", ".") for part in parts)
        names.append(name[1:] if name.startswith(".") else f"output{name}")
    return names


def _is_item(node: Any) -> bool:
    return bool(node.target is operator.getitem and node.args[0].op == "call_function")


def _call(node: Any, names: dict[Any, str]) -> dict[str, Any]:
    items = sorted((user for user in node.users if _is_item(user)), key=lambda user: user.args[1])
    module, kind = [("", ""), *(node.meta.get("nn_module_stack") or {}).values()][-1]
    is_operator = isinstance(node.target, torch._ops.OpOverload)
    return {
        "name": names[node],
        "target": str(node.target) if is_operator else f"python.{getattr(node.target, '__name__', 'call')}",
        "arguments": {key: _plain(value, names) for key, value in arguments(node).items()},
        "outputs": [names[each] for each in items if each.users or each is items[0]] or [names[node]],
        "module": (module, str(kind), node.meta.get("stack_trace") or ""),
    }


def _plain(value: Any, names: dict[Any, str]) -> Any:
    if isinstance(value, torch.fx.Node) and value in names:
        return {"tensor": names[value]}
    if isinstance(value, (list, tuple)):
        return [_plain(each, names) for each in value]
    return value if value is None or isinstance(value, (bool, int, float, str)) else str(value)


def _tensor(value: Any) -> dict[str, Any]:
    if not isinstance(value, torch.Tensor):
        return {}
    shape = [size if isinstance(size, int) else str(size) for size in value.shape]
    return {"dtype": str(value.dtype).rpartition(".")[2], "shape": shape}


def _spec(name: str, node: Any) -> dict[str, Any]:
    value = node.meta.get("val")
    scalar = {torch.SymFloat: "float64", float: "float64", torch.SymBool: "bool", bool: "bool"}.get(
        type(value), "int64"
    )
    found = _tensor(value) or {"dtype": scalar, "shape": []}
    return {"name": name, **found, "dtype": found["dtype"].replace("bfloat16", "float32")}


def _input(node: Any, ranges: Any, example: Any) -> dict[str, Any]:
    spec, limits = _spec(node.name, node), {str(size): bounds for size, bounds in ranges.items()}

    def limits_of(size: Any) -> tuple[int, int]:
        if isinstance(size, int) or size not in limits:
            return (size, size) if isinstance(size, int) else (0, sys.maxsize)
        low, high = (int(min(float(each), sys.maxsize)) for each in (max(limits[size].lower, 0), limits[size].upper))
        return 0 if low <= _FREE_BELOW else low, high

    spec["size_limits"] = [limits_of(size) for size in spec["shape"]]
    if example is not None:
        spec["example_shape"] = list(getattr(example, "shape", ()))
    return spec
