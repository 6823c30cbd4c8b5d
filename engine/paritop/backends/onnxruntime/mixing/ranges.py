"""Giving calibrated tensors of an ONNX model other ranges."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from paritop.backends.onnxruntime.reading.narrow_types import NARROW_TYPES
from paritop.backends.onnxruntime.reading.nodes import Node, Tensor, make_tensor, nested, operand, rewired
from paritop.backends.onnxruntime.rounding.coding import Coding
from paritop.backends.onnxruntime.rounding.quantization import Quantization, data_places
from paritop.backends.onnxruntime.rounding.quantized_operators import FloatForm
from paritop.backends.shared.mix_plans import regridded
from paritop.backends.shared.unique_names import fresh
from paritop.core.mixing import MixPlan
from paritop.core.tensors import Array, QuantizationGrid
from paritop.core.wire import ELEMENT_TYPES

_WITH_A_BIAS = ("Conv", "ConvTranspose", "Gemm")


def recalibrated(source: Quantization, plan: MixPlan) -> Quantization:
    """The same model with the plan's ranges, and with every name that it had."""
    return Quantization(_Recalibration(source, plan).file) if plan.ranges else source


class _Recalibration:
    def __init__(self, source: Quantization, plan: MixPlan) -> None:
        self._source, self._old, file = source, source.grids(), source.file
        self._new = _new_grids(source, regridded(plan, self._old), self._old)
        self._taken, self._tensors = {*source.types, *source.constants}, dict(file.tensors)
        self._parameters: dict[tuple[QuantizationGrid, int], tuple[str, str]] = {}
        nodes = [rewired(node, node.input, node.output) for node in file.nodes]
        self._writers = {name: node for node in nested(nodes) for name in node.output}
        rounded = {name for name in plan.constants if source.constants[name].stored_as.rounds}
        for node in nested(nodes):
            in_float = node.name in plan.activations or not rounded.isdisjoint(source.operands(node))
            if form := source.forms.get(node.name):
                self._recode(node, form)
            elif node.op_type in _WITH_A_BIAS and not in_float:
                self._rescale_bias(node)
        self.file = replace(file, nodes=nodes, tensors=self._tensors)

    def _recode(self, node: Node, form: FloatForm) -> None:
        if data_places(node):
            for at, each in enumerate(form.operands):
                if node.output[0] in self._new and each.coding and each.name in self._source.constants:
                    grid, code = self._new[node.output[0]], self._source.recoder.code(node.output[0], each.coding)
                    codes = np.rint(self._source.constants[each.name].values() / grid.scale) + grid.zero_point
                    _set(node, at, self._store(each.name, np.clip(codes, grid.low, grid.high), code))
            return
        ratio = self._ratio(node.input[0])
        for name, coding in (*(each[:2] for each in form.operands), (node.output[0], form.result)):
            if coding and name in self._new:
                for at, parameter in zip(coding.places, self._named(name, coding), strict=True):
                    _set(node, at, parameter)
                if node.op_type == "QuantizeLinear":  # ONNX Runtime changes a zero point's type, and forgets this.
                    for one in [each for each in node.attribute if each.name == "output_dtype"]:
                        node.attribute.remove(one)
        for each in form.operands:
            if each.bias_step and ratio != 1:
                name = each.name.removesuffix(f"#{node.name}")
                self._divide_codes(node, list(node.input).index(name), ratio)

    def _named(self, name: str, coding: Coding) -> tuple[str, str]:
        """The new scale and zero point of a tensor."""
        grid, code = self._new[name], self._source.recoder.code(name, coding)
        if (grid, code) not in self._parameters:
            scale = self._store(f"{name}#scale", np.array(grid.scale), self._source.types[coding.scale])
            zero = fresh(f"{name}#zero_point", self._taken)
            is_packed = NARROW_TYPES[code].bits < 8
            number = grid.zero_point % (1 << NARROW_TYPES[code].bits) if is_packed else grid.zero_point
            self._tensors[zero] = Tensor(data_type=code, int32_data=[number])
            self._parameters[grid, code] = scale, zero
        return self._parameters[grid, code]

    def _rescale_bias(self, kernel: Node) -> None:
        """Requantize a kernel's bias for its input's new scale.

        An integer kernel adds the bias's codes to its sums, so the bias's scale must be the input's times the weights'.
        """
        source, decoder = self._source, self._writers.get(operand(kernel, 2))
        ratio = self._ratio(_codes_behind(source, kernel.input[0]))
        if ratio == 1 or not decoder or decoder.op_type != "DequantizeLinear":
            return
        codes, scale = (source.stored.get(name) for name in decoder.input[:2])
        if codes and scale and codes.code == Tensor.INT32:
            self._divide_codes(decoder, 0, ratio)
            decoder.input[1] = self._store(decoder.input[1], scale.values() * ratio, scale.code)

    def _divide_codes(self, node: Node, at: int, ratio: float) -> None:
        name = node.input[at]
        codes = np.rint(self._source.stored[name].values() / np.float64(ratio))
        if np.abs(codes).max() > np.iinfo(np.int32).max:
            raise ValueError(f"the bias {name} does not fit into 32 bits with so narrow a range for its input")
        readers = sum(name in each.input for each in self._source.file.all_nodes)
        if readers == 1 and name in self._tensors:
            self._tensors[name] = make_tensor(codes.astype(np.int32))
        else:
            node.input[at] = self._store(name, codes, Tensor.INT32)

    def _ratio(self, name: str) -> float:
        return self._new[name].scale / self._old[name].scale if name in self._new else 1.0

    def _store(self, name: str, values: Array, code: int) -> str:
        self._tensors[name := fresh(name, self._taken)] = make_tensor(np.asarray(values, ELEMENT_TYPES[code]))
        return name


