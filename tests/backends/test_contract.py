"""The backends' contract, on one network in every format and on each of its runtimes."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest

import tiny
from backends import makers
from backends.contract import KERNEL, assert_keeps_contract
from converting import to_ort
from paritop.formats.registry import FORMATS
from pytorch.support import export


def as_onnx(folder):
    return tiny.write(folder / "net.onnx", "(float[1,4] x) => (float[1,3] y) { p = MatMul(x, k) y = Sin(p) }", k=KERNEL)


def as_ort(folder):
    to_ort(as_onnx(folder), "Fixed")
    return folder / "net.ort"


def as_keras():
    from paritop.backends.tensorflow.keras.model import keras

    x = keras.Input(batch_shape=(1, 4), name="x")
    model = keras.Model(x, keras.ops.sin(keras.layers.Dense(3, use_bias=False)(x)))
    model.set_weights([KERNEL])
    return model


MAKERS = {
    "onnx": as_onnx,
    "ort": as_ort,
    "openvino": lambda folder: makers.openvino_ir(folder, as_onnx(folder)),
    "keras": lambda folder: makers.keras_file(folder, as_keras()),
    "saved_model": lambda folder: makers.exported(folder, as_keras()),
    "frozen_graph": lambda folder: makers.frozen_graph(folder, as_keras()),
    "tflite": lambda folder: makers.tflite(folder, makers.exported(folder, as_keras())),
}
DECODERS = ("hugging_face", "gguf")
"""These hold a whole architecture, so `language/test_contract.py` tries them on a decoder."""
FROM_PYTORCH = {"pt2": "net.pt2", "pte": "net.pte", "ncnn": "net.ncnn.param"}


@pytest.fixture(scope="module")
def pytorch_exports(tmp_path_factory):
    return export("products", tmp_path_factory.mktemp("products"))


@pytest.fixture(scope="module")
def apart():
    """torch crashes in a process that has imported TensorFlow."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        yield process


@pytest.mark.parametrize(
    ("kind", "runtime"),
    [
        pytest.param(kind, each, id=f"{kind.name}-{each.name}")
        for kind in FORMATS.values()
        for each in kind.runs_on
        if kind.name not in DECODERS
    ],
)
def test_a_backend_describes_runs_and_inspects(request, tmp_path, kind, runtime):
    if kind.name in FROM_PYTORCH:
        path = request.getfixturevalue("pytorch_exports") / FROM_PYTORCH[kind.name]
        request.getfixturevalue("apart").submit(assert_keeps_contract, path, kind.name, runtime.name).result()
    else:
        assert_keeps_contract(MAKERS[kind.name](tmp_path), kind.name, runtime.name)
