"""When layers are inspected, what that does to a verdict, and the findings that blame no single wrong operator."""

import shutil

import numpy as np
import onnx
import onnxruntime
import pytest

import paritop
from paritop import Engine, Pair, Settings, commands
from paritop.events import Finished, Inspected, Pending, Stage
from paritop.targets.inspected_model import InspectedModel
from tiny import BAD, DIGITS, GOOD, Listener, digits_folder, write

RANDOM = np.random.default_rng(0)


@pytest.fixture
def judge(tmp_path):
    def run(source, converted, **constants):
        first = write(tmp_path / "net.onnx", source, **constants)
        return paritop.compare(first, write(tmp_path / "net_b.onnx", converted, **constants))

    return run


def hidden_fault(folder, activation="Sin"):
    """A quantized model with a wrong branch that adds too little to show at the output."""
    head = "(float[1,256] x) => (float[1,256] y) { "
    rounded = "q = QuantizeLinear(x, scale, zero) d = DequantizeLinear(q, scale, zero) "
    body = "branch = {}({}) small = Mul(branch, tenth) y = Add(small, {}) }}"
    constants = {"scale": 0.02, "zero": np.int8(0), "tenth": 0.1}
    write(folder / "net.onnx", head + body.format("Tanh", "x", "x"), **constants)
    write(folder / "net_int8.onnx", head + rounded + body.format(activation, "d", "d"), **constants)
    return folder


async def test_a_cell_says_that_it_awaits_its_operators_and_is_not_green_before(tmp_path):
    async with Engine(hidden_fault(tmp_path), watch=False) as engine:
        listener = Listener(engine)
        waiting = await listener.until(Pending, lambda event: event.stage is Stage.TESTING)
        assert waiting.partial.verdict == "inconclusive" and waiting.partial.outputs[0].metrics.snr_db > 20
        first, second = await listener.until(Finished), (await listener.until(Inspected)).result
        assert first.inspecting and first.result == second
    assert (second.verdict, second.first_divergence.source) == ("fail", "branch")
    assert paritop.check(tmp_path).exit_status == 1


def test_a_fault_in_the_file_fails_on_every_target(tmp_path):
    (hidden_fault(tmp_path) / "paritop.toml").write_text('[[target]]\nname = "one"\nthreads = 1\n')
    host, other = paritop.check(tmp_path).results
    assert (other.target, other.verdict, other.first_divergence) == ("one", "fail", host.first_divergence)


def test_a_passing_float_model_is_not_inspected():
    assert paritop.compare(DIGITS, GOOD).layers == ()


async def test_a_newer_save_ends_the_inspection_of_the_older(tmp_path):
    shutil.copy(BAD, digits_folder(tmp_path) / "net.tflite")
    async with Engine(tmp_path) as engine:
        listener = Listener(engine)
        await listener.until(Pending, lambda event: event.stage is Stage.TESTING)
        shutil.copy(GOOD, tmp_path / "net.tflite")
        await listener.until(Pending)
        start = len(listener.seen)
        (result,) = await listener.round()
        assert not any(isinstance(event, Inspected) for event in listener.seen[start:])
        assert result.passed and engine.report().results == (result,)


def pinned(result):
    return [layer for layer in result.layers if layer.pinned]


async def test_pins_are_compared_on_passing_runs(tmp_path):
    graph = onnx.load(DIGITS).graph
    relu = next(node for node in graph.node if node.op_type == "Relu").output[0]
    (digits_folder(tmp_path) / "paritop.toml").write_text(f'[[pair]]\nsource = "net.onnx"\nlayers = ["{relu}"]\n')
    async with Engine(tmp_path, Settings(layers=["nonsense"])) as engine:
        listener = Listener(engine)
        result = (await listener.until(Inspected)).result
        assert result.passed and result.first_divergence is None
        assert [(layer.source, layer.snr_db > 100) for layer in pinned(result)] == [(relu, True)]
        assert "no layer nonsense" in result.notes[-1]
        engine.pin(Pair("net.onnx", "net.tflite"), ["logits"])
        assert [layer.source for layer in pinned((await listener.until(Inspected)).result)] == [relu, "logits"]


def test_a_result_that_changes_between_runs_is_named(judge):
    head = "(float[1,64] x) => (float[1,64] y) { "
    result = judge(head + "y = Tanh(x) }", head + "r = RandomNormalLike(x) t = Tanh(x) y = Add(t, r) }")
    assert ([finding.kind for finding in result.findings], result.first_divergence) == (["unrepeatable"], None)


def test_overflow_in_float16(judge):
    head = "(float[1,64] x) => (float[1,64] y) { "
    source = head + "big = Mul(x, k) square = Mul(big, big) y = Sqrt(square) }"
    half = "big = Mul(x, k) wide = Mul(big, big) h = Cast<to=10>(wide) square = Cast<to=1>(h) y = Sqrt(square) }"
    result = judge(source, head + half, k=400.0)
    assert (result.first_divergence.source, result.findings[0].kind) == ("square", "overflow")


def test_ties_that_fall_the_other_way_are_not_blamed_and_prove_nothing(judge):
    graph = (
        "(float[40,9] x) => (int64[40] y) {{ r = Round(x) y = ArgMax<axis=1, keepdims=0, select_last_index={}>(r) }}"
    )
    result = judge(graph.format(0), graph.format(1))
    assert (result.verdict, result.first_divergence, result.findings) == ("inconclusive", None, ())
    assert judge(graph.format(0), graph.format(1).replace("ArgMax", "ArgMin")).first_divergence.op == "ArgMax"


