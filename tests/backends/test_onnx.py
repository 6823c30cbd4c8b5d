import numpy as np
import onnx
import pytest
from onnxruntime import get_available_providers

import tiny
from backends import makers
from backends.support import Session, X, close
from paritop.backends.onnxruntime.backend import BACKEND as onnxruntime
from paritop.backends.openvino.backend import BACKEND as openvino
from paritop.errors import UnavailableError

GRAPH = "(float[N,4] x, float[1] spare) => (float[N,3] y) { product = MatMul(x, w) y = Tanh(product) }"
SPARE = np.zeros(1, np.float32)


@pytest.mark.parametrize("backend", [onnxruntime, openvino])
def test_inner_tensors_with_external_data(tmp_path, backend):
    path = tiny.write(tmp_path / "net.onnx", GRAPH, w=makers.weights(4, 3))
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="net.data", size_threshold=0)
    session, product = Session(backend, path, expose=["product", "y"], threads=1), X @ makers.weights(4, 3)
    assert session.info.companions == ("net.data",)
    close(session(X, SPARE, names=["product", "y"]), [product, np.tanh(product)])
    close(session(X, SPARE, names=["product"]), [product])
    assert sorted(file.name for file in tmp_path.iterdir()) == ["net.data", "net.onnx"]
    with pytest.raises(ValueError, match=r"no tensor named 'produkt'. Did you mean 'product'"):
        Session(backend, path, expose=["produkt"])


@pytest.mark.parametrize("backend", [onnxruntime, openvino])
def test_outputs_that_are_one_tensor(tmp_path, backend):
    graph = (
        "(float[1,4] x) => (float[1,4] a, float[1,4] b, float[1,4] c) { a = Neg(x) b = Identity(a) c = Identity(x) }"
    )
    close(Session(backend, tiny.write(tmp_path / "net.onnx", graph))(X, names=["c", "b", "a"]), [X, -X, -X])


def test_providers_are_never_replaced_silently(tmp_path):
    path = tiny.unary(tmp_path / "net.onnx")
    assert Session(onnxruntime, path, providers=["cpu"]).loaded.notes == ["CPUExecutionProvider took 1 of 1 nodes"]
    with pytest.raises(UnavailableError, match=r"no provider AbacusExecutionProvider, only .*CPUExecutionProvider"):
        Session(onnxruntime, path, providers=["AbacusExecutionProvider", "CPUExecutionProvider"])


def test_a_provider_that_takes_no_node(tmp_path):
    if "AzureExecutionProvider" not in get_available_providers():
        pytest.skip("this build has no provider that runs no standard operator")
    with pytest.raises(UnavailableError, match="took none"):
        Session(onnxruntime, tiny.unary(tmp_path / "net.onnx"), providers=["azure", "cpu"])


def test_a_provider_that_does_not_start(tmp_path, monkeypatch):
    listed = get_available_providers()
    if "CUDAExecutionProvider" in listed:
        pytest.skip("this build may really have a GPU")
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: ["CUDAExecutionProvider", *listed])
    with pytest.raises(UnavailableError, match="did not start"), pytest.warns(UserWarning):
        Session(onnxruntime, tiny.unary(tmp_path / "net.onnx"), providers=["cuda", "cpu"])


@pytest.mark.parametrize(
    ("step", "pixels"), [("Mul(x, k)", True), ("Mul(k, x)", True), ("Div(k, x)", False), ("Mul(x, x)", False)]
)
def test_a_scale_for_pixels_may_stand_on_either_side_of_a_product(tmp_path, step, pixels):
    path = tiny.write(tmp_path / "net.onnx", f"(float[1,4] x) => (float[1,4] y) {{ y = {step} }}", k=1 / 255)
    assert onnxruntime.describe(path).signatures[0].inputs[0].pixels is pixels
