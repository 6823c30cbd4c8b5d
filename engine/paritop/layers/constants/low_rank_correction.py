"""Recognising a low-rank correction: two thin matrix products beside a kernel, which offset its rounding.

NNCF's LoRA correction adds those. With the exact kernel put back there is nothing to offset, so the float copy does
without them.
"""

from collections.abc import Collection, Iterator, Mapping

import numpy as np

from paritop.core.graph import Op, OpFamily
from paritop.core.tensors import Array, Tensors
from paritop.layers.constants.stored import StoredConstant
from paritop.layers.models.graph_index import GraphIndex
from paritop.metrics.decibels import power
from paritop.verdict import limits


def low_rank_corrections(
    graph: GraphIndex, constants: Mapping[str, StoredConstant], restored: Tensors, extra: Collection[str]
) -> Iterator[str]:
    """The name of the first kernel of each correction whose product is about as small as the rounding error.

    `extra` are the constants that have no counterpart in the source.
    """

    def kernels(ops: Collection[Op], among: Collection[str]) -> Iterator[tuple[Op, str]]:
        for op in (each for each in ops if each.family is OpFamily.DENSE):
            names = (name for name in graph.constants_of([op]) if name in among)
            yield from ((op, name) for name in names if constants[name].values.squeeze().ndim == 2)

    for op, first in kernels(graph.ops if extra else (), extra):
        for _, second in kernels(graph.readers[op.outputs[0]], extra):
            down, up = (_thin_first(constants[name].values) for name in (first, second))
            for _, name in kernels(graph.readers[op.inputs[0]] if len(down) == len(up) else (), restored):
                rounding = power(constants[name].values - restored[name])
                if float(((down @ down.T) * (up @ up.T)).sum()) <= limits.REWRITE_FACTOR * rounding:
                    yield first


def _thin_first(kernel: Array) -> Array:
    matrix = kernel.squeeze().astype(np.float32)
    return matrix if len(matrix) <= matrix.shape[1] else matrix.T
