"""The advice, given to the real quantizers."""

import asyncio
import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import QuantType, quantize_dynamic

import paritop
from configured import expect, noise
from data.support import calibrated, run, with_data
from paritop import frontend
from paritop.advice.output_noise import OutputNoise
from paritop.results import Mend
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


def advice_on(folder, *arguments, converted="net_int8.onnx"):
    done = advise(folder, "net.onnx", converted, "--data=held_out.npy", "--json", *arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


def in_process(folder, write=None, converted="net_int8.onnx", report=lambda step, share: None, data="held_out.npy"):
    settings = paritop.Settings(data=data and folder / data)
    return frontend.advise(folder / "net.onnx", folder / converted, None, settings, report, write and folder / write)


def checked(folder, name):
    return paritop.compare(folder / "net.onnx", folder / name, data=folder / "held_out.npy")


def two_layers(folder):
    """One huge column of `first` gives its result a coarse grid, and `second` ignores that column."""
    first, second = noise(16, 16), noise(16, 16, seed=1)
    first[:, 0], second[0] = 30, 0
    graph = "(float[1,16] x) => (float[1,16] logits) { a = MatMul(x, first) logits = MatMul(a, second) }"
    named(write(folder / "net.onnx", graph, first=first, second=second))
    return (folder / "net.onnx", folder / "net_int8.onnx"), [{"x": x[None]} for x in X]


def test_following_the_advice_takes_a_model_from_fail_to_pass(tmp_path):
    network(tmp_path)
    before = quantize(tmp_path)
    expect(with_data(tmp_path, "held_out.npy"), "fail", "paritop advise")
    advice = advice_on(tmp_path, "--keep=1")
    assert advice["keep_float"] == ["/third/MatMul"] and advice["operators"][-1]["name"] == "/side/MatMul"
    setting = advice["settings"]["ONNX Runtime's quantizer"]
    after = quantize(tmp_path, **eval(f"dict({setting})"))
    curve = [(point["snr_db"], point["verdict"]) for point in advice["curve"][:2]]
    assert curve == [(pytest.approx(before, abs=1), "fail"), (pytest.approx(after, abs=1), "pass")]
    expect(with_data(tmp_path, "held_out.npy"), "pass")


def test_a_calibrated_result_stays_rounded_until_its_reader_is_kept_too(tmp_path):
    paths, samples = two_layers(tmp_path)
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
    mended = advise(tmp_path, *arguments[:3], "--write=mended.tflite")
    assert mended.returncode == 0, mended.stdout + mended.stderr
    assert paritop.compare(tmp_path / "net.keras", tmp_path / "mended.tflite", data=tmp_path / "held_out.npy").passed
    (tmp_path / "mended.tflite").unlink()
    setting = advice["settings"]["TFLite's QuantizationDebugger"]
    debugger = tf.lite.experimental.QuantizationDebugger(
        converter=converter(), debug_dataset=samples, debug_options=eval(setting)
    )
    (tmp_path / "net_int8.tflite").write_bytes(debugger.get_nondebug_quantized_model())
    assert with_data(tmp_path, "held_out.npy").outputs[0].metrics.snr_db > advice["curve"][0]["snr_db"] + 10


def test_nodes_with_no_name_are_pointed_out(tmp_path):
    write(tmp_path / "net.onnx", "(float[1,16] x) => (float[1,16] y) { y = MatMul(x, w) }", w=noise(16, 16))
    quantize(tmp_path)
    assert "node.name or node.output[0]" in advise(tmp_path, "net.onnx", "net_int8.onnx", "--keep=1").stdout


def test_the_written_file_has_the_verdict_and_the_figures_of_its_point(tmp_path):
    network(tmp_path), quantize(tmp_path)
    cell, shares = checked(tmp_path, "net_int8.onnx"), []
    advice = asyncio.run(in_process(tmp_path, "mended.onnx", report=lambda step, share: shares.append(share)))
    mended = checked(tmp_path, "mended.onnx")
    for point, result in ((advice.curve[0], cell), (advice.point, mended)):
        assert (point.verdict, point.message, point.agreement) == (
            result.verdict,
            result.message,
            result.task.agreement,
        )
        assert point.size_bytes == result.converted_bytes
    assert (cell.verdict, mended.verdict, advice.samples) == ("fail", "pass", len(X))
    assert [(each.name, each.mend) for each in advice.operators[:1]] == [("/third/MatMul", Mend.FLOAT)]
    assert advice.weights_snr_db < advice.activations_snr_db - 10
    assert advice.operators[0].weights_snr_db == pytest.approx(advice.weights_snr_db, abs=3)
    assert advice.curve[advice.advised + 1].passes and shares == sorted(shares) and shares[-1] > 0.8


def test_weights_stay_small_where_only_activations_cost(tmp_path):
    paths, samples = two_layers(tmp_path)
    calibrated(*paths, samples, per_channel=True)
    advice = asyncio.run(in_process(tmp_path, "mended.onnx"))
    assert advice.activations_snr_db < advice.weights_snr_db - 10
    assert (advice.point.kept, advice.point.float_weights, advice.point.verdict) == (2, 0, "pass")
    assert not advice.ranges and checked(tmp_path, "mended.onnx").passed


def test_a_range_that_is_far_too_wide_is_fitted_on_some_samples_and_holds_on_new_ones(tmp_path):
    first = np.eye(16, dtype=np.float32)
    graph = "(float[1,16] x) => (float[1,16] logits) { a = MatMul(x, first) b = Exp(a) logits = MatMul(b, second) }"
    named(write(tmp_path / "net.onnx", graph, first=first, second=first))
    rows = np.eye(16, dtype=np.float32)[np.arange(240) % 16] * 0.3 + noise(240, 16) / 20
    np.save(tmp_path / "held_out.npy", rows[:120])
    calibrated(tmp_path / "net.onnx", tmp_path / "net_int8.onnx", [{"x": x[None]} for x in rows])
    model = onnx.load(tmp_path / "net_int8.onnx")
    scale = next(each for each in model.graph.initializer if each.name == "b_scale")
    scale.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(scale) * np.float32(100), "b_scale"))
    onnx.save(model, tmp_path / "net_int8.onnx")
    done = advise(tmp_path, "net.onnx", "net_int8.onnx", "--data=held_out.npy", "--write=mended.onnx")
    said = " ".join(done.stdout.split())
    for words in ("Fit 1 new range:", "Calibrate again", "1 range is far too wide", "fitted on 16 of the 120 samples"):
        assert words in said
    np.save(tmp_path / "held_out.npy", rows[120:])
    assert not checked(tmp_path, "net_int8.onnx").passed and checked(tmp_path, "mended.onnx").passed
    rows *= 0.2
    rows[121, 0] = 0.34  # It is not among those that are fitted on, and needs more than their range.
    np.save(tmp_path / "held_out.npy", rows[120:])
    assert not [each for each in asyncio.run(in_process(tmp_path)).ranges if not each.clips]


