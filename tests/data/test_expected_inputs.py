"""A calibration is held against the inputs that the source takes, and never chooses them."""

import numpy as np
import onnx
import pytest
from PIL import Image

import paritop
from configured import expect, noise, only
from data.support import calibrated, colour_photos, run, save_json, with_data
from tiny import write

ENDS = "(float[1,3,16,16] x) => (float[1,4] logits)"
HEAD = "r = Relu(n) p = GlobalAveragePool(r) f = Flatten(p) logits = Gemm(f, head, bias)"
KERNEL = noise(32, 3, 3, 3) * np.geomspace(0.05, 1, 32, dtype="f")[:, None, None, None]
RANDOM = np.random.default_rng(0)
CLASSES = np.arange(48) % 4
PIXELS = np.clip((45 + 55 * CLASSES)[:, None, None, None] + RANDOM.normal(0, 18, (48, 3, 16, 16)), 0, 255).astype(
    np.uint8
)
"""The class is the brightness."""
PIXELS[:, :, 0, :2] = 0, 255
AS = {"pixels": np.float32(PIXELS), "unit": np.float32(PIXELS / 255), "inception": np.float32(PIXELS / 127.5 - 1)}


def network(path, takes, first="s = Identity(x)", has_norm=False, **constants):
    """It tells the classes apart on these inputs alone. Its batch norm is trained on them, or folded away."""
    inputs, ones = AS[takes][:, None], np.ones(32, "f")
    start = f"{first} c = Conv(s, kernel)"
    constants |= {"kernel": KERNEL}
    convolved = write(path, f"(float[1,3,16,16] x) => (float[1,32,14,14] c) {{ {start} }}", **constants)
    seen = np.concatenate([run(convolved, x=each)[0] for each in inputs])
    mean, variance = seen.mean((0, 2, 3)), seen.var((0, 2, 3))
    if has_norm:
        norm = "n = BatchNormalization(c, ones, zeros, mean, variance)"
        constants |= {"ones": ones, "zeros": 0 * ones, "mean": mean, "variance": variance}
    else:
        norm = "d = Sub(c, mean) n = Div(d, std)"
        constants |= {"mean": mean[:, None, None], "std": np.sqrt(variance)[:, None, None]}
    features = np.maximum((seen - mean[:, None, None]) / np.sqrt(variance)[:, None, None], 0).mean((2, 3))
    centres = np.stack([features[each == CLASSES].mean(0) for each in range(4)])
    return write(
        path, f"{ENDS} {{ {start} {norm} {HEAD} }}", head=2 * centres.T, bias=-(centres**2).sum(1), **constants
    )


def quantized(folder, on):
    return calibrated(
        folder / "net.onnx", folder / "net_int8.onnx", [{"x": each[None]} for each in AS[on]], per_channel=True
    )


def pictures(folder, labelled):
    for at, pixels in enumerate(PIXELS):
        path = folder / "photos" / (str(CLASSES[at]) if labelled else "") / f"{at}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.transpose(1, 2, 0)).save(path)
    return "photos"


@pytest.mark.parametrize(("on", "verdict"), [("pixels", "pass"), ("unit", "fail"), ("inception", "fail")])
def test_the_graph_says_that_it_takes_pixels(tmp_path, on, verdict):
    network(tmp_path / "net.onnx", "pixels", "s = Div(x, white)", white=255.0), quantized(tmp_path, on)
    result = only(tmp_path)
    expect(result, verdict)
    if verdict == "fail":
        assert (result.reason, result.findings[0].kind, result.first_divergence) == ("calibration", "calibration", None)
        assert "the source takes 0 to 255, going by its graph" in result.message


def test_the_graph_says_that_it_takes_0_to_1(tmp_path):
    network(tmp_path / "net.onnx", "unit", "m = Sub(x, half) s = Div(m, spread)", half=0.45, spread=0.22)
    quantized(tmp_path, "pixels")
    expect(only(tmp_path), "fail", "to 255, and the source takes 0 to 1")


@pytest.mark.parametrize(
    ("on", "verdict"), [("inception", "pass"), ("pixels", "inconclusive"), ("unit", "inconclusive")]
)
def test_the_first_norm_doubts_a_calibration_and_a_preset_settles_it(tmp_path, on, verdict):
    network(tmp_path / "net.onnx", "inception", has_norm=True), quantized(tmp_path, on)
    result = only(tmp_path)
    assert (result.reason == "calibration") == (verdict != "pass"), result.message
    assert verdict == "pass" or all(words in result.message for words in ("first batch norm", "--preprocessing"))
    settled = with_data(tmp_path, pictures(tmp_path, labelled=True), preprocessing="inception")
    assert (settled.verdict, settled.first_divergence) == ("pass" if verdict == "pass" else "fail", None)


def test_an_untrained_norm_says_nothing(tmp_path):
    ones = np.ones(32, "f")
    graph = f"{ENDS} {{ c = Conv(x, kernel) n = BatchNormalization(c, ones, zeros, zeros, ones) {HEAD} }}"
    write(tmp_path / "net.onnx", graph, kernel=KERNEL, ones=ones, zeros=0 * ones, head=noise(32, 4), bias=noise(4))
    quantized(tmp_path, "pixels")
    assert only(tmp_path).reason != "calibration"


