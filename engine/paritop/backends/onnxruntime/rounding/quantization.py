"""Which tensors of an ONNX model are quantized, and what each node makes of them."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np

from paritop.backends.onnxruntime.reading.model_file import OnnxFile
from paritop.backends.onnxruntime.reading.narrow_types import FLOATS, NARROW_FLOATS, NARROW_TYPES
from paritop.backends.onnxruntime.reading.nodes import (
    STANDARD_DOMAINS,
    Node,
    bodies,
    operand,
    values_among,
)
from paritop.backends.onnxruntime.rounding.coding import Coding, Recoder
from paritop.backends.onnxruntime.rounding.element_types import element_types
from paritop.backends.onnxruntime.rounding.quantized_operators import FloatForm, Operand, float_forms, sounds_quantized
from paritop.backends.onnxruntime.rounding.stored import Stored, dequantized, plain, readable, stored_tensors
from paritop.backends.shared.operator_families import family_of, kind_of
from paritop.core.backend import DecodedConstant
from paritop.core.graph import SMALL_CONSTANT, NumberType, OpFamily, coarsest
from paritop.core.tensors import Array, QuantizationGrid

_FIRST, _ALL = slice(1), slice(None)
_PASS_CODES_ON = {
    **dict.fromkeys(("Identity", "MaxPool", "NhwcMaxPool", "ReduceMax", "ReduceMin", "Relu", "Resize"), _FIRST),
    **dict.fromkeys(("Clip", "Concat", "Max", "Min"), _ALL),
    "Pad": slice(0, 3, 2),
    "Where": slice(1, 3),
}
"""Besides the moves, the operators whose result has the coding of some operands, with the places of those."""
_AS_NUMBERS = Coding("")


class Quantization:
    def __init__(self, file: OnnxFile) -> None:
        self.file = file
        forms = float_forms(file)
        self.types = element_types(file, forms)
        self.recoder = Recoder(self.types, file.opset)
        self.stored = stored_tensors(file, self.types)
        self.nodes = [node for node in file.all_nodes if node.output[0] not in self.stored]
        """All but those that only decode a constant."""
        self.forms = {node.name: forms[node.name] for node in self.nodes if node.name in forms}
        """For each node that works on codes in a known way, by its name."""
        self.coded: dict[str, Coding] = {}
        """The quantization parameters of each quantized tensor. Constants are not among them."""
        self.exact: set[str] = set()
        """The quantized tensors that only hold the codes of constants, as the rows that are looked up in a table do."""
        if self.forms:
            self._find_codings()
        self.unknown = {node.name for node in self.nodes if not self._is_understood(node)}
        self.forms = {name: form for name, form in self.forms.items() if name not in self.unknown}
        self.constants: dict[str, Stored] = {}
        """What the nodes read, decoded, by the names in their `operands`."""
        self._name_constants()

    @cached_property
    def writers(self) -> dict[str, Node]:
        """The node that writes each tensor, in subgraphs too."""
        return {name: node for node in self.file.all_nodes for name in node.output if name}

    def family(self, node: Node) -> OpFamily:
        """A node's family, as far as its type tells."""
        return family_of(form.type if (form := self.forms.get(node.name)) else node.op_type)

    def operands(self, node: Node) -> list[str]:
        """The operands of the float operator that a node stands for, so without scales and zero points."""
        if form := self.forms.get(node.name):
            names = [each.name for each in form.operands]
            return names[: max(at for at, name in enumerate(names) if name) + 1]
        return [*node.input, f"{node.output[0]}#value"] if _has_value(node) else list(node.input)

    def float_node(self, node: Node) -> Node:
        return form.node(node) if (form := self.forms.get(node.name)) else node

    def is_same(self, first: Coding, second: Coding) -> bool:
        if (first.scale, first.zero) != (second.scale, second.zero):
            ours, theirs = self._parameters(first), self._parameters(second)
            if not (ours and theirs and all(map(np.array_equal, ours, theirs))):
                return False
        return (first.axis, first.block) == (second.axis, second.block) or self._broadcasts(first)

    def arithmetic(self, node: Node, family: OpFamily) -> tuple[NumberType, bool]:
        """`Op.arithmetic` and `Op.quantizes_input`. Widening rounds nothing, though an input was rounded before."""
        if node.name in self.unknown:
            return NumberType.UNKNOWN, False
        form, read = self.forms.get(node.name), values_among(node.op_type, self.operands(node))
        if family is OpFamily.CAST:
            read = [name for name in read if name in self.file.inputs]
        found, is_dynamic = [], False
        for name in (*read, *node.output):
            if (coding := self.coded.get(name)) and not coding.accumulator:
                moves_at_run_time = not self.file.is_constant(coding.scale)
                if name not in self.exact and not (moves_at_run_time and data_places(node)):
                    found.append(NARROW_TYPES[self.recoder.code(name, coding)].number)
                    is_dynamic |= moves_at_run_time
            elif (number := NARROW_FLOATS.get(self.types.get(name, 0))) and not (form and name in self.constants):
                found.append(number)
        if form:
            found.append(form.rounds_input_to)
            is_dynamic |= form.rounds_input_to is NumberType.INT8
        return coarsest(found) if found else NumberType.FP32, is_dynamic

    def grids(self) -> dict[str, QuantizationGrid]:
        found = {}
        for node in self.nodes:
            if (form := self.forms.get(node.name)) and form.kind == "dequantize":
                name, coding, *_ = form.operands[0]
                if coding and name in self.coded and (grid := self._grid(name, coding, node.output[0])):
                    found[node.output[0]] = grid
                    if self.is_same(coding, self.coded[name]):
                        found[name] = grid
        others = ((name, self._grid(name, coding)) for name, coding in self.coded.items() if name not in found)
        return found | {name: grid for name, grid in others if grid}

    def _grid(self, name: str, coding: Coding, *alike: str) -> QuantizationGrid | None:
        """A tensor's calibrated grid, if it has one.

        `alike` are tensors of the same shape. A range for each channel needs one whose rank is declared.
        """
        if coding.accumulator or coding.block or name in self.exact or not (given := self._parameters(coding)):
            return None
        (scale, zero), narrow = given, NARROW_TYPES[self.recoder.code(name, coding)]
        low, high = int(narrow.low), int(narrow.high)
        if not (np.isfinite(scale).all() and (scale > 0).all()):
            return None
        if scale.size == 1:
            return QuantizationGrid(scale.item(), int(zero.item()), low, high)
        alike = (name, *alike, *(node.input[0] for node in self.nodes if name in node.output and node.input))
        rank = next((self._ranks[each] for each in alike if each in self._ranks), 0)
        spans = tuple(zip((scale * (low - zero)).tolist(), (scale * (high - zero)).tolist(), strict=True))
        whole = QuantizationGrid.between(min(spans)[0], max(top for _, top in spans), high - low + 1)
        if not whole or not (rank or coding.axis < 0):
            return None
        return replace(whole, channel_spans=spans, channel_axis=coding.axis - rank * (coding.axis >= 0))

    @cached_property
    def _ranks(self) -> dict[str, int]:
        graph = self.file.model.graph
        values = (*graph.input, *graph.output, *graph.value_info)
        return {value.name: rank for value in values if (rank := len(value.type.tensor_type.shape.dim))}

    def _parameters(self, coding: Coding) -> tuple[Array, Array] | None:
        """The scales and as many zero points, if they are stored."""
        scale = readable(self.stored.get(coding.scale))
        zero = readable(self.stored.get(coding.zero)) if coding.zero else np.zeros(1)
        if scale is None or zero is None or zero.size not in (1, scale.size):
            return None
        return scale.astype(np.float64).ravel(), zero.ravel() + np.zeros(scale.size)

    def _broadcasts(self, coding: Coding) -> bool:
        """Whether plain arithmetic can apply its parameters."""
        if coding.scale in self.stored:
            return coding.accumulator or self.stored[coding.scale].size == 1
        return coding.accumulator or not coding.scale or coding.scale in self._dynamic_scales

    @cached_property
    def _dynamic_scales(self) -> set[str]:
        return {node.output[1] for node in self.nodes if node.op_type == "DynamicQuantizeLinear"}

    def _find_codings(self) -> None:
        """Fill `coded`. A tensor gets the quantization parameters of its writer, or else those of its first reader."""
        movers = [(node, at) for node in self.nodes if node.name not in self.forms and (at := data_places(node))]
        for node in self.nodes:
            if (form := self.forms.get(node.name)) and form.result:
                self.coded[node.output[0]] = form.result
        self._pass_on(movers)
        for form in self.forms.values():
            self._take_for(*((each.name, each.coding) for each in form.operands))
        for node, places in reversed(movers):
            if coding := self._shared_coding(node.output):
                self._take_for(*((name, coding) for name in node.input[places]))
        self._pass_on(movers)
        for node, places in movers:
            if coding := self._shared_coding(node.output[:1]):
                self.forms[node.name] = self._on_codes(node, places, coding)
                if all(name in self.stored or name in self.exact for name in node.input[places] if name):
                    self.exact.update(node.output)
        for node in self.nodes:
            if node.name not in self.forms and (coding := self._shared_coding(node.input[:1])):
                if node.op_type in ("ArgMax", "ArgMin"):
                    self.forms[node.name] = FloatForm(node.op_type, [Operand(node.input[0], coding)])
                elif node.op_type == "Cast" and self.types[node.output[0]] in FLOATS:
                    self.forms[node.name] = FloatForm("Cast", [Operand(node.input[0], _AS_NUMBERS)])

    def _take_for(self, *readings: tuple[str, Coding | None]) -> None:
        for name, coding in readings:
            if name and coding and name not in self.stored:
                self.coded.setdefault(name, coding)

    def _pass_on(self, movers: list[tuple[Node, slice]]) -> None:
        for node, places in movers:
            if coding := self._shared_coding(node.input[places]):
                self._take_for(*((name, coding) for name in node.output[: None if node.op_type == "Split" else 1]))

    def _shared_coding(self, names: Iterable[str]) -> Coding | None:
        """The first coding of one of these tensors that holds wherever its elements are moved to."""
        found = (self.coded[name] for name in names if name in self.coded)
        return next((each for each in found if self._broadcasts(each) and not each.accumulator), None)

    def _on_codes(self, node: Node, places: slice, coding: Coding) -> FloatForm:
        """The float form of a node that works on codes. One that pads with 0 or clips at 0 does so at the code 0."""
        kind, names = node.op_type, list(node.input)
        if kind == "Relu" or (kind == "Pad" and not operand(node, 2)):
            code, nought = self.recoder.code(node.output[0], coding), f"{node.output[0]}#nought"
            self.stored[nought] = Stored((), code, NumberType.WHOLE, lambda: DecodedConstant(np.zeros((), np.int8)))
            names = [names[0], nought] if kind == "Relu" else [*names[:2], nought, *names[3:]]
        coded = range(len(names))[_ALL if kind == "Relu" else places]
        operands = [Operand(name, coding if name and at in coded else None) for at, name in enumerate(names)]
        if kind == "NhwcMaxPool":
            return FloatForm("MaxPool", operands, coding, channels_last=True)
        return FloatForm("Clip" if kind == "Relu" else kind, operands, coding, domain=node.domain, kind=kind_of(kind))

    def _is_understood(self, node: Node) -> bool:
        if form := self.forms.get(node.name):
            written = (self.coded.get(name) for name in node.output[: None if node.op_type == "Split" else 1] if name)
            is_as_written = all(
                each is form.result or (each and form.result and self.is_same(each, form.result)) for each in written
            )
            return is_as_written and all(map(self._can_read, form.operands))
        if self.coded:
            returned = (value.name for body in bodies(node) for value in (*body.input, *body.output))
            if not self.coded.keys().isdisjoint([*values_among(node.op_type, node.input), *node.output, *returned]):
                return False
        if node.domain not in STANDARD_DOMAINS and any(map(self._may_be_codes, node.input)):
            return False
        return not sounds_quantized(node)

    def _may_be_codes(self, name: str) -> bool:
        if not (stored := self.stored.get(name)) or stored.size <= SMALL_CONSTANT:
            return False
        return stored.code in NARROW_TYPES and NARROW_TYPES[stored.code].bits <= 8

    def _can_read(self, read: Operand) -> bool:
        if read.decode or read.transposed or (read.coding and read.name in self.stored):
            return self._decoded(read) is not None
        if not read.coding:
            return read.name not in self.coded
        held = self.coded[read.name]
        return self.is_same(held, read.coding) or (self._broadcasts(held) and self._broadcasts(read.coding))

    def _decoded(self, read: Operand) -> Stored | None:
        if read.decode:
            return read.decode(self.stored)
        found = self.stored.get(read.name)
        return dequantized(found, read.coding, self.stored) if found and read.coding else found

    def _name_constants(self) -> None:
        """Name the decoded constants.

        Codes keep their name once decoded, unless another node reads them as they are or with other parameters.
        """
        ends = [*self.file.outputs, *(value.name for body in self.file.bodies for value in body.output)]
        self.constants |= {name: self.stored[name] for name in ends if name in self.stored}
        for node in self.nodes:
            form = self.forms.get(node.name)
            names = [each.name for each in form.operands if not (each.coding or each.decode)] if form else node.input
            for name in filter(self.stored.__contains__, names):
                self.constants.setdefault(name, self.stored[name])
                if node.name in self.unknown and self._may_be_codes(name):
                    self.constants[name] = replace(self.stored[name], stored_as=NumberType.UNKNOWN)
            if _has_value(node) and (value := plain(self.file, node.attribute[0].t)):
                self.constants[self.operands(node)[-1]] = value
        first: dict[str, Coding | None] = {}
        for node_name, form in self.forms.items():
            for at, read in enumerate(form.operands):
                if not (read.coding or read.decode) or not (decoded := self._decoded(read)):
                    continue
                earlier = first.get(read.name)
                if read.name in self.constants and not (earlier and read.coding and self.is_same(earlier, read.coding)):
                    form.operands[at] = read._replace(name=f"{read.name}#{node_name}")
                first.setdefault(form.operands[at].name, read.coding)
                self.constants.setdefault(form.operands[at].name, decoded)


def _has_value(node: Node) -> bool:
    """Whether it is a ConstantOfShape with a value, which counts as an operand."""
    return node.op_type == "ConstantOfShape" and bool(node.attribute)


def data_places(node: Node) -> slice | None:
    """The positions of the operands whose elements a node only picks or moves, if that is all that it does."""
    return _PASS_CODES_ON.get(node.op_type, _FIRST if family_of(node.op_type) is OpFamily.MOVE else None)
