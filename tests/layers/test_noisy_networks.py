"""Placing a fault where earlier rounding has left little likeness between the two models' tensors."""

import numpy as np
from onnxruntime.quantization import QuantType, quantize_dynamic

import paritop
from configured import noise
from tiny import write

W = noise(64, 64)


def test_a_faint_residual_that_is_lost_is_named_and_not_the_product_after_it(tmp_path):
    graph = "(float[16,64] x) => (float[16,64] y) {{ t = Sin(x) a = MatMul(t, u) [join] sum = {} y = MatMul(sum, v) }}"
    weights = {"u": W * np.float32(20), "v": W.T}
    source = write(tmp_path / "net.onnx", graph.format("Add(a, t)"), **weights)
    changed = write(tmp_path / "changed.onnx", graph.format("Identity(a)"), **weights)
    quantize_dynamic(changed, tmp_path / "net_int8.onnx", weight_type=QuantType.QUInt8)
    result = paritop.compare(source, tmp_path / "net_int8.onnx")
    assert (result.verdict, result.first_divergence.node) == ("fail", "join")


def test_a_result_that_a_later_loss_wipes_out_excuses_no_fault_before_it(tmp_path):
    graph = """(float[16,64] x) => (float[16,64] y) {{
        [keys] k = MatMul(x, w) faint = Sin(x) {} scores = Mul(k, gate) y = Add(scores, x)
    }}"""
    source = write(tmp_path / "net.onnx", graph.format("gate = Identity(faint)"), w=W)
    rounded = "codes = QuantizeLinear(faint, step, zero) gate = DequantizeLinear(codes, step, zero)"
    converted = write(tmp_path / "net_int8.onnx", graph.format(rounded), w=W.T, step=4.0, zero=np.int8(0))
    result = paritop.compare(source, converted)
    assert (result.verdict, result.first_divergence and result.first_divergence.node) == ("fail", "keys")


def test_a_norm_that_the_conversion_splits_from_its_gain_is_faithful(tmp_path):
    graph = "(float[16,64] x) => (float[64,64] y) {{ {} turned = Transpose(normed) y = MatMul(turned, w) }}"
    constants = {"gain": noise(64) + 2, "w": noise(16, 64)}
    source = write(tmp_path / "net.onnx", graph.format("normed = LayerNormalization(x, gain)"), **constants)
    apart = """plain = LayerNormalization(x, ones) scaled = Mul(plain, gain)
        codes = QuantizeLinear(scaled, step, zero) normed = DequantizeLinear(codes, step, zero)"""
    constants |= {"ones": np.ones(64, "f"), "step": 0.05, "zero": np.int8(0)}
    converted = write(tmp_path / "net_int8.onnx", graph.format(apart), **constants)
    result = paritop.compare(source, converted)
    assert (result.verdict, result.first_divergence) == ("pass", None), result.message