def test_the_cells_own_tolerance_decides_and_only_float_may_meet_it(tmp_path):
    network(tmp_path), quantize(tmp_path)
    (tmp_path / "paritop.toml").write_text('tolerance = { rule = "default", db = 100 }')
    done = advise(tmp_path, "net.onnx", "net_int8.onnx", "--data=held_out.npy", "--write=mended.onnx")
    assert done.returncode == 0 and "Nothing short of float passes" in done.stdout
    assert checked(tmp_path, "mended.onnx").precision == "fp32"


def test_a_written_file_that_does_not_pass_is_no_success(tmp_path):
    network(tmp_path), quantize(tmp_path)
    (tmp_path / "paritop.toml").write_text('tolerance = { rule = "default", db = 100 }')
    done = advise(tmp_path, "net.onnx", "net_int8.onnx", "--data=held_out.npy", "--keep=1", "--write=mended.onnx")
    assert done.returncode == 1 and "That is not enough" in done.stdout and (tmp_path / "mended.onnx").exists()


def test_no_mend_helps_a_wrong_operator(tmp_path):
    network(tmp_path), quantize(tmp_path)
    model = onnx.load(tmp_path / "net_int8.onnx")
    next(node for node in model.graph.node if node.output == ["e"]).op_type = "Softsign"
    onnx.save(model, tmp_path / "net_int8.onnx")
    with pytest.raises(paritop.ParitopError, match=r"/d/Tanh.* is wrong, and more precision will not help"):
        asyncio.run(in_process(tmp_path, "mended.onnx"))
    assert not (tmp_path / "mended.onnx").exists()


