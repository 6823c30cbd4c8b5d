"""One set of names for a model and all its bodies.

Functions are written out where they are called. Stored tensors leave their graphs and their Constant nodes for one
table. A name that a body shares with an earlier one gets a number.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import zip_longest

import numpy as np

from paritop.backends.onnxruntime.reading.nodes import (
    Node,
    Tensor,
    bodies,
    make_node,
    make_tensor,
    nested,
    settings,
)
from paritop.backends.shared.unique_names import fresh
from paritop.core.onnx_schema import schema

StoredProto = Tensor | schema.SparseTensorProto


class Flattened:
    """A model's nodes and tensors under one set of names. It modifies the model that it is given."""

    def __init__(self, model: schema.ModelProto) -> None:
        self._model = model
        self._functions = {(each.domain, each.name, each.overload): each for each in model.functions}
        self._tensor_names, self._node_names = set(_defined(model.graph)), set[str]()
        self._initializers, self._constants = _initializers(model.graph), dict[str, StoredProto]()
        self.nodes = self._nodes(model.graph.node, {})
        self.tensors = self._initializers | self._constants

    def _nodes(self, nodes: Iterable[Node], names: Mapping[str, str]) -> list[Node]:
        """Flatten the nodes of one graph. `names` has the new names of the tensors that they can see."""
        operators, flat = [], []
        for node in (each for each in nodes if each.output):
            if names:
                node.input[:] = [names.get(name, name) for name in node.input]
                node.output[:] = [names.get(name, name) for name in node.output]
            if node.op_type == "Constant" and node.attribute:
                self._constants[node.output[0]] = _value(node)
            else:
                node.name = fresh(node.name or next(filter(None, node.output), ""), self._node_names)
                operators.append(node)
        for node in operators:
            for body in bodies(node):
                self._flatten(body, names)
            called = self._functions.get((node.domain, node.op_type, node.overload)) if self._functions else None
            flat += self._inlined(node, called) if called else [node]
        return flat

    def _flatten(self, body: schema.GraphProto, outer: Mapping[str, str]) -> None:
        names = {**outer, **{name: fresh(name, self._tensor_names) for name in _defined(body)}}
        self._initializers |= {names[name]: tensor for name, tensor in _initializers(body).items()}
        inputs = [value for value in body.input if names[value.name] not in self._initializers]
        for value in (*inputs, *body.output):
            value.name = names.get(value.name, value.name)
        nodes = self._nodes(body.node, names)
        for field in ("input", "initializer", "sparse_initializer", "value_info"):
            body.ClearField(field)
        body.input.extend(inputs)
        fill(body, nodes, self._tensor_names)

    def _inlined(self, call: Node, shared: schema.FunctionProto) -> list[Node]:
        """Inline a call of a function. The node that gives the first result takes the name of the call."""
        function = schema.FunctionProto.FromString(shared.SerializeToString())
        known = {each.domain for each in self._model.opset_import}
        self._model.opset_import.extend(each for each in function.opset_import if each.domain not in known)
        given = {one.name: one for one in (*function.attribute_proto, *call.attribute)}
        for node in list(nested(function.node)):
            for one in [each for each in node.attribute if each.ref_attr_name]:
                if (value := given.get(one.ref_attr_name)) is not None:
                    node.attribute.add().CopyFrom(value)
                    node.attribute[-1].name = one.name
                node.attribute.remove(one)
        names = dict(zip_longest(function.input, call.input[: len(function.input)], fillvalue=""))
        names |= {formal: name for formal, name in zip(function.output, call.output, strict=False) if name}
        self._node_names.discard(call.name)
        for node in function.node:
            is_last = function.output[0] in node.output
            node.name = call.name if is_last else f"{call.name}/{node.name or node.op_type}"
            if not node.metadata_props:
                node.metadata_props.extend(call.metadata_props)
            inner = (name for name in node.output if name and name not in names)
            names |= {name: fresh(f"{call.name}/{name}", self._tensor_names) for name in inner}
        return self._nodes(function.node, names)


def fill(body: schema.GraphProto, nodes: list[Node], taken: set[str]) -> None:
    """Give a body these nodes. It may not return a tensor from outside, so it gets a copy of each such one."""
    own = {*(name for node in nodes for name in node.output), *(value.name for value in body.input)}
    for value in (each for each in body.output if each.name not in own):
        nodes.append(make_node("Identity", [value.name], fresh(f"{value.name}#returned", taken)))
        nodes[-1].name = value.name = nodes[-1].output[0]
    del body.node[:]
    body.node.extend(nodes)


def taking(nodes: Sequence[Node], ways: Mapping[str, bool]) -> Iterator[Node]:
    """The nodes, with each If of these names replaced by the body for this value of its condition."""
    for node in nodes:
        if node.name not in ways:
            yield node
            continue
        chosen = "then_branch" if ways[node.name] else "else_branch"
        body = next(one.g for one in node.attribute if one.name == chosen)
        yield from body.node
        for at, (value, name) in enumerate(zip(body.output, node.output, strict=True)):
            if name:
                copy = make_node("Identity", [value.name], name)
                copy.name = f"{node.name}:{at}" if at else node.name
                yield copy


def _initializers(graph: schema.GraphProto) -> dict[str, StoredProto]:
    dense: dict[str, StoredProto] = {tensor.name: tensor for tensor in graph.initializer}
    return dense | {each.values.name: each for each in graph.sparse_initializer}


def _defined(graph: schema.GraphProto) -> dict[str, None]:
    results = (name for node in graph.node for name in node.output if name)
    return dict.fromkeys([*(value.name for value in graph.input), *_initializers(graph), *results])


def _value(constant: Node) -> StoredProto:
    field = constant.attribute[0]
    if field.name in ("value", "sparse_value"):
        return field.t if field.name == "value" else field.sparse_tensor
    if field.name == "value_string":
        return Tensor(data_type=Tensor.STRING, string_data=[field.s])
    if field.name == "value_strings":
        return Tensor(data_type=Tensor.STRING, dims=[len(field.strings)], string_data=field.strings)
    return make_tensor(np.array(settings(constant)[field.name], np.int64 if "int" in field.name else np.float32))
