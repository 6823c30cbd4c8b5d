import math

import numpy as np
import pytest
from ai_edge_litert.schema_py_generated import BuiltinOperator

import tiny
from backends import makers
from backends.support import IMAGES, Session, X, assert_keeps_state_until_reset, close
from paritop.backends.litert.backend import BACKEND as litert
from paritop.backends.litert.model_file import TfliteFile
from paritop.backends.tensorflow.backend import BACKEND as tensorflow
from paritop.backends.tensorflow.startup import tf
from paritop.errors import UnavailableError

HALVES = tiny.SAMPLES / "digits/saved_model/digits_float16.tflite"
CODE = np.tanh(X @ makers.weights(4, 3))


@pytest.fixture(scope="module")
def signatures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("signatures")
    return makers.tflite(folder, makers.two_signatures(folder))


@pytest.fixture(scope="module")
def delegate(tmp_path_factory):
    return str(makers.delegate(tmp_path_factory.mktemp("delegate")))


def tensor_names(path, subgraph=0):
    return list(TfliteFile(path).tensor_indices(subgraph))


def test_every_signature(signatures):
    session = Session(litert, signatures)
    shift = next(one for one in session.info.signatures if one.name == "shift")
    names, batch = {one.alias: one.name for one in shift.outputs}, np.tile(X, (3, 1))
    close(session(X, signature="encode"), CODE)
    close(session(batch, signature="shift", names=[names["down"], names["up"]]), [batch - 1, batch + 1])
    close(session(X, signature="shift", names=[names["up"]]), [X + 1])


def test_inner_tensors_of_a_later_signature(tmp_path):
    saved = makers.saved_functions(tmp_path, a=lambda x: {"y": -x}, b=lambda x: {"y": tf.abs(tf.tanh(x, name="mid"))})
    path = makers.tflite(tmp_path, saved)
    close(Session(litert, path, expose=["mid"])(-X, signature="b", names=["mid"]), [np.tanh(-X)])
    with pytest.raises(ValueError, match="Did you mean 'mid'"):
        Session(litert, path, expose=["midd"])


def test_a_resource_variable(tmp_path):
    assert_keeps_state_until_reset(Session(litert, makers.tflite(tmp_path, makers.accumulator(tmp_path))), X)


def test_a_stateful_lstm(tmp_path):
    model, steps = makers.recurrent(), makers.weights(1, 4, 3)
    session = Session(litert, makers.tflite(tmp_path, makers.exported(tmp_path, model)))
    close([session(steps), session(steps)], [model(steps), model(steps)])
    session.loaded.reset()
    assert_keeps_state_until_reset(session, steps)


def test_quantized_inner_tensors_are_real_values(tmp_path):
    model = makers.classifier()
    path = makers.tflite(tmp_path, makers.exported(tmp_path, model), int8=True)
    name = next(name for name in tensor_names(path) if name.endswith("Mean"))
    (pooled,) = Session(litert, path, expose=[name])(IMAGES, names=[name])
    assert pooled.dtype == np.float32
    close(pooled, model.get_layer("pool")(model.get_layer("conv")(IMAGES / 255)), 0.02)


def test_inner_tensors_of_an_all_float16_file():
    names = [name for name in tensor_names(HALVES) if name in tensor_names(tiny.GOOD)]
    half, full = (Session(litert, path, expose=names) for path in (HALVES, tiny.GOOD))
    image = np.random.default_rng(0).random([size or 1 for size in full.inputs[0].shape], np.float32)
    assert len(names) > 8
    for ours, theirs in zip(half(image.astype(np.float16), names=names), full(image, names=names), strict=True):
        close(ours, theirs, 0.05)
    with pytest.raises(UnavailableError, match="only XNNPACK"):
        Session(litert, HALVES, xnnpack=False)(image.astype(np.float16))


@pytest.mark.parametrize(
    ("options", "notes"),
    [({"threads": 1}, []), ({"xnnpack": False}, ["XNNPACK off"]), ({"reference_kernels": True}, ["reference kernels"])],
)
def test_kernels(signatures, options, notes):
    session = Session(litert, signatures, **options)
    close(session(X, signature="encode"), CODE)
    assert session.loaded.notes == notes
    ops = [node["op_name"] for node in session.loaded._interpreter._get_ops_details()]
    assert ("DELEGATE" in ops) == (not notes)


def test_a_delegate_runs_its_share(signatures, delegate):
    session = Session(litert, signatures, delegate=delegate, delegate_options={"op": str(BuiltinOperator.TANH)})
    assert session.loaded.notes == ["the delegate libskip.so took 1 of 2 nodes"]
    close(session(X, signature="encode"), X @ makers.weights(4, 3))


@pytest.mark.filterwarnings("ignore:.*Delegate.__del__")  # LiteRT trips over a library that it could not open.
def test_a_delegate_that_does_not_run_is_unavailable(signatures, delegate):
    with pytest.raises(UnavailableError, match="took none"):
        Session(litert, signatures, delegate=delegate, delegate_options={"op": str(BuiltinOperator.COS)})
    with pytest.raises(UnavailableError, match="the option op is required"):
        Session(litert, signatures, delegate=delegate)
    with pytest.raises(UnavailableError, match="did not load"):
        Session(litert, signatures, delegate=delegate + ".missing")


def test_flex_operators_run_or_are_all_named(tmp_path):
    path = makers.tflite(tmp_path, makers.beyond_builtins(tmp_path), flex=True)
    assert litert.describe(path).runtime == "tensorflow"
    try:
        result = Session(tensorflow, path)(X)
    except ValueError as problem:
        assert "cannot run its Flex operators: FlexErf, FlexMatrixDeterminant. Convert it" in str(problem)
        assert tf.__version__ != "2.19.0"
    else:
        close(result, [[math.erf(x) + X.prod() for x in X[0]]])


def test_flex_operators_that_reach_outside_are_refused(tmp_path):
    read = lambda x: {"y": x + tf.strings.to_number(tf.io.read_file(str(tmp_path / "number")))}  # noqa: E731
    path = makers.tflite(tmp_path, makers.saved_functions(tmp_path, serving_default=read), flex=True)
    with pytest.raises(ValueError, match=r"reach files.*ReadFile"):
        Session(tensorflow, path)


def test_custom_operators_are_all_named(tmp_path):
    path = makers.tflite(tmp_path, makers.beyond_builtins(tmp_path), custom=True)
    with pytest.raises(ValueError, match="lacks its custom operators: Erf, MatrixDeterminant"):
        Session(litert, path)(X)
