"""Which operators the values of a tensor reach, and what the simplest of them do to those values."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping

from paritop.core.graph import Graph, Op, OpFamily

QUANTIZERS = ("quantize", "dequantize", "fakequantize")
Codings = Mapping[str, tuple[float, float]]
"""The factor and the offset to the actual values, for results of quantizers that hold others than their grids say."""
_LIMITS = ("min", "max", "starts", "ends")
_COLOURS = 4
"""A constant with at most one value for each colour scales or shifts all elements by about as much."""


class DataFlow:
    """Follows values through all the operators of a graph, including those of its subgraphs."""

    def __init__(self, graph: Graph, codings: Codings | None = None) -> None:
        self.codings = codings or {}
        self.graph, self.ops = graph, (*graph.ops, *graph.bodies)
        self.writers = {name: op for op in self.ops for name in op.outputs}
        self.readers: dict[str, list[Op]] = defaultdict(list)
        for op in self.ops:
            for name in dict.fromkeys(op.operands):
                self.readers[name].append(op)

    def numbers(self, op: Op) -> list[float]:
        """The values of its small constant operands, and its limits. Whole types give `int`s."""
        found = [value for name in op.operands for value in self._values(name)]
        for limit in (op.attributes.get(key) for key in _LIMITS):
            given = limit if isinstance(limit, list) else [limit]
            found += [each for each in given if isinstance(each, int | float) and each not in found]
        return found

    def _values(self, tensor: str) -> tuple[int | float, ...]:
        return constant.values if (constant := self.graph.constants.get(tensor)) else ()

    def moved(self, op: Op) -> tuple[str, ...]:
        """The operands whose values it only rearranges, casts or selects."""
        if op.family is OpFamily.CONCAT:
            return op.inputs
        if op.kind == "where" and len(op.operands) == 3:
            return op.operands[1:]
        is_move = op.family in (OpFamily.MOVE, OpFamily.CAST) and not op.quantizes_input
        return op.inputs[:1] if is_move and not (op.kind in QUANTIZERS and self.has_grid(op)) else ()

    def has_grid(self, op: Op) -> bool:
        return not self.graph.grids.keys().isdisjoint((*op.inputs[:1], *op.outputs))

    def line(self, op: Op, tensor: str) -> tuple[float, float] | None:
        """The factor and the offset, if the operator is one of + - * / between this tensor and a small constant."""
        if op.kind not in ("add", "sub", "mul", "div") or len(op.operands) != 2:
            return None
        is_first = op.operands[0] == tensor
        values = self._values(op.operands[is_first])
        if not 0 < len(values) <= _COLOURS or (op.kind == "div" and not is_first):
            return None
        value = float(statistics.fmean(values))
        lines = {"add": (1.0, value), "sub": (1.0, -value), "mul": (value, 0.0), "div": (value and 1 / value, 0.0)}
        return (-1.0, value) if op.kind == "sub" and not is_first else lines[op.kind]

    def users(self, start: str, passes_on: Callable[[Op, str], bool]) -> Iterator[tuple[Op, str]]:
        """The operators that read the values of `start`, directly or through those that pass them on.

        Each comes with the tensor that it reads them as.
        """
        pending, seen = [start], {start}
        while pending:
            tensor = pending.pop()
            for op in (each for each in self.readers[tensor] if tensor in each.inputs):
                yield op, tensor
                if passes_on(op, tensor):
                    pending += set(op.outputs) - seen
                    seen.update(op.outputs)

    def downstream(self, starts: Iterable[str], values_only: bool) -> set[str]:
        """The tensors that depend on the values of these, or else on their shapes too."""
        pending = list(starts)
        seen = set(pending)
        while pending:
            tensor = pending.pop()
            readers = self.readers[tensor]
            readers = [op for op in readers if (tensor in op.inputs if values_only else not self.keeps_alive(op))]
            reached = {name for op in readers for name in op.outputs}
            reached.update(read for stored, read in self.graph.state if stored == tensor)
            pending += reached - seen
            seen |= reached
        return seen

    def keeps_alive(self, op: Op) -> bool:
        """Whether it multiplies by zero, which is how people keep an input that an exporter would drop."""
        return op.kind == "mul" and self.numbers(op) == [0]
