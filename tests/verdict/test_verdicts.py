"""Verdicts on real runtimes: above all, the ways in which a wrong conversion could look right."""

import json

import numpy as np
import pytest
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

import paritop
from tiny import BAD, DIGITS, GOOD, SAMPLES, unary, write

RANDOM = np.random.default_rng(0)


@pytest.fixture
def judge(tmp_path):
    def run(source, converted, samples=None, **constants):
        first = write(tmp_path / "a.onnx", source, **constants)
        return paritop.compare(first, write(tmp_path / "b.onnx", converted, **constants), samples=samples)

    return run


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_the_samples_get_the_verdicts_that_their_readme_gives(seed):
    report = paritop.check(SAMPLES, paritop.Settings(seed=seed))
    failing = {result.converted for result in report.results if result.verdict == "fail"}
    assert failing == {
        "spare/digits_float32.tflite",
        "segmenter/saved_model/segmenter_align_corners.tflite",
        "segmenter/segmenter_int8_clipped.onnx",
    }
    assert sum(result.passed for result in report.results) == 7
    assert not any(result.outputs_only or result.first_divergence for result in report.results if result.passed)
    assert report.exit_status == 1


def test_a_result_shows_its_matching_and_tolerance_and_repeats_with_its_seed():
    result = paritop.compare(DIGITS, GOOD)
    assert result and result.runtime == "litert"
    assert result.inputs[0].match == "by name, NCHW to NHWC"
    (output,) = result.outputs
    assert output.tolerance.limit == 90 < output.tolerance.tightest
    assert output.metrics.top1 == 1
    assert paritop.compare(DIGITS, GOOD).outputs == result.outputs
    assert paritop.compare(DIGITS, GOOD, seed=1).outputs != result.outputs


def test_a_result_is_truthy_only_if_it_passed():
    assert not paritop.compare(DIGITS, BAD)


def test_tflite_can_be_the_source():
    assert paritop.compare(GOOD, DIGITS).inputs[0].match == "by name, NHWC to NCHW"


async def test_compare_works_inside_a_running_loop():
    assert paritop.compare(DIGITS, GOOD).passed


def test_equal_bits_are_null_in_strict_json(tmp_path):
    result = paritop.compare(unary(tmp_path / "a.onnx"), unary(tmp_path / "b.onnx"))
    data = json.loads(json.dumps(result.to_json(), allow_nan=False))
    assert (data["verdict"], data["headline"], data["outputs"][0]["metrics"]["snr_db"]) == ("pass", "exact", None)


TWO = "(float[1,8] x) => (float[1,8] {0}, float[1,8] {1}) {{ {0} = {2}(x) \n {1} = {3}(x) }}"


def test_renamed_and_reordered_outputs_match_by_value(judge):
    result = judge(TWO.format("a", "b", "Sin", "Cos"), TWO.format("p", "q", "Cos", "Sin"))
    assert result.passed
    assert [(output.converted, output.match) for output in result.outputs] == [("q", "by value"), ("p", "by value")]
    assert "another order" in result.notes[0]


def test_values_never_overrule_names(judge):
    assert judge(TWO.format("a", "b", "Sin", "Cos"), TWO.format("a", "b", "Cos", "Sin")).verdict == "fail"


def test_one_output_cannot_stand_for_two(judge):
    result = judge(TWO.format("a", "b", "Sin", "Sin"), "(float[1,8] x) => (float[1,8] p) { p = Sin(x) }")
    assert (result.verdict, result.headline) == ("fail", "missing")


def test_renamed_and_reordered_inputs_match_by_value(judge):
    graph = "(float[1,8] {0}, float[1,8] {1}) => (float[1,8] y) {{ y = Sub({2}, {3}) }}"
    result = judge(graph.format(*"abab"), graph.format(*"pqqp"))
    assert result.passed
    assert [match.converted for match in result.inputs] == ["q", "p"]
    assert judge(graph.format(*"abab"), graph.format(*"abba")).verdict == "fail"


def test_a_transposed_cube_is_no_silent_pass(judge):
    head = "(float[1,4,4,4] x) => (float[1,4,4,4] y)"
    assert judge(head + "{ y = Identity(x) }", head + "{ y = Transpose<perm=[0,2,3,1]>(x) }").verdict == "fail"


