"""The interface and the precision of a graph of ATen operators."""

from dataclasses import replace

import numpy as np

from paritop.backends.shared import fingerprints
from paritop.backends.shared.aten import operators
from paritop.backends.shared.aten.program import AtenCall, AtenProgram, tensors_in
from paritop.backends.shared.hint_nodes import HintNode, HintRole, arithmetic
from paritop.backends.shared.interface_hints import HintGraph
from paritop.backends.shared.operator_families import family_of
from paritop.core.graph import OpFamily
from paritop.core.model import Precision, Signature
from paritop.core.tensors import QuantizationGrid

HALVES = ("float16", "bfloat16")
_SIGNS = {"mul": "*", "div": "/", "add": "+", "sub": "-"}
_NO_OPERANDS = ("alpha", "dim", "dims", "dim0", "dim1", "step")
_INNER_PRECISIONS = {"float16": Precision.FP16, "bfloat16": Precision.FP16, **{each.value: each for each in Precision}}


def signature(name: str, program: AtenProgram) -> Signature:
    graph = HintGraph(_hint(call, program) for call in program.calls)
    return graph.signature(name, [(spec.name, spec) for spec in program.inputs], program.outputs)


def precision(program: AtenProgram) -> Precision:
    found = [Precision.FP16 for tensor in program.tensors.values() if tensor.dtype in HALVES]
    for call in program.calls:
        found.append(_INNER_PRECISIONS.get(call.inner_type, Precision.FP32))
        if call.operator.startswith("quantize_") and not operators.is_stored(call.inputs[0], program):
            found.append(Precision.INT8 if grid_of(call) else Precision.DYNAMIC)
        elif "quantize" in call.target:
            found.append(Precision.WEIGHTS)
    return max(found, key=lambda each: (each.coarseness, each is Precision.DYNAMIC), default=Precision.FP32)


def kernels_to_fingerprint(program: AtenProgram) -> list[str]:
    constants = {name: each for name, each in program.tensors.items() if each.is_constant and "float" in each.dtype}
    return [name for name, each in constants.items() if fingerprints.is_wanted(map(int, np.asarray(each.shape)))]


def grid_of(call: AtenCall) -> QuantizationGrid | None:
    """That of a call that quantizes or dequantizes with one fixed scale."""
    numbers = [call.arguments.get(key) for key in ("scale", "zero_point", "quant_min", "quant_max")]
    if not call.operator.endswith("quantize_per_tensor") or not all(isinstance(each, int | float) for each in numbers):
        return None
    return QuantizationGrid(*numbers)  # type: ignore[arg-type]


def _hint(call: AtenCall, program: AtenProgram) -> HintNode:
    operands = [value for key, value in call.arguments.items() if key not in _NO_OPERANDS]
    first = next(iter(call.inputs), "")
    stored = program.shape(first) if operators.is_stored(first, program) else ()
    return replace(
        _role(call, program),
        operator=operators.common_name(call),
        name=call.name,
        constants=program.numbers(operands),
        stored_shape=[size for size in stored if isinstance(size, int)],
        reduces=family_of(operators.common_name(call)) is OpFamily.REDUCE,
        input_names=call.inputs,
    )


def _role(call: AtenCall, program: AtenProgram) -> HintNode:
    inputs, outputs, read = call.inputs, call.outputs, operators.values_read(call)
    group = operators.family(call, program)
    if inputs and not read:
        return HintNode(HintRole.SHAPE, inputs, outputs)
    if grid := grid_of(call):
        role = HintRole.DEQUANTIZE if call.operator.startswith("de") else HintRole.QUANTIZE
        return HintNode(role, inputs, outputs, inputs[:1], grid=grid)
    if group is OpFamily.LOOKUP and (table := program.shape(inputs[0])):
        ids = list(tensors_in(call.arguments.get("indices", call.arguments.get("index"))))
        axis = call.arguments.get("dim", 0)
        if len(ids) == 1 and isinstance(rows := table[axis], int) and None not in (call.arguments.get("indices") or ()):
            return HintNode(HintRole.LOOKUP, inputs, outputs, ids, rows)
    if group in (OpFamily.MOVE, OpFamily.CAST):
        return HintNode(HintRole.MOVE, inputs, outputs, read[:1])
    if group is OpFamily.CONCAT or call.operator == "where":
        return HintNode(HintRole.MOVE, inputs, outputs, inputs[call.operator == "where" :])
    if call.operator in _SIGNS and "other" in call.arguments:
        operands = [call.arguments["self"], call.arguments["other"]]
        small = [numbers if len(numbers := program.numbers(each)) <= 4 else [] for each in operands]
        names = [next(tensors_in(each), "") for each in operands]
        node = arithmetic(_SIGNS[call.operator], names, outputs, [float(np.mean(each or [0])) for each in small])
        return replace(node, inputs=inputs)
    return HintNode(HintRole.OTHER, inputs, outputs)
