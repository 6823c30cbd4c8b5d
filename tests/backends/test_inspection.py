import json
from dataclasses import asdict

import numpy as np
import onnx
import pytest
from onnxruntime import InferenceSession, quantization

import tiny
from backends import makers
from backends.support import IMAGES, Session, X, close
from paritop.backends.litert.backend import BACKEND as litert
from paritop.backends.onnxruntime.backend import BACKEND as onnxruntime
from paritop.backends.openvino.backend import BACKEND as openvino
from paritop.backends.tensorflow.backend import BACKEND as tensorflow
from paritop.backends.tensorflow.keras.model import keras
from paritop.core.graph import OpFamily
from paritop.core.graph_walk import data_path
from paritop.core.runtime_options import RuntimeOptions

BACKENDS = {".onnx": onnxruntime, ".tflite": litert, ".xml": openvino}
SAMPLES = sorted(path for path in tiny.SAMPLES.rglob("*") if path.suffix in BACKENDS)
W = makers.weights(4, 3)
CHAIN = "(float[N,4] x) => (float[N,3] y) { product = MatMul(x, w) y = Tanh(product) }"


def inspect(path, signature=None, backend=None):
    backend = backend or BACKENDS.get(path.suffix, tensorflow)
    return backend.inspect(path, signature or backend.describe(path).signatures[0].name, RuntimeOptions(optimise=False))


def first(inspector, family):
    return next(op for op in inspector.graph().ops if op.family is family)


def unrounded(inspector):
    """Only an operator in float tells its weights."""
    return inspector.float_copy({}, {}) if inspector.graph().has_float_copy else inspector


def drawn(spec):
    shape = [size if isinstance(size, int) else 2 for size in spec.shape]
    high = spec.id_limit or (100 if spec.quantized else 2)
    return np.random.default_rng(0).uniform(0, high, shape).astype(spec.dtype)


def alike(actual, expected, share):
    assert actual.shape == expected.shape and actual.dtype != np.float16
    np.testing.assert_allclose(actual, expected, rtol=0, atol=share * max(float(np.abs(expected).max()), 1))


def assert_sound(path):
    """Check what holds for every model, and return the inspector, its inputs, and the values of its tensors."""
    session, inspector = Session(BACKENDS.get(path.suffix, tensorflow), path), inspect(path)
    inputs, graph = {spec.name: drawn(spec) for spec in session.inputs}, inspector.graph()
    known, in_float = list(inputs), unrounded(inspector)
    for op in data_path(graph.ops, inputs, [spec.name for spec in session.outputs]):
        assert op.inputs and set(op.inputs) <= set(known) and set(op.outputs).isdisjoint(known)
        assert np.size(in_float.weights(op.name).get("kernel", [])) == op.weights
        known += op.outputs
    assert len({op["name"] for op in json.loads(json.dumps(asdict(graph)))["ops"]}) == len(graph.ops)
    values = inspector.compute(inputs, {}, [*known, "nothing"])
    assert list(values) == known
    share = {"fp32": 1e-5, "fp16": 1e-2}.get(session.info.precision, 0.05)
    for spec, stored in zip(
        session.outputs, session(*inputs.values(), names=[s.name for s in session.outputs]), strict=True
    ):
        real = (stored.astype(np.float32) - spec.grid.zero_point) * spec.grid.scale if spec.quantized else stored
        alike(values[spec.name], real, share)
    for name, value in inspector.compute(inputs, values, known).items():
        alike(value, values[name], min(share, 1e-2))
    return inspector, inputs, values


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_the_samples(path):
    inspector, _, values = assert_sound(path)
    for name, grid in inspector.graph().grids.items():
        close(values[name] / grid.scale, np.rint(values[name] / grid.scale), 1e-3)