def test_a_flattened_output_is_another_shape(judge):
    result = judge(
        "(float[1,2,3] x) => (float[1,2,3] y) { y = Identity(x) }",
        "(float[1,2,3] x) => (float[1,6] y) { y = Flatten(x) }",
    )
    assert (result.verdict, result.message) == ("fail", "y: its shape is 1x6, the source's 1x2x3")


def test_inputs_that_do_not_fit_prove_nothing(tmp_path):
    result = paritop.compare(unary(tmp_path / "a.onnx"), unary(tmp_path / "b.onnx", shape="1,5"))
    assert result.verdict == "inconclusive"
    assert "x (1x4)" in result.message and "x (1x5)" in result.message


FLAT = "(float[1,64] x) => (float[1,64] y) {{ {} }}"


@pytest.mark.parametrize(
    "body",
    ["y = Sub(x, x)", "z = Sub(x, x) \n y = Div(z, z)", "z = Sub(x, x) \n y = Add(z, ramp)", "y = Identity(ramp)"],
    ids=["zero", "NaN", "fixed pattern", "unconnected"],
)
def test_a_reference_that_ignores_its_input_proves_nothing(judge, body):
    assert judge(FLAT.format(body), FLAT.format(body), ramp=np.arange(64, dtype="f")[None]).verdict == "inconclusive"


def test_a_dead_output_beside_a_live_one_proves_nothing(judge):
    graph = "(float[1,8] x) => (float[1,8] a, float[1,8] b) { a = Sin(x) \n b = Sub(x, x) }"
    assert judge(graph, graph).verdict == "inconclusive"


def test_an_output_that_is_constant_by_construction_may_be(judge):
    graph = "(float[1,8] x) => (float[1,8] a, int64[2] b) { a = Sin(x) \n b = Shape(x) }"
    assert judge(graph, graph).passed


def test_a_large_offset_does_not_hide_a_dead_model(judge):
    source = FLAT.format("t = Tanh(x) \n y = Add(t, big)")
    assert not judge(source, FLAT.format("t = Sub(x, x) \n y = Add(t, big)"), big=1e6).passed


def test_nan_on_both_sides_agrees_and_on_one_side_fails(judge):
    root, guarded = FLAT.format("y = Sqrt(x)"), FLAT.format("r = Relu(x) \n y = Sqrt(r)")
    assert judge(root, root).passed
    assert judge(guarded, root).headline == "NaN"
    assert "left out" in judge(root, guarded).notes[0]


def test_a_lost_clip_shows_on_large_inputs(judge):
    result = judge(FLAT.format("y = Clip(x, low, high)"), FLAT.format("y = Relu(x)"), low=0.0, high=100.0)
    assert result.verdict == "fail" and "very large inputs" in result.message


def test_a_model_made_for_pixels_gets_pixels(judge):
    half = "h = Cast<to=10>(r) \n y = Cast<to=1>(h)"
    result = judge(
        FLAT.format("s = Sub(x, edge) \n y = Relu(s)"),
        FLAT.format(f"s = Sub(x, edge) \n r = Relu(s) \n {half}"),
        edge=30.0,
    )
    assert result.passed and result.inputs[0].values == "pixels from 0 to 255"


def test_one_wrong_element_in_a_million_fails(judge):
    gain = np.ones((1, 1 << 20), "f")
    gain[0, 77] = 1.005
    head = "(float[1,1048576] x) => (float[1,1048576] y)"
    result = judge(head + "{ y = Identity(x) }", head + "{ y = Mul(x, gain) }", samples=2, gain=gain)
    assert result.verdict == "fail" and "one element" in result.message
    assert result.outputs[0].metrics.worst.index == (0, 77)


