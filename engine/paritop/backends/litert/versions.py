"""The version that an operator declares, by which a runtime or a delegate tells whether it has the kernel."""

from dataclasses import replace
from functools import cache
from typing import Any

from paritop.backends.litert.schema import schema
from paritop.backends.litert.subgraph import TfliteOperator

_INT16 = {
    2: "EXP LEAKY_RELU LOG",
    3: """ABS ADD AVERAGE_POOL_2D BATCH_MATMUL CONCATENATION LOGISTIC MAX_POOL_2D MEAN MIRROR_PAD PACK PAD PADV2
        REDUCE_MAX REDUCE_MIN RELU RELU6 SOFTMAX TANH""",
    4: "CONV_2D GATHER MAXIMUM MINIMUM MUL RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SLICE SPLIT UNPACK",
    5: "DEPTHWISE_CONV_2D SUB TRANSPOSE",
    7: "FULLY_CONNECTED",
}
_BY_TYPE = {
    "int16": {kind: version for version, kinds in _INT16.items() for kind in kinds.split()},
    "int8": dict.fromkeys(("MAXIMUM", "MINIMUM", "RELU", "RELU6"), 2),
}
"""By result type, the first version of each operator that paritop ever makes with such a result."""
_DEQUANTIZE = {"int8": 2, "int16": 3, "float16": 3, "int4": 6, "int2": 7, "uint4": 8}
_CAST = {"float16": 5, "bfloat16": 7}
_BY_OPTION = {
    "FULLY_CONNECTED": {"keepNumDims": 5, "quantizedBiasType": 11},
    "CONV_2D": {"quantizedBiasType": 8},
    "GATHER": {"batchDims": 5},
    "RESIZE_BILINEAR": {"halfPixelCenters": 3},
    "RESIZE_NEAREST_NEIGHBOR": {"halfPixelCenters": 3, "alignCorners": 3},
    "STRIDED_SLICE": {"ellipsisMask": 6, "newAxisMask": 6, "offset": 8},
    "TRANSPOSE_CONV": {"fusedActivationFunction": 4, "quantizedBiasType": 5},
    "UNIDIRECTIONAL_SEQUENCE_LSTM": {"diagonalRecurrentTensors": 4},
}
_OVER_FOUR_AXES = {"PAD": 4, "PADV2": 4, "SELECT": 3, "SLICE": 5, "STRIDED_SLICE": 4, "TRANSPOSE": 4}
_BROADCAST_OVER_FOUR_AXES = {"DIV": 2, "MAXIMUM": 3, "MINIMUM": 3, "SUB": 3}


@cache
def code_of(kind: str, version: int = 1) -> Any:
    code = schema.OperatorCodeT()
    code.builtinCode, code.version = getattr(schema.BuiltinOperator, kind), version
    code.deprecatedBuiltinCode = min(code.builtinCode, schema.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES)
    return code


def versioned(operator: TfliteOperator) -> TfliteOperator:
    """The operator, with the first version that supports its types and options."""
    kind, options, shapes = operator.type, operator.options, [each.shape for each in operator.operands]
    needs = [_of_kind(operator), *(version for key, version in _BY_OPTION.get(kind, {}).items() if options.get(key))]
    needs += [_BY_TYPE.get(each.dtype, {}).get(kind, 1) for each in operator.outputs[:1]]
    if max(map(len, shapes), default=0) > 4:
        needs += [_OVER_FOUR_AXES.get(kind, 1), _BROADCAST_OVER_FOUR_AXES.get(kind, 1) if len(set(shapes)) > 1 else 1]
    return replace(operator, code=code_of(kind, max(needs)))


def _of_kind(operator: TfliteOperator) -> int:
    operands, options = operator.operands, operator.options
    match operator.type:
        case "DEQUANTIZE":
            per_channel = (coding := operands[0].coding) is not None and coding.scale.size > 1
            return max(_DEQUANTIZE.get(operands[0].dtype, 1), 5 if per_channel else 1)
        case "QUANTIZE" if operator.outputs[0].dtype == "int16":
            return 2
        case "EMBEDDING_LOOKUP" if operands[1].coding:
            return 5 if operands[1].dtype == "int2" else 4
        case "CAST":
            return max(_CAST.get(each.dtype, 1) for each in (*operands, *operator.outputs))
        case "CONV_2D" if operands[0].shape[-1:] > operands[1].shape[-1:]:
            return 6
        case "DEPTHWISE_CONV_2D" if options["dilationWFactor"] * options["dilationHFactor"] > 1:
            return 2
        case "FULLY_CONNECTED" if len(operator.inputs) == 2:
            return 6
        case "TRANSPOSE_CONV" if operator.operand(3):
            return 3
        case "TRANSPOSE" if len(operands[0].shape) > 5:
            return 6 if len(operands[0].shape) == 6 else 8
        case "BATCH_TO_SPACE_ND" | "SPACE_TO_BATCH_ND" if len(operands[0].shape) != 4:
            return 3
        case "DYNAMIC_UPDATE_SLICE" if operands[2].dtype == "int64":
            return 2
        case "BROADCAST_TO" | "FLOOR_DIV":
            return 2
    return 1
