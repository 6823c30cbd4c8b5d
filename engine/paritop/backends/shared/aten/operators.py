"""What an ATen operator does, in the common vocabulary."""

import re
from typing import Any

from paritop.backends.shared.aten.program import AtenCall, AtenProgram
from paritop.backends.shared.operator_families import activation, clipping, family_of, resizing
from paritop.core.graph import OpFamily

_KNOWN_AS = {
    "Cast": "alias clone contiguous copy detach dim_order feature_dropout float lift_fresh to to_dim_order type_as "
    "clone_dim_order dequantize_per_tensor dequantize_per_channel quantize_per_tensor",
    "Reshape": "as_strided reshape_as unflatten unsafe_view view view_as et_view",
    "Transpose": "movedim numpy_T mT swapaxes t pixel_shuffle pixel_unshuffle channel_shuffle roll flip",
    "Slice": "chunk narrow select split_with_sizes tensor_split unbind unfold",
    "Gather": "index index_select",
    "Expand": "expand_as repeat repeat_interleave",
    "MatMul": "addmm baddbmm bmm linear mm",
    "Concat": "cat hstack vstack",
    "Where": "masked_fill",
    "Mul": "rsub addcmul lerp logical_xor bitwise_and bitwise_or bitwise_not and or invert log1p expm1 remainder",
    "Clip": "clamp clamp_max clamp_min hardtanh",
    "Sigmoid": "log_sigmoid",
    "Softmax": "safe_softmax",
    "ReduceMean": "adaptive_avg_pool adaptive_max_pool amax amin linalg_vector_norm logsumexp norm std var var_mean",
    "MaxPool": "max_pool_with_indices",
    "Normalization": "batch_norm group_norm instance_norm layer_norm rms_norm",
    "Pad": "constant_pad_nd reflection_pad replication_pad",
    "Range": "arange",
    "Trilu": "tril triu",
    "If": "cond",
    "While": "while_loop",
    "RNN": "rnn_relu rnn_tanh",
}
_COMMON_NAMES = {name: common for common, names in _KNOWN_AS.items() for name in names.split()}
_SIZE_ONLY = re.compile(r"sym_\w+|\w+_like|new_(zeros|ones|full|empty)|assert_\w+")
_SIZE_OF_OTHER = ("expand_as", "reshape_as", "type_as", "view_as")
_KERNEL_ARGUMENTS = {"addmm": ("mat2",), "mm": ("mat2", "self"), "matmul": ("other", "self"), "bmm": ("mat2", "self")}
_COPIED = {"eps": "epsilon", "dim": "axis", "negative_slope": "alpha", "num_groups": "groups", "group": "groups"}


def common_name(call: AtenCall) -> str:
    """A name for it that `operator_families` knows."""
    name = re.sub(r"[123]d", "", call.operator)
    if name in ("max", "min") and call.tensor("other"):
        return f"{name}imum"
    return "Resize" if name.startswith("upsample_") else _COMMON_NAMES.get(name, name)


def family(call: AtenCall, program: AtenProgram) -> OpFamily:
    found = family_of(common_name(call))
    if call.operator in ("index", "index_select") and is_stored(call.tensor("self"), program):
        return OpFamily.LOOKUP
    if call.operator in ("max", "min") and len(call.outputs) > 1:
        return OpFamily.RANK
    if call.operator.startswith("adaptive") and set(program.numbers(call.arguments["output_size"])) != {1}:
        return OpFamily.POOL
    return OpFamily.OTHER if call.delegate else found


def values_read(call: AtenCall) -> list[str]:
    """Its operands, less those of which it takes only the size or the type."""
    if _SIZE_ONLY.fullmatch(call.operator):
        return []
    if call.operator == "copy":
        return call.inputs[1:]
    return call.inputs[:1] if call.operator in _SIZE_OF_OTHER else call.inputs


def is_stored(tensor: str, program: AtenProgram) -> bool:
    """Whether it is a constant, perhaps cast, scaled or rearranged."""
    while (writer := program.writers.get(tensor)) and writer.inputs:
        if any(not is_stored(other, program) for other in writer.inputs[1:] if other not in program.writers):
            return False
        if family_of(common_name(writer)) not in (OpFamily.MOVE, OpFamily.CAST):
            return False
        tensor = writer.inputs[0]
    return tensor in program.tensors and program.tensors[tensor].is_constant


def kernel_argument(call: AtenCall, program: AtenProgram) -> str:
    """The name of the argument that is its kernel, if it has one."""
    if family(call, program) not in (OpFamily.CONV, OpFamily.DENSE, OpFamily.LOOKUP):
        return ""
    keys = _KERNEL_ARGUMENTS.get(call.operator, ("weight",))
    return next((key for key in keys if is_stored(call.tensor(key), program)), "")


def attributes(call: AtenCall, group: OpFamily, program: AtenProgram) -> dict[str, Any]:
    given, kind = call.arguments, call.operator
    found = {key: given[name] for name, key in _COPIED.items() if program.numbers(given.get(name))}
    if group in (OpFamily.CONV, OpFamily.POOL) and "padding" in given:
        found |= _window(call, program)
    elif common_name(call) == "Clip":
        limits = (program.numbers(given.get(key, given.get(f"{key}_val"))) for key in ("min", "max"))
        found |= clipping(*(each[0] if each else None for each in limits))
    elif group is OpFamily.ACTIVATION:
        found |= activation(kind) | {key: given[key] for key in ("approximate", "alpha") if key in given}
    elif group is OpFamily.RESIZE:
        mode = next((each for each in ("nearest", "cubic") if each in kind), "linear")
        found |= resizing(mode, bool(given.get("align_corners")), mode != "nearest" or "exact" in kind)
    elif group is OpFamily.PAD:
        pads = program.numbers(given.get("pad", given.get("padding")))  # Pairs, from the last axis backwards.
        unpadded = [0] * (len(program.shape(call.outputs[0])) - len(pads) // 2)
        found["padding"] = [*unpadded, *pads[0::2][::-1], *unpadded, *pads[1::2][::-1]]
        found["fill"] = given.get("mode", kind.partition("_")[0])
    elif kind == "permute":
        found["perm"] = program.numbers(given["dims"])
    elif kind in ("transpose", "t") and (rank := len(program.shape(call.outputs[0]))):
        first, second = given.get("dim0", 0) % rank, given.get("dim1", -1) % rank
        found["perm"] = [{first: second, second: first}.get(axis, axis) for axis in range(rank)]
    return found


def _window(call: AtenCall, program: AtenProgram) -> dict[str, Any]:
    given = call.arguments
    named = re.search(r"([123])d", call.operator)
    rank = int(named[1]) if named else len(program.shape(call.tensor("weight"))) - 2

    def each_axis(value: Any) -> list[Any]:
        numbers = program.numbers(value)
        return numbers * rank if len(numbers) == 1 else numbers

    kernel = each_axis(given.get("kernel_size")) or list(program.shape(call.tensor("weight"))[2:])
    return {
        "kernel": kernel,
        "strides": each_axis(given["stride"]) or kernel,
        "dilations": each_axis(given.get("dilation", 1)),
        "padding": given["padding"] if isinstance(given["padding"], str) else each_axis(given["padding"]) * 2,
    } | {key: given[key] for key in ("groups", "count_include_pad", "ceil_mode") if key in given}
