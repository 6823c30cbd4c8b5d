"""Faults of the kinds that converters and hand-written ports have. Each changes one node of an ONNX graph."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

_PRODUCTS = ("Conv", "Gemm", "MatMul")
_ACTIVATIONS = ("Relu", "Gelu", "HardSwish", "HardSigmoid", "Tanh")
_CONFUSED_WITH = {"Relu": "Elu", "HardSwish": "Relu", "HardSigmoid": "Sigmoid", "Tanh": "Sigmoid"}


class Site:
    """One node of a model, with the means to change it."""

    def __init__(self, model: onnx.ModelProto, index: int) -> None:
        self.graph, self.node = model.graph, model.graph.node[index]
        self.type = self.node.op_type

    def attribute(self, name: str, default: object = None) -> object:
        return next((helper.get_attribute_value(each) for each in self.node.attribute if each.name == name), default)

    def set(self, **attributes: object) -> None:
        kept = [each for each in self.node.attribute if each.name not in attributes]
        self.node.ClearField("attribute")
        self.node.attribute.extend(kept + [helper.make_attribute(*item) for item in attributes.items()])

    def become(self, op_type: str, inputs: list[str]) -> None:
        self.node.op_type, self.node.input[:] = op_type, inputs
        self.node.ClearField("attribute")

    def shape(self, position: int) -> tuple[int, ...] | None:
        """That of an input, if it is a stored float tensor."""
        stored = self._stored(position)
        return tuple(stored.dims) if stored and stored.data_type == onnx.TensorProto.FLOAT else None

    def rewrite(self, position: int, change: Callable[[np.ndarray], np.ndarray]) -> None:
        """Other nodes may share the constant, so this one gets a copy."""
        values = numpy_helper.to_array(self._stored(position))
        self.node.input[position] = name = f"{self.node.output[0]}.constant"
        self.graph.initializer.append(numpy_helper.from_array(change(values.copy()).astype(values.dtype), name))

    @property
    def has_kernel(self) -> bool:
        return self.type in _PRODUCTS and self.shape(1) is not None

    @property
    def bias_position(self) -> int | None:
        """A MatMul's bias is an Add of its own."""
        position = {"Conv": 2, "Gemm": 2, "Add": 1}.get(self.type)
        return position if position and len(self.shape(position) or ()) == 1 else None

    def _stored(self, position: int) -> onnx.TensorProto | None:
        name = self.node.input[position] if position < len(self.node.input) else ""
        return next((each for each in self.graph.initializer if each.name == name), None)


@dataclass(frozen=True)
class Mutation:
    name: str
    fits: Callable[[Site], bool]
    apply: Callable[[Site], None]


def scaled_weights(by: float) -> Mutation:
    return Mutation("scaled weights", lambda at: at.has_kernel, lambda at: at.rewrite(1, lambda w: w * (1 + by)))


def _is_padded(at: Site) -> bool:
    return at.type == "Conv" and len(pads := at.attribute("pads", ())) == 4 and all(pads)


def _pad_at_the_end(at: Site) -> None:
    top, left, bottom, right = at.attribute("pads")
    at.set(pads=[top - 1, left - 1, bottom + 1, right + 1])


def _is_square(at: Site) -> bool:
    return at.has_kernel and at.shape(1)[-1] == at.shape(1)[-2] > 1


def _lose_channels(at: Site) -> None:
    axis = 0 if at.type == "Conv" or at.attribute("transB") else -1

    def without_the_last_eighth(kernel: np.ndarray) -> np.ndarray:
        channels = np.moveaxis(kernel, axis, 0)
        channels[-max(len(channels) // 8, 1) :] = 0
        return kernel

    at.rewrite(1, without_the_last_eighth)


def _confuse_activation(at: Site) -> None:
    if at.type == "Gelu":
        at.set(approximate="none" if at.attribute("approximate") == b"tanh" else "tanh")
    else:
        at.become(_CONFUSED_WITH[at.type], at.node.input[:1])


def _joins_two_tensors(at: Site) -> bool:
    """A residual connection, as opposed to a bias or a mask: both sides are computed, and the sum is read."""
    written = {name for node in at.graph.node for name in node.output}
    readers = {node.op_type for node in at.graph.node if at.node.output[0] in node.input}
    return (
        at.type == "Add"
        and written.issuperset(at.node.input)
        and not readers.isdisjoint(("Conv", "LayerNormalization"))
    )


MUTATIONS = (
    Mutation("padding side", _is_padded, _pad_at_the_end),
    Mutation(
        "lost bias", lambda at: at.bias_position is not None, lambda at: at.rewrite(at.bias_position, np.zeros_like)
    ),
    Mutation("transposed kernel", _is_square, lambda at: at.rewrite(1, lambda w: w.swapaxes(-1, -2))),
    Mutation("lost channels", lambda at: at.has_kernel, _lose_channels),
    scaled_weights(0.2),
    Mutation("other activation", lambda at: at.type in _ACTIVATIONS, _confuse_activation),
    Mutation(
        "lost activation", lambda at: at.type in _ACTIVATIONS, lambda at: at.become("Identity", at.node.input[:1])
    ),
    Mutation("lost residual", _joins_two_tensors, lambda at: at.become("Identity", at.node.input[:1])),
    Mutation("epsilon", lambda at: at.type == "LayerNormalization", lambda at: at.set(epsilon=1e-3)),
    Mutation("softmax axis", lambda at: at.type == "Softmax", lambda at: at.set(axis=-2)),
)
