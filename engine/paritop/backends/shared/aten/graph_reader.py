"""A graph of ATen operators as a `Graph`."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from paritop.backends.shared.aten import operators
from paritop.backends.shared.aten.program import AtenCall, AtenProgram, DelegateTypes, tensors_in
from paritop.backends.shared.aten.rounding import AtenRounding
from paritop.backends.shared.interface.precision import precision_of
from paritop.backends.shared.interface.signature import signature_of
from paritop.backends.shared.operator_families import kind_of
from paritop.backends.shared.unique_names import UniqueTensorNames, uniquely_named
from paritop.core.graph import SMALL_CONSTANT, Constant, Graph, NumberType, Op, OpFamily
from paritop.core.model import Precision
from paritop.core.signature import Signature
from paritop.core.tensors import Array, QuantizationGrid, Tensors


class AtenGraphReader:
    """Builds the `Graph` of an ATen program. `read` returns a tensor that the file stores."""

    def __init__(self, program: AtenProgram, read: Callable[[str], Array]) -> None:
        self.program, self.rounding = program, AtenRounding(program, read)
        ports = [*((spec.name, spec.name) for spec in program.inputs), *((k, s.name) for k, s in program.outputs)]
        inner = (*program.tensors, *program.writers, *(name for call in program.all_calls for name in call.inputs))
        self.names = UniqueTensorNames(ports, [(name, name) for name in inner])
        self.numbers: Tensors = {}
        """The arguments that act as constants. Each is named CALL:ARGUMENT."""
        self.graph = self._graph()

    def signature(self, name: str) -> Signature:
        return signature_of(self.graph, name, self.program.inputs, [spec for _, spec in self.program.outputs])

    def precision(self) -> Precision:
        """The program's precision.

        A delegate counts as one operator with one weight, and as float32 if it is opaque.
        """
        ops, constants = [], dict(self.graph.constants)
        for op in self.graph.ops:
            if op.delegate:
                inner = self.call(op).inner_types or DelegateTypes(NumberType.FP32)
                constants[weight := f"{op.name}:weight"] = Constant((), inner.weights)
            ops.append(
                replace(op, operands=(*op.operands, weight), arithmetic=inner.activations) if op.delegate else op
            )
        in_place = (call for call in self.program.calls if call.target.split(".")[1].endswith("_"))
        ends = [*(spec.name for _, spec in self.program.outputs), *(self.names.of[c.outputs[0]] for c in in_place)]
        return precision_of(replace(self.graph, ops=tuple(ops), constants=constants), ends)

    def call(self, op: Op) -> AtenCall:
        return self.program.writers[self.names.keys[op.outputs[0]]]

    def _graph(self) -> Graph:
        named, constants = self.names.of, self.rounding.constants
        in_bodies = {call.name for call in self.program.bodies}
        ops = [*(self._op(call) for call in self.rounding.calls if call.name not in in_bodies), *self.names.copies()]
        bodies = [self._op(call) for call in self.rounding.calls if call.name in in_bodies]
        state = tuple((named[stored], named[buffer]) for stored, buffer in self.program.state if stored in named)
        read = {name for op in (*ops, *bodies) for name in op.operands}
        read.update(*state, (spec.name for _, spec in self.program.outputs))
        return Graph(
            ops=uniquely_named(ops),
            bodies=tuple(bodies),
            constants={named[name]: constants.described(name) for name in constants.types if named[name] in read}
            | {name: _number(values) for name, values in self.numbers.items()},
            grids=self._grids(),
            state=state,
            has_float_copy=True,
        )

    def _grids(self) -> dict[str, QuantizationGrid]:
        rounding = self.rounding
        written = {call.outputs[0]: found for call in rounding.calls if (found := rounding.quantizers.get(call.name))}
        grids = {name: rounding.grid(found, name) for name, found in (rounding.integers | written).items()}
        return {self.names.of[name]: grid for name, grid in grids.items() if grid}

    def _op(self, call: AtenCall) -> Op:
        program, rounding, named = self.program, self.rounding, self.names.of
        quantizer, read = rounding.quantizers.get(call.name), operators.values_read(call)
        group = OpFamily.CAST if quantizer else operators.family(call, program, rounding.fixed)
        if quantizer:
            read = [call.inputs[0], *(name for name in quantizer.tensors if not rounding.constants.is_fixed(name))]
        operands = tuple(named[name] for name in read) if quantizer else self._operands(call, group)
        shapes_only = {named[name] for name in call.inputs if name not in read}
        kernel = call.tensor(operators.kernel_argument(call, group, rounding.fixed))
        ids = operators.lookup_ids(call, program) if group is OpFamily.LOOKUP else None
        kind = quantizer.kind if quantizer else kind_of(call.delegate or operators.common_name(call))
        rounded = quantizer or next((rounding.integers[name] for name in read if name in rounding.integers), None)
        inner = call.inner_types
        return Op(
            name=call.name,
            type=call.delegate or call.operator,
            kind=kind,
            family=group,
            operands=operands,
            inputs=tuple(name for name in operands if name and name not in shapes_only)
            if read or not call.inputs
            else (),
            outputs=tuple(named[name] for name in call.outputs),
            attributes=operators.attributes(call, group, program),
            weights=math.prod(each if isinstance(each, int) else 0 for each in program.shape(kernel)) if kernel else 0,
            ids=ids and (named[ids[0]], ids[1]),
            condition=operands[0] if kind == "if" and "." not in call.name else "",
            arithmetic=rounding.arithmetic(call),
            quantizes_input=inner.quantizes_input and inner.activations is not NumberType.INT8
            if inner
            else bool(rounded and rounding.is_dynamic(rounded)),
            origin=call.origin,
            delegate=call.delegate,
        )

    def _operands(self, call: AtenCall, group: OpFamily) -> tuple[str, ...]:
        numbers, found = operators.number_operands(call, group, self.program), list[str]()
        for key, value in call.arguments.items():
            found += [""] if value is None else [self.names.of[name] for name in tensors_in(value)]
            if key in numbers:
                found.append(f"{call.name}:{key}")
                self.numbers[found[-1]] = np.asarray(numbers[key])
        while found and not found[-1]:
            found.pop()
        return tuple(found)


def _number(values: Array) -> Constant:
    kind = NumberType.FP32 if values.dtype.kind == "f" else NumberType.WHOLE
    return Constant(values.shape, kind, tuple(values.ravel().tolist()) if values.size <= SMALL_CONSTANT else ())