def test_a_norm_with_one_stored_vector_says_nothing(tmp_path):
    computed = "m = ReduceMean<keepdims=0>(c, axes) s = Exp(m)"
    graph = f"{ENDS} {{ c = Conv(x, kernel) {computed} n = BatchNormalization(c, s, m, m, ones) {HEAD} }}"
    constants = {"axes": [0, 2, 3], "ones": np.ones(32, "f"), "head": noise(32, 4), "bias": noise(4)}
    write(tmp_path / "net.onnx", graph, kernel=KERNEL, **constants)
    quantized(tmp_path, "unit")
    result = only(tmp_path)
    assert result.verdict != "error" and result.reason != "calibration", result.message


def test_the_files_beside_the_source_doubt_a_calibration_with_no_data(tmp_path):
    network(tmp_path / "net.onnx", "inception"), quantized(tmp_path, "pixels")
    save_json(tmp_path / "preprocessor_config.json", image_mean=[0.5] * 3, image_std=[0.5] * 3)
    expect(only(tmp_path), "inconclusive", "the source takes -1 to 1, going by the files")
    expect(only(tmp_path, settings=paritop.Settings(devices=(), preprocessing="inception")), "fail")


@pytest.mark.parametrize("on", AS)
@pytest.mark.parametrize(("labelled", "basis"), [(True, "its score on your labels"), (False, "its first batch norm")])
def test_pictures_are_fed_as_the_source_takes_them(tmp_path, on, labelled, basis):
    network(tmp_path / "net.onnx", "inception", has_norm=not labelled), quantized(tmp_path, on)
    result = with_data(tmp_path, pictures(tmp_path, labelled), 'task = "classification"')
    assert "the preset inception" in result.data.preprocessing and basis in result.data.preprocessing
    assert result.verdict == ("pass" if on == "inception" else "fail" if labelled else "inconclusive"), result.message
    assert result.first_divergence is None and (result.passed or result.reason == "calibration")


def test_a_guess_passes_no_calibrated_file(tmp_path):
    network(tmp_path / "net.onnx", "inception"), quantized(tmp_path, "inception")
    expect(with_data(tmp_path, pictures(tmp_path, labelled=False)), "inconclusive", "--preprocessing")
    expect(with_data(tmp_path, "photos", preprocessing="inception"), "pass")


def test_what_an_integer_input_cuts_off_is_not_blamed_on_the_first_operator(tmp_path):
    network(tmp_path / "net.onnx", "inception")
    model = onnx.load(path := quantized(tmp_path, "unit"))
    graph = model.graph
    (quantizer,) = (each for each in graph.node if each.op_type == "QuantizeLinear" and each.input[0] == "s")
    graph.node.remove(quantizer), graph.node.remove(next(each for each in graph.node if each.output[0] == "s"))
    for node in graph.node:
        node.input[:] = ["x" if name == quantizer.output[0] else name for name in node.input]
    graph.input[0].type.tensor_type.elem_type = onnx.TensorProto.INT8
    onnx.save(model, path)
    result = with_data(tmp_path, pictures(tmp_path, labelled=True))
    assert (result.verdict, result.reason, result.first_divergence) == ("fail", "calibration", None), result.message


@pytest.mark.parametrize(("scale", "span"), [(1 / 80, (-80, 0)), (1 / 100, (0, 10))])
def test_decibels_and_small_counts_are_not_taken_for_pixels(tmp_path, scale, span):
    graph = "(float[1,3,8,8] x) => (float[1,32,6,6] y) { s = Div(x, full) y = Conv(s, kernel) }"
    source = write(
        tmp_path / "net.onnx", graph, full=1 / scale, kernel=KERNEL[::-1] / KERNEL[::-1].std((1, 2, 3), keepdims=True)
    )
    calibrated(
        source, tmp_path / "net_int8.onnx", [{"x": np.float32(RANDOM.uniform(*span, (1, 3, 8, 8)))} for _ in range(16)]
    )
    expect(only(tmp_path), "pass")


def test_a_range_that_suits_the_source_as_well_as_the_best_preset_is_no_fault(tmp_path):
    """With no biases it gives the same answers at any scale, so its score cannot tell."""
    graph = (
        "(float[1,3,14,20] x) => (float[1,3] logits) { c = Conv(x, k) p = GlobalAveragePool(c) logits = Flatten(p) }"
    )
    source = write(tmp_path / "net.onnx", graph, k=np.eye(3, dtype="f")[[2, 1, 0], :, None, None])
    calibrated(source, tmp_path / "net_int8.onnx", [{"x": 8 + 8 * noise(1, 3, 14, 20, seed=at)} for at in range(8)])
    colour_photos(tmp_path / "photos", each=10)
    expect(with_data(tmp_path, "photos"), "inconclusive", "suit the source about as well", "--preprocessing")
