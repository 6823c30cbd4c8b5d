"""The longest names of precisions fit their columns."""

import onnx
import pytest
from onnxruntime.quantization import QuantType

from converting import KERNELS, TWO_LAYERS, int4, int8, model


def float8_weights(original, path):
    narrow = KERNELS["u"].astype(onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.FLOAT8E4M3FN))
    onnx.save(model(TWO_LAYERS.replace("{", "{ u = Cast<to=1>(narrow)"), narrow=narrow, v=KERNELS["v"]), path)


def int16x8(original, path):
    int8(original, path, activation_type=QuantType.QInt16)


@pytest.mark.parametrize(("convert", "shown"), [(int4, "int4-w"), (int16x8, "int16x8"), (float8_weights, "fp8-w")])
async def test_a_precision_is_not_cut_in_the_matrix_or_among_the_variants(dashboard, models, convert, shown):
    onnx.save(model(TWO_LAYERS, **KERNELS), models.folder / "net.onnx")
    convert(model(TWO_LAYERS, **KERNELS), models.folder / "net_small.onnx")
    async with dashboard(models.folder, (160, 48)) as viewer:
        await viewer.settled(1)
        await viewer.press("5")
        left = [line[:96] for line in viewer.text.splitlines()]
        rows = [
            line
            for line in left
            if line.startswith("│") and "net_small.onnx " in line and "s " in line.partition("onnx ")[2]
        ]
        assert [shown in row.split() for row in rows] == [True, True], viewer.text
