"""What an ncnn layer does, in the common vocabulary."""

from typing import Any

import numpy as np

from paritop.backends.ncnn.param_file import NcnnLayer
from paritop.backends.shared import kernel_layout
from paritop.backends.shared.operator_families import activation, clipping, family_of, resizing
from paritop.core.graph import OpFamily
from paritop.core.tensors import Tensors

RECURRENT = ("LSTM", "GRU", "RNN")
_COMMON_NAMES = {
    "Convolution": "Conv", "ConvolutionDepthWise": "Conv", "Deconvolution": "ConvTranspose",
    "DeconvolutionDepthWise": "ConvTranspose", "InnerProduct": "MatMul", "Embed": "Embedding", "Interp": "Resize",
    "Padding": "Pad", "BatchNorm": "BatchNormalization", "GroupNorm": "GroupNormalization",
    "InstanceNorm": "InstanceNormalization", "LayerNorm": "LayerNormalization", "RMSNorm": "RMSNormalization",
    "Normalize": "NormalizeL2", "Scale": "Rescaling", "Bias": "Add", "AbsVal": "Abs", "Crop": "Slice",
    "PixelShuffle": "DepthToSpace", "Reorg": "SpaceToDepth", "ShuffleChannel": "ShuffleChannels", "Flip": "Reverse",
    "Split": "Identity", "Noop": "Identity", "Packing": "Identity",
}  # fmt: skip
_COMMON_BY_NUMBER = {
    "Eltwise": "Mul Add Maximum",
    "Reduction": """ReduceSum ReduceL1 ReduceSumSquare ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2
        ReduceLogSum ReduceLogSumExp""",
}
_SWAPPED = (7, 8, 9)
"""The numbers of the BinaryOps that compute `b - a`, `b / a` and `b ** a`."""
_CHOSEN_BY_NUMBER = {
    "BinaryOp": "Add Sub Mul Div Maximum Minimum Pow Sub Div Pow",
    "UnaryOp": "Abs Neg Floor Ceil Square Sqrt Rsqrt Exp Log Sin Cos Tan Asin Acos Atan Reciprocal Tanh Log Round",
    "Pooling": "MaxPool AveragePool",
}
_FUSED = ("", "relu", "leaky_relu", "clip", "sigmoid", "mish", "hard_swish")
_EPSILONS = {"BatchNorm": (1, 0.0), "GroupNorm": (2, 1e-3), "InstanceNorm": (1, 1e-3), "LayerNorm": (1, 1e-3)}
_SAME_PADDINGS = {-233: "same", -234: "same_lower"}
_LEAST_SPREAD = 1e-4
"""What a BatchNorm divides by in place of zero."""


def plain_type(layer: NcnnLayer) -> str:
    return layer.type.removesuffix("1D").removesuffix("3D")


def shown_type(layer: NcnnLayer) -> str:
    """Its type, or for a type that stands for many operators the one that it is."""
    choices = _CHOSEN_BY_NUMBER.get(plain_type(layer), "").split()
    chosen = choices[layer.get(0)] if layer.get(0) in range(len(choices)) else layer.type
    return f"Global{chosen}" if plain_type(layer) == "Pooling" and layer.get(4) else chosen


def common_name(layer: NcnnLayer) -> str:
    """A name for it that `operator_families` knows."""
    choices = dict(enumerate(_COMMON_BY_NUMBER.get(layer.type, "").split()))
    return choices.get(layer.get(0), layer.type) if choices else _COMMON_NAMES.get(plain_type(layer), shown_type(layer))


def swaps_operands(layer: NcnnLayer) -> bool:
    return layer.type == "BinaryOp" and layer.get(0) in _SWAPPED


def family(layer: NcnnLayer) -> OpFamily:
    found = family_of(common_name(layer))
    return OpFamily.ARITHMETIC if found is OpFamily.OTHER and layer.type in _CHOSEN_BY_NUMBER else found


