"""Faults of the kinds that converters and hand-written ports have. Each changes one node of an ONNX graph."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from faults import kernels
from faults.kernels import Mutation

_PRODUCTS = ("Conv", "Gemm", "MatMul")
_NORMS = ("LayerNormalization", "BatchNormalization", "InstanceNormalization", "GroupNormalization")
_HEAVY = (*_PRODUCTS, "Softmax", "LayerNormalization")
_CONFUSED_WITH = {
    "Relu": "Elu",
    "HardSwish": "Relu",
    "HardSigmoid": "Sigmoid",
    "Tanh": "Sigmoid",
    "Sigmoid": "HardSigmoid",
    "Erf": "Tanh",
}
_ACTIVATIONS = ("Gelu", *_CONFUSED_WITH)


class Site:
    """One node of a model, with the means to change it."""

    def __init__(self, model: onnx.ModelProto, index: int) -> None:
        self.model, self.graph, self.node = model, model.graph, model.graph.node[index]
        self.type = self.node.op_type

    def placing_names(self) -> list[str]:
        """The node, its tensor, and the tensors of the light operators after it, which a converter may fuse with it."""
        names = [self.node.name, self.node.output[0]]
        for _ in range(kernels.FUSED_STEPS):
            readers = self.readers(names[-1])
            if len(readers) != 1 or readers[0].op_type in _HEAVY:
                break
            names.append(readers[0].output[0])
        return names

    def save(self, path: Path) -> None:
        onnx.save(self.model, path)

    def readers(self, tensor: str) -> list[onnx.NodeProto]:
        return [node for node in self.graph.node if tensor in node.input]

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
        """If other nodes share the constant, this one gets a copy."""
        stored = self._stored(position)
        values, name = numpy_helper.to_array(stored), stored.name
        if len(self.readers(name)) > 1:
            self.node.input[position] = name = f"{self.node.output[0]}.constant"
            stored = self.graph.initializer.add()
        stored.CopyFrom(numpy_helper.from_array(np.array(change(values.copy()), values.dtype), name))

    def rewrite_kernel(self, change: Callable[[np.ndarray], np.ndarray]) -> None:
        axis = 0 if self.type == "Conv" or self.attribute("transB") else -1
        self.rewrite(1, lambda kernel: np.moveaxis(change(np.moveaxis(kernel, axis, 0)), 0, axis))

    def lose_bias(self) -> None:
        self.rewrite(self.bias_position, np.zeros_like)

    @property
    def kernel_shape(self) -> tuple[int, ...] | None:
        return self.shape(1) if self.type in _PRODUCTS else None

    @property
    def has_bias(self) -> bool:
        return self.bias_position is not None

    @property
    def bias_position(self) -> int | None:
        """A MatMul's bias is an Add of its own."""
        positions = {"Conv": [2], "Gemm": [2], "Add": [1, 0]}.get(self.type, [])
        return next((each for each in positions if len(self.shape(each) or ()) == 1), None)

    def _stored(self, position: int) -> onnx.TensorProto | None:
        name = self.node.input[position] if position < len(self.node.input) else ""
        return next((each for each in self.graph.initializer if each.name == name), None)


def sites(path: Path) -> list[Site]:
    model = onnx.load(path)
    return [Site(model, index) for index in range(len(model.graph.node))]


def _is_padded(at: Site) -> bool:
    return at.type == "Conv" and len(pads := at.attribute("pads", ())) == 4 and all(pads)


def _pad_at_the_end(at: Site) -> None:
    top, left, bottom, right = at.attribute("pads")
    at.set(pads=[top - 1, left - 1, bottom + 1, right + 1])


def _confuse_activation(at: Site) -> None:
    if at.type == "Gelu":
        at.set(approximate="none" if at.attribute("approximate") == b"tanh" else "tanh")
    else:
        at.become(_CONFUSED_WITH[at.type], at.node.input[:1])


def _branch_of_residual(at: Site) -> str | None:
    """The side of a sum that is computed from the other side, by way of a kernel."""
    if at.type != "Add":
        return None
    for shortcut, branch in (at.node.input, at.node.input[::-1]):
        reached, through_kernel = {shortcut}, set()
        for node in at.graph.node:
            if node.op_type != "Shape" and not reached.isdisjoint(node.input):
                reached.update(node.output)
                if node.op_type in _PRODUCTS or not through_kernel.isdisjoint(node.input):
                    through_kernel.update(node.output)
        if branch in through_kernel:
            return branch
    return None


def _adds_a_mask(at: Site) -> bool:
    scores = [name for node in at.graph.node if node.op_type in ("MatMul", "Mul", "Div") for name in node.output]
    readers = [node.op_type for node in at.readers(at.node.output[0])]
    return at.type == "Add" and readers == ["Softmax"] and at.node.input[0] in scores


def _swap_inputs(at: Site) -> None:
    at.node.input[:] = at.node.input[::-1]


def _count_padding_otherwise(at: Site) -> None:
    at.set(count_include_pad=1 - at.attribute("count_include_pad", 0))


def _pool_by_mean(at: Site) -> None:
    window = {name: at.attribute(name) for name in ("kernel_shape", "strides", "pads", "ceil_mode")}
    at.become("AveragePool", at.node.input[:1])
    at.set(**{name: value for name, value in window.items() if value is not None})


MUTATIONS = (
    Mutation("padding side", _is_padded, _pad_at_the_end),
    *kernels.MUTATIONS,
    Mutation("other activation", lambda at: at.type in _ACTIVATIONS, _confuse_activation),
    Mutation(
        "lost activation", lambda at: at.type in _ACTIVATIONS, lambda at: at.become("Identity", at.node.input[:1])
    ),
    Mutation(
        "lost residual",
        lambda at: _branch_of_residual(at) is not None,
        lambda at: at.become("Identity", [_branch_of_residual(at)]),
    ),
    Mutation("epsilon", lambda at: at.type in _NORMS, lambda at: at.set(epsilon=1e-3)),
    Mutation("softmax axis", lambda at: at.type == "Softmax", lambda at: at.set(axis=-2)),
    Mutation("lost mask", _adds_a_mask, lambda at: at.become("Identity", at.node.input[:1])),
    Mutation(
        "other factor",
        lambda at: at.type in ("Mul", "Div") and at.shape(1) in ((), (1,)),
        lambda at: at.rewrite(1, lambda factor: factor * 2**0.5),
    ),
    Mutation("order of a concatenation", lambda at: at.type == "Concat", _swap_inputs),
    Mutation("other pooling", lambda at: at.type == "MaxPool", _pool_by_mean),
    Mutation(
        "padding in a mean",
        lambda at: at.type == "AveragePool" and any(at.attribute("pads", ())),
        _count_padding_otherwise,
    ),
    Mutation(
        "shifted table",
        lambda at: at.type == "Gather" and len(at.shape(0) or ()) == 2,
        lambda at: at.rewrite(0, lambda table: np.roll(table, 1, axis=0)),
    ),
)
