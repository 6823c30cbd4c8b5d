"""Each operator is held to the rounding of its own types: no more is excused, and no less."""

import re

import numpy as np
import pytest
from onnxruntime.quantization import QuantType, quantize_dynamic

import paritop
from configured import noise, only
from tiny import write

RANDOM = np.random.default_rng(0)
W = RANDOM.normal(0, 0.2, (32, 32)).astype("f")
B = RANDOM.normal(0, 0.03, 32).astype("f")
STEP = float(np.abs(W).max() / 127)
CONSTANTS = {"w": W, "b": B, "half": W.astype(np.float16), "q": np.int8(np.rint(W / STEP)), "step": STEP}
HALF = "r = Cast<to=1>(half) "
"""`r` is the kernel as an fp16 file holds it."""


@pytest.fixture
def judge(tmp_path):
    """Both sides are bodies of a graph from x to y. Each file holds only the constants that it names."""

    def run(source, converted, ends="(float[16,32] x) => (float[16,32] y)", **constants):
        paths = []
        for name, body in (("net.onnx", source), ("net_b.onnx", converted)):
            words = body.replace("(", " ").replace(")", " ").replace(",", " ").split()
            used = {key: value for key, value in (CONSTANTS | constants).items() if key in words}
            paths.append(write(tmp_path / name, f"{ends} {{ {body} }}", **used))
        return paritop.compare(*paths)

    return run


def blamed(result):
    assert result.verdict == "fail", result.message
    return result.first_divergence.source


def assert_cleared(result):
    seen = result.verdict, result.outputs_only, result.first_divergence, result.findings
    assert seen == ("pass", False, None, ()), result.message


def test_a_float_operator_beside_an_int8_one_is_held_to_fp32(judge):
    source = "m = MatMul(x, w) t = Sin(m) y = Gemm(t, w, b)"
    converted = "r = DequantizeLinear(q, step) m = MatMul(x, r) t = Sin(m) y = Gemm(t, w{})"
    assert_cleared(judge(source, converted.format(", b")))
    assert blamed(judge(source, converted.format(", faint"), faint=B * 0.9)) == "y"


def test_rounded_weights_excuse_only_their_own_rounding(judge):
    converted = "r = DequantizeLinear(q, step) y = Gemm(x, r, {})"
    assert_cleared(judge("y = Gemm(x, w, b)", converted.format("b")))
    result = judge("y = Gemm(x, w, b)", converted.format("off"), off=B + np.float32(1e-3))
    assert blamed(result) == "y" and result.outputs[0].metrics.snr_db > 30


def test_the_rounding_that_both_sides_share_excuses_nothing(judge):
    graph = "r = DequantizeLinear(q, step) y = Gemm(x, r, {})"
    assert_cleared(judge(graph.format("b"), graph.format("b") + " "))
    assert blamed(judge(graph.format("b"), graph.format("off"), off=B + np.float32(1e-3))) == "y"


def test_dynamic_quantization_has_a_name_of_its_own_and_its_old_one_still_sets_a_tolerance(judge, tmp_path):
    converted = """c, s, z = DynamicQuantizeLinear(x) i = MatMulInteger(c, q, z) f = Cast<to=1>(i)
        both = Mul(s, step) y = Mul(f, both)"""
    result = judge("y = MatMul(x, w)", converted)
    assert_cleared(result)
    assert result.precision == "int8_dynamic"
    (tmp_path / "paritop.toml").write_text('[precision_tolerance]\nint8_weights = { rule = "snr", db = 80 }\n')
    assert paritop.check(tmp_path).results[0].verdict == "fail"


@pytest.mark.parametrize("gain", [1.0, 1.01])
def test_a_value_halfway_between_two_steps_may_be_quantized_to_either(judge, gain):
    fixed = np.zeros((4, 32), "f")
    fixed[0, :3] = np.float32([-65, 190, 0.5]) / 64  # A range of 255 steps, and one tie.
    kernel = np.tile(W, 32)
    constants = {"fixed": fixed, "is_fixed": fixed != 0, "w": kernel, "q": np.int8(np.rint(kernel / STEP))}
    graph = "a = Tanh(x) t = Where(is_fixed, fixed, a) other = Sin(t) {}"
    dynamic = """c, s, z = DynamicQuantizeLinear(t) i = MatMulInteger(c, q, z) f = Cast<to=1>(i)
        both = Mul(s, step) m = Mul(f, both) y = Mul(m, gain)"""
    ends = "(float[4,32] x) => (float[4,1024] y, float[4,32] other)"
    result = judge(graph.format("y = MatMul(t, w)"), graph.format(dynamic), ends, gain=gain, **constants)
    if gain == 1:
        assert_cleared(result)
    else:
        reached, due = map(
            float, re.search(r"reaches (\S+) dB, where rounding would leave (\S+) dB", result.message).groups()
        )
        assert result.verdict == "fail" and reached < due


