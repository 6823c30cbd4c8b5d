"""Taking the rounding out of a TensorFlow graph. Every node keeps its name."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from paritop.backends.shared.operator_families import clipping
from paritop.backends.tensorflow import rounding
from paritop.backends.tensorflow.constants import declared, is_variable
from paritop.backends.tensorflow.graph import SignatureGraph
from paritop.backends.tensorflow.nodes import every_node
from paritop.backends.tensorflow.session import GraphModel
from paritop.backends.tensorflow.startup import tf
from paritop.core.graph import Graph, Op, OpFamily
from paritop.core.tensors import Array, Tensors

Clips = Mapping[str, tuple[float, float]]
_NARROW = {tf.as_dtype(name).as_datatype_enum for name in rounding.NARROW_FLOATS}
_FLOAT = tf.float32.as_datatype_enum


def without_quantizers(graph: Graph, clips: Clips) -> Graph:
    def plain(op: Op) -> Op:
        op = replace(op, operands=op.operands[:1], inputs=op.inputs[:1])
        if (limits := clips.get(op.outputs[0])) is None:
            return replace(op, type="Identity", kind="identity", attributes={})
        return replace(op, type="ClipByValue", kind="clip", family=OpFamily.ACTIVATION, attributes=clipping(*limits))

    return replace(graph, ops=tuple(plain(op) if op.type in rounding.QUANTIZERS else op for op in graph.ops))


def in_float32(model: GraphModel, outline: SignatureGraph, constants: Tensors, clips: Clips) -> GraphModel:
    """The float copy of a model. It is made by changing the given model's GraphDef."""
    graph_def, setup = model.graph_def, list(model.setup)
    scopes = {"": graph_def.node} | {one.signature.name: one.node_def for one in graph_def.library.function}
    nodes = {(scope, node.name): node for scope, members in scopes.items() for node in members}

    def added(name: str, values: Array) -> str:
        _make_constant(graph_def.node.add(name=name), values)
        return name

    for op in outline.graph.ops:
        if op.type in rounding.QUANTIZERS:
            node, limits = nodes["", outline.tensor(op.outputs[0]).op.name], clips.get(op.outputs[0], ())
            ends = [added(f"{node.name}/paritop_{at}", np.array(one, np.float32)) for at, one in enumerate(limits)]
            _rewrite(node, "ClipByValue" if ends else "Identity", [node.input[0], *ends], T=_FLOAT)
    for name, root in outline.roots.items():
        dtype, scope = declared(root)[0], getattr(root.graph, "name", "")
        if is_variable(root) and name in constants:
            value = added(f"{root.op.name}/paritop_value", constants[name].astype(dtype.as_numpy_dtype))
            kind, key = ("AssignVariableOp", "dtype") if root.dtype == tf.resource else ("Assign", "T")
            setup.append(f"{root.op.name}/paritop_assign")
            _rewrite(graph_def.node.add(name=setup[-1]), kind, [root.op.name, value], **{key: dtype.as_datatype_enum})
        elif name in constants or (root.op.inputs and not scope and outline.graph.constants[name].stored_as.rounds):
            values = constants[name] if name in constants else outline.stored.decoded(root).values
            _make_constant(
                nodes[scope, root.op.name], values.astype(dtype.as_numpy_dtype) if dtype.size > 2 else values
            )
            for node in scopes[scope] if scope and root.op.type == "Cast" else ():  # Functions name results by role.
                node.input[:] = [one.replace(f"{root.op.name}:y:", f"{root.op.name}:output:") for one in node.input]
    _widen(graph_def)
    return replace(model, setup=setup)


def _rewrite(node: Any, kind: str, inputs: list[str], **types: int) -> None:
    node.op, node.input[:] = kind, [*inputs, *(name for name in node.input if name.startswith("^"))]
    node.attr.clear()
    for key, dtype in types.items():
        node.attr[key].type = dtype


def _make_constant(node: Any, values: Array) -> None:
    tensor = tf.make_tensor_proto(values)
    _rewrite(node, "Const", [], dtype=tensor.dtype)
    node.attr["value"].tensor.CopyFrom(tensor)


def _widen(graph_def: Any) -> None:
    def widened(dtype: int) -> int:
        return _FLOAT if dtype in _NARROW else dtype

    for node in every_node(graph_def):
        node.ClearField("experimental_type")
        for value in node.attr.values():
            if value.type in _NARROW:
                value.type = _FLOAT
            elif value.list.type:
                value.list.type[:] = map(widened, value.list.type)
            elif value.tensor.dtype in _NARROW:
                value.tensor.CopyFrom(tf.make_tensor_proto(tf.make_ndarray(value.tensor).astype(np.float32)))
    for function in graph_def.library.function:
        for argument in (*function.signature.input_arg, *function.signature.output_arg):
            argument.type = widened(argument.type)
            for item in argument.handle_data:
                item.dtype = widened(item.dtype)
