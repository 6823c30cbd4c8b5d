"""Reading an ONNX file's interface and precision."""

from pathlib import Path

from paritop.backends.onnxruntime.fixed_noise import noise_names
from paritop.backends.onnxruntime.graph import read_graph
from paritop.backends.onnxruntime.ort_format import is_ort
from paritop.backends.onnxruntime.reading.model_file import OnnxFile
from paritop.backends.onnxruntime.reading.nodes import Node, Tensor, operand
from paritop.backends.onnxruntime.rounding.quantization import Quantization
from paritop.backends.shared import fingerprints
from paritop.backends.shared.interface.precision import precision_of
from paritop.backends.shared.interface.signature import signature_of
from paritop.core.model import ModelInfo, usage_metadata
from paritop.core.onnx_schema import schema
from paritop.core.tensors import TensorSpec
from paritop.core.wire import ELEMENT_TYPES

INTEGER_SUMS = ("MatMulInteger", "QAttention", "QGemm", "QLinearConv", "QLinearMatMul")
_PRODUCERS = {
    "tf2onnx": ("tflite", "keras", "saved_model", "frozen_graph"),
    "tflite2onnx": ("tflite",),
    "keras2onnx": ("keras",),
}


def describe(path: Path) -> ModelInfo:
    file = OnnxFile.open(path, alone=True)
    model, graph = file.model, read_graph(source := Quantization(file))
    inputs = [_spec(value) for value in file.inputs.values()]
    outputs = list({value.name: _spec(value) for value in model.graph.output}.values())
    tensors = [each for each in file.tensors.values() if isinstance(each, Tensor)]
    stored = [*tensors, *(one.t for node in file.all_nodes for one in node.attribute if one.HasField("t"))]
    places = (entry for tensor in stored for entry in tensor.external_data if not file.mapped.is_own(tensor))
    kernels = (each for each in tensors if _is_float_kernel(each) and file.mapped.is_own(each))
    precision = precision_of(graph, file.outputs)
    return ModelInfo(
        signatures=(signature_of(graph, "", inputs, outputs),),
        precision=precision,
        may_saturate=precision.quantized and not any(_sums_signed_values(node, source) for node in source.nodes),
        made_from=("onnx",) if is_ort(path) else _PRODUCERS.get(model.producer_name, ()),
        metadata=usage_metadata({entry.key: entry.value for entry in model.metadata_props}),
        companions=tuple(sorted({entry.value for entry in places if entry.key == "location"})),
        noises=() if is_ort(path) else noise_names(file),
        fingerprints=fingerprints.fingerprints(map(file.array, kernels)),
    )


def _sums_signed_values(node: Node, source: Quantization) -> bool:
    """Whether it is an integer product with int8 activations.

    Such a kernel never saturates, and ONNX Runtime cannot load it with the setting for exact sums.
    """
    is_product = node.op_type in INTEGER_SUMS and node.op_type != "QAttention"
    return is_product and source.types.get(operand(node, 2)) == Tensor.INT8


def _spec(value: schema.ValueInfoProto) -> TensorSpec:
    kind = value.type.WhichOneof("value") or "tensor_type"
    if kind != "tensor_type":
        return TensorSpec(name=value.name, dtype=kind.removesuffix("_type"), shape=None)
    tensor = value.type.tensor_type
    dtype = ELEMENT_TYPES.get(tensor.elem_type) or Tensor.DataType.Name(tensor.elem_type).lower()
    dims = [dim.dim_value if dim.dim_value > 0 else dim.dim_param or None for dim in tensor.shape.dim]
    return TensorSpec(name=value.name, dtype=dtype, shape=tuple(dims) if tensor.HasField("shape") else None)


def _is_float_kernel(tensor: Tensor) -> bool:
    return tensor.data_type in (Tensor.FLOAT, Tensor.FLOAT16) and fingerprints.is_wanted(tensor.dims)