@pytest.fixture(scope="module")
def classifiers(tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("classifiers"), makers.classifier()
    saved = makers.exported(folder, model)
    lite = makers.tflite(folder, saved)
    return model, {
        "keras": makers.keras_file(folder, model),
        "saved": saved,
        "frozen": makers.frozen_graph(folder, model),
        "tflite": lite,
        "int8": makers.tflite(folder, saved, "int8.tflite", int8=True),
        "ir": makers.openvino_ir(folder, lite, fp16=True),
    }


@pytest.mark.parametrize("kind", ["keras", "saved", "frozen", "tflite", "int8", "ir"])
def test_one_network_in_every_format(classifiers, kind):
    model, paths = classifiers
    inspector, inputs, values = assert_sound(paths[kind])
    conv, dense = first(inspector, OpFamily.CONV), first(inspector, OpFamily.DENSE)
    assert (conv.attributes["kernel"], conv.attributes["strides"], conv.attributes["groups"]) == ([3, 3], [1, 1], 1)
    for op, layer, order in ((conv, "conv", (3, 2, 0, 1)), (dense, "logits", (1, 0))):
        kernel = unrounded(inspector).weights(op.name)["kernel"].astype(np.float32)
        expected = model.get_layer(layer).kernel.numpy().transpose(order)
        alike(kernel / np.abs(kernel).max(), expected / np.abs(expected).max(), 0.01)
    (source,), (result,) = [name for name in dense.inputs if name in values], dense.outputs
    cut = inspector.compute(
        dict.fromkeys(inputs, IMAGES[:1]), {source: np.zeros_like(values[source][:1])}, [source, result]
    )
    assert cut[source].any() and not cut[result].any()


@pytest.mark.parametrize("backend", [onnxruntime, openvino])
def test_overrides_with_external_data(tmp_path, backend):
    path = tiny.write(tmp_path / "net.onnx", CHAIN, w=W)
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="net.data", size_threshold=0)
    inspector = inspect(path, backend=backend)
    for factor in (2, 3):
        values = inspector.compute({"x": X}, {"x": factor * X, "product": -X @ W}, ["x", "product", "y"])
        close(values["x"], X)
        close(values["product"], factor * X @ W)
        close(values["y"], np.tanh(-X @ W))
    close(inspector.weights(first(inspector, OpFamily.DENSE).name)["kernel"], W.T)
    assert inspect(path).extract(["product"], {"x": X, "product": X @ W}, tmp_path / "case") == (["x"], ["product"])
    close(InferenceSession(tmp_path / "case/model.onnx").run(None, {"x": X}), [X @ W])


def test_shapes_bodies_and_sequences(tmp_path):
    graph = """(float[1,4] x) => (float[1,4] y) {
        size = Shape(x) dead = Abs(x) negative = Neg(x) flat = Reshape(negative, size)
        pieces = SplitToSequence(flat) joined = ConcatFromSequence<axis=0>(pieces) yes = Constant<value=bool {1}>()
        y = If(yes) <then_branch = a () => (float[1,4] p) { p = Exp(joined) },
                     else_branch = b () => (float[1,4] q) { q = Abs(joined) }> }"""
    path = tiny.write(tmp_path / "net.onnx", graph)
    inspector = inspect(path)
    reads = {op.name: op.inputs for op in data_path(inspector.graph().ops, ["x"], ["y"])}
    assert list(reads) == ["negative", "flat", "pieces", "joined", "y"]
    assert (reads["flat"], reads["y"]) == (("negative",), ("joined",))
    values = inspector.compute({"x": X}, {"joined": X}, list(reads))
    assert list(values) == ["negative", "flat", "joined", "y"]
    close(values["y"], np.exp(X))
    assert inspect(path).extract(["flat"], {"negative": -X, "flat": -X}, tmp_path) == (["negative"], ["flat"])
    close(InferenceSession(tmp_path / "model.onnx").run(None, {"negative": X}), [X])


def test_an_operator_that_fails_is_named_and_its_tensor_is_not_dropped_in_silence(tmp_path):
    graph = "(float[N,4] x) => (float[N,4] y, float[3] z) { y = Neg(x) z = Reshape(x, three) }"
    inspector = inspect(tiny.write(tmp_path / "net.onnx", graph, three=np.array([3])))
    assert list(inspector.compute({"x": X}, {}, ["y"])) == ["y"]
    with pytest.raises(Exception, match="Reshape"):
        inspector.compute({"x": X}, {}, ["z", "y"])


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, inputs):
        self.pending = [inputs]

    def get_next(self):
        return self.pending.pop() if self.pending else None


