"""A model's operators in one vocabulary, whatever its format."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from paritop.core.origin import CodeOrigin
from paritop.core.tensors import QuantizationGrid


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
    OTHER = "other"


class FloatType(StrEnum):
    """From fine to coarse."""

    FP32 = "fp32"
    FP16 = "fp16"
    BF16 = "bf16"


def coarsest(types: Iterable[FloatType]) -> FloatType:
    return max(types, key=list(FloatType).index, default=FloatType.FP32)


@dataclass(frozen=True, kw_only=True)
class OpNumerics:
    """The roundings that an operator's own types ask for. Those of its quantized tensors are in `Graph.grids`."""

    arithmetic: FloatType | None = None
    """What it computes with, where that is floats. None if its inside cannot be seen, as with a loop."""
    constants: FloatType = FloatType.FP32
    """The coarsest type that a float constant of it is stored in."""
    truncates_constants: bool = False
    """Its fp16 constants were cut off and not rounded, and the subnormal ones set to zero, as ncnn's tools do."""
    kernel_step: float = 0.0
    """The largest quantization step of its kernel, if that is stored as integers."""
    per_channel: bool = False
    """Its kernel has a step for each output channel, or for each block of one."""
    constant_step: float = 0.0
    """The largest quantization step of its other constants."""
    quantizes_input: bool = False
    """It rounds its input to 8 bits over whatever range that has."""


@dataclass(frozen=True)
class ChannelGrids:
    """The quantization of a tensor that has a range for each channel. `shape` broadcasts against the tensor's."""

    shape: tuple[int, ...]
    low: list[float]
    high: list[float]
    levels: int


@dataclass(frozen=True, kw_only=True)
class Op:
    name: str
    """Unique. The node's or layer's name, or else that of its first output."""
    type: str
    """In the format's own words: "Conv", "CONV_2D", "Conv2D"."""
    family: OpFamily
    inputs: tuple[str, ...]
    """Only tensors that depend on the values of the model's inputs: no constants and no shapes."""
    outputs: tuple[str, ...]
    attributes: dict[str, Any] = field(default_factory=dict)
    """Plain JSON values, defaults included. Where these apply they have these keys and meanings:

    kernel, strides, dilations    lists over the spatial axes
    padding       "same", "valid", or all the starts and then all the ends; for PAD likewise, over every axis
    groups, count_include_pad, epsilon, axis, alpha, min, max, perm
    activation    the function that it applies or has fused, in lower case: "relu", "relu6", "leaky_relu"
    mode          "nearest", "linear" or "cubic"
    coordinates   "half_pixel", "align_corners" or "asymmetric"
    rounding      "floor", "ceil", "round_prefer_floor" or "round_prefer_ceil"
    """
    weights: int = 0
    """How many elements its kernel has, if it has one."""
    numerics: OpNumerics = field(default_factory=OpNumerics)
    origin: CodeOrigin | None = None
    delegate: str = ""
    """If it stands for a stretch of operators that a delegate runs as one, the name of that delegate."""


@dataclass(frozen=True, kw_only=True)
class Graph:
    """The operators of one signature that depend on its inputs' values, each after those that it reads.

    Its inputs and outputs have the names of the signature's specs.
    """

    ops: tuple[Op, ...]
    grids: dict[str, QuantizationGrid] = field(default_factory=dict)
    """For each tensor that is quantized with one scale, or has just been dequantized from one."""
    channel_grids: dict[str, ChannelGrids] = field(default_factory=dict)
    takes_kernels: tuple[str, ...] = ()
    """The operators that can be run with another kernel in place of their own."""
    resumes: bool = False
    """Its inspector is a `ResumingInspector`, so many short stretches cost no more than one long run."""
