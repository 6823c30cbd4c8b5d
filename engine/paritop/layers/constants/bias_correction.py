"""A calibrating quantizer may shift a bias, to make up for what rounding does to its own data."""

from collections.abc import Mapping

import numpy as np

from paritop.core.graph import Op
from paritop.core.tensors import Array
from paritop.layers.constants.stored import StoredConstant
from paritop.layers.models.graph_index import INERT, KEEP_RANGE, PRODUCTS, GraphIndex
from paritop.verdict import limits


def largest_corrections(graph: GraphIndex, constants: Mapping[str, StoredConstant]) -> dict[str, Array]:
    """For the bias of each product of calibrated integers: how far each channel may have been shifted.

    The measure is what one quantization step in every input does to the channel.
    """
    found = {}
    for op in (each for each in graph.ops if each.family in PRODUCTS and each.weights):
        own = {name: constants[name] for name in graph.constants_of([op]) if name in constants}
        kernel = next((each for each in own.values() if each.values.size == op.weights), None)
        if kernel is None or not kernel.stored_as.rounds or not (step := _step(graph, op.inputs[0])):
            continue
        for name in graph.constants_of([op, *_adding_a_bias(graph, op)]) & constants.keys():
            size = constants[name].values.size
            if constants[name] is not kernel and constants[name].values.dtype.kind == "f" and op.weights % size == 0:
                effects = step * _channel_norms(kernel.values, size)
                limit = limits.REWRITE_FACTOR * (effects + np.sqrt(np.square(effects).mean()))
                found[name] = limit.reshape(constants[name].values.shape)
    return found


def _adding_a_bias(graph: GraphIndex, op: Op) -> list[Op]:
    readers = graph.readers[op.outputs[0]]
    while len(readers) == 1 and readers[0].family in INERT:
        readers = graph.readers[readers[0].outputs[0]]
    return [each for each in readers if each.kind == "add" and len(each.inputs) == 1]


def _channel_norms(kernel: Array, channels: int) -> Array:
    """Every format has a kernel's output channels first or last."""
    core = np.atleast_1d(kernel.squeeze())
    is_last = core.shape[-1] == channels and core.shape[0] != channels
    rows = core.reshape(-1, channels).T if is_last else core.reshape(channels, -1)
    return np.asarray(np.linalg.norm(rows.astype(np.float32, copy=False), axis=1))


def _step(graph: GraphIndex, tensor: str) -> float:
    """That of its own grid, or the largest of those that its elements are taken from."""
    if tensor in graph.grids:
        return graph.grids[tensor].scale
    op = graph.writer.get(tensor)
    return max((_step(graph, name) for name in op.inputs), default=0.0) if op and op.family in KEEP_RANGE else 0.0
