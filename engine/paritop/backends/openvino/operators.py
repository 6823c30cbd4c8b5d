"""What an OpenVINO layer does, in the common vocabulary, and its weights in the canonical layout."""

from typing import Any

import numpy as np

from paritop.backends.openvino.model_info import DTYPES
from paritop.backends.openvino.startup import CORE, ov
from paritop.backends.shared import kernel_layout
from paritop.backends.shared.operator_families import activation, clipping, family_of, is_recurrence
from paritop.core.graph import OpFamily
from paritop.core.tensors import Array

_COPIED = {
    "axis": "axis", "alpha": "alpha", "eps": "epsilon", "epsilon": "epsilon", "kernel": "kernel",
    "strides": "strides", "dilations": "dilations", "eps_mode": "epsilon_mode",
}  # fmt: skip
_PADDINGS = {"same_upper": "same", "same_lower": "same_lower", "valid": "valid"}
_KERNELS = {"LSTMSequence": 4, "LSTMCell": 3, "GRUSequence": 3, "GRUCell": 2, "RNNSequence": 3, "RNNCell": 2}


def constant(op: Any, at: int, stored: set[str]) -> Array | None:
    """The value of an input that is made of weights alone. `stored` names the layers that are."""
    if at >= op.get_input_size() or (port := op.input_value(at)).get_node().get_name() not in stored:
        return None
    source = port.get_node()
    if source.get_type_name() == "Convert" and port.get_element_type().is_real():
        source = source.input_value(0).get_node()
    if source.get_type_name() == "Constant" and source.get_output_element_type(0).to_string() in DTYPES.keys() - {
        "bf16"
    }:
        return np.asarray(source.get_data()).reshape(list(source.get_output_shape(0)))
    wide = ov.opset13.convert(port, "f32" if port.get_element_type().is_real() else "i64")
    model = ov.Model([ov.opset13.result(wide)], [])
    return np.array(CORE.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})({})[0])


def family(op: Any, stored: set[str]) -> OpFamily:
    kind = op.get_type_name()
    if kind == "Gather" and op.input_value(0).get_node().get_name() in stored:
        return OpFamily.LOOKUP
    if kind in ("Loop", "TensorIterator") and hasattr(op, "get_function"):
        body = [one.get_type_name() for one in op.get_function().get_ops()]
        return (
            OpFamily.RECURRENT if is_recurrence(body) or OpFamily.RECURRENT in map(family_of, body) else OpFamily.OTHER
        )
    return family_of(kind)


def attributes(op: Any, group: OpFamily, stored: set[str]) -> dict[str, Any]:
    kind = op.get_type_name()
    given = {} if group in (OpFamily.OTHER, OpFamily.RECURRENT) else op.get_attributes()
    found = {key: given[name] for name, key in _COPIED.items() if name in given}

    def listed(at: int) -> list[Any]:
        return [] if (value := constant(op, at, stored)) is None else value.ravel().tolist()

    if group in (OpFamily.CONV, OpFamily.POOL):
        found["padding"] = _PADDINGS.get(given["auto_pad"].lower(), [*given["pads_begin"], *given["pads_end"]])
        found.setdefault("dilations", [1] * len(found["strides"]))
        if kind == "AvgPool":
            found["count_include_pad"] = not given["exclude-pad"]
        elif group is OpFamily.POOL:
            found.pop("axis", None)
        elif (shape := op.get_input_partial_shape(1)).is_static:
            sizes = list(shape.to_shape())
            found |= {"kernel": sizes[-len(found["strides"]) :], "groups": sizes[0] if "Group" in kind else 1}
    elif kind == "Clamp":
        found |= clipping(given["min"], given["max"])
    elif kind == "PRelu" and len(slope := listed(1)) == 1:
        found |= {"activation": "leaky_relu", "alpha": slope[0]}
    elif group is OpFamily.ACTIVATION:
        found |= activation(kind)
    elif group is OpFamily.RESIZE:
        found["mode"] = given["mode"].lower().partition("_")[0].removeprefix("bi")
        found["coordinates"] = given.get("coordinate_transformation_mode", "asymmetric").removeprefix("pytorch_")
        if found["mode"] == "nearest":
            found["rounding"] = given.get("nearest_mode", "floor")
    elif group is OpFamily.PAD:
        found |= {"fill": given["pad_mode"]} | ({"padding": pads} if (pads := listed(1) + listed(2)) else {})
    elif (group is OpFamily.REDUCE or kind in ("Transpose", "MVN")) and (axes := listed(1)):
        found["perm" if kind == "Transpose" else "axis"] = axes
    return found


def kernel_place(op: Any, group: OpFamily, stored: set[str]) -> int | None:
    kind = op.get_type_name()
    places = {"MatMul": [1, 0], "Gather": [0]}.get(kind, [1] if group is OpFamily.CONV else [])
    places += [_KERNELS[kind]] if kind in _KERNELS else []
    return next((at for at in places if op.input_value(at).get_node().get_name() in stored), None)


def weights(op: Any, stored: set[str]) -> dict[str, Array | None]:
    kind, group = op.get_type_name(), family(op, stored)
    if kind == "BatchNormInference":
        return {"offset": constant(op, 2, stored), "variance": constant(op, 4, stored)}
    if (at := kernel_place(op, group, stored)) is None or (kernel := constant(op, at, stored)) is None:
        return {}
    bias = None
    if group is OpFamily.CONV:
        groups = len(kernel) if "Group" in kind else 1
        kernel = kernel.reshape(-1, *kernel.shape[2:]) if "Group" in kind else kernel
        kernel = kernel_layout.from_transposed(kernel, groups) if "Backprop" in kind else kernel
    elif kind == "MatMul":
        given = op.get_attributes()
        kernel = kernel_layout.from_matrix(kernel, given["transpose_b"] if at else not given["transpose_a"])
    elif group is OpFamily.RECURRENT:
        kernel = kernel[0] if kernel.ndim == 3 else kernel
        if kind.startswith("LSTM"):
            kernel, bias = kernel_layout.from_gates(kernel, "fico"), constant(op, at + 2, stored)
            bias = None if bias is None else kernel_layout.from_gates(bias.ravel()[: len(kernel)], "fico")
    return {"kernel": kernel, "bias": bias}
