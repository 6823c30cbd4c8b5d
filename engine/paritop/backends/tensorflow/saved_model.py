"""Reading a SavedModel as TensorFlow Serving does: the graph and its signatures, with no Python objects revived."""

from pathlib import Path
from typing import Any

from google.protobuf import text_format
from google.protobuf.message import DecodeError

from paritop.backends.tensorflow import model_info
from paritop.backends.tensorflow.nodes import called, every_node, node_name, upstream
from paritop.backends.tensorflow.safety import CHECKPOINT_OPS, check_graph, refuse
from paritop.backends.tensorflow.session import GraphEntryPoint, GraphModel
from paritop.backends.tensorflow.startup import tf
from paritop.core.tensors import TensorSpec

_INIT = "__saved_model_init_op"


def read(folder: Path) -> GraphModel:
    meta = _meta_graph(folder)
    check_graph(meta.graph_def, allowed=CHECKPOINT_OPS)
    for node in every_node(meta.graph_def):
        node.device = ""
    names = [name for name in meta.signature_def if not name.startswith("__saved_model_")]
    entries = {
        name: GraphEntryPoint(_ports(meta.signature_def[name].inputs), _ports(meta.signature_def[name].outputs))
        for name in sorted(names, key=lambda name: (name != "serving_default", name))
        if meta.signature_def[name].outputs
    }
    if not entries:
        raise ValueError("it has no signature to call. Save it with `signatures=`, or with Keras's `model.export`")
    fixed = {asset.tensor_info.name: str(folder / "assets" / asset.filename) for asset in meta.asset_file_def}
    restore = [meta.saver_def.restore_op_name] if meta.saver_def.restore_op_name else []
    if (folder / "variables/variables.index").is_file() and restore:
        fixed[meta.saver_def.filename_tensor_name] = str(folder / "variables/variables")
    elif any(node.op in ("VarHandleOp", "VariableV2") for node in meta.graph_def.node):
        raise ValueError("its weights, variables/variables.index, are missing. Copy the whole folder")
    else:
        restore = []
    model = GraphModel(meta.graph_def, entries, [*restore, *_initializers(meta)], fixed)
    _check_checkpoints(model, node_name(meta.saver_def.filename_tensor_name) if restore else None)
    return model


def _meta_graph(folder: Path) -> Any:
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    binary, text, saved = folder / "saved_model.pb", folder / "saved_model.pbtxt", SavedModel()
    try:
        if binary.is_file():
            saved.ParseFromString(binary.read_bytes())
        elif text.is_file():
            text_format.Parse(text.read_bytes(), saved)
        else:
            raise ValueError("it has no saved_model.pb")
    except (DecodeError, text_format.ParseError):
        saved.Clear()
    if not saved.meta_graphs:
        raise ValueError("its saved_model.pb is cut short or damaged")
    return min(
        saved.meta_graphs, key=lambda meta: (set(tags := meta.meta_info_def.tags) != {"serve"}, "serve" not in tags)
    )


def _ports(tensors: Any) -> list[tuple[str, TensorSpec]]:
    if composite := sorted(key for key, info in tensors.items() if not info.name):
        raise ValueError(f"{', '.join(composite)} is sparse or ragged. Export a signature of dense tensors")
    return [
        (info.name, model_info.spec(key, tf.as_dtype(info.dtype).base_dtype, tf.TensorShape(info.tensor_shape)))
        for key, info in sorted(tensors.items())
    ]


def _initializers(meta: Any) -> list[str]:
    if _INIT in meta.signature_def:
        return [info.name for info in meta.signature_def[_INIT].outputs.values()]
    keys = [key for key in ("saved_model_main_op", "legacy_init_op") if key in meta.collection_def]
    return list(meta.collection_def[keys[0]].node_list.value) if keys else []


def _check_checkpoints(model: GraphModel, prefix: str | None) -> None:
    """Refuse a graph that saves a checkpoint, or restores one from outside its folder.

    Every SavedModel has operators for both, so only those that paritop would run count.
    """
    refuse({node.op for node in model.serving} & CHECKPOINT_OPS)
    nodes = {node.name: node for node in upstream(model.flat, model.setup)}
    unsafe = {node.op for node in called(model.flat, nodes.values())}
    for node in nodes.values():
        if node.op.startswith("Restore"):
            source, seen = node_name(node.input[0]), set()
            while source != prefix and source not in seen and nodes[source].op == "Identity":
                seen.add(source)
                source = node_name(nodes[source].input[0])
            if source == prefix:
                continue
        unsafe.add(node.op)
    refuse(unsafe & CHECKPOINT_OPS)