@pytest.mark.parametrize("score_size", [1.0, 1e-3])
def test_scores_lost_under_the_scale_of_boxes_fail(judge, score_size):
    head = "(float[1,6,50] x) => (float[1,6,50] y) { s = Sigmoid(x) \n "
    quantized = "m = Mul(s, gain) \n q = QuantizeLinear(m, scale, zero) \n y = DequantizeLinear(q, scale, zero) }"
    gain = np.float32([640] * 4 + [score_size] * 2).reshape(1, 6, 1)
    result = judge(head + "y = Mul(s, gain) }", head + quantized, gain=gain, scale=2.51, zero=np.uint8(0))
    assert result.outputs[0].metrics.cosine > 0.999
    assert not result.passed and "of axis 1" in result.message


def test_one_dead_channel_among_many_fails_in_int8(judge):
    head = "(float[1,200,16] x) => (float[1,200,16] y) { "
    rounded = "q = QuantizeLinear(x, scale, zero) \n d = DequantizeLinear(q, scale, zero) \n y = Mul(d, gain) }"
    gain = np.ones((1, 200, 1), "f")
    gain[0, 5] = 0
    result = judge(head + "y = Identity(x) }", head + rounded, gain=gain, scale=0.01, zero=np.int8(0))
    assert result.verdict == "fail" and "index 5 of axis 1" in result.message


def test_both_sides_get_the_same_quantized_values(judge):
    result = judge(
        FLAT.format("y = Identity(x)"),
        "(int8[1,64] x) => (float[1,64] y) { y = DequantizeLinear(x, scale, zero) }",
        scale=0.5,
        zero=np.int8(-124),
    )
    assert result.headline == "exact"
    assert result.inputs[0].values == "the calibrated range, -2 to 126"


@pytest.mark.parametrize("dtype", ["float16", "double", "int8", "uint8", "int16", "uint16", "int32", "uint64", "bool"])
def test_every_numeric_type_can_be_fed(judge, dtype):
    graph = f"({dtype}[2,9] x) => ({dtype}[2,9] y) {{ y = Identity(x) }}"
    assert judge(graph, graph).headline == "exact"


def test_scalars(judge):
    graph = "(float x) => (float y) { y = Tanh(x) }"
    assert judge(graph, graph).passed
    assert judge(graph, graph.replace("Tanh", "Sin")).verdict == "fail"


def test_labels_are_compared_for_equality(judge):
    graph = "(float[50,9] x) => (int64[50] y) {{ y = {}<axis=1, keepdims=0>(x) }}"
    assert "values differ" in judge(graph.format("ArgMax"), graph.format("ArgMin")).message


def test_ids_cover_the_table_and_masks_have_zeros():
    result = paritop.compare(SAMPLES / "tagger/tagger.onnx", SAMPLES / "tagger/tagger.quant.onnx")
    assert [match.values for match in result.inputs] == ["ids from 0 to 255", "a mask: ones, then zeros"]


def test_an_ignored_mask_fails(judge):
    head = "(int64[1,n] ids, int64[1,n] mask) => (float[1,n] y) { e = Gather(table, ids) \n "
    masked = head + "m = Cast<to=1>(mask) \n y = Mul(e, m) }"
    assert judge(masked, head + "y = Identity(e) }", table=RANDOM.random(30, "f")).verdict == "fail"


def test_a_fault_beyond_batch_one_fails(judge):
    head = "(float[n,8] x) => (float[n,8] y)"
    assert judge(head + "{ y = Identity(x) }", head + "{ y = CumSum(x, axis) }", axis=np.int64(0)).verdict == "fail"


def test_a_baked_in_batch_fails(judge):
    head = "(float[n,8] x) => (float[n,8] y)"
    result = judge(head + "{ y = Identity(x) }", head + "{ y = Reshape(x, one) }", one=np.int64([1, 8]))
    assert (result.verdict, result.failing_input.description) == ("fail", "x of shape 2x8")


def test_dynamic_sizes_are_tried_until_the_source_runs(judge):
    graph = "(float[n,3,h,w] x) => (float[n,2] y) { f = Flatten(x) \n y = MatMul(f, w) }"
    assert judge(graph, graph, w=RANDOM.random((3 * 224 * 224, 2), "f")).inputs[0].shape == (1, 3, 224, 224)


MASKED = "(float[1,64] x) => (float[1,64] y) {{ m = Greater(x, edge) h = {}(x) y = Where(m, h, {}) }}"
FILLS = {"edge": 0.0, "huge": -1e9, "large": -1e4, "plus": 1e9, "endless": -np.inf}


