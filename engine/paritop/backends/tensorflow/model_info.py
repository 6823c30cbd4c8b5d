"""Reading the interface and the precision of a TensorFlow graph."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from paritop.backends.shared.hint_nodes import SMALL_CONSTANT, HintNode, HintRole, arithmetic, grid_between
from paritop.backends.shared.interface_hints import HintGraph
from paritop.backends.tensorflow.startup import tf
from paritop.core.model import Precision
from paritop.core.tensors import QuantizationGrid, TensorSpec

_MOVES = {
    "BroadcastTo", "Cast", "EnsureShape", "ExpandDims", "Identity", "Reshape", "ReverseV2", "Slice", "Squeeze",
    "StopGradient", "StridedSlice", "Transpose", "Unpack",
}  # fmt: skip
_ARITHMETIC = {"Mul": "*", "RealDiv": "/", "Add": "+", "AddV2": "+", "BiasAdd": "+", "Sub": "-"}
_STORES = ("Const", "ReadVariableOp", "VariableV2")
FAKE_QUANT = ("FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars")
_MUTATION = re.compile(
    r"Assign\w*|Resource(Scatter|Apply|SparseApply|StridedSlice)\w*|(Resource)?CountUpTo|Rng\w*"
    r"|Scatter(Nd)?(Add|Sub|Mul|Div|Min|Max|Update)|StridedSliceAssign|LookupTable(Insert|Remove|Import)\w*"
)


def spec(name: str, dtype: Any, shape: Any, alias: str = "") -> TensorSpec:
    return TensorSpec(
        name=name,
        alias=alias,
        dtype="float32" if dtype == tf.bfloat16 else np.dtype(dtype.as_numpy_dtype).name.replace("object", "string"),
        shape=None if shape.rank is None else tuple(shape.as_list()),
    )


def mutates(nodes: Iterable[Any]) -> bool:
    return any(_MUTATION.fullmatch(node.op) for node in nodes)


def hints(operations: Iterable[Any]) -> HintGraph:
    return HintGraph(map(_hint, operations))


def precision(operations: Iterable[Any]) -> Precision:
    found = [Precision.FP32]
    for op in operations:
        types = {tensor.dtype.base_dtype.name for tensor in op.outputs}
        if op.type.startswith(("FakeQuant", "QuantizeAndDequantize", "QuantizeV2", "UniformQuantize")):
            found.append(Precision.WEIGHTS if _is_stored(op.inputs[0]) else Precision.INT8)
        elif op.type in _STORES and types & {"int8", "qint8", "quint8"} and op.outputs[0].shape.rank not in (0, 1):
            found.append(Precision.WEIGHTS)
        elif types & {"float16", "bfloat16"}:
            found.append(Precision.FP16)
    return max(found, key=lambda level: level.coarseness)


def _is_stored(tensor: Any) -> bool:
    """Whether it is made of weights alone, give or take a few steps of decoding."""
    ops = {tensor.op}
    for _ in range(8):
        if any(op.type == "Placeholder" for op in ops):
            return False
        ops = {source.op for op in ops if op.type not in _STORES for source in op.inputs}
    return not ops


def _small(tensor: Any) -> float:
    """The mean of a constant that has at most one value for each colour, else 0."""
    if not (tensor.dtype.is_floating and 0 < (tensor.shape.num_elements() or 0) <= 4 and _is_stored(tensor)):
        return 0.0
    value = tf.get_static_value(tensor)
    return 0.0 if value is None else float(np.asarray(value, np.float64).mean())


def _numbers(tensor: Any) -> list[float]:
    is_number = tensor.dtype.is_floating or tensor.dtype.is_integer
    is_small = is_number and tensor.op.type == "Const" and (tensor.shape.num_elements() or 0) <= SMALL_CONSTANT
    return list(np.ravel(tf.get_static_value(tensor)).tolist()) if is_small else []


def _hint(op: Any) -> HintNode:
    is_table = bool(op.inputs) and op.inputs[0].op.type in _STORES and op.inputs[0].shape.is_fully_defined()
    return replace(
        _to_hint_node(op),
        operator=op.type,
        name=op.name,
        constants=[each for tensor in op.inputs for each in _numbers(tensor)],
        stored_shape=op.inputs[0].shape.as_list() if is_table else (),
        reduces=op.type in ("Max", "Min"),
        input_names=[tensor.name for tensor in op.inputs],
    )


def _to_hint_node(op: Any) -> HintNode:
    inputs, outputs = [tensor.name for tensor in op.inputs], [tensor.name for tensor in op.outputs]
    if op.type in _MOVES:
        return HintNode(HintRole.MOVE, inputs, outputs, inputs[:1])
    if op.type in ("Select", "SelectV2", "ConcatV2", "Pack"):
        return HintNode(HintRole.MOVE, inputs, outputs, inputs[op.type.startswith("Select") :])
    if op.type in ("Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike"):
        return HintNode(HintRole.SHAPE, inputs, outputs)
    if op.type in ("Gather", "GatherV2", "ResourceGather", "OneHot"):
        if rows := _rows(op):
            return HintNode(HintRole.LOOKUP, inputs, outputs, [inputs[op.type != "OneHot"]], rows)
        return HintNode(HintRole.MOVE, inputs, outputs, inputs[:1])
    if op.type in FAKE_QUANT:
        return HintNode(HintRole.ROUND, inputs, outputs, inputs[:1], grid=grid_of(op))
    if op.type in _ARITHMETIC:
        return arithmetic(_ARITHMETIC[op.type], inputs, outputs, [_small(tensor) for tensor in op.inputs])
    # A variable's handle carries what is assigned to it to whatever reads it.
    return HintNode(HintRole.OTHER, inputs, outputs or inputs[:1])


def _rows(op: Any) -> int | None:
    """How many ids a lookup takes, if its table is stored in the model."""
    table = op.inputs[0]
    if op.type == "OneHot":
        depth = tf.get_static_value(op.inputs[1])
        return None if depth is None else int(depth)
    if op.type == "ResourceGather":
        with op.graph.as_default():
            table = tf.raw_ops.ReadVariableOp(resource=table, dtype=op.get_attr("dtype"))
    axis = tf.get_static_value(op.inputs[2]) if op.type == "GatherV2" else 0
    rows: int | None = table.shape[int(axis)] if axis is not None and table.shape.rank and _is_stored(table) else None
    return rows


def grid_of(op: Any) -> QuantizationGrid | None:
    limits = [tf.get_static_value(tensor) for tensor in op.inputs[1:]] or [op.get_attr("min"), op.get_attr("max")]
    if any(limit is None for limit in limits):
        return None
    return grid_between(float(limits[0]), float(limits[1]), 2 ** op.get_attr("num_bits") - op.get_attr("narrow_range"))
