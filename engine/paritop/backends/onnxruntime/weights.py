"""The weights of a float ONNX operator, in the canonical layout."""

from collections.abc import Callable

import numpy as np

from paritop.backends.onnxruntime.reading.nodes import Node, operand, settings
from paritop.backends.shared import kernel_layout
from paritop.backends.shared.float_ops import batch_norm
from paritop.backends.shared.operator_families import family_of
from paritop.core.graph import OpFamily
from paritop.core.tensors import Array

_BIASES = {"Conv": 2, "ConvTranspose": 2, "FusedConv": 2, "FusedGemm": 2, "Gemm": 2, "LSTM": 3, "MatMul": 2}
"""The position of each operator's bias. Only the `FloatForm` of a quantized product gives a MatMul one."""
_OFFSETS = {"EmbedLayerNormalization": 6, "SkipLayerNormalization": 3, "SkipSimplifiedLayerNormalization": 3}


def kernel_name(node: Node, is_constant: Callable[[str], bool]) -> str:
    kind = node.op_type
    if kind in ("Gather", "MatMul", "Gemm"):
        places = [0] if kind == "Gather" else [1, 0]
    else:
        weighted = family_of(kind) in (OpFamily.CONV, OpFamily.DENSE, OpFamily.RECURRENT)
        places = [1] if weighted and kind != "Einsum" else []
    return next((name for at in places if is_constant(name := operand(node, at))), "")


def weights(
    node: Node, is_constant: Callable[[str], bool], value_of: Callable[[str], Array]
) -> dict[str, Array | None]:
    kind, family, given = node.op_type, family_of(node.op_type), settings(node)

    def value(at: int | None) -> Array | None:
        return value_of(name) if at is not None and is_constant(name := operand(node, at)) else None

    if kind == "BatchNormalization":
        scale, offset, mean, variance = map(value, range(1, 5))
        if scale is None or offset is None or mean is None or variance is None or given.get("training_mode"):
            return {"offset": offset, "variance": variance}
        return batch_norm(scale, offset, mean, variance, given.get("epsilon", float(np.float32(1e-5))))
    if family is OpFamily.NORM:
        return {"offset": value(_OFFSETS.get(kind, 2))}
    if not (name := kernel_name(node, is_constant)):
        return {}
    kernel, bias = value_of(name), value(_BIASES.get(kind))
    if kind == "ConvTranspose":
        kernel = kernel_layout.from_transposed(kernel, given.get("group", 1))
    elif family is OpFamily.DENSE:
        is_left = name == node.input[0]
        kernel = kernel_layout.from_matrix(kernel, not given.get("transA") if is_left else bool(given.get("transB")))
        kernel = kernel if given.get("alpha", 1.0) == 1 else kernel * given["alpha"]
        bias = None if bias is None else bias.ravel() * given.get("beta", 1.0)
    elif kind == "LSTM":
        kernel = kernel_layout.from_gates(kernel[0], "iofc")
        bias = None if bias is None else kernel_layout.from_gates(bias[0].reshape(2, -1).sum(axis=0), "iofc")
    elif family is OpFamily.RECURRENT:
        kernel = kernel[0]
    return {"kernel": kernel, "bias": bias}
