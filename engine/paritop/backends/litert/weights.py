"""The weights of a TFLite operator, in the canonical layout."""

from collections.abc import Callable
from typing import Any

import numpy as np

from paritop.backends.litert.subgraph import TfliteSubgraph, listed
from paritop.backends.shared import kernel_layout
from paritop.core.tensors import Array

_LSTMS = ("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM", "BIDIRECTIONAL_SEQUENCE_LSTM")
_LAYOUTS: dict[str, Callable[[Array], Array]] = {
    "CONV_2D": lambda kernel: np.moveaxis(kernel, -1, 1),
    "TRANSPOSE_CONV": lambda kernel: np.moveaxis(kernel, -1, 1),
    "DEPTHWISE_CONV_2D": lambda kernel: np.moveaxis(kernel, -1, 0),
    "CONV_3D": kernel_layout.from_spatial_first,
    "CONV_3D_TRANSPOSE": lambda kernel: kernel_layout.from_spatial_first(kernel).swapaxes(0, 1),
    "FULLY_CONNECTED": np.asarray,
    "EMBEDDING_LOOKUP": np.asarray,
}


def kernel_of(operator: Any, subgraph: TfliteSubgraph) -> Array | None:
    kind = subgraph.kind(operator)
    if kind in _LSTMS:
        return _joined(operator, subgraph, range(1, 5))
    if kind == "GATHER":
        return _joined(operator, subgraph, [0])
    if kind == "BATCH_MATMUL":
        if (right := _joined(operator, subgraph, [1])) is not None:
            return kernel_layout.from_matrix(right, operator.builtinOptions.adjY)
        left = _joined(operator, subgraph, [0])
        return None if left is None else kernel_layout.from_matrix(left, not operator.builtinOptions.adjX)
    kernel = _joined(operator, subgraph, [1]) if kind in _LAYOUTS else None
    return None if kernel is None else _LAYOUTS[kind](kernel)


def bias_of(operator: Any, subgraph: TfliteSubgraph) -> Array | None:
    kind = subgraph.kind(operator)
    if kind in _LSTMS:
        return _joined(operator, subgraph, range(12, 16))
    return _joined(operator, subgraph, [3 if "TRANSPOSE" in kind else 2]) if kind in _LAYOUTS else None


def _joined(operator: Any, subgraph: TfliteSubgraph, places: range | list[int]) -> Array | None:
    """These inputs end to end, if all are constants."""
    inputs = listed(operator.inputs)
    parts = [part for at in places if at < len(inputs) and (part := subgraph.constant(inputs[at])) is not None]
    return None if len(parts) < len(places) else parts[0] if len(parts) == 1 else np.concatenate(parts)
