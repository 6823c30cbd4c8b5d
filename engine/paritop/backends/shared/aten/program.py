"""A graph of ATen operators as plain data."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from paritop.core.graph import NumberType
from paritop.core.origin import CodeOrigin
from paritop.core.tensors import Dim, TensorSpec

_SPELLED_OUT = {
    "eq": "equal", "ne": "not_equal", "gt": "greater", "ge": "greater_equal", "lt": "less", "le": "less_equal",
    "native_batch_norm_legit_no_training": "batch_norm", "native_batch_norm_legit": "batch_norm",
    "native_batch_norm_legit_functional": "batch_norm", "native_batch_norm": "batch_norm",
    "native_layer_norm": "layer_norm", "native_group_norm": "group_norm",
}  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class AtenTensor:
    dtype: str
    shape: tuple[Dim, ...]
    is_constant: bool = False
    is_state: bool = False
    """A buffer that a run changes."""
    is_opaque: bool = False
    """A subclass of Tensor that holds its values in a way of its own, as torchao's quantized weights do."""
    values: tuple[int | float, ...] = ()
    """The values, if it is a small constant."""


class DelegateTypes(NamedTuple):
    """The coarsest types inside a delegated stretch."""

    activations: NumberType
    weights: NumberType = NumberType.FP32
    quantizes_input: bool = False


@dataclass(frozen=True, kw_only=True)
class AtenCall:
    name: str
    target: str
    """As "aten.conv2d.default"."""
    arguments: dict[str, Any]
    """By the names in its schema, defaults included. A tensor is {"tensor": NAME}."""
    outputs: tuple[str, ...]
    origin: CodeOrigin | None = None
    delegate: str = ""
    """The backend that runs it, if it is a stretch that was handed to one."""
    inner_types: DelegateTypes | None = None
    """The types inside the delegate, if its inside can be read."""

    @cached_property
    def operator(self) -> str:
        """Its plain name, which is the same for the variants that work in place or make a copy."""
        name = re.sub(r"(?<=.)_copy$", "", self.target.split(".")[1].strip("_"))
        return _SPELLED_OUT.get(name, name)

    @cached_property
    def inputs(self) -> list[str]:
        return list(tensors_in(list(self.arguments.values())))

    def tensor(self, *keys: str) -> str:
        """The tensor that is the first of these arguments that it has, if that is one."""
        value = next((self.arguments[key] for key in keys if key in self.arguments), None)
        return str(value["tensor"]) if isinstance(value, dict) else ""


@dataclass(frozen=True, kw_only=True)
class AtenProgram:
    calls: tuple[AtenCall, ...]
    bodies: tuple[AtenCall, ...] = ()
    """The calls in its subgraphs."""
    tensors: dict[str, AtenTensor]
    inputs: tuple[TensorSpec, ...]
    """Each has the name of its tensor."""
    outputs: tuple[tuple[str, TensorSpec], ...]
    """Each with the name of its tensor."""
    state: tuple[tuple[str, str], ...] = ()
    """Each tensor that a run stores, with the buffer that it goes into."""
    writers: dict[str, AtenCall] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        self.writers.update({name: call for call in self.all_calls for name in call.outputs})

    @property
    def all_calls(self) -> tuple[AtenCall, ...]:
        return *self.calls, *self.bodies

    @property
    def stateful(self) -> bool:
        return any(tensor.is_state for tensor in self.tensors.values())

    def dtype(self, tensor: str) -> str:
        return self.tensors[tensor].dtype if tensor in self.tensors else ""

    def shape(self, tensor: str) -> tuple[Dim, ...]:
        return self.tensors[tensor].shape if tensor in self.tensors else ()

    def numbers(self, value: Any) -> list[int | float]:
        """The numbers that an argument holds, be it a number, a list or a small constant."""
        if isinstance(value, dict):
            return list(self.tensors[value["tensor"]].values) if value["tensor"] in self.tensors else []
        if isinstance(value, list):
            return [number for each in value for number in self.numbers(each)]
        return [value] if isinstance(value, int | float) and not isinstance(value, bool) else []


def tensors_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield value["tensor"]
    elif isinstance(value, list):
        for each in value:
            yield from tensors_in(each)
