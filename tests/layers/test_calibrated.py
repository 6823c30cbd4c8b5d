"""What calibrating quantizers rightly do is no fault, and is no cover for one."""

import numpy as np
import onnx
import openvino
import pytest
from onnxruntime.quantization import CalibrationDataReader, quantize_static

import paritop
from tiny import write

RANDOM = np.random.default_rng(0)
CONSTANTS = {
    "w": RANDOM.normal(0, 0.2, (16, 16, 3, 3)).astype("f"),
    "v": RANDOM.normal(0, 0.2, (16, 16, 3, 3)).astype("f"),
    "b": RANDOM.normal(0, 1, 16).astype("f"),
    "gain": 1.0005,
    "shift": 0.001,
    "three": 3.0,
    "zero": 0.0,
    "six": 6.0,
}
NOISE = RANDOM.uniform(-1, 1, (16, 1, 16, 12, 12)).astype("f")
CONV = "Conv<pads=[1,1,1,1]>"


def network(path, body):
    return write(path, f"(float[1,16,12,12] x) => (float[n,c,h,w] y) {{ {body} }}", **CONSTANTS)


def quantized(path, data=NOISE):
    class Reader(CalibrationDataReader):
        samples = iter(data)

        def get_next(self):
            return None if (sample := next(self.samples, None)) is None else {"x": sample}

    quantize_static(path, path, Reader(), op_types_to_quantize=["Conv"])
    return path


def shift_bias(path, steps):
    """By so many steps of the input, as a bias correction does."""
    model = onnx.load(path)
    stored = {each.name: each for each in model.graph.initializer}
    value = {name: onnx.numpy_helper.to_array(each) for name, each in stored.items()}
    moved = value["b_quantized"] + np.int32(steps * value["x_scale"] / value["b_quantized_scale"])
    stored["b_quantized"].CopyFrom(onnx.numpy_helper.from_array(moved, "b_quantized"))
    onnx.save(model, path)
    return path


def test_a_step_that_is_smaller_than_the_rounding_after_it_is_not_taken_for_missing(tmp_path):
    body = f"a = {CONV}(x, w, b) m = Mul(a, gain) s = Add(m, shift) y = {CONV}(s, v)"
    result = paritop.compare(network(tmp_path / "net.onnx", body), quantized(network(tmp_path / "q.onnx", body)))
    assert (result.verdict, result.first_divergence) == ("pass", None), result.message


@pytest.mark.parametrize(("steps", "verdict"), [(1, "pass"), (40, "fail")])
def test_a_bias_may_be_corrected_by_what_rounding_the_input_does(tmp_path, steps, verdict):
    body = f"y = {CONV}(x, w, b)"
    converted = shift_bias(quantized(network(tmp_path / "q.onnx", body)), steps)
    assert paritop.compare(network(tmp_path / "net.onnx", body), converted).verdict == verdict


def test_ranges_that_the_usual_generated_inputs_overflow_alike_are_no_fault(tmp_path):
    body = f"a = {CONV}(x, w) y = {CONV}(a, v)"
    sparse = np.where(RANDOM.random(NOISE.shape) < 0.002, np.sign(NOISE), 0).astype("f")
    source, converted = network(tmp_path / "net.onnx", body), quantized(network(tmp_path / "q.onnx", body), sparse)
    result = paritop.compare(source, converted)
    assert (result.verdict, result.first_divergence) == ("pass", None), result.message
    assert "calibrated activation ranges" in result.inputs[0].values


def test_one_range_that_is_too_narrow_does_not_shrink_the_inputs_to_fit(tmp_path):
    body = f"a = {CONV}(x, w) c = {CONV}(a, v) d = {CONV}(c, w) y = {CONV}(d, v)"
    model = onnx.load(converted := quantized(network(tmp_path / "q.onnx", body)))
    (zero_point,) = (each for each in model.graph.initializer if each.name == "c_zero_point")
    zero_point.CopyFrom(onnx.numpy_helper.from_array(np.int8(100), zero_point.name))
    onnx.save(model, converted)
    result = paritop.compare(network(tmp_path / "net.onnx", body), converted)
    assert not result.passed and "calibrated activation ranges" not in result.inputs[0].values


@pytest.mark.parametrize("lost", ["r = Relu(a)", "s = Add(r, x)"])
def test_an_operator_that_is_left_out_is_named_in_spite_of_the_rounding(tmp_path, lost):
    body = f"a = {CONV}(x, w, b) r = Relu(a) s = Add(r, x) c = {CONV}(s, v) y = {CONV}(c, w)"
    without = body.replace(lost, f"{lost[0]} = Identity({lost.split('(')[1][0]})")
    if "Add" in lost:
        without = without.replace("Identity(r)", "Identity(x)")
    result = paritop.compare(network(tmp_path / "net.onnx", body), quantized(network(tmp_path / "q.onnx", without)))
    assert (result.verdict, result.first_divergence.source) == ("fail", lost[0]), result.message


def test_a_fault_is_placed_after_an_activation_that_only_the_source_spells_out(tmp_path):
    swish = "p = Add(a, three) c = Clip(p, zero, six) m = Mul(a, c) h = Div(m, six)"
    source = network(tmp_path / "net.onnx", f"a = {CONV}(x, w, b) {swish} d = {CONV}(h, v) y = {CONV}(d, w)")
    fused = network(tmp_path / "fused.onnx", f"a = {CONV}(x, v, b) h = HardSwish(a) d = {CONV}(h, v) y = {CONV}(d, w)")
    openvino.save_model(openvino.convert_model(fused), tmp_path / "net.xml")
    result = paritop.compare(source, tmp_path / "net.xml")
    assert (result.first_divergence.source, result.first_divergence.confirmed) == ("a", True)
    assert [layer.source for layer in result.layers if layer.source in "pcmh"] == ["h"]
