"""What a TensorFlow operator does, in the common vocabulary, and its weights in the canonical layout."""

from collections.abc import Callable
from typing import Any

from paritop.backends.shared import kernel_layout
from paritop.backends.shared.float_ops import batch_norm
from paritop.backends.shared.operator_families import activation, clipping, resizing
from paritop.backends.tensorflow.nodes import setting
from paritop.core.graph import OpFamily
from paritop.core.tensors import Array

Constant = Callable[[int], Array | None]
"""The value of the input in this place, if it is a constant."""


def attributes(op: Any, family: OpFamily, constant: Constant, kernel: tuple[int, ...]) -> dict[str, Any]:
    found = {key: value for key in ("epsilon", "alpha", "axis") if (value := setting(op, key)) is not None}
    if family in (OpFamily.CONV, OpFamily.POOL) and (strides := setting(op, "strides")):
        spatial = slice(2, None) if setting(op, "data_format", default="").startswith("NC") else slice(1, -1)
        pads = setting(op, "explicit_paddings", default=[])
        found |= {
            "kernel": setting(op, "ksize", default=[])[spatial] or list(kernel[2:]),
            "strides": strides[spatial],
            "dilations": setting(op, "dilations", default=[1] * len(strides))[spatial],
            "padding": pads[::2][spatial] + pads[1::2][spatial] or setting(op, "padding").lower(),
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
        found |= resizing(mode, setting(op, "align_corners"), setting(op, "half_pixel_centers"))
    elif family is OpFamily.SOFTMAX or op.type.startswith("TopK"):
        found["axis"] = -1
    elif family in (OpFamily.PAD, OpFamily.REDUCE, OpFamily.RANK) or op.type in ("Transpose", "ConcatV2"):
        if (value := constant(len(op.inputs) - 1 if family is OpFamily.CONCAT else 1)) is not None:
            key = {OpFamily.PAD: "padding", OpFamily.MOVE: "perm"}.get(family, "axis")
            found[key] = value.item() if family in (OpFamily.RANK, OpFamily.CONCAT) else value.T.ravel().tolist()
        if family is OpFamily.PAD:
            found["fill"] = setting(op, "mode", default="constant").lower()
    return found


def weights(op: Any, family: OpFamily, constant: Constant) -> dict[str, Array | None]:
    if op.type == "BiasAdd":
        return {"bias": constant(1)}
    if not op.type.startswith("FusedBatchNorm"):
        return {"kernel": kernel(op, family, constant)}
    scale, offset, mean, variance = map(constant, range(1, 5))
    if setting(op, "is_training") or scale is None or offset is None or mean is None or variance is None:
        return {"offset": offset, "variance": variance}
    return batch_norm(scale, offset, mean, variance, setting(op, "epsilon"))


def kernel(op: Any, family: OpFamily, constant: Constant) -> Array | None:
    if family is OpFamily.LOOKUP and "Gather" in op.type:
        return constant(0)
    if family is OpFamily.DENSE and "MatMul" in op.type:
        if (right := constant(1)) is not None:
            return kernel_layout.from_matrix(right, setting(op, "transpose_b", "adj_y"))
        if (left := constant(0)) is not None:
            return kernel_layout.from_matrix(left, not setting(op, "transpose_a", "adj_x"))
    if family is OpFamily.CONV and (stored := constant(1)) is not None:
        if "Depthwise" in op.type:
            return kernel_layout.from_depthwise(stored)
        canonical = kernel_layout.from_spatial_first(stored)
        return canonical.swapaxes(0, 1) if "Backprop" in op.type else canonical
    return None