@pytest.mark.parametrize("style", ["QOperator", "QDQ", "dynamic"])
def test_quantized_onnx_operators_and_their_extracts(tmp_path, style):
    graph = """(float[1,2,4,4] x) => (float[1,3] y) {
        a = Conv(x, k) b = Add(a, a) c = Concat<axis=1>(a, b) d = MaxPool<kernel_shape=[2,2]>(c)
        e = GlobalAveragePool(d) f = Flatten(e) y = Gemm<transB=1>(f, w) }"""
    kernel, path = makers.weights(2, 2, 3, 3), tmp_path / "int8.onnx"
    source = tiny.write(tmp_path / "net.onnx", graph, k=kernel, w=W.T.copy())
    _, inputs, exact = assert_sound(source)
    if style == "dynamic":
        quantization.quantize_dynamic(source, path, weight_type=quantization.QuantType.QUInt8)
    else:
        chosen = {"quant_format": quantization.QuantFormat[style], "activation_type": quantization.QuantType.QUInt8}
        quantization.quantize_static(source, path, Calibration(inputs), per_channel=True, **chosen)
    inspector, _, values = assert_sound(path)
    for family, weights, name in ((OpFamily.CONV, kernel, "a"), (OpFamily.DENSE, W.T, "y")):
        op = first(inspector, family)
        alike(unrounded(inspector).weights(op.name)["kernel"], weights, 0.01)
        alike(values[op.outputs[0]], exact[name], 0.05)
    for op in data_path(inspector.graph().ops, ["x"], ["y"]):
        assert op.family is not OpFamily.OTHER
        reads, results = inspector.extract([op.name], values, tmp_path)
        onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
        (result,) = InferenceSession(tmp_path / "model.onnx").run(results, {name: values[name] for name in reads})
        alike(result, values[op.outputs[0]], 0.02)


def test_nested_and_shared_keras_layers(tmp_path):
    shared, x = keras.layers.Dense(4, activation="tanh", name="shared"), keras.Input((4,), name="x")
    block = keras.Sequential(
        [keras.Input((4,)), keras.layers.ReLU(6, name="clip"), keras.layers.Dense(2)], name="block"
    )
    inspector, _, _ = assert_sound(makers.keras_file(tmp_path, keras.Model(x, block(shared(shared(x))))))
    assert [(op.name, op.attributes.get("activation")) for op in inspector.graph().ops] == [
        ("shared", "tanh"), ("shared:1", "tanh"), ("block/clip", "relu6"), ("block", None),
    ]  # fmt: skip


def test_a_loop_is_one_operator(tmp_path):
    steps = keras.Input(batch_shape=(1, 4, 3), name="steps")
    model = keras.Model(steps, keras.layers.LSTM(2)(steps))
    for path in (makers.exported(tmp_path, model), makers.frozen_graph(tmp_path, model)):
        inspector, feed = inspect(path), makers.weights(1, 4, 3)
        signature = tensorflow.describe(path).signatures[0]
        ends = ([spec.name for spec in specs] for specs in (signature.inputs, signature.outputs))
        ops = data_path(inspector.graph().ops, *ends)
        assert [op.family for op in ops if op.family in (OpFamily.RECURRENT, OpFamily.DENSE)] == [OpFamily.RECURRENT]
        values = inspector.compute({ops[0].inputs[0]: feed}, {}, [name for op in ops for name in op.outputs])
        close(values[ops[-1].outputs[0]], model(feed))


def test_every_run_starts_from_the_initial_state(tmp_path):
    model, feed = makers.recurrent(), makers.weights(1, 4, 3)
    saved = makers.accumulator(tmp_path)
    for path, array in ((makers.keras_file(tmp_path, model), feed), (saved, X), (makers.tflite(tmp_path, saved), X)):
        session, inspector = Session(BACKENDS.get(path.suffix, tensorflow), path), inspect(path)
        expected, name = session(array), session.outputs[0].name
        assert inspector.graph().ops[-1].outputs == (name,)
        for _ in range(2):
            close(inspector.compute({session.inputs[0].name: array}, {}, [name])[name], expected)


def test_a_later_signature(tmp_path):
    saved = makers.two_signatures(tmp_path)
    for path, backend in ((saved, tensorflow), (makers.tflite(tmp_path, saved), litert)):
        shift = next(one for one in backend.describe(path).signatures if one.name == "shift")
        names, x = {one.alias or one.name: one.name for one in shift.outputs}, shift.inputs[0].name
        values = inspect(path, "shift").compute({x: X}, {x: -X}, list(names.values()))
        close([values[names["up"]], values[names["down"]]], [1 - X, -1 - X])
