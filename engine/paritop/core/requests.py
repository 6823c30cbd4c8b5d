"""The requests that only a host worker answers, as typed messages inside those of `core.wire`."""

import json
from typing import TypeVar

import msgspec

from paritop.core.gguf_copies import WriteCopy
from paritop.core.mapped_arrays import ArrayInFile
from paritop.core.mixing import MixPlan
from paritop.core.runtime_options import RuntimeOptions
from paritop.core.tensors import Tensors
from paritop.core.watching import Change
from paritop.core.wire import Message, MessageKind

T = TypeVar("T")


class _Tagged(msgspec.Struct, frozen=True, tag=True):
    pass


class GetGraph(_Tagged, frozen=True):
    """Answered with a `Graph`. If it is sent with the model's inputs, that has the branches that they take inlined."""


class GetDefinitions(_Tagged, frozen=True):
    """Answered with `Definitions`, which are empty unless the inspector is a `DefiningInspector`."""


class GetConstants(_Tagged, frozen=True):
    """Answered with `StoredConstants`. Those that cannot be read where they lie are written to a new file."""

    new_file: str
    with_lines: bool
    as_codes: bool
    """Quantized constants may be left as their codes."""


class GetWeights(_Tagged, frozen=True):
    """Sent with the model's inputs, and answered with tensors. A very large kernel is thinned."""

    operator: str


class Sketch(_Tagged, frozen=True):
    """Sent as `Compute` is, and answered with `Sketched`. Its groups are the views, and the small tensors."""

    names: list[str]
    wanted: list[tuple[int, ...]]
    """The shapes of the other model's tensors."""
    room: int
    """How many bytes of the tensors themselves may be sent along."""
    is_stretch: bool
    """The request covers one stretch of the model, and other requests cover the rest."""


class Compute(_Tagged, frozen=True):
    """Sent with the inputs and the overrides, and answered with these tensors."""

    names: list[str]
    in_float64: bool = False


class Keep(_Tagged, frozen=True):
    """Sent as `Compute` is, and answered with the shapes of the float tensors and with `watching.kept_of` each."""

    names: list[str]


class Ranges(_Tagged, frozen=True):
    """Sent with the model's inputs, and answered with a `TensorRange` for each tensor that can be reached."""

    names: list[str]
    is_stretch: bool


class TensorRange(msgspec.Struct, frozen=True):
    """The range of a float tensor's finite values, widened to include zero. Any other tensor has only its size."""

    nbytes: int
    lowest: float = 0.0
    highest: float = 0.0


class Expose(_Tagged, frozen=True):
    """Sent with the model's inputs, and answered with `Exposed` and those of the tensors that are inputs."""

    names: list[str]
    new_file: str


class Extract(_Tagged, frozen=True):
    """Sent with the tensors that the operators read and write, and answered with `Extracted`."""

    operators: list[str]
    folder: str


class WriteMixed(_Tagged, frozen=True):
    """Answered with the paths of the files that were written."""

    plan: MixPlan
    new_file: str


class GetModules(_Tagged, frozen=True):
    """Answered with `Modules`, whose parameters are written to a new file."""

    new_file: str


class Step(_Tagged, frozen=True):
    """Sent with one run's inputs, and answered with `InnerTensor`s. Its groups are the outputs, and their values."""

    outputs: list[str]
    starts: bool
    watches: bool
    change: Change


Question = (
    GetGraph
    | GetDefinitions
    | GetConstants
    | GetWeights
    | Sketch
    | Compute
    | Expose
    | Extract
    | WriteMixed
    | WriteCopy
    | GetModules
    | Step
    | Keep
    | Ranges
)


class Inspect(msgspec.Struct, frozen=True):
    """A question about one signature of a model."""

    path: str
    signature: str
    options: RuntimeOptions
    question: Question
    float_copy: str = ""
    """The file that holds a `FloatCopyPlan`, if the question is about that copy of the model."""

    def message(self, *groups: Tensors) -> Message:
        return Message(MessageKind.INSPECT, [to_text(self)], grouped(*groups))


class FloatCopyPlan(msgspec.Struct, frozen=True):
    """The arguments of `FloatCopyInspector.float_copy`."""

    constants: dict[str, ArrayInFile]
    clips: dict[str, tuple[float, float]]


class StoredConstants(msgspec.Struct, frozen=True):
    values: dict[str, ArrayInFile]
    max_errors: dict[str, ArrayInFile]
    lines: dict[str, tuple[ArrayInFile, ArrayInFile]]
    """The factor and the shift of each operator that has those of its own, such as a batch norm."""
    codings: dict[str, tuple[ArrayInFile, ArrayInFile]] = msgspec.field(default_factory=dict)
    """The zero points and the steps of the constants whose `values` are still codes. See `CodedArray`."""


class Sketched(msgspec.Struct, frozen=True):
    shape: tuple[int, ...]
    dtype: str
    nbytes: int
    orders: list[tuple[int, ...]]
    """The order of the axes for each of its views."""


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


# The standard library writes the JSON, since it keeps infinite attributes and file names that are not UTF-8.
def to_text(value: object) -> str:
    return json.dumps(msgspec.to_builtins(value))


def from_text(text: str, kind: type[T]) -> T:
    return msgspec.convert(json.loads(text), kind)
