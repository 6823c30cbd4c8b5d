"""Inspecting a .pte file, by running a copy whose plan returns inner tensors and takes others as inputs."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from cachetools import LRUCache
from executorch.exir import schema
from executorch.exir._serialize._program import serialize_pte_binary

from paritop.backends.executorch import model_file
from paritop.backends.executorch.float_plan import FloatPlanWriter
from paritop.backends.executorch.plan_reader import PlanReader
from paritop.backends.shared.aten.float_copy import AtenEdits
from paritop.backends.shared.aten.graph_reader import AtenGraphReader
from paritop.backends.shared.aten.inspector import AtenInspector
from paritop.core.tensors import Tensors


class ExecuTorchInspector(AtenInspector):
    def __init__(self, path: Path, plan: PlanReader, reader: AtenGraphReader, edits: AtenEdits | None = None) -> None:
        self._path, self._plan_reader = path, plan
        self._file, self._plan = FloatPlanWriter(plan, reader, edits).written() if edits else (plan.file, plan.plan)
        self._loaded: LRUCache[tuple[tuple[int, ...], ...], model_file.LoadedMethod] = LRUCache(2)
        super().__init__(reader, edits)

    def _edited(self, edits: AtenEdits) -> "ExecuTorchInspector":
        return ExecuTorchInspector(self._path, self._plan_reader, self._reader, edits)

    def _evaluate(self, inputs: Tensors, overrides: Tensors, names: list[str]) -> Tensors:
        indices = self._plan_reader.indices
        if not inputs and self._rounding.fixed.issuperset(names):  # A plan runs whole, so it needs some.
            inputs = {
                spec.name: np.zeros(self._plan.values[indices[spec.name]].val.sizes) for spec in self._program.inputs
            }
        inner, replaced = [name for name in names if name not in inputs], [n for n in overrides if n not in inputs]
        key = tuple(indices[name] for name in inner), tuple(indices[name] for name in replaced)
        if inner and (key not in self._loaded or self._program.stateful):
            self._loaded[key] = self._load(*key)
        fed = [(inputs | overrides)[spec.name] for spec in self._program.inputs] + [overrides[n] for n in replaced]
        values = dict(zip(inner, self._loaded[key].run(fed), strict=True)) if inner else {}
        return values | {name: inputs[name] for name in names if name in inputs}

    def _load(self, returned: Sequence[int], replaced: Sequence[int]) -> model_file.LoadedMethod:
        plan = _PlanEditor(self._plan, self._plan_reader).edited(returned, replaced)
        file = replace(self._file, program=replace(self._file.program, execution_plan=[plan]))
        data = bytes(serialize_pte_binary(file, extract_delegate_segments=True))
        return model_file.LoadedMethod(data, plan, self._path.with_suffix(".ptd"))


class _PlanEditor:
    """Edits a plan. Tensors share memory once they have been read, so each that must last gets a buffer of its own."""

    def __init__(self, plan: Any, reader: PlanReader) -> None:
        self._plan, self._reader, self._values, self._size = plan, reader, list(plan.values), 0

    def edited(self, returned: Sequence[int], replaced: Sequence[int]) -> Any:
        plan, views = self._plan, self._reader.views
        stored = {at for at, each in enumerate(plan.values) if model_file.is_constant(each.val)} | self._reader.state
        for index in dict.fromkeys(map(self._holder, returned)):
            if index not in stored:
                self._values[index] = self._in_own_memory(index)
        stand_ins = {}
        for index in replaced:
            stand_ins[index] = len(self._values)
            self._values.append(self._in_own_memory(index))
        for view, base in views.items():
            held = self._values[stand_ins.get(base, base)].val
            self._values[view] = schema.EValue(
                replace(
                    self._values[view].val, allocation_info=held.allocation_info, data_buffer_idx=held.data_buffer_idx
                )
            )
        written = stored | views.keys()
        instructions = [self._reading(each, stand_ins, written) for each in plan.chains[0].instructions]
        inputs = [*plan.inputs, *stand_ins.values()]
        return replace(
            plan,
            values=self._values,
            inputs=inputs,
            outputs=list(returned),
            chains=[replace(plan.chains[0], inputs=inputs, outputs=list(returned), instructions=instructions)],
            non_const_buffer_sizes=[*plan.non_const_buffer_sizes, self._size or 1],
        )

    def _holder(self, index: int) -> int:
        """The tensor in whose memory this one lies. Where sizes are dynamic, a view is an instruction."""
        writer = self._reader.program.writers.get(self._reader.names[index])
        is_view = writer and writer.target in ("aten.view", "executorch_prim.et_view")
        return self._holder(self._reader.indices[writer.inputs[0]]) if writer and is_view else index

    def _in_own_memory(self, index: int) -> Any:
        tensor, start = self._plan.values[index].val, self._size
        self._size += model_file.byte_size(tensor)
        tensor = replace(tensor, data_buffer_idx=0, extra_tensor_info=None)
        return schema.EValue(model_file.placed(tensor, len(self._plan.non_const_buffer_sizes), start))

    def _reading(self, instruction: Any, stand_ins: dict[int, int], written: set[int]) -> Any:
        """The instruction, reading the stand-ins. The first one to name a tensor is the one that writes it."""
        step = instruction.instr_args
        if not isinstance(step, schema.KernelCall | schema.DelegateCall):
            return instruction
        readable = {at: new for at, new in stand_ins.items() if at in written}
        args = [model_file.swapped(self._values, index, readable) for index in step.args]
        written.update(each for index in step.args for each in model_file.tensors_of(self._values, index))
        return schema.Instruction(replace(step, args=args))
