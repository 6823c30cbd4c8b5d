"""Reading an ncnn model's interface and precision."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from paritop.backends.ncnn import operators
from paritop.backends.ncnn.graph_reader import NcnnGraph
from paritop.backends.ncnn.param_file import NcnnLayer
from paritop.backends.ncnn.weights_file import is_quantized
from paritop.backends.shared import fingerprints
from paritop.backends.shared.interface.precision import precision_of
from paritop.backends.shared.interface.signature import signature_of
from paritop.core.graph import OpFamily
from paritop.core.model import ModelInfo
from paritop.core.tensors import TensorSpec

_NUMBERED = re.compile(r"(in|out)\d+")
_RANKS = {"Embed": 1, "Gemm": 2, "GRU": 2, "LSTM": 2, "RNN": 2, "MultiHeadAttention": 2, "PixelShuffle": 3, "Reorg": 3}
_KEEP_RANK = (OpFamily.ACTIVATION, OpFamily.ARITHMETIC, OpFamily.CAST, OpFamily.CONCAT, OpFamily.NORM, OpFamily.PAD)
_KEEP_RANK_TYPES = ("Crop", "Interp", "Permute", "Slice", "Softmax")
_AXIS_KEYS = {"Concat": 0, "Softmax": 0, "Slice": 1}
_MAX_RANK = 4


def describe(path: Path) -> ModelInfo:
    found = NcnnGraph(path)
    if not found.inputs or not found.outputs:
        raise ValueError("it declares no inputs or no outputs")
    signature = signature_of(found.graph, "", _specs(found.inputs), _specs(found.outputs))
    fed = [
        replace(spec, dtype="int32" if spec.id_limit else "float32", item_ranks=_item_ranks(spec.name, found.layers))
        for spec in signature.inputs
    ]
    floats = ((layer, arrays) for layer, arrays in found.weights.by_layer.items() if not is_quantized(layer))
    kernels = (operators.weights(layer, arrays)["kernel"] for layer, arrays in floats if "kernel" in arrays)
    return ModelInfo(
        signatures=(replace(signature, inputs=tuple(fed)),),
        precision=precision_of(found.graph, found.outputs),
        fingerprints=fingerprints.fingerprints(each for each in kernels if fingerprints.is_wanted(each.shape)),
    )


def _specs(names: list[str]) -> list[TensorSpec]:
    by_position = all(map(_NUMBERED.fullmatch, names))
    return [TensorSpec(name=name, dtype="float32", shape=None, by_position=by_position) for name in names]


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
