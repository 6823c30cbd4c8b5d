"""An ONNX model's operators and constants in the common vocabulary."""

import math
import re
from collections.abc import Callable
from typing import Any

from paritop.backends.onnxruntime.reading.nodes import Node, bodies, nested, operand, settings, values_among
from paritop.backends.onnxruntime.rounding.quantization import Quantization
from paritop.backends.onnxruntime.rounding.stored import Stored, readable
from paritop.backends.onnxruntime.weights import kernel_name
from paritop.backends.shared.operator_families import (
    COMPARISONS,
    activation,
    clipping,
    family_of,
    is_recurrence,
    kind_of,
)
from paritop.core.graph import MOST_THRESHOLDS, SMALL_CONSTANT, Constant, Graph, NumberType, Op, OpFamily, coarsest
from paritop.core.graph_walk import ordered
from paritop.core.origin import CodeOrigin, code_origin
from paritop.core.tensors import Array

_SAME_SIZE = ("Cast", "DequantizeLinear", "Identity", "QuantizeLinear", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
_WEIGHTED = (OpFamily.CONV, OpFamily.DENSE, OpFamily.RECURRENT, OpFamily.LOOKUP)
_DEFAULTS: dict[str, dict[str, Any]] = {
    "ArgMax": {"axis": 0}, "ArgMin": {"axis": 0}, "AveragePool": {"count_include_pad": 0}, "Elu": {"alpha": 1.0},
    "BatchNormalization": {"epsilon": 1e-5}, "Flatten": {"axis": 1}, "Gather": {"axis": 0}, "Split": {"axis": 0},
    "GroupNormalization": {"epsilon": 1e-5}, "HardSigmoid": {"alpha": 0.2, "beta": 0.5}, "TopK": {"axis": -1},
    "InstanceNormalization": {"epsilon": 1e-5}, "LayerNormalization": {"epsilon": 1e-5, "axis": -1},
    "LeakyRelu": {"alpha": 0.01}, "LpNormalization": {"axis": -1}, "RMSNormalization": {"epsilon": 1e-5, "axis": -1},
}  # fmt: skip
_PADDINGS = {"SAME_UPPER": "same", "SAME_LOWER": "same_lower", "VALID": "valid"}


def read_graph(source: Quantization, evaluate: Callable[[str], Array] | None = None) -> Graph:
    """Read a model's `Graph`. Without `evaluate`, as for a description, it has no origins and no computed constants."""
    return _GraphReader(source, evaluate).graph()


class _GraphReader:
    def __init__(self, source: Quantization, evaluate: Callable[[str], Array] | None) -> None:
        self._source, self._file, self._evaluate = source, source.file, evaluate
        self._operands = {node.name: tuple(source.operands(node)) for node in source.nodes}
        self._ops: dict[str, Op] = {}
        self._carriers = {*self._file.inputs, *(value.name for body in self._file.bodies for value in body.input)}
        """The tensors that depend on the values of an input, and not only on its shape."""

    def graph(self) -> Graph:
        source, nodes = self._source, self._without_parameters()
        kept = {node.name for node in nodes}
        for node in nodes:
            self._operands[node.name] += self._captures(node, kept)
        read = {*self._file.outputs, *(name for node in nodes for name in self._operands[node.name])}
        top = {node.name for node in self._file.nodes}
        for node in nodes:
            self._ops[node.name] = self._op(node, read, node.name in top)
        compared = {name for op in self._ops.values() if op.kind in COMPARISONS for name in op.operands}
        return Graph(
            ops=tuple(op for name, op in self._ops.items() if name in top),
            bodies=tuple(op for name, op in self._ops.items() if name not in top),
            constants={
                name: _constant(each, name in compared) for name, each in source.constants.items() if name in read
            },
            grids=source.grids(),
            has_float_copy=True,
            resumes=True,
        )

    def _without_parameters(self) -> list[Node]:
        """The nodes, apart from those that only work out a scale or a zero point."""
        nodes, forms = self._source.nodes, self._source.forms.values()
        codings = (each for form in forms for each in (form.result, *(one.coding for one in form.operands)) if each)
        parameters = {name for each in codings for name in (each.scale, each.zero)} - {"", *self._source.stored}
        if not parameters:
            return nodes
        sources = {name: self._operands[node.name] for node in nodes for name in node.output}
        ends = [*self._file.outputs, *(value.name for body in self._file.bodies for value in body.output)]
        needed, helping = (set(ordered(roots, lambda name: sources.get(name, ()))) for roots in (ends, parameters))
        return [node for node in nodes if helping.isdisjoint(node.output) or not needed.isdisjoint(node.output)]

    def _captures(self, node: Node, kept: set[str]) -> tuple[str, ...]:
        found: list[str] = []
        for body in bodies(node):
            inner = [one for one in body.node if one.name in kept]
            own = {"", *(value.name for value in body.input), *(name for one in inner for name in one.output)}
            read = [*(name for one in inner for name in self._operands[one.name]), *(end.name for end in body.output)]
            found += [name for name in read if name not in own]
        return tuple(dict.fromkeys(found))

    def _op(self, node: Node, read: set[str], is_at_top: bool) -> Op:
        source, operands, form = self._source, self._operands[node.name], self._source.forms.get(node.name)
        inputs, outputs = values_among(node.op_type, operands), [name for name in node.output if name]
        if node.op_type == "DynamicQuantizeLinear":
            outputs[1:] = [name for name in outputs[1:] if name in read]
        family = self._family(node, operands)
        if carries := family is OpFamily.RANDOM or not self._carriers.isdisjoint(inputs):
            self._carriers.update(outputs)
        plain = source.float_node(node) if form and family is not OpFamily.CAST else node
        may_compute = carries and is_at_top
        kernel = self._shape(kernel_name(plain, self._file.is_constant), may_compute) if family in _WEIGHTED else ()
        table = source.constants.get(operands[0]) if family is OpFamily.LOOKUP and plain.op_type == "Gather" else None
        arithmetic, quantizes_input = self._arithmetic(node, family)
        return Op(
            name=node.name,
            type=node.op_type,
            kind=form.kind or kind_of(form.type) if form else kind_of(node.op_type),
            family=family,
            operands=operands,
            inputs=tuple(inputs),
            outputs=tuple(outputs),
            attributes=_attributes(
                plain, settings(node), family, self._file.opset, kernel, lambda name: self._value(name, may_compute)
            ),
            weights=math.prod(kernel) if kernel else 0,
            ids=(operands[1], table.shape[settings(plain).get("axis", 0)]) if table else None,
            condition=operands[0] if node.op_type == "If" and is_at_top else "",
            arithmetic=arithmetic,
            quantizes_input=quantizes_input,
            origin=_origin(node) if self._evaluate else None,
        )

    def _family(self, node: Node, operands: tuple[str, ...]) -> OpFamily:
        kind = form.type if (form := self._source.forms.get(node.name)) else node.op_type
        if kind in ("Max", "Mean", "Min", "Sum"):
            return OpFamily.ARITHMETIC
        if kind == "Gather" and operands[0] not in self._carriers:
            is_lookup = operands[0] in self._source.constants or operands[1] in self._carriers
            return OpFamily.LOOKUP if is_lookup else OpFamily.MOVE
        if kind == "Dropout" and (training := self._value(operand(node, 2), False)) is not None and training.all():
            return OpFamily.RANDOM
        if kind in ("Loop", "Scan") and is_recurrence([one.op_type for one in nested([node])]):
            return OpFamily.RECURRENT
        return family_of(kind)

    def _arithmetic(self, node: Node, family: OpFamily) -> tuple[NumberType, bool]:
        """A node's `Op.arithmetic` and `Op.quantizes_input`. A branch or a loop rounds as its bodies do."""
        own, is_dynamic = self._source.arithmetic(node, family)
        inner = [self._ops[one.name] for body in bodies(node) for one in body.node if one.name in self._ops]
        if not inner:
            return own, is_dynamic
        found = coarsest([own, *(op.arithmetic for op in inner)])
        return found, found is not coarsest([own, *(op.arithmetic for op in inner if not op.quantizes_input)])

    def _shape(self, constant: str, may_compute: bool) -> tuple[int, ...]:
        """A constant's shape. If it is a stored one that is only rearranged, it is the shape that is stored."""
        writers, name = self._file.writers, constant
        while name not in self._source.constants and name in writers and writers[name].op_type in _SAME_SIZE:
            name = writers[name].input[0]
        if name in self._source.constants:
            return self._source.constants[name].shape
        return () if (value := self._value(constant, may_compute)) is None else value.shape

    def _value(self, name: str, may_compute: bool) -> Array | None:
        if name in self._source.constants:
            return readable(self._source.constants[name])
        return self._evaluate(name) if self._evaluate and may_compute and self._file.is_constant(name) else None


def _constant(stored: Stored, is_compared: bool) -> Constant:
    values = readable(stored) if stored.size <= (MOST_THRESHOLDS if is_compared else SMALL_CONSTANT) else None
    if values is not None and values.dtype.kind == "b":
        values = values.astype(int)
    return Constant(stored.shape, stored.stored_as, () if values is None else tuple(values.real.ravel().tolist()))


def _origin(node: Node) -> CodeOrigin | None:
    """A node's place in the PyTorch code, if PyTorch's default exporter recorded it.

    That records the modules around a node as lists that end with the node itself.
    """
    recorded = {entry.key.removeprefix("pkg.torch.onnx."): entry.value for entry in node.metadata_props}
    paths, types = (
        re.findall(r"'([^']*)'", recorded.get(key, ""))[-2:-1] for key in ("name_scopes", "class_hierarchy")
    )
    if not paths and "stack_trace" not in recorded:
        return None
    return code_origin("".join(paths), "".join(types), recorded.get("stack_trace", ""))


def _attributes(
    node: Node,
    written: dict[str, Any],
    family: OpFamily,
    opset: int,
    kernel: tuple[int, ...],
    value_of: Callable[[str], Array | None],
) -> dict[str, Any]:
    """The `Op.attributes` of a node. `node` is the float operator, and `written` are the attributes in the file."""
    kind = node.op_type
    found = _DEFAULTS.get(kind, {}) | written | settings(node)

    def given(key: str, at: int) -> Any:
        """What older operator sets have as an attribute, and newer ones as an input."""
        value = value_of(operand(node, at))
        return found.pop(key, None) if value is None else value.ravel().tolist()

    if family in (OpFamily.CONV, OpFamily.POOL):
        size = found.pop("kernel_shape", list(kernel[2:]))
        pads = found.pop("pads", [0, 0] * len(size))
        found = {"kernel": size, "strides": [1] * len(size), "dilations": [1] * len(size)} | found
        found["padding"] = _PADDINGS.get(found.pop("auto_pad", ""), pads)
        if family is OpFamily.CONV:
            found["groups"] = found.pop("group", 1)
        elif "count_include_pad" in found:
            found["count_include_pad"] = bool(found["count_include_pad"])
    elif kind == "Clip":
        limits = [given("min", 1), given("max", 2)]
        found |= clipping(*(limit[0] if isinstance(limit, list) else limit for limit in limits))
    elif family is OpFamily.ACTIVATION:
        found |= activation(kind)
    elif family is OpFamily.SOFTMAX:
        found.setdefault("axis", -1 if opset >= 13 else 1)
    elif kind.startswith("Reduce") and (axes := given("axes", 1)):
        found["axis"] = [int(axis) for axis in axes]
    elif kind == "Slice" and max(steps := given("steps", 4) or [1]) > 1:
        found |= {"steps": steps, "axis": given("axes", 3) or list(range(len(steps)))}
    elif family is OpFamily.PAD:
        found["fill"] = found.pop("mode", "constant")
        if pads := given("pads", 1):
            found["padding"] = [int(pad) for pad in pads]
            if axes := given("axes", 3):
                found["axes"] = [int(axis) for axis in axes]
    elif family is OpFamily.RESIZE:
        modern = kind == "Resize" and opset >= 11
        coordinates = found.pop("coordinate_transformation_mode", "half_pixel" if modern else "asymmetric")
        rounding = found.pop("nearest_mode", "round_prefer_floor" if modern else "floor")
        found["mode"] = found.get("mode", "nearest").removeprefix("bi")
        found["coordinates"] = coordinates.removeprefix("pytorch_")
        if found["mode"] == "nearest":
            found["rounding"] = rounding
    if family is not OpFamily.ACTIVATION:
        found |= activation(found.pop("activation", ""))
    return found
