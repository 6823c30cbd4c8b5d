"""A file's precision is shown as it is, and one that paritop cannot read is said to be unknown."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from onnxruntime.quantization import QuantType

from converting import KERNELS, ROWS, TWO_LAYERS, assert_cleared, checked, dynamic, fp16, int4, int8, model

SOURCE = model(TWO_LAYERS, **KERNELS)


def stored_in(code):
    def convert(original, path):
        narrow = {
            f"narrow_{name}": each.astype(onnx.helper.tensor_dtype_to_np_dtype(code)) for name, each in KERNELS.items()
        }
        widened = "{ u = Cast<to=1>(narrow_u) v = Cast<to=1>(narrow_v)"
        onnx.save(model(TWO_LAYERS.replace("{", widened), **narrow), path)

    return convert


def int16x8(original, path):
    int8(original, path, activation_type=QuantType.QInt16)


def float8(original, path):
    zero = np.zeros((), onnx.helper.tensor_dtype_to_np_dtype(TensorProto.FLOAT8E4M3FN))
    rounded = "q = QuantizeLinear(t, scale, zero) d = DequantizeLinear(q, scale, zero) [second] y = MatMul(d, v)"
    onnx.save(
        model(TWO_LAYERS.replace("[second] y = MatMul(t, v)", rounded), **KERNELS, scale=1 / 448, zero=zero), path
    )


CONVERTERS = {
    "fp16": fp16,
    "bf16": stored_in(TensorProto.BFLOAT16),
    "int16x8": int16x8,
    "int8_dynamic": dynamic,
    "int8": int8,
    "float8_weights": stored_in(TensorProto.FLOAT8E4M3FN),
    "float8": float8,
    "int4_weights": int4,
}


@pytest.mark.parametrize("precision", CONVERTERS)
def test_a_faithful_file_passes_under_its_own_precision(tmp_path, precision):
    result = checked(tmp_path, SOURCE, convert=CONVERTERS[precision])
    assert (result.precision, result.to_json()["precision"]) == (precision, precision)
    assert_cleared(result)


def test_an_operator_on_codes_that_paritop_does_not_know_is_named(tmp_path):
    """Flipping the bits of a code negates the value that it stands for."""
    flipped = "{ q = QuantizeLinear(x, step, zero) p = BitwiseNot(q) n = DequantizeLinear(p, step, other) y = Sin(n) }"
    converted = model(ROWS + flipped, step=0.04, zero=np.uint8(128), other=np.uint8(127))
    result = checked(tmp_path, model(ROWS + "{ n = Neg(x) y = Sin(n) }"), converted)
    assert "paritop does not know how BitwiseNot rounds, so it was run as it is." in result.notes, result.message
    assert (result.verdict, result.first_divergence) == ("pass", None), result.message
