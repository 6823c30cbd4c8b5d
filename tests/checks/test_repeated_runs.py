"""A real external delegate whose answers depend on the runs before."""

import numpy as np
import pytest
from ai_edge_litert.schema_py_generated import BuiltinOperator

from backends import makers
from configured import PAIR, check, noise, twins
from paritop.results import Reason
from targets.adb.models import tflite_model
from tiny import unary, write


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return makers.delegate(tmp_path_factory.mktemp("delegate"))


def on_delegate(folder, library, fault):
    """The delegate takes an addition of zero, so its copy is right unless it has a fault."""
    unary(folder / "net.onnx", shape="1,16")
    tensors = dict.fromkeys("xty", ("float32", (1, 16))) | {"zero": np.zeros(16, np.float32)}
    tflite_model(folder / "net.tflite", tensors, [("TANH", "x", "t"), ("ADD", ["t", "zero"], "y")], "x", "y")
    options = f'{{ op = {BuiltinOperator.ADD}, fault = "{fault}" }}'
    return check(folder, f"[[target]]\nname = 'npu'\ndelegate = '{library}'\ndelegate_options = {options}").results


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("cold", "Its first run on npu is wrong, and the second gives another answer"),
        ("spent", "Only its first run on npu can be trusted: the second gives"),
        ("leaky", "Only its first run on npu can be trusted: a run after other inputs gives"),
        ("stuck", "Only its first run on npu can be trusted: a run after other inputs gives"),
    ],
)
def test_runs_that_differ_fail_the_target_and_blame_no_operator(tmp_path, library, fault, words):
    for _ in range(2):  # The second check finds the model loaded and warm.
        host, npu = on_delegate(tmp_path, library, fault)
        assert host.passed and (npu.verdict, npu.reason) == ("fail", Reason.UNREPEATABLE), npu.message
        assert words in npu.message and [each.kind for each in npu.findings] == ["unrepeatable"]
        assert npu.first_divergence is None and not npu.layers


@pytest.mark.parametrize("fault", ["none", "jitter"])
def test_the_last_bits_may_vary(tmp_path, library, fault):
    _, npu = on_delegate(tmp_path, library, fault)
    assert npu.passed and npu.timed_runs == 9, npu.message


def test_noise_that_the_file_draws_is_not_the_targets_fault(tmp_path):
    """With a seed, the first run of each model draws the same noise, and the second does not."""
    for name in ("net.onnx", "out.onnx"):
        draws = "n = RandomUniformLike<seed = 1.0>(x) m = RandomNormalLike<seed = 2.0>(x) s = Mul(n, m)"
        write(tmp_path / name, f"(float[1,16] x) => (float[1,16] y) {{ {draws} y = Add(x, s) }}", producer=name)
    host, provider = check(tmp_path, "target = [{ name = 'ep', providers = ['cpu'] }]\n" + PAIR).results
    assert provider.verdict == host.verdict and provider.reason is not Reason.UNREPEATABLE, provider.message


def test_the_first_run_on_each_shape_is_not_timed(tmp_path):
    twins(tmp_path)
    (fixed,) = check(tmp_path, PAIR).results
    low, high = fixed.latency_quartiles_ms
    assert (fixed.samples, fixed.timed_runs) == (8, 7) and 0 < low <= fixed.latency_ms <= high
    twins(tmp_path, shape="1,length")
    for index, length in enumerate([4, 5, 4, 6, 5, 4]):
        np.save(tmp_path / f"{index}.npy", noise(1, length, seed=index))
    assert check(tmp_path, '[inputs.x]\nfiles = "*.npy"\n' + PAIR).results[0].timed_runs == 3
    (single,) = check(tmp_path, "samples = 1\n" + PAIR).results
    assert single.timed_runs == 1 and single.latency_ms > 0 and single.latency_quartiles_ms is None
