"""Writing an ncnn model again, with float32 weights and no int8 layers."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from paritop.backends.ncnn.graph_reader import NUMBER, NcnnGraph
from paritop.backends.ncnn.param_file import NcnnLayer, param_text
from paritop.backends.ncnn.weights_file import INPUT_SCALE, TAGS, int8_key, is_quantized, parts
from paritop.backends.shared.unique_names import fresh
from paritop.core.tensors import Array

_LARGEST = float(np.finfo(np.float32).max)
_TIMES = "0=2 1=1 2="
"""The parameters of a BinaryOp that multiplies by the number that follows."""


def write_float_copy(
    path: Path, found: NcnnGraph, value: Callable[[str], Array], clips: Mapping[str, tuple[float, float]]
) -> None:
    """Write a .param file, and its .bin file beside it. `value` gives each constant by its name."""
    taken = set(found.blobs)
    layers = [each for layer in found.layers for each in _in_float(layer, found, value, clips, taken)]
    path.write_text(param_text(layers), "utf-8")
    with path.with_suffix(".bin").open("wb") as file:
        for layer, arrays in found.weights.by_layer.items():
            stays, names = is_quantized(layer) and layer not in found.lifted, found.names[layer]
            for part in (each for each in parts(layer) or () if stays or each.role in names):
                is_kept = stays and part.role != "bias"
                array = np.ascontiguousarray(arrays[part.role] if is_kept else value(names[part.role]))
                array = array if is_kept else array.astype(np.float32, copy=False)
                file.write(TAGS[array.dtype.name].to_bytes(4, "little") * part.tagged)
                file.write(array.data)
                file.write(bytes(-array.nbytes % 4))
        file.write(found.weights.unread.data)


def _in_float(
    layer: NcnnLayer,
    found: NcnnGraph,
    value: Callable[[str], Array],
    clips: Mapping[str, tuple[float, float]],
    taken: set[str],
) -> Iterator[NcnnLayer]:
    if (name := found.names[layer].get(NUMBER)) and (number := value(name).item()) != found.values(name):
        layer = _with(layer, f"2={number:.8e}")
    if layer not in found.lifted:
        yield layer
        return
    (bottom,), (top,), expected = layer.bottoms, layer.tops, float(found.weights.by_layer[layer][INPUT_SCALE][0])
    if expected and (written := found.blob_scales.get(bottom, expected)) != expected:
        rescaled = fresh(bottom, taken)
        yield NcnnLayer("BinaryOp", rescaled, (bottom,), (rescaled,), {}, f"{_TIMES}{written / expected:.8e}")
        bottom = rescaled
    result = fresh(top, taken) if top in clips else top
    yield _with(replace(layer, bottoms=(bottom,), tops=(result,)), f"{int8_key(layer)}=0")
    if top in clips:
        low, high = np.clip(clips[top], -_LARGEST, _LARGEST)
        yield NcnnLayer("Clip", result, (result,), (top,), {}, f"0={low:.8e} 1={high:.8e}")


def _with(layer: NcnnLayer, setting: str) -> NcnnLayer:
    """The layer with a setting appended. Of two values for one key, ncnn takes the later."""
    return replace(layer, settings=f"{layer.settings} {setting}")
