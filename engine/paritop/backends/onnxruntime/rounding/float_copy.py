"""Rewriting an ONNX model in float32. Each quantized tensor keeps its name, and holds its real values."""

import math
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
    retype_value,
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


class FloatRewrite:
    def __init__(self, source: Quantization, constants: Tensors, clips: Mapping[str, tuple[float, float]]) -> None:
        self.source, self.constants, self.clips = source, constants, clips
        file = source.file
        self._writers = {name: node for node in file.all_nodes for name in node.output}
        self._taken = {*source.types, *source.constants}
        self._tensors: dict[str, StoredProto] = {}
        self._supplied: dict[str, SuppliedConstant] = {}
        self._moved: dict[str, str] = {}
        """Where the readers of an input find it once it is clipped."""
        self._nodes: list[Node] = []
        """Those of the graph or the body that is being written."""
        self.operators: dict[str, Node] = {}
        """The float operator that each node has become, by its name, with a bias among its operands."""
        inputs = {name: schema.ValueInfoProto(name=name, type=value.type) for name, value in file.inputs.items()}
        for name, value in inputs.items():
            retype_value(value.type, source.types.values() if name in source.coded else NARROW_FLOATS, Tensor.FLOAT)
            if name in clips:
                self._moved[name] = self._clip(name, name, self._new(name))
        for name in file.outputs:
            self._read(Operand(name))
        self._write(file.nodes)
        self.file = replace(file, inputs=inputs, nodes=self._nodes, tensors=self._tensors, supplied=self._supplied)

    def values(self, constant: str) -> Array:
        """They may be a view of a file, in the type that they have there."""
        return self.constants[constant] if constant in self.constants else self.source.constants[constant].values()

    def _write(self, nodes: Iterable[Node]) -> None:
        source = self.source
        for node in (each for each in nodes if each.output[0] not in source.stored):
            results = [self._new(name) if name in self.clips else name for name in node.output]
            if node.name in source.unknown:
                self._as_it_is(node, results)
            elif form := source.forms.get(node.name):
                self._in_float(node, form, results)
            else:
                self._add(node, [self._read(Operand(name)) for name in node.input], results)
                self.operators[node.name] = self._nodes[-1]
            for result, name in zip(results, node.output, strict=True):
                if result != name:
                    self._clip(name, result, name)

    def _add(self, node: Node, operands: list[str], results: list[str]) -> None:
        """The same operator, with float32 wherever it names a narrower float."""
        copy = rewired(node, operands, results)
        retype(copy, NARROW_FLOATS, Tensor.FLOAT)
        if node.op_type == "ConstantOfShape" and (name := self.source.operands(node)[-1]) != node.input[0]:
            copy.attribute[0].t.CopyFrom(make_tensor(np.asarray(self.values(name), ELEMENT_TYPES[self._code(name)])))
        for body in bodies(copy):
            self._write_body(body)
        self._nodes.append(copy)

    def _write_body(self, body: schema.GraphProto) -> None:
        """Codes cross its edge as codes."""
        outer, self._nodes, coded = self._nodes, [], self.source.coded
        for value in (each for each in body.input if each.name in coded):
            name, value.name = value.name, self._new(value.name)
            self._nodes += self.source.recoder.dequantizing(coded[name], value.name, name, self._parameter)
        self._write(list(body.node))
        for value in body.output:
            value.name = self._as_stored(value.name) if value.name in coded else self._read(Operand(value.name))
        fill(body, self._nodes, self._taken)
        self._nodes = outer

    def _in_float(self, node: Node, form: FloatForm, results: list[str]) -> None:
        operands = [Operand(self._read(each)) for each in form.operands]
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

    def _as_it_is(self, node: Node, results: list[str]) -> None:
        """With real rounding before it, and real values after it. Bodies are in float32 even so."""
        source, has_bodies = self.source, bool(bodies(node))
        is_narrow = {name: source.types.get(name) in NARROW_FLOATS and not has_bodies for name in node.output}
        own = [
            self._new(result) if name in source.coded or is_narrow[name] else result
            for name, result in zip(node.output, results, strict=True)
        ]
        if has_bodies:
            read = (self._as_stored(name) if name in source.coded else self._read(Operand(name)) for name in node.input)
            self._add(node, list(read), own)
        else:
            self._nodes.append(rewired(node, [self._as_stored(name) for name in node.input], own))
        for name, stored, result in zip(node.output, own, results, strict=True):
            if name in source.coded:
                self._nodes += source.recoder.dequantizing(source.coded[name], stored, result, self._parameter)
            elif is_narrow[name]:
                self._nodes.append(make_node("Cast", [stored], result, to=Tensor.FLOAT))

    def _as_stored(self, name: str) -> str:
        """A tensor that holds what the file holds under this name."""
        source, real = self.source, self._moved.get(name, name)
        if name in source.file.tensors:
            self._tensors[f"{name}#stored"] = source.file.tensors[name]
            return f"{name}#stored"
        if name in source.stored:
            decoder = rewired(self._writers[name], list(map(self._as_stored, self._writers[name].input)), [])
            decoder.name = ""
            decoder.output.append(self._new(name))
            self._nodes.append(decoder)
            return decoder.output[0]
        if name in source.coded:
            result = self._new(name)
            self._nodes += source.recoder.quantizing(name, source.coded[name], real, result, self._parameter)
            return result
        return self._step("Cast", real, to=code) if (code := source.types.get(name, 0)) in NARROW_FLOATS else real

    def _parameter(self, name: str) -> str:
        return self._as_stored(name) if name in self.source.stored else name

    def _read(self, read: Operand) -> str:
        """A tensor that holds the real values which an operator takes this one for."""
        source, name = self.source, read.name
        if name in source.constants:
            return self._constant(name, read.transposed)
        if name in source.file.tensors:  # It holds no numbers.
            self._tensors[name] = source.file.tensors[name]
        real = self._moved.get(name, name)
        if read.coding and not source.is_same(source.coded[name], read.coding):
            return self._rescaled(real, source.coded[name], read.coding)
        return real

    def _rescaled(self, real: str, written: Coding, read: Coding) -> str:
        def number(name: str, default: float) -> str:
            return self._step("Cast", self._parameter(name), to=Tensor.FLOAT) if name else self._number(default)

        shift = self._step("Sub", number(written.zero, 0), number(read.zero, 0))
        steps = self._step("Add", self._step("Div", real, number(written.scale, 1)), shift)
        return self._step("Mul", steps, number(read.scale, 1))

    def _constant(self, name: str, transposed: bool) -> str:
        code, shape, tensor = self._code(name), self.source.constants[name].shape, self.source.file.tensors.get(name)
        if transposed:
            shape = (*shape[:-2], shape[-1], shape[-2])
            return self._define(f"{name}#transposed", code, shape, lambda: self.values(name).swapaxes(-1, -2))
        if name in self.constants or not isinstance(tensor, Tensor) or tensor.data_type != code:
            return self._define(name, code, shape, lambda: self.values(name))
        self._tensors[name] = tensor
        return name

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
        """Max and Min take their limits in the same way in every operator set, unlike Clip."""
        low, high = map(self._number, self.clips[name])
        self._nodes.append(make_node("Min", [self._step("Max", source, low), high], result))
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