@pytest.mark.parametrize(
    ("converted", "present", "asked", "words"),
    [
        ("a.onnx", "b.onnx", "b.onnx", "b.onnx exists already"),
        ("a.onnx", "b.onnx.data", "b.onnx", "b.onnx.data exists already"),
        ("a.xml", "b.bin", "b.xml", "b.bin exists already"),
        ("a.onnx", "other", "b.tflite", "ends in .onnx"),
        ("a.onnx", "other", "absent/b.onnx", "absent is not a folder"),
        ("a.pte", "other", "b.pte", "paritop writes no ExecuTorch"),
    ],
)
def test_a_place_that_will_not_do_is_refused_before_any_work(tmp_path, converted, present, asked, words):
    for name in ("net.onnx", converted, present):
        (tmp_path / name).write_text("mine")
    with pytest.raises(paritop.UsageError, match=words):
        asyncio.run(in_process(tmp_path, asked, converted, report=pytest.fail, data=None))
    assert (tmp_path / present).read_text() == "mine"


def test_a_file_that_appears_meanwhile_stays_and_a_stop_leaves_nothing(tmp_path):
    network(tmp_path), quantize(tmp_path)
    before = {*tmp_path.iterdir(), tmp_path / "mended.onnx"}
    with pytest.raises(paritop.UsageError, match="exists already"):
        asyncio.run(
            in_process(tmp_path, "mended.onnx", report=lambda *_: (tmp_path / "mended.onnx").write_text("mine"))
        )
    assert (tmp_path / "mended.onnx").read_text() == "mine"

    async def stop_while_it_writes():
        work = asyncio.create_task(in_process(tmp_path, "other.onnx"))
        while not ((tmp_path / "other.onnx").exists() or work.done()):
            await asyncio.sleep(0)
        work.cancel()
        await work

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(stop_while_it_writes())
    assert set(tmp_path.iterdir()) == before


def test_external_data_goes_along(tmp_path):
    network(tmp_path), quantize(tmp_path)
    options = {"save_as_external_data": True, "location": "weights", "size_threshold": 200}
    onnx.save(onnx.load(tmp_path / "net_int8.onnx"), tmp_path / "net_int8.onnx", **options)
    (tmp_path / "out").mkdir()
    asyncio.run(in_process(tmp_path, "out/mended.onnx"))
    assert checked(tmp_path, "out/mended.onnx").passed


async def test_a_mended_file_has_its_conversions_source_and_rule_and_stale_advice_is_dropped(tmp_path):
    network(tmp_path), quantize(tmp_path)
    (tmp_path / "net.onnx").rename(tmp_path / "teacher.onnx")
    rule = 'source = "teacher.onnx"\nconverted = "net_int8.onnx"\ntolerance = { rule = "task", agreement = 0.9 }'
    (tmp_path / "paritop.toml").write_text(f'data = "held_out.npy"\n[[pair]]\n{rule}')

    async def settled(count):
        async for event in engine.events():
            if isinstance(event, paritop.events.Idle) and len(engine.report().results) == count:
                return engine.report().results

    async with paritop.Engine(tmp_path, paritop.Settings(devices=())) as engine:
        (cell,) = (each.cell for each in await settled(1))
        job = engine.start_advice(cell)
        assert await engine.advise(cell) is await job.result() and engine.start_advice(cell) is job
        assert [(await job.write()).name for _ in range(2)] == ["net_int8_mended.onnx", "net_int8_mended2.onnx"]
        rows = [(each.source, each.verdict, each.outputs[0].tolerance.limit) for each in await settled(3)]
        assert rows == [("teacher.onnx", verdict, 0.9) for verdict in ("fail", "pass", "pass")]
        engine.samples = 60
        await settled(3)
        with pytest.raises(paritop.ParitopError, match="have changed"):
            await job.write()


