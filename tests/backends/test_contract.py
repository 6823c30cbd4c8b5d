"""What every backend promises in `core/backend.py`, on one network in every format and on each of its runtimes."""

import importlib

import numpy as np
import pytest

import tiny
from backends import makers
from backends.support import close
from paritop.core.backend import ExtractingInspector
from paritop.core.graph import Graph, OpFamily
from paritop.core.model import ModelInfo
from paritop.core.requests import from_text, to_text
from paritop.core.runtime_options import RuntimeOptions
from paritop.formats.registry import FORMATS
from paritop.workspace.scan import identify

KERNEL = makers.weights(4, 3)
X = np.array([[0.5, -1, 2, 0.25]], np.float32)


def as_onnx(folder):
    return tiny.write(folder / "net.onnx", "(float[1,4] x) => (float[1,3] y) { p = MatMul(x, k) y = Sin(p) }", k=KERNEL)


def as_keras():
    from paritop.backends.tensorflow.keras.model import keras

    x = keras.Input(batch_shape=(1, 4), name="x")
    model = keras.Model(x, keras.ops.sin(keras.layers.Dense(3, use_bias=False)(x)))
    model.set_weights([KERNEL])
    return model


MAKERS = {
    "onnx": as_onnx,
    "openvino": lambda folder: makers.openvino_ir(folder, as_onnx(folder)),
    "keras": lambda folder: makers.keras_file(folder, as_keras()),
    "saved_model": lambda folder: makers.exported(folder, as_keras()),
    "frozen_graph": lambda folder: makers.frozen_graph(folder, as_keras()),
    "tflite": lambda folder: makers.tflite(folder, makers.exported(folder, as_keras())),
}


@pytest.mark.parametrize(
    ("kind", "runtime"),
    [pytest.param(kind, each, id=f"{kind.name}-{each.name}") for kind in FORMATS.values() for each in kind.runs_on],
)
def test_a_backend_describes_runs_and_inspects(tmp_path, kind, runtime):
    path = MAKERS[kind.name](tmp_path)
    assert identify(path).kind is kind
    reader, backend = (importlib.import_module(each.backend).BACKEND for each in (kind.runs_on[0], runtime))
    info = reader.describe(path)
    assert from_text(to_text(info), ModelInfo) == info and backend.version
    signature = info.signatures[0]
    (given,), (output,) = signature.inputs, signature.outputs
    inputs = {given.name: X}
    close(backend.load(path, RuntimeOptions()).run(signature.name, inputs, [output.name]), [np.sin(X @ KERNEL)])

    inspector = backend.inspect(path, signature.name, RuntimeOptions())
    graph = inspector.graph()
    assert [op.name for op in from_text(to_text(graph), Graph).ops] == [op.name for op in graph.ops]
    known = {given.name}
    for op in graph.ops:
        assert known.issuperset(op.inputs)
        known.update(op.outputs)
    (dense,) = [op for op in graph.ops if op.family is OpFamily.DENSE]
    close([inspector.weights(dense.name)["kernel"]], [KERNEL.T])
    product, ones = dense.outputs[0], np.ones((1, 3), np.float32)
    probed = inspector.compute(inputs, {product: ones}, [product, output.name])
    close([probed[product], probed[output.name]], [X @ KERNEL, np.sin(ones)])
    assert (dense.name in graph.takes_kernels) == (kind.name != "tflite" and runtime.name != "openvino")
    if graph.takes_kernels:
        doubled = inspector.compute(inputs, {}, [product], {dense.name: 2 * KERNEL.T})
        close([doubled[product], inspector.compute(inputs, {}, [product])[product]], [2 * X @ KERNEL, X @ KERNEL])
    if runtime is kind.runs_on[0]:
        assert isinstance(inspector, ExtractingInspector) == kind.extractable
