"""Reading an ONNX file's interface and precision."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError

from paritop.backends.onnxruntime.mapped_file import MappedOnnx
from paritop.backends.shared import fingerprints
from paritop.backends.shared.graph_walk import ordered
from paritop.backends.shared.hint_nodes import SMALL_CONSTANT, HintNode, HintRole
from paritop.backends.shared.interface_hints import HintGraph
from paritop.core.model import USAGE_KEYS, ModelInfo, Precision
from paritop.core.onnx_schema import schema, to_array
from paritop.core.tensors import Array, QuantizationGrid, TensorSpec
from paritop.core.wire import ELEMENT_TYPES

INTEGER_SUMS = ("MatMulInteger", "QAttention", "QGemm", "QLinearConv", "QLinearMatMul")
_MOVES = {"Cast", "Expand", "Flatten", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze"}
_LIMITS = ("min", "max", "starts", "ends")
"""Attributes that later operator sets have made operands."""
_STATIC_OPS = ("QLinear", "QGemm")
_WEIGHT_OPS = ("DequantizeLinear", "DynamicQuantize", "MatMulInteger", "ConvInteger", "MatMulNBits", "QAttention")
_HALVES = (schema.TensorProto.FLOAT16, schema.TensorProto.BFLOAT16)
_PRODUCERS = {
    "tf2onnx": ("tflite", "keras", "saved_model", "frozen_graph"),
    "tflite2onnx": ("tflite",),
    "keras2onnx": ("keras",),
}


def _sums_signed_values(node: schema.NodeProto, constants: "_Constants") -> bool:
    """Its kernel never saturates, and ONNX Runtime cannot load it with the setting for exact sums."""
    zero_point = constants.tensors.get(node.input[2]) if node.op_type in INTEGER_SUMS and node.input[2:] else None
    return zero_point is not None and zero_point.data_type == schema.TensorProto.INT8 and node.op_type != "QAttention"


def describe(path: Path) -> ModelInfo:
    try:
        model = schema.ModelProto.FromString((file := MappedOnnx(path)).outline)
    except DecodeError:
        raise ValueError("it is cut short, or is not an ONNX file") from None
    if not model.graph.output or not model.opset_import:
        raise ValueError("it is cut short, or is not an ONNX file: it declares no outputs or no operator set")
    graphs = list(_graphs(model.graph))
    nodes = [node for graph in graphs for node in graph.node]
    nodes += [node for function in model.functions for node in function.node]
    constants = _Constants(graphs, nodes)
    inputs = [(value.name, _spec(value)) for value in model.graph.input if value.name not in constants.tensors]
    outputs = {value.name: _spec(value) for value in model.graph.output}
    graph = HintGraph(_hint(node, constants, graph is graphs[0]) for graph in graphs for node in graph.node)
    stored = [*constants.tensors.values(), *(field.t for node in nodes for field in node.attribute)]
    places = (entry for tensor in stored if not file.is_own(tensor) for entry in tensor.external_data)
    kernels = (each for each in constants.tensors.values() if _is_float_kernel(each) and file.is_own(each))
    precision = _precision(model, nodes, constants)
    return ModelInfo(
        signatures=(graph.signature("", inputs, list(outputs.items())),),
        precision=precision,
        may_saturate=precision.quantized and not any(_sums_signed_values(node, constants) for node in nodes),
        made_from=_PRODUCERS.get(model.producer_name, ()),
        metadata=_usage({entry.key: entry.value for entry in model.metadata_props}),
        companions=tuple(sorted({entry.value for entry in places if entry.key == "location"})),
        fingerprints=fingerprints.fingerprints(map(file.array, kernels)),
    )


def _usage(recorded: dict[str, str]) -> tuple[tuple[str, str], ...]:
    return tuple((key, recorded[key]) for key in USAGE_KEYS) if recorded.keys() >= {*USAGE_KEYS} else ()


class _Constants:
    def __init__(self, graphs: list[schema.GraphProto], nodes: list[schema.NodeProto]) -> None:
        self.tensors = {tensor.name: tensor for graph in graphs for tensor in graph.initializer}
        self._origin: dict[str, str] = {}
        self._listed: dict[str, list[float]] = {}
        for node in nodes:
            if node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("t"):
                self.tensors[node.output[0]] = node.attribute[0].t
            elif node.op_type == "Constant":
                self._listed[node.output[0]] = [each for field in node.attribute for each in _numbers(field)]
            elif node.op_type in ("Cast", "CastLike", "Identity", "DequantizeLinear", "QuantizeLinear"):
                self._origin[node.output[0]] = self._origin.get(node.input[0], node.input[0])

    def stored(self, name: str) -> schema.TensorProto | None:
        """The constant behind a name, perhaps in another precision."""
        return self.tensors.get(self._origin.get(name, name))

    def numbers(self, name: str) -> list[float]:
        """The values of a small constant, however it is written."""
        values = self.small(name if name in self.tensors else self._origin.get(name, name), SMALL_CONSTANT)
        return self._listed.get(name, []) if values is None else list(values.real.ravel().tolist())

    def small(self, name: str, most: int = 4) -> Array | None:
        """The values of a constant that has, by default, at most one for each colour."""
        tensor = self.tensors.get(name)
        if tensor is None or tensor.external_data or tensor.data_type not in ELEMENT_TYPES:
            return None
        return to_array(tensor) if 1 <= np.prod(tensor.dims) <= most else None


def _graphs(graph: schema.GraphProto) -> Iterator[schema.GraphProto]:
    yield graph
    for node in graph.node:
        yield from inner_graphs(node)


def inner_graphs(node: schema.NodeProto) -> Iterator[schema.GraphProto]:
    for field in node.attribute:
        if field.HasField("g"):
            yield from _graphs(field.g)


def _spec(value: schema.ValueInfoProto) -> TensorSpec:
    kind = value.type.WhichOneof("value") or "tensor_type"
    if kind != "tensor_type":
        return TensorSpec(name=value.name, dtype=kind.removesuffix("_type"), shape=None)
    tensor = value.type.tensor_type
    dtype = ELEMENT_TYPES.get(tensor.elem_type) or schema.TensorProto.DataType.Name(tensor.elem_type).lower()
    dims = [dim.dim_value if dim.dim_value > 0 else dim.dim_param or None for dim in tensor.shape.dim]
    return TensorSpec(name=value.name, dtype=dtype, shape=tuple(dims) if tensor.HasField("shape") else None)


def _numbers(field: schema.AttributeProto) -> list[float]:
    single: list[float] = [field.f] if field.HasField("f") else ([field.i] if field.HasField("i") else [])
    return [*single, *field.floats, *field.ints][:SMALL_CONSTANT]


def _is_float_kernel(tensor: schema.TensorProto) -> bool:
    is_float = tensor.data_type in (schema.TensorProto.FLOAT, schema.TensorProto.FLOAT16)
    return is_float and fingerprints.is_wanted(tensor.dims)


def _hint(node: schema.NodeProto, constants: _Constants, can_be_exposed: bool) -> HintNode:
    limits = [each for field in node.attribute if field.name in _LIMITS for each in _numbers(field)]
    table = constants.stored(node.input[0]) if node.input else None
    return replace(
        _to_hint_node(node, constants),
        operator=node.op_type,
        name=node.name or next(iter(node.output), ""),
        constants=[*limits, *(each for name in node.input for each in constants.numbers(name))],
        stored_shape=() if table is None else tuple(table.dims),
        input_names=list(node.input) if can_be_exposed else (),
    )


def _to_hint_node(node: schema.NodeProto, constants: _Constants) -> HintNode:
    op, inputs, outputs = node.op_type, list(node.input), [name for name in node.output if name]
    if op in _MOVES:
        return HintNode(HintRole.MOVE, inputs, outputs, inputs[:1])
    if op in ("Where", "Concat"):
        return HintNode(HintRole.MOVE, inputs, outputs, inputs[op == "Where" :])
    if op in ("Shape", "Size"):
        return HintNode(HintRole.SHAPE, inputs, outputs)
    if op in ("Gather", "GatherBlockQuantized") and (table := constants.stored(inputs[0])) is not None:
        axis = next((field.i for field in node.attribute if field.name in ("axis", "gather_axis")), 0)
        return HintNode(HintRole.LOOKUP, inputs, outputs, inputs[1:2], table.dims[axis])
    if op == "Gather":
        return HintNode(HintRole.MOVE, inputs, outputs, inputs[:1])
    if op in ("QuantizeLinear", "DequantizeLinear"):
        role = HintRole.QUANTIZE if op == "QuantizeLinear" else HintRole.DEQUANTIZE
        return HintNode(role, inputs, outputs, inputs[:1], grid=_grid(inputs, constants))
    if op in ("Mul", "Add") and constants.small(inputs[1]) is None:
        inputs.reverse()  # The constant may come first.
    if op in ("Mul", "Div", "Add", "Sub") and (operand := constants.small(inputs[1])) is not None:
        value = float(operand.real.mean())
        number = {"Mul": value, "Div": value and 1 / value, "Add": value, "Sub": -value}[op]
        return HintNode(HintRole.SCALE if op in ("Mul", "Div") else HintRole.SHIFT, inputs, outputs, inputs[:1], number)
    # A branch or a loop body may read any tensor of the graph around it.
    captured = [name for graph in inner_graphs(node) for inner in graph.node for name in inner.input]
    return HintNode(HintRole.OTHER, inputs + captured, outputs)


def _grid(inputs: list[str], constants: _Constants) -> QuantizationGrid | None:
    scale = constants.small(inputs[1])
    zero = constants.small(inputs[2]) if len(inputs) > 2 and inputs[2] else np.zeros(1, np.uint8)
    if scale is None or zero is None or scale.size != 1 or zero.size != 1 or not 0 < scale.item() < np.inf:
        return None
    limits = np.iinfo(zero.dtype)
    return QuantizationGrid(scale.item(), zero.item(), limits.min, limits.max)


def _is_wide(node: schema.NodeProto, constants: _Constants) -> bool:
    """Whether it dequantizes integers of 16 bits or more."""
    tensors = [constants.tensors.get(name) for name in (node.input[0], *node.input[2:3])]
    return any(tensor and ELEMENT_TYPES.get(tensor.data_type) in ("int16", "uint16", "int32") for tensor in tensors)


def _precision(model: schema.ModelProto, nodes: list[schema.NodeProto], constants: _Constants) -> Precision:
    live = {value.name for graph in _graphs(model.graph) for value in graph.output}
    live.update(name for function in model.functions for name in function.output)
    writers = {name: node for node in nodes for name in node.output}
    live.update(ordered(live, lambda name: writers[name].input if name in writers else ()))
    nodes = [node for node in nodes if not live.isdisjoint(node.output)]  # What nothing reads rounds nothing.
    for node in nodes:
        if node.op_type == "QuantizeLinear" and constants.stored(node.input[0]) is None:
            grid = _grid(list(node.input), constants)
            if grid and grid.high - grid.low < 256:
                return Precision.INT8
        elif node.op_type.startswith(_STATIC_OPS):
            return Precision.INT8
    if quantizing := [node for node in nodes if node.op_type.startswith(_WEIGHT_OPS)]:
        wide = [node.op_type == "DequantizeLinear" and _is_wide(node, constants) for node in quantizing]
        if any(node.op_type.startswith(("DynamicQuantize", "QAttention")) for node in quantizing):
            return Precision.DYNAMIC
        return Precision.INT16 if all(wide) else Precision.WEIGHTS
    read = {name for node in nodes for name in node.input}
    types = {tensor.data_type for name, tensor in constants.tensors.items() if name in read}
    types |= {value.type.tensor_type.elem_type for value in (*model.graph.input, *model.graph.output)}
    types |= {field.i for node in nodes if node.op_type == "Cast" for field in node.attribute if field.name == "to"}
    return Precision.FP16 if types.intersection(_HALVES) else Precision.FP32
