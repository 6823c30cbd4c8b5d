"""The plan of a float copy: the file's own, with wider tensors and with plain arithmetic in place of its quantizers."""

from dataclasses import replace
from typing import Any

import numpy as np
from executorch.exir import schema

from paritop.backends.executorch import model_file
from paritop.backends.executorch.plan_reader import PlanReader
from paritop.backends.shared.aten.float_copy import AtenEdits, Step
from paritop.backends.shared.aten.graph_reader import AtenGraphReader
from paritop.backends.shared.aten.program import AtenCall
from paritop.core.tensors import Array

_TYPES = {"float32": schema.ScalarType.FLOAT, "float64": schema.ScalarType.DOUBLE}
_HALVES = (schema.ScalarType.HALF, schema.ScalarType.BFLOAT16)


class FloatPlanWriter:
    """Writes a float copy's plan. Each tensor keeps its index, and those that shared memory still do."""

    def __init__(self, plan: PlanReader, reader: AtenGraphReader, edits: AtenEdits) -> None:
        self._reader, self._edits, self._decoders = plan, edits, reader.rounding.constants.decoders
        self._values, self._operators = list(plan.plan.values), list(plan.plan.operators)
        self._constants = list(plan.file.program.constant_buffer) or [schema.Buffer(b"")]
        self._first_values = list(plan.file.mutable_data or [schema.Buffer(b"")])
        self._instructions: list[Any] = []
        self._scratch_used = self._scratch_size = 0

    def written(self) -> tuple[Any, Any]:
        """The file, and the plan to put in it."""
        file, plan, edits = self._reader.file, self._reader.plan, self._edits
        stretch = 8 if "float64" in edits.dtypes.values() else 2 if edits.dtypes else 1
        for index, name in self._reader.names.items():
            tensor = plan.values[index].val
            tensor = replace(tensor, scalar_type=_TYPES.get(edits.dtypes.get(name, ""), tensor.scalar_type))
            if place := tensor.allocation_info:
                tensor = model_file.placed(tensor, place.memory_id, place.memory_offset * stretch)
            if name in edits.constants:
                tensor = self._holding(tensor, edits.constants[name], is_state=index in self._reader.state)
            self._values[index] = schema.EValue(tensor)
        for position, instruction in enumerate(plan.chains[0].instructions):
            self._scratch_used = 0
            if position in self._reader.places:
                self._call(instruction.instr_args, *self._reader.places[position])
            else:
                self._instructions.append(instruction)
        plan = replace(
            plan,
            values=self._values,
            operators=self._operators,
            chains=[replace(plan.chains[0], instructions=self._instructions)],
            non_const_buffer_sizes=[*(size * stretch for size in plan.non_const_buffer_sizes), self._scratch_size or 1],
        )
        program = replace(file.program, constant_buffer=self._constants)
        return replace(file, program=program, mutable_data=self._first_values), plan

    def _holding(self, tensor: Any, values: Array, is_state: bool = False) -> Any:
        buffers = self._first_values if is_state else self._constants
        data = np.asarray(values, model_file.dtype_name(tensor)).transpose(tensor.dim_order).tobytes()
        buffers.append(schema.Buffer(data))
        place = tensor.allocation_info if is_state else None
        return replace(tensor, data_buffer_idx=len(buffers) - 1, allocation_info=place, extra_tensor_info=None)

    def _call(self, step: Any, call: AtenCall, keys: list[str]) -> None:
        inputs, outputs = ([self._reader.indices[name] for name in each] for each in (call.inputs, call.outputs))
        if call.name in self._edits.replaced:
            self._convert(inputs[0], self._edits.replaced[call.name], inputs, outputs[0])
        elif call.name in self._edits.kept:
            self._keep(step, call, inputs, outputs)
        elif call.outputs[0] not in self._decoders:
            args = list(step.args)
            for at, key in enumerate(keys):
                if (number := self._edits.numbers.get(f"{call.name}:{key}")) is not None:
                    args[at] = self._add(
                        schema.DoubleList(number) if isinstance(number, list) else schema.Double(number)
                    )
                elif key == "dtype" and call.arguments.get(key) in _HALVES:
                    args[at] = self._add(schema.Int(int(schema.ScalarType.FLOAT)))
            self._instructions.append(schema.Instruction(replace(step, args=args)))

    def _keep(self, step: Any, call: AtenCall, inputs: list[int], outputs: list[int]) -> None:
        """Keep an instruction in the file's own types, by having it read and write stand-ins."""
        widened = (at for at in dict.fromkeys(inputs + outputs) if self._reader.names[at] in self._edits.dtypes)
        narrow = {at: self._scratch(self._reader.plan.values[at].val) for at in widened}
        for index, steps in zip(inputs, self._edits.kept[call.name], strict=True):
            if steps is not None:
                self._convert(index, steps, inputs, narrow[index])
        args = [model_file.swapped(self._values, index, narrow) for index in step.args]
        self._instructions.append(schema.Instruction(replace(step, args=args)))
        for index in (each for each in outputs if each in narrow):
            self._cast(narrow[index], index)

    def _convert(self, source: int, steps: list[Step], inputs: list[int], result: int) -> None:
        """Add the instructions that apply `steps` in float64.

        They run in the usual order of axes, since a kernel's operands must all have the same.
        """
        tensor = self._values[source].val
        like = replace(tensor, scalar_type=schema.ScalarType.DOUBLE, dim_order=sorted(tensor.dim_order))
        current, spare = self._scratch(like), self._scratch(like)
        self._cast(source, current)
        for name, other in steps:
            args = [] if other is None else [inputs[other] if isinstance(other, int) else self._number(other, like)]
            alpha = [self._add(schema.Int(1))] if name in ("add", "sub") else []
            self._kernel(f"aten::{name}", [current, *args, *alpha], spare)
            current, spare = spare, current
        self._cast(current, result)

    def _cast(self, source: int, result: int) -> None:
        order = schema.IntList([self._add(schema.Int(axis)) for axis in self._values[result].val.dim_order])
        self._kernel(
            "dim_order_ops::_to_dim_order_copy", [source, self._add(schema.Bool(False)), self._add(order)], result
        )

    def _kernel(self, name: str, args: list[int], result: int) -> None:
        if (operator := schema.Operator(name, "out")) not in self._operators:
            self._operators.append(operator)
        self._instructions.append(
            schema.Instruction(schema.KernelCall(self._operators.index(operator), [*args, result, result]))
        )

    def _number(self, given: Any, like: Any) -> int:
        values = np.asarray(given)
        tensor = replace(
            like,
            sizes=list(values.shape),
            dim_order=list(range(values.ndim)),
            shape_dynamism=schema.TensorShapeDynamism.STATIC,
        )
        return self._add(self._holding(tensor, values))

    def _scratch(self, like: Any) -> int:
        """Add a temporary tensor, which lasts as long as one instruction of the file."""
        start = self._scratch_used
        self._scratch_used += model_file.byte_size(like)
        self._scratch_size = max(self._scratch_size, self._scratch_used)
        tensor = replace(like, data_buffer_idx=0, extra_tensor_info=None)
        return self._add(model_file.placed(tensor, len(self._reader.plan.non_const_buffer_sizes), start))

    def _add(self, value: Any) -> int:
        self._values.append(schema.EValue(value))
        return len(self._values) - 1
