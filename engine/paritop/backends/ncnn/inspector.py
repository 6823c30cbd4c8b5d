"""Inspecting an ncnn model. Any blob can be read, and any can be fed."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from paritop.backends.ncnn import operators
from paritop.backends.ncnn.float_copy import write_float_copy
from paritop.backends.ncnn.graph_reader import NcnnGraph
from paritop.backends.ncnn.network import BatchedNetwork
from paritop.backends.ncnn.weights_file import TOP_CODE, is_quantized
from paritop.backends.shared.inspector import BaseInspector
from paritop.backends.shared.tensors import require_known
from paritop.core.backend import DecodedConstant
from paritop.core.graph import Graph, NumberType
from paritop.core.runtime_options import RuntimeOptions
from paritop.core.tensors import Array, Tensors


class _Inspector(BaseInspector):
    """What a file and its float copy share."""

    _network: BatchedNetwork

    def __init__(self, found: NcnnGraph, graph: Graph, replaced: Tensors) -> None:
        self._found, self._graph, self._replaced = found, graph, replaced
        super().__init__(dict.fromkeys(found.blobs), {})

    def graph(self) -> Graph:
        return self._graph

    def _value(self, name: str) -> Array:
        return self._replaced[name] if name in self._replaced else self._found.values(name)

    def _weights(self, op: str) -> Mapping[str, Array | None]:
        require_known([op], self._found.layer_of, "operator")
        names = self._found.names[layer := self._found.layer_of[op]]
        if is_quantized(layer) and any(self._graph.constants[name].stored_as.rounds for name in names.values()):
            return {}
        return operators.weights(layer, {role: self._value(name) for role, name in names.items()})

    def _compute(self, inputs: Tensors, overrides: Tensors, names: list[str]) -> Tensors:
        values = {name: inputs[name] for name in names if name in inputs}
        steps = {name: np.float32(grid.scale) for name, grid in self._graph.grids.items()}
        overrides = {name: _codes(value / steps[name]) if name in steps else value for name, value in overrides.items()}
        # A blob that is fed is not computed, so each of those takes a run of its own.
        runs = [([name], {name}) for name in names if name in overrides and name not in values]
        runs.append(([name for name in names if name not in overrides and name not in values], set()))
        for wanted, unfed in (run for run in runs if run[0]):
            given = inputs | {name: value for name, value in overrides.items() if name not in unfed}
            values |= self._network.extract(given, wanted, codes=steps)
        values |= {name: value * steps[name] for name, value in values.items() if name in steps}
        return {name: value for name, value in values.items() if value.dtype != "int8"}  # Its scale is not known.


class NcnnInspector(_Inspector):
    def __init__(self, path: Path, options: RuntimeOptions) -> None:
        found = NcnnGraph(path)
        super().__init__(found, found.graph, {})
        self._network, self._folder, self._threads = BatchedNetwork(path, options), path.parent, options.threads

    def constant(self, name: str) -> DecodedConstant:
        require_known([name], self._graph.constants, "constant")
        return self._found.constant(name)

    def float_copy(self, constants: Tensors, clips: Mapping[str, tuple[float, float]]) -> "_FloatCopy":
        require_known(constants, self._graph.constants, "constant")
        copy = _FloatCopy(self._found, _in_float(self._found), constants)
        with TemporaryDirectory(dir=self._folder) as folder:
            write_float_copy(path := Path(folder, "copy.param"), self._found, copy._value, clips)
            copy._network = BatchedNetwork(path, RuntimeOptions(threads=self._threads, optimise=False))
        return copy


class _FloatCopy(_Inspector):
    def constant(self, name: str) -> DecodedConstant:
        return DecodedConstant(self._value(name))


def _in_float(found: NcnnGraph) -> Graph:
    graph, kept = found.graph, (op for op in found.graph.ops if op.arithmetic is NumberType.UNKNOWN)
    stay = {name for op in kept for name in (*op.operands, *op.outputs)}
    ops = (replace(op, arithmetic=NumberType.FP32) if op.arithmetic is NumberType.INT8 else op for op in graph.ops)
    constants = {
        name: each if name in stay else replace(each, stored_as=NumberType.FP32)
        for name, each in graph.constants.items()
    }
    grids = {name: grid for name, grid in graph.grids.items() if name in stay}
    return replace(graph, ops=tuple(ops), constants=constants, grids=grids, has_float_copy=False)


def _codes(steps: Array) -> Array:
    return np.asarray(np.rint(steps).clip(-TOP_CODE, TOP_CODE), np.int8)
