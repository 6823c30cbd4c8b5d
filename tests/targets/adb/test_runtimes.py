"""What the real runtimes compute on a device, for tensors that are awkward to carry."""

import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema
from numpy.testing import assert_allclose, assert_array_equal

from paritop import Engine
from paritop.errors import ModelError, RunnerLostError, UnavailableError
from paritop.events import Idle
from targets.adb.models import adder, as_model, endless, onnx_model, rewrite, subtractor, tflite_model, two_signatures
from targets.adb.support import run_on
from tiny import SAMPLES, Listener


@pytest.fixture(params=["target", "phone_target"])
def anywhere(request, lab):
    """A board and a phone, on which LiteRT has different C interfaces."""
    return request.getfixturevalue(request.param)


def floats(*shape):
    return np.arange(1, 1 + np.prod(shape), dtype=np.float32).reshape(shape)


def assert_outputs(outputs, *expected):
    for actual, wanted in zip(outputs.values(), expected, strict=True):
        assert_array_equal(actual, wanted, strict=True)


async def test_onnx_carries_every_kind_of_tensor(target, tmp_path):
    model = onnx_model(
        tmp_path / "m.onnx",
        """(float16[n] half, int8[2] small, int64 scalar, bool[n] mask, float[m, 2] empty)
        => (float16[n] a, int8[2] b, int64 c, int64[1, k] d, float[m, 2] e) {
            a = Identity(half) b = Neg(small) c = Add(scalar, scalar) d = NonZero(mask) e = Relu(empty)
        }""",
    )
    half, empty = np.float16([0.5, -2, 7]), np.zeros((0, 2), np.float32)
    inputs = {"half": half, "small": np.int8([1, -5]), "scalar": np.array(2**40), "mask": half > 0, "empty": empty}
    outputs = await run_on(target, model, inputs)
    assert_outputs(outputs, half, np.int8([-1, 5]), np.array(2**41), np.int64([[0, 2]]), empty)


async def test_a_tensor_of_many_packets_arrives_whole(target, tmp_path):
    x = np.random.default_rng(0).random(2_000_001, np.float32)
    assert_outputs(await run_on(target, adder(tmp_path / "m.onnx"), {"x": x}), x + 1)


@pytest.mark.parametrize("signature", ["", "serve"])
async def test_tflite_goes_by_the_subgraph_order_and_follows_the_batch_size(anywhere, tmp_path, signature):
    model = subtractor(tmp_path / "m.tflite", signature)
    for batch in (1, 50, 50, 2):
        a, b = floats(batch, 3) * 5, floats(batch, 3)
        assert_outputs(await run_on(anywhere, model, {"a": a, "b": b}), a - b, a + b)


async def test_tflite_carries_every_kind_of_tensor(anywhere, tmp_path):
    tensors = {"x": ("float32", (2,)), "scalar": ("int64", ()), "twice": ("int64", ()), "empty": ("float32", (0, 2))}
    tensors |= {"negated": ("float32", (0, 2))}
    tensors |= {name: (name, (2,)) for name in ("float16", "int8", "bool")}
    operators = [("CAST", ["x"], [name]) for name in ("float16", "int8", "bool")]
    operators += [("ADD", ["scalar", "scalar"], ["twice"]), ("NEG", ["empty"], ["negated"])]
    outputs = ["float16", "int8", "bool", "twice", "negated"]
    model = tflite_model(tmp_path / "m.tflite", tensors, operators, ["x", "scalar", "empty"], outputs)
    x, empty = np.float32([0, -3]), np.zeros((0, 2), np.float32)
    outputs = await run_on(anywhere, model, {"x": x, "scalar": np.array(2**40), "empty": empty})
    assert_outputs(outputs, x.astype(np.float16), x.astype(np.int8), x != 0, np.array(2**41), empty)


