"""Reading a frozen graph. It declares no interface: placeholders are its inputs, and loose ends its outputs."""

import re
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from paritop.backends.tensorflow import model_info
from paritop.backends.tensorflow.nodes import every_node, to_graph
from paritop.backends.tensorflow.safety import check_graph
from paritop.backends.tensorflow.session import GraphEntryPoint, GraphModel
from paritop.backends.tensorflow.startup import tf
from paritop.core.tensors import TensorSpec

_TRAINING = re.compile("train|learning_phase", re.IGNORECASE)
_PLUMBING = ("Const", "Placeholder", "PlaceholderWithDefault", "Switch", "Exit", "NextIteration")


def read(path: Path) -> GraphModel:
    try:
        graph_def = tf.compat.v1.GraphDef.FromString(path.read_bytes())
    except DecodeError:
        graph_def = tf.compat.v1.GraphDef()
    if not graph_def.node or not all(node.op for node in graph_def.node):
        raise ValueError("it is cut short, or is not a frozen TensorFlow graph")
    if any(node.op in ("VarHandleOp", "VariableV2", "Variable") for node in graph_def.node):
        raise ValueError("it has variables but not their values. Freeze it, or use the SavedModel's folder")
    check_graph(graph_def)
    for node in every_node(graph_def):
        node.device = ""
    ops = to_graph(graph_def).get_operations()
    holders = [op.outputs[0] for op in ops if op.type == "Placeholder" and "unused_control_flow_input" not in op.name]
    switches = {holder.name: False for holder in holders if holder.dtype == tf.bool and _TRAINING.search(holder.name)}
    inputs = [holder for holder in holders if holder.name not in switches]
    if not (outputs := _loose_ends(ops, inputs)):
        raise ValueError("nothing in it is computed from a placeholder. Freeze it with its inputs and outputs")
    tables = [op.name for op in ops if op.type.startswith(("InitializeTable", "LookupTableImport"))]
    return GraphModel(graph_def, {"": GraphEntryPoint(_ports(inputs), _ports(outputs))}, tables, switches)


def _loose_ends(ops: list[Any], inputs: list[Any]) -> list[Any]:
    pending = list(inputs)
    fed: set[Any] = set()
    while pending:
        for reader in set(pending.pop().consumers()) - fed:
            fed.add(reader)
            pending += reader.outputs
    awaited = {source for op in ops for source in op.control_inputs}
    return [
        tensor
        for op in ops
        if op in fed and op not in awaited and not any(tensor.consumers() for tensor in op.outputs)
        if op.type not in _PLUMBING and not (op.type == "Identity" and op.inputs[0].op.type == "Switch")
        # The other results of these are bookkeeping.
        for tensor in (op.outputs[:1] if op.type.startswith(("FusedBatchNorm", "Merge")) else op.outputs)
        if tensor.dtype not in (tf.resource, tf.variant)
    ]


def _ports(tensors: list[Any]) -> list[tuple[str, TensorSpec]]:
    return [(one.name, model_info.spec(one.name.removesuffix(":0"), one.dtype, one.shape)) for one in tensors]
