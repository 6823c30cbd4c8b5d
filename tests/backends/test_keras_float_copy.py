"""The constants of Keras layers, and the float copy of a model that is rounded."""

import numpy as np
import pytest

from backends import makers
from backends.support import X, close
from paritop.backends.tensorflow.backend import BACKEND as backend
from paritop.backends.tensorflow.keras.model import keras
from paritop.core.graph import NumberType
from paritop.core.runtime_options import RuntimeOptions

layers = keras.layers
PICTURE = makers.weights(1, 4, 4, 3)
RAMP = np.arange(4, dtype=np.float32) / 3


def network(policy="float32"):
    keras.config.set_dtype_policy(policy)
    try:
        x = keras.Input(batch_shape=PICTURE.shape, name="x")
        y = layers.Rescaling([0.1, 0.2, 0.3], -1 / 3, name="scale")(x)
        y = layers.Normalization(mean=[0.1, -0.2, 0.3], variance=[0.2, 0.3, 0.4], name="centre")(y)
        y = layers.BatchNormalization(name="norm")(layers.SeparableConv2D(4, 3, name="conv")(y))
        y = layers.EinsumDense("abc,cd->abd", (4, 5), name="mix")(layers.Reshape((4, 4))(y))
        y = layers.MultiHeadAttention(2, 3, name="attend")(y, y)
        y = layers.Bidirectional(layers.LSTM(3), name="both")(y)
        model = keras.Model(x, layers.Dense(3, name="y")(y))
    finally:
        keras.config.set_dtype_policy("float32")
    draw = np.random.default_rng(0).normal
    model.set_weights([draw(0, 0.5, each.shape) ** (1 + ("variance" in each.name)) for each in model.weights])
    return model


def inspect(folder, model):
    return backend.inspect(makers.keras_file(folder, model), "", RuntimeOptions(optimise=False))


def held_by(inspector, name):
    graph = inspector.graph()
    (op,) = [op for op in graph.ops if op.name == name]
    return [inspector.constant(each).values for each in op.operands if each in graph.constants]


def output(inspector, x=PICTURE):
    return inspector.compute({"x": x}, {}, ["y"])["y"]


@pytest.fixture(scope="module")
def exact(tmp_path_factory):
    return (model := network()), inspect(tmp_path_factory.mktemp("exact"), model)


def test_every_weight_is_an_operand_of_its_layer(exact):
    model, inspector = exact
    expected = {layer.name: layer.get_weights() for layer in model.layers if layer.weights}
    expected |= {"scale": [[0.1, 0.2, 0.3], -1 / 3], "centre": [[0.1, -0.2, 0.3], [0.2, 0.3, 0.4]]}
    expected["attend"].append(3**-0.5)
    expected["norm"].append(1e-3)
    for name, arrays in expected.items():
        found = held_by(inspector, name)
        assert all(any(np.array_equal(one, np.float32(array)) for one in found) for array in arrays), name


@pytest.mark.parametrize("name", ["scale", "centre", "norm"])
def test_factors_and_shifts(exact, name):
    _, inspector = exact
    (source,) = [op.operands[0] for op in inspector.graph().ops if op.name == name]
    values, weights = inspector.compute({"x": PICTURE}, {}, [source, name]), inspector.weights(name)
    assert weights["factor"].dtype == weights["shift"].dtype == np.float64 and weights["factor"].ndim == 1
    close(values[source] * weights["factor"] + weights["shift"], values[name])


def test_numbers_and_arrays_are_operands_in_their_places(tmp_path):
    x = keras.Input((4,), name="x")
    inspector = inspect(tmp_path, keras.Model(x, layers.Identity(name="y")(2 - x * RAMP)))
    graph = inspector.graph()
    product, difference, _ = graph.ops
    assert (product.kind, difference.kind, difference.operands[1]) == ("mul", "sub", product.name)
    assert graph.constants[product.operands[1]].values == tuple(RAMP)
    close(output(inspector.float_copy({difference.operands[0]: np.array(5, np.float32)}, {}), X), 5 - X * RAMP)


