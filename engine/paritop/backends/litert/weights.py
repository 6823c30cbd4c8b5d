"""The weights of a TFLite operator, in the canonical layout."""

from collections.abc import Callable, Iterable

import numpy as np

from paritop.backends.litert.constants import real_values
from paritop.backends.litert.subgraph import TfliteOperator, TfliteSubgraph, TfliteTensor
from paritop.backends.shared import kernel_layout
from paritop.core.tensors import Array

_LSTMS = ("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM", "BIDIRECTIONAL_SEQUENCE_LSTM")
_MOVES = ("CAST", "DEQUANTIZE", "EXPAND_DIMS", "QUANTIZE", "RESHAPE", "SQUEEZE", "TRANSPOSE")
LAYOUTS: dict[str, Callable[[Array], Array]] = {
    "CONV_2D": lambda kernel: np.moveaxis(kernel, -1, 1),
    "TRANSPOSE_CONV": lambda kernel: np.moveaxis(kernel, -1, 1),
    "DEPTHWISE_CONV_2D": lambda kernel: np.moveaxis(kernel, -1, 0),
    "CONV_3D": kernel_layout.from_spatial_first,
    "CONV_3D_TRANSPOSE": lambda kernel: kernel_layout.from_spatial_first(kernel).swapaxes(0, 1),
    "FULLY_CONNECTED": np.asarray,
    "EMBEDDING_LOOKUP": np.asarray,
}


def kernel_parts(operator: TfliteOperator, subgraph: TfliteSubgraph) -> list[TfliteTensor]:
    """The operands that hold its kernel."""
    if operator.type in _LSTMS:
        return _fixed(operator, subgraph, range(1, 5))
    if operator.type == "BATCH_MATMUL":
        return _fixed(operator, subgraph, [1]) or _fixed(operator, subgraph, [0])
    return _fixed(operator, subgraph, [0] if operator.type == "GATHER" else [1] if operator.type in LAYOUTS else [])


def kernel_of(operator: TfliteOperator, subgraph: TfliteSubgraph) -> Array | None:
    if (kernel := _joined(parts := kernel_parts(operator, subgraph), subgraph)) is None:
        return None
    if operator.type == "BATCH_MATMUL":
        options, is_right = operator.options, parts[0] is operator.inputs[1]
        return kernel_layout.from_matrix(kernel, bool(options.get("adjY")) if is_right else not options.get("adjX"))
    return LAYOUTS.get(operator.type, np.asarray)(kernel)


def bias_of(operator: TfliteOperator, subgraph: TfliteSubgraph) -> Array | None:
    places = [3 if "TRANSPOSE" in operator.type else 2] if operator.type in LAYOUTS else []
    return _joined(_fixed(operator, subgraph, range(12, 16) if operator.type in _LSTMS else places), subgraph)


def is_fixed(tensor: TfliteTensor, subgraph: TfliteSubgraph) -> bool:
    """Whether it is a constant, or merely rearranged from one."""
    if tensor.is_constant or not (writer := subgraph.writers.get(tensor)):
        return tensor.is_constant
    return writer.type in _MOVES and all(is_fixed(each, subgraph) for each in writer.operands)


def fixed_values(tensor: TfliteTensor, subgraph: TfliteSubgraph) -> Array:
    if tensor.is_constant:
        return real_values(tensor)
    writer = subgraph.writers[tensor]
    values, *others = (fixed_values(each, subgraph) for each in writer.operands)
    if writer.type == "TRANSPOSE":
        return values.transpose(others[0].tolist())
    return values.reshape(tensor.shape) if values.size == np.prod(tensor.shape) else values


def _fixed(operator: TfliteOperator, subgraph: TfliteSubgraph, places: Iterable[int]) -> list[TfliteTensor]:
    """These operands, if all are fixed."""
    parts = [operator.operand(at) for at in places]
    fixed = [part for part in parts if part and is_fixed(part, subgraph)]
    return fixed if len(fixed) == len(parts) else []


def _joined(parts: list[TfliteTensor], subgraph: TfliteSubgraph) -> Array | None:
    values = [fixed_values(part, subgraph) for part in parts]
    return np.concatenate(values) if len(values) > 1 else values[0] if values else None