@pytest.mark.parametrize(("gain", "fault"), [(1.0, None), (1.01, "y")])
def test_a_rounded_offset_that_cancels_what_a_norm_gives_is_no_fault(judge, gain, fault):
    spike, scale, offset = np.zeros(32, "f"), np.ones(32, "f"), np.zeros(32, "f")
    spike[5], scale[5], offset[5] = 60, 0.25, -1.3911  # That channel is always near sqrt(31) once normalised.
    graph = "t = Tanh(x) u = Add(t, spike) {} y = LayerNormalization(u, scale, {})"
    constants = {"spike": spike, "scale": scale, "offset": offset, "rounded": np.float16(offset * gain)}
    result = judge(graph.format("", "offset"), graph.format("o = Cast<to=1>(rounded)", "o"), **constants)
    assert (result.passed, result.first_divergence and result.first_divergence.source) == (not fault, fault)


@pytest.mark.parametrize(("gain", "fault"), [(1.0, False), (1.1, True)])
def test_an_offset_that_is_scaled_down_later_excuses_no_more_than_is_left_of_it(judge, gain, fault):
    ones, small = np.ones(32, "f"), np.full(32, 1e-6, "f")
    source, folded = (
        "n = LayerNormalization(x, ones, ones) y = Mul(n, small)",
        "y = LayerNormalization(x, scale, small)",
    )
    result = judge(source, folded, ones=ones, small=small, scale=small * np.float32(gain))
    assert result.verdict == ("fail" if fault else "pass"), result.message


def test_a_logarithm_near_zero_magnifies_rounding_and_is_no_fault(judge):
    tail = "p = Mul(m, m) y = Log(p)"
    assert_cleared(judge(f"m = MatMul(x, w) {tail}", f"{HALF} m = MatMul(x, r) {tail}"))


def test_a_scale_that_moves_from_one_operator_to_the_next_is_no_fault(judge):
    source = "m = MatMul(x, w) t = Relu(m) y = MatMul(t, w)"
    converted = "a = Cast<to=1>(up) r = Cast<to=1>(down) m = MatMul(x, a) t = Relu(m) y = MatMul(t, r)"
    assert_cleared(judge(source, converted, up=np.float16(W * 1.1), down=np.float16(W / 1.1)))


def test_a_saturated_sigmoid_is_proved_before_it_and_on_its_whole_range(judge):
    tail = "m = MatMul(x, {}) z = Add(m, low) s = Sigmoid(z) y = Mul(s, gain)"
    source, converted = tail.format("w"), HALF + tail.format("r")
    assert_cleared(judge(source, converted, low=-40.0, gain=np.ones(32, "f")))
    lost = judge(
        source,
        converted.replace("gain", "lost"),
        low=-40.0,
        gain=np.ones(32, "f"),
        lost=np.arange(32, dtype="f").clip(0, 1),
    )
    assert blamed(lost) == "y" and "constant (0)" in lost.findings[0].message


def test_a_label_that_the_conversion_can_never_give_is_a_fault(judge):
    ends, rare = "(float[64,32] x) => (int64[64] y)", np.float32([0] * 31 + [-50])
    body = "z = Gemm(x, {}, rare) {} y = ArgMax<axis=1, keepdims=0>({})"
    source = body.format("w", "", "z")
    assert_cleared(judge(source, HALF + body.format("r", "", "z"), ends, rare=rare))
    cut = "kept = Slice(z, start, end, axis)"
    limits = {"start": np.int64([0]), "end": np.int64([31]), "axis": np.int64([1])}
    assert blamed(judge(source, HALF + body.format("r", cut, "kept"), ends, rare=rare, **limits)) == "y"


