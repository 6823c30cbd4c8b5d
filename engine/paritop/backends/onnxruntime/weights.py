"""The weights of an ONNX operator, in the canonical layout."""

from typing import Any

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
    elif kind in ("Gather", "GatherBlockQuantized", "MatMul", "Gemm"):
        places = [0] if "Gather" in kind else [1, 0]
    else:
        weighted = family_of(kind) in (OpFamily.CONV, OpFamily.DENSE, OpFamily.RECURRENT)
        places = [1] if weighted and kind != "Einsum" else []
    return next((name for at in places if file.is_constant(name := operand(node, at))), "")


def weights(node: schema.NodeProto, file: OnnxFile, coded: dict[str, TensorQuantization]) -> dict[str, Array | None]:
    kind, family, given = node.op_type, family_of(node.op_type), settings(node)

    def value(at: int | None) -> Array | None:
        return None if at is None else file.constant(operand(node, at))

    if kind == "GatherBlockQuantized":
        return {}
    if family is OpFamily.NORM:
        offset = value(3 if kind.startswith("Skip") else 2)
        return {"offset": offset, "variance": value(4) if kind == "BatchNormalization" else None}
    if (kernel := file.constant(kernel_name(node, file))) is None:
        return {}
    if kind == "MatMulNBits":
        return {"kernel": _unpacked(kernel, value(2), value(3), given), "bias": value(5)}
    bias = value(_BIASES.get(kind))
    if kind in _QUANTIZED:
        scale, zero = kernel_scale(node, file, coded), value(_QUANTIZED[kind][2])
        assert scale is not None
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
    elif family is OpFamily.CONV:
        kernel = canonical(kernel, node, file)
    elif family is OpFamily.DENSE:
        kernel = canonical(kernel, node, file)
        kernel = kernel if given.get("alpha", 1.0) == 1 else kernel * given["alpha"]
        bias = None if bias is None else bias.ravel() * given.get("beta", 1.0)
    elif kind.endswith("LSTM"):
        kernel = kernel_layout.from_gates(kernel[0], "iofc")
        bias = None if bias is None else kernel_layout.from_gates(bias[0].reshape(2, -1).sum(axis=0), "iofc")
    elif family is OpFamily.RECURRENT:
        kernel = kernel[0]
    return {"kernel": kernel, "bias": bias}


def canonical(kernel: Array, node: schema.NodeProto, file: OnnxFile) -> Array:
    """The kernel of a convolution or a matrix product, from the layout that the node takes it in."""
    given = settings(node)
    if node.op_type == "ConvTranspose":
        return kernel_layout.from_transposed(kernel, given.get("group", 1))
    if family_of(node.op_type) is OpFamily.DENSE:
        is_left = kernel_name(node, file) == node.input[0]
        return kernel_layout.from_matrix(kernel, not given.get("transA") if is_left else bool(given.get("transB")))
    return kernel


def kernel_scale(node: schema.NodeProto, file: OnnxFile, coded: dict[str, TensorQuantization]) -> Array | None:
    """For a node that takes its kernel as integers."""
    if node.op_type in ("MatMulNBits", "GatherBlockQuantized"):
        return file.constant(node.input[2])
    if node.op_type not in _QUANTIZED:
        return None
    at = _QUANTIZED[node.op_type][1]
    return _product_scale(coded.get(node.output[0]), file) if at is None else file.constant(operand(node, at))


def _unpacked(packed: Array, scales: Array | None, zeros: Array | None, given: dict[str, Any]) -> Array | None:
    """MatMulNBits keeps each row in blocks, with the low bits of a byte first and a scale for each block."""
    rows, bits = given["N"], given.get("bits", 4)
    if scales is None or 8 % bits:
        return None

    def unpack(data: Array) -> Array:
        shifts = np.arange(0, 8, bits, dtype=np.uint8)
        return np.asarray((data.reshape(rows, -1, 1) >> shifts) & (2**bits - 1)).reshape(rows, -1)

    scales = scales.reshape(rows, -1, 1).astype(np.float32)
    blocks = unpack(packed).reshape(rows, scales.shape[1], -1).astype(np.float32)
    if zeros is None:
        blocks -= 2 ** (bits - 1)
    else:
        blocks -= (unpack(zeros) if zeros.dtype == np.uint8 else zeros.reshape(rows, -1))[:, : scales.shape[1], None]
    return np.asarray(blocks * scales).reshape(rows, -1)[:, : given["K"]]


def _product_scale(coding: TensorQuantization | None, file: OnnxFile) -> Array:
    """The kernel's share of the scale that an integer product is multiplied by."""
    product = file.writers.get(coding.scale) if coding else None
    factors = (file.constant(name) for name in (product.input if product and product.op_type == "Mul" else ()))
    return next((factor for factor in factors if factor is not None), np.ones(1))
