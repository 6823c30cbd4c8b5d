"""Reading an ncnn model's interface and precision."""

import re
from collections.abc import Sequence
from dataclasses import replace

from paritop.backends.ncnn import operators
from paritop.backends.ncnn.param_file import NcnnLayer
from paritop.backends.ncnn.weights_file import NcnnWeights, is_quantized
from paritop.backends.shared import fingerprints
from paritop.backends.shared.hint_nodes import HintNode, HintRole, arithmetic
from paritop.backends.shared.interface_hints import HintGraph
from paritop.core.graph import OpFamily
from paritop.core.model import ModelInfo, Precision
from paritop.core.paths import natural_order
from paritop.core.tensors import TensorSpec

_NUMBERED = re.compile(r"(in|out)\d+")
_SIGNS = {0: "+", 1: "-", 2: "*", 3: "/"}
_RANKS = {"Embed": 1, "Gemm": 2, "GRU": 2, "LSTM": 2, "RNN": 2, "MultiHeadAttention": 2, "PixelShuffle": 3, "Reorg": 3}
_KEEP_RANK = (OpFamily.ACTIVATION, OpFamily.ARITHMETIC, OpFamily.CAST, OpFamily.CONCAT, OpFamily.NORM, OpFamily.PAD)
_KEEP_RANK_TYPES = ("Crop", "Interp", "Permute", "Slice", "Softmax")
_AXIS_KEYS = {"Concat": 0, "Softmax": 0, "Slice": 1}
_MAX_RANK = 4


def interface(layers: Sequence[NcnnLayer]) -> tuple[list[str], list[str]]:
    """The names of the inputs and of the outputs. pnnx numbers them in the source's order."""
    read = {name for layer in layers for name in layer.bottoms}
    inputs = [layer.tops[0] for layer in layers if layer.type == "Input"]
    blobs = [name for layer in layers if layer.type != "Input" for name in layer.tops]
    outputs = [name for name in blobs if re.fullmatch(r"out\d+", name)] or [name for name in blobs if name not in read]
    return sorted(inputs, key=natural_order), sorted(outputs, key=natural_order)


def describe(layers: Sequence[NcnnLayer], weights: NcnnWeights) -> ModelInfo:
    inputs, outputs = interface(layers)
    if not inputs or not outputs:
        raise ValueError("it declares no inputs or no outputs")
    specs = [
        [(name, TensorSpec(name=name, dtype="float32", shape=None, by_position=by_position)) for name in side]
        for side in (inputs, outputs)
        for by_position in [all(map(_NUMBERED.fullmatch, side))]
    ]
    signature = HintGraph(map(_hint, layers)).signature("", *specs)
    fed = [
        replace(spec, dtype="int32" if spec.id_limit else "float32", item_ranks=_item_ranks(spec.name, layers))
        for spec in signature.inputs
    ]
    kernels = [(layer, weights.by_layer.get(layer.name, {}).get("kernel")) for layer in layers]
    canonical = (operators.canonical_kernel(layer, flat) for layer, flat in kernels if flat is not None)
    has_halves = any(each.dtype == "float16" for arrays in weights.by_layer.values() for each in arrays.values())
    return ModelInfo(
        signatures=(replace(signature, inputs=tuple(fed)),),
        precision=Precision.INT8
        if any(map(is_quantized, layers))
        else Precision.FP16
        if has_halves
        else Precision.FP32,
        fingerprints=fingerprints.fingerprints(each for each in canonical if fingerprints.is_wanted(each.shape)),
    )


def _item_ranks(blob: str, layers: Sequence[NcnnLayer]) -> tuple[int, ...]:
    """The ranks that an input can have. ncnn checks nothing, so another may crash it."""
    same_rank, least = {blob}, 1
    for layer in (each for each in layers if not same_rank.isdisjoint(each.bottoms)):
        group = operators.family(layer)
        if group in (OpFamily.CONV, OpFamily.POOL) or operators.plain_type(layer) == "Pooling":
            return ({"1D": 2, "3D": 4}.get(layer.type[-2:], 3),)
        if layer.type in _RANKS and layer.bottoms[0] in same_rank:
            return (_RANKS[layer.type],)
        if layer.type in _AXIS_KEYS:
            least = max(least, layer.get(_AXIS_KEYS[layer.type]) + 1)
        may_broadcast = group is OpFamily.ARITHMETIC and not same_rank.issuperset(layer.bottoms)
        if (group in _KEEP_RANK or layer.type in _KEEP_RANK_TYPES) and not may_broadcast:
            same_rank.update(layer.tops)
    return tuple(range(least, _MAX_RANK + 1))


def _hint(layer: NcnnLayer) -> HintNode:
    inputs, outputs, found = layer.bottoms, layer.tops, operators.attributes(layer)
    node = HintNode(HintRole.OTHER, inputs, outputs)
    constants = [found[key] for key in ("min", "max") if found.get(key) is not None and layer.type == "Clip"]
    if layer.type == "Embed":
        node = HintNode(HintRole.LOOKUP, inputs, outputs, inputs, layer.get(1))
    elif operators.family(layer) in (OpFamily.MOVE, OpFamily.CAST):
        node = HintNode(HintRole.MOVE, inputs, outputs, inputs[:1])
    elif layer.type == "BinaryOp" and layer.get(1):
        constants = [float(layer.get(2))]
        if layer.get(0) in _SIGNS:
            node = arithmetic(_SIGNS[layer.get(0)], inputs, outputs, [0, *constants])
    return replace(node, operator=operators.common_name(layer), name=layer.name, constants=constants)
