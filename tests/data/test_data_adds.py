"""Data never hides what generated inputs would have shown."""

import numpy as np
import pytest
from onnxruntime.quantization import QuantType, quantize_dynamic

import paritop
from configured import PAIR, expect, noise, only
from data.support import colour_photos, with_data
from paritop.events import Idle
from tiny import Listener, write

ENDS = "(float[1,8] x) => (float[1,8] y)"
W = noise(8, 8)
POSITIVE = 1 + noise(24, 8, seed=1) / 2


@pytest.fixture
def folder(tmp_path):
    np.save(tmp_path / "set.npy", POSITIVE)
    write(tmp_path / "net.onnx", f"{ENDS} {{ a = Abs(x) y = MatMul(a, w) }}", w=W)
    return tmp_path


@pytest.mark.parametrize("given", ['data = "set.npy"\n' + PAIR, PAIR + 'inputs.x.files = "set.npy"'])
def test_a_fault_that_the_data_lacks_fails_and_is_placed(folder, given):
    write(folder / "out.onnx", f"{ENDS} {{ a = Relu(x) y = MatMul(a, w) }}", w=W)
    result = only(folder, given)
    expect(result, "fail", "On generated ordinary values")
    assert (result.first_divergence.source, result.samples) == ("a", 24)
    expect(only(folder, "probes = false\n" + given), "pass")


async def test_the_generated_sample_that_fails_can_be_looked_at(folder):
    write(folder / "net_opt.onnx", f"{ENDS} {{ a = Relu(x) y = MatMul(a, w) }}", w=W)
    async with paritop.Engine(folder, paritop.Settings(devices=(), data=folder / "set.npy"), watch=False) as engine:
        await Listener(engine).until(Idle)
        (result,) = engine.report().results
        assert (await engine.values(result.cell, result.failing_input.sample)).inputs["x"].min() < 0


def test_a_nan_that_the_data_lacks_fails(folder):
    write(folder / "net_opt.onnx", f"{ENDS} {{ r = Sqrt(x) a = Mul(r, r) y = MatMul(a, w) }}", w=W)
    result = with_data(folder, "set.npy")
    assert (result.verdict, result.reason) == ("fail", "not_finite")


def test_a_function_is_held_to_the_same_limit_as_without_data(folder):
    (folder / "ref.py").write_text("import numpy as np\ndef f(x): return np.where(x < 0, x * 1.002, x)\n")
    write(folder / "out.onnx", f"{ENDS} {{ y = Identity(x) }}")
    expect(only(folder, 'data = "set.npy"\n' + PAIR.replace("net.onnx", "ref.py:f")), "fail", "needs 90")


def test_what_rounding_costs_on_generated_inputs_does_not_count(folder):
    """Only its first two columns are ever used, and rounding wipes out the weights of the others."""
    alike = POSITIVE * np.float32([1, 1, 0, 0, 0, 0, 0, 0])
    np.save(folder / "set.npy", alike)
    weights = np.diag(np.float32([1, 1, *[0.002] * 6])) + np.pad(W[:2, :2] / 4, (0, 6))
    source = write(folder / "net.onnx", f"{ENDS} {{ y = MatMul(x, w) }}", w=weights * 100)
    quantize_dynamic(source, folder / "net_int8.onnx", weight_type=QuantType.QUInt8)
    assert not only(folder).passed
    result = with_data(folder, "set.npy")
    assert (result.verdict, result.starred) == ("pass", False), result.message


def test_a_conversion_that_refuses_generated_inputs_does_not_pass_on_data(tmp_path):
    graph = "(float[1,8] x) => (float[1,8] y) {{ m = Mul(x, far) k = Cast<to=7>(m) {} y = Gather(rows, i) }}"
    constants = {"far": 1000.0, "rows": noise(4), "low": np.int64(0), "high": np.int64(3)}
    write(tmp_path / "net.onnx", graph.format("i = Clip(k, low, high)"), **constants)
    write(tmp_path / "net_opt.onnx", graph.format("i = Identity(k)"), **constants)
    np.save(tmp_path / "set.npy", POSITIVE / 500)
    expect(with_data(tmp_path, "set.npy"), "inconclusive", "could not test generated inputs", "net_opt.onnx cannot run")


def test_data_that_does_not_fit_hides_no_fault_and_passes_nothing(folder):
    colour_photos(folder / "photos")
    write(folder / "net_opt.onnx", f"{ENDS} {{ a = Relu(x) y = MatMul(a, w) }}", w=W)
    assert with_data(folder, "photos").first_divergence.source == "a"
    write(folder / "net_opt.onnx", f"{ENDS} {{ b = Abs(x) y = MatMul(b, w) }}", w=W)
    expect(with_data(folder, "photos"), "inconclusive", "photos holds pictures, and the models take x (1x8)")
