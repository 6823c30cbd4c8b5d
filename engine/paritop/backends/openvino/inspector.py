"""Inspecting a model on OpenVINO, by compiling copies of the parts that are asked for."""

import math
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from paritop.backends.openvino import model_file, operators
from paritop.backends.openvino.compiling import compile_for, widened
from paritop.backends.openvino.model_info import DTYPES, grid_of, key_of, stored_layers
from paritop.backends.openvino.numerics import FLOAT_TYPES, channel_grids, numerics
from paritop.backends.openvino.startup import ov
from paritop.backends.shared.graph_walk import UniqueTensorNames, trimmed
from paritop.backends.shared.inspector import BaseInspector, stored_as
from paritop.backends.shared.tensors import require_known
from paritop.core.graph import FloatType, Graph, Op, OpFamily
from paritop.core.runtime_options import RuntimeOptions
from paritop.core.tensors import Array, Tensors


class OpenVinoInspector(BaseInspector):
    def __init__(self, model: Any, inputs: dict[str, int], outputs: dict[str, int], chosen: RuntimeOptions) -> None:
        """It takes the model over. `inputs` and `outputs` have the position of each by its name."""
        self._model, self._inputs, self._outputs, self._chosen = model, inputs, outputs, chosen
        ops = [op for op in model.get_ordered_ops() if op.get_type_name() != "Result"]
        self._layers, self._stored = {op.get_name(): op for op in ops}, stored_layers(ops)
        ends = [result.input_value(0) for result in model.get_results()]
        ports = [(key_of(model.input(at)), name) for name, at in inputs.items()]
        ports += [(key_of(ends[at]), name) for name, at in outputs.items()]
        self._names = UniqueTensorNames(
            ports, [(key_of(one), model_file.names(one)[0]) for op in ops for one in op.outputs()]
        )
        self._titles = {key: op.get_friendly_name() for key, op in self._layers.items()}
        for key, op in self._layers.items():
            op.set_friendly_name(key)  # Unique, and a clone keeps it.
        self._last: dict[tuple[tuple[str, ...], frozenset[str]], Any] = {}
        super().__init__(self._names.keys, self._names.aliases)

    @cached_property
    def _ops(self) -> dict[str, Op]:
        outlines = [*map(self._outline, self._layers.values()), *self._names.copies()]
        return {op.name: op for op in trimmed(outlines, self._inputs, self._outputs)}

    def graph(self) -> Graph:
        ops = tuple(op if op.name in self._aliases else self._detailed(op) for op in self._ops.values())
        grids = {op.outputs[0]: one for op in ops if op.type == "FakeQuantize" and (one := grid_of(self._layer(op)))}
        others = [op for op in ops if op.type == "FakeQuantize" and op.outputs[0] not in grids]
        channels = {op.outputs[0]: each for op in others if (each := channel_grids(self._layer(op), self._stored))}
        return Graph(ops=ops, grids=grids, channel_grids=channels)

    def _outline(self, layer: Any) -> Op:
        kind, names = layer.get_type_name(), self._names.of
        sources = layer.input_values()[: {"ShapeOf": 0, "ConvertLike": 1}.get(kind)]
        return Op(
            name=self._titles[layer.get_name()],
            type=kind,
            family=operators.family(layer, self._stored),
            inputs=tuple(names[key_of(port)] for port in sources),
            outputs=tuple(names[key_of(port)] for port in layer.outputs()),
        )

    def _layer(self, op: Op) -> Any:
        return self._layers[self._names.keys[op.outputs[0]][0]]

    def _detailed(self, op: Op) -> Op:
        layer = self._layer(op)
        at = operators.kernel_place(layer, op.family, self._stored)
        size = 0 if at is None else math.prod(layer.get_input_shape(at))
        computes_in = FLOAT_TYPES.get(self._chosen.precision, FloatType.FP32)
        return replace(
            op,
            attributes=operators.attributes(layer, op.family, self._stored),
            weights=size,
            numerics=numerics(layer, op.family, self._stored, computes_in),
        )

    def _weights(self, op: str) -> dict[str, Array | None]:
        require_known([op], self._ops, "operator")
        found = self._ops[op]
        return {} if found.family is OpFamily.CAST else operators.weights(self._layer(found), self._stored)

    def _compute(self, inputs: Tensors, overrides: Tensors, names: list[str]) -> Tensors:
        values = {name: inputs[name] for name in names if name in inputs}
        if not (results := tuple(name for name in names if name not in inputs)):
            return values
        try:
            if (key := (results, frozenset(overrides))) not in self._last:
                self._last.clear()
                self._last[key], _ = compile_for(self._part(sorted(overrides), results), self._chosen)
            compiled = self._last[key]
            request = compiled.create_infer_request()
            feeds = [*(inputs[name] for name in self._inputs), *(overrides[name] for name in sorted(overrides))]
            for at, (port, feed) in enumerate(zip(compiled.inputs, feeds, strict=True)):
                dtype = np.dtype(DTYPES[port.get_element_type().to_string()])
                request.set_input_tensor(at, ov.Tensor(stored_as(feed, dtype).copy()))
            request.infer()
        except RuntimeError as problem:
            raise ValueError(model_file.cause(problem)) from None
        return values | {name: request.get_output_tensor(at).data.copy() for at, name in enumerate(results)}

    def _part(self, cuts: Collection[str], results: Collection[str]) -> Any:
        model = self._model.clone()
        layers = {op.get_friendly_name(): op for op in model.get_ops() if op.get_type_name() != "Result"}

        def port(name: str) -> Any:
            layer, index = self._names.keys[name]
            return layers[layer].output(index)

        parameters = [model.get_parameters()[at] for at in self._inputs.values()]
        for own in map(port, cuts):
            parameters.append(ov.opset13.parameter(own.get_partial_shape(), own.get_element_type()))
            for reader in own.get_target_inputs():
                reader.replace_source_output(parameters[-1].output(0))
        ends = [ov.opset13.result(port(name)) for name in results]
        return widened(ov.Model(ends, model.get_sinks(), parameters))