def test_nms_may_keep_another_number_of_boxes_when_scores_are_rounded(judge):
    ends = "(float[64,32] x) => (int64[n,3] y)"
    corners = np.arange(2048, dtype="f")[None, :, None] * 2 + np.float32([0, 0, 1, 1])
    constants = {"boxes": corners, "shape": np.int64([1, 1, -1]), "most": np.int64([2048]), "iou": 0.5, "least": 0.1}
    tail = "s = Reshape(m, shape) y = NonMaxSuppression(boxes, s, most, iou, {})"
    source, rounded = "m = MatMul(x, w) " + tail.format("least"), "r = DequantizeLinear(q, step) m = MatMul(x, r) "
    assert_cleared(judge(source, rounded + tail.format("least"), ends, **constants))
    assert blamed(judge(source, rounded + tail.format("other"), ends, other=0.3, **constants)) == "y"


@pytest.mark.parametrize(
    ("kernel", "cause"),
    [
        (-W, "It is the source's value times -1"),
        (W * 0, "All its values are 0"),
    ],
)
def test_a_cause_must_be_possible_in_these_graphs(judge, kernel, cause):
    result = judge("t = Sin(x) y = MatMul(t, w)", "t = Sin(x) y = MatMul(t, other)", other=kernel)
    assert blamed(result) == "y"
    assert [
        each.message.replace("Its weights are the source's", "It is the source's value") for each in result.findings
    ] == [cause]


def test_a_model_with_no_bias_is_not_said_to_have_lost_one(judge):
    result = judge("y = MatMul(x, w)", "y = Gemm(x, w, b)")
    assert result.findings[0].kind == "offset" and "bias" not in result.findings[0].message


def test_another_target_that_agrees_with_the_proved_host_earns_a_full_pass(judge, tmp_path):
    judge("y = MatMul(x, w)", "r = DequantizeLinear(q, step) y = MatMul(x, r)")
    (tmp_path / "paritop.toml").write_text('[[target]]\nname = "one"\nthreads = 1\n')
    host, other = paritop.check(tmp_path).results
    assert_cleared(other)
    assert host.layers and not other.layers and "same file on the host" in other.notes[-1]


def test_a_constant_that_quantized_layers_compute_is_no_fault(tmp_path):
    graph = """(float[1,16,8] x) => (float[1,4,8] y) {
        queries = MatMul(learned, first) scores = MatMul(queries, x) y = MatMul(scores, second)
    }"""
    constants = {"learned": noise(1, 4, 16), "first": noise(16, 16, seed=1), "second": noise(8, 8, seed=2)}
    source = write(tmp_path / "net.onnx", graph, **constants)
    quantize_dynamic(source, tmp_path / "net_int8.onnx", weight_type=QuantType.QUInt8)
    result = only(tmp_path)
    assert result.passed and result.layers, result.message


@pytest.mark.parametrize(("gain", "fault"), [(1.0, None), (1.04, "second")])
def test_a_range_that_is_taken_at_run_time_is_no_such_constant(tmp_path, gain, fault):
    graph = """(float[16,32] x) => (float[16,32] y) {
        [first] a = MatMul(x, u) t = Tanh(a) [second] b = MatMul(t, v) y = Tanh(b)
    }"""
    write(tmp_path / "net.onnx", graph, u=W, v=W.T)
    changed = write(tmp_path / "changed.onnx", graph, u=W, v=W.T * np.float32(gain))
    quantize_dynamic(changed, tmp_path / "net_int8.onnx", weight_type=QuantType.QUInt8)
    result = paritop.compare(tmp_path / "net.onnx", tmp_path / "net_int8.onnx", layers=[])
    assert (result.passed, result.first_divergence and result.first_divergence.node) == (not fault, fault)


def test_a_kernel_that_cancels_on_all_ones_may_be_summed_in_another_order(tmp_path):
    kernel = noise(256, 8) - noise(256, 8).mean(axis=0)
    graph = "(float[1,256] x) => (float[1,8] y) {{ size = Abs(x) {} square = Mul(sums, sums) y = Log(square) }}"
    write(tmp_path / "net.onnx", graph.format("sums = MatMul(size, w)"), w=kernel)
    backwards = "turned = Gather<axis=1>(size, order) sums = MatMul(turned, w)"
    write(tmp_path / "net_opt.onnx", graph.format(backwards), w=kernel[::-1], order=np.arange(256)[::-1])
    result = only(tmp_path)
    assert result.passed and result.probes, result.message
