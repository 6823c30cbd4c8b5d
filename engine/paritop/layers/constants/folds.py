"""What a converter makes of the source's constants when it folds norms, scales and biases into each other."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from paritop.core.graph import Graph, Op
from paritop.core.tensors import Array, Tensors
from paritop.layers.models.graph_index import INERT

_LONGEST_CHAIN = 24
_LARGEST = 1 << 18
_ONE, _ZERO = np.ones(()), np.zeros(())


class Line(NamedTuple):
    """x * factor + shift, in float64 and without axes of size 1, so that it holds in any layout."""

    factor: Array
    shift: Array

    @classmethod
    def of(cls, factor: Array, shift: Array) -> "Line":
        return cls(np.asarray(factor, np.float64).squeeze(), np.asarray(shift, np.float64).squeeze())


def folded_lines(graph: Graph, constants: Tensors, own_lines: Mapping[str, Line]) -> list[Line]:
    """The scale and shift of each run of affine operators, alone and with any bias or gain before it folded in.

    Not all will have been folded. That does no harm, since one is only used where the conversion's constant fits it.
    """
    ending_at: defaultdict[str, list[Line]] = defaultdict(list)
    found: list[Line] = []
    for op in (*graph.ops, *graph.bodies):
        varying = [name for name in op.inputs if name not in constants]
        small = [constants[name] for name in op.inputs if name in constants and _is_small(constants[name])]
        before = ending_at[varying[0]] if len(varying) == 1 else []
        if op.family in INERT:
            lines = before
        elif own := own_lines.get(op.name) or _arithmetic(op, constants):
            lines = [own, *_followed_by(before, own)][:_LONGEST_CHAIN]
            found += lines
        else:
            vectors = [each for each in small if each.squeeze().ndim <= 1]
            lines = [line for each in vectors for line in (Line.of(_ONE, each), Line.of(each, _ZERO))]
        ending_at.update(dict.fromkeys(op.outputs, lines))
    return found


def _is_small(values: Array) -> bool:
    return values.dtype.kind in "fi" and values.size <= _LARGEST


def _arithmetic(op: Op, constants: Tensors) -> Line | None:
    if op.kind == "neg":
        return Line.of(-_ONE, _ZERO)
    known = [name in constants for name in op.operands]
    if sorted(known) != [False, True] or not _is_small(values := constants[op.operands[known[1]]]):
        return None
    values = values.astype(np.float64)
    match op.kind, known[1]:
        case "add", _:
            return Line.of(_ONE, values)
        case "mul", _:
            return Line.of(values, _ZERO)
        case "sub", is_second:
            return Line.of(_ONE, -values) if is_second else Line.of(-_ONE, values)
        case "div", True:
            return Line.of(1 / values, _ZERO)
    return None


def _followed_by(lines: list[Line], last: Line) -> Iterator[Line]:
    for line in lines:
        try:
            yield Line(line.factor * last.factor, line.shift * last.factor + last.shift)
        except ValueError:  # They run along different axes, so no converter can fold them into one.
            continue
