"""The noise that rounding to integers adds to a tensor, where it cannot be replayed in the source."""

import functools
import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from paritop.core.graph import Op, OpFamily
from paritop.core.reductions.kernel_parts import KernelPart
from paritop.core.tensors import Array, Tensors
from paritop.layers.models.graph_index import GraphIndex
from paritop.layers.models.inspected_model import InspectedModel
from paritop.layers.rounding.declared import Grid, IntegerRounding
from paritop.layers.rounding.kernels import row_steps

_STEPS = 0.6
"""One rounding is off by half a step at most."""
SUMMED_STEPS = 3 / math.sqrt(12)
"""Three standard deviations: in a sum of many roundings, a whole channel can be off by that much."""
_ADDITIONS = ("add", "sub")


@dataclass(frozen=True)
class TensorNoise:
    """A tensor in its own model's layout, and how far rounding may have moved each element."""

    name: str
    values: Array
    deviation: Array | float


async def integer_noise(
    model: InspectedModel, graph: GraphIndex, rounding: IntegerRounding, replayed: Collection[str]
) -> list[TensorNoise]:
    """`replayed` names the operators whose kernels need no allowance."""
    ends = [name for op in rounding.operators for name in (*op.inputs[:1], op.outputs[0])]
    values = await model.values([*rounding.inner, *ends])
    found = [_of_grid(graph, name, values[name]) for name in rounding.inner if name in values]
    for op in rounding.operators:
        if values.keys() >= {*op.inputs[:1], op.outputs[0]} and values[op.outputs[0]].dtype.kind == "f":
            needs_kernel = op.numerics.quantizes_input or (op.numerics.kernel_step and op.name not in replayed)
            rows = await model.weights(op, KernelPart.ROWS) if needs_kernel and _is_product(op) else {}
            if np.any(deviation := _of_operator(op, values, rows, op.name in replayed)):
                found.append(TensorNoise(op.outputs[0], values[op.outputs[0]], deviation))
    return found


def _is_product(op: Op) -> bool:
    return op.family in (OpFamily.CONV, OpFamily.DENSE)


def _of_grid(graph: GraphIndex, name: str, values: Array) -> TensorNoise:
    """An element at the end of the range may have been anything beyond it. An end at zero is a ReLU."""
    grid = Grid.of(graph, name, values)
    ends = [(np.abs(values - end) < grid.step / 2) & (np.abs(end) > grid.step) for end in (grid.low, grid.high)]
    cut_off = (ends[0] | ends[1]) & graph.is_calibrated(name)
    return TensorNoise(name, values, np.where(cut_off, (grid.high - grid.low) / 2, _STEPS * grid.step))


def _of_operator(op: Op, values: Tensors, rows: Tensors, replayed: bool) -> Array | float:
    numerics, x, y = op.numerics, values[op.inputs[0]], values[op.outputs[0]]
    deviation: Array | float = 0.0
    if "peaks" in rows:
        if not replayed:
            deviation = SUMMED_STEPS * by_channel(row_steps(rows["peaks"], numerics), y) * math.sqrt(rows["length"])
            deviation = deviation * _input_size(op, x, y)
        if numerics.quantizes_input:
            step = np.abs(x).max(initial=0) / 127
            deviation = deviation + SUMMED_STEPS * step * by_channel(rows["norms"], y)
    elif not replayed:
        deviation = _STEPS * numerics.kernel_step
    if numerics.constant_step:
        scales = op.family is not OpFamily.CONCAT and not any(word in op.type.lower() for word in _ADDITIONS)
        size = np.abs(x) if x.shape == y.shape else np.abs(x).max(initial=0)
        deviation = deviation + _STEPS * numerics.constant_step * (np.maximum(size, 1) if scales else 1)
    return deviation


def by_channel(figures: Array, y: Array) -> Array:
    """One figure for each output channel, along whichever axes can be theirs. If none can, the largest."""
    spread = [figures.reshape(-1, *[1] * (y.ndim - 1 - at)) for at, size in enumerate(y.shape) if size == figures.size]
    return np.asarray(functools.reduce(np.maximum, spread) if spread else figures.max())


def _input_size(op: Op, x: Array, y: Array) -> Array:
    """The root mean square of the inputs that an element is summed from, or of the largest slice of them."""
    squares = np.square(np.atleast_1d(x), dtype=np.float32)
    if op.family is OpFamily.DENSE and x.shape[:-1] == y.shape[:-1]:
        return np.asarray(np.sqrt(squares.mean(axis=-1, keepdims=True)))
    slices = (np.moveaxis(squares, axis, 0).reshape(size, -1).mean(axis=1) for axis, size in enumerate(squares.shape))
    return np.asarray(np.sqrt(max(each.max() for each in slices)))