@pytest.mark.parametrize("fill", ["huge", "large", "endless"])
def test_a_masks_fill_value_hides_no_fault(judge, fill):
    source = MASKED.format("Tanh", fill)
    assert judge(source, MASKED.format("Sin", fill), **FILLS).verdict == "fail"
    assert judge(source, MASKED.format("Tanh", "h"), **FILLS).verdict == "fail"
    assert judge(source, MASKED.format("Tanh", "plus"), **FILLS).verdict == "fail"
    assert judge(source, MASKED.format("Tanh", "large"), **FILLS).passed


def test_a_large_offset_does_not_hide_a_wrong_scale(judge):
    assert not judge(FLAT.format("y = Add(x, big)"), FLAT.format("h = Mul(x, half) y = Add(h, big)"), big=1e6, half=0.5)


@pytest.mark.parametrize(("samples", "ending"), [(4, "y = Identity(r)"), (8, "h = Cast<to=10>(r) y = Cast<to=1>(h)")])
def test_a_lost_relu6_shows_with_few_samples_and_in_float16(judge, samples, ending):
    result = judge(
        FLAT.format("y = Clip(x, low, six)"), FLAT.format(f"r = Relu(x) {ending}"), samples, low=0.0, six=6.0
    )
    assert result.verdict == "fail"


def test_an_unused_float16_constant_loosens_nothing(judge):
    result = judge(FLAT.format("y = Identity(x)"), FLAT.format("y = Mul(x, k)"), k=1.001, unused=np.float16([1]))
    assert (result.verdict, result.precision) == ("fail", "fp32")


def test_a_second_size_is_claimed_only_if_it_was_judged(judge):
    graph = "(float[n,8] x) => (float[n,8] y) { y = Tanh(x) }"
    assert judge(graph, graph, samples=2).notes == ()


def test_an_output_whose_size_follows_the_data_responds(judge):
    graph = "(float[40] x) => (int64[1,n] y) { r = Relu(x) y = NonZero(r) }"
    assert judge(graph, graph).passed


@pytest.mark.parametrize(
    ("spread", "bits", "verdicts"), [(1, 8, {"pass"}), (1, 16, {"pass"}), (0.1, 8, {"pass", "inconclusive"})]
)
def test_a_model_calibrated_on_bell_shaped_features_does_not_fail(tmp_path, spread, bits, verdicts):
    class Reader(CalibrationDataReader):
        samples = iter(np.random.default_rng(1).normal(0, spread, (500, 1, 32)).astype("f"))

        def get_next(self):
            return None if (sample := next(self.samples, None)) is None else {"x": sample}

    random = np.random.default_rng(0)
    graph = "(float[1,32] x) => (float[1,16] y) { h = MatMul(x, a) r = Relu(h) y = MatMul(r, b) }"
    source = write(
        tmp_path / "net.onnx",
        graph,
        a=random.normal(0, 0.2, (32, 64)).astype("f"),
        b=random.normal(0, 0.2, (64, 16)).astype("f"),
    )
    kind = QuantType.QInt8 if bits == 8 else QuantType.QInt16
    quantize_static(
        source,
        tmp_path / "net_q.onnx",
        Reader(),
        activation_type=kind,
        weight_type=kind,
        extra_options={"UseQDQContribOps": bits == 16},
    )
    result = paritop.compare(source, tmp_path / "net_q.onnx")
    assert result.verdict in verdicts and result.precision == f"int{bits}"


@pytest.mark.parametrize(("first", "second", "verdict"), [(1, 2, "pass"), (2, 1, "fail")])
def test_numbered_names_that_both_sides_share_are_not_overruled(tmp_path, first, second, verdict):
    graph = '(float[1,8] "input_1{0}", float[1,8] "input_2{0}") => (float[1,8] y) '
    graph += '{{ y = Sub("input_{1}{0}", "input_{2}{0}") }}'
    source = write(tmp_path / "a.onnx", graph.format("", 1, 2))
    assert paritop.compare(source, write(tmp_path / "b.onnx", graph.format(":0", first, second))).verdict == verdict
