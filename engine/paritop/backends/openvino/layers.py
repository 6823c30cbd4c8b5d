"""The layers of an OpenVINO model as plain objects, which are quicker to walk than its own and can be keys."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from paritop.backends.shared.operator_families import family_of
from paritop.core.graph import NumberType, OpFamily

DTYPES = {
    "f16": "float16", "f32": "float32", "f64": "float64", "boolean": "bool", "bf16": "float32",
    **{f"{sign}{bits}": f"{name}{bits}" for sign, name in (("i", "int"), ("u", "uint")) for bits in (8, 16, 32, 64)},
}  # fmt: skip
NARROW_FLOATS = {
    "f16": NumberType.FP16, "bf16": NumberType.BF16, "nf4": NumberType.INT4, "f4e2m1": NumberType.INT4,
    **dict.fromkeys(("f8e4m3", "f8e5m2", "f8e8m0"), NumberType.FP8),
}  # fmt: skip
FLOATS = {"f32", "f64", *NARROW_FLOATS}
_NEVER_STORED = ("Parameter", "Result", "ReadValue", "Assign")


class IrPort(NamedTuple):
    """A tensor: one output of a layer."""

    layer: "IrLayer"
    at: int = 0

    @property
    def output(self) -> Any:
        return self.layer.node.output(self.at)

    @property
    def element(self) -> str:
        return self.layer.elements[self.at]

    @property
    def shape(self) -> tuple[int, ...] | None:
        """The tensor's shape, or None if it is dynamic."""
        shape = self.layer.node.get_output_partial_shape(self.at)
        return tuple(shape.to_shape()) if shape.is_static else None


@dataclass(eq=False)
class IrLayer:
    node: Any
    type: str
    reads: list[IrPort]
    elements: list[str]
    """The element type of each output."""
    is_stored: bool
    """It is made of weights alone."""
    bodies: list[list["IrLayer"]]
    readers: list["IrLayer"] = field(default_factory=list, repr=False)

    @cached_property
    def given(self) -> dict[str, Any]:
        """Its attributes."""
        return dict(self.node.get_attributes())

    @property
    def ports(self) -> list[IrPort]:
        return [IrPort(self, at) for at in range(len(self.elements))]


def read_layers(model: Any) -> list[IrLayer]:
    """A model's layers, in topological order."""
    found: dict[str, IrLayer] = {}
    for node in model.get_ordered_ops():
        kind = node.get_type_name()
        reads = [IrPort(found[port.get_node().get_name()], port.get_index()) for port in node.input_values()]
        varies = kind in _NEVER_STORED or family_of(kind) is OpFamily.RANDOM
        found[node.get_name()] = layer = IrLayer(
            node,
            kind,
            reads,
            elements=[node.get_output_element_type(at).to_string() for at in range(node.get_output_size())],
            is_stored=not varies and all(port.layer.is_stored for port in reads),
            bodies=list(map(read_layers, bodies_of(node))),
        )
        for port in reads:
            port.layer.readers.append(layer)
    return list(found.values())


def bodies_of(node: Any) -> list[Any]:
    """The models inside an If, a Loop or a TensorIterator."""
    if (kind := node.get_type_name()) == "If":
        return [node.get_function(0), node.get_function(1)]
    return [node.get_function()] if kind in ("Loop", "TensorIterator") else []


def with_bodies(layers: Sequence[IrLayer]) -> Iterator[IrLayer]:
    for layer in layers:
        yield layer
        for body in layer.bodies:
            yield from with_bodies(body)