@pytest.mark.parametrize("signature", ["", "serve"])
async def test_tflite_outputs_may_repeat_or_be_an_input_or_a_constant(anywhere, tmp_path, signature):
    tensors = {"x": ("float32", (3,)), "y": ("float32", (3,)), "c": floats(2)}
    outputs = ["y", "x", "y", "c"]
    model = tflite_model(tmp_path / "m.tflite", tensors, [("NEG", ["x"], ["y"])], ["x"], outputs, signature)
    for x in (floats(3), floats(3) * 2):
        assert_outputs(await run_on(anywhere, model, {"x": x}), -x, x, -x, floats(2))


async def test_tflite_output_that_is_sized_during_the_run(anywhere, tmp_path):
    tensors = {"size": ("int32", (1,)), "one": np.array(1, np.float32)}
    tensors |= dict.fromkeys(("filled", "y"), ("float32", (-1,)))
    operators = [("FILL", ["size", "one"], ["filled"]), ("ADD", ["filled", "filled"], ["y"])]
    model = tflite_model(tmp_path / "m.tflite", tensors, operators, ["size"], ["y"])
    for size in (100_000, 3, 200_000):
        assert_outputs(await run_on(anywhere, model, {"size": np.int32([size])}), np.full(size, 2, np.float32))


@pytest.mark.parametrize("late", [False, True])
async def test_tflite_output_out_of_reach_is_skipped_and_never_stale_bytes(target, tmp_path, late):
    tensors = {"size": ("int32", (1,)), "one": np.array(1, np.int32), "filled": ("int32", (-1,)), "y": ("int32", (-1,))}
    operators = [("FILL", ["size", "one"], ["filled"]), ("FILL", ["filled", "one"], ["y"])]
    model = tflite_model(tmp_path / "m.tflite", tensors, operators[: 1 + late], ["size"], ["y" if late else "filled"])
    for _ in range(2):
        with pytest.raises(UnavailableError, match="size depends on the data"):
            await run_on(target, model, {"size": np.int32([1])})


async def test_tflite_output_that_the_last_operator_sizes_is_within_a_phones_reach(phone_target, tmp_path):
    tensors = {"size": ("int32", (1,)), "one": np.array(1, np.int32), "y": ("int32", (-1,))}
    model = tflite_model(tmp_path / "m.tflite", tensors, [("FILL", ["size", "one"], ["y"])], ["size"], ["y"])
    for size in (5, 0, 70_000):
        assert_outputs(await run_on(phone_target, model, {"size": np.int32([size])}), np.ones(size, np.int32))


async def test_tflite_runs_each_signature_in_the_order_of_its_subgraph(anywhere, tmp_path):
    model = two_signatures(tmp_path / "m.tflite")
    for batch in (1, 4):
        a, b = floats(batch, 3) * 5, floats(batch, 3)
        assert_outputs(await run_on(anywhere, model, {"a": a, "b": b}, signature=1), a - b, a + b)
        assert_outputs(await run_on(anywhere, model, {"x": a}), a.astype(np.int32))


async def test_the_time_of_an_inference_is_the_runners_own(device, phone, target, phone_target, tmp_path):
    model, timings = endless(tmp_path / "loop.onnx"), []
    async with target.open(model, 60, print) as session:
        for turns in (1, 1, 50_000):
            await session.run(model.info.signatures[0], {"turns": np.array(turns), "x": floats(1)})
            timings.append(session.latency_ms)
    assert 0 < min(timings[:2]) < timings[2]
    model = subtractor(tmp_path / "m.tflite")
    for place in (target, phone_target):
        async with place.open(model, 60, print) as session:
            await session.run(model.info.signatures[0], dict.fromkeys("ab", floats(1, 3)))
            assert session.latency_ms > 0


