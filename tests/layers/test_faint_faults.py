"""Faults that look like a quantizer's own tuning, or like the cost of its ranges."""

import numpy as np
import onnx
import pytest

from converting import (
    CALIBRATION,
    KERNELS,
    ROWS,
    TWO_LAYERS,
    assert_cleared,
    blamed,
    causes,
    checked,
    dynamic,
    fp16,
    fp32,
    int8,
    model,
    normal,
)

LOOKUP = "(int64[1,4] input_ids) => (float[1,4,32] y) { [look] e = Gather(table, input_ids) y = Tanh(e) }"
ACTIVATED = ROWS + "{{ [first] a = MatMul(x, u) [bend] r = {} [second] b = MatMul(r, v) c = Relu(b) y = MatMul(c, u) }}"


def rewriting(path, name, change):
    made = onnx.load(path)
    (stored,) = (each for each in made.graph.initializer if each.name == name)
    stored.CopyFrom(onnx.numpy_helper.from_array(change(onnx.numpy_helper.to_array(stored)), name))
    onnx.save(made, path)


@pytest.mark.parametrize("convert", [fp16, dynamic])
@pytest.mark.parametrize("factor", [0, -1, 0.3])
def test_rescaled_rows_that_no_input_reads_fail(tmp_path, convert, factor):
    table = normal(5000, 32)
    changed = table.copy()
    changed[3001:3003] *= factor
    result = checked(tmp_path, model(LOOKUP, table=table), model(LOOKUP, table=changed), convert)
    assert blamed(result) == "look" and "rows 3001, 3002" in causes(result) and result.failing_input is None


def test_one_wrong_entry_in_a_table_of_few_values_fails(tmp_path):
    graph = "(int64[1,4] input_ids) => (float[1,4,32] y) {{ [remap] j = Gather({}, input_ids) y = Gather(table, j) }}"
    classes = np.random.default_rng(0).integers(0, 8, 5000)
    changed = np.where(np.arange(5000) == 3001, 7 - classes, classes)
    source = model(graph.format("classes"), classes=classes, table=normal(8, 32))
    result = checked(tmp_path, source, model(graph.format("renamed"), renamed=changed, table=normal(8, 32)))
    assert blamed(result) == "remap" and "row 3001" in causes(result)


def test_float16_has_no_range_to_clamp_weights_to(tmp_path):
    clamped = model(TWO_LAYERS, **KERNELS | {"v": KERNELS["v"].clip(-0.35, 0.35)})
    assert blamed(checked(tmp_path, model(TWO_LAYERS, **KERNELS), clamped, fp16)) == "second"


def test_lost_channels_are_not_excused_by_the_scale_of_1_that_they_get(tmp_path):
    lost = model(TWO_LAYERS, **KERNELS | {"u": KERNELS["u"] * (np.arange(64) < 56).astype(np.float32)})
    assert blamed(checked(tmp_path, model(TWO_LAYERS, **KERNELS), lost, int8, per_channel=True)) == "first"


@pytest.mark.parametrize(("own", "words"), [("LeakyRelu<alpha=0.01>(a)", "a leaky ReLU"), ("Elu(a)", "ELU")])
def test_a_relu_in_a_range_does_not_stand_for_another_activation(tmp_path, own, words):
    source, changed = (model(ACTIVATED.format(each), **KERNELS) for each in (own, "Relu(a)"))
    result = checked(tmp_path, source, changed, int8)
    assert blamed(result) == "bend" and f"applies ReLU where the source applies {words}" in causes(result)


def test_a_clip_in_a_range_that_the_source_lacks_fails(tmp_path):
    constants = KERNELS | {"u": 4 * KERNELS["u"], "low": 0.0, "high": 6.0}
    source, clipped = (model(ACTIVATED.format(each), **constants) for each in ("Relu(a)", "Clip(a, low, high)"))
    result = checked(tmp_path, source, clipped, int8)
    assert blamed(result) == "bend" and "holds 0 to 6" in causes(result)
    assert_cleared(checked(tmp_path, clipped, convert=int8))


@pytest.mark.parametrize("factor", [1 / 127, 1.5])
def test_a_bias_with_another_scale_is_no_bias_correction(tmp_path, factor):
    def convert(original, path):
        int8(original, path, 8 * CALIBRATION)
        rewriting(path, "bias_quantized_scale", lambda scale: scale * np.float32(factor))

    source = model(ROWS + "{ [first] b = Gemm(x, u, bias) y = MatMul(b, v) }", **KERNELS, bias=normal(64, spread=0.05))
    assert blamed(checked(tmp_path, source, convert=convert)) == "first"


@pytest.mark.parametrize("times", [1, 10])
def test_a_low_rank_correction_passes_only_if_it_is_as_small_as_the_rounding(tmp_path, times):
    kernel, step = KERNELS["u"], np.float32(np.abs(KERNELS["u"]).max() / 127)
    codes = np.int8(np.rint(kernel / step))
    left, sizes, right = np.linalg.svd(kernel - codes * step)
    graph = "{ w = DequantizeLinear(q, step) m = MatMul(x, w) d = MatMul(x, down) c = MatMul(d, up) y = Add(m, c) }"
    corrected = model(ROWS + graph, q=codes, step=step, down=left[:, :8] * sizes[:8] * times, up=right[:8])
    result = checked(tmp_path, model(ROWS + "{ y = MatMul(x, u) }", u=kernel), corrected)
    assert result.verdict == ("pass" if times == 1 else "fail"), result.message


@pytest.mark.parametrize("convert", [fp32, fp16])
def test_another_threshold_is_blamed_on_the_condition(tmp_path, convert):
    graph = """(float[8,64] x, float[1] level) => (float[8,64] y) { [above] c = Greater(level, limit) m = MatMul(x, u)
        y = If(c) <then_branch = a () => (float[8,64] p) { p = Tanh(m) },
                   else_branch = b () => (float[8,64] q) { q = Relu(m) }> }"""
    source, changed = (model(graph, **KERNELS, limit=np.float32([each])) for each in (0.25, 0.375))
    result = checked(tmp_path, source, changed, convert)
    assert (blamed(result), result.findings[0].kind) == ("above", "branch")


@pytest.mark.parametrize("convert", [fp32, int8])
def test_a_lost_mask_is_not_excused_by_the_size_of_its_fill_value(tmp_path, convert):
    graph = ROWS + "{{ a = MatMul(x, u) {} s = Softmax(m) y = MatMul(s, v) }}"
    mask = np.triu(np.full((8, 64), np.finfo(np.float32).min), 32)
    source, lost = (
        model(graph.format(each), **KERNELS, mask=mask) for each in ("[hide] m = Add(a, mask)", "m = Identity(a)")
    )
    assert blamed(checked(tmp_path, source, lost, convert)) == "hide"


def test_a_quantizer_that_the_runtime_moves_before_a_reshape_is_no_fault(tmp_path):
    graph = """(float[8,64] x) => (float[8,8,8] y) {
        a = MatMul(x, u) b = Add(a, bias) r = Reshape(b, sizes) t = Transpose<perm=[0,2,1]>(r) y = MatMul(t, w) }"""
    source = model(graph, **KERNELS, bias=normal(64), sizes=np.int64([8, 8, 8]), w=normal(8, 8))
    assert_cleared(checked(tmp_path, source, convert=int8, op_types_to_quantize=["MatMul"]))


def test_a_table_that_is_quantized_as_the_model_runs_is_no_fault(tmp_path):
    source = model(ROWS + "{ p = MatMul(u, v) y = MatMul(x, p) }", **KERNELS)
    assert_cleared(checked(tmp_path, source, convert=dynamic))
