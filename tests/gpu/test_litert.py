"""TFLite files on LiteRT's real GPU accelerator."""

import json
import os
import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import paritop
import paritop.doctor
from backends.tflite_files import Net
from configured import check, noise
from gpu.support import ON_GPUS, TARGETS, by_target
from paritop.backends.litert import gpu_adapter
from paritop.backends.litert.backend import BACKEND
from paritop.backends.litert.gpu_adapter import GpuAdapter
from paritop.core.model import Model
from paritop.core.runtime_options import RuntimeOptions
from paritop.errors import UnavailableError
from paritop.runners.runner import Runner
from paritop.runners.workers import HostWorkers
from paritop.targets.host import HostTarget
from paritop.targets.target import ignore_stage
from tiny import write

SHAPE = (1, 4, 4, 8)
NORM = {"radius": 1, "bias": 1.0, "alpha": 1.0, "beta": 0.5}
WITH_ITSELF = '[[pair]]\nsource = "net.tflite"\nconverted = "net.tflite"\n'
ONNX_NAMES = {"MUL": "Mul", "ADD": "Add", "DIV": "Div", "MINIMUM": "Min", "TANH": "Tanh", "LOGISTIC": "Sigmoid"}


def chain(folder, *steps, **constants):
    """The same element-wise operators as ONNX and as TFLite. A step is "result = TYPE operand operand"."""
    net, nodes = Net(), []
    net.tensor("x", SHAPE)
    for name, value in constants.items():
        net.constant(name, np.broadcast_to(value, SHAPE[-1:]))
    for result, _, kind, *operands in map(str.split, steps):
        net.tensor(result, SHAPE)
        net.op(kind, operands, result, kind.title() if kind in ("MUL", "ADD", "DIV") else "")
        nodes.append(f"[{result}_op] {result} = {ONNX_NAMES[kind]}({', '.join(operands)})")
    net.write(folder)
    sizes = ",".join(map(str, SHAPE))
    arrays = {name: np.full(SHAPE[-1:], value, np.float32) for name, value in constants.items()}
    write(folder / "net.onnx", f"(float[{sizes}] x) => (float[{sizes}] y) {{ {' '.join(nodes)} }}", **arrays)


def scaled(folder, by):
    """tanh(x) goes up by `by` twice, and down again."""
    steps = "t = TANH x", "a = MUL t up", "big = MUL a up", "b = MUL big down", "y = MUL b down"
    chain(folder, *steps, up=by, down=1 / by)


def on_gpus(folder):
    return by_target(check(folder, settings=ON_GPUS))


def verdicts(results):
    return [results[name].verdict for name in TARGETS]


def test_a_tame_file_passes_on_all_three_and_names_its_adapter(tmp_path):
    scaled(tmp_path, 4.0)
    report = check(tmp_path, settings=ON_GPUS)
    results = by_target(report)
    assert verdicts(results) == ["pass"] * 3 and report.exit_status == 0
    assert results["host"].acceleration is None
    for found in (results[name].acceleration for name in TARGETS[1:]):
        assert found.adapter and (found.taken, found.operators, found.fallen_back) == (5, 5, ())
        assert found.is_software == found.adapter.startswith("llvmpipe")
    in_fp32, in_fp16 = (min(results[name].outputs[0].snr_by_sample) for name in TARGETS[1:])
    assert 40 < in_fp16 < 80 < in_fp32


def test_an_overflow_fails_in_fp16_alone_at_its_operator(tmp_path):
    scaled(tmp_path, 512.0)
    results = on_gpus(tmp_path)
    assert verdicts(results) == ["pass", "pass", "fail"]
    failed = results["host/gpu-fp16"]
    (finding,) = failed.findings
    assert (failed.first_divergence.node, failed.first_divergence.converted) == ("big_op", "big")
    assert finding.kind == "overflow" and finding.message.startswith("big ") and "fp32" in finding.fix
    peak = float(finding.evidence.split("reaches ")[1].split()[0].replace(",", ""))
    assert 65504 < peak <= 512**2


