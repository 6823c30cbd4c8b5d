"""The name for how coarsely a model rounds."""

from collections.abc import Iterable

from paritop.core.graph import Graph, NumberType, coarsest
from paritop.core.graph_walk import ordered
from paritop.core.model import Precision

_BY_WEIGHTS = {
    NumberType.INT32: Precision.INT16,  # A quantized bias uses about as many of its bits.
    NumberType.FP16: Precision.FP16,
    NumberType.BF16: Precision.BF16,
    NumberType.INT16: Precision.INT16,
    NumberType.INT8: Precision.WEIGHTS,
    NumberType.FP8: Precision.FLOAT8_WEIGHTS,
    NumberType.INT4: Precision.INT4_WEIGHTS,
}
_CALIBRATED = {NumberType.INT8: Precision.INT8, NumberType.FP8: Precision.FLOAT8, NumberType.INT4: Precision.INT4}


def precision_of(graph: Graph, outputs: Iterable[str]) -> Precision:
    """A graph's precision. Only the operators that lead to these outputs or to the state count."""
    writers = {name: op for op in graph.ops for name in op.outputs}
    ends = [*outputs, *(stored for stored, _ in graph.state)]
    ends += [name for op in graph.bodies for name in op.operands]
    live = ordered(ends, lambda name: writers[name].operands if name in writers else ())
    ops = [*(writers[name] for name in live if name in writers), *graph.bodies]
    known = [op for op in ops if op.arithmetic is not NumberType.UNKNOWN]
    stored = [graph.constants[name].stored_as for name in live if name in graph.constants]
    weights = coarsest(each for each in stored if each is not NumberType.UNKNOWN)
    activations = coarsest(op.arithmetic for op in known if not op.quantizes_input)
    if activations in _CALIBRATED:
        return Precision.INT4 if weights is NumberType.INT4 else _CALIBRATED[activations]
    if weights is NumberType.INT8 and activations is NumberType.INT16:
        return Precision.INT16X8
    if any(op.quantizes_input for op in known) and weights not in (NumberType.FP8, NumberType.INT4):
        return Precision.DYNAMIC
    found = _BY_WEIGHTS.get(coarsest([weights, activations]), Precision.FP32)
    is_unknown = len(known) < len(ops) or NumberType.UNKNOWN in stored
    return Precision.UNKNOWN if is_unknown and not found.quantized else found
