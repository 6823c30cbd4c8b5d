"""The advice, given to the real quantizers."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import QuantType, quantize_dynamic

from configured import expect, noise
from data.support import calibrated, run, with_data
from tiny import unary, write

X = noise(120, 16, seed=9)


def network(folder):
    """`side` has the largest error of its own, and hardly reaches the output. `third` costs most there."""
    kernels = {name: noise(16, 16, seed=at) / 2 for at, name in enumerate(("first", "side", "third", "last"))}
    kernels["side"][0, 0], kernels["third"][:, 0], kernels["last"][0] = 400, 40, 0
    graph = """(float[1,16] x) => (float[1,16] logits) {
        a = MatMul(x, first) b = Tanh(a) s = MatMul(x, side) t = Tanh(s) u = Mul(t, small) c = Add(b, u)
        d = MatMul(c, third) e = Tanh(d) logits = MatMul(e, last)
    }"""
    named(write(folder / "net.onnx", graph, small=0.001, **kernels))


def named(path):
    """Name each node after its last input, and save the data beside the model."""
    model = onnx.load(path)
    for node in model.graph.node:
        node.name = f"/{node.input[-1]}/{node.op_type}"
    onnx.save(model, path)
    np.save(path.with_name("held_out.npy"), X)


def quantize(folder, **options):
    quantize_dynamic(folder / "net.onnx", folder / "net_int8.onnx", weight_type=QuantType.QUInt8, **options)
    return snr_db(folder)


def snr_db(folder):
    expected, actual = (np.array([run(folder / n, x=x[None]) for x in X]) for n in ("net.onnx", "net_int8.onnx"))
    return 10 * np.log10((expected**2).sum() / ((expected - actual) ** 2).sum())


def advise(folder, *arguments):
    command = [sys.executable, "-m", "paritop_tui", "advise", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_following_the_advice_takes_a_model_from_fail_to_pass(tmp_path):
    network(tmp_path)
    before = quantize(tmp_path)
    expect(with_data(tmp_path, "held_out.npy"), "fail", "paritop advise")
    advice = json.loads(advise(tmp_path, "net.onnx", "net_int8.onnx", "--data=held_out.npy", "--json").stdout)
    assert advice["keep_float"] == ["/third/MatMul"] and advice["operators"][-1]["name"] == "/side/MatMul"
    setting = advice["settings"]["ONNX Runtime's quantizer"]
    after = quantize(tmp_path, **eval(f"dict({setting})"))
    curve = [(point["snr_db"], point["verdict"]) for point in advice["curve"][:2]]
    assert curve == [(pytest.approx(before, abs=1), "fail"), (pytest.approx(after, abs=1), "pass")]
    expect(with_data(tmp_path, "held_out.npy"), "pass")


def test_a_calibrated_result_stays_rounded_until_its_reader_is_kept_too(tmp_path):
    """One huge column of `first` gives its result a coarse grid, and `second` ignores that column."""
    first, second = noise(16, 16), noise(16, 16, seed=1)
    first[:, 0], second[0] = 30, 0
    graph = "(float[1,16] x) => (float[1,16] logits) { a = MatMul(x, first) logits = MatMul(a, second) }"
    named(write(tmp_path / "net.onnx", graph, first=first, second=second))
    paths, samples = (tmp_path / "net.onnx", tmp_path / "net_int8.onnx"), [{"x": x[None]} for x in X]
    calibrated(*paths, samples, per_channel=True)
    advice = json.loads(
        advise(tmp_path, "net.onnx", "net_int8.onnx", "--data=held_out.npy", "--keep=2", "--json").stdout
    )
    assert advice["keep_float"] == ["/first/MatMul", "/second/MatMul"] and advice["curve"][2]["passes"]
    calibrated(*paths, samples, per_channel=True, nodes_to_exclude=advice["keep_float"][:1])
    assert snr_db(tmp_path) == pytest.approx(advice["curve"][1]["snr_db"], abs=1)


def test_the_advice_sees_a_rare_class_that_the_check_fails(tmp_path):
    """The fourth class has four of 400 samples, and its weight is rounded to nothing."""
    kernel, rows = np.diag(np.float32([1, 1, 1, 0.001])), np.eye(4, dtype=np.float32)[np.arange(400) % 3]
    rows[1:5, 3] = 3000
    graph = "(float[1,4] x) => (float[1,4] logits) { logits = MatMul(x, kernel) }"
    named(write(tmp_path / "net.onnx", graph, kernel=kernel)), np.save(tmp_path / "rare.npy", rows)
    quantize_dynamic(tmp_path / "net.onnx", tmp_path / "net_int8.onnx", weight_type=QuantType.QUInt8)
    advice = json.loads(advise(tmp_path, "net.onnx", "net_int8.onnx", "--data=rare.npy", "--json").stdout)
    assert [(each["agreement"], each["verdict"]) for each in advice["curve"]] == [(0.99, "fail"), (1, "pass")]
    assert advice["keep_float"] == ["/kernel/MatMul"]


def test_it_prints_the_curve_and_the_settings(tmp_path):
    network(tmp_path), quantize(tmp_path)
    printed = advise(tmp_path, "net.onnx", "net_int8.onnx", "--keep=2").stdout
    for words in ("Keep 2 operators", "give it --data", "Gain against size", "nodes_to_exclude=[", "nncf.IgnoredScope"):
        assert words in printed


def test_a_float_conversion_gets_no_advice(tmp_path):
    unary(tmp_path / "a.onnx"), unary(tmp_path / "b.onnx")
    refused = advise(tmp_path, "a.onnx", "b.onnx")
    assert refused.returncode == 3 and "can be seen to round" in refused.stderr


def test_tflites_quantizer_takes_the_names(tmp_path):
    from paritop.backends.tensorflow.keras.model import keras
    from paritop.backends.tensorflow.startup import tf

    keras.utils.set_random_seed(0)
    layers = [keras.layers.Dense(16, "relu" * (at < 2) or None, name=f"dense{at}") for at in range(3)]
    model = keras.Sequential([keras.Input((16,), name="x"), *layers])
    first, wide = layers[0].get_weights(), layers[1].get_weights()
    first[0][:, 0], wide[0][0, :] = 0, 60  # A dead unit with huge weights coarsens those of dense1.
    layers[0].set_weights(first), layers[1].set_weights(wide)
    model.save(tmp_path / "net.keras"), np.save(tmp_path / "held_out.npy", X)

    def samples():
        return ([x[None]] for x in X)

    def converter():
        made = tf.lite.TFLiteConverter.from_keras_model(model)
        made.optimizations, made.representative_dataset = [tf.lite.Optimize.DEFAULT], samples
        return made

    (tmp_path / "net_int8.tflite").write_bytes(converter().convert())
    arguments = "net.keras", "net_int8.tflite", "--data=held_out.npy", "--keep=1", "--json"
    advice = json.loads(advise(tmp_path, *arguments).stdout)
    assert advice["keep_float"] == ["dense1"]
    setting, _ = advice["settings"].values()
    debugger = tf.lite.experimental.QuantizationDebugger(
        converter=converter(), debug_dataset=samples, debug_options=eval(setting)
    )
    (tmp_path / "net_int8.tflite").write_bytes(debugger.get_nondebug_quantized_model())
    assert with_data(tmp_path, "held_out.npy").outputs[0].metrics.snr_db > advice["curve"][0]["snr_db"] + 10


def test_nodes_with_no_name_are_pointed_out(tmp_path):
    write(tmp_path / "net.onnx", "(float[1,16] x) => (float[1,16] y) { y = MatMul(x, w) }", w=noise(16, 16))
    quantize(tmp_path)
    assert "node.name or node.output[0]" in advise(tmp_path, "net.onnx", "net_int8.onnx", "--keep=1").stdout