def test_a_convolution_that_overflows_is_named_through_the_real_converter(tmp_path):
    from paritop.backends.tensorflow.startup import tf

    kernels = [noise(3, 3, 8, 8, seed=at) * gain for at, gain in enumerate((100, 200, 1e-4))]

    def run(x):
        for at, kernel in enumerate(kernels):
            x = tf.nn.relu(tf.nn.conv2d(x, kernel, 1, "SAME", name=f"conv{at}"))
        return {"y": x}

    module = tf.Module()
    module.run = tf.function(run, input_signature=[tf.TensorSpec(SHAPE)], autograph=False)
    tf.saved_model.save(module, saved := str(tmp_path / "saved"))
    (folder := tmp_path / "models").mkdir()
    (folder / "net.tflite").write_bytes(tf.lite.TFLiteConverter.from_saved_model(saved).convert())
    results = by_target(check(folder, WITH_ITSELF, ON_GPUS))
    failed = results["host/gpu-fp16"]
    assert verdicts(results)[1:] == ["pass", "fail"] and failed.findings[0].kind == "overflow"
    assert failed.first_divergence.op == "CONV_2D" and "conv1" in failed.first_divergence.converted


def test_an_overflow_that_a_division_hides_is_found(tmp_path):
    steps = "t = TANH x", "a = MUL t up", "big = MUL a a", "sum = ADD big top", "y = DIV top sum"
    chain(tmp_path, *steps, up=512.0, top=16384.0)
    results = on_gpus(tmp_path)
    assert verdicts(results) == ["pass", "pass", "fail"]
    failed = results["host/gpu-fp16"]
    assert failed.reason is None and "The file is right" in failed.message
    assert (failed.first_divergence.converted, failed.findings[0].kind) == ("big", "overflow")


def test_an_overflow_that_spoils_only_a_small_channel_is_found(tmp_path):
    """As with a detector's scores beside its boxes, the output as a whole still agrees to over 60 dB."""
    steps = "t = TANH x", "a = MUL t up", "big = MUL a a", "sum = ADD big top", "q = DIV top sum", "y = ADD q offset"
    chain(tmp_path, *steps, up=[1.0] * 7 + [512.0], top=16384.0, offset=[600.0] * 7 + [0.5])
    there = on_gpus(tmp_path)["host/gpu-fp16"]
    assert min(there.outputs[0].snr_by_sample) > 60
    assert (there.verdict, there.first_divergence.converted, there.findings[0].kind) == ("fail", "big", "overflow")


def test_an_overflow_is_not_put_on_an_operator_that_the_converter_merged_away(tmp_path):
    from paritop.backends.tensorflow.startup import tf

    def run(x):
        kernel = tf.constant(noise(8, 8) * 200)
        twin = x @ kernel
        squares = tf.math.squared_difference(twin, tf.reduce_mean(twin, -1, keepdims=True))
        return {"a": tf.tanh(x @ kernel / 1000), "b": tf.sqrt(squares) / 1000}

    module = tf.Module()
    module.run = tf.function(run, input_signature=[tf.TensorSpec((1, 4, 8))], autograph=False)
    tf.saved_model.save(module, saved := str(tmp_path / "net"))
    (tmp_path / "net.tflite").write_bytes(tf.lite.TFLiteConverter.from_saved_model(saved).convert())
    assert on_gpus(tmp_path)["host/gpu-fp16"].first_divergence.op == "SquaredDifference"


def test_an_overflow_that_harms_no_output_is_no_fault(tmp_path):
    steps = "t = TANH x", "a = MUL t up", "big = MUL a a", "cut = MINIMUM big one", "y = ADD cut t"
    chain(tmp_path, *steps, up=512.0, one=1.0)
    settings = paritop.Settings(devices=(), accelerators=("gpu-fp16",), layers=("t",))  # Every operator is tested.
    there = by_target(check(tmp_path, settings=settings))["host/gpu-fp16"]
    assert (there.verdict, there.first_divergence) == ("pass", None) and there.layers


def test_a_constant_that_fp16_cannot_hold_is_named(tmp_path):
    chain(tmp_path, "t = TANH x", "a = MUL t tiny", "b = MUL a huge", "y = ADD b t", tiny=2.0**-10, huge=2.0**17)
    results = on_gpus(tmp_path)
    failed = results["host/gpu-fp16"]
    assert verdicts(results) == ["pass", "pass", "fail"] and failed.first_divergence.node == "b_op"
    assert failed.findings[0].message.startswith("huge overflows") and "131,072" in failed.findings[0].evidence


def test_very_large_inputs_do_not_condemn_a_tame_file(tmp_path):
    chain(tmp_path, "a = MUL x x", "b = MUL a x", "y = MUL b small", small=0.125)
    assert verdicts(on_gpus(tmp_path)) == ["pass"] * 3


