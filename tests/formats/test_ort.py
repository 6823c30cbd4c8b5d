"""Files in ONNX Runtime's own format, from its own converter."""

import numpy as np
import onnx
import onnxruntime
import pytest

from configured import check, expect, noise, only, verdicts
from converting import KERNELS, ROWS, TWO_LAYERS, dynamic, fp16, int8, model, to_ort
from paritop.backends.onnxruntime.backend import BACKEND
from paritop.backends.onnxruntime.mapped_file import MappedOnnx
from paritop.core.runtime_options import RuntimeOptions

AWKWARD = """(float[batch,64] x, bool flag) => (float[batch,64] y, int64[batch] best) {
    parts = SplitToSequence<axis = 1>(x)
    joined = ConcatFromSequence<axis = 1>(parts)
    sizes = Shape(x)
    halves = ConstantOfShape<value = float[1] {0.5}>(sizes)
    y = If(flag) <then_branch = t () => (float[batch,64] a) { a = MatMul(joined, u) },
                  else_branch = e () => (float[batch,64] b) { c = LeakyRelu<alpha = 0.3>(x) b = Add(c, halves) }>
    best = ArgMax<axis = 1, keepdims = 0>(y)
}"""


def converted(folder, convert=None, changed=None, styles=("Fixed", "Runtime")):
    """net.onnx, and only the .ort files of what is made from it."""
    onnx.save(model(TWO_LAYERS, **KERNELS), folder / "net.onnx")
    (convert or onnx.save)(changed or model(TWO_LAYERS, **KERNELS), made := folder / "net_made.onnx")
    to_ort(made, *styles)
    made.unlink()


def test_both_styles_pair_with_their_source(tmp_path):
    onnx.save(model(TWO_LAYERS, **KERNELS), tmp_path / "net.onnx")
    to_ort(tmp_path / "net.onnx", "Fixed", "Runtime")
    report = check(tmp_path)
    assert verdicts(report, "source", "converted") == {
        ("net.onnx", "net.ort"): "pass",
        ("net.onnx", "net.with_runtime_opt.ort"): "pass",
    }
    assert not report.unpaired


@pytest.mark.parametrize(("convert", "precision"), [(fp16, "fp16"), (dynamic, "int8_dynamic"), (int8, "int8")])
def test_a_rounded_file_is_proved_by_its_operators(tmp_path, convert, precision):
    converted(tmp_path, convert)
    results = check(tmp_path).results
    assert [(each.verdict, each.precision, each.outputs_only) for each in results] == [("pass", precision, False)] * 2


@pytest.mark.parametrize("convert", [None, fp16, int8])
def test_a_fault_is_placed(tmp_path, convert):
    converted(tmp_path, convert, model(TWO_LAYERS, u=KERNELS["u"], v=KERNELS["v"] * np.float32(1.05)))
    found = [(each.verdict, each.first_divergence.node) for each in check(tmp_path).results]
    assert found == [("fail", "second")] * 2


def test_round_numbers_are_not_taken_for_fp16(tmp_path):
    onnx.save(
        model(ROWS + " { y = MatMul(x, u) }", u=np.arange(4096, dtype="f").reshape(64, 64) % 700), tmp_path / "net.onnx"
    )
    to_ort(tmp_path / "net.onnx", "Fixed")
    assert BACKEND.describe(tmp_path / "net.ort").precision == "fp32"


def test_the_graph_that_is_read_computes_what_the_file_does(tmp_path):
    onnx.save(model(AWKWARD, **KERNELS), tmp_path / "net.onnx")
    to_ort(tmp_path / "net.onnx", "Fixed")
    path = tmp_path / "net.ort"
    own, source = (BACKEND.describe(each).signatures[0] for each in (path, tmp_path / "net.onnx"))
    assert (own.inputs, own.outputs) == (source.inputs, source.outputs)
    assert len(MappedOnnx(path).outline) < KERNELS["u"].nbytes
    read = BACKEND.load(path, RuntimeOptions(expose=["joined"]))
    for flag in (True, False):
        inputs = {"x": noise(3, 64), "flag": np.array(flag)}
        expected = onnxruntime.InferenceSession(path).run(None, inputs)
        assert all(map(np.array_equal, read.run("", inputs, ["y", "best"]), expected))


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda data, source: data[: len(data) // 2], "cut short"),
        (lambda data, source: data[:-40], "cut short"),
        (lambda data, source: data[:8] + b"\xff" * (len(data) - 8), "damaged"),
        (lambda data, source: source, "rename it to end in .onnx"),
    ],
    ids=["half", "tail", "overwritten", "renamed"],
)
def test_a_damaged_file_gets_a_clear_error(tmp_path, damage, words):
    converted(tmp_path, styles=["Fixed"])
    path = tmp_path / "net_made.ort"
    path.write_bytes(damage(path.read_bytes(), (tmp_path / "net.onnx").read_bytes()))
    expect(only(tmp_path), "error", "net_made.ort", words)