def test_a_named_file_has_its_conversions_rule_or_a_note_says_that_it_has_not(tmp_path):
    network(tmp_path), quantize(tmp_path)
    rule = 'source = "net.onnx"\nconverted = "net_int8.onnx"\ntolerance = { rule = "default", db = 1 }'
    (tmp_path / "paritop.toml").write_text(f"[[pair]]\n{rule}")
    for name, is_same in (("net_int8_mended.onnx", True), ("other.onnx", False)):
        advice = asyncio.run(in_process(tmp_path, name))
        assert advice.point.verdict == "pass" and checked(tmp_path, name).passed == is_same
        assert ["other settings of paritop.toml" in note for note in advice.notes] == [True] * (not is_same)


def test_zero_stays_zero_in_an_openvino_file_with_zero_points(tmp_path):
    ov = pytest.importorskip("paritop.backends.openvino.startup").ov
    network(tmp_path)
    calibrated(tmp_path / "net.onnx", tmp_path / "qdq.onnx", [{"x": x[None]} for x in X])
    ov.save_model(ov.Core().read_model(tmp_path / "qdq.onnx"), tmp_path / "net.xml", compress_to_fp16=False)
    result = checked(tmp_path, "net.xml")
    assert (result.reason, result.first_divergence) == ("costly", None)
    assert "multiplies" not in paritop.compare(tmp_path / "net.onnx", tmp_path / "net.xml").message


async def test_an_exporters_folder_stands_for_its_model_and_gets_no_second_one(tmp_path):
    ov = pytest.importorskip("paritop.backends.openvino.startup").ov
    network(tmp_path)
    own, mended = tmp_path / "net_int8_openvino_model", tmp_path / "net_int8_mended_openvino_model"
    calibrated(tmp_path / "net.onnx", tmp_path / "qdq.onnx", [{"x": x[None]} for x in X])
    ov.save_model(ov.Core().read_model(tmp_path / "qdq.onnx"), own / "net.xml", compress_to_fp16=False)
    (tmp_path / "qdq.onnx").unlink(), (own / "metadata.yaml").write_text("author: me")
    (tmp_path / "taken").mkdir(), (tmp_path / "taken/metadata.yaml").write_text("author: you")
    for asked, words in ((own / "b.xml", mended.name), ("taken/b.xml", "metadata.yaml differs")):
        with pytest.raises(paritop.UsageError, match=words):
            await in_process(tmp_path, asked, own)
    advice = await in_process(tmp_path, mended, own)
    assert sorted(each.name for each in mended.iterdir()) == ["metadata.yaml", "net.bin", "net.xml"]
    async with paritop.Engine(tmp_path, paritop.Settings(devices=(), data=tmp_path / "held_out.npy")) as engine:
        async for event in engine.events():
            if isinstance(event, paritop.events.Idle):
                break
        rows = {each.converted: each for each in engine.report().results}
        assert rows[f"{mended.name}/net.xml"].verdict == advice.point.verdict
        written = await engine.start_advice(rows[f"{own.name}/net.xml"].cell).write()
    assert written == tmp_path / "net_int8_mended2_openvino_model/net.xml"


def test_scores_count_beside_pixels():
    exact = np.ones((1, 5, 100), np.float32) * np.float32([300, 300, 300, 300, 1])[:, None]
    scale, lost, shifted = OutputNoise([{"y": exact}]), exact.copy(), exact.copy()
    lost[:, 4], shifted[:, :4] = 0, 303
    assert [scale.noise({"y": exact}, {"y": each}, ["y"]) for each in (lost, shifted)] == pytest.approx([0.2, 8e-5])


def test_the_time_left_goes_by_the_pace_so_far():
    now = [0.0]
    countdown = frontend.Countdown(lambda: now[0])
    now[0] = 50
    countdown("finding", 0)
    assert countdown.seconds_left is None
    now[0] = 60
    countdown("ranking", 0.25)
    now[0] = 65
    assert countdown.seconds_left == 25
