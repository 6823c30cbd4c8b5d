"""What quantizers rewrite on purpose passes, and a rewrite that is left half done does not."""

import numpy as np
import onnx
import pytest

from converting import (
    CALIBRATION,
    ROWS,
    assert_cleared,
    blamed,
    causes,
    checked,
    dynamic,
    fp16,
    fp32,
    int4,
    int8,
    model,
    normal,
)

NETWORK = (
    ROWS
    + """{
    [first] a = MatMul(x, u) [shift] b = Add(a, bias) [relu] r = Relu(b) [second] y = MatMul(r, v) }"""
)
SIZES = np.exp(normal(64, spread=0.7))
CONSTANTS = {
    "u": normal(64, 64, spread=0.125) * SIZES,
    "bias": normal(64, spread=0.3, seed=1) * SIZES,
    "v": normal(64, 64, spread=0.125, seed=2),
}


def equalised():
    """Each channel gets the same range in both kernels, which a ReLU between them does not notice."""
    u, bias, v = CONSTANTS.values()
    factors = np.sqrt(np.abs(v).max(axis=1) / np.abs(u).max(axis=0))
    return {"u": u * factors, "bias": bias * factors, "v": v / factors[:, None]}


@pytest.mark.parametrize("convert", [fp32, fp16, dynamic, int8])
def test_cross_layer_equalisation_passes(tmp_path, convert):
    assert_cleared(checked(tmp_path, model(NETWORK, **CONSTANTS), model(NETWORK, **equalised()), convert))


@pytest.mark.parametrize("convert", [fp16, dynamic, int8])
@pytest.mark.parametrize("forgotten", ["bias", "v"])
def test_an_equalisation_that_forgets_a_constant_fails(tmp_path, convert, forgotten):
    changed = model(NETWORK, **equalised() | {forgotten: CONSTANTS[forgotten]})
    assert blamed(checked(tmp_path, model(NETWORK, **CONSTANTS), changed, convert)) in ("first", "shift", "second")


def correcting_the_bias(original, path, times):
    """By the mean error that the rounded kernel gives on the calibration, as quantizers do."""
    samples = np.abs(CALIBRATION)
    int8(original, path, samples)
    made = onnx.load(path)
    stored = {each.name: each for each in made.graph.initializer}
    value = {name: onnx.numpy_helper.to_array(each) for name, each in stored.items()}
    lost = samples.mean(axis=(0, 1)) @ (CONSTANTS["u"] - value["u_quantized"] * value["u_scale"])
    codes = value["bias_quantized"] + np.int32(np.rint(times * lost / value["bias_quantized_scale"]))
    assert np.abs(codes - value["bias_quantized"]).max() > 100
    stored["bias_quantized"].CopyFrom(onnx.numpy_helper.from_array(codes, "bias_quantized"))
    onnx.save(made, path)


BIASED = ROWS + "{ [first] b = Gemm(x, u, bias) t = Tanh(b) [second] y = MatMul(t, v) }"


def test_bias_correction_passes_and_is_mentioned(tmp_path):
    result = checked(tmp_path, model(BIASED, **CONSTANTS), convert=correcting_the_bias, times=1)
    assert_cleared(result)
    assert any("has tuned 1 of its constants" in note for note in result.notes)


def test_a_bias_that_has_moved_much_further_than_its_correction_fails(tmp_path):
    assert blamed(checked(tmp_path, model(BIASED, **CONSTANTS), convert=correcting_the_bias, times=30)) == "first"


WIDE = "(float[8,1024] x) => (float[8,64] y) { [first] a = MatMul(x, u) t = Tanh(a) [second] y = MatMul(t, v) }"
WIDE_KERNELS = {"u": normal(1024, 64, spread=0.02), "v": CONSTANTS["v"]}
BLOCK = 16


def compensating(blocks):
    """As GPTQ does, each weight takes on some of its neighbour's error."""
    steps = np.ptp(blocks, axis=1, keepdims=True) / 15
    return blocks + steps * normal(*blocks.shape, spread=0.3, seed=7)


def narrowing(blocks):
    """As NNCF's scale estimation does, each block gives up the ends of its range for a finer step."""
    return blocks.clip(0.85 * blocks.min(axis=1, keepdims=True), 0.85 * blocks.max(axis=1, keepdims=True))


def in_blocks(original, path, edited="", edit=None):
    """In int4, with an edit of one number that a block of the first kernel has."""
    int4(original, path)
    made = onnx.load(path)
    for stored in (each for each in made.graph.initializer if each.name == edited):
        values = onnx.numpy_helper.to_array(stored).copy()
        values.flat[70] = edit(values.flat[70])
        stored.CopyFrom(onnx.numpy_helper.from_array(values, edited))
    onnx.save(made, path)


def checked_in_blocks(folder, tune, **options):
    tuned = tune(WIDE_KERNELS["u"].reshape(-1, BLOCK, 64)).reshape(-1, 64)
    return checked(
        folder, model(WIDE, **WIDE_KERNELS), model(WIDE, **WIDE_KERNELS | {"u": tuned}), in_blocks, **options
    )


@pytest.mark.parametrize("tune", [compensating, narrowing])
def test_tuned_blocks_are_no_fault(tmp_path, tune):
    result = checked_in_blocks(tmp_path, tune)
    assert result.first_divergence is None and (result.passed or result.reason == "costly"), result.message
    assert any("has tuned 1 of its constants" in note for note in result.notes)


@pytest.mark.parametrize("tune", [np.copy, compensating, narrowing])
@pytest.mark.parametrize(
    ("edited", "edit"),
    [("u_zero_points", lambda code: code + 1), ("u_zero_points", lambda code: code - 1), ("u_scales", np.zeros_like)],
    ids=["zero point too high", "zero point too low", "lost scale"],
)
def test_one_wrong_block_of_four_thousand_fails(tmp_path, tune, edited, edit):
    result = checked_in_blocks(tmp_path, tune, edited=edited, edit=edit)
    assert blamed(result) == "first" and "differs from the source's u, in row" in causes(result)


@pytest.mark.parametrize("factor", [0.95, 1.05])
def test_a_factor_is_not_taken_for_narrower_ranges(tmp_path, factor):
    assert blamed(checked_in_blocks(tmp_path, lambda blocks: factor * blocks)) == "first"
