"""TensorFlow's and OpenVINO's formats through the whole engine. Few tests, because each starts TensorFlow."""

import shutil

import numpy as np

from backends import makers
from configured import HOST_ONLY, check, expect, next_result, noise, verdicts
from paritop import Engine
from tiny import Listener, digits_folder, workers, write


def test_every_format_pairs_up_by_itself(tmp_path):
    right, wrong = makers.classifier(), makers.classifier()
    wrong.get_layer("conv").kernel.assign(np.flip(wrong.get_layer("conv").kernel.numpy(), 2))
    makers.keras_file(tmp_path, right)
    for model, name in ((right, "net_right"), (wrong, "net_wrong")):
        saved = makers.exported(tmp_path, model, name)
        makers.frozen_graph(tmp_path, model, f"{name}.pb")
        makers.tflite(tmp_path, saved, f"{name}.tflite")
        makers.openvino_ir(tmp_path, saved, f"{name}.xml")
    assert verdicts(check(tmp_path), "source", "converted") == {
        ("net.keras", name + suffix): verdict
        for name, verdict in (("net_right", "pass"), ("net_wrong", "fail"))
        for suffix in ("", ".pb", ".tflite", ".xml")
    }


async def test_every_signature_is_checked_and_variables_are_followed(tmp_path):
    saved = makers.two_signatures(tmp_path, "net")
    makers.tflite(tmp_path, saved, "net_right.tflite")
    encode = lambda x: {"code": makers._tf().tanh(x @ makers.weights(4, 3))}  # noqa: E731
    variants = {
        "wrong": {"encode": encode, "shift": lambda x: {"up": x + 1, "down": x - 2}},
        "half": {"encode": encode},
    }
    for name, functions in variants.items():
        makers.tflite(tmp_path, makers.saved_functions(tmp_path, f".{name}", **functions), f"net_{name}.tflite")
    graph = "(float[N,4] x) => (float[N,4] up, float[N,4] down) { up = Add(x, one) down = Sub(x, one) }"
    write(tmp_path / "net_shift.onnx", graph, "tf2onnx", one=1.0)
    async with Engine(tmp_path, HOST_ONLY) as engine:
        listener = Listener(engine)
        results = {result.converted: result for result in await listener.round()}
        expect(results["net_right.tflite"], "pass")
        assert len(results["net_right.tflite"].outputs) == 3
        expect(results["net_wrong.tflite"], "fail", "shift: down")
        expect(results["net_half.tflite"], "fail", "shift is missing")
        expect(results["net_shift.onnx"], "pass")
        tf = makers._tf()
        tf.train.Checkpoint(kernel=tf.Variable(-makers.weights(4, 3))).write(str(tmp_path / ".new/variables"))
        shutil.copytree(tmp_path / ".new", saved / "variables", dirs_exist_ok=True)
        while (result := await next_result(listener)).converted != "net_right.tflite" or result.verdict == "error":
            pass
        expect(result, "fail", "encode")


def leaky(folder, name, keep):
    """y = x + state, and then state = keep * y."""

    def build(ops, x):
        state = ops.read_value(ops.constant(np.zeros((1, 4), np.float32)), "state")
        y = ops.add(x, state)
        return [y, ops.assign(ops.multiply(y, np.float32(keep)), "state")]

    makers.built_ir(folder, build, name)


def test_state_is_reset_between_samples_and_carried_over_by_a_probe_or_a_sequence(tmp_path):
    for name, keep in (("net", 1), ("net_right", 1), ("net_leaky", 0.99)):
        leaky(tmp_path, f"{name}.xml", keep)
    assert verdicts(check(tmp_path, "probes = false")) == {"net_leaky.xml": "pass", "net_right.xml": "pass"}
    assert verdicts(check(tmp_path, "probes = true")) == {"net_leaky.xml": "fail", "net_right.xml": "pass"}
    wrong, right = check(tmp_path, "[[pair]]\nsource = 'net.xml'\nsequence = true").results
    expect(right, "pass")
    expect(wrong, "fail")
    drift = wrong.outputs[0].snr_by_sample
    assert drift[0] == np.inf > drift[1] > drift[-1] and any("carried over" in note for note in wrong.notes)


async def test_an_ir_changes_with_its_weights(tmp_path):
    graph = "(float[1,4] x) => (float[1,4] y) { y = MatMul(x, w) }"
    makers.openvino_ir(tmp_path, write(tmp_path / "net.onnx", graph, w=noise(4, 4)))
    async with Engine(tmp_path, HOST_ONLY) as engine:
        listener = Listener(engine)
        expect(await next_result(listener), "pass")
        noise(4, 4, seed=1).tofile(tmp_path / "net.bin")
        expect(await next_result(listener), "fail")


async def test_tensorflow_starts_only_when_needed(tmp_path):
    earlier = set(workers())
    async with Engine(digits_folder(tmp_path), HOST_ONLY) as engine:
        await Listener(engine).round()
        started = set(workers()) - earlier
        assert {worker.cmdline()[-3] for worker in started} == {"onnxruntime", "litert"}
        assert not any("libtensorflow" in each.path for worker in started for each in worker.memory_maps())
