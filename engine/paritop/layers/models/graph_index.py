"""Walking a graph."""

from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Sequence
from typing import NamedTuple

from paritop.core.graph import Graph, NumberType, Op, OpFamily, coarsest
from paritop.core.graph_walk import data_path, ordered
from paritop.core.tensors import QuantizationGrid

LIGHT = frozenset({OpFamily.NORM, OpFamily.ACTIVATION, OpFamily.ARITHMETIC, OpFamily.PAD, OpFamily.MOVE, OpFamily.CAST})
"""The families that converters fuse, split up or insert. The others survive conversion one for one."""
INERT = frozenset({OpFamily.MOVE, OpFamily.CAST})
KEEP_RANGE = INERT | {OpFamily.CONCAT, OpFamily.PAD, OpFamily.POOL, OpFamily.REDUCE, OpFamily.RESIZE}
"""The families that move, pick or pool their inputs' values, and so keep their signs and quantization step."""
PRODUCTS = (OpFamily.CONV, OpFamily.DENSE)
_SELECTIONS = {"nms", "sort", "hardmax"}
_STEPS = {"round", "floor", "ceil", "sign", "equal", "notequal", "greater", "greaterequal", "less", "lessequal"}


class GraphSegment(NamedTuple):
    """The operators between a tensor and the aligned tensors before it."""

    ops: tuple[Op, ...]
    frontier: tuple[str, ...]

    @property
    def heavy(self) -> list[Op]:
        return [op for op in self.ops if op.family not in LIGHT]

    @property
    def computes(self) -> bool:
        return any(op.family not in INERT for op in self.ops)


class GraphIndex:
    """The operators that carry a graph's values, with lookups: which writes or reads a tensor, and in what order."""

    def __init__(self, graph: Graph, inputs: Sequence[str], outputs: Collection[str]) -> None:
        self.whole, self.grids, self.inputs, self.outputs = graph, graph.grids, inputs, outputs
        self.ops = data_path(
            graph.ops, [*inputs, *(read for _, read in graph.state if read in graph.constants)], outputs
        )
        self.writer = {name: op for op in self.ops for name in op.outputs}
        self.readers: dict[str, list[Op]] = defaultdict(list)
        for op in self.ops:
            for name in dict.fromkeys(op.inputs):
                self.readers[name].append(op)
        self.position = {name: index for index, name in enumerate(dict.fromkeys([*inputs, *self.writer]))}
        self._rank = {op.name: index for index, op in enumerate(self.ops)}
        self._any_writer = {name: op for op in graph.ops for name in op.outputs}

    def settled(self) -> list[str]:
        """The tensors worth comparing, in order. One that is only cast or quantized is judged after that."""
        return [
            name
            for name in self.position
            if name in self.outputs or not all(op.family is OpFamily.CAST for op in self.readers[name])
        ]

    def awaits_bias(self, tensor: str) -> bool:
        """Whether this is the result of a quantized product whose bias is added next.

        The two are one kernel, and OpenVINO computes wrongly if the tensor between them is exposed.
        """
        op, readers = self.writer.get(tensor), self.readers[tensor]
        is_integer = op is not None and op.family in PRODUCTS and self.grid_of(op.inputs[0]) is not None
        return is_integer and [(each.kind, len(each.inputs)) for each in readers] == [("add", 1)]

    def constants_of(self, ops: Iterable[Op]) -> set[str]:
        """The stored constants that these operators read, or that what they read is computed from."""
        ops = self.with_preparation(ops)
        return self.whole.constants.keys() & {name for op in ops for name in op.operands}

    def with_preparation(self, ops: Iterable[Op]) -> list[Op]:
        """These operators, their subgraphs, and the operators that compute their operands from constants."""

        def is_prepared(name: str) -> bool:
            return name in self._any_writer and name not in self.writer

        ops = list(ops)
        ops += self.whole.bodies if any(op.kind in ("if", "loop") for op in ops) else ()
        read = [name for op in ops for name in op.operands]
        before = ordered(read, lambda name: self._any_writer[name].inputs if is_prepared(name) else ())
        return [*ops, *(self._any_writer[name] for name in before if is_prepared(name))]

    def stored_as(self, ops: Iterable[Op]) -> NumberType:
        """The coarsest type of their constants."""
        return coarsest(self.whole.constants[name].stored_as for name in self.constants_of(ops))

    def may_round_to(self, segment: GraphSegment) -> NumberType:
        """The coarsest type that a runtime may compute a segment in. Many pick integer kernels for quantized data."""
        ops = self.with_preparation(segment.ops)
        products = [op for op in ops if op.family in PRODUCTS]
        weights = [each for each in [self.stored_as(products)] if each not in (NumberType.FP16, NumberType.BF16)]
        inputs = [NumberType.INT8 for name in segment.frontier if segment.computes and self.grid_of(name)]
        return coarsest([*weights, *inputs, *(op.arithmetic for op in ops)])

    def left_rounding(self, ops: Sequence[Op]) -> bool:
        """Whether any of these operators rounds even in the float copy."""
        ops = self.with_preparation(ops)
        if not self.whole.has_float_copy:
            return coarsest([self.stored_as(ops), *(op.arithmetic for op in ops)]).rounds
        return any(op.arithmetic is NumberType.UNKNOWN or (op.delegate and op.arithmetic.rounds) for op in ops)

    def copies_before(self, tensor: str) -> list[str]:
        """The tensor, followed by the earlier ones that it is only a moved, cast or quantized copy of."""
        copies = [tensor]
        while (op := self.writer.get(copies[-1])) and op.family in INERT and len(op.inputs) == 1:
            copies.append(op.inputs[0])
        return copies

    def grid_of(self, tensor: str) -> QuantizationGrid | None:
        """The calibrated range that its values were last quantized to."""
        return next((self.grids[name] for name in self.copies_before(tensor) if name in self.grids), None)

    def grid_ahead(self, tensor: str) -> QuantizationGrid | None:
        """The tensor's quantization parameters, or those of a later moved copy. Runtimes quantize before they move."""
        if tensor in self.grids:
            return self.grids[tensor]
        moved = (name for op in self.readers[tensor] if op.family in INERT for name in op.outputs)
        return next(filter(None, map(self.grid_ahead, moved)), None)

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

    def scaled_aside(self, segment: "GraphSegment") -> list[str]:
        """The tensors that scale or shift an inner one of the segment for other readers.

        A converter folds a norm's factors into the product behind it, and still applies them for a residual connection.
        """
        own, found = {op.name for op in segment.ops}, list[str]()
        reached = {name for op in segment.ops[:-1] for name in op.outputs}
        for op in (each for each in self.ops if each.name not in own and each.kind in ("mul", "add")):
            if len(op.inputs) == 1 and op.inputs[0] in reached:
                reached.update(op.outputs)
                found += op.outputs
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
    return op.family is OpFamily.RANK or op.kind in _SELECTIONS


def is_step(op: Op) -> bool:
    """Whether it rounds or compares, so that its result jumps at some values."""
    return op.kind in _STEPS


def main_op(ops: Sequence[Op]) -> Op:
    return min(ops, key=lambda op: (op.family in LIGHT, op.family in INERT, op.family is OpFamily.CAST))
