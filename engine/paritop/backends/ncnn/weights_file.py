"""The weights in an ncnn .bin file. It has no index: each layer takes as many bytes as its parameters imply."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from paritop.backends.ncnn.param_file import NcnnLayer
from paritop.core.tensors import Array

_TAGGED_TYPES = {0: "float32", 0x0002C056: "float32", 0x01306B47: "float16", 0x000D4B38: "int8"}
_INT8_SCALES = {"Convolution": 8, "ConvolutionDepthWise": 8, "InnerProduct": 8, "Gemm": 18, "MultiHeadAttention": 18}
_INT8_SCALES |= {"Embed": 18, "LSTM": 8, "GRU": 8, "RNN": 8}
_GATES = {"LSTM": (4, 4), "GRU": (3, 4), "RNN": (1, 1)}


class _Part(NamedTuple):
    role: str
    size: int
    tagged: bool = False
    """It starts with four bytes that give its type. Otherwise it is float32."""


@dataclass(frozen=True)
class NcnnWeights:
    by_layer: dict[str, dict[str, Array]]
    """Flat arrays, by role. Layers after the first one whose layout is not known are missing."""


def is_quantized(layer: NcnnLayer) -> bool:
    return bool(layer.get(_INT8_SCALES.get(layer.type, -1))) or layer.type in ("Quantize", "Requantize", "Dequantize")


def read_weights(path: Path, layers: Sequence[NcnnLayer]) -> NcnnWeights:
    data = np.memmap(path, np.uint8, "r") if path.is_file() and path.stat().st_size else np.empty(0, np.uint8)
    found: dict[str, dict[str, Array]] = {}
    offset = 0
    for layer in layers:
        if is_quantized(layer) or layer.type in ("DeformableConv2D", "Normalize"):
            return NcnnWeights(found)
        arrays = {}
        for part in (each for each in _parts(layer) if each.size):
            tag = int.from_bytes(data[offset : offset + 4 * part.tagged].tobytes(), "little")
            if tag not in _TAGGED_TYPES:
                return NcnnWeights(found)
            dtype, offset = np.dtype(_TAGGED_TYPES[tag]), offset + 4 * part.tagged
            if offset + (size := part.size * dtype.itemsize) > len(data):
                raise ValueError(_too_short(path))
            arrays[part.role] = np.asarray(data[offset : offset + size]).view(dtype)
            offset += -(-size // 4) * 4
        found[layer.name] = arrays
    if offset < len(data):
        raise ValueError(f"its .bin file has {len(data):,} bytes where {offset:,} are needed: it is another model's")
    return NcnnWeights(found)


def _too_short(path: Path) -> str:
    if not path.is_file():
        return "its weights are missing. Put the .bin file of the same name beside it"
    return "its .bin file is cut short, or another model's"


def _parts(layer: NcnnLayer) -> list[_Part]:
    kind, get = layer.type, layer.get
    if kind.startswith(("Convolution", "Deconvolution")):
        is_fed = get(28 if kind.startswith("De") else 19) and not kind.endswith("3D")
        return [] if is_fed else [_Part("kernel", get(6), True), _Part("bias", get(0) * get(5))]
    if kind in _GATES:
        (gates, biases), directions, hidden = (
            _GATES[kind],
            1 + (get(2) == 2),
            get(3, get(0)) if kind == "LSTM" else get(0),
        )
        sizes = hidden * biases, get(0) * hidden * gates, hidden * get(0) * (hidden != get(0))
        return [_Part("inputs", get(1), True), *(_Part(f"#{at}", directions * n, True) for at, n in enumerate(sizes))]
    match kind:
        case "InnerProduct":
            return [_Part("kernel", get(2), True), _Part("bias", get(0) * get(1))]
        case "Embed":
            return [_Part("kernel", get(3), True), _Part("offset", get(0) * get(2))]
        case "Gemm":
            m, n, k = get(7), get(8), get(9)
            added = {0: 1, 1: m, 2: m, 3: m * n, 4: n}.get(get(10), 0) * get(6)
            return [
                _Part("left", m * k * get(4), True),
                _Part("kernel", n * k * get(5), True),
                _Part("bias", added, True),
            ]
        case "MultiHeadAttention":
            width, queries = get(0), get(2) // get(0, 1)
            shapes = (queries, width), (get(3, width), width), (get(4, width), width), (queries, queries)
            pairs = ((_Part(f"#{at}", width * n, True), _Part(f"bias{at}", m)) for at, (n, m) in enumerate(shapes))
            return [part for pair in pairs for part in pair]
        case "BatchNorm":
            return [_Part(role, get(0)) for role in ("scale", "mean", "variance", "offset")]
        case "LayerNorm" | "InstanceNorm":
            return [_Part(role, get(0) * get(2, 1)) for role in ("scale", "offset")]
        case "GroupNorm":
            return [_Part(role, get(1) * get(3, 1)) for role in ("scale", "offset")]
        case "RMSNorm":
            return [_Part("scale", get(0) * get(2, 1))]
        case "Scale":
            return [_Part(role, max(get(0), 0) * count) for role, count in (("scale", 1), ("offset", get(1)))]
        case "Bias" | "PReLU":
            return [_Part("values", get(0))]
        case "Padding":
            return [_Part("values", get(6))]
        case "MemoryData":
            dims = [get(key) for key in (0, 1, 11, 2) if get(key)]
            return [_Part("values", math.prod(dims) * bool(dims), get(21, 1) == 0)]
    return []