def _set(node: Node, at: int, name: str) -> None:
    node.input.extend([""] * (at + 1 - len(node.input)))
    node.input[at] = name


def _codes_behind(source: Quantization, name: str) -> str:
    """The quantized tensor that this one is dequantized from, perhaps before it was moved about."""
    while name not in source.coded and (node := source.writers.get(name)):
        if node.op_type != "DequantizeLinear" and not data_places(node):
            break
        name = node.input[0]
    return name


def _new_grids(
    source: Quantization, asked: Mapping[str, QuantizationGrid], old: Mapping[str, QuantizationGrid]
) -> dict[str, QuantizationGrid]:
    """The new grid of each quantized tensor.

    Tensors whose codes a move passes on share one range, and so do the two sides of a move if they did before.
    """
    own = {_codes_behind(source, name): grid for name, grid in asked.items()}
    neighbours: dict[str, list[str]] = {name: [] for name in source.coded}
    for node in (each for each in source.nodes if each.name in source.forms and data_places(each)):
        names = [name for name in (*node.input, *node.output) if name in source.coded]
        for name in names:
            neighbours[name] += names
    fixed, found, seen = _fixed(source, old), dict[str, QuantizationGrid](), set[str]()
    for node in source.nodes:
        if (name := node.output[0]) not in source.coded or name in seen:
            continue
        seen.update(group := _connected(name, neighbours))
        grids = [own[each] for each in group if each in own]
        if not grids and node.op_type == "QuantizeLinear" and (mover := source.writers.get(node.input[0])):
            before = _codes_behind(source, node.input[0])
            if before in found and old[before] == old.get(name) and mover.op_type != "Concat":
                grids = [found[before]]
        if grids and fixed.isdisjoint(group):
            found |= dict.fromkeys(group, _holding(grids))
    return found


def _connected(start: str, neighbours: Mapping[str, list[str]]) -> set[str]:
    found, pending = set[str](), [start]
    while pending:
        if (name := pending.pop()) not in found:
            found.add(name)
            pending += neighbours[name]
    return found


def _holding(grids: list[QuantizationGrid]) -> QuantizationGrid:
    if len(set(grids)) == 1:
        return grids[0]
    low, high, first = min(each.span[0] for each in grids), max(each.span[1] for each in grids), grids[0]
    scale = (high - low) / (first.high - first.low)
    return replace(first, scale=scale, zero_point=first.low + round(-low / scale))


def _fixed(source: Quantization, grids: Collection[str]) -> set[str]:
    """The codes whose meaning something else relies on: the model's user, or a node that names no scale for them."""
    file = source.file
    found = {
        *file.inputs,
        *file.outputs,
        *(value.name for body in file.bodies for value in (*body.input, *body.output)),
    }
    found |= {name for name in source.coded if name not in grids}
    for node in source.nodes:
        form = source.forms.get(node.name)
        if node.name in source.unknown or (form and form.result and form.result.accumulator):
            found.update(node.input, node.output)
        for name, coding, *_ in form.operands if form else ():
            if coding and name in source.coded and not source.is_same(coding, source.coded[name]):
                found.add(name)
    return found
