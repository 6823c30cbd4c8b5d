"""ONNX weights stay in their file, whatever the file is like."""

import numpy as np
import onnx
import onnxruntime
import pytest

from backends.support import Session
from configured import noise, only
from paritop.backends.onnxruntime.backend import BACKEND
from paritop.backends.onnxruntime.mapped_file import MappedOnnx
from paritop.backends.onnxruntime.reading.nodes import nested
from paritop.core.mapped_arrays import store
from paritop.core.onnx_schema import schema
from paritop.core.runtime_options import RuntimeOptions
from paritop.errors import ModelError
from paritop.targets import host
from tiny import write

KERNEL, X = noise(128, 96), noise(1, 128, seed=1)
DENSE = "(float[1,128] x) => (float[1,96] y) { [dense] m = MatMul(x, w) y = Add(m, b) }"


def dense(path, producer=""):
    return write(path, DENSE, producer, w=KERNEL, b=np.ones(96, np.float32))


@pytest.mark.parametrize("shift", range(4))
@pytest.mark.parametrize("sparing", [False, True])
def test_weights_give_the_same_outputs_at_any_offset_in_the_file(tmp_path, shift, sparing):
    path = dense(tmp_path / "net.onnx", producer="p" * (1 + shift))
    assert len(MappedOnnx(path).outline) < 1000
    np.testing.assert_allclose(Session(BACKEND, path, sparing=sparing)(X), X @ KERNEL + 1, atol=1e-5)
    np.testing.assert_array_equal(BACKEND.inspect(path, "", RuntimeOptions()).weights("dense")["kernel"], KERNEL.T)


def test_a_model_that_is_written_elsewhere_takes_its_weights_along(tmp_path):
    path = dense(tmp_path / "models/net.onnx")
    mapped = MappedOnnx(path)
    mapped.restore(model := schema.ModelProto.FromString(mapped.outline))
    assert model.SerializeToString() == path.read_bytes()
    inspector = BACKEND.inspect(path, "", RuntimeOptions())
    inspector.expose({"x": X}, ["m"], tmp_path / "exposed.onnx")
    (tmp_path / "case").mkdir()
    inspector.extract(["dense"], {"x": X, "m": X @ KERNEL}, tmp_path / "case")
    for written in ("exposed.onnx", "case/model.onnx"):
        (product,) = onnxruntime.InferenceSession(tmp_path / written).run(None, {"x": X})
        np.testing.assert_allclose(product, X @ KERNEL, atol=1e-5)


def test_external_data_is_mapped_too(tmp_path):
    onnx.save(onnx.load(dense(tmp_path / "whole.onnx")), tmp_path / "net.onnx", save_as_external_data=True)
    mapped = MappedOnnx(tmp_path / "net.onnx")
    kernel = mapped.array(schema.ModelProto.FromString(mapped.outline).graph.initializer[0])
    np.testing.assert_array_equal(kernel, KERNEL)
    assert not kernel.flags.writeable


@pytest.mark.parametrize("place", ["initializer", "node", "body"])
def test_constants_are_views_of_the_file_wherever_it_keeps_them(tmp_path, place):
    constant = "w = Constant<value = float {0}>()"
    steps = {
        "initializer": "y = MatMul(x, w)",
        "node": f"{constant} y = MatMul(x, w)",
        "body": f"""y = If(yes) <then_branch = a () => (float[1,96] p) {{ {constant} p = MatMul(x, w) }},
            else_branch = b () => (float[1,96] q) {{ q = Identity(b) }}>""",
    }
    stored = {"w": KERNEL} if place == "initializer" else {"yes": np.array(True), "b": KERNEL[:1]}
    model = onnx.load(path := write(tmp_path / "net.onnx", f"(float[1,128] x) => (y) {{ {steps[place]} }}", **stored))
    for node in (each for each in nested(model.graph.node) if each.op_type == "Constant"):
        node.attribute[0].t.CopyFrom(onnx.helper.make_tensor("", onnx.TensorProto.FLOAT, KERNEL.shape, KERNEL))
    onnx.save(model, path)
    inspector = BACKEND.inspect(path, "", RuntimeOptions())
    kernel = inspector.constant("w").values
    with (tmp_path / "spare").open("wb") as spare:
        assert store(kernel, spare).path == str(path)
    np.testing.assert_array_equal(kernel, KERNEL)
    np.testing.assert_allclose(inspector.compute({"x": X}, {}, ["y"])["y"], X @ KERNEL, atol=1e-5)
    kernel = KERNEL.copy()
    copy = inspector.float_copy({"w": kernel}, {})
    for _ in range(2):  # The copy reads the very array that it was given.
        np.testing.assert_allclose(copy.compute({"x": X}, {}, ["y"])["y"], X @ kernel, atol=1e-5)
        kernel *= -1


@pytest.mark.parametrize("kept", [0, 1, 150, 20_000, -30])
def test_a_file_that_is_cut_short_is_refused(tmp_path, kept):
    path = dense(tmp_path / "net.onnx")
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises((ModelError, ValueError)):
        BACKEND.describe(path)


def test_a_result_says_when_the_runtime_was_kept_from_copying_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(host, "SPARING_BYTES", 1000)
    dense(tmp_path / "net.onnx"), dense(tmp_path / "net_opt.onnx")
    assert any("hold its weights only once" in note for note in only(tmp_path).notes)
