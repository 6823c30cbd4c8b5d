"""The weights of an ONNX operator, in the canonical layout."""

import numpy as np

from paritop.backends.onnxruntime.model_file import OnnxFile, operand, settings
from paritop.backends.onnxruntime.quantization import TensorQuantization
from paritop.backends.shared import kernel_layout
from paritop.backends.shared.operator_families import family_of
from paritop.core.graph import OpFamily
from paritop.core.onnx_schema import schema
from paritop.core.tensors import Array

_QUANTIZED = {
    "QLinearConv": (3, 4, 5), "QLinearMatMul": (3, 4, 5), "QGemm": (3, 4, 5), "MatMulInteger": (1, None, 3),
    "ConvInteger": (1, None, 3), "DynamicQuantizeMatMul": (1, 2, 3), "MatMulIntegerToFloat": (1, 3, 5),
    "DynamicQuantizeLSTM": (1, 8, 9),
}  # fmt: skip
"""Where the kernel, its scale and its zero point are among the inputs."""
_BIASES = {
    "Conv": 2, "ConvTranspose": 2, "FusedConv": 2, "Gemm": 2, "FusedGemm": 2, "QLinearConv": 8, "QGemm": 6,
    "DynamicQuantizeMatMul": 4, "MatMulIntegerToFloat": 6, "LSTM": 3, "DynamicQuantizeLSTM": 3,
}  # fmt: skip


def kernel_name(node: schema.NodeProto, file: OnnxFile) -> str:
    kind = node.op_type
    if kind in _QUANTIZED:
        places = [_QUANTIZED[kind][0]]
    elif kind in ("Gather", "MatMul", "Gemm"):
        places = [0] if kind == "Gather" else [1, 0]
    else:
        weighted = family_of(kind) in (OpFamily.CONV, OpFamily.DENSE, OpFamily.RECURRENT)
        places = [1] if weighted and kind not in ("MatMulNBits", "Einsum") else []
    return next((name for at in places if file.is_constant(name := operand(node, at))), "")


def weights(node: schema.NodeProto, file: OnnxFile, coded: dict[str, TensorQuantization]) -> dict[str, Array | None]:
    kind, family, given = node.op_type, family_of(node.op_type), settings(node)

    def value(at: int | None) -> Array | None:
        return None if at is None else file.constant(operand(node, at))

    if family is OpFamily.NORM:
        offset = value(3 if kind.startswith("Skip") else 2)
        return {"offset": offset, "variance": value(4) if kind == "BatchNormalization" else None}
    if (kernel := file.constant(name := kernel_name(node, file))) is None:
        return {}
    bias = value(_BIASES.get(kind))
    if kind in _QUANTIZED:
        _, scale, zero = map(value, _QUANTIZED[kind])
        scale = _product_scale(coded.get(node.output[0]), file) if scale is None else scale
        zero = np.zeros(1) if zero is None else zero
        if family is OpFamily.RECURRENT:
            kernel = kernel_layout.dequantized(kernel[0], scale[0], zero[0], -1).T[None]
        else:
            kernel = kernel_layout.dequantized(
                kernel, scale, zero, 0 if family is OpFamily.CONV or given.get("transB") else -1
            )
        if bias is not None and bias.dtype.kind == "i":
            bias = None if (step := value(1)) is None else bias * scale * step
    if kind == "Gather" and (coding := coded.get(node.output[0])):
        step, origin = file.constant(coding.scale), file.constant(coding.zero)
        if step is not None:
            kernel = kernel_layout.dequantized(kernel, step, np.zeros(1) if origin is None else origin, -1)
    elif kind == "ConvTranspose":
        kernel = kernel_layout.from_transposed(kernel, given.get("group", 1))
    elif family is OpFamily.DENSE:
        out_first = not given.get("transA") if name == node.input[0] else bool(given.get("transB"))
        kernel = kernel_layout.from_matrix(kernel, out_first) * given.get("alpha", 1.0)
        bias = None if bias is None else bias.ravel() * given.get("beta", 1.0)
    elif kind.endswith("LSTM"):
        kernel = kernel_layout.from_gates(kernel[0], "iofc")
        bias = None if bias is None else kernel_layout.from_gates(bias[0].reshape(2, -1).sum(axis=0), "iofc")
    elif family is OpFamily.RECURRENT:
        kernel = kernel[0]
    return {"kernel": kernel, "bias": bias}


def _product_scale(coding: TensorQuantization | None, file: OnnxFile) -> Array:
    """The kernel's share of the scale that an integer product is multiplied by."""
    product = file.writers.get(coding.scale) if coding else None
    factors = (file.constant(name) for name in (product.input if product and product.op_type == "Mul" else ()))
    return next((factor for factor in factors if factor is not None), np.ones(1))
