"""One method of a .pte file as a graph of ATen operators. The file names nothing, so its tensors are numbered."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from executorch.exir import schema

from paritop.backends.executorch import model_file, xnnpack
from paritop.backends.executorch.stored_tensors import PlanTensors
from paritop.backends.shared.aten.program import AtenCall, AtenProgram, AtenTensor
from paritop.core.graph import SMALL_CONSTANT
from paritop.core.tensors import Array, TensorSpec


class PlanReader:
    def __init__(self, path: Path, plan: Any) -> None:
        self.file, self.plan, self._stored = model_file.read(path), plan, PlanTensors(path)
        self._tensors = {at: each.val for at, each in enumerate(plan.values) if isinstance(each.val, schema.Tensor)}
        self._tensors_of = partial(model_file.tensors_of, plan.values)
        self._fed = [index for index in plan.inputs if index in self._tensors]
        self.names = {index: f"tensor_{index}" for index in self._tensors}
        self.names |= {index: f"input[{at}]" for at, index in enumerate(self._fed)}
        self.indices = {name: index for index, name in self.names.items()}
        self.places: dict[int, tuple[AtenCall, list[str]]] = {}
        """By an instruction's position: its call, and the names of its arguments."""
        self.views: dict[int, int] = {}
        """For each view, the tensor in whose memory it lies. A reshape is such a view, and no instruction."""
        self.state: set[int] = set()
        """The buffers that last from one run to the next."""
        self._state_writes: list[tuple[str, str]] = []
        self.branches = False
        self._known = {index for index, tensor in self._tensors.items() if model_file.is_constant(tensor)}
        self._owners: dict[tuple[int, int], int] = {}
        self._wrote(self._fed)
        self.program = self._read()

    def stored(self, name: str) -> Array:
        """A tensor's stored values. A view of a mutable buffer has that buffer's first value."""
        tensor = self._tensors[self.indices[name]]
        if tensor.allocation_info and not tensor.data_buffer_idx:
            for other in self._tensors.values():
                if other.allocation_info == tensor.allocation_info and other.data_buffer_idx:
                    return self._stored.array(replace(tensor, data_buffer_idx=other.data_buffer_idx))
        return self._stored.array(tensor, mapped=True)

    def _read(self) -> AtenProgram:
        calls = [call for at, each in enumerate(self.plan.chains[0].instructions) for call in self._calls(at, each)]
        returned = [index for index in self.plan.outputs if index in self._tensors]
        calls += self._views_among(returned)
        return AtenProgram(
            calls=tuple(calls),
            tensors={self.names[index]: self._described(index) for index in self._tensors},
            inputs=tuple(self._spec(self.names[index], index) for index in self._fed),
            outputs=tuple((self.names[index], self._spec(f"output[{at}]", index)) for at, index in enumerate(returned)),
            state=tuple(self._state_writes),
        )

    def _calls(self, position: int, instruction: Any) -> Iterator[AtenCall]:
        step = instruction.instr_args
        if isinstance(step, schema.KernelCall):
            yield from self._kernel(position, step)
        elif isinstance(step, schema.DelegateCall):
            yield from self._delegate(position, step)
        elif isinstance(step, schema.MoveCall) and step.move_to in self._tensors:
            yield from self._views_among([step.move_from])
            yield self._call(f"move_{position}", "aten.alias", {"self": self._plain(step.move_from)}, [step.move_to])
        self.branches |= isinstance(step, schema.JumpFalseCall)

    def _kernel(self, position: int, step: Any) -> Iterator[AtenCall]:
        operator = self.plan.operators[step.op_index]
        namespace, name = operator.name.split("::")
        *operands, result = step.args
        written, keys = self._tensors_of(result), [str(at) for at in range(len(operands))]
        with suppress(AttributeError):  # A custom operator's arguments keep their numbers.
            declared = getattr(getattr(getattr(torch.ops, namespace), name), operator.overload or "default")._schema
            keys = [each.name for each in declared.arguments]
        given = {
            key: index
            for key, index in zip(keys, operands, strict=False)
            if not (self._tensors_of(index) and set(self._tensors_of(index)) <= set(written) and key != keys[0])
        }
        yield from self._views_among([each for index in given.values() for each in self._tensors_of(index)])
        arguments = {key: self._plain(index) for key, index in given.items()}
        if fresh := [index for index in written if index not in self._known]:
            self.places[position] = (
                self._call(f"{name.strip('_')}_{position}", f"{namespace}.{name}", arguments, fresh),
                keys,
            )
            yield self.places[position][0]
        else:
            self.state.update(buffers := [index for index in written if index not in self._owners.values()])
            read = [each for index in given.values() for each in self._tensors_of(index) if each not in written]
            self._state_writes += [(self.names[each], self.names[buffer]) for buffer in buffers for each in read]

    def _delegate(self, position: int, step: Any) -> Iterator[AtenCall]:
        """The calls for a delegate instruction.

        Nothing says which arguments are its results, but they come last and nothing has written them yet.
        """
        delegate, tensors = self.plan.delegates[step.delegate_index], [at for at in step.args if at in self._tensors]
        count = self._result_count(delegate, tensors)
        inner = xnnpack.inner_types(self._payload(delegate)) if delegate.id == "XnnpackBackend" else None
        yield from self._views_among(tensors[:-count])
        arguments = {"inputs": [self._plain(index) for index in tensors[:-count]]}
        call = self._call(f"delegate_{position}", "delegate.call", arguments, tensors[-count:])
        self.places[position] = replace(call, delegate=delegate.id, inner_types=inner), []
        yield self.places[position][0]

    def _result_count(self, delegate: Any, tensors: list[int]) -> int:
        if delegate.id == "XnnpackBackend":
            return xnnpack.output_count(self._payload(delegate))
        return max(1, len(tensors) - 1 - max((at for at, each in enumerate(tensors) if each in self._known), default=0))

    def _payload(self, delegate: Any) -> bytes:
        return bytes(self.file.program.backend_delegate_data[delegate.processed.index].data)

    def _call(self, name: str, target: str, arguments: dict[str, Any], outputs: list[int]) -> AtenCall:
        self._wrote(outputs)
        return AtenCall(name=name, target=target, arguments=arguments, outputs=tuple(self.names[at] for at in outputs))

    def _wrote(self, indices: list[int]) -> None:
        self._known.update(indices)
        self._owners |= {_place(tensor): at for at in indices if (tensor := self._tensors[at]).allocation_info}

    def _views_among(self, read: list[int]) -> Iterator[AtenCall]:
        for index in (each for each in read if each not in self._known):
            self._known.add(index)
            tensor = self._tensors[index]
            base = self._owners.get(_place(tensor)) if tensor.allocation_info else None
            if base is None:
                self.state.add(index)
            else:
                self.views[index] = base
                arguments = {"self": self._plain(base), "size": list(tensor.sizes)}
                yield AtenCall(
                    name=f"view_{index}", target="aten.view", arguments=arguments, outputs=(self.names[index],)
                )

    def _plain(self, index: int) -> Any:
        value = self.plan.values[index].val if index >= 0 else schema.Null()
        if isinstance(value, schema.TensorList | schema.OptionalTensorList | schema.IntList):
            return [self._plain(each) for each in value.items]
        return {"tensor": self.names[index]} if index in self._tensors else model_file.plain(value)

    def _described(self, index: int) -> AtenTensor:
        tensor = self._tensors[index]
        is_small = (
            math.prod(tensor.sizes) <= SMALL_CONSTANT and model_file.is_constant(tensor) and tensor.data_buffer_idx
        )
        small = self._stored.array(tensor).ravel().tolist() if is_small and not model_file.is_external(tensor) else []
        return AtenTensor(
            dtype=model_file.dtype_name(tensor),
            shape=tuple(tensor.sizes),
            is_constant=model_file.is_constant(tensor),
            is_state=index in self.state,
            values=tuple(each for each in small if not isinstance(each, complex)),
        )

    def _spec(self, name: str, index: int) -> TensorSpec:
        """The spec of an input or an output. A dynamic tensor declares its largest sizes, but not which may vary."""
        tensor = self._tensors[index]
        is_static = tensor.shape_dynamism == schema.TensorShapeDynamism.STATIC
        return TensorSpec(
            name=name,
            dtype=model_file.dtype_name(tensor).replace("bfloat16", "float32"),
            shape=tuple(size if is_static or size == 1 else None for size in tensor.sizes),
            size_limits=() if is_static else tuple((1, size) for size in tensor.sizes),
            by_position=True,
        )


def _place(tensor: Any) -> tuple[int, int]:
    return tensor.allocation_info.memory_id, tensor.allocation_info.memory_offset
