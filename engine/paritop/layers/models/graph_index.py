"""Walking a graph."""

from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from paritop.core.graph import Graph, Op, OpFamily

LIGHT = frozenset({OpFamily.NORM, OpFamily.ACTIVATION, OpFamily.ARITHMETIC, OpFamily.PAD, OpFamily.MOVE, OpFamily.CAST})
"""What converters fuse, split up or insert. The other families survive conversion one for one."""
INERT = frozenset({OpFamily.MOVE, OpFamily.CAST})
_ELEMENTWISE = frozenset({OpFamily.ACTIVATION, OpFamily.ARITHMETIC, OpFamily.CAST})
_EXACT_TYPES = ("abs", "neg", "relu", "clip", "clamp", "max", "maximum", "min", "minimum")
_SELECTIONS = ("nonmaxsuppression", "nms", "detectionpostprocess", "sort", "hardmax")


class GraphSegment(NamedTuple):
    """The operators between a tensor and the aligned tensors before it."""

    ops: tuple[Op, ...]
    frontier: tuple[str, ...]

    @property
    def heavy(self) -> list[Op]:
        return [op for op in self.ops if op.family not in LIGHT]


class GraphIndex:
    """A graph with lookups: which operator writes or reads a tensor, and in what order."""

    def __init__(self, graph: Graph, inputs: Sequence[str], outputs: Collection[str]) -> None:
        self.ops, self.grids, self.inputs = graph.ops, graph.grids, inputs
        self.channel_grids, self.takes_kernels = graph.channel_grids, frozenset(graph.takes_kernels)
        self.writer = {name: op for op in graph.ops for name in op.outputs}
        self.readers: dict[str, list[Op]] = defaultdict(list)
        for op in graph.ops:
            for name in dict.fromkeys(op.inputs):
                self.readers[name].append(op)
        self.position = {name: index for index, name in enumerate(dict.fromkeys([*inputs, *self.writer]))}
        self._rank = {op.name: index for index, op in enumerate(graph.ops)}
        self._outputs = outputs

    def settled(self) -> list[str]:
        """The tensors worth comparing, in order. One that is only cast or quantized is judged after that."""
        return [
            name
            for name in self.position
            if name in self._outputs
            or not (all(op.family is OpFamily.CAST for op in self.readers[name]) or self._awaits_bias(name))
        ]

    def _awaits_bias(self, tensor: str) -> bool:
        """An integer product and its bias are one kernel. OpenVINO computes wrongly if they are pulled apart."""
        op, readers = self.writer.get(tensor), self.readers[tensor]
        is_integer = op is not None and op.family in (OpFamily.CONV, OpFamily.DENSE) and bool(op.numerics.kernel_step)
        return is_integer and [(each.type, len(each.inputs)) for each in readers] == [("Add", 1)]

    @cached_property
    def inside_activations(self) -> set[str]:
        """The tensors inside activations that are spelled out, such as the sigmoid of x * sigmoid(x)."""
        found: set[str] = set()
        for op in self.ops:
            if op.family is OpFamily.ARITHMETIC and len(set(op.inputs)) == len(op.inputs) == 2:
                first, second = (set(self._light_chain(name)) for name in op.inputs)
                found |= first ^ second if first & second else set()
        return found

    def _light_chain(self, tensor: str) -> Iterator[str]:
        """The tensor, and back from it those that it is an elementwise function of."""
        yield tensor
        while (op := self.writer.get(tensor)) and op.family in _ELEMENTWISE and len(op.inputs) == 1:
            yield (tensor := op.inputs[0])

    def copies_before(self, tensor: str) -> list[str]:
        """The tensor, and back from it those that it is only moved, cast or quantized from."""
        copies = [tensor]
        while (op := self.writer.get(copies[-1])) and op.family in INERT and len(op.inputs) == 1:
            copies.append(op.inputs[0])
        return copies

    def unrounded(self) -> set[str]:
        """The inputs, and the tensors that only pick, move or negate their elements."""
        found = set(self.inputs)
        for op in self.ops:
            if found.issuperset(op.inputs) and (op.family in INERT or op.type.lower() in _EXACT_TYPES):
                found.update(op.outputs)
        return found

    def is_quantized(self, tensor: str) -> bool:
        op = self.writer.get(tensor)
        on_the_fly = op is not None and op.family is OpFamily.CAST and op.numerics.quantizes_input
        return on_the_fly or tensor in self.grids or tensor in self.channel_grids

    def is_calibrated(self, tensor: str) -> bool:
        """Whether its values have been quantized to a fixed range."""
        return any(name in self.grids or name in self.channel_grids for name in self.copies_before(tensor))

    def ancestors(self, tensors: Iterable[str]) -> set[str]:
        """These tensors, and all that they are computed from."""
        found = set(tensors)
        for op in reversed(self.ops):
            if not found.isdisjoint(op.outputs):
                found.update(op.inputs)
        return found

    def descendants(self, tensors: Iterable[str]) -> set[str]:
        """These tensors, and all that are computed from them."""
        found = set(tensors)
        for op in self.ops:
            if not found.isdisjoint(op.inputs):
                found.update(op.outputs)
        return found

    def segment(self, tensor: str, stops: Container[str]) -> GraphSegment:
        ops: dict[str, Op] = {}
        frontier: dict[str, None] = {}
        pending = [tensor]
        while pending:
            op = self.writer.get(pending.pop())
            if op and op.name not in ops:
                ops[op.name] = op
                frontier |= dict.fromkeys(name for name in op.inputs if name in stops)
                pending += [name for name in op.inputs if name not in stops]
        return GraphSegment(tuple(sorted(ops.values(), key=lambda op: self._rank[op.name])), tuple(frontier))


def is_selection(op: Op) -> bool:
    """Whether it picks elements by their order, so that a near tie may fall either way."""
    return op.family is OpFamily.RANK or any(word in op.type.lower().replace("_", "") for word in _SELECTIONS)