def test_the_rounding_of_a_deep_file_is_a_cost(tmp_path):
    steps = ["t0 = TANH x"]
    for at in range(4):  # Each time, fp16 loses what the shift leaves no room for.
        steps += f"up{at} = ADD t{at} shift", f"back{at} = ADD up{at} unshift", f"t{at + 1} = MUL back{at} gain"
    chain(tmp_path, *steps, "y = TANH t4", shift=16.0, unshift=-16.0, gain=1.1)
    there = on_gpus(tmp_path)["host/gpu-fp16"]
    assert min(there.outputs[0].snr_by_sample) < 40
    assert there.verdict != "fail" and there.first_divergence is None


def padded(folder, reader):
    """The GPU folds the PAD into the operator behind it."""
    net = Net()
    for name, side in (("x", 4), ("t", 4), ("padded", 6), ("read", 4), ("y", 4)):
        net.tensor(name, (1, side, side, 8))
    net.constant("pads", [[0, 0], [1, 1], [1, 1], [0, 0]], "int32")
    net.constant("kernel", noise(8, 3, 3, 8) / 4)
    net.constant("bias", noise(8))
    net.op("TANH", ["x"], "t")
    net.op("PAD", ["t", "pads"], "padded")
    window = {"padding": schema.Padding.VALID, "strideH": 1, "strideW": 1}
    if reader == "CONV_2D":
        net.op(reader, ["padded", "kernel", "bias"], "read", "Conv2D", **window)
    else:
        net.op(reader, ["padded"], "read", "Pool2D", filterHeight=3, filterWidth=3, **window)
    net.op("TANH", ["read"], "y")
    net.write(folder)
    return by_target(check(folder, WITH_ITSELF, replace(ON_GPUS, layers=("t",))))  # Every operator is tested.


def test_a_tensor_that_the_gpu_fuses_away_is_no_fault(tmp_path):
    results = padded(tmp_path, "CONV_2D")
    assert verdicts(results)[1:] == ["pass", "pass"] and results["host/gpu"].layers


def test_a_wrong_fusion_is_named(tmp_path):
    """LiteRT 2.4.1 leaves the zeros of a PAD out of the average behind it."""
    results, x = padded(tmp_path, "AVERAGE_POOL_2D"), {"x": np.ones(SHAPE, np.float32)}
    runs = (BACKEND.load(tmp_path / "net.tflite", RuntimeOptions(gpu=gpu)).run("", x, ["y"]) for gpu in ("", "fp32"))
    if np.allclose(*runs, atol=1e-3):
        pytest.skip("this LiteRT has mended it")
    for there in (results[name] for name in TARGETS[1:]):
        assert (there.verdict, there.first_divergence.op) == ("fail", "AVERAGE_POOL_2D")
        assert there.findings[0].kind == "kernel" and "PAD and AVERAGE_POOL_2D" in there.findings[0].evidence


def test_a_wrong_kernel_among_int16_tensors_is_named(tmp_path):
    """LiteRT 2.5.1 gives the GPU an int16 ADD, which adds the integers whatever their scales are.

    It is a tenth off here, which an integer kernel's allowance and the outputs' 18 dB would both let through.
    """
    net = Net()
    net.tensor("x", SHAPE)
    net.tensor("y", SHAPE)
    for name, scale in (("a", 2.0**-10 / 1.2), ("b", 2.0**-10), ("sum", 2.0**-10)):
        net.tensor(name, SHAPE, "int16", scale=scale)
    net.op("QUANTIZE", ["x"], "a")
    net.op("QUANTIZE", ["x"], "b")
    net.op("ADD", ["a", "b"], "sum", "Add", potScaleInt16=False)
    net.op("DEQUANTIZE", ["sum"], "y")
    net.write(tmp_path)
    write(tmp_path / "net.onnx", "(float[1,4,4,8] x) => (float[1,4,4,8] y) { y = Add(x, x) }")
    results = on_gpus(tmp_path)
    if (there := results["host/gpu"]).verdict == "skipped" or there.outputs[0].metrics.snr_db > 40:
        pytest.skip("this LiteRT has mended it")
    assert verdicts(results) == ["pass", "fail", "fail"]
    assert (there.first_divergence.op, there.findings[0].kind) == ("Add", "kernel")


