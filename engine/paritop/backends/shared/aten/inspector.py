"""Inspecting a graph of ATen operators, whichever runtime computes it."""

import math
from abc import abstractmethod
from dataclasses import replace
from functools import cached_property

import numpy as np

from paritop.backends.shared import kernel_layout
from paritop.backends.shared.aten import operators
from paritop.backends.shared.aten.model_info import grid_of
from paritop.backends.shared.aten.program import AtenCall, AtenProgram
from paritop.backends.shared.graph_walk import UniqueTensorNames, trimmed
from paritop.backends.shared.inspector import BaseInspector
from paritop.backends.shared.tensors import require_known
from paritop.core.graph import FloatType, Graph, Op, OpFamily, OpNumerics, coarsest
from paritop.core.tensors import Array, QuantizationGrid, Tensors

_FLOAT_TYPES = {"float32": FloatType.FP32, "float16": FloatType.FP16, "bfloat16": FloatType.BF16}
_OPAQUE = ("If", "While")


class AtenInspector(BaseInspector):
    takes_kernels = False

    def __init__(self, program: AtenProgram) -> None:
        self._program = program
        ports = [*((spec.name, spec.name) for spec in program.inputs), *((k, s.name) for k, s in program.outputs)]
        self._names = UniqueTensorNames(ports, [(name, name) for name in (*program.tensors, *program.writers)])
        self._integers: dict[str, QuantizationGrid] = {}
        """The tensors that hold a grid's integers, by the program's names."""
        for call in program.calls:
            if grid := grid_of(call):
                self._integers[call.inputs[0] if call.operator.startswith("de") else call.outputs[0]] = grid
        super().__init__(self._names.keys, self._names.aliases)

    @abstractmethod
    def _evaluate(self, given: Tensors, overrides: Tensors, names: list[str], operands: Tensors) -> Tensors:
        """By the program's own names. `operands` replace single arguments, and are named CALL:ARGUMENT."""

    @cached_property
    def _ops(self) -> dict[str, Op]:
        outlines = [*map(self._outline, self._program.calls), *self._names.copies()]
        ends = [spec.name for _, spec in self._program.outputs]
        return {op.name: op for op in trimmed(outlines, [spec.name for spec in self._program.inputs], ends)}

    def graph(self) -> Graph:
        ops = tuple(op if op.name in self._aliases else self._detailed(op) for op in self._ops.values())
        grids = self._integers | {call.outputs[0]: grid for call in self._program.calls if (grid := grid_of(call))}
        weighted = (op.name for op in ops if op.weights and op.family is not OpFamily.LOOKUP)
        return Graph(
            ops=ops,
            grids={self._names.of[name]: grid for name, grid in grids.items()},
            takes_kernels=tuple(weighted) if self.takes_kernels else (),
        )

    def _outline(self, call: AtenCall) -> Op:
        return Op(
            name=call.name,
            type=call.delegate or call.operator,
            family=operators.family(call, self._program),
            inputs=tuple(self._names.of.get(name, name) for name in operators.values_read(call)),
            outputs=tuple(self._names.of[name] for name in call.outputs),
            origin=call.origin,
            delegate=call.delegate,
        )

    def _call(self, op: Op) -> AtenCall:
        return self._program.writers[self._names.keys[op.outputs[0]]]

    def _detailed(self, op: Op) -> Op:
        call = self._call(op)
        kernel = call.tensor(operators.kernel_argument(call, self._program))
        size = math.prod(each if isinstance(each, int) else 0 for each in self._program.shape(kernel)) if kernel else 0
        attributes = operators.attributes(call, op.family, self._program)
        return replace(op, attributes=attributes, weights=size, numerics=self._numerics(call, op.family))

    def _numerics(self, call: AtenCall, group: OpFamily) -> OpNumerics:
        program, constants, is_opaque = self._program, list[str](), operators.common_name(call) in _OPAQUE
        for name in (each for each in call.inputs if operators.is_stored(each, program)):
            constants.append(name)
            while writer := program.writers.get(constants[-1]):
                is_opaque |= "quantize" in writer.target
                constants.append(writer.inputs[0])

        def coarsest_of(tensors: list[str]) -> FloatType:
            types = (program.tensors[name].dtype for name in tensors if name in program.tensors)
            return coarsest(_FLOAT_TYPES.get(each, FloatType.FP32) for each in types)

        if call.delegate:
            inner = _FLOAT_TYPES.get(call.inner_type)
            return OpNumerics(arithmetic=inner, constants=inner or FloatType.FP32)
        is_opaque |= "quantize" in call.target and not grid_of(call)
        ports = [*call.outputs, *(() if group is OpFamily.CAST else call.inputs)]
        return OpNumerics(arithmetic=None if is_opaque else coarsest_of(ports), constants=coarsest_of(constants))

    def _weights(self, op: str) -> dict[str, Array | None]:
        require_known([op], self._ops, "operator")
        call, group = self._call(self._ops[op]), self._ops[op].family
        key = operators.kernel_argument(call, self._program)
        wanted = {"kernel": key, "bias": "self" if call.operator == "addmm" else "bias"}
        if group is OpFamily.NORM:
            wanted = {"variance": "running_var", "offset": "bias"}
        names = {role: call.tensor(each) for role, each in wanted.items()}
        if call.operator == "lstm":  # Its gates are in the canonical order.
            names = {"kernel": call.arguments["params"][0]["tensor"]}
        names = {role: name for role, name in names.items() if operators.is_stored(name, self._program)}
        values = self._evaluate({}, {}, list(names.values()), {}) if names else {}
        found: dict[str, Array | None] = {role: values.get(name) for role, name in names.items()}
        if key and (kernel := found["kernel"]) is not None:
            found["kernel"] = _canonical(kernel, call, key)
        return found

    def _compute(self, inputs: Tensors, overrides: Tensors, names: list[str]) -> Tensors:
        keys, operands = self._names.keys, {}
        for op, kernel in self._kernels.items():
            call = self._call(self._ops[op])
            key = operators.kernel_argument(call, self._program)
            shape = np.asarray(self._program.shape(call.tensor(key))).tolist()
            stored = kernel_layout.to_stored(kernel, shape, lambda each, c=call, k=key: _canonical(each, c, k))  # type: ignore[misc]
            operands[f"{call.name}:{key}"] = stored
        fed = {keys[name]: self._stored(keys[name], value) for name, value in overrides.items()}
        values = self._evaluate(inputs, fed, [keys[name] for name in names], operands)
        return {name: self._real(keys[name], values[keys[name]]) for name in names if keys[name] in values}

    def _stored(self, tensor: str, real: Array) -> Array:
        grid = self._integers.get(tensor)
        return np.clip(np.rint(real / grid.scale) + grid.zero_point, grid.low, grid.high) if grid else real

    def _real(self, tensor: str, stored: Array) -> Array:
        grid = self._integers.get(tensor)
        return (stored.astype(np.float32) - grid.zero_point) * np.float32(grid.scale) if grid else stored


def _canonical(kernel: Array, call: AtenCall, argument: str) -> Array:
    if "transpose" in call.operator or call.arguments.get("transposed"):
        return kernel_layout.from_transposed(kernel, call.arguments["groups"])
    return kernel if argument == "weight" else kernel_layout.from_matrix(kernel, out_first=argument == "self")
