"""Reading and making ONNX's nodes."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from paritop.core.onnx_schema import schema
from paritop.core.tensors import Array
from paritop.core.wire import ELEMENT_TYPES

Node: TypeAlias = schema.NodeProto
Tensor: TypeAlias = schema.TensorProto
CODES = {name: code for code, name in ELEMENT_TYPES.items()}
STANDARD_DOMAINS = ("", "ai.onnx")
MICROSOFT = "com.microsoft"
TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")
"""The attributes that name the type of a node's result."""
_Field = schema.AttributeProto
_SHAPE_READERS = {"EyeLike", "RandomNormalLike", "RandomUniformLike", "Shape", "Size"}


def settings(node: Node) -> dict[str, Any]:
    """Its attributes that are numbers, text or lists of numbers."""
    found: dict[str, Any] = {}
    for one in node.attribute:
        if (kind := one.type) in (_Field.INT, _Field.FLOAT):
            found[one.name] = one.i if kind == _Field.INT else one.f
        elif kind in (_Field.INTS, _Field.FLOATS):
            found[one.name] = list(one.ints or one.floats)
        elif kind == _Field.STRING:
            found[one.name] = one.s.decode(errors="replace")
    return found


def operand(node: Node, at: int) -> str:
    return node.input[at] if at < len(node.input) else ""


def values_among(kind: str, operands: Sequence[str]) -> list[str]:
    """The operands of which a node of this type reads more than the shape or the type."""
    return [] if kind in _SHAPE_READERS else [name for name in operands[: 1 if kind == "CastLike" else None] if name]


def bodies(node: Node) -> list[schema.GraphProto]:
    return [one.g for one in node.attribute if one.HasField("g")]


def nested(nodes: Iterable[Node]) -> Iterator[Node]:
    """The nodes and those of their subgraphs, each after all the nodes in its own."""
    for node in nodes:
        for body in bodies(node):
            yield from nested(body.node)
        yield node


def _captures(node: Node) -> list[str]:
    """What its bodies read from the graphs around them."""
    found: list[str] = []
    for body in bodies(node):
        own = {name for one in body.node for name in one.output}
        own.update([value.name for value in body.input], [tensor.name for tensor in body.initializer])
        read = [*(name for one in body.node for name in reads(one)), *(value.name for value in body.output)]
        found += [name for name in read if name not in own]
    return list(dict.fromkeys(found))


def reads(node: Node) -> list[str]:
    return [name for name in (*node.input, *_captures(node)) if name]


def make_node(kind: str, inputs: Sequence[str], *outputs: str, domain: str = "", **numbers: int | list[int]) -> Node:
    fields = [
        _Field(name=key, ints=value, type="INTS") if isinstance(value, list) else _Field(name=key, i=value, type="INT")
        for key, value in numbers.items()
    ]
    return Node(op_type=kind, domain=domain, input=inputs, output=outputs, attribute=fields)


def rewired(node: Node, inputs: Iterable[str], outputs: Iterable[str]) -> Node:
    """A copy that reads and writes these tensors."""
    copy = Node()
    copy.CopyFrom(node)
    copy.input[:], copy.output[:] = list(inputs), list(outputs)
    return copy


def make_tensor(value: Array) -> Tensor:
    return Tensor(data_type=CODES[value.dtype.name], dims=value.shape, raw_data=value.tobytes())


def make_constant(name: str, value: Array) -> Node:
    node = make_node("Constant", [], name)
    node.attribute.add(name="value", type="TENSOR", t=make_tensor(value))
    return node


def make_value(name: str, code: int, shape: Sequence[int] | None = None) -> schema.ValueInfoProto:
    value = schema.ValueInfoProto(name=name)
    value.type.tensor_type.elem_type = code
    if shape is not None:
        value.type.tensor_type.shape.SetInParent()
        value.type.tensor_type.shape.dim.extend(schema.TensorShapeProto.Dimension(dim_value=size) for size in shape)
    return value


def rename(graph: schema.GraphProto, names: Mapping[str, str]) -> None:
    for value in (*graph.input, *graph.output):
        value.name = names.get(value.name, value.name)
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
        for body in bodies(node):
            rename(body, names)


def retype(node: Node, old: Collection[int], new: int) -> None:
    """Where its attributes or the ports of its bodies name one of the `old` types, name the `new` one."""
    for one in node.attribute:
        if one.name in (*TYPE_ATTRIBUTES, "stash_type", "softmax_precision") and one.i in old:
            one.i = new
    for body in bodies(node):
        for value in (*body.input, *body.output):
            retype_value(value.type, old, new)


def retype_value(declared: schema.TypeProto, old: Collection[int], new: int) -> None:
    if (kind := declared.WhichOneof("value")) in ("sequence_type", "optional_type"):
        retype_value(getattr(declared, str(kind)).elem_type, old, new)
    elif declared.tensor_type.elem_type in old:
        declared.tensor_type.elem_type = new
