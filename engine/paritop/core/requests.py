"""The requests that only a host worker answers, as typed messages inside those of `core.wire`."""

import json
from typing import TypeVar

import msgspec

from paritop.core.reductions.kernel_parts import KernelPart
from paritop.core.runtime_options import RuntimeOptions
from paritop.core.tensors import Tensors
from paritop.core.wire import Message, MessageKind

T = TypeVar("T")


class _Tagged(msgspec.Struct, frozen=True, tag=True):
    pass


class GetGraph(_Tagged, frozen=True):
    """Answered with a `Graph`."""


class GetWeights(_Tagged, frozen=True):
    """Answered with tensors, in `memory_order`."""

    operator: str
    part: KernelPart = KernelPart.WHOLE


class Sketch(_Tagged, frozen=True):
    """Sent with the model's inputs, and answered with `Sketched`. Its groups are the views, and the small tensors."""

    names: list[str]
    wanted: list[tuple[int, ...]]
    """The shapes of the other model's tensors."""
    room: int
    """How many bytes of the tensors themselves may be sent along."""
    is_stretch: bool
    """Other requests take the rest of the model."""


class Compute(_Tagged, frozen=True):
    """Sent with the inputs, the overrides and the kernels in `memory_order`, and answered with these tensors."""

    names: list[str]
    kernel_labels: dict[str, str]
    """By operator. The worker keeps a kernel that has a label, so that it is sent only once."""
    drops_kept_kernels: bool
    """Those that it has kept so far are no longer wanted."""


class Expose(_Tagged, frozen=True):
    """Sent with the model's inputs, and answered with `Exposed` and those of the tensors that are inputs."""

    names: list[str]
    new_file: str


class Extract(_Tagged, frozen=True):
    """Sent with the tensors that the operators read and write, and answered with `Extracted`."""

    operators: list[str]
    folder: str


Question = GetGraph | GetWeights | Sketch | Compute | Expose | Extract


class Inspect(msgspec.Struct, frozen=True):
    """A question about one signature of a model."""

    path: str
    signature: str
    options: RuntimeOptions
    question: Question

    def message(self, *groups: Tensors) -> Message:
        return Message(MessageKind.INSPECT, [to_text(self)], grouped(*groups))


class Sketched(msgspec.Struct, frozen=True):
    shape: tuple[int, ...]
    nbytes: int
    orders: list[tuple[int, ...]]
    """Of the axes, for each of its views."""


class Exposed(msgspec.Struct, frozen=True):
    inputs: list[str]
    positions: dict[str, int]
    """Each tensor's place among the outputs of the new file."""


class Extracted(msgspec.Struct, frozen=True):
    inputs: list[str]
    outputs: list[str]


def grouped(*groups: Tensors) -> Tensors:
    return {f"{at}:{name}": array for at, group in enumerate(groups) for name, array in group.items()}


def tensor_group(message: Message, index: int) -> Tensors:
    """One of the groups that were given to `grouped`."""
    prefix = f"{index}:"
    return {name.removeprefix(prefix): array for name, array in message.tensors.items() if name.startswith(prefix)}


def memory_order(tensors: Tensors) -> Tensors:
    """To be sent as they lie. A canonical kernel is often a transposed view, which is slow to copy in its own order."""
    transposed = {name for name, array in tensors.items() if array.flags.f_contiguous and not array.flags.c_contiguous}
    return dict((f"T{name}", array.T) if name in transposed else (f"C{name}", array) for name, array in tensors.items())


def from_memory_order(tensors: Tensors) -> Tensors:
    return {name[1:]: array.T if name[0] == "T" else array for name, array in tensors.items()}


# The standard library writes the JSON, since it keeps infinite attributes and file names that are not UTF-8.
def to_text(value: object) -> str:
    return json.dumps(msgspec.to_builtins(value))


def from_text(text: str, kind: type[T]) -> T:
    return msgspec.convert(json.loads(text), kind)