def test_one_scale_for_boxes_and_scores(judge):
    head = "(float[1,6,50] x) => (float[1,6,50] y) { s = Sigmoid(x) "
    quantized = "m = Mul(s, gain) q = QuantizeLinear(m, scale, zero) y = DequantizeLinear(q, scale, zero) }"
    gain = np.float32([640] * 4 + [1] * 2).reshape(1, 6, 1)
    result = judge(head + "y = Mul(s, gain) }", head + quantized, gain=gain, scale=2.51, zero=np.uint8(0))
    assert result.findings[0].kind == "shared_scale" and "2 of 6" in result.findings[0].message


def test_weights_that_one_scale_rounds_too_coarsely_are_not_called_other_weights(judge):
    w = np.random.default_rng(0).normal(0, 0.015, (64, 64)).astype(np.float32)
    head = "(float[8,64] x) => (float[8,64] y) { "
    quantized = "r = DequantizeLinear(q, step) y = MatMul(x, r) }"
    result = judge(head + "y = MatMul(x, w) }", head + quantized, w=w, q=np.int8(np.rint(w / 0.012)), step=0.012)
    assert (result.verdict, result.reason, result.first_divergence) == ("inconclusive", "costly", None)
    assert result.findings[0].kind == "cost" and "for each channel" in result.findings[0].fix


def test_dead_channels(judge):
    head = "(float[1,6,50] x) => (float[1,6,50] y) { "
    gain = np.float32([1, 1, 0, 1, 0, 1]).reshape(1, 6, 1)
    result = judge(head + "y = Erf(x) }", head + "e = Erf(x) y = Mul(e, gain) }", gain=gain)
    assert result.findings[0].kind == "dead_channels" and "(2, 4)" in result.findings[0].message


def test_error_that_accumulates_blames_nobody(judge):
    def chain(rounded):
        lines = []
        for step in range(24):
            lines.append(f"m{step} = MatMul({f't{step - 1}' if step else 'x'}, w{step})")
            cast = f"h{step} = Cast<to=16>(m{step}) c{step} = Cast<to=1>(h{step}) " * rounded
            lines.append(f"{cast}t{step} = Sin({'c' if rounded else 'm'}{step})")
        return "(float[8,64] x) => (float[8,64] t23) { " + " ".join(lines) + " }"

    weights = {f"w{step}": RANDOM.normal(0, 0.22, (64, 64)).astype("f") for step in range(24)}
    result = judge(chain(False), chain(True), **weights)
    assert (result.verdict, result.first_divergence) == ("inconclusive", None)
    assert result.findings[0].kind == "accumulates" and "lose most" in result.findings[0].evidence


def test_no_explanation_is_offered_when_none_holds(judge):
    head = "(float[1,64] x) => (float[1,64] y) { t = Tanh(x) "
    result = judge(head + "y = Sin(t) }", head + "y = Cos(t) }")
    assert (result.first_divergence.op, result.findings) == ("Sin", ())


def test_a_wrong_shape_is_traced_to_where_it_starts(judge):
    graph = (
        "(float[1,1,9,9] x) => (float[1,1,h,w] y) {{ t = Tanh(x) p = MaxPool<kernel_shape=[{0},{0}]>(t) y = Relu(p) }}"
    )
    divergence = judge(graph.format(2), graph.format(3)).first_divergence
    assert (divergence.source, divergence.confirmed) == ("p", False)


async def test_extract_writes_a_case_that_runs_and_checks(tmp_path):
    result = await commands.extract(DIGITS, BAD, tmp_path / "case", Settings())
    model = onnx.load(tmp_path / "case/model.onnx")
    onnx.checker.check_model(model)
    assert result.first_divergence.node in [node.name for node in model.graph.node] and len(model.graph.node) <= 3
    data = [
        onnx.numpy_helper.to_array(onnx.load_tensor(tmp_path / f"case/test_data_set_0/{role}_0.pb"))
        for role in ("input", "output")
    ]
    session = onnxruntime.InferenceSession(tmp_path / "case/model.onnx")
    np.testing.assert_allclose(session.run(None, {session.get_inputs()[0].name: data[0]})[0], data[1], 1e-4, 1e-4)
    with pytest.raises(paritop.UsageError, match="exists already"):
        await commands.extract(DIGITS, BAD, tmp_path / "case", Settings())
    with pytest.raises(paritop.ParitopError, match="no operator was found at fault"):
        await commands.extract(DIGITS, GOOD, tmp_path / "none", Settings())


async def test_a_pass_does_not_stand_until_its_layers_are_done(tmp_path):
    (hidden_fault(tmp_path) / "paritop.toml").write_text('[[target]]\nname = "one"\nthreads = 1\n')
    async with Engine(tmp_path) as engine:
        listener = Listener(engine)
        waiting = [await listener.until(Pending, lambda event: event.stage is Stage.TESTING) for _ in range(2)]
        assert engine.report().exit_status == 3
        engine.rerun([each.cell for each in waiting if each.cell.target == "host"])
        await listener.round()
        assert [result.verdict for result in engine.report().results] == ["fail", "fail"]


@pytest.mark.parametrize(("crashes", "verdict"), [(1, "fail"), (2, "error")])
def test_an_inspection_that_crashes_is_tried_once_more_and_leaves_no_pass(tmp_path, monkeypatch, crashes, verdict):
    sketches, left = InspectedModel.sketches, iter(range(crashes, 0, -1))

    async def crash(side, *arguments, **options):
        if next(left, 0):
            side.session.runner._pipe._process.kill()
        return await sketches(side, *arguments, **options)

    monkeypatch.setattr(InspectedModel, "sketches", crash)
    (result,) = paritop.check(hidden_fault(tmp_path)).results
    assert (result.verdict, "layers went unchecked" in result.message) == (verdict, crashes == 2)