def test_a_copy_uses_other_constants_and_leaves_the_model_alone(exact):
    model, inspector = exact
    kernel, scale = makers.weights(6, 3), np.ones(3, np.float32)
    copy = inspector.float_copy({"y/kernel": kernel, "scale/scale": scale}, {})
    values = copy.compute({"x": PICTURE}, {}, ["scale", "both", "y"])
    close(values["scale"], PICTURE - 1 / 3)
    close(values["y"], values["both"] @ kernel + model.get_layer("y").bias.numpy())
    close(copy.weights("y")["kernel"], kernel.T)
    close(output(inspector), model(PICTURE))


@pytest.mark.parametrize(("policy", "kind"), [("mixed_float16", NumberType.FP16), ("mixed_bfloat16", NumberType.BF16)])
def test_mixed_precision(tmp_path, policy, kind):
    inspector, expected = inspect(tmp_path, network(policy)), network()(PICTURE)
    assert {op.arithmetic for op in inspector.graph().ops} == {kind} and inspector.graph().has_float_copy
    assert np.abs(output(inspector) - expected).max() > 1e-5
    close(output(inspector.float_copy({}, {})), expected, 1e-6)


@pytest.mark.parametrize("kind", [NumberType.FP16, NumberType.INT8])
def test_rounded_weights_can_be_put_back(tmp_path, kind):
    source, rounded = network(), network("float16" if kind is NumberType.FP16 else "float32")
    if kind is NumberType.INT8:
        for name in ("mix", "y"):
            rounded.get_layer(name).quantize("int8")
    inspector, originals = inspect(tmp_path, rounded), {each.path: each.numpy() for each in source.weights}
    graph, put_back = inspector.graph(), {}
    for name in (name for name, each in graph.constants.items() if each.stored_as is kind):
        values, max_error = inspector.constant(name)
        limit = np.abs(values) * 2**-11 + 1e-7 if max_error is None else max_error * 1.001
        near = (one for one in originals.values() if one.shape == values.shape)
        (put_back[name],) = [one for one in near if (np.abs(one - values) <= limit).all()]
    assert len(put_back) >= 2 and graph.has_float_copy
    decoded, restored = inspector.float_copy({}, {}), inspector.float_copy(put_back, {})
    close(output(decoded), output(inspector), 0.03)
    assert np.abs(output(decoded) - source(PICTURE)).max() > 1e-5
    close(output(restored), source(PICTURE), 1e-6)
    assert {op.arithmetic for op in restored.graph().ops} == {NumberType.FP32}


def test_an_int8_table(tmp_path):
    model = makers.tagger()
    table = model.get_layer("embed").embeddings.numpy()
    model.quantize("int8")
    inspector = inspect(tmp_path, model)
    (lookup,) = [op for op in inspector.graph().ops if op.ids]
    values, max_error = inspector.constant(lookup.operands[1])
    assert lookup.ids == ("ids", 50) and (np.abs(values - table) <= max_error * 1.001).all()
    close(max_error.max(1), np.abs(table).max(1) / 254)


def test_another_mode_is_unknown(tmp_path):
    model = keras.Sequential([keras.Input((4,)), layers.Dense(2)])
    model.quantize("float8")
    graph = inspect(tmp_path, model).graph()
    assert (graph.ops[0].arithmetic, graph.has_float_copy) == (NumberType.UNKNOWN, False)


def test_a_copy_starts_from_the_initial_state(tmp_path):
    inspector, steps = inspect(tmp_path, makers.recurrent()), {"steps": makers.weights(1, 4, 3)}
    copy = inspector.float_copy({name: inspector.constant(name).values for name in inspector.graph().constants}, {})
    for _ in range(2):
        close(copy.compute(steps, {}, ["memory"])["memory"], inspector.compute(steps, {}, ["memory"])["memory"])
