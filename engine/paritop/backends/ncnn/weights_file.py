"""The weights in an ncnn .bin file. It has no index: each layer takes as many bytes as its parameters imply."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from paritop.backends.ncnn import operators
from paritop.backends.ncnn.param_file import NcnnLayer
from paritop.core.graph import NumberType
from paritop.core.mapped_arrays import map_file
from paritop.core.tensors import Array, Tensors

KERNEL_SCALES, INPUT_SCALE, OUTPUT_SCALE = SCALES = "kernel_scales", "input_scale", "output_scale"
"""The roles of what an int8 layer multiplies real values by, to make its codes."""
TOP_CODE = 127
TAGS = {"float32": 0, "float16": 0x01306B47, "int8": 0x000D4B38}
_TAGGED_TYPES = {tag: name for name, tag in TAGS.items()} | {0x0002C056: "float32"}
_GATES = {"LSTM": (4, 4), "GRU": (3, 4), "RNN": (1, 1)}
_SMALLEST_NORMAL_HALF = 2.0**-14


class _Int8(NamedTuple):
    key: int
    """The key of the parameter which says that the layer is quantized."""
    kernel_scales: Callable[[NcnnLayer], int] | None = None
    """How many it stores. None if paritop cannot read the layer."""
    requantizes: bool = False
    """It can write int8 too, and does if that parameter is over 100."""


_INT8_LAYERS = {
    "Convolution": _Int8(8, lambda layer: layer.get(0), requantizes=True),
    "ConvolutionDepthWise": _Int8(8, lambda layer: layer.get(7, 1) if layer.get(8) % 2 else 1, requantizes=True),
    "InnerProduct": _Int8(8, lambda layer: layer.get(0)),
    **dict.fromkeys(_GATES, _Int8(8)),
    **dict.fromkeys(("Gemm", "MultiHeadAttention", "Embed"), _Int8(18)),
}


class NcnnPart(NamedTuple):
    role: str
    shape: tuple[int, ...]
    tagged: bool = False
    """It starts with four bytes that give its type. Otherwise it is float32."""


@dataclass(frozen=True)
class NcnnWeights:
    by_layer: dict[NcnnLayer, Tensors]
    """Views of the file, by role. Layers with weights are missing from the first one whose layout is not known."""
    unread: Array
    """The bytes of the layers that are missing from `by_layer`."""

    def stored_as(self, layer: NcnnLayer, role: str) -> NumberType:
        if role == "kernel" and KERNEL_SCALES in self.by_layer[layer]:
            return NumberType.INT8
        return NumberType.FP16 if self.by_layer[layer][role].dtype == np.float16 else NumberType.FP32

    def values(self, layer: NcnnLayer, role: str) -> Array:
        stored = self.by_layer[layer][role]
        if self.stored_as(layer, role) is not NumberType.INT8:
            return stored
        if stored.dtype != np.int8:  # ncnn quantizes it as it loads it, with halves away from zero.
            scaled = np.nan_to_num(stored * self._scales(layer))
            stored = np.trunc(scaled + np.copysign(np.float32(0.5), scaled)).clip(-TOP_CODE, TOP_CODE)
        return np.asarray(stored * self._steps(layer))

    def max_error(self, layer: NcnnLayer, role: str) -> Array | None:
        if (kind := self.stored_as(layer, role)) is NumberType.FP16:
            # ncnn's tools cut off the last bits, which costs up to a whole step, and write zero for a subnormal.
            power = (self.by_layer[layer][role].view(np.uint16) & 0x7C00).view(np.float16).astype(np.float32)
            return np.nan_to_num(np.where(power, power / 1024, _SMALLEST_NORMAL_HALF), posinf=0)
        return np.abs(self._steps(layer)) / 2 if kind is NumberType.INT8 else None

    def _scales(self, layer: NcnnLayer) -> Array:
        """A layer's kernel scales, one for each output channel."""
        kernel, scales = self.by_layer[layer]["kernel"], self.by_layer[layer][KERNEL_SCALES]
        return np.repeat(scales, len(kernel) // len(scales)).reshape(-1, *[1] * (kernel.ndim - 1))

    def _steps(self, layer: NcnnLayer) -> Array:
        scales = self._scales(layer)
        return np.asarray(np.divide(1, scales, out=np.zeros_like(scales), where=scales != 0))


def is_quantized(layer: NcnnLayer) -> bool:
    return bool(layer.get(int8_key(layer))) or layer.type in ("Quantize", "Requantize", "Dequantize")


def int8_key(layer: NcnnLayer) -> int:
    return _INT8_LAYERS[layer.type].key if layer.type in _INT8_LAYERS else -1


def read_weights(path: Path, layers: Sequence[NcnnLayer]) -> NcnnWeights:
    data = np.frombuffer(map_file(path) if path.is_file() else b"", np.uint8)
    found: dict[NcnnLayer, Tensors] = {}
    offset = 0
    for at, layer in enumerate(layers):
        if (read := _read_layer(path, data, offset, layer)) is None:
            weightless = (each for each in layers[at:] if parts(each) == [])
            return NcnnWeights(found | {each: {} for each in weightless}, data[offset:])
        found[layer], offset = read
    if offset < len(data):
        raise ValueError(f"its .bin file has {len(data):,} bytes where {offset:,} are needed: it is another model's")
    return NcnnWeights(found, data[:0])


def _read_layer(path: Path, data: Array, offset: int, layer: NcnnLayer) -> tuple[Tensors, int] | None:
    """Its arrays and where they end, if they can be read."""
    if (layout := parts(layer)) is None:
        return None
    arrays = {}
    for part in layout:
        tag = int.from_bytes(data[offset : offset + 4 * part.tagged].tobytes(), "little")
        if tag not in _TAGGED_TYPES:
            return None
        dtype, offset = np.dtype(_TAGGED_TYPES[tag]), offset + 4 * part.tagged
        if offset + (size := math.prod(part.shape) * dtype.itemsize) > len(data):
            raise ValueError(_too_short(path))
        arrays[part.role] = data[offset : offset + size].view(dtype).reshape(part.shape)
        offset += -(-size // 4) * 4
    return arrays, offset


def _too_short(path: Path) -> str:
    if not path.is_file():
        return "its weights are missing. Put the .bin file of the same name beside it"
    return "its .bin file is cut short, or another model's"


def parts(layer: NcnnLayer) -> list[NcnnPart] | None:
    """What it stores, in order. None if that is not known."""
    found = list(_float_parts(layer))
    if is_quantized(layer):
        int8 = _INT8_LAYERS.get(layer.type)
        if not (int8 and int8.kernel_scales and found):
            return None
        counts = int8.kernel_scales(layer), 1, int(int8.requantizes and layer.get(int8.key) > 100)
        found += [NcnnPart(role, (count,)) for role, count in zip(SCALES, counts, strict=True)]
    return [part for part in found if math.prod(part.shape) > 0]


def _float_parts(layer: NcnnLayer) -> Iterator[NcnnPart]:
    kind, get = layer.type, layer.get
    if kind.startswith(("Convolution", "Deconvolution", "DeformableConv")):
        if not get(28 if kind.startswith("De") else 19) or kind.endswith("3D"):  # Otherwise its weights are blobs.
            yield _kernel(get(6), get(0), *operators.kernel_size(layer))
            yield NcnnPart("bias", (get(0) * get(5),))
    elif kind in _GATES:
        (gates, biases), ways = _GATES[kind], 1 + (get(2) == 2)
        hidden = get(3, get(0)) if kind == "LSTM" else get(0)
        yield NcnnPart("kernel", (ways, gates * hidden, get(1) // max(ways * gates * hidden, 1)), True)
        yield NcnnPart("bias", (ways, biases * hidden), True)
        yield NcnnPart("recurrent_kernel", (ways, gates * hidden, get(0)), True)
        yield NcnnPart("projection", (ways * (hidden != get(0)), get(0), hidden), True)
    elif kind == "InnerProduct":
        yield from (_kernel(get(2), get(0)), NcnnPart("bias", (get(0) * get(1),)))
    elif kind == "Embed":
        yield NcnnPart("kernel", (get(3) // max(get(0), 1), get(0)), True)
        yield NcnnPart("offset", (get(0) * get(2),))
    elif kind == "Gemm":
        m, n, k = get(7), get(8), get(9)
        added = {0: (1,), 1: (m, 1), 2: (m, 1), 3: (m, n), 4: (n,)}.get(get(10), (0,))
        shapes = (k, m) if get(2) else (m, k), (n, k) if get(3) else (k, n), added
        stored = zip(("left", "kernel", "bias"), shapes, (4, 5, 6), strict=True)
        yield from (NcnnPart(role, shape, True) for role, shape, key in stored if get(key))
    elif kind == "MultiHeadAttention":
        width, queries = get(0), get(2) // max(get(0), 1)
        matrices = (width, queries), (width, get(3, width)), (width, get(4, width)), (queries, width)
        for role, shape in zip(("query", "key", "value", "output"), matrices, strict=True):
            yield from (NcnnPart(f"{role}_kernel", shape, True), NcnnPart(f"{role}_bias", shape[:1]))
    elif kind == "MemoryData":
        yield NcnnPart("values", tuple(get(key) for key in (2, 11, 1, 0) if get(key)) or (0,), get(21, 1) == 0)
    else:
        yield from (NcnnPart(role, (size,)) for role, size in _vectors(layer).items())


def _kernel(size: int, outputs: int, *spatial: int) -> NcnnPart:
    if size % max(each := outputs * math.prod(spatial), 1):
        raise ValueError("one of its layers declares more or fewer weights than its sizes need")
    return NcnnPart("kernel", (outputs, size // max(each, 1), *spatial), True)


def _vectors(layer: NcnnLayer) -> dict[str, int]:
    get = layer.get
    match layer.type:
        case "BatchNorm":
            return dict.fromkeys(("scale", "mean", "variance", "offset"), get(0))
        case "LayerNorm" | "InstanceNorm":
            return dict.fromkeys(("scale", "offset"), get(0) * get(2, 1))
        case "GroupNorm":
            return dict.fromkeys(("scale", "offset"), get(1) * get(3, 1))
        case "RMSNorm":
            return {"scale": get(0) * get(2, 1)}
        case "Normalize":
            return {"scale": get(3)}
        case "Scale":
            return {"scale": get(0), "offset": get(0) * get(1)}
        case "Bias":
            return {"offset": get(0)}
        case "PReLU":
            return {"slope": get(0)}
        case "Padding":
            return {"values": get(6)}
    return {}
