"""What an OpenVINO layer does, in the common vocabulary, and its weights in the canonical layout."""

import math
from collections.abc import Callable
from typing import Any

from paritop.backends.openvino.folding import fold
from paritop.backends.openvino.layers import IrLayer, IrPort
from paritop.backends.shared import kernel_layout
from paritop.backends.shared.float_ops import batch_norm
from paritop.backends.shared.operator_families import activation, clipping, family_of, is_recurrence
from paritop.core.graph import SMALL_CONSTANT, OpFamily
from paritop.core.tensors import Array

_COPIED = {
    "axis": "axis", "alpha": "alpha", "eps": "epsilon", "epsilon": "epsilon", "kernel": "kernel",
    "strides": "strides", "dilations": "dilations", "eps_mode": "epsilon_mode",
}  # fmt: skip
_PADDINGS = {"same_upper": "same", "same_lower": "same_lower", "valid": "valid"}
_KERNELS = {"LSTMSequence": 4, "LSTMCell": 3, "GRUSequence": 3, "GRUCell": 2, "RNNSequence": 3, "RNNCell": 2}


def family(layer: IrLayer) -> OpFamily:
    if layer.type == "Gather" and layer.reads[0].layer.is_stored:
        return OpFamily.LOOKUP
    if layer.type in ("Loop", "TensorIterator"):
        body = [each.type for each in layer.bodies[0]]
        if is_recurrence(body) or OpFamily.RECURRENT in map(family_of, body):
            return OpFamily.RECURRENT
    return family_of(layer.type)


def attributes(layer: IrLayer, group: OpFamily) -> dict[str, Any]:
    kind = layer.type
    given = {} if group in (OpFamily.OTHER, OpFamily.RECURRENT, OpFamily.ARITHMETIC) else layer.given
    found = {key: given[name] for name, key in _COPIED.items() if name in given}

    def listed(at: int) -> list[Any]:
        port = layer.reads[at] if at < len(layer.reads) else None
        is_short = port and port.layer.is_stored and math.prod(port.shape or ()) <= SMALL_CONSTANT
        return value.ravel().tolist() if port and is_short and (value := fold(port)) is not None else []

    if group in (OpFamily.CONV, OpFamily.POOL):
        found["padding"] = _PADDINGS.get(given["auto_pad"].lower(), [*given["pads_begin"], *given["pads_end"]])
        found.setdefault("dilations", [1] * len(found["strides"]))
        if kind == "AvgPool":
            found["count_include_pad"] = not given["exclude-pad"]
        elif group is OpFamily.POOL:
            found.pop("axis", None)
        elif sizes := list(layer.reads[1].shape or ()):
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


def table_rows(layer: IrLayer) -> int | None:
    """The number of rows of the stored table that a Gather reads, if it is known."""
    shape, axis = layer.reads[0].shape, fold(layer.reads[2])
    return None if shape is None or axis is None else shape[axis.item()]


def kernel_place(layer: IrLayer, group: OpFamily) -> int | None:
    places = {"MatMul": [1, 0], "Gather": [0]}.get(layer.type, [1] if group is OpFamily.CONV else [])
    places += [_KERNELS[layer.type]] if layer.type in _KERNELS else []
    return next((at for at in places if layer.reads[at].layer.is_stored), None)


def weights(layer: IrLayer, value: Callable[[IrPort], Array | None]) -> dict[str, Array | None]:
    kind, group = layer.type, family(layer)
    if kind == "BatchNormInference":
        return _batch_norm([value(port) for port in layer.reads[1:]], layer.given["epsilon"])
    if (at := kernel_place(layer, group)) is None or (kernel := value(layer.reads[at])) is None:
        return {}
    bias = None
    if group is OpFamily.CONV:
        groups = len(kernel) if "Group" in kind else 1
        kernel = kernel.reshape(-1, *kernel.shape[2:]) if "Group" in kind else kernel
        kernel = kernel_layout.from_transposed(kernel, groups) if "Backprop" in kind else kernel
    elif kind == "MatMul":
        given = layer.given
        kernel = kernel_layout.from_matrix(kernel, given["transpose_b"] if at else not given["transpose_a"])
    elif group is OpFamily.RECURRENT:
        kernel = kernel[0] if kernel.ndim == 3 else kernel
        if kind.startswith("LSTM"):
            kernel, bias = kernel_layout.from_gates(kernel, "fico"), value(layer.reads[at + 2])
            bias = None if bias is None else kernel_layout.from_gates(bias.ravel()[: len(kernel)], "fico")
    return {"kernel": kernel, "bias": bias}


def _batch_norm(parameters: list[Array | None], epsilon: float) -> dict[str, Array | None]:
    gain, offset, mean, variance = parameters
    if gain is None or offset is None or mean is None or variance is None:
        return {"offset": offset, "variance": variance}
    return batch_norm(gain, offset, mean, variance, epsilon)
