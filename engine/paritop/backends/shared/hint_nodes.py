"""What each format reduces an operator to, so that the reasoning about a graph's inputs can be shared."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from paritop.core.tensors import QuantizationGrid

SMALL_CONSTANT = 8
"""The most elements that one of `HintNode.constants` has."""


class HintRole(Enum):
    MOVE = auto()
    """Rearranges, casts or selects the values of its `data` inputs."""
    LOOKUP = auto()
    """Its `data` input holds ids below `number`."""
    SCALE = auto()
    """Multiplies by about `number`."""
    SHIFT = auto()
    """Adds about `number`."""
    QUANTIZE = auto()
    DEQUANTIZE = auto()
    ROUND = auto()
    """Quantizes and dequantizes in one step."""
    SHAPE = auto()
    """Reads no values."""
    OTHER = auto()


@dataclass(frozen=True)
class HintNode:
    role: HintRole
    inputs: Sequence[Hashable]
    outputs: Sequence[Hashable]
    data: Sequence[Hashable] = ()
    number: float = 0.0
    grid: QuantizationGrid | None = None
    operator: str = ""
    """Its type, in the format's own words."""
    name: str = ""
    constants: Sequence[float] = ()
    """The values of its small constant operands and of its limits. Whole types give `int`s."""
    stored_shape: Sequence[int] = ()
    """That of its first operand, if it is a constant."""
    reduces: bool = False
    """Its constants name axes."""
    input_names: Sequence[str] = ()
    """The names by which its operands can be exposed, if they can."""


def arithmetic(
    sign: str, inputs: Sequence[Hashable], outputs: Sequence[Hashable], constants: Sequence[float]
) -> HintNode:
    """The node for one of + - * /. `constants` has the value of each operand that is a small constant, else 0."""
    if constants[1]:
        data, value = inputs[:1], constants[1]
    elif constants[0] and sign in "+*":
        data, value = inputs[1:], constants[0]
    else:
        return HintNode(HintRole.OTHER, inputs, outputs)
    number = {"*": value, "/": 1 / value, "+": value, "-": -value}[sign]
    return HintNode(HintRole.SCALE if sign in "*/" else HintRole.SHIFT, inputs, outputs, data, number)


def grid_between(low: float, high: float, levels: int) -> QuantizationGrid | None:
    if levels < 2 or not 0 < high - low < float("inf"):
        return None
    scale = (high - low) / (levels - 1)
    return QuantizationGrid(scale, round(-low / scale), 0, levels - 1)
