"""Walking a graph."""

from collections import defaultdict
from collections.abc import Collection, Container, Sequence
from typing import NamedTuple

from paritop.core.graph import Graph, Op, OpFamily

LIGHT = frozenset({OpFamily.NORM, OpFamily.ACTIVATION, OpFamily.ARITHMETIC, OpFamily.PAD, OpFamily.MOVE, OpFamily.CAST})
"""What converters fuse, split up or insert. The other families survive conversion one for one."""
INERT = frozenset({OpFamily.MOVE, OpFamily.CAST})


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
            if name in self._outputs or not all(op.family is OpFamily.CAST for op in self.readers[name])
        ]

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
