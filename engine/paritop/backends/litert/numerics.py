"""The number types that an operator of a TFLite model computes in and stores its constants in."""

from typing import Any

from paritop.backends.litert.model_file import TYPES
from paritop.backends.litert.subgraph import CALLS, TfliteSubgraph, listed
from paritop.core.graph import FloatType, Op, OpFamily, OpNumerics, coarsest

_HALVES = {"float16": FloatType.FP16, "bfloat16": FloatType.BF16}
_BIAS_TYPES = ("int32", "int64")
_PRODUCTS = (OpFamily.CONV, OpFamily.DENSE)


def numerics(op: Op, operator: Any, subgraph: TfliteSubgraph) -> OpNumerics:
    inputs = [index for index in listed(operator.inputs) if index >= 0]
    constants = [index for index in inputs if subgraph.names.of[index] not in op.inputs]
    stored = [subgraph.tensors[part] for index in constants for part in _parts(index, subgraph)]
    scales = [
        [abs(float(scale)) for scale in tensor.quantization.scale]
        for tensor in stored
        if _is_quantized(tensor) and TYPES[tensor.type] not in _BIAS_TYPES
    ]
    step = max((max(each) for each in scales), default=0.0)
    results = [subgraph.tensors[index] for index in listed(operator.outputs)]
    computed = results if op.family is OpFamily.CAST else [*results, *(subgraph.tensors[index] for index in inputs)]
    has_integers = any(map(_is_quantized, (*computed, *stored)))
    unknown = (
        subgraph.kind(operator).startswith((*CALLS, "CUSTOM"))
        or (op.family in (OpFamily.RECURRENT, OpFamily.OTHER) and has_integers)
        or (op.type == "FAKE_QUANT")
    )
    # An integer kernel that meets float values quantizes them on the fly.
    hybrid = op.family in _PRODUCTS and not _is_quantized(results[0])
    return OpNumerics(
        arithmetic=None if unknown else _float_type(computed),
        constants=_float_type(stored),
        kernel_step=step if op.weights else 0.0,
        per_channel=any(len(each) > 1 for each in scales),
        constant_step=0.0 if op.weights else step,
        quantizes_input=hybrid and bool(step),
    )


def _parts(index: int, subgraph: TfliteSubgraph) -> list[int]:
    """A constant, and those that it is decoded or rearranged from."""
    parts = [index]
    while parts[-1] in subgraph.writers and (sources := listed(subgraph.operators[subgraph.writers[parts[-1]]].inputs)):
        if subgraph.kind(subgraph.operators[subgraph.writers[parts[-1]]]) == "SHAPE":
            break
        parts.append(sources[0])
    return parts


def _is_quantized(tensor: Any) -> bool:
    coding = tensor.quantization
    return "int" in TYPES[tensor.type] and bool(coding) and coding.scale is not None and any(coding.scale)


def _float_type(tensors: list[Any]) -> FloatType:
    return coarsest(_HALVES.get(TYPES[tensor.type], FloatType.FP32) for tensor in tensors)
