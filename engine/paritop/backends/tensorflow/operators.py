"""What a TensorFlow operator does, in the common vocabulary, and its weights in the canonical layout."""

from collections.abc import Callable
from typing import Any

from paritop.backends.shared import kernel_layout
from paritop.backends.shared.operator_families import activation, clipping, resizing
from paritop.core.graph import OpFamily
from paritop.core.tensors import Array

Constant = Callable[[int], Array | None]
"""The value of the input in this place, if it is a constant."""


def _setting(op: Any, *names: str, default: Any = None) -> Any:
    value = next((op.get_attr(name) for name in names if name in op.node_def.attr), default)
    return value.decode() if isinstance(value, bytes) else value


def attributes(op: Any, family: OpFamily, constant: Constant, kernel: tuple[int, ...]) -> dict[str, Any]:
    found = {key: value for key in ("epsilon", "alpha", "axis") if (value := _setting(op, key)) is not None}
    if family in (OpFamily.CONV, OpFamily.POOL) and (strides := _setting(op, "strides")):
        spatial = slice(2, None) if _setting(op, "data_format", default="").startswith("NC") else slice(1, -1)
        pads = _setting(op, "explicit_paddings", default=[])
        found |= {
            "kernel": _setting(op, "ksize", default=[])[spatial] or list(kernel[2:]),
            "strides": strides[spatial],
            "dilations": _setting(op, "dilations", default=[1] * len(strides))[spatial],
            "padding": pads[::2][spatial] + pads[1::2][spatial] or _setting(op, "padding").lower(),
        }
        if op.type.startswith("AvgPool"):
            found["count_include_pad"] = False
        elif kernel:
            shape = op.inputs[2 if "Backprop" in op.type else 0].shape
            channels = shape[1 if spatial.start == 2 else -1] if shape.rank else None
            found["groups"] = (channels or kernel[1]) // kernel[1]
    elif op.type == "ClipByValue":
        found |= clipping(*(None if (one := constant(at)) is None or one.size > 1 else one.item() for at in (1, 2)))
    elif family is OpFamily.ACTIVATION:
        found |= activation(op.type)
    elif family is OpFamily.RESIZE:
        mode = {"ResizeBilinear": "linear", "ResizeBicubic": "cubic"}.get(op.type, "nearest")
        found |= resizing(mode, _setting(op, "align_corners"), _setting(op, "half_pixel_centers"))
    elif family is OpFamily.SOFTMAX or op.type.startswith("TopK"):
        found["axis"] = -1
    elif family in (OpFamily.PAD, OpFamily.REDUCE, OpFamily.RANK) or op.type in ("Transpose", "ConcatV2"):
        if (value := constant(len(op.inputs) - 1 if family is OpFamily.CONCAT else 1)) is not None:
            key = {OpFamily.PAD: "padding", OpFamily.MOVE: "perm"}.get(family, "axis")
            found[key] = value.item() if family in (OpFamily.RANK, OpFamily.CONCAT) else value.T.ravel().tolist()
        if family is OpFamily.PAD:
            found["fill"] = _setting(op, "mode", default="constant").lower()
    return found


def weights(op: Any, family: OpFamily, constant: Constant) -> dict[str, Array | None]:
    if op.type == "BiasAdd":
        return {"bias": constant(1)}
    if op.type.startswith("FusedBatchNorm"):
        return {"offset": constant(2), "variance": constant(4)}
    if family is OpFamily.LOOKUP and "Gather" in op.type:
        return {"kernel": constant(0)}
    if "MatMul" in op.type:
        if (right := constant(1)) is not None:
            return {"kernel": kernel_layout.from_matrix(right, _setting(op, "transpose_b", "adj_y"))}
        if (left := constant(0)) is not None:
            return {"kernel": kernel_layout.from_matrix(left, not _setting(op, "transpose_a", "adj_x"))}
    if family is OpFamily.CONV and (kernel := constant(1)) is not None:
        kernel = (
            kernel_layout.from_depthwise(kernel) if "Depthwise" in op.type else kernel_layout.from_spatial_first(kernel)
        )
        return {"kernel": kernel.swapaxes(0, 1) if "Backprop" in op.type else kernel}
    return {}
