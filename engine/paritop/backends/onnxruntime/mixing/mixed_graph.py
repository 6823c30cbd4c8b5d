"""An ONNX model in which some operators are in float32 or in 16 bits.

A name holds what it holds in the file, and real values that differ from that get a name of their own. Every quantizer
is written, and those that nothing reads in the end are pruned.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from paritop.backends.onnxruntime.mixing.fusions import keep_float_kernels
from paritop.backends.onnxruntime.mixing.roles import Roles
from paritop.backends.onnxruntime.mixing.stored_weights import decoding
from paritop.backends.onnxruntime.mixing.tidying import tidied
from paritop.backends.onnxruntime.reading.narrow_types import NARROW_FLOATS
from paritop.backends.onnxruntime.reading.nodes import (
    MICROSOFT,
    Node,
    Tensor,
    bodies,
    make_node,
    make_tensor,
    rewired,
)
from paritop.backends.onnxruntime.rounding.quantization import Quantization
from paritop.backends.onnxruntime.rounding.quantized_operators import Operand
from paritop.backends.onnxruntime.rounding.rewrite import Rewrite
from paritop.backends.shared.mix_plans import is_needless
from paritop.backends.shared.operator_families import kind_of
from paritop.backends.shared.unique_names import fresh
from paritop.core.activations import Activations
from paritop.core.onnx_schema import schema
from paritop.core.tensors import Array, QuantizationGrid, Tensors

_FIRST_WITH_16_BITS = 21
_FLOAT32_HOLDS = {Tensor.FLOAT, *NARROW_FLOATS}


class MixedRewrite(Rewrite):
    def __init__(
        self,
        source: Quantization,
        activations: Mapping[str, Activations],
        constants: Tensors,
        clips: Mapping[str, tuple[float, float]],
    ) -> None:
        super().__init__(source, constants, clips)
        file = source.file
        swapped = {name for name in constants if self._is_ready(name)}
        self._renewed = constants.keys() - swapped
        """The constants that the file has rounded, and the plan in float."""
        self._roles = Roles(source, activations, self._renewed)
        self._grids = source.grids() if Activations.INT16 in activations.values() else {}
        self._tensors |= {name: each for name, each in file.tensors.items() if name not in swapped}
        for name in swapped:  # Its readers stay as they are, such as an integer kernel with a bias in float.
            self._store_in_float(Operand(name), name)
        self._floats: dict[str, str] = {}
        """For each tensor that has one, the name of its version without the file's rounding."""
        self._own_names: dict[str, str] = {}
        """For each tensor with real values, the name that it takes if nothing else has that in the end."""
        self._limits: dict[str, tuple[float, float]] = {}
        """The limits of the clips that were put back, by their results."""
        self._in_16_bits: set[str] = set()
        self._moved = {name: self._new(name) for name in self._roles.unrounded_outputs if self._is_passed_on(name)}
        """Where an output is as the file stores it, for the operators that read it too."""
        self._write(file.nodes)
        for name in self._moved:
            real = self._read(Operand(name), Node())
            self._nodes.append(self._narrowing(name, real, name))
        nodes = keep_float_kernels(self._nodes, self._roles.in_float, self._new)
        mixed = replace(file, nodes=nodes, tensors=self._tensors, supplied=self._supplied)
        self.file = tidied(mixed, self._own_names)

    def _is_passed_on(self, output: str) -> bool:
        """Whether it is a float that comes from a constant, or from a node that computes nothing."""
        source, writer = self.source, self.source.writers.get(output)
        if writer is None or source.types[output] not in _FLOAT32_HOLDS or output in source.coded:
            return False
        return output in self._renewed or writer.name in self._roles.passers

    def _write(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if node.name in self._roles.in_float:
                self._write_in_float(node)
            elif node.name in self._roles.passers:
                self._pass_on(node)
            else:
                self._keep(node)

    def _keep(self, node: Node, first: str = "") -> None:
        """Write it as it is, or else with another first operand."""
        operands = list(map(self._as_stored, node.input))
        if first:
            operands[0] = first
        if node.op_type in ("Shape", "Size"):  # No quantizer is kept for these alone.
            operands = [self._floats.get(node.input[0], operands[0])]
        copy = rewired(node, operands, map(self._as_stored, node.output))
        for body in bodies(copy):
            self._write_body(body, None)
        self._nodes.append(copy)

    def _write_in_float(self, node: Node) -> None:
        source, form = self.source, self.source.forms.get(node.name)
        results = [self._float_name(name) if self._is_rounded(name) else name for name in node.output]
        packed = (each.name for each in form.operands if each.decode and not each.bias_step) if form else ()
        if any(name not in self._renewed for name in packed):
            self._on_packed_weights(node, results)
        else:
            self._operate(node, results)
        for name, result in zip(node.output, results, strict=True):
            if result != name:
                real = self._floats[name] = self._finished(name, result)
                if coding := source.coded.get(name):
                    self._nodes += source.recoder.quantizing(name, coding, real, name, self._parameter)
                else:
                    self._nodes.append(self._narrowing(name, real, name))
            elif name:
                self._floats[name] = name

    def _on_packed_weights(self, node: Node, results: list[str]) -> None:
        """Add an operator with packed weights, which only it can decode.

        It takes floats, and rounds them only if asked.
        """
        operands = [
            self._read(Operand(name), node) if self.source.types.get(name) in _FLOAT32_HOLDS else name
            for name in node.input
        ]
        self._add(node, operands, results)
        for one in (each for each in self._nodes[-1].attribute if each.name == "accuracy_level"):
            one.i = 0 if node.name in self._roles.listed else one.i

    def _pass_on(self, node: Node) -> None:
        source, name, result = self.source, node.input[0], node.output[0]
        coding = source.coded.get(name)
        if coding and name in self._floats and (coding.accumulator or name in source.exact):
            self._bypass(node)
            if result not in source.coded:  # These codes stood for no rounding of an activation.
                self._nodes.append(self._narrowing(result, self._floats[result], self._as_stored(result)))
                return
        elif not self._roles.wanted.isdisjoint(node.output) and self._can_bypass(node):
            real = self._bypass(node)
            if node.op_type == "QuantizeLinear" and (real in self._limits or real in self._in_16_bits):
                self._keep(node, self._narrowed(name, real))
                return
        self._keep(node, self._narrowed(name, self._read(Operand(name), node)) if name in self._renewed else "")

    def _can_bypass(self, node: Node) -> bool:
        if any(name in self._floats or name in self._renewed for name in node.input):
            return True
        is_rounding = self._is_rounded(node.output[0]) and node.input[0] not in self.source.coded
        return is_rounding and not self._roles.is_from_integer_kernel(node.input[0])

    def _bypass(self, node: Node) -> str:
        """Note where the results of a node that computes nothing are without their rounding, and return the first."""
        source, form = self.source, self.source.forms.get(node.name)
        has_floats = {source.types.get(name) for name in (node.input[0], node.output[0])} <= _FLOAT32_HOLDS
        if form and form.type == "Identity":
            reals = [self._read(form.operands[0], node)]
        elif not form and has_floats and node.op_type in ("Cast", "CastLike"):
            reals = [self._read(Operand(node.input[0]), node)]
        else:
            self._operate(node, reals := [name and self._float_name(name) for name in node.output])
        for name, real in zip(node.output, reals, strict=False):
            self._floats[name] = self._finished(name, real)
        return self._floats[node.output[0]]

    def _finished(self, name: str, real: str) -> str:
        """What is left of a tensor's range: the clip that it stands for, and the 16 bits of its writer."""
        writer = self._roles.writer(name)
        if name in self.clips and not self._is_within(real, name):
            real = self._clip(name, real, self._float_name(name))
            self._limits[real] = self.clips[name]
        return self._to_16_bits(name, real) if self._roles.listed.get(writer) is Activations.INT16 else real

    def _is_within(self, real: str, name: str) -> bool:
        (low, high), held = self.clips[name], self._limits.get(real)
        writer = self.source.writers.get(self._roles.origin(name))
        if writer and is_needless((low, high), kind_of(self.source.float_node(writer).op_type)):
            return True
        return held is not None and low <= held[0] and held[1] <= high

    def _to_16_bits(self, name: str, real: str) -> str:
        """Quantize and dequantize a tensor to 16 bits over its range.

        An 8-bit step is a whole number of the new steps.
        """
        if name not in self._grids or real in self._in_16_bits:
            return real
        grid = QuantizationGrid.between(*self._grids[name].span, 1 << 16)
        assert grid
        parameters = [
            self._small(f"{name}#scale", np.array(grid.scale, np.float32)),
            self._small(f"{name}#zero_point", np.array(grid.zero_point, np.uint16)),
        ]
        domain = "" if self.source.file.opset >= _FIRST_WITH_16_BITS else MICROSOFT
        codes, result = fresh(f"{name}#int16", self._taken), self._float_name(name)
        self._nodes.append(make_node("QuantizeLinear", [real, *parameters], codes, domain=domain))
        self._nodes.append(make_node("DequantizeLinear", [codes, *parameters], result, domain=domain))
        self._in_16_bits.add(result)
        if real in self._limits:
            self._limits[result] = self._limits[real]
        return result

    def _real(self, name: str, reader: Node) -> str:
        source, coding = self.source, self.source.coded.get(name)
        still_rounds = reader.name in self._roles.in_float and reader.name not in self._roles.listed
        if name in self._floats and (not still_rounds or name in source.exact):
            real = self._floats[name]
        elif coding:
            self._nodes += source.recoder.dequantizing(coding, name, real := self._new(name), self._parameter)
        elif source.types.get(name) in NARROW_FLOATS:
            real = self._step("Cast", self._as_stored(name), to=Tensor.FLOAT)
        else:
            real = self._as_stored(name)
        return self._to_16_bits(name, real) if self._roles.listed.get(reader.name) is Activations.INT16 else real

    def _constant(self, read: Operand, reader: Node) -> str:
        stored = self.source.constants[name := read.name]
        is_nought = read.coding and stored.size == 1 and not stored.values().any()  # Such as what a Pad fills with.
        if name in self._renewed or is_nought:
            if name not in self._floats:
                self._floats[name] = self._float_name(name)
            return self._store_in_float(read, self._floats[name])
        if nodes := decoding(self.source, read, reader, partial(self._new, name)):
            nodes[-1].output[0] = self._float_name(name)
            self._nodes += nodes
            return nodes[-1].output[0]
        return self._step("Cast", name, to=Tensor.FLOAT) if self.source.types.get(name) in NARROW_FLOATS else name

    def _as_stored(self, name: str) -> str:
        return self._moved.get(name, name)

    def _enter(self, port: schema.ValueInfoProto) -> None:
        if self._is_rounded(name := port.name) and name not in self.source.coded:
            port.name = self._floats[name] = self._float_name(name)
            self._nodes.append(self._narrowing(name, port.name, name))

    def _is_rounded(self, name: str) -> bool:
        return name in self.source.coded or self.source.types.get(name) in NARROW_FLOATS

    def _narrowing(self, name: str, real: str, result: str) -> Node:
        """The node that casts `real` from float32 to the type of the tensor `name`."""
        if (code := self.source.types.get(name)) in NARROW_FLOATS:
            return make_node("Cast", [real], result, to=code)
        return make_node("Identity", [real], result)

    def _narrowed(self, name: str, real: str) -> str:
        code = self.source.types.get(name)
        return self._step("Cast", real, to=code) if code in NARROW_FLOATS else real

    def _float_name(self, name: str) -> str:
        self._own_names[result := fresh(f"{name}#float", self._taken)] = name
        return result

    def _small(self, name: str, values: Array) -> str:
        self._tensors[name := fresh(name, self._taken)] = make_tensor(values)
        return name
