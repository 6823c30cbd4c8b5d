import numpy as np
import pytest

import tiny
from backends import makers
from backends.support import IMAGES, Session, X, assert_keeps_state_until_reset, close
from paritop.backends.openvino.backend import BACKEND as backend
from paritop.backends.openvino.startup import CORE, ov
from paritop.core.model import Precision
from paritop.errors import UnavailableError

WEIGHTS = makers.weights(4, 64)


@pytest.fixture
def source(tmp_path):
    graph = "(float[N,4] x) => (float[N,64] y) { product = MatMul(x, w) y = Tanh(product) }"
    return tiny.write(tmp_path / "net.onnx", graph, w=WEIGHTS)


@pytest.mark.parametrize(
    ("fp16", "precision", "tolerance"), [(False, Precision.FP32, 1e-5), (True, Precision.FP16, 3e-3)]
)
def test_converted_from_onnx(tmp_path, source, fp16, precision, tolerance):
    session = Session(backend, makers.openvino_ir(tmp_path, source, fp16=fp16), expose=["product"])
    assert [(one.name, one.shape) for one in (*session.inputs, *session.outputs)] == [
        ("x", (None, 4)),
        ("y", (None, 64)),
    ]
    assert (session.info.precision, session.info.made_from) == (precision, ("onnx",))
    assert session.loaded.notes[0].startswith("CPU") and session.loaded.notes[0].endswith("computing in f32")
    for x in (X, np.tile(X, (3, 1))):
        close(session(x, names=["product", "y"]), [x @ WEIGHTS, np.tanh(x @ WEIGHTS)], tolerance)
    assert len(backend.describe(tmp_path / "net.xml").signatures[0].outputs) == 1


def test_converted_from_tensorflow(tmp_path):
    model = makers.classifier()
    session = Session(backend, makers.openvino_ir(tmp_path, makers.exported(tmp_path, model)))
    assert (session.inputs[0].name, session.outputs[0].name) == ("image", "output_0")
    assert "saved_model" in session.info.made_from
    close(session(IMAGES), model(IMAGES))


@pytest.mark.parametrize(("precision", "capability"), [("bf16", "BF16"), ("f16", "FP16")])
def test_a_lower_precision_is_real_or_unavailable(source, precision, capability):
    if capability in CORE.get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
        session = Session(backend, source, precision=precision)
        assert session.loaded.notes[0].endswith(precision)
        assert 1e-5 < np.abs(session(X) - np.tanh(X @ WEIGHTS)).max() < 0.05
    else:
        with pytest.raises(UnavailableError, match=f"cannot compute in {precision}"):
            Session(backend, source, precision=precision)


@pytest.mark.parametrize("device", ["ABACUS", "AUTO"])
def test_only_real_devices(source, device):
    with pytest.raises(UnavailableError, match=f"no device {device} here, only CPU"):
        Session(backend, source, device=device)


def test_compressed_weights_leave_activations_alone(tmp_path):
    codes, spread = np.random.default_rng(0).integers(0, 255, (64, 64), np.uint8), np.full((64, 1), 0.01, np.float32)

    def build(ops, x):
        table = ops.multiply(ops.subtract(ops.convert(ops.constant(codes), "f32"), np.float32(128)), spread)
        return [ops.matmul(ops.tanh(ops.matmul(x, WEIGHTS, False, False)), table, False, True)]

    session = Session(backend, makers.built_ir(tmp_path, build))
    assert session.info.precision is Precision.WEIGHTS
    close(session(X), np.tanh(X @ WEIGHTS) @ ((codes - 128.0) * spread).T, 1e-4)


def test_grids_come_from_fake_quantize(tmp_path):
    def build(ops, x):
        def rounded(value, *limits):
            return ops.fake_quantize(value, *map(np.float32, limits * 2), 256)

        return [rounded(ops.tanh(rounded(x, 0, 2.55)), -1.28, 1.27)]

    session = Session(backend, makers.built_ir(tmp_path, build))
    assert session.info.precision is Precision.INT8 and not session.inputs[0].quantized
    close([session.inputs[0].grid.span, session.outputs[0].grid.span], [(0, 2.55), (-1.28, 1.27)])
    close(session(X), np.tanh(X), 0.01)


def test_ids(tmp_path):
    path = makers.built_ir(tmp_path, lambda ops, x: [ops.gather(WEIGHTS.T.copy(), x, 0)], dtype="i64")
    session = Session(backend, path)
    assert session.inputs[0].id_limit == 64
    close(session(np.array([[0, 63, 1, 2]])), WEIGHTS.T[[[0, 63, 1, 2]]])


def test_pixels(tmp_path):
    path = makers.built_ir(tmp_path, lambda ops, x: [ops.divide(x, np.float32(255))])
    assert backend.describe(path).signatures[0].inputs[0].pixels


def test_state(tmp_path):
    def build(ops, x):
        total = ops.add(ops.read_value(ops.constant(np.ones((1, 4), np.float32)), "total", np.float32, [1, 4]), x)
        return [ops.relu(total), ops.assign(total, "total")]

    assert_keeps_state_until_reset(Session(backend, makers.built_ir(tmp_path, build)), X)


def test_several_names_no_name_and_no_weights(tmp_path):
    def build(ops, x):
        named = ops.negative(x)
        named.output(0).set_names({"17", "/head/Neg_output_0", "score"})
        return [named, ops.tanh(x, name="squash")]

    path = makers.built_ir(tmp_path, build)
    path.with_suffix(".bin").unlink()
    session = Session(backend, path)
    assert [(one.name, one.alias) for one in session.outputs] == [("score", "/head/Neg_output_0"), ("squash", "")]
    close(session(X, names=["squash", "score"]), [np.tanh(X), -X])


def test_bfloat16_ends_are_widened(tmp_path):
    session = Session(backend, makers.built_ir(tmp_path, lambda ops, x: [ops.negative(x)], dtype="bf16"))
    assert (session.inputs[0].dtype, session.info.precision) == ("float32", Precision.BF16)
    close(session(X), -X)


def test_damaged_files(tmp_path, source):
    path = makers.openvino_ir(tmp_path, source)
    path.with_suffix(".bin").write_bytes(bytes(100))
    with pytest.raises(ValueError, match="100 bytes of the 1,024 needed"):
        backend.describe(path)
    path.with_suffix(".bin").unlink()
    with pytest.raises(ValueError, match="weights are missing"):
        backend.describe(path)
    path.write_text("<annotation/>")
    with pytest.raises(ValueError, match="not an OpenVINO IR"):
        backend.describe(path)


def test_threads(source):
    compiled = Session(backend, source, threads=1).loaded._compiled
    assert compiled.get_property(ov.properties.inference_num_threads()) == 1
