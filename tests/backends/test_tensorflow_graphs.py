import shutil

import numpy as np
import pytest
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from backends import makers
from backends.support import IMAGES, Session, X, assert_keeps_state_until_reset, close
from paritop.backends.tensorflow.backend import BACKEND as backend
from paritop.backends.tensorflow.startup import tf
from paritop.core.model import Precision

v1 = tf.compat.v1


def graph_file(folder, build):
    with tf.Graph().as_default() as graph:
        build(v1.placeholder(tf.float32, [None, 4], name="x"))
    (folder / "net.pb").write_bytes(graph.as_graph_def().SerializeToString())
    return folder / "net.pb"


@pytest.mark.parametrize("make", [makers.exported, makers.frozen_graph])
def test_agrees_with_keras(tmp_path, make):
    model = makers.classifier()
    session = Session(backend, make(tmp_path, model), threads=1)
    assert [(one.name, one.shape, one.pixels) for one in session.inputs] == [("image", (None, 8, 8, 3), True)]
    assert (session.info.precision, session.info.stateful) == (Precision.FP32, False)
    close(session(IMAGES), model(IMAGES))


def test_hints_reach_through_function_calls(tmp_path):
    signature = backend.describe(makers.exported(tmp_path, makers.tagger())).signatures[0]
    assert signature.name == "serving_default"
    assert [(one.name, one.id_limit, one.connected) for one in signature.inputs] == [
        ("ids", 50, True),
        ("spare", None, False),
    ]
    assert [one.name for one in signature.outputs] == ["mood", "tags"]


def test_every_signature_and_its_inner_tensors(tmp_path):
    path = makers.two_signatures(tmp_path)
    session = Session(backend, path)
    assert [one.name for one in session.info.signatures] == ["encode", "shift"]
    close(session(X, signature="encode"), np.tanh(X @ makers.weights(4, 3)))
    close(session(X, signature="shift", names=["up", "down"]), [X + 1, X - 1])
    close(Session(backend, path, expose=["product"])(X, names=["product"])[0], X @ makers.weights(4, 3))
    with pytest.raises(ValueError, match="Did you mean 'product'"):
        Session(backend, path, expose=["prodct"])


@pytest.mark.parametrize("expose", [[], ["Sum"]])
def test_state(tmp_path, expose):
    session = Session(backend, makers.accumulator(tmp_path), expose=expose)
    assert_keeps_state_until_reset(session, X)
    assert session(X) == 10 + 2 * X.sum()


def test_a_tensorflow_1_saved_model(tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        ids = v1.placeholder(tf.int32, [None])
        rows = tf.gather(v1.Variable(makers.weights(9, 2)), ids)
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, str(tmp_path / "old"), {"ids": ids}, {"rows": rows})
    loaded = Session(backend, tmp_path / "old")
    assert (loaded.inputs[0].id_limit, loaded.info.stateful) == (9, False)
    close(loaded(np.array([8, 0], np.int32)), makers.weights(9, 2)[[8, 0]])


def test_incomplete_saved_models(tmp_path):
    path = makers.two_signatures(tmp_path)
    next(path.glob("variables/*.data-*")).write_bytes(b"")
    with pytest.raises(ValueError, match="variables cannot be restored"):
        Session(backend, path)
    shutil.rmtree(path / "variables")
    with pytest.raises(ValueError, match="are missing"):
        backend.describe(path)
    tf.saved_model.save(tf.Module(), str(tmp_path / "bare"))
    with pytest.raises(ValueError, match="no signature"):
        backend.describe(tmp_path / "bare")


@pytest.mark.parametrize(
    ("op", "effect"),
    [
        ("WriteFile", lambda path: tf.io.write_file(path, "text")),
        ("ReadFile", lambda path: tf.io.read_file(path)),
        ("PrintV2", lambda path: tf.print("text", output_stream=f"file://{path}")),
        ("EagerPyFunc", lambda path: tf.py_function(lambda: 1.0, [], tf.float32)),
        ("SaveV2", lambda path: tf.raw_ops.SaveV2(prefix=path, tensor_names=["a"], shape_and_slices=[""], tensors=[1])),
    ],
)
def test_operators_that_reach_outside_are_refused(tmp_path, op, effect):
    def serve(x):
        with tf.control_dependencies([effect(str(tmp_path / "touched"))]):
            return {"y": x + 1}

    for path in (makers.saved_functions(tmp_path, serving_default=serve), graph_file(tmp_path, serve)):
        with pytest.raises(ValueError, match=rf"reach files, the network or Python \({op}\)"):
            Session(backend, path)
    assert not list(tmp_path.glob("touched*"))


def test_restoring_may_not_save(tmp_path):
    path = makers.two_signatures(tmp_path)
    saved = SavedModel.FromString((path / "saved_model.pb").read_bytes())
    saver = saved.meta_graphs[0].saver_def
    saver.restore_op_name = saver.save_tensor_name
    (path / "saved_model.pb").write_bytes(saved.SerializeToString())
    with pytest.raises(ValueError, match="SaveV2"):
        backend.describe(path)


def test_the_ends_of_a_frozen_graph(tmp_path):
    def build(x):
        training = v1.placeholder(tf.bool, [], name="is_training")
        rounded = tf.quantization.fake_quant_with_min_max_args(x, 0, 2.55, name="rounded")
        tf.identity(tf.where(training, 0 * rounded, rounded), name="kept")
        tf.math.top_k(rounded, 2, name="top")
        tf.identity(tf.constant(1.0), name="leftover")

    session = Session(backend, graph_file(tmp_path, build), expose=["rounded:0"])
    assert [one.name for one in (*session.inputs, *session.outputs)] == ["x", "kept", "top", "top:1"]
    assert session.info.precision is Precision.INT8
    close(session.inputs[0].grid.span, (0, 2.55))
    indices, rounded, kept = session(X, names=["top:1", "rounded:0", "kept"])
    assert indices.tolist() == [[3, 2]]
    close([rounded, kept], [X, X])


def test_what_is_no_frozen_graph(tmp_path):
    with pytest.raises(ValueError, match="Freeze it"):
        backend.describe(graph_file(tmp_path, lambda x: x * v1.Variable(2.0)))
    with pytest.raises(ValueError, match="not a frozen TensorFlow graph"):
        backend.describe(makers.accumulator(tmp_path) / "saved_model.pb")