def test_a_file_that_computes_its_sizes_is_skipped_with_that_reason(tmp_path):
    from paritop.backends.tensorflow.startup import tf

    flatten = tf.function(lambda x: tf.tanh(tf.reshape(x, [tf.shape(x)[0], 4, -1])), autograph=False)
    traced = flatten.get_concrete_function(tf.TensorSpec([None, None, 8]))
    (tmp_path / "net.tflite").write_bytes(tf.lite.TFLiteConverter.from_concrete_functions([traced], flatten).convert())
    with pytest.raises(UnavailableError, match="Convert it with fixed input sizes"):
        BACKEND.load(tmp_path / "net.tflite", RuntimeOptions(gpu="fp32"))


def test_a_crash_in_the_driver_costs_one_cell(tmp_path, monkeypatch):
    usual = Runner.run

    async def crashing(self, *arguments):
        if '"gpu": "fp16"' in self.held:
            self._pipe._process.send_signal(signal.SIGSEGV)
        return await usual(self, *arguments)

    monkeypatch.setattr(Runner, "run", crashing)
    scaled(tmp_path, 4.0)
    results = on_gpus(tmp_path)
    assert verdicts(results) == ["pass", "pass", "error"] and "GPU kernels" in results["host/gpu-fp16"].message


async def test_compiling_is_neither_latency_nor_a_timeout(tmp_path):
    scaled(tmp_path, 4.0)
    path, workers = tmp_path / "net.tflite", HostWorkers()
    model = Model(name=path.name, path=path, format="tflite", digest="net", size=0, info=BACKEND.describe(path))
    signature, inputs = model.info.signatures[0], {"x": noise(*SHAPE)}
    try:
        async with HostTarget(workers, options=RuntimeOptions(gpu="fp32")).open(model, 1e-9, ignore_stage) as session:
            await session.run(signature, inputs)
            assert session.latency_ms is None
            await replace(session, timeout=60).run(signature, inputs)
            assert session.latency_ms > 0
    finally:
        await workers.close()


def test_operators_that_fall_back_are_named(tmp_path):
    net = Net()
    for name in ("x", "t", "y"):
        net.tensor(name, SHAPE)
    net.op("TANH", ["x"], "t")
    net.op("LOCAL_RESPONSE_NORMALIZATION", ["t"], "y", "LocalResponseNormalization", **NORM)
    net.write(tmp_path)
    there = by_target(check(tmp_path, WITH_ITSELF, ON_GPUS))["host/gpu"]
    found = there.acceleration
    assert (there.verdict, found.taken, found.operators, found.fallen_back) == (
        "pass",
        1,
        2,
        ("LOCAL_RESPONSE_NORMALIZATION",),
    )


def test_a_gpu_that_takes_nothing_is_skipped_and_leaves_the_folder_unproven(tmp_path):
    net = Net()
    net.tensor("x", SHAPE)
    net.tensor("y", SHAPE)
    net.op("LOCAL_RESPONSE_NORMALIZATION", ["x"], "y", "LocalResponseNormalization", **NORM)
    net.write(tmp_path)
    report = check(tmp_path, WITH_ITSELF, ON_GPUS)
    there = by_target(report)["host/gpu"]
    assert (
        there.verdict == "skipped" and "took none" in there.message and "LOCAL_RESPONSE_NORMALIZATION" in there.message
    )
    assert report.exit_status == 3


def test_a_format_without_gpu_kernels_is_skipped_and_is_no_gap(tmp_path):
    openvino = pytest.importorskip("openvino")
    scaled(tmp_path, 4.0)
    openvino.save_model(openvino.Core().read_model(tmp_path / "net.onnx"), tmp_path / "net.xml", False)
    report = check(tmp_path, settings=ON_GPUS)
    skipped = [each for each in report.results if each.verdict == "skipped"]
    assert {(each.converted, each.reason) for each in skipped} == {("net.xml", "other_format")}
    assert len(skipped) == 2 and report.exit_status == 0


def test_paritop_toml_adds_the_targets_too(tmp_path):
    scaled(tmp_path, 4.0)
    report = check(tmp_path, '[devices]\naccelerators = ["gpu-fp16", "nnapi"]\n')
    assert set(by_target(report)) == {"host", "host/gpu-fp16"}


