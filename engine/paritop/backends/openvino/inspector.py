"""Inspecting a model on OpenVINO, by compiling copies of the parts that are asked for."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from paritop.backends.openvino import model_file, operators
from paritop.backends.openvino.compiling import compile_for, widened
from paritop.backends.openvino.float_copy import float_model
from paritop.backends.openvino.folding import fold
from paritop.backends.openvino.graph_reader import IrGraph
from paritop.backends.openvino.layers import DTYPES, IrPort, with_bodies
from paritop.backends.openvino.mixed_model import MixedModel
from paritop.backends.openvino.startup import ov
from paritop.backends.shared.float_ops import without_rounding
from paritop.backends.shared.inspector import BaseInspector, stored_as
from paritop.backends.shared.mix_plans import new_constants, require_fitting
from paritop.backends.shared.tensors import require_known
from paritop.core.activations import Activations
from paritop.core.backend import DecodedConstant
from paritop.core.graph import Graph, NumberType
from paritop.core.mapped_arrays import map_file
from paritop.core.mixing import MixPlan
from paritop.core.runtime_options import RuntimeOptions
from paritop.core.tensors import Array, Tensors

_KEPT_COMPILED = 2
_FLOAT_STORAGE = (NumberType.WHOLE, NumberType.FP32, NumberType.FP16, NumberType.BF16)


class _Inspector(BaseInspector):
    """What a file and its float copy share. The layers of both models have the same unique names."""

    _model: Any

    def __init__(self, found: IrGraph, inputs: dict[str, int], chosen: RuntimeOptions) -> None:
        self._found, self._inputs, self._chosen = found, inputs, chosen
        self._compiled: dict[tuple[tuple[str, ...], tuple[str, ...]], Any] = {}
        tensors = (name for op in found.graph.ops for name in (*op.operands, *op.outputs))
        super().__init__(dict.fromkeys((*inputs, *tensors, *found.graph.constants)), found.names.aliases)

    def _weights(self, op: str) -> dict[str, Array | None]:
        require_known([op], self._found.layer_of, "operator")
        return operators.weights(self._found.layer_of[op], self._float_values)

    def _float_values(self, port: IrPort) -> Array | None:
        """The values of a constant that is stored as floats, or of what operators make of such constants alone."""
        constants, names, known = self.graph().constants, self._found.names.of, {}
        pending = [port] if port.layer.is_stored else []
        while pending:
            if (name := names[each := pending.pop()]) not in constants:
                pending += each.layer.reads
            elif constants[name].stored_as in _FLOAT_STORAGE:
                known[each] = self.constant(name).values
            else:
                return None
        return fold(port, known)

    def _compute(self, inputs: Tensors, overrides: Tensors, names: list[str]) -> Tensors:
        values = {name: inputs[name] for name in names if name in inputs}
        values |= {name: self.constant(name).values for name in names if name in self._found.graph.constants}
        if not (results := tuple(name for name in names if name not in values)):
            return values
        cuts = tuple(sorted(overrides))
        try:
            compiled = self._compiled.pop((cuts, results), None)
            if compiled is None:
                self._compiled = dict(list(self._compiled.items())[1 - _KEPT_COMPILED :])
                compiled, _ = compile_for(self._part(cuts, results), self._chosen)
            self._compiled[cuts, results] = compiled
            request = compiled.create_infer_request()
            feeds = [*(inputs[name] for name in self._inputs), *(overrides[name] for name in cuts)]
            for at, (port, feed) in enumerate(zip(compiled.inputs, feeds, strict=True)):
                dtype = np.dtype(DTYPES[port.get_element_type().to_string()])
                request.set_input_tensor(at, ov.Tensor(stored_as(feed, dtype).copy()))
            request.infer()
        except RuntimeError as problem:
            raise ValueError(model_file.cause(problem)) from None
        found = {name: request.get_output_tensor(at).data for at, name in enumerate(results)}
        # A fused rotary embedding takes over the operators after it, and then gives their result in place of its own.
        return values | {name: each.copy() for name, each in found.items() if self._has_its_shape(name, each)}

    def _has_its_shape(self, name: str, values: Array) -> bool:
        layer, at = self._found.names.keys[name]
        return bool(layer.node.get_output_partial_shape(at).compatible(ov.PartialShape(list(values.shape))))

    def _part(self, cuts: tuple[str, ...], results: tuple[str, ...]) -> Any:
        model = self._model.clone()
        nodes = {node.get_friendly_name(): node for node in model.get_ops()}

        def port(name: str) -> Any:
            layer, at = self._found.names.keys[name]
            return nodes[layer.node.get_friendly_name()].output(at)

        parameters = [model.get_parameters()[at] for at in self._inputs.values()]
        for name, own in zip(cuts, map(port, cuts), strict=True):
            parameters.append(fed := ov.opset13.parameter(own.get_partial_shape(), own.get_element_type()))
            if name in self.graph().grids:  # Integer kernels are chosen only for what reads a FakeQuantize.
                limits, levels = own.get_node().input_values()[3:], own.get_node().get_attributes()["levels"]
                fed = ov.opset13.fake_quantize(fed, *limits, *limits, levels)
            # An input that a state stores as it is reaches its other readers as garbage. No run here reads that state.
            for reader in (each for each in own.get_target_inputs() if each.get_node().get_type_name() != "Assign"):
                reader.replace_source_output(fed.output(0))
        ends = [ov.opset13.result(port(name)) for name in results]
        return widened(ov.Model(ends, model.get_sinks(), parameters))


class OpenVinoInspector(_Inspector):
    def __init__(self, opened: model_file.OpenedModel, weights: Path, chosen: RuntimeOptions) -> None:
        """The inspector takes ownership of the model, and renames its layers."""
        super().__init__(IrGraph(opened), opened.inputs, chosen)
        self._model, self._views = opened.model, dict[IrPort, Array]()
        data = map_file(weights) if opened.offsets else b""
        self._own_names = {layer: layer.node.get_friendly_name() for layer in with_bodies(self._found.layers)}
        for layer, name in self._own_names.items():
            if layer.type == "Constant" and layer.elements[0] in DTYPES and layer.elements[0] != "bf16":
                offset, port = opened.offsets.get(name), IrPort(layer)
                if offset is not None:
                    self._views[port] = np.ndarray(port.shape or (), DTYPES[port.element], data, offset)
            layer.node.set_friendly_name(layer.node.get_name())  # Unique, and a clone keeps it.

    def graph(self) -> Graph:
        return self._found.graph

    def constant(self, name: str) -> DecodedConstant:
        require_known([name], self._found.graph.constants, "constant")
        return self._found.stored.decoded(self._found.names.keys[name], self._views)

    def float_copy(self, constants: Tensors, clips: Mapping[str, tuple[float, float]]) -> "_FloatCopy":
        require_known(constants, self._found.graph.constants, "constant")
        return _FloatCopy(self, constants, clips)

    def write_mixed(self, plan: MixPlan, path: Path) -> list[Path]:
        require_fitting(plan, self.graph())
        if Activations.INT16 in plan.activations.values():
            raise ValueError("OpenVINO has no kernels for 16-bit activations. Keep those operators in float")
        mixed = MixedModel(self._model, self._found, self._own_names, plan, new_constants(plan))
        try:
            ov.save_model(mixed.model, path, compress_to_fp16=False)
        except RuntimeError as problem:
            raise ValueError(model_file.cause(problem)) from None
        return [path, path.with_suffix(".bin")]


class _FloatCopy(_Inspector):
    def __init__(self, file: OpenVinoInspector, constants: Tensors, clips: Mapping[str, tuple[float, float]]) -> None:
        super().__init__(file._found, file._inputs, RuntimeOptions(threads=file._chosen.threads, optimise=False))
        self._file, self._constants, self._clips = file, constants, clips
        self._graph = _in_float(file.graph())

    @cached_property
    def _model(self) -> Any:
        return float_model(self._file._model, self._found, lambda name: self.constant(name).values, self._clips)

    def graph(self) -> Graph:
        return self._graph

    def constant(self, name: str) -> DecodedConstant:
        return DecodedConstant(self._constants[name] if name in self._constants else self._file.constant(name).values)


def _in_float(graph: Graph) -> Graph:
    constants = {
        name: replace(each, stored_as=NumberType.FP32) if each.stored_as.rounds else each
        for name, each in graph.constants.items()
    }
    ops, bodies = without_rounding(graph.ops), without_rounding(graph.bodies)
    return replace(graph, ops=ops, bodies=bodies, constants=constants, grids={}, has_float_copy=False)