def attributes(layer: NcnnLayer) -> dict[str, Any]:
    kind, group, get = layer.type, family(layer), layer.get
    found: dict[str, Any] = {}
    if group is OpFamily.CONV:
        found = _window(layer, kernel=1, dilations=2, strides=3, padding=(4, 14, 15, 16))
        found["groups"] = get(7, 1) if "DepthWise" in kind else 1
    elif group is OpFamily.POOL:
        found = _window(layer, kernel=1, dilations=-1, strides=2, padding=(3, 13, 14, 15))
        found |= {"count_include_pad": bool(get(6))} if get(0) else {}
    elif kind == "ReLU" and get(0):
        found = {"activation": "leaky_relu", "alpha": get(0)}
    elif kind == "Clip":
        found = clipping(get(0, None), get(1, None))
    elif group is OpFamily.ACTIVATION:
        found = activation(shown_type(layer))
    elif kind == "Interp":
        mode = {1: "nearest", 3: "cubic"}.get(get(0), "linear")
        found = resizing(mode, bool(get(6)), half_pixel=mode != "nearest")
    elif kind == "Padding":
        fill = {1: "replicate", 2: "reflect"}.get(get(4), "constant")
        found = {"fill": fill, "padding": [0, get(7), get(0), get(2), 0, get(8), get(1), get(3)]}
    elif kind in ("Softmax", "Concat"):
        found = {"axis": get(0) + (get(0) >= 0)}  # Counted with the batch.
    elif kind in _EPSILONS:
        found = {"epsilon": get(*_EPSILONS[kind])}
    elif kind == "Permute":
        found = {"order_type": get(0)}
    if (group is OpFamily.CONV or kind == "InnerProduct") and get(9) in range(1, len(_FUSED)):
        given = get(10, [])
        found |= clipping(*given[:2]) if _FUSED[get(9)] == "clip" else {"activation": _FUSED[get(9)]}
        found |= {"alpha": given[0]} if _FUSED[get(9)] == "leaky_relu" else {}
    return found


def _window(layer: NcnnLayer, padding: tuple[int, int, int, int], **keys: int) -> dict[str, Any]:
    """The window attributes of a convolution or a pooling. A height's key is the width's plus 10, a depth's plus 20."""
    get, rank = layer.get, {"1D": 1, "3D": 3}.get(layer.type[-2:], 2)
    found: dict[str, Any] = {
        name: [get(key + 10 * axis, get(key, 1)) if key > 0 else 1 for axis in reversed(range(rank))]
        for name, key in keys.items()
    }
    left = get(padding[0])
    top, right = get(padding[1], left), get(padding[2], left)
    sides = {1: [left, right], 2: [top, left, get(padding[3], top), right]}
    return found | ({"padding": _SAME_PADDINGS.get(left, sides[rank])} if rank in sides else {})


def kernel_size(layer: NcnnLayer) -> list[int]:
    """The kernel size of a convolution."""
    return list(_window(layer, kernel=1, padding=(4, 14, 15, 16))["kernel"])


def weights(layer: NcnnLayer, stored: Tensors) -> Tensors:
    """What `ModelInspector.weights` gives, from the layer's constants by their roles in the file."""
    found: Tensors = {role: stored[role] for role in ("kernel", "bias", "variance", "offset") if role in stored}
    if layer.type == "Gemm" and "kernel" in found:
        found["kernel"] = kernel_layout.from_matrix(found["kernel"], bool(layer.get(3)))
    elif layer.type == "LSTM":
        found = {role: kernel_layout.from_gates(each[0], "ifoc") for role, each in found.items()}
    elif layer.type in RECURRENT and found:
        found = {"kernel": found["kernel"][0]}
    elif layer.type in ("BatchNorm", "Scale", "Bias") and stored:
        wide = {role: each.astype(np.float64) for role, each in stored.items()}
        factor = wide.get("scale", np.ones(layer.get(0)))
        if layer.type == "BatchNorm":
            spread = np.sqrt(wide["variance"] + layer.get(1))
            factor = factor / np.where(spread, spread, _LEAST_SPREAD)
        found |= {"factor": factor, "shift": wide.get("offset", 0) - wide.get("mean", 0) * factor}
    return found
