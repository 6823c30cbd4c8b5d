"""Rewriting an ONNX model in float32. Each quantized tensor keeps its name, and holds its real values."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from paritop.backends.onnxruntime.reading.narrow_types import NARROW_FLOATS
from paritop.backends.onnxruntime.reading.nodes import Node, Tensor, bodies, make_node, retype_value, rewired
from paritop.backends.onnxruntime.rounding.quantization import Quantization
from paritop.backends.onnxruntime.rounding.quantized_operators import Operand
from paritop.backends.onnxruntime.rounding.rewrite import Rewrite
from paritop.core.onnx_schema import schema
from paritop.core.tensors import Tensors


class FloatRewrite(Rewrite):
    def __init__(self, source: Quantization, constants: Tensors, clips: Mapping[str, tuple[float, float]]) -> None:
        super().__init__(source, constants, clips)
        file = source.file
        self._moved: dict[str, str] = {}
        """Where the readers of an input find it once it is clipped."""
        inputs = {name: schema.ValueInfoProto(name=name, type=value.type) for name, value in file.inputs.items()}
        for name, value in inputs.items():
            retype_value(value.type, source.types.values() if name in source.coded else NARROW_FLOATS, Tensor.FLOAT)
            if name in clips:
                self._moved[name] = self._clip(name, name, self._new(name))
        for name in file.outputs:
            self._read(Operand(name), Node())
        self._write(file.nodes)
        self.file = replace(file, inputs=inputs, nodes=self._nodes, tensors=self._tensors, supplied=self._supplied)

    def _write(self, nodes: Iterable[Node]) -> None:
        for node in (each for each in nodes if each.output[0] not in self.source.stored):
            results = [self._new(name) if name in self.clips else name for name in node.output]
            if node.name in self.source.unknown:
                self._as_it_is(node, results)
            else:
                self._operate(node, results)
            for result, name in zip(results, node.output, strict=True):
                if result != name:
                    self._clip(name, result, name)

    def _real(self, name: str, reader: Node) -> str:
        return self._moved.get(name, name)

    def _constant(self, read: Operand, reader: Node) -> str:
        if read.transposed or (name := read.name) in self.constants or not self._is_ready(name):
            return self._store_in_float(read, read.name)
        self._tensors[name] = self.source.file.tensors[name]
        return name

    def _enter(self, port: schema.ValueInfoProto) -> None:
        if coding := self.source.coded.get(name := port.name):
            port.name = self._new(name)
            self._nodes += self.source.recoder.dequantizing(coding, port.name, name, self._parameter)

    def _as_it_is(self, node: Node, results: list[str]) -> None:
        """Add a node unchanged, with its inputs rounded as in the file and its results converted to real values.

        Its bodies are in float32 even so.
        """
        source, has_bodies = self.source, bool(bodies(node))
        is_narrow = {name: source.types.get(name) in NARROW_FLOATS and not has_bodies for name in node.output}
        own = [
            self._new(result) if name in source.coded or is_narrow[name] else result
            for name, result in zip(node.output, results, strict=True)
        ]
        if has_bodies:
            read = (
                self._as_stored(name) if name in source.coded else self._read(Operand(name), node)
                for name in node.input
            )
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
            decoder = rewired(source.writers[name], list(map(self._as_stored, source.writers[name].input)), [])
            decoder.name = ""
            decoder.output.append(self._new(name))
            self._nodes.append(decoder)
            return decoder.output[0]
        if name in source.coded:
            result = self._new(name)
            self._nodes += source.recoder.quantizing(name, source.coded[name], real, result, self._parameter)
            return result
        return self._step("Cast", real, to=code) if (code := source.types.get(name, 0)) in NARROW_FLOATS else real
