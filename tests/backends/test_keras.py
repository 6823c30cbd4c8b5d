import json
import re
import zipfile

import h5py
import numpy as np
import pytest

from backends import makers
from backends.support import IMAGES, Session, X, assert_keeps_state_until_reset, close
from paritop.backends.tensorflow.backend import BACKEND as backend
from paritop.backends.tensorflow.keras.model import keras
from paritop.backends.tensorflow.startup import tf
from paritop.core.model import Precision
from paritop.core.runtime_options import RuntimeOptions

layers = keras.layers


def sequence(folder, *stack, name="net.keras", shape=(4,)):
    return makers.keras_file(folder, keras.Sequential([keras.Input(shape, name="x"), *stack]), name)


@pytest.mark.parametrize("name", ["net.keras", "net.h5"])
def test_runs_in_inference_mode(tmp_path, name):
    model = makers.classifier()
    session = Session(backend, makers.keras_file(tmp_path, model, name))
    (image,), (logits,) = session.inputs, session.outputs
    assert (image.name, image.shape, image.pixels) == ("image", (None, 8, 8, 3), True)
    assert (logits.name, logits.shape, logits.connected) == ("logits", (None, 5), True)
    assert (session.info.precision, session.info.stateful) == (Precision.FP32, False)
    close(session(IMAGES), model(IMAGES))


def test_hdf5_under_the_keras_suffix(tmp_path):
    path = sequence(tmp_path, layers.Activation("tanh"), name="net.h5").rename(tmp_path / "net.keras")
    close(Session(backend, path)(X), np.tanh(X))


def test_settings_that_only_keras_2_wrote(tmp_path):
    path = sequence(
        tmp_path, layers.DepthwiseConv2D(3), layers.Reshape((6, 18)), layers.LSTM(2), name="net.h5", shape=(8, 8, 3)
    )
    expected = keras.saving.load_model(path, compile=False)(IMAGES / 255)
    with h5py.File(path, "a") as file:
        config = file.attrs["model_config"].replace('"depth_multiplier"', '"groups": 1, "depth_multiplier"')
        file.attrs["model_config"] = config.replace('"unroll"', '"time_major": false, "unroll"')
    close(Session(backend, path)(IMAGES / 255), expected)


def as_keras_2_wrote(config, with_modules):
    """The text of a configuration whose wrapped layers have the settings of Keras 2."""
    config = config.replace('"unroll"', '"time_major": false, "unroll"')
    config = config.replace('"depth_multiplier"', '"groups": 1, "kernel_constraint": null, "depth_multiplier"')
    config = config.replace('"axis": -1, "momentum"', '"axis": [3], "batch_input_shape": [null, 2, 2, 2], "momentum"')
    return config if with_modules else re.sub(r'"module": "keras.layers", |, "registered_name": null', "", config)


@pytest.mark.parametrize("with_modules", [True, False])
def test_keras_2_settings_inside_wrappers(tmp_path, with_modules):
    model = keras.Sequential(
        [
            keras.Input((3, 4, 4, 2)),
            layers.TimeDistributed(layers.SeparableConv2D(2, 3)),
            layers.TimeDistributed(layers.BatchNormalization()),
            layers.Reshape((3, 8)),
            layers.Bidirectional(layers.LSTM(3, activation="relu")),
        ]
    )
    draw = np.random.default_rng(0).uniform
    model.set_weights([draw(0.1, 0.6, each.shape) for each in model.weights])
    path, steps = makers.keras_file(tmp_path, model, "net.h5"), makers.weights(2, 3, 4, 4, 2)
    with h5py.File(path, "a") as file:
        file.attrs["model_config"] = as_keras_2_wrote(file.attrs["model_config"], with_modules)
    written = path.read_bytes()
    close(Session(backend, path)(steps), model(steps))
    assert path.read_bytes() == written


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [('"unroll"', '"time_major": true, "unroll"', "time_major"), ('"LSTM"', '"Lambda"', "would run code")],
)
def test_a_wrapper_excuses_nothing_else(tmp_path, old, new, message):
    path = sequence(tmp_path, layers.Bidirectional(layers.LSTM(2)), name="net.h5", shape=(3, 4))
    with h5py.File(path, "a") as file:
        file.attrs["model_config"] = file.attrs["model_config"].replace(old, new)
    with pytest.raises(ValueError, match=message):
        backend.describe(path)


def test_dictionaries_ids_and_unused_inputs(tmp_path):
    model = makers.tagger()
    session = Session(backend, makers.keras_file(tmp_path, model))
    assert [(one.name, one.id_limit, one.connected) for one in session.inputs] == [
        ("ids", 50, True),
        ("spare", None, False),
    ]
    assert {one.name: one.alias for one in session.outputs} == {"tag_head": "tags", "mood_head": "mood"}
    ids, spare = np.array([[1, 49, 7]], np.int32), np.zeros((1, 2), np.float32)
    expected = model({"ids": ids, "spare": spare})
    tags, mood = session(ids, spare, names=["tag_head", "mood_head"])
    close(tags, expected["tags"])
    close(mood, expected["mood"])


@pytest.mark.parametrize(("mean", "pixels"), [([124.0, 116.0, 104.0], True), ([0.48, 0.45, 0.4], False)])
def test_normalization_tells_the_scale(tmp_path, mean, pixels):
    path = sequence(tmp_path, layers.Normalization(mean=mean, variance=[1.0] * 3), shape=(2, 2, 3))
    assert backend.describe(path).signatures[0].inputs[0].pixels is pixels


