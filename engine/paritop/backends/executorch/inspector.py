"""Inspecting a .pte file, by running a copy whose plan returns inner tensors and takes others as inputs."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from executorch.exir import schema
from executorch.exir._serialize._program import serialize_pte_binary
from executorch.exir.tensor import get_scalar_type

from paritop.backends.executorch import model_file
from paritop.backends.executorch.plan_reader import PlanReader
from paritop.backends.shared.aten.inspector import AtenInspector
from paritop.backends.shared.aten.operators import attributes
from paritop.core.graph import OpFamily
from paritop.core.tensors import Array, Tensors

_ALIGNMENT = 64


class ExecuTorchInspector(AtenInspector):
    def __init__(self, path: Path, signature: str) -> None:
        self._path, self._file = path, model_file.read(path)
        self._plan = model_file.plans(self._file)[signature]
        self._reader = PlanReader(self._file, self._plan)
        if self._reader.branches:
            raise ValueError("it has branches or loops, so not all of its tensors are computed")
        self._indices = {name: index for index, name in self._reader.names.items()}
        self._last: dict[tuple[tuple[int, ...], ...], model_file.LoadedMethod] = {}
        super().__init__(self._reader.program)

    def _evaluate(self, given: Tensors, overrides: Tensors, names: list[str], operands: Tensors) -> Tensors:
        if not given:
            return {name: value for name in names if (value := self._constant(name)) is not None}
        inner, replaced = [name for name in names if name not in given], [n for n in overrides if n not in given]
        key = tuple(self._indices[name] for name in inner), tuple(self._indices[name] for name in replaced)
        if inner and (key not in self._last or self._program.stateful):
            self._last.clear()
            self._last[key] = self._load(*key)
        fed = [(given | overrides)[spec.name] for spec in self._program.inputs] + [overrides[n] for n in replaced]
        values = dict(zip(inner, self._last[key].run(fed), strict=True)) if inner else {}
        return values | {name: given[name] for name in names if name in given}

    def _constant(self, name: str) -> Array | None:
        """A kernel is often stored for one operator, and permuted for another by the plan itself."""
        if (writer := self._program.writers.get(name)) is None:
            return model_file.constant(self._file, self._plan.values[self._indices[name]].val)
        order, stored = attributes(writer, OpFamily.MOVE, self._program).get("perm"), self._constant(writer.inputs[0])
        return stored.transpose(order) if order and stored is not None else None

    def _load(self, returned: Sequence[int], replaced: Sequence[int]) -> model_file.LoadedMethod:
        plan = _PlanEditor(self._plan, self._reader).edited(returned, replaced)
        file = replace(self._file, program=replace(self._file.program, execution_plan=[plan]))
        data = bytes(serialize_pte_binary(file, extract_delegate_segments=True))
        return model_file.LoadedMethod(data, plan, self._path.with_suffix(".ptd"))


class _PlanEditor:
    """Tensors share memory once they have been read, so each one that is to last is moved to a buffer of its own."""

    def __init__(self, plan: Any, reader: PlanReader) -> None:
        self._plan, self._reader, self._values, self._size = plan, reader, list(plan.values), 0

    def edited(self, returned: Sequence[int], replaced: Sequence[int]) -> Any:
        plan, views = self._plan, self._reader.views
        for index in dict.fromkeys(views.get(each, each) for each in returned):
            if index not in self._reader.state:
                self._values[index] = self._in_own_memory(index)
        stand_ins = {}
        for index in replaced:
            stand_ins[index] = len(self._values)
            self._values.append(self._in_own_memory(index))
        for view, base in views.items():
            memory = self._values[stand_ins.get(base, base)].val.allocation_info
            self._values[view] = schema.EValue(replace(self._values[view].val, allocation_info=memory))
        written: set[int] = set()
        instructions = [self._reading(each, stand_ins, written) for each in plan.chains[0].instructions]
        inputs = [*plan.inputs, *stand_ins.values()]
        return replace(
            plan,
            values=self._values,
            inputs=inputs,
            outputs=list(returned),
            chains=[replace(plan.chains[0], inputs=inputs, outputs=list(returned), instructions=instructions)],
            non_const_buffer_sizes=[*plan.non_const_buffer_sizes, self._size or _ALIGNMENT],
        )

    def _in_own_memory(self, index: int) -> Any:
        tensor, start = self._plan.values[index].val, self._size
        self._size += (
            -(-math.prod(tensor.sizes) * get_scalar_type(tensor.scalar_type).itemsize // _ALIGNMENT) * _ALIGNMENT
        )
        memory = schema.AllocationDetails(len(self._plan.non_const_buffer_sizes), start % 2**32, start >> 32)
        return schema.EValue(replace(tensor, allocation_info=memory))

    def _reading(self, instruction: Any, stand_ins: dict[int, int], written: set[int]) -> Any:
        """The instruction, reading the stand-ins. The first one to name a tensor is the one that writes it."""
        step = instruction.instr_args
        if not isinstance(step, schema.KernelCall | schema.DelegateCall):
            return instruction
        readable = {at: new for at, new in stand_ins.items() if at in written or at in self._reader.views}
        args = [self._swapped(index, readable) for index in step.args]
        written.update(each for index in step.args for each in self._reader.tensors_of(index))
        return schema.Instruction(replace(step, args=args))

    def _swapped(self, index: int, stand_ins: dict[int, int]) -> int:
        held: Collection[int] = self._reader.tensors_of(index)
        if index in stand_ins or stand_ins.keys().isdisjoint(held):
            return stand_ins.get(index, index)
        tensors = self._plan.values[index].val
        self._values.append(schema.EValue(replace(tensors, items=[stand_ins.get(at, at) for at in tensors.items])))
        return len(self._values) - 1
