"""A model that is inspected piece by piece shows what it would in one run."""

from dataclasses import replace

import numpy as np
import pytest

import paritop
from configured import noise
from paritop.backends.onnxruntime.backend import BACKEND
from paritop.core.runtime_options import RuntimeOptions
from paritop.targets import inspected_model
from tiny import SAMPLES, write

BLOCKS = 8
NAMES = [f"{kind}{at + (kind == 't')}" for at in range(BLOCKS) for kind in "mat"]


def residual(path, wrong=None):
    """Each block also reads the first, which a stretch must therefore hand on."""
    steps = " ".join(
        f"m{at} = MatMul(t{at}, w{at}) [act{at}] a{at} = {'Relu' if at == wrong else 'Tanh'}(m{at}) "
        f"t{at + 1} = Add(a{at}, {'a0' if at else 't0'})"
        for at in range(BLOCKS)
    )
    kernels = {f"w{at}": noise(32, 32, seed=at) / 3 for at in range(BLOCKS)}
    return write(path, f"(float[8,32] t0) => (float[8,32] t{BLOCKS}) {{ {steps} }}", **kernels)


def inspector_of(path):
    return BACKEND.inspect(path, "", RuntimeOptions(optimise=False))


def advanced(path, inputs, names, step):
    inspector, found = inspector_of(path), {}
    for start in range(0, len(names), step):
        found |= inspector.advance(inputs, names[start : start + step])
    return inspector, found


def assert_same(actual, expected):
    assert actual.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_array_equal(actual[name], values, name)


@pytest.mark.parametrize("step", [1, 2, 7])
def test_stretches_give_the_tensors_of_one_run(tmp_path, step):
    path, inputs = residual(tmp_path / "net.onnx"), {"t0": noise(8, 32)}
    assert_same(advanced(path, inputs, NAMES, step)[1], inspector_of(path).compute(inputs, {}, NAMES))


def test_so_they_do_in_a_quantized_model():
    path = SAMPLES / "digits/digits_int8.onnx"
    (spec,) = BACKEND.describe(path).signatures[0].inputs
    inputs = {spec.name: noise(*(size if isinstance(size, int) else 1 for size in spec.shape))}
    names = [name for op in inspector_of(path).graph().ops for name in op.outputs]
    assert_same(advanced(path, inputs, names, 3)[1], inspector_of(path).compute(inputs, {}, names))


@pytest.mark.parametrize("change", ["inputs", "tensor"])
def test_nothing_that_was_kept_outlives_what_it_came_from(tmp_path, change):
    path, inputs = residual(tmp_path / "net.onnx"), {"t0": noise(8, 32)}
    inspector, before = advanced(path, inputs, NAMES, 2)
    question = (
        {"t0": noise(8, 32, seed=9)} if change == "inputs" else inputs,
        {"a0": noise(8, 32, seed=9)} if change == "tensor" else {},
        NAMES[-1:],
    )
    after = inspector.compute(*question)
    assert_same(after, inspector_of(path).compute(*question))
    assert not np.allclose(after[NAMES[-1]], before[NAMES[-1]])


def test_a_small_budget_changes_neither_the_blame_nor_the_figures(tmp_path, monkeypatch):
    pair = residual(tmp_path / "net.onnx"), residual(tmp_path / "net_opt.onnx", wrong=5)
    whole = paritop.compare(*pair)
    monkeypatch.setattr(inspected_model, "BUDGET_BYTES", 32 << 10)
    monkeypatch.setattr(inspected_model, "STRETCH_BYTES", 4 << 10)
    pieces = paritop.compare(*pair)
    assert pieces.first_divergence.node == "act5"
    assert pieces.findings == whole.findings
    for piece, layer in zip(pieces.layers, whole.layers, strict=True):
        assert piece.snr_db == pytest.approx(layer.snr_db, rel=1e-12)  # Its float64 sum may go in another order.
        assert replace(piece, snr_db=layer.snr_db) == layer


def test_tensors_of_one_request_follow_from_each_other_whatever_was_asked_before(tmp_path):
    """In fp16 a run that resumes starts from a rounded tensor, and this chain magnifies that."""
    steps = " ".join(f"m{at} = MatMul(t{at}, w{at}) t{at + 1} = Tanh(m{at})" for at in range(100))
    kernels = {f"w{at}": np.random.default_rng(at).normal(0, 0.3, (64, 64)).astype(np.float16) for at in range(100)}
    path = write(tmp_path / "net.onnx", f"(float16[4,64] t0) => (float16[4,64] t100) {{ {steps} }}", **kernels)
    inputs, names = {"t0": noise(4, 64).astype(np.float16)}, [f"t{at + 1}" for at in range(100)]
    inspector, _ = advanced(path, inputs, names, 64)
    inspector.compute(inputs, {}, ["t20"])
    found = inspector.compute(inputs, {}, ["m63", "t64"])
    np.testing.assert_allclose(found["t64"], np.tanh(found["m63"]), atol=2e-3)
