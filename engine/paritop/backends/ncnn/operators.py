"""What an ncnn layer does, in the common vocabulary."""

from typing import Any

from paritop.backends.ncnn.param_file import NcnnLayer
from paritop.backends.shared.operator_families import activation, clipping, family_of, resizing
from paritop.core.graph import OpFamily
from paritop.core.tensors import Array

_KNOWN_AS = {
    "Conv": "Convolution ConvolutionDepthWise Deconvolution DeconvolutionDepthWise",
    "MatMul": "InnerProduct",
    "Embedding": "Embed",
    "Resize": "Interp",
    "ReduceMean": "Reduction",
    "Pad": "Padding",
    "Normalization": "BatchNorm GroupNorm InstanceNorm LayerNorm RMSNorm Normalize",
    "Mul": "Scale Bias Eltwise AbsVal",
    "Slice": "Crop",
    "Reshape": "PixelShuffle Reorg ShuffleChannel Flip",
    "Identity": "Split Noop Packing",
}
_COMMON_NAMES = {name: common for common, names in _KNOWN_AS.items() for name in names.split()}
_CHOSEN_BY_NUMBER = {
    "BinaryOp": "Add Sub Mul Div Maximum Minimum Pow Sub Div Pow",
    "UnaryOp": "Abs Neg Floor Ceil Square Sqrt Rsqrt Exp Log Sin Cos Tan Asin Acos Atan Reciprocal Tanh Log Round",
    "Pooling": "MaxPool AveragePool",
}
_FUSED = ("", "relu", "leaky_relu", "clip", "sigmoid", "mish", "hard_swish")
_EPSILONS = {"BatchNorm": (1, 0.0), "GroupNorm": (2, 1e-3), "InstanceNorm": (1, 1e-3), "LayerNorm": (1, 1e-3)}
_SAME_PADDINGS = {-233: "same", -234: "same_lower"}


def plain_type(layer: NcnnLayer) -> str:
    return layer.type.removesuffix("1D").removesuffix("3D")


def shown_type(layer: NcnnLayer) -> str:
    """Its type, or for a type that stands for many operators the one that it is."""
    choices = _CHOSEN_BY_NUMBER.get(plain_type(layer), "").split()
    chosen = choices[layer.get(0)] if layer.get(0) in range(len(choices)) else layer.type
    return f"Global{chosen}" if plain_type(layer) == "Pooling" and layer.get(4) else chosen


def common_name(layer: NcnnLayer) -> str:
    """A name for it that `operator_families` knows."""
    return _COMMON_NAMES.get(plain_type(layer), shown_type(layer))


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
    """The key of a height is that of the width plus 10, and of a depth plus 20."""
    get, rank = layer.get, {"1D": 1, "3D": 3}.get(layer.type[-2:], 2)
    found: dict[str, Any] = {
        name: [get(key + 10 * axis, get(key, 1)) if key > 0 else 1 for axis in reversed(range(rank))]
        for name, key in keys.items()
    }
    left = get(padding[0])
    top, right = get(padding[1], left), get(padding[2], left)
    sides = {1: [left, right], 2: [top, left, get(padding[3], top), right]}
    return found | ({"padding": _SAME_PADDINGS.get(left, sides[rank])} if rank in sides else {})


def canonical_kernel(layer: NcnnLayer, flat: Array) -> Array:
    if layer.type == "Gemm":
        return flat.reshape(layer.get(8), -1) if layer.get(3) else flat.reshape(-1, layer.get(8)).T
    if layer.type == "Embed":
        return flat.reshape(-1, layer.get(0))
    return flat.reshape(layer.get(0), -1, *attributes(layer).get("kernel", ()))
