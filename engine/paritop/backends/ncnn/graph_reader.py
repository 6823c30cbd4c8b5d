"""Reading an ncnn model as a `Graph`."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from paritop.backends.ncnn import operators
from paritop.backends.ncnn.param_file import NcnnLayer, read_layers
from paritop.backends.ncnn.weights_file import INPUT_SCALE, OUTPUT_SCALE, SCALES, TOP_CODE, is_quantized, read_weights
from paritop.backends.shared.operator_families import kind_of
from paritop.backends.shared.unique_names import fresh, uniquely_named
from paritop.core.backend import DecodedConstant
from paritop.core.graph import SMALL_CONSTANT, Constant, Graph, NumberType, Op
from paritop.core.paths import natural_order
from paritop.core.tensors import Array, QuantizationGrid

NUMBER = "number"
"""The role of the operand that a BinaryOp has among its parameters."""


class NcnnGraph:
    """The graph, and the layer that each of its names belongs to."""

    def __init__(self, path: Path) -> None:
        self.layers = read_layers(path)
        self.weights = read_weights(path.with_suffix(".bin"), self.layers)
        self.inputs, self.outputs = _interface(self.layers)
        self.blobs = [name for layer in self.layers for name in layer.tops]
        stored = self.weights.by_layer
        self.blob_scales = {
            layer.tops[0]: float(arrays[OUTPUT_SCALE][0]) for layer, arrays in stored.items() if OUTPUT_SCALE in arrays
        }
        """For each int8 blob, the factor from its real values to its codes."""
        readers = (layer for layer in self.layers if not self.blob_scales.keys().isdisjoint(layer.bottoms))
        knows_scales = all(INPUT_SCALE in stored.get(layer, {}) for layer in readers)
        self.lifted = {layer for layer, arrays in stored.items() if INPUT_SCALE in arrays and knows_scales}
        """The int8 layers that can run in float. None can if an int8 blob reaches a layer that must stay as it is."""
        taken = set(self.blobs)
        self.names = {layer: self._constant_names(layer, taken) for layer in self.layers}
        """The names of each layer's constants, by role."""
        self._places = {name: (layer, role) for layer, named in self.names.items() for role, name in named.items()}
        shown = [each for each in self.layers if each.type != "Input" and each.tops[0] not in self._places]
        ops = uniquely_named(map(self._op, shown))
        self.layer_of = {op.name: layer for op, layer in zip(ops, shown, strict=True)}
        scales = {name: scale for name, scale in self.blob_scales.items() if 0 < scale < np.inf}
        self.graph = Graph(
            ops=ops,
            constants={name: self._described(name) for name in self._places},
            grids={name: QuantizationGrid(1 / scale, 0, -TOP_CODE, TOP_CODE) for name, scale in scales.items()},
            has_float_copy=True,
        )

    def values(self, name: str) -> Array:
        layer, role = self._places[name]
        return np.asarray(layer.get(2), np.float32) if role == NUMBER else self.weights.values(layer, role)

    def constant(self, name: str) -> DecodedConstant:
        layer, role = self._places[name]
        return DecodedConstant(self.values(name), None if role == NUMBER else self.weights.max_error(layer, role))

    def _constant_names(self, layer: NcnnLayer, taken: set[str]) -> dict[str, str]:
        roles = [role for role in self.weights.by_layer.get(layer, {}) if role not in SCALES]
        if layer.type == "MemoryData":
            return dict.fromkeys(roles, layer.tops[0])
        roles += [NUMBER] if layer.type == "BinaryOp" and layer.get(1) else []
        return {role: fresh(f"{layer.name}.{role}", taken) for role in roles}

    def _described(self, name: str) -> Constant:
        layer, role = self._places[name]
        if role == NUMBER:
            return Constant((), values=(float(layer.get(2)),))
        stored = self.weights.by_layer[layer][role]
        values = self.weights.values(layer, role).ravel().tolist() if stored.size <= SMALL_CONSTANT else ()
        return Constant(stored.shape, self.weights.stored_as(layer, role), tuple(values))

    def _op(self, layer: NcnnLayer) -> Op:
        arrays, operands = self.weights.by_layer.get(layer), (*layer.bottoms, *self.names[layer].values())
        operands = operands[::-1] if operators.swaps_operands(layer) else operands
        arithmetic = NumberType.INT8 if layer in self.lifted else NumberType.FP32
        if arrays is None or (is_quantized(layer) and layer not in self.lifted):
            arithmetic = NumberType.UNKNOWN
        kernel = (arrays or {}).get("kernel")
        return Op(
            name=layer.name,
            type=operators.shown_type(layer),
            kind=kind_of(operators.common_name(layer)),
            family=operators.family(layer),
            operands=operands,
            inputs=operands,
            outputs=layer.tops,
            attributes=operators.attributes(layer),
            weights=0 if kernel is None else kernel[0].size if layer.type in operators.RECURRENT else kernel.size,
            ids=(layer.bottoms[0], layer.get(1)) if layer.type == "Embed" else None,
            arithmetic=arithmetic,
        )


def _interface(layers: Sequence[NcnnLayer]) -> tuple[list[str], list[str]]:
    """The names of the inputs and of the outputs. pnnx numbers them in the source's order."""
    read = {name for layer in layers for name in layer.bottoms}
    inputs = [layer.tops[0] for layer in layers if layer.type == "Input"]
    blobs = [name for layer in layers if layer.type != "Input" for name in layer.tops]
    outputs = [name for name in blobs if re.fullmatch(r"out\d+", name)] or [name for name in blobs if name not in read]
    return sorted(inputs, key=natural_order), sorted(outputs, key=natural_order)
