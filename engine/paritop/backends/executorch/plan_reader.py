"""One method of a .pte file as a graph of ATen operators. The file names nothing, so its tensors are numbered."""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import torch
from executorch.exir import schema

from paritop.backends.executorch import model_file, xnnpack
from paritop.backends.shared.aten.program import AtenCall, AtenProgram, AtenTensor
from paritop.backends.shared.hint_nodes import SMALL_CONSTANT
from paritop.core.tensors import TensorSpec


class PlanReader:
    def __init__(self, file: Any, plan: Any) -> None:
        self._file, self._plan = file, plan
        self._tensors = {at: each.val for at, each in enumerate(plan.values) if isinstance(each.val, schema.Tensor)}
        self._fed = [index for index in plan.inputs if index in self._tensors]
        self.names = {index: f"tensor_{index}" for index in self._tensors}
        self.names |= {index: f"input[{at}]" for at, index in enumerate(self._fed)}
        self.views: dict[int, int] = {}
        """A reshape is no instruction: its result is a tensor that lies in the memory of this other one."""
        self.state: set[int] = set()
        """The buffers that last from one run to the next."""
        self.branches = False
        self._known = {index for index, tensor in self._tensors.items() if _is_constant(tensor)}
        self._owners: dict[tuple[int, int], int] = {}
        self._wrote(self._fed)
        self.program = self._read()

    def _read(self) -> AtenProgram:
        calls = [call for at, each in enumerate(self._plan.chains[0].instructions) for call in self._calls(at, each)]
        returned = [index for index in self._plan.outputs if index in self._tensors]
        calls += self._views_among(returned)
        return AtenProgram(
            calls=tuple(calls),
            tensors={self.names[index]: self._described(index) for index in self._tensors},
            inputs=tuple(self._spec(self.names[index], index) for index in self._fed),
            outputs=tuple((self.names[index], self._spec(f"output[{at}]", index)) for at, index in enumerate(returned)),
            stateful=bool(self.state),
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
        operator = self._plan.operators[step.op_index]
        namespace, name = operator.name.split("::")
        *operands, result = step.args
        written, keys = self.tensors_of(result), [str(at) for at in range(len(operands))]
        with suppress(AttributeError):  # A custom operator's arguments keep their numbers.
            declared = getattr(getattr(getattr(torch.ops, namespace), name), operator.overload or "default")._schema
            keys = [each.name for each in declared.arguments]
        given = {
            key: index
            for key, index in zip(keys, operands, strict=False)
            if not (self.tensors_of(index) and set(self.tensors_of(index)) <= set(written) and key != keys[0])
        }
        yield from self._views_among([each for index in given.values() for each in self.tensors_of(index)])
        arguments = {key: self._plain(index) for key, index in given.items()}
        if fresh := [index for index in written if index not in self._known]:
            yield self._call(f"{name.strip('_')}_{position}", f"{namespace}.{name}", arguments, fresh)
        else:
            self.state.update(index for index in written if index not in self._owners.values())

    def _delegate(self, position: int, step: Any) -> Iterator[AtenCall]:
        """Nothing says which arguments are its results, but they come last and nothing has written them yet."""
        delegate, tensors = self._plan.delegates[step.delegate_index], [at for at in step.args if at in self._tensors]
        count, inner = self._result_count(delegate, tensors), ""
        if delegate.id == "XnnpackBackend":
            inner = xnnpack.coarsest_type(self._payload(delegate))
        yield from self._views_among(tensors[:-count])
        arguments = {"inputs": [self._plain(index) for index in tensors[:-count]]}
        call = self._call(f"delegate_{position}", "delegate.call", arguments, tensors[-count:])
        yield AtenCall(**{**vars(call), "delegate": delegate.id, "inner_type": inner})

    def _result_count(self, delegate: Any, tensors: list[int]) -> int:
        if delegate.id == "XnnpackBackend":
            return xnnpack.output_count(self._payload(delegate))
        return max(1, len(tensors) - 1 - max((at for at, each in enumerate(tensors) if each in self._known), default=0))

    def _payload(self, delegate: Any) -> bytes:
        return bytes(self._file.program.backend_delegate_data[delegate.processed.index].data)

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

    def tensors_of(self, index: int) -> list[int]:
        value = self._plan.values[index].val
        if isinstance(value, schema.TensorList | schema.OptionalTensorList):
            return [each for each in value.items if each in self._tensors]
        return [index] if index in self._tensors else []

    def _plain(self, index: int) -> Any:
        value = self._plan.values[index].val if index >= 0 else schema.Null()
        if isinstance(value, schema.TensorList | schema.OptionalTensorList | schema.IntList):
            return [self._plain(each) for each in value.items]
        return {"tensor": self.names[index]} if index in self._tensors else model_file.plain(value)

    def _described(self, index: int) -> AtenTensor:
        tensor = self._tensors[index]
        small = model_file.constant(self._file, tensor) if math.prod(tensor.sizes) <= SMALL_CONSTANT else None
        return AtenTensor(
            dtype=model_file.dtype_name(tensor),
            shape=tuple(tensor.sizes),
            is_constant=_is_constant(tensor),
            values=tuple(small.ravel().tolist()) if small is not None and small.dtype.kind in "fiu" else (),
        )

    def _spec(self, name: str, index: int) -> TensorSpec:
        """A dynamic tensor declares its largest sizes, and not which of them may be smaller."""
        tensor = self._tensors[index]
        is_static = tensor.shape_dynamism == schema.TensorShapeDynamism.STATIC
        return TensorSpec(
            name=name,
            dtype=model_file.dtype_name(tensor).replace("bfloat16", "float32"),
            shape=tuple(size if is_static or size == 1 else None for size in tensor.sizes),
            size_limits=() if is_static else tuple((1, size) for size in tensor.sizes),
            by_position=True,
        )


def _is_constant(tensor: Any) -> bool:
    is_external = tensor.extra_tensor_info and tensor.extra_tensor_info.location == schema.TensorDataLocation.EXTERNAL
    return bool(tensor.data_buffer_idx or is_external) and not tensor.allocation_info


def _place(tensor: Any) -> tuple[int, int]:
    return tensor.allocation_info.memory_id, tensor.allocation_info.memory_offset
