"""Putting the operators of an ONNX model into float32: all for its float copy, and some for a mixed file."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

import numpy as np

from paritop.backends.onnxruntime.mapped_file import LEAST_MAPPED_BYTES
from paritop.backends.onnxruntime.reading.model_file import SuppliedConstant
from paritop.backends.onnxruntime.reading.narrow_types import NARROW_FLOATS
from paritop.backends.onnxruntime.reading.nodes import (
    Node,
    Tensor,
    bodies,
    make_node,
    make_tensor,
    retype,
    rewired,
    settings,
)
from paritop.backends.onnxruntime.reading.scopes import StoredProto, fill
from paritop.backends.onnxruntime.rounding.coding import Coding
from paritop.backends.onnxruntime.rounding.quantization import Quantization
from paritop.backends.onnxruntime.rounding.quantized_operators import FloatForm, Operand
from paritop.backends.shared.unique_names import fresh
from paritop.core.onnx_schema import schema
from paritop.core.tensors import Array, Tensors
from paritop.core.wire import ELEMENT_TYPES

_FIRST_WITH_LIMITS_AS_OPERANDS = 11


class Rewrite(ABC):
    """The base of both rewrites.

    A tensor can exist twice: with its real values in float32, and as the file stores it.
    """

    def __init__(self, source: Quantization, constants: Tensors, clips: Mapping[str, tuple[float, float]]) -> None:
        self.source, self.constants, self.clips = source, constants, clips
        self._taken = {*source.types, *source.constants}
        self._tensors: dict[str, StoredProto] = {}
        self._supplied: dict[str, SuppliedConstant] = {}
        self._nodes: list[Node] = []
        """The nodes of the graph or the body that is being written."""
        self.operators: dict[str, Node] = {}
        """The float operator that each node has become, by its name, with a bias among its operands."""

    @abstractmethod
    def _write(self, nodes: Iterable[Node]) -> None:
        """Add what these nodes of the file become."""

    @abstractmethod
    def _real(self, name: str, reader: Node) -> str:
        """The tensor in which a float operator finds the real values of one that is no constant."""

    @abstractmethod
    def _constant(self, read: Operand, reader: Node) -> str:
        """The tensor in which a float operator finds the real values of a constant."""

    @abstractmethod
    def _as_stored(self, name: str) -> str:
        """A tensor that holds what the file holds under this name."""

    @abstractmethod
    def _enter(self, port: schema.ValueInfoProto) -> None:
        """Take in an input of a float operator's body. Its narrow floats are float32 by now."""

    def values(self, constant: str) -> Array:
        """A constant's real values. They may be a view of a file, in the type that they have there."""
        return self.constants[constant] if constant in self.constants else self.source.constants[constant].values()

    def _operate(self, node: Node, results: list[str]) -> None:
        """Add the float operator that a node stands for."""
        if form := self.source.forms.get(node.name):
            self._in_float(node, form, results)
        else:
            self._add(node, [self._read(Operand(name), node) for name in node.input], results)
            self.operators[node.name] = self._nodes[-1]

    def _add(self, node: Node, operands: list[str], results: list[str]) -> None:
        """Add a copy of an operator, with float32 wherever it names a narrower float."""
        copy = rewired(node, operands, results)
        retype(copy, NARROW_FLOATS, Tensor.FLOAT)
        if node.op_type == "ConstantOfShape" and (name := self.source.operands(node)[-1]) != node.input[0]:
            copy.attribute[0].t.CopyFrom(make_tensor(np.asarray(self.values(name), ELEMENT_TYPES[self._code(name)])))
        for body in bodies(copy):
            self._write_body(body, node)
        self._nodes.append(copy)

    def _write_body(self, body: schema.GraphProto, owner: Node | None) -> None:
        """Rewrite a subgraph in place.

        Quantized tensors enter and leave it as codes. Without an `owner` that is in float, all tensors do so as stored.
        """
        outer, self._nodes = self._nodes, []
        for value in body.input if owner else ():
            self._enter(value)
        self._write(list(body.node))
        for value in body.output:
            name = value.name
            value.name = (
                self._read(Operand(name), owner) if owner and name not in self.source.coded else self._as_stored(name)
            )
        fill(body, self._nodes, self._taken)
        self._nodes = outer

    def _in_float(self, node: Node, form: FloatForm, results: list[str]) -> None:
        operands = [Operand(self._read(each, node)) for each in form.operands]
        self.operators[node.name] = operator = replace(form, operands=operands).node(node)
        names = list(operator.input)
        if node.op_type == "DynamicQuantizeLinear":  # For whatever still reads the scale or the zero point.
            self._nodes.append(make_node(node.op_type, names, self._new(results[0]), *results[1:]))
            results = results[:1]
        if form.type == "MatMul" and names[2:]:
            self._add(operator, names[:2], [product := self._new(results[0])])
            self._nodes.append(make_node("Add", [product, names[2]], *results))
        elif form.channels_last:
            kernel = self.source.constants.get(form.operands[1].name) if form.type == "Conv" else None
            spatial = len(kernel.shape) - 2 if kernel else len(settings(node).get("kernel_shape", (1, 1)))
            first = self._step("Transpose", names[0], perm=[0, spatial + 1, *range(1, spatial + 1)])
            self._add(operator, [first, *names[1:]], [result := self._new(results[0])])
            self._nodes.append(make_node("Transpose", [result], *results, perm=[0, *range(2, spatial + 2), 1]))
        else:
            self._add(operator, names, results)

    def _parameter(self, name: str) -> str:
        return self._as_stored(name) if name in self.source.stored else name

    def _read(self, read: Operand, reader: Node) -> str:
        """A tensor that holds the real values which an operator takes this one for."""
        source, name = self.source, read.name
        if name in source.constants:
            return self._constant(read, reader)
        if name in source.file.tensors:  # It holds no numbers.
            self._tensors[name] = source.file.tensors[name]
        real = self._real(name, reader)
        if read.coding and not source.is_same(source.coded[name], read.coding):
            return self._rescaled(real, source.coded[name], read.coding)
        return real

    def _rescaled(self, real: str, written: Coding, read: Coding) -> str:
        def number(name: str, default: float) -> str:
            return self._step("Cast", self._parameter(name), to=Tensor.FLOAT) if name else self._number(default)

        shift = self._step("Sub", number(written.zero, 0), number(read.zero, 0))
        steps = self._step("Add", self._step("Div", real, number(written.scale, 1)), shift)
        return self._step("Mul", steps, number(read.scale, 1))

    def _store_in_float(self, read: Operand, name: str) -> str:
        """Store the real values of a constant under this name, or one like it."""
        code, shape = self._code(read.name), self.source.constants[read.name].shape
        if read.transposed:
            shape = (*shape[:-2], shape[-1], shape[-2])
            return self._define(f"{name}#transposed", code, shape, lambda: self.values(read.name).swapaxes(-1, -2))
        return self._define(name, code, shape, lambda: self.values(read.name))

    def _is_ready(self, constant: str) -> bool:
        """Whether the file stores it in the type that a float operator takes."""
        tensor, stored = self.source.file.tensors.get(constant), self.source.constants[constant]
        return isinstance(tensor, Tensor) and tensor.data_type == self._code(constant) and not stored.stored_as.rounds

    def _code(self, constant: str) -> int:
        code = self.source.constants[constant].code
        return code if code in ELEMENT_TYPES and code not in NARROW_FLOATS else Tensor.FLOAT

    def _define(self, name: str, code: int, shape: tuple[int, ...], read: Callable[[], Array]) -> str:
        if 4 * math.prod(shape) >= LEAST_MAPPED_BYTES:
            self._supplied[name] = SuppliedConstant(code, shape, read)
        elif name not in self._tensors:
            self._tensors[name] = make_tensor(np.asarray(read(), ELEMENT_TYPES[code]).reshape(shape))
        return name

    def _clip(self, name: str, source: str, result: str) -> str:
        """Add the clip that the range of the tensor `name` stands for."""
        low, high = self.clips[name]
        if (low, high) == (0, math.inf):
            self._nodes.append(make_node("Relu", [source], result))
        elif self.source.file.opset >= _FIRST_WITH_LIMITS_AS_OPERANDS:
            limits = [self._number(limit) if math.isfinite(limit) else "" for limit in (low, high)]
            self._nodes.append(make_node("Clip", [source, *limits], result))
        else:
            self._nodes.append(make_node("Clip", [source], result))
            for key, limit in (("min", low), ("max", high)):
                self._nodes[-1].attribute.add(name=key, f=limit, type="FLOAT")
        return result

    def _number(self, value: float) -> str:
        return self._define(f"#{value}", Tensor.FLOAT, (), lambda: np.array(value))

    def _step(self, kind: str, *operands: str, **numbers: int | list[int]) -> str:
        self._nodes.append(
            make_node(kind, operands, result := self._new(f"{operands[0]}#{kind}"), domain="", **numbers)
        )
        return result

    def _new(self, name: str) -> str:
        return fresh(f"{name}#inner", self._taken)
