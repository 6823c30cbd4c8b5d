"""What an ATen operator does, in the common vocabulary."""

import re
from collections.abc import Container
from typing import Any

from paritop.backends.shared.aten.program import AtenCall, AtenProgram
from paritop.backends.shared.operator_families import activation, clipping, family_of, resizing
from paritop.core.graph import OpFamily

_KNOWN_AS = {
    "Cast": "float to to_dim_order type_as convert_element_type",
    "Identity": "alias clone clone_dim_order contiguous copy detach dim_order lift_fresh",
    "Dropout": "feature_alpha_dropout feature_dropout native_dropout",
    "Reshape": "as_strided reshape_as unflatten unsafe_view view view_as et_view",
    "Transpose": "movedim numpy_T mT permute swapaxes t",
    "Slice": "chunk narrow select split_with_sizes tensor_split unbind unfold",
    "Gather": "index index_select",
    "Expand": "expand_as repeat repeat_interleave",
    "Conv": "convolution",
    "MatMul": "addmm baddbmm bmm linear mm",
    "Concat": "cat hstack vstack",
    "Clip": "clamp clamp_max clamp_min hardtanh",
    "Softmax": "safe_softmax",
    "MaxPool": "max_pool_with_indices",
    "BatchNormalization": "batch_norm",
    "GroupNormalization": "group_norm",
    "InstanceNormalization": "instance_norm",
    "LayerNormalization": "layer_norm",
    "RMSNormalization": "rms_norm",
    "Pad": "constant_pad_nd reflection_pad replication_pad",
    "Range": "arange",
    "Trilu": "tril triu",
    "If": "cond",
    "While": "while_loop",
    "RNN": "rnn_relu rnn_tanh",
}
_COMMON_NAMES = {name: common for common, names in _KNOWN_AS.items() for name in names.split()}
_MEMBERS = {
    OpFamily.ARITHMETIC: """addcdiv addcmul bitwise_and bitwise_not bitwise_or expm1 floor_div invert lerp log1p
        logical_xor masked_fill remainder rsub scaled_add scaled_sub trunc_div""",
    OpFamily.ACTIVATION: "log_sigmoid",
    OpFamily.MOVE: "channel_shuffle flip pixel_shuffle pixel_unshuffle roll",
    OpFamily.REDUCE: """adaptive_avg_pool adaptive_max_pool amax amin linalg_vector_norm logsumexp norm std var
        var_mean""",
    OpFamily.RANDOM: "exponential normal normal_functional poisson randperm uniform",
}
_FAMILIES = {name: family for family, names in _MEMBERS.items() for name in names.split()}
_SIZE_ONLY = re.compile(r"sym_\w+|\w+_like|new_(zeros|ones|full|empty)|exponential|normal_functional|uniform")
_SIZE_OF_OTHER = ("expand_as", "reshape_as", "type_as", "view_as")
_KERNEL_ARGUMENTS = {"addmm": ("mat2",), "mm": ("mat2", "self"), "matmul": ("other", "self"), "bmm": ("mat2", "self")}
_COPIED = {"eps": "epsilon", "dim": "axis", "negative_slope": "alpha", "num_groups": "groups", "group": "groups"}
_SETTINGS = re.compile(r"dim[01s]?|dim_order|step|dtype|layout|memory_format|momentum|dropout(_p)?")
_VALUES = re.compile(r"self|other|exponent|s|(fill_)?value|(min|max)(_val)?|alpha|beta|weight|threshold")
_TAKE_SIZES = (OpFamily.ARITHMETIC, OpFamily.MOVE, OpFamily.PAD, OpFamily.RANK, OpFamily.RESIZE, OpFamily.OTHER)


def common_name(call: AtenCall) -> str:
    """The name by which other formats know it, or else one that cannot be taken for theirs."""
    name, given = re.sub(r"[123]d", "", call.operator), call.arguments
    if name in ("max", "min") and call.tensor("other"):
        return f"{name}imum"
    if name in ("add", "sub") and is_scaled(call):
        return f"scaled_{name}"
    if name == "div" and given.get("rounding_mode"):
        return f"{given['rounding_mode']}_div"
    if name == "convolution" and given["transposed"]:
        return "ConvTranspose"
    return "Resize" if name.startswith("upsample_") else _COMMON_NAMES.get(name, name)


def is_scaled(call: AtenCall) -> bool:
    """Whether a sum has a factor on one of its terms."""
    return any(call.arguments.get(key, 1) != 1 for key in ("alpha", "beta"))


def family(call: AtenCall, program: AtenProgram, fixed: Container[str] = ()) -> OpFamily:
    """The family of a call. `fixed` holds the tensors that are the same in every run."""
    name, given = common_name(call), call.arguments
    if name == "Gather" and call.tensor("self") in fixed:
        return OpFamily.LOOKUP
    if name in ("max", "min") and len(call.outputs) > 1:
        return OpFamily.RANK
    if name.startswith("adaptive") and set(program.numbers(given["output_size"])) != {1}:
        return OpFamily.POOL
    if "dropout" in call.operator and given.get("train") and given.get("p"):
        return OpFamily.RANDOM
    return _FAMILIES.get(name) or family_of(name)


def values_read(call: AtenCall) -> list[str]:
    """Its operands, less those of which it takes only the size or the type."""
    if _SIZE_ONLY.fullmatch(call.operator):
        return []
    if call.operator == "copy" or call.target.startswith("aten.normal_."):
        return call.inputs[1:]
    return call.inputs[:1] if call.operator in _SIZE_OF_OTHER else call.inputs


def number_operands(call: AtenCall, group: OpFamily, program: AtenProgram) -> dict[str, Any]:
    """The arguments that are numbers or lists of them, and that it computes with or takes sizes from.

    A whole number that meets float values, as in `x * 2`, is given as a float.
    """
    is_float = any("float" in program.dtype(name) for name in (*call.inputs, *call.outputs))
    found: dict[str, Any] = {}
    for key, value in {} if group is OpFamily.CAST else call.arguments.items():
        numbers = [each for each in (value if isinstance(value, list) else [value]) if type(each) in (int, float)]
        if not numbers or _SETTINGS.fullmatch(key) or (key in ("alpha", "beta") and value == 1):
            continue
        if float in map(type, numbers) or (is_float and _VALUES.fullmatch(key)):
            numbers = list(map(float, numbers))
        elif group not in _TAKE_SIZES and not _VALUES.fullmatch(key):
            continue
        found[key] = numbers if isinstance(value, list) else numbers[0]
    return found


def kernel_argument(call: AtenCall, group: OpFamily, fixed: Container[str]) -> str:
    """The name of the argument that is its kernel, if it has one."""
    if group not in (OpFamily.CONV, OpFamily.DENSE, OpFamily.LOOKUP):
        return ""
    return next((key for key in _KERNEL_ARGUMENTS.get(call.operator, ("weight",)) if call.tensor(key) in fixed), "")


def lookup_ids(call: AtenCall, program: AtenProgram) -> tuple[str, int] | None:
    """The tensor that holds a lookup's ids, and how many rows its table has."""
    given, table = call.arguments, program.shape(call.inputs[0])
    ids = given.get("indices", given.get("index"))
    ids = ids[0] if isinstance(ids, list) and len(ids) == 1 else ids
    rows = table[given.get("dim", 0)] if table else None
    return (ids["tensor"], rows) if isinstance(ids, dict) and isinstance(rows, int) else None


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