@pytest.mark.parametrize(
    ("policy", "precision", "dtype"),
    [("mixed_float16", Precision.FP16, "float16"), ("mixed_bfloat16", Precision.BF16, "float32")],
)
def test_half_precision(tmp_path, policy, precision, dtype):
    session = Session(backend, makers.keras_file(tmp_path, makers.classifier(policy)))
    assert (session.info.precision, session.outputs[0].dtype) == (precision, dtype)
    close(session(IMAGES), makers.classifier()(IMAGES), 0.03)


def test_int8_weights(tmp_path):
    model = keras.Sequential([keras.Input((4,)), layers.Dense(6, name="wide"), layers.Dense(2)])
    model.quantize("int8")
    session = Session(backend, makers.keras_file(tmp_path, model), expose=["wide"])
    assert session.info.precision is Precision.DYNAMIC
    close(session(X, names=["wide"])[0], model.layers[0](X))


def test_state(tmp_path):
    path, steps = makers.keras_file(tmp_path, makers.recurrent()), makers.weights(1, 4, 3)
    first = Session(backend, path)(steps)
    close(Session(backend, path)(steps), first)
    assert_keeps_state_until_reset(Session(backend, path), steps)


def test_exposes_layers_of_nested_models(tmp_path):
    base = keras.Sequential([keras.Input((4,)), layers.Activation("tanh", name="squash"), layers.Dense(2)], name="base")
    path = sequence(tmp_path, layers.Rescaling(2.0, name="double"), base)
    names = ["base/squash", "double", "squash"]
    for actual, expected in zip(
        Session(backend, path, expose=names)(X, names=names), [np.tanh(2 * X), 2 * X, np.tanh(2 * X)], strict=True
    ):
        close(actual, expected)
    with pytest.raises(ValueError, match=r"no layer named 'dubble'. Did you mean 'double'"):
        Session(backend, path, expose=["dubble"])


def test_describing_and_loading_read_the_file_once(tmp_path, monkeypatch):
    path, loads, load = sequence(tmp_path, layers.ReLU()), [], keras.saving.load_model
    monkeypatch.setattr(keras.saving, "load_model", lambda *a, **k: loads.append(a) or load(*a, **k))
    Session(backend, path)
    assert len(loads) == 1


def test_threads_can_change_between_loads(tmp_path):
    path = sequence(tmp_path, layers.Activation("tanh"))
    for threads in (1, None):
        close(Session(backend, path, threads=threads)(X), np.tanh(X))
        assert tf.config.threading.get_intra_op_parallelism_threads() == (threads or 0)


@pytest.mark.parametrize("name", ["net.keras", "net.h5"])
def test_a_lambda_is_refused_and_never_runs(tmp_path, name):
    marker = tmp_path / "ran"
    touch = layers.Lambda(lambda x, path: (open(path, "w").close(), x)[1], arguments={"path": str(marker)}, name="own")  # noqa: PTH123
    path = sequence(tmp_path, touch, name=name)
    marker.unlink()
    for opening in (backend.describe, lambda path: backend.load(path, RuntimeOptions())):
        with pytest.raises(ValueError, match=r"Lambda own would run code.*model\.export"):
            opening(path)
    assert not marker.exists()


@pytest.mark.parametrize(
    ("module", "name"),
    [("os", "getcwd"), ("builtins", "print"), ("keras.utils", "to_categorical"), ("keras", "utils.normalize")],
)
def test_only_modelling_functions_may_be_named(tmp_path, module, name):
    path = sequence(tmp_path, layers.Activation("tanh"), name="net.h5")
    with h5py.File(path, "a") as file:
        function = json.dumps({"module": module, "class_name": "function", "config": name})
        file.attrs["model_config"] = file.attrs["model_config"].replace('"tanh"', function)
    with pytest.raises(ValueError, match="will not import"):
        backend.describe(path)


def test_weights_alone(tmp_path):
    makers.classifier().save_weights(tmp_path / "net.weights.h5")
    with pytest.raises(ValueError, match="weights but no architecture"):
        backend.describe(tmp_path / "net.weights.h5")


@pytest.mark.parametrize("name", ["net.keras", "net.h5"])
def test_custom_layers_and_cut_files(tmp_path, name):
    class Mine(layers.Layer):
        def call(self, x):
            return x

    path = sequence(tmp_path, Mine(), name=name)
    with pytest.raises(ValueError, match=r"Mine.*Export it as a SavedModel"):
        backend.describe(path)
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(ValueError, match="cut short"):
        backend.describe(path)


def test_other_files_are_not_read(tmp_path):
    path = sequence(tmp_path, layers.Dense(2), name="net.h5")
    with h5py.File(path, "a") as file:
        file["model_weights/more"] = h5py.ExternalLink("other.h5", "/")
    with pytest.raises(ValueError, match="from another file"):
        backend.describe(path)
    with zipfile.ZipFile(tmp_path / "net.keras", "w") as archive:
        archive.writestr("config.json", json.dumps({}))
        archive.writestr("model.weights.npz", b"")
    with pytest.raises(ValueError, match="pickles"):
        backend.describe(tmp_path / "net.keras")