def command(*words, **environment):
    done = subprocess.run(
        [sys.executable, "-m", "paritop_tui", *map(str, words), "--json", "--no-devices"],
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    return done.returncode, json.loads(done.stdout)


def test_with_no_adapter_the_cell_is_skipped(tmp_path):
    scaled(tmp_path, 4.0)
    files, no_driver = (tmp_path / "net.onnx", tmp_path / "net.tflite"), str(tmp_path / "none.json")
    status, report = command("check", *files, "--accelerator", "gpu", VK_ICD_FILENAMES=no_driver)
    host, there = report["results"]
    assert (status, host["verdict"], there["target"], there["verdict"]) == (3, "pass", "host/gpu", "skipped")
    assert "paritop doctor" in there["message"]


async def test_the_doctor_computes_on_the_gpu_or_gives_the_command(tmp_path, monkeypatch):
    monkeypatch.setattr("paritop.doctor.runtimes", dict)  # The others take long to start.

    async def checkups():
        return [each for each in await paritop.doctor.examine(devices=False) if each.name in TARGETS]

    assert [each.health for each in await checkups()] == ["ok", "ok"]
    monkeypatch.setenv("VK_ICD_FILENAMES", str(tmp_path / "none.json"))
    assert [(each.health, "mesa-lavapipe" in each.command) for each in await checkups()] == [("absent", True)] * 2


def test_an_adapter_that_computes_fp16_in_fp32_is_refused(monkeypatch):
    usual = GpuAdapter.compile
    monkeypatch.setattr(GpuAdapter, "compile", lambda self, model, _, with_cpu: usual(self, model, False, with_cpu))
    with pytest.raises(UnavailableError, match="does not compute in fp16"):
        gpu_adapter.working_adapter.__wrapped__(True)


def test_each_signature_gets_its_own_inputs_at_any_size(tmp_path):
    net, definitions = Net(), []
    for at, kind in enumerate(("SUB", "ADD")):
        if at:
            net.subgraph()
        for name in ("x1", "x2", "y"):
            net.tensor(name, (1, 8)).shapeSignature = [-1, 8]
        net.op(kind, ["x1", "x2"], "y", kind.title())
        ports = [schema.TensorMapT() for _ in range(3)]
        for port, (alias, index) in zip(ports, [("a", 1), ("b", 0), ("out", 2)], strict=True):
            port.name, port.tensorIndex = alias, index
        definitions.append(definition := schema.SignatureDefT())
        vars(definition).update(signatureKey=kind, subgraphIndex=at, inputs=ports[:2], outputs=ports[2:])
    net.model.signatureDefs = definitions[::-1]
    loaded = BACKEND.load(net.write(tmp_path), RuntimeOptions(gpu="fp32"))
    for rows in (1, 3, 1):
        x1, x2 = noise(rows, 8), noise(rows, 8, seed=1)
        for kind, expected in (("SUB", x1 - x2), ("ADD", x1 + x2)):
            np.testing.assert_allclose(loaded.run(kind, {"x1": x1, "x2": x2}, ["y"])[0], expected, atol=1e-6)


def test_a_state_is_carried_from_run_to_run_until_the_model_is_loaded_again(tmp_path):
    from paritop.backends.tensorflow.startup import tf

    module = tf.Module()
    module.total = tf.Variable(np.zeros((1, 8), np.float32))
    step = tf.function(lambda x: module.total.assign_add(tf.tanh(x)) * 2, autograph=False)
    traced = step.get_concrete_function(tf.TensorSpec([1, 8]))
    (path := tmp_path / "net.tflite").write_bytes(
        tf.lite.TFLiteConverter.from_concrete_functions([traced], module).convert()
    )
    (signature,), x = BACKEND.describe(path).signatures, noise(1, 8)
    for _ in range(2):
        loaded = BACKEND.load(path, RuntimeOptions(gpu="fp32"))
        for count in (1, 2):
            (y,) = loaded.run(signature.name, {signature.inputs[0].name: x}, [signature.outputs[0].name])
            np.testing.assert_allclose(y, 2 * count * np.tanh(x), atol=1e-4)


def test_int8_inputs_and_outputs(tmp_path):
    net = Net()
    net.tensor("x", SHAPE, "int8", scale=1 / 32)
    net.tensor("y", SHAPE, "int8", scale=1 / 128)
    net.op("TANH", ["x"], "y")
    x = np.arange(-64, 64, dtype=np.int8).reshape(SHAPE)
    (y,) = BACKEND.load(net.write(tmp_path), RuntimeOptions(gpu="fp16")).run("", {"x": x}, ["y"])
    assert y.dtype == np.int8 and np.abs(y - 128 * np.tanh(x.astype(float) / 32)).max() <= 1
