"""A model's operators and constants in one vocabulary, whatever its format."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from paritop.core.origin import CodeOrigin
from paritop.core.tensors import QuantizationGrid

SMALL_CONSTANT = 8
"""A constant of at most this many elements has its values in the graph."""
MOST_THRESHOLDS = 256
"""The same limit for a constant that something is compared with: the edges of buckets, or a limit for each column."""


class OpFamily(StrEnum):
    CONV = "conv"
    """Depthwise and transposed ones too."""
    DENSE = "dense"
    """Any matrix product, with or without weights."""
    RECURRENT = "recurrent"
    LOOKUP = "lookup"
    POOL = "pool"
    """Windowed only. Global pooling is REDUCE."""
    REDUCE = "reduce"
    RESIZE = "resize"
    CONCAT = "concat"
    SOFTMAX = "softmax"
    RANK = "rank"
    """ArgMax, ArgMin and TopK."""
    NORM = "norm"
    ACTIVATION = "activation"
    ARITHMETIC = "arithmetic"
    """Element by element: add, multiply, square root and the like."""
    PAD = "pad"
    MOVE = "move"
    """Reshapes, transposes, slices and splits."""
    CAST = "cast"
    """Keeps the meaning of every element: identity, dropout, cast, quantize, dequantize."""
    RANDOM = "random"
    """Draws noise."""
    OTHER = "other"


class NumberType(StrEnum):
    """What values are rounded to, from fine to coarse."""

    WHOLE = "whole"
    """Integers and booleans that are not quantized values, such as shapes, ids and masks."""
    FP32 = "fp32"
    """Wider floats too."""
    INT32 = "int32"
    """A quantized bias, in 32 bits or more."""
    FP16 = "fp16"
    BF16 = "bf16"
    INT16 = "int16"
    INT8 = "int8"
    FP8 = "float8"
    INT4 = "int4"
    """Any code of fewer than 8 bits, such as NF4."""
    UNKNOWN = "unknown"
    """It is quantized in a way that paritop cannot read."""

    @property
    def rounds(self) -> bool:
        """Whether it is coarser than float32."""
        return self not in (NumberType.WHOLE, NumberType.FP32)


def coarsest(types: Iterable[NumberType]) -> NumberType:
    return max((NumberType.FP32, *types), key=list(NumberType).index)


@dataclass(frozen=True)
class Constant:
    """A tensor that the file stores. Where it is stored rounded, this is the tensor once it has been decoded."""

    shape: tuple[int, ...]
    stored_as: NumberType = NumberType.FP32
    values: tuple[int | float, ...] = ()
    """Its real values, if it is as small as `SMALL_CONSTANT` says. Those of `NumberType.WHOLE` are `int`s."""


@dataclass(frozen=True, kw_only=True)
class Op:
    name: str
    """Unique. The node's or layer's name, or else that of its first output."""
    type: str
    """In the format's own words: "Conv", "CONV_2D", "Conv2D"."""
    kind: str = ""
    """The same word in every format, from `operator_families.kind_of`: "conv", "mul", "batchnorm"."""
    family: OpFamily
    operands: tuple[str, ...] = ()
    """All that it reads, in order, with "" for one that is left out. What its bodies capture comes last."""
    inputs: tuple[str, ...]
    """The operands whose values it reads, and not only their shapes or types."""
    outputs: tuple[str, ...]
    attributes: dict[str, Any] = field(default_factory=dict)
    """Plain JSON values, defaults included. Where these apply they have these keys and meanings:

    kernel, strides, dilations    lists over the spatial axes
    padding       "same", "valid", or all the starts and then all the ends; for PAD likewise, over every axis
    groups, count_include_pad, epsilon, axis, alpha, min, max, perm, starts, ends
    steps         of a slice that skips elements, for each of its `axis`
    activation    the function that it applies or has fused, in lower case: "relu", "relu6", "leaky_relu"
    mode          "nearest", "linear" or "cubic"
    coordinates   "half_pixel", "align_corners" or "asymmetric"
    rounding      "floor", "ceil", "round_prefer_floor" or "round_prefer_ceil"
    """
    weights: int = 0
    """How many elements its kernel has, if it has one."""
    ids: tuple[str, int] | None = None
    """For a lookup: the operand that holds the ids, and how many rows its table has."""
    condition: str = ""
    """For a branch: the name under which `RuntimeOptions.expose` can read its condition, if it can."""
    arithmetic: NumberType = NumberType.FP32
    """The coarsest type that it rounds its inputs, its sums or its result to. Its constants have types of their own,
    unless it is a delegate's.
    """
    quantizes_input: bool = False
    """It quantizes its input dynamically, over the input's actual range and not a calibrated one."""
    origin: CodeOrigin | None = None
    delegate: str = ""
    """If it stands for a stretch of operators that a delegate runs as one, the name of that delegate."""


@dataclass(frozen=True, kw_only=True)
class Graph:
    """One signature of a model. Its inputs and outputs have the names of the signature's specs."""

    ops: tuple[Op, ...]
    """Every operator, including those on shapes or constants, except those that only decode a constant."""
    bodies: tuple[Op, ...] = ()
    """The operators inside branches and loops. Their tensors cannot be read."""
    constants: dict[str, Constant] = field(default_factory=dict)
    """The constants by name, including those of `bodies`.

    One that is no tensor in the file, such as a layer's kernel or a number, gets a made-up name, and is among the
    operands of its operator.
    """
    grids: dict[str, QuantizationGrid] = field(default_factory=dict)
    """The quantization parameters of each tensor that is quantized to a calibrated range, or just dequantized."""
    state: tuple[tuple[str, str], ...] = ()
    """Each tensor that a run stores, with the tensor as which a later run reads it."""
    elements: dict[str, int] = field(default_factory=dict)
    """How many each tensor has, if the file fixes that for all of them. Stretches are then sized exactly."""
    has_float_copy: bool = False
    """Its inspector is a `FloatCopyInspector`."""
    is_recorded: bool = False
    """The graph is a trace of one run, so each sample has its own. Without inputs it is empty."""
    resumes: bool = False
    """Its inspector is a `ResumingInspector`, so many short stretches cost no more than one long run."""