async def test_a_model_that_is_too_new_for_the_devices_runtime_says_so(device, phone, target, phone_target, tmp_path):
    path = subtractor(tmp_path / "m.tflite").path
    rewrite(path, lambda model: setattr(model.operatorCodes[0], "version", 99))
    with pytest.raises(UnavailableError, match=r"newer litert than the device's 2\.16\.1, for version 99 of SUB"):
        await run_on(phone_target, as_model(path, "ab", "pq"), {})
    newer = onnx.load(path := adder(tmp_path / "m.onnx").path)
    newer.ir_version = 99
    onnx.save(newer, path)
    with pytest.raises(UnavailableError, match=r"m\.onnx needs a newer onnxruntime .* for IR version 99"):
        await run_on(target, as_model(path, "x", "y"), {})


async def test_an_all_float16_file_needs_a_newer_runtime_than_the_phones(phone, tmp_path):
    source, halves = (SAMPLES / "digits" / name for name in ("digits.onnx", "saved_model/digits_float16.tflite"))
    async with Engine.for_pair(source, halves) as engine:
        await Listener(engine).until(Idle)
        host, on_phone = sorted(engine.report().results, key=lambda result: result.device != "host")
    assert host.passed and on_phone.verdict == "skipped"
    assert "newer litert than the device's 2.16.1, for operators that compute in float16" in on_phone.message


async def test_tflite_output_that_looks_unwritten_is_still_returned(target, tmp_path):
    tensors = {"x": ("int32", (1,)), "y": ("uint8", (1,))}
    model = tflite_model(tmp_path / "m.tflite", tensors, [("CAST", ["x"], ["y"])], ["x"], ["y"])
    async with target.open(model, 60, print) as session:
        for value in range(256):
            assert_outputs(await session.run(model.info.signatures[0], {"x": np.int32([value])}), np.uint8([value]))


async def test_tflite_with_variable_tensors_runs_from_its_initial_state(anywhere, tmp_path):
    tensors = dict.fromkeys(("x", "state", "y"), ("float32", (1, 1)))
    tensors |= {"w": np.float32([[2]]), "recurrent": np.float32([[10]]), "bias": np.float32([0.5])}
    operators = [("RNN", ["x", "w", "recurrent", "bias", "state"], ["y"], schema.RNNOptionsT())]
    model = tflite_model(tmp_path / "m.tflite", tensors, operators, ["x"], ["y"], variables=["state"])
    for _ in range(2):
        assert_allclose((await run_on(anywhere, model, {"x": np.float32([[3]])}))["out0"], [[6.5]])


async def test_a_model_that_needs_a_host_runtime_is_skipped(device, target, tmp_path):
    model = as_model(subtractor(tmp_path / "m.tflite").path, "ab", "pq", runtime="tensorflow")
    with pytest.raises(UnavailableError, match="needs tensorflow"):
        await run_on(target, model, {})
    assert not device.files()


async def test_a_bad_model_costs_an_error_that_names_the_cause_and_not_the_runner(device, target, tmp_path):
    tensors = dict.fromkeys("xy", ("float32", (1,)))
    (tmp_path / "junk.tflite").write_bytes(b"junk" * 20)
    (tmp_path / "junk.onnx").write_bytes(b"junk" * 21)
    for model, cause in [
        (tflite_model(tmp_path / "custom.tflite", tensors, [("Mystery", "x", "y")], "x", "y"), "Mystery"),
        (onnx_model(tmp_path / "custom.onnx", "(float[1] x) => (float[1] y) { y = Mystery(x) }"), "Mystery"),
        (as_model(tmp_path / "junk.tflite", "x", "y"), "cannot load"),
        (as_model(tmp_path / "junk.onnx", "x", "y"), "cannot load"),
    ]:
        with pytest.raises(ModelError, match=cause) as caught:
            await run_on(target, model, {"x": floats(1)})
        assert not isinstance(caught.value, RunnerLostError)
        assert model.digest not in caught.value.message
    runners = device.runners()
    assert_outputs(await run_on(target, adder(tmp_path / "m.onnx"), {"x": floats(1)}), floats(1) + 1)
    assert len(runners) == 2 and device.runners() == runners
