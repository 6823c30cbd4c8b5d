"""Inspecting a SavedModel or a frozen graph, in one session whose every tensor can be both fetched and fed."""

from dataclasses import replace
from typing import Any

import numpy as np

from paritop.backends.shared import kernel_layout
from paritop.backends.shared.inspector import BaseInspector, stored_as
from paritop.backends.shared.tensors import require_known
from paritop.backends.tensorflow import model_info, operators
from paritop.backends.tensorflow.graph import SignatureGraph
from paritop.backends.tensorflow.session import GraphModel, LoadedGraphModel
from paritop.backends.tensorflow.startup import tf
from paritop.core.graph import Graph, Op, OpFamily
from paritop.core.runtime_options import RuntimeOptions
from paritop.core.tensors import Array, Tensors


class TensorFlowInspector(BaseInspector):
    def __init__(self, model: GraphModel, signature: str, chosen: RuntimeOptions) -> None:
        self._outline = outline = SignatureGraph(model, signature)
        names = [spec.name for _, spec in model.entries[signature].inputs]
        names += [name for op in outline.ops.values() for name in op.outputs if name not in outline.names.aliases]
        self._plain = {name: one for name in names if (one := outline.tensor(name)).dtype.is_numpy_compatible}
        self._taps = {one.name: f"paritop_tap/{at}" for at, one in enumerate(self._plain.values())}
        tapped = replace(model, graph_def=self._tapped(model.flat))
        self._running = LoadedGraphModel(tapped, RuntimeOptions(threads=chosen.threads, optimise=False))
        super().__init__(self._plain, outline.names.aliases)

    def _tapped(self, graph_def: Any) -> Any:
        """A copy in which each tensor reaches its readers through an Identity."""
        copy = tf.compat.v1.GraphDef()
        copy.CopyFrom(graph_def)
        for node in copy.node:
            node.input[:] = [self._taps.get(name if ":" in name else f"{name}:0", name) for name in node.input]
        for tensor in self._plain.values():
            tap = copy.node.add(name=self._taps[tensor.name], op="Identity", input=[tensor.name])
            tap.attr["T"].type = tensor.dtype.base_dtype.as_datatype_enum
        return copy

    def graph(self) -> Graph:
        ops = tuple(map(self._detailed, self._outline.ops.values()))
        rounders = (op for op in ops if op.type in model_info.FAKE_QUANT)
        grids = {op.outputs[0]: grid for op in rounders if (grid := model_info.grid_of(self._node(op)))}
        products = (op for op in ops if op.weights and op.family in (OpFamily.CONV, OpFamily.DENSE))
        return Graph(ops=ops, grids=grids, takes_kernels=tuple(op.name for op in products))

    def _node(self, op: Op) -> Any:
        return self._outline.tensor(op.outputs[0]).op

    def _family(self, op: Op) -> OpFamily:
        looks_up = op.type in ("Gather", "GatherV2") and self._outline.is_constant(self._node(op).inputs[0])
        return OpFamily.LOOKUP if looks_up else op.family

    def _detailed(self, op: Op) -> Op:
        if op.type in ("Identity", "While"):
            return op
        node, family = self._node(op), self._family(op)
        kernel = None if op.type == "BiasAdd" else self._weights(op.name).get("kernel")
        shape = () if kernel is None else kernel.shape
        attributes = operators.attributes(node, family, lambda at: self._constant(node, at), shape)
        return replace(op, family=family, attributes=attributes, weights=0 if kernel is None else kernel.size)

    def _constant(self, node: Any, at: int) -> Array | None:
        if not self._outline.is_constant(tensor := node.inputs[at]):
            return None
        if tensor.dtype == tf.resource:
            return np.asarray(self._running.variable(tensor.name, node.get_attr("dtype")))
        value = tf.get_static_value(tensor)
        return np.asarray(self._running.fetch([tensor.name], {})[0] if value is None else value)

    def _weights(self, op: str) -> dict[str, Array | None]:
        require_known([op], self._outline.ops, "operator")
        found = self._outline.ops[op]
        if found.type == "Identity":
            return {}
        node = self._node(found)
        return operators.weights(node, self._family(found), lambda at: self._constant(node, at))

    def _fed_kernel(self, op: str, kernel: Array) -> tuple[str, Array]:
        """The tensor that holds an operator's kernel, and a canonical kernel in its layout and type."""
        found = self._outline.ops[op]
        node = self._node(found)
        place = 1 if self._outline.is_constant(node.inputs[1]) else 0

        def canonical(stored: Array) -> Array:
            return np.asarray(operators.weights(node, found.family, {place: stored}.get)["kernel"])

        tensor = node.inputs[place]
        stored = kernel_layout.to_stored(kernel, np.shape(np.asarray(self._constant(node, place))), canonical)
        return tensor.name, stored.astype(tensor.dtype.as_numpy_dtype)

    def _compute(self, inputs: Tensors, overrides: Tensors, names: list[str]) -> Tensors:
        feeds = {self._plain[name].name: value for name, value in inputs.items()}
        for name, value in overrides.items():
            tensor = self._plain[name]
            feeds[f"{self._taps[tensor.name]}:0"] = stored_as(value, np.dtype(tensor.dtype.as_numpy_dtype))
        feeds |= dict(self._fed_kernel(op, kernel) for op, kernel in self._kernels.items())
        self._running.reset()
        return dict(zip(names, self._running.fetch([self._plain[name].name for name in names], feeds), strict=True))
