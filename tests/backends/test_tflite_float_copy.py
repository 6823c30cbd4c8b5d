"""The graph, the constants and the float copy of quantized TFLite files."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import tiny
from backends import makers
from backends.support import X, close
from backends.tflite_files import (
    CODES,
    INF,
    PICTURES,
    RECIPES,
    Net,
    convert,
    decibels,
    int4_dense,
    opened,
    outputs,
    put_back,
    result,
)
from paritop.backends.litert import packing
from paritop.backends.litert.backend import BACKEND as litert
from paritop.backends.tensorflow.startup import tf
from paritop.core.graph import NumberType, OpFamily
from paritop.core.graph_walk import data_path
from paritop.core.mapped_arrays import store
from paritop.core.runtime_options import RuntimeOptions


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("network"), np.random.default_rng(0)
    shapes = [(3, 3, 3, 48), (48,), (48, 32), (32,)]
    kernel, offset, matrix, bias = (random.normal(0, 0.2, shape).astype(np.float32) for shape in shapes)

    @tf.function(input_signature=[tf.TensorSpec([None, 8, 8, 3])], autograph=False)
    def run(x):
        features = tf.nn.relu(tf.nn.conv2d(x, kernel, 1, "SAME") + offset)
        return tf.reduce_mean(tf.nn.max_pool2d(features, 2, 2, "VALID"), (1, 2)) @ matrix + bias

    tf.saved_model.save(tf.Module(), str(folder / "saved"), signatures=run)
    return folder / "saved", makers.tflite(folder, folder / "saved")


@pytest.mark.parametrize("recipe", RECIPES)
def test_the_copy_of_a_real_conversion_is_its_source(network, tmp_path, recipe):
    (saved, exact), (precision, settings) = network, RECIPES[recipe]
    path = convert(saved, tmp_path / "net.tflite", **settings)
    source, own, info = opened(exact), opened(path), litert.describe(path)
    assert info.precision == precision
    (spec,) = info.signatures[0].inputs
    stored = np.rint(PICTURES / spec.grid.scale + spec.grid.zero_point) if spec.quantized else PICTURES
    real = outputs(own, path, stored.astype(spec.dtype))
    assert decibels(outputs(own.float_copy({}, {}), path, PICTURES), real) > 35

    copy = own.float_copy(put_back(own, source), {})
    for batch in (PICTURES, PICTURES[:1] * 9):
        assert decibels(outputs(copy, path, batch), outputs(source, exact, batch)) > 110
    assert [(op.name, op.outputs) for op in copy.graph().ops] == [(op.name, op.outputs) for op in own.graph().ops]
    assert not any(op.arithmetic.rounds for op in copy.graph().ops)
    conv, original = (next(op for op in one.graph().ops if op.family is OpFamily.CONV) for one in (own, source))
    assert conv.quantizes_input == (recipe == "dynamic")
    assert (own.weights(conv.name) == {}) == (recipe != "fp16")
    for role in ("kernel", "bias"):
        np.testing.assert_array_equal(copy.weights(conv.name)[role], source.weights(original.name)[role])


def test_a_file_that_is_all_float16(tmp_path):
    path = tiny.SAMPLES / "digits/saved_model/digits_float16.tflite"
    own, source = opened(path, xnnpack=False), opened(tiny.GOOD)
    image = makers.weights(*(size or 1 for size in litert.describe(path).signatures[0].inputs[0].shape))
    constants = put_back(own, source)
    assert decibels(outputs(own.float_copy(constants, {}), path, image), outputs(source, tiny.GOOD, image)) > 110
    with (tmp_path / "spill").open("wb") as spill:
        assert {store(own.constant(name).values, spill).path for name in constants} == {str(path.absolute())}


def test_clips_and_overrides(tmp_path):
    net = Net()
    net.tensor("x", (1, 4), "int8", 0.5)
    net.tensor("sum", (1, 4), "int8", 0.5)
    net.tensor("y", (1, 4))
    net.op("ADD", ["x", "x"], "sum", "Add")
    net.op("DEQUANTIZE", ["sum"], "y")
    own = opened(net.write(tmp_path))
    assert set(own.graph().grids) == {"x", "sum", "y"}
    copy = own.float_copy({}, {"x": (0.75, INF), "sum": (-INF, 4)})
    close(result(copy, X), [[1.5, 2, 3, 4]])
    values = copy.compute({"x": X}, {"x": X / 10, "sum": 100 * X}, ["x", "sum", "y"])
    close([values["x"], values["sum"], values["y"]], [np.maximum(X, 0.75), X / 5, 100 * X])


COPYING = {
    "RESIZE_NEAREST_NEIGHBOR": ([4, 4], (1, 4, 4, 1)),
    "RESIZE_BILINEAR": ([4, 4], (1, 4, 4, 1)),
    "RESHAPE": ([1, 4], (1, 4)),
    "TRANSPOSE": ([0, 2, 1, 3], (1, 2, 2, 1)),
    "PAD": ([[0, 0], [1, 1], [0, 0], [0, 0]], (1, 4, 2, 1)),
    "MEAN": ([1], (1, 2, 1)),
}


@pytest.mark.parametrize("kind", COPYING)
def test_the_copy_misreads_codes_where_the_kernel_does(tmp_path, kind):
    net, (operand, shape) = Net(), COPYING[kind]
    net.tensor("x", (1, 2, 2, 1), "int8", 0.02, -9)
    net.constant("operand", operand, "int32")
    net.tensor("y", shape, "int8", 0.05, 11)
    options = {"RESIZE_BILINEAR": "ResizeBilinear", "RESIZE_NEAREST_NEIGHBOR": "ResizeNearestNeighbor"}
    net.op(kind, ["x", "operand"], "y", (options | {"MEAN": "Reducer"}).get(kind, ""))
    own, codes = opened(net.write(tmp_path), xnnpack=False), np.array([-100, -20, 40, 120], np.int8).reshape(1, 2, 2, 1)
    np.testing.assert_allclose(result(own.float_copy({}, {}), result(own, codes, "x")), result(own, codes), atol=0.051)


def test_a_bias_has_the_scale_that_each_kernel_gives_it(tmp_path):
    net, x = Net(), np.zeros((1, 1, 1, 64), np.int8)
    net.tensor("x", x.shape, "int8", 0.5)
    net.constant("bias", [10, -20, 30, 40], "int32", [1.0] * 4)
    for name, scale in (("y", 0.2), ("y2", 0.4)):
        net.constant(f"kernel of {name}", CODES.reshape(4, 1, 1, 64), "int8", [scale] * 4)
        net.tensor(name, (1, 1, 1, 4), "int8", 0.1)
        net.op("CONV_2D", ["x", f"kernel of {name}", "bias"], name, "Conv2D", strideH=1, strideW=1)
    own = opened(net.write(tmp_path))
    for op, step in zip(own.graph().ops, (0.1, 0.2), strict=True):
        values, error = own.constant(op.operands[2])
        close([values, error], [np.array([10, -20, 30, 40]) * step, [step / 2] * 4])
        close(result(own, x, op.name).ravel(), values)
        close(result(own.float_copy({}, {}), x.astype(np.float32), op.name).ravel(), values)


@pytest.mark.parametrize("blockwise", [False, True])
def test_int4_weights(tmp_path, blockwise):
    (net, scales), x = int4_dense(blockwise), makers.weights(1, 64)
    own, steps = opened(path := net.write(tmp_path)), np.repeat(scales, 64 // scales.shape[1], 1)
    assert litert.describe(path).precision == "int4_weights"
    assert {name: each.stored_as for name, each in own.graph().constants.items()} == {"kernel": NumberType.INT4}
    values, error = own.constant("kernel")
    close([values, np.broadcast_to(error, CODES.shape)], [CODES * steps, steps / 2])
    close(result(own.float_copy({}, {}), x), x @ values.T)
    assert decibels(result(own, x), x @ values.T) > 30


def test_a_hybrid_lstm(tmp_path):
    def lstm(quantized):
        net, codes = Net(), np.random.default_rng(0).integers(-127, 128, (8, 4, 4))
        net.tensor("x", (1, 3, 4))
        for at, each in enumerate(codes):
            net.constant(f"w{at}", *((each, "int8", 1 / 256) if quantized else (each / 256,)))
        net.constant("b", X[0] / 4)
        net.tensor("h", (1, 4)).isVariable = net.tensor("c", (1, 4)).isVariable = True
        net.tensor("y", (1, 3, 4))
        operands = ["x", *(f"w{at}" for at in range(8)), *[None] * 3, *"bbbb", None, None, "h", "c"]
        net.op("UNIDIRECTIONAL_SEQUENCE_LSTM", operands, "y", "UnidirectionalSequenceLSTM", fusedActivationFunction=4)
        (folder := tmp_path / str(quantized)).mkdir()
        return opened(net.write(folder))

    own, x = lstm(True), makers.weights(1, 3, 4)
    copy, expected = own.float_copy({}, {}), result(lstm(False), x)
    assert own.graph().ops[0].quantizes_input and 30 < decibels(result(own, x), expected) < 90
    close([result(copy, x), result(copy, x)], [expected, expected])


def test_a_quantized_table_is_no_quantized_activation(tmp_path):
    net = Net()
    net.tensor("x", (2,), "int32")
    net.constant("table", CODES, "int8", 0.5)
    net.tensor("rows", (2, 64), "int8", 0.5)
    net.tensor("y", (2, 64))
    net.op("GATHER", ["table", "x"], "rows", "Gather")
    net.op("DEQUANTIZE", ["rows"], "y")
    info = litert.describe(path := net.write(tmp_path))
    assert (info.precision, info.signatures[0].inputs[0].id_limit) == ("int8_weights", 4)
    table = makers.weights(64, 4).T
    close(result(opened(path).float_copy({"table": table}, {}), np.array([3, 1], np.int32)), table[[3, 1]])


def test_a_quantizer_of_a_constant_is_part_of_the_constant(tmp_path):
    net = Net()
    net.tensor("x", (1, 4))
    net.constant("trained", [0.1, 0.25, -0.25, 100])
    net.tensor("codes", (4,), "int8", 0.5)
    net.tensor("factor", (4,))
    net.tensor("y", (1, 4))
    net.op("QUANTIZE", ["trained"], "codes")
    net.op("DEQUANTIZE", ["codes"], "factor")
    net.op("MUL", ["x", "factor"], "y", "Mul")
    own = opened(net.write(tmp_path), reference_kernels=True)
    assert [op.type for op in own.graph().ops] == ["MUL"] and own.constant("factor").max_error == 0.25
    assert own.graph().constants["factor"].values == (0, 0.5, -0.5, 63.5)
    close(result(own.float_copy({}, {}), X), result(own, X))


def test_an_unknown_operator_keeps_its_rounding(tmp_path):
    net = Net()
    net.tensor("x", (1, 4), "int8", 1.0)
    net.tensor("y", (1, 4, 4), "int8", 1.0)
    net.op("MATRIX_DIAG", ["x"], "y")
    own = opened(net.write(tmp_path))
    assert own.graph().ops[0].arithmetic is NumberType.UNKNOWN
    close(result(own.float_copy({}, {}), X + 0.1), [np.diag([1, 1, 2, 3])])


@pytest.mark.parametrize(("inner_scale", "arithmetic", "factor"), [(0.5, "int8", 2), (0.25, "unknown", 1)])
def test_a_composite(tmp_path, inner_scale, arithmetic, factor):
    net = Net()
    net.tensor("x", (1, 4), "int8", 0.5)
    net.tensor("y", (1, 4), "int8", 0.5)
    net.op("STABLEHLO_COMPOSITE", ["x"], "y", "StableHLOComposite", name="twice", decompositionSubgraphIndex=1)
    net.graph.operators[0].builtinOptions2.compositeAttributes = [0]
    net.subgraph()
    net.tensor("x", (1, 4), "int8", inner_scale)
    net.tensor("y", (1, 4), "int8", 0.5)
    net.op("ADD", ["x", "x"], "y", "Add")
    own = opened(net.write(tmp_path))
    assert own.graph().ops[0].arithmetic == arithmetic and [op.type for op in own.graph().bodies] == ["ADD"]
    close(result(own, (2 * X).astype(np.int8)), factor * X)
    close(result(own.float_copy({}, {}), X + 0.1), 2 * (X + 0.1) if factor == 2 else X)


def test_loops_and_branches(tmp_path):
    first, second = makers.weights(2, 4, 4)

    def run(x):
        _, x = tf.while_loop(lambda at, x: at < 3, lambda at, x: (at + 1, tf.tanh(x @ first)), (0, x))
        return {"y": tf.cond(x[0, 0] > 0, lambda: x @ second, lambda: -x)}

    saved = makers.saved_functions(tmp_path, serving_default=run)
    exact, path = makers.tflite(tmp_path, saved), convert(saved, tmp_path / "half.tflite", types=[tf.float16])
    source, own, info = opened(exact), opened(path), litert.describe(path)
    assert info.precision == "fp16" and len(info.signatures[0].branches) == 1
    copy = own.float_copy(put_back(own, source), {})
    assert sum(op.family is OpFamily.DENSE for op in own.graph().bodies) == 2
    for x in (X, -X):
        expected = outputs(source, exact, x)
        assert decibels(outputs(own, path, x), expected) < 100 < decibels(outputs(copy, path, x), expected)


def test_sparse_weights(tmp_path):
    matrix = makers.weights(4, 64) * (np.random.default_rng(1).random(64) < 0.1)
    saved = makers.saved_functions(tmp_path, serving_default=lambda x: {"y": x @ matrix})
    path = convert(saved, tmp_path / "net.tflite", optimization=tf.lite.Optimize.EXPERIMENTAL_SPARSITY)
    assert any(each.sparsity for each in schema.ModelT.InitFromPackedBuf(path.read_bytes()).subgraphs[0].tensors)
    own = opened(path)
    close(own.weights(own.graph().ops[0].name)["kernel"], matrix.T)
    close([outputs(own, path, X), outputs(own.float_copy({}, {}), path, X)], [X[0] @ matrix] * 2)


def test_a_variable_that_is_read_after_it_is_stored(tmp_path):
    path = makers.tflite(tmp_path, makers.accumulator(tmp_path))
    own, signature = opened(path), litert.describe(path).signatures[0]
    ops = data_path(own.graph().ops, [signature.inputs[0].name], [signature.outputs[0].name])
    assert [op.type for op in ops] == ["SUM", "ADD", "READ_VARIABLE"]
    assert (ops[1].name, ops[2].name) in own.graph().state
    copy = own.float_copy({}, {})
    close([outputs(copy, path, X), outputs(copy, path, X)], [[15.5], [15.5]])


def test_data_left_in_a_computed_tensor_is_what_counts(tmp_path):
    net = Net()
    net.tensor("x", (1, 4))
    net.constant("sizes", [1, 4, 2], "int32")
    net.constant("places", [0, 1], "int32")
    net.constant("stale", [2, 2], "int32")
    net.tensor("y", (2, 2))
    net.op("GATHER", ["sizes", "places"], "stale", "Gather")
    net.op("RESHAPE", ["x", "stale"], "y")
    path = net.write(tmp_path)
    (expected,) = litert.load(path, RuntimeOptions()).run("", {"x": X}, ["y"])
    assert expected.shape == result(opened(path).float_copy({}, {}), X).shape == (2, 2)


def test_constants_beyond_the_reach_of_a_flatbuffer(network, monkeypatch):
    path = network[1]
    expected = outputs(opened(path), path, PICTURES)
    monkeypatch.setattr(packing, "MAX_OFFSET", 1000)
    close(outputs(opened(path).float_copy({}, {}), path, PICTURES), expected)
