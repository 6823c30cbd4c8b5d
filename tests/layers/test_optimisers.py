"""A runtime's optimiser can spoil a file that is right. Then the optimiser is named, and no operator."""

import numpy as np
import onnx
import onnxruntime
import pytest

from converting import CALIBRATION, KERNELS, ROWS, checked, model

GRAPH = ROWS + "{{ a = MatMul(x, u) [relu] r = Relu(a) {} y = MatMul(d, v) }}"
FLOAT8_ZERO = np.zeros((), onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.FLOAT8E4M3FN))


def optimiser_changes(converted):
    outputs = []
    for level in ("ORT_DISABLE_ALL", "ORT_ENABLE_ALL"):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
        session = onnxruntime.InferenceSession(converted.SerializeToString(), options)
        outputs += session.run(None, {"x": CALIBRATION[0]})
    return not np.allclose(*outputs, atol=0.1)


def test_a_relu_that_is_dropped_before_a_float8_quantizer(tmp_path):
    rounded = "q = QuantizeLinear(r, scale, zero) d = DequantizeLinear(q, scale, zero)"
    converted = model(GRAPH.format(rounded), **KERNELS, scale=0.01, zero=FLOAT8_ZERO)
    if not optimiser_changes(converted):
        pytest.skip("this ONNX Runtime keeps the Relu")
    result = checked(tmp_path, model(GRAPH.format("d = Identity(r)"), **KERNELS), converted)
    assert (result.verdict, result.first_divergence) == ("fail", None), result.message
    assert "The file is right, but ONNX Runtime's optimiser is not" in result.message
    (finding,) = result.findings
    assert finding.kind == "optimiser" and "is right with the optimiser off" in finding.evidence
