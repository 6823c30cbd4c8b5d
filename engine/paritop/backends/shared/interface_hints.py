"""What a graph reveals about its inputs and outputs: valid ids, calibrated ranges, pixel scale, dead ends.

Each format reduces its graph to `HintNode`s, and the reasoning is shared.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from paritop.core.model import Signature
from paritop.core.tensors import QuantizationGrid, TensorSpec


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


class HintGraph:
    def __init__(self, nodes: Iterable[HintNode]) -> None:
        self._readers: dict[Hashable, list[HintNode]] = defaultdict(list)
        self._writer: dict[Hashable, HintNode] = {}
        for node in nodes:
            for tensor in node.inputs:
                self._readers[tensor].append(node)
            self._writer.update(dict.fromkeys(node.outputs, node))

    def signature(
        self, name: str, inputs: Sequence[tuple[Hashable, TensorSpec]], outputs: Sequence[tuple[Hashable, TensorSpec]]
    ) -> Signature:
        """The specs, with all that the graph adds to them."""
        varying = self._downstream([tensor for tensor, _ in inputs], values_only=True)
        ends = {tensor for tensor, _ in outputs}
        return Signature(
            name=name,
            inputs=tuple(self._input(tensor, spec, ends) for tensor, spec in inputs),
            outputs=tuple(self._output(tensor, spec, tensor in varying) for tensor, spec in outputs),
        )

    def _input(self, tensor: Hashable, spec: TensorSpec, ends: set[Hashable]) -> TensorSpec:
        users = list(self._users(tensor, {HintRole.MOVE}))
        limits = [int(node.number) for node in users if node.role is HintRole.LOOKUP]
        arithmetic = list(self._users(tensor, {HintRole.MOVE, HintRole.SHIFT}))
        pixels = any(
            (node.role is HintRole.SCALE and 1 / 300 < node.number < 1 / 50)
            or (node.role is HintRole.SHIFT and -140 < node.number < -90)
            for node in arithmetic
        )
        connected = bool(self._downstream([tensor], values_only=False) & ends)
        spec = replace(spec, id_limit=min(limits, default=None), pixels=pixels, connected=connected)
        return _with_grid(spec, users, float_side=HintRole.QUANTIZE)

    def _output(self, tensor: Hashable, spec: TensorSpec, connected: bool) -> TensorSpec:
        writer, seen = self._writer.get(tensor), {tensor}
        while writer and writer.role is HintRole.MOVE and len(writer.data) == 1 and writer.data[0] not in seen:
            seen.add(writer.data[0])
            writer = self._writer.get(writer.data[0])
        return _with_grid(
            replace(spec, connected=connected), [writer] if writer else [], float_side=HintRole.DEQUANTIZE
        )

    def _users(self, start: Hashable, through: set[HintRole]) -> Iterator[HintNode]:
        """The nodes that get the values of `start`, directly or through nodes of these roles."""
        pending, seen = [start], {start}
        while pending:
            tensor = pending.pop()
            for node in self._readers[tensor]:
                if tensor in node.data:
                    yield node
                    if node.role in through:
                        pending += set(node.outputs) - seen
                        seen.update(node.outputs)

    def _downstream(self, starts: list[Hashable], values_only: bool) -> set[Hashable]:
        pending, seen = list(starts), set(starts)
        while pending:
            for node in self._readers[pending.pop()]:
                if not (values_only and node.role is HintRole.SHAPE):
                    pending += set(node.outputs) - seen
                    seen.update(node.outputs)
        return seen


def _with_grid(spec: TensorSpec, neighbours: list[HintNode], float_side: HintRole) -> TensorSpec:
    """Take the grid of the operator beside a tensor, which is quantized if it is on the integer side."""
    is_float = spec.dtype.startswith("float")
    grids = [node.grid for node in neighbours if node.grid and (node.role in (float_side, HintRole.ROUND)) == is_float]
    if spec.grid or not grids:
        return spec
    widest = max(grids, key=lambda grid: grid.span[1] - grid.span[0])
    return replace(spec, grid=widest, quantized=not is_float)
