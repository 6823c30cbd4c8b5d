"""Inspecting a SavedModel or a frozen graph, in one session whose every tensor can be both fetched and fed."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from paritop.backends.shared.inspector import BaseInspector, stored_as
from paritop.backends.shared.tensors import require_known
from paritop.backends.tensorflow import float_copy, operators, rounding
from paritop.backends.tensorflow.constants import declared
from paritop.backends.tensorflow.graph import SignatureGraph
from paritop.backends.tensorflow.nodes import to_graph
from paritop.backends.tensorflow.session import GraphModel, LoadedGraphModel
from paritop.backends.tensorflow.startup import tf
from paritop.core.backend import DecodedConstant, ModelInspector
from paritop.core.graph import Graph, NumberType
from paritop.core.runtime_options import RuntimeOptions
from paritop.core.tensors import Array, Tensors


def open_signature(model: GraphModel, signature: str, chosen: RuntimeOptions) -> "TensorFlowInspector":
    graph = to_graph(model.flat)

    def read(variables: list[Any]) -> list[Array]:
        with graph.as_default():
            values = [
                tf.raw_ops.ReadVariableOp(resource=one, dtype=declared(one)[0]) if one.dtype == tf.resource else one
                for one in variables
            ]
        return list(map(np.asarray, LoadedGraphModel(model, RuntimeOptions(optimise=False), graph).fetch(values, {})))

    return TensorFlowInspector(model, SignatureGraph(graph, model.entries[signature], read), chosen)


class TensorFlowInspector(BaseInspector):
    def __init__(self, model: GraphModel, outline: SignatureGraph, chosen: RuntimeOptions) -> None:
        self._model, self._outline, self._chosen = model, outline, chosen
        self._ops = {op.name: op for op in outline.graph.ops}
        names = [*outline.inputs, *(name for op in self._ops.values() for name in op.outputs)]
        tensors = {name: outline.tensor(name) for name in names if name not in outline.names.aliases}
        self._plain = {name: tensor for name, tensor in tensors.items() if tensor.dtype.is_numpy_compatible}
        self._taps = {one.name: f"paritop_tap/{at}" for at, one in enumerate(self._plain.values())}
        super().__init__(self._plain.keys() | outline.roots.keys(), outline.names.aliases)

    @cached_property
    def _running(self) -> LoadedGraphModel:
        return LoadedGraphModel(self._tapped(), replace(self._chosen, expose=()))

    def _tapped(self) -> GraphModel:
        """A copy in which each tensor reaches its readers through an Identity."""
        copy = tf.compat.v1.GraphDef()
        copy.CopyFrom(self._model.flat)
        for node in copy.node:
            node.input[:] = [self._taps.get(name if ":" in name else f"{name}:0", name) for name in node.input]
        for tensor in self._plain.values():
            tap = copy.node.add(name=self._taps[tensor.name], op="Identity", input=[tensor.name])
            tap.attr["T"].type = tensor.dtype.base_dtype.as_datatype_enum
        return replace(self._model, graph_def=copy)

    def graph(self) -> Graph:
        return self._outline.graph

    def constant(self, name: str) -> DecodedConstant:
        require_known([name], self._outline.roots, "constant")
        return self._outline.stored.decoded(self._outline.roots[name])

    def float_copy(self, constants: Tensors, clips: Mapping[str, tuple[float, float]]) -> ModelInspector:
        require_known(constants, self._outline.roots, "constant")
        return TensorFlowFloatCopy(self._model, self._outline, self._chosen, constants, clips)

    def _weights(self, op: str) -> dict[str, Array | None]:
        require_known([op], self._ops, "operator")
        found = self._ops[op]
        if found.type in ("Identity", "While") or found.arithmetic is NumberType.UNKNOWN:
            return {}
        node = self._outline.tensor(found.outputs[0]).op

        def constant(at: int) -> Array | None:
            name = found.operands[at]
            return self.compute({}, {}, [name]).get(name) if self._outline.is_constant(node.inputs[at]) else None

        return operators.weights(node, found.family, constant)

    def _compute(self, inputs: Tensors, overrides: Tensors, names: list[str]) -> Tensors:
        found = {name: self.constant(name).values for name in names if name in self._outline.roots}
        if computed := [name for name in names if name not in found]:
            feeds = {self._plain[name].name: values for name, values in inputs.items()}
            for name, values in overrides.items():
                feeds |= {place: stored_as(values, self._fed_type(name)) for place in self._fed_at(name)}
            self._running.reset()
            found.update(
                zip(computed, self._running.fetch([self._plain[one].name for one in computed], feeds), strict=True)
            )
        return found

    def _fed_type(self, name: str) -> np.dtype[np.generic]:
        dtype: np.dtype[np.generic] = np.dtype(declared(self._outline.tensor(name))[0].as_numpy_dtype)
        return dtype

    def _fed_at(self, name: str) -> list[str]:
        """The tensors through which a value reaches all the readers of this one."""
        tensor = self._outline.tensor(name)
        if name in self._plain:
            return [f"{self._taps[tensor.name]}:0"]
        if (places := self._outline.readings(name)) is None:
            raise ValueError(f"the constant {name} cannot be overridden. Make a float copy with it")
        return places


class TensorFlowFloatCopy(TensorFlowInspector):
    def __init__(
        self,
        model: GraphModel,
        outline: SignatureGraph,
        chosen: RuntimeOptions,
        constants: Tensors,
        clips: float_copy.Clips,
    ) -> None:
        super().__init__(model, outline, chosen)
        self._constants, self._clips = constants, clips

    def _tapped(self) -> GraphModel:
        return float_copy.in_float32(super()._tapped(), self._outline, self._constants, self._clips)

    def graph(self) -> Graph:
        return rounding.unrounded(float_copy.without_quantizers(super().graph(), self._clips), self._constants)

    def constant(self, name: str) -> DecodedConstant:
        return DecodedConstant(self._constants[name] if name in self._constants else super().constant(name).values)

    def _fed_type(self, name: str) -> np.dtype[np.generic]:
        dtype = super()._fed_type(name)
        return np.dtype(np.float32) if dtype.name in rounding.NARROW_FLOATS else dtype
