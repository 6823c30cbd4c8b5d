"""The constants of SavedModels and frozen graphs, and the float copy of one that is rounded."""

import numpy as np
import pytest

from backends import makers
from backends.support import X, close
from backends.test_keras_float_copy import PICTURE, network
from paritop.backends.tensorflow.backend import BACKEND as backend
from paritop.backends.tensorflow.keras.model import keras
from paritop.backends.tensorflow.startup import tf
from paritop.core.graph import NumberType, OpFamily
from paritop.core.model import Precision
from paritop.core.runtime_options import RuntimeOptions

W = makers.weights(4, 4)
fake = tf.quantization


def inspect(path):
    return backend.inspect(path, backend.describe(path).signatures[0].name, RuntimeOptions(optimise=False))


def saved(folder, function, initial=W):
    """A SavedModel of `y` = function(x, a variable)."""
    module = tf.Module()
    module.w = tf.Variable(initial, name="w")
    return makers.saved_functions(folder, module=module, serving_default=lambda x: {"y": function(x, module.w)})


def output(inspector, x=X, **overrides):
    name = inspector.graph().ops[-1].outputs[0]
    return inspector.compute({"x": x}, overrides, [name])[name]


def of_kind(inspector, kind):
    return [op for op in inspector.graph().ops if op.kind == kind]


@pytest.mark.parametrize("make", [makers.exported, makers.frozen_graph])
def test_every_weight_is_read_by_an_operator(tmp_path, make):
    model = network()
    inspector = inspect(make(tmp_path, model))
    graph = inspector.graph()
    read = {name for op in (*graph.ops, *graph.bodies) for name in op.operands}
    assert read >= graph.constants.keys()
    found = {name: inspector.constant(name).values for name in graph.constants}
    assert all(found[name].shape == each.shape for name, each in graph.constants.items())
    for weight in model.get_weights():
        assert any(np.array_equal(weight, values) for values in found.values())
    known = {"x", *found}
    for op in graph.ops:
        assert known >= set(op.operands)
        known.update(op.outputs)
    (root,) = of_kind(inspector, "rsqrt")
    expected = (model.get_layer("norm").moving_variance.numpy() + 1e-3) ** -0.5
    close(inspector.compute({}, {}, root.outputs)[root.outputs[0]].ravel(), expected)


def test_constants_in_a_branch(tmp_path):
    def branch(x, w):
        return tf.cond(tf.reduce_sum(x) > 0, lambda: x @ w, lambda: x @ tf.constant(-W))

    inspector = inspect(saved(tmp_path, branch))
    kernels = [op.operands[1] for op in inspector.graph().bodies if op.family is OpFamily.DENSE]
    close([inspector.constant(name).values for name in kernels], [W, -W], 0)
    copy = inspector.float_copy(dict(zip(kernels, (2 * W, 3 * W), strict=True)), {})
    close([output(copy), output(copy, -X), output(inspector)], [2 * X @ W, -3 * X @ W, X @ W])


def test_a_variable_can_be_overridden(tmp_path):
    inspector = inspect(saved(tmp_path, tf.matmul))
    close([output(inspector, w=-W), output(inspector)], [-X @ W, X @ W])


def test_a_fused_batch_norm(tmp_path):
    def norm(x, w):
        return tf.compat.v1.nn.fused_batch_norm(x[:, None, None], w[0], w[1], w[2], w[3] ** 2, is_training=False)[0]

    inspector = inspect(saved(tmp_path, norm))
    weights = inspector.weights(of_kind(inspector, "batchnorm")[0].name)
    close(X * weights["factor"] + weights["shift"], output(inspector)[0, 0])


@pytest.mark.parametrize("make", [makers.exported, makers.frozen_graph])
@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_mixed_precision(tmp_path, make, policy):
    def model(policy):
        keras.utils.set_random_seed(0)
        x = keras.Input(batch_shape=(1, 16, 3), name="x")
        return keras.Model(x, keras.layers.LSTM(3, dtype=policy)(keras.layers.Dense(4, dtype=policy)(x)))

    steps = PICTURE.reshape(1, 16, 3)
    inspector, exact = inspect(make(tmp_path, rounded := model(policy))), model("float32")
    exact.set_weights(rounded.get_weights())
    assert inspector.graph().has_float_copy and np.abs(output(inspector, steps) - exact(steps)).max() > 1e-5
    close(output(inspector.float_copy({}, {}), steps), exact(steps), 1e-6)


def test_weights_that_are_stored_in_float16(tmp_path):
    inspector = inspect(saved(tmp_path, lambda x, _: x @ tf.cast(tf.constant(W.astype(np.float16)), tf.float32)))
    ((name, constant),) = inspector.graph().constants.items()
    assert constant.stored_as is NumberType.FP16 and not of_kind(inspector, "cast")
    close(output(inspector.float_copy({}, {})), X @ W.astype(np.float16), 1e-6)
    close(output(inspector.float_copy({name: W}, {})), X @ W, 1e-6)


@pytest.mark.parametrize(
    "quantize",
    [
        lambda w: fake.fake_quant_with_min_max_args(w, -2, 2, narrow_range=True),
        lambda w: fake.fake_quant_with_min_max_vars_per_channel(w, [-2.0, -3, -4, -5], [2.0, 3, 4, 5]),
        lambda w: fake.quantize_and_dequantize_v2(w, -2, 2, range_given=True),
        lambda w: fake.quantize_and_dequantize_v2(w, [0.0] * 4, [0.0] * 4, axis=0),
    ],
)
def test_quantization_aware_training(tmp_path, quantize):
    def trained(x, w):
        return fake.fake_quant_with_min_max_vars(fake.fake_quant_with_min_max_args(x, -1, 2) @ quantize(w), 0.0, 6.0)

    path = saved(tmp_path, trained)
    inspector = inspect(path)
    graph, (product,), (_, last) = inspector.graph(), of_kind(inspector, "matmul"), of_kind(inspector, "fakequantize")
    assert backend.describe(path).precision is Precision.INT8 and graph.has_float_copy
    close(graph.grids[last.outputs[0]].span, (0, 6))
    values, max_error = inspector.constant(kernel := product.operands[1])
    assert graph.constants[kernel].stored_as is NumberType.INT8
    close(values, quantize(W), 0)
    assert 0.5 < (np.abs(values - W) / max_error).max() < 1.001
    close(output(inspector.float_copy({}, {})), X @ values)
    copy = inspector.float_copy({kernel: W}, {last.outputs[0]: (0, np.inf)})
    close(output(copy), np.maximum(X @ W, 0), 1e-6)
    close(copy.weights(product.name)["kernel"], W.T, 0)
    assert [op.name for op in copy.graph().ops] == [op.name for op in graph.ops] and not copy.graph().grids


def test_integer_kernels_are_unknown(tmp_path):
    def product(x, codes):
        return tf.cast(tf.matmul(tf.cast(x, tf.int8), codes, output_type=tf.int32), tf.float32)

    inspector = inspect(saved(tmp_path, product, np.int8(W * 50)))
    (op,) = [op for op in inspector.graph().ops if op.family is OpFamily.DENSE]
    assert (op.arithmetic, inspector.graph().has_float_copy) == (NumberType.UNKNOWN, False)
    assert not inspector.weights(op.name)


def test_noise_reads_no_values(tmp_path):
    graph = inspect(saved(tmp_path, lambda x, _: x + tf.random.normal(tf.shape(x)))).graph()
    assert [op.inputs for op in graph.ops if op.family is OpFamily.RANDOM] == [()]
