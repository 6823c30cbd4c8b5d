"""New calibrated ranges for a TFLite subgraph, within what its integer kernels allow."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping

import numpy as np

from paritop.backends.litert.coding import TfliteCoding
from paritop.backends.litert.graph import grid_of
from paritop.backends.litert.kernels import KERNELS, copies_codes
from paritop.backends.litert.rewriting import Limits, blank
from paritop.backends.litert.subgraph import TfliteOperator, TfliteSubgraph, TfliteTensor

_FIXED_RESULTS = ("L2_NORMALIZATION", "LOGISTIC", "LOG_SOFTMAX", "SOFTMAX", "TANH")
_COMPARISONS = ("EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL", "NOT_EQUAL")
"""The comparison operators, whose kernels abort on a scale over 1."""
_AVERAGING = ("AVERAGE_POOL_2D", "RESIZE_BILINEAR")
"""The operators that need the whole range of their input, however narrow that of their result is."""


def takes_other_ranges(operator: TfliteOperator) -> bool:
    if operator.unknown or operator.reads_as or operator.calls or operator.type not in KERNELS:
        return False
    has_state = "VARIABLE" in operator.type or any(each.table.isVariable for each in operator.operands)
    return not has_state and operator.type not in _COMPARISONS


def recalibrated(
    subgraph: TfliteSubgraph, ranges: Mapping[str, Limits], unchanged: Collection[TfliteOperator]
) -> dict[TfliteTensor, TfliteTensor]:
    """For each tensor that gets another range, one that has it. The `unchanged` operators keep their kernels.

    A kernel that copies codes has one range on both sides, so a new one spreads through it. The subgraph's own inputs
    and outputs keep theirs, on which its callers rely.
    """
    ends = {*subgraph.inputs, *subgraph.outputs}

    def is_free(tensor: TfliteTensor) -> bool:
        if tensor in ends or tensor.is_constant or not grid_of(tensor) or not (writer := subgraph.writers.get(tensor)):
            return False
        return writer not in unchanged or (takes_other_ranges(writer) and writer.type not in _FIXED_RESULTS)

    def span(tensor: TfliteTensor) -> Limits:
        return spans.get(tensor) or span_of(tensor)

    spans: dict[TfliteTensor, Limits] = {}
    for tensor, writer in subgraph.writers.items():
        if tensor.name in ranges and is_free(coded := writer.operands[0] if writer.type == "DEQUANTIZE" else tensor):
            low, high = ranges[tensor.name]
            if not -np.inf < low <= high < np.inf or low == high == 0:
                raise ValueError(f"{tensor.name} cannot be quantized to the range from {low:g} to {high:g}")
            spans[coded] = _union([(low, high), *filter(None, [spans.get(coded)])])
    if not spans:
        return {}
    copying = [
        (each, [one for one in each.operands if one.coding], [one for one in each.outputs if one.coding])
        for each in subgraph.operators
        if each in unchanged and copies_codes(each) and takes_other_ranges(each)
    ]
    readers = Counter(tensor for each in subgraph.operators for tensor in set(each.operands))
    for operator, inputs, outputs in reversed(copying):
        if not spans.keys().isdisjoint(outputs):
            for tensor in (each for each in inputs if each not in spans and is_free(each)):
                is_all = readers[tensor] == 1 and operator.type not in _AVERAGING
                spans[tensor] = _union(map(span, outputs if is_all else [tensor, *outputs]))
    for _, inputs, outputs in copying:
        if not spans.keys().isdisjoint([*inputs, *outputs]):
            shared = span(outputs[0]) if len(inputs) > 1 and outputs[0] in spans else _union(map(span, inputs))
            spans |= dict.fromkeys(filter(is_free, outputs), shared)
    return {
        tensor: blank(tensor, tensor.dtype, _covering(limits, tensor.dtype))
        for tensor, limits in spans.items()
        if limits != span_of(tensor)
    }


def span_of(tensor: TfliteTensor) -> Limits:
    return grid.span if (grid := grid_of(tensor)) else (-np.inf, np.inf)


def _union(spans: Iterable[Limits]) -> Limits:
    lows, highs = zip(*spans, strict=True)
    return min(0, *lows), max(0, *highs)


def _covering(limits: Limits, dtype: str) -> TfliteCoding:
    (low, high), codes = limits, np.iinfo(dtype)
    if dtype == "int16":
        return TfliteCoding.single(max(-low, high) / codes.max, calibrated=limits)
    scale = (high - low) / (codes.max - codes.min)
    return TfliteCoding.single(scale, codes.min + round(-low / scale))
