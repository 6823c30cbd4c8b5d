"""The float copy of an ONNX file, and the constants that go into it."""

import itertools

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import InferenceSession, quantization
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.float16 import convert_float_to_float16

from backends.support import close
from paritop.backends.onnxruntime import part_sessions
from paritop.backends.onnxruntime.backend import BACKEND
from paritop.backends.onnxruntime.session import session_options
from paritop.core.graph import NumberType, OpFamily
from paritop.core.runtime_options import RuntimeOptions
from paritop.core.tensors import QuantizationGrid

U8, I8 = quantization.QuantType.QUInt8, quantization.QuantType.QInt8
EXACT = 110
"""Decibels that only float32 reaches."""


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(0, 0.5, shape).astype(np.float32)


def decibels(actual, expected):
    assert actual.shape == expected.shape
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    return 10 * np.log10(np.sum(expected**2) / (np.sum((actual - expected) ** 2) + 1e-30))


def typed(code, values):
    return np.asarray(values, np.float32).astype(helper.tensor_dtype_to_np_dtype(code))


def write(path, graph, opset=21, **constants):
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "com.microsoft" : 1, "acme" : 1]>'
    model = onnx.parser.parse_model(f"{header} g {graph}")
    for name, value in constants.items():
        array = np.asarray(value, np.float32 if isinstance(value, float) else None)
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    onnx.save(model, path)
    return path


def inspect(path, optimise=False):
    return BACKEND.inspect(path, "", RuntimeOptions(optimise=optimise))


def output(inspector, inputs):
    return inspector.compute(inputs, {}, ["y"])["y"]


def restored(inspector, originals):
    """For each rounded constant, the original that lies within its rounding. Every one must have one."""
    found = {}
    for name, constant in inspector.graph().constants.items():
        if constant.stored_as.rounds and constant.values != (0,):
            values, error = inspector.constant(name)
            error = np.abs(values) / 2048 + 1e-7 if error is None else error * 1.001 + np.abs(values) / 1e6
            views = (one.transpose(axes) for one in originals for axes in itertools.permutations(range(one.ndim)))
            found[name] = next(v for v in views if v.shape == constant.shape and (np.abs(v - values) <= error).all())
    assert found
    return found


def assert_copies(source, converted, inputs, precision, rounded=15, clips=()):
    """The copy has every tensor of the file but for rounding, and is the source once its constants are put back."""
    original, file = inspect(source), inspect(converted)
    graph, originals = file.graph(), [original.constant(name).values for name in original.graph().constants]
    assert BACKEND.describe(converted).precision == precision
    assert NumberType.UNKNOWN not in {op.arithmetic for op in (*graph.ops, *graph.bodies)}
    names = [name for op in graph.ops for name in op.outputs]
    stored = {
        spec.name: inputs[spec.name].astype(spec.dtype) for spec in BACKEND.describe(converted).signatures[0].inputs
    }
    clips = {name: (0, np.inf) for name in graph.grids if name.startswith(clips)}
    real, unrounded = file.compute(stored, {}, names), file.float_copy({}, clips).compute(inputs, {}, names)
    assert list(real) == list(unrounded) == names
    for name in (each for each in names if not any(each == op.inputs[0] for op in graph.ops if op.outputs[0] in clips)):
        assert decibels(unrounded[name], real[name]) > rounded, name
    copy = file.float_copy(restored(file, originals), clips)
    assert decibels(output(copy, inputs), output(original, inputs)) > EXACT
    assert {op.arithmetic for op in copy.graph().ops} == {NumberType.FP32}
    assert [op.name for op in copy.graph().ops] == [op.name for op in graph.ops]
    return file, copy


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, inputs):
        self.pending = [inputs]

    def get_next(self):
        return self.pending.pop() if self.pending else None


NETWORK = """(float[2,4,6,6] x) => (float[2,8] y) {
    a = Conv<pads=[1,1,1,1]>(x, k, kb) relu = Relu(a) b = Add(relu, offset) s = Sigmoid(b) m = Mul(b, s)
    l = LeakyRelu<alpha=0.2>(m) c = Concat<axis=1>(l, relu) p = Pad(c, pads) d = MaxPool<kernel_shape=[2,2]>(p)
    v = AveragePool<kernel_shape=[2,2]>(d) e = GlobalAveragePool(v) f = Reshape(e, rows) g = Gemm<transB=1>(f, w, wb)
    h = MatMul(g, u) y = Softmax(h) }"""
WEIGHTS = {
    "k": noise(3, 4, 3, 3), "kb": noise(3), "offset": noise(3, 1, 1), "w": noise(5, 6) / 2, "wb": noise(5),
    "u": noise(5, 8), "pads": np.array([0, 0, 1, 0, 0, 0, 0, 1]), "rows": np.array([2, 6]),
}  # fmt: skip
PICTURES = {"x": noise(2, 4, 6, 6)}


@pytest.mark.parametrize(
    ("style", "activations", "options", "precision"),
    [
        ("QOperator", U8, {"weight_type": U8}, "int8"),
        ("QOperator", U8, {"per_channel": True, "reduce_range": True}, "int8"),
        ("QDQ", I8, {"per_channel": True}, "int8"),
        ("QDQ", U8, {"extra_options": {"AddQDQPairToWeight": True, "UseQDQContribOps": True}}, "int8"),
        ("QDQ", quantization.QuantType.QUInt16, {}, "int16x8"),
    ],
)
def test_static_quantization(tmp_path, style, activations, options, precision):
    source, path = write(tmp_path / "net.onnx", NETWORK, **WEIGHTS), tmp_path / "int8.onnx"
    chosen = {"quant_format": quantization.QuantFormat[style], "activation_type": activations}
    quantization.quantize_static(source, path, Calibration(PICTURES), **chosen, **options)
    file, copy = assert_copies(source, path, PICTURES, precision, clips=("relu_Q", "a_q"))
    conv, dense = (next(op for op in file.graph().ops if op.kind == kind) for kind in ("conv", "gemm"))
    assert len(conv.operands) == 3 and file.graph().constants[conv.operands[2]].stored_as is NumberType.INT32
    for op, kernel, bias in ((conv, "k", "kb"), (dense, "w", "wb")):
        np.testing.assert_equal(copy.weights(op.name), {"kernel": WEIGHTS[kernel], "bias": WEIGHTS[bias]})
    zeros = {dense.inputs[0]: np.zeros((2, 6), np.float32)}
    close(copy.compute(PICTURES, zeros, dense.outputs)[dense.outputs[0]][0], WEIGHTS["wb"])


LANGUAGE = """(int64[4,2] ids) => (float[4,2,64] y) {
    e = Gather(table, ids) states = LSTM<hidden_size=16, direction="bidirectional">(e, w, r, b)
    t = Transpose<perm=[0,2,1,3]>(states) f = Reshape(t, rows) c = Conv(f, k, kb) y = MatMul(c, u) }"""
LANGUAGE_WEIGHTS = {
    "table": noise(20, 64), "w": noise(2, 64, 64) / 4, "r": noise(2, 64, 16) / 4, "b": noise(2, 128),
    "rows": np.array([4, 2, 32]), "k": noise(2, 2, 1), "kb": noise(2), "u": noise(32, 64),
}  # fmt: skip
IDS = {"ids": np.arange(8).reshape(4, 2) * 2}


@pytest.mark.parametrize("per_channel", [False, True])
def test_dynamic_quantization(tmp_path, per_channel):
    source, path = write(tmp_path / "net.onnx", LANGUAGE, **LANGUAGE_WEIGHTS), tmp_path / "int8.onnx"
    quantization.quantize_dynamic(source, path, per_channel=per_channel, weight_type=U8, reduce_range=True)
    file, copy = assert_copies(source, path, IDS, "int8_dynamic")
    ops = {op.type: op for op in file.graph().ops}
    assert ops["Gather"].ids == ("ids", 20) and not file.graph().grids
    assert all(ops[kind].quantizes_input for kind in ("ConvInteger", "MatMulInteger", "DynamicQuantizeLSTM"))
    assert file.weights(ops["MatMulInteger"].name) == {}
    np.testing.assert_array_equal(copy.weights(ops["MatMulInteger"].name)["kernel"], LANGUAGE_WEIGHTS["u"].T)


LOOKUP = "(int64[4,2] ids) => (float[4,2,96] y) { e = Gather(table, ids) m = MatMul(e, w) y = MatMul(m, u) }"
LOOKUP_WEIGHTS = {"table": noise(20, 64), "w": noise(64, 40), "u": noise(40, 96)}


@pytest.mark.parametrize(
    "options",
    [
        {"is_symmetric": True, "accuracy_level": 4},
        {"is_symmetric": False},
        {"bits": 8},
        {"is_symmetric": True, "op_types_to_quantize": ("MatMul", "Gather")},
        {"is_symmetric": False, "op_types_to_quantize": ("MatMul", "Gather")},
        {"is_symmetric": True, "quant_format": quantization.QuantFormat.QDQ},
        {"is_symmetric": False, "quant_format": quantization.QuantFormat.QDQ},
    ],
    ids=str,
)
def test_weights_in_blocks(tmp_path, options):
    source = write(tmp_path / "net.onnx", LOOKUP, **LOOKUP_WEIGHTS)
    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=16, **options)
    quantizer.process()
    onnx.save(quantizer.model.model, path := tmp_path / "q4.onnx")
    precision, rounds_input = "int8_weights" if "bits" in options else "int4_weights", "accuracy_level" in options
    file, _ = assert_copies(source, path, IDS, precision, rounded=30 if rounds_input else EXACT)
    assert file.graph().ops[-1].quantizes_input is rounds_input
    assert [op.weights for op in file.graph().ops] == [each.size for each in LOOKUP_WEIGHTS.values()]


@pytest.mark.parametrize("table", [MatMulBnb4Quantizer.FP4, MatMulBnb4Quantizer.NF4])
def test_weights_from_a_table_of_codes(tmp_path, table):
    source = write(tmp_path / "net.onnx", LOOKUP, **LOOKUP_WEIGHTS)
    quantizer = MatMulBnb4Quantizer(onnx.load(source), table, 64)
    quantizer.process()
    onnx.save(quantizer.model.model, path := tmp_path / "bnb4.onnx")
    assert_copies(source, path, IDS, "int4_weights", rounded=EXACT)


BYTES = np.random.default_rng(0).integers(0, 128, (8, 16)).astype(np.uint8)
CODES = {
    "s": 0.02, "t": 0.05, "z": np.uint8(120), "other": np.uint8(100), "bytes": BYTES, "bias": noise(16),
    "scales": np.abs(noise(16)) / 50, "kernel": BYTES[:4].reshape(2, 8, 2, 2), "sums": np.array([900, -500], np.int32),
    "cube": np.array([1, 2, 2, 8]), "pads": np.array([0, 1, 0, 1]), "low": np.uint8(110), "mask": BYTES[:4, :8] > 60,
    "wide": np.tile(BYTES, 3)[:, :24].copy(), "thirds": noise(24), "rows": np.array([1, 4, 8]), "small": 0.002,
    "ids": np.array([[1, 0, 3]], np.int32), "blocks": np.abs(noise(8, 2)), "middles": BYTES[:, :1].copy(),
    "gamma": BYTES[0].copy(), "one": 1.0, "medium": 0.008,
}  # fmt: skip
ON_CODES = {
    "another zero point": "y = DequantizeLinear(q, s, other)",
    "another scale": "p = Transpose(q) y = DequantizeLinear(p, t, z)",
    "padding with the code 0": "p = Pad(q, pads) y = DequantizeLinear(p, s, z)",
    "a clip": "p = Clip(q, low) y = DequantizeLinear(p, s, z)",
    "a join of two scales": "r = QuantizeLinear(x, t, z) p = Concat<axis=0>(q, r) y = DequantizeLinear(p, s, z)",
    "codes as numbers": "y = Cast<to=1>(q)",
    "one constant read in two ways": """p = Gather(bytes, ids) a = DequantizeLinear(p, s, z)
        r = Gather(bytes, ids) b = DequantizeLinear(r, t, other) y = Add(a, b)""",
    "a lost zero point": """d, ds, dz = DynamicQuantizeLinear(x) p = MatMulInteger(d, bytes) c = Cast<to=1>(p)
        both = Mul(scales, ds) y = Mul(c, both)""",
    "where": "p = com.microsoft.QLinearWhere(mask, q, s, z, q, t, z, t, z) y = DequantizeLinear(p, t, z)",
    "DynamicQuantizeMatMul": "y = com.microsoft.DynamicQuantizeMatMul(x, bytes, small, other, bias)",
    "MatMulIntegerToFloat": "y = com.microsoft.MatMulIntegerToFloat(q, bytes, s, scales, z, other, bias)",
    "QGemm": "y = com.microsoft.QGemm<alpha=0.5>(q, s, z, bytes, s, other, thousands)",
    "channels last": """c = Reshape(q, cube)
        v = com.microsoft.QLinearConv<channels_last=1, pads=[1,1,1,1]>(c, s, z, kernel, medium, other, s, z, sums)
        m = com.microsoft.NhwcMaxPool<kernel_shape=[2,1]>(v)
        a = com.microsoft.QLinearAveragePool<channels_last=1, kernel_shape=[1,2]>(m, s, z, s, z)
        p = com.microsoft.QLinearGlobalAveragePool<channels_last=1>(a, s, z, s, low)
        b = DequantizeLinear(a, s, z) d = DequantizeLinear(p, s, low) y = Add(b, d)""",
    "attention": """c = Reshape(q, rows)
        y = com.microsoft.QAttention<num_heads=2>(c, wide, thirds, s, small, "", z, other)""",
    "embeddings": """y, count = com.microsoft.QEmbedLayerNormalization(
        ids, ids, bytes, bytes, bytes, gamma, gamma, "", s, t, s, s, t, z, other, z, low, z)""",
    "packed table": "y = com.microsoft.GatherBlockQuantized<block_size=16>(bytes, ids, blocks)",
    "packed zero points": "y = com.microsoft.GatherBlockQuantized<block_size=16>(bytes, ids, blocks, middles)",
    "a scale as plain arithmetic": "c = Cast<to=1>(bytes) d = Sub(c, one) w = Mul(d, scales) y = MatMul(x, w)",
}


@pytest.mark.parametrize("case", ON_CODES)
def test_the_copy_does_what_the_file_does_with_codes(tmp_path, case):
    graph = f"(float[4,8] x) => (y) {{ q = QuantizeLinear(x, s, z) {ON_CODES[case]} }}"
    path = write(tmp_path / "net.onnx", graph, **CODES, thousands=np.arange(16, dtype=np.int32) * 1000)
    inputs, file = {"x": noise(4, 8)}, inspect(path)
    assert NumberType.UNKNOWN not in {op.arithmetic for op in file.graph().ops}
    expected, actual = InferenceSession(path).run(None, inputs)[0], output(file.float_copy({}, {}), inputs)
    assert decibels(actual, expected) > 28
    if case.startswith(("another", "padding")):  # Nothing is rounded: the copy follows a change of less than a step.
        assert not np.array_equal(output(file.float_copy({}, {}), {"x": inputs["x"] + 1e-5}), actual)


def test_an_operator_that_is_not_known_keeps_the_rounding_around_it(tmp_path):
    graph = """(float[4,8] x) => (float[4,8] y) {
        q = QuantizeLinear(x, s, z) [flip] p = BitwiseNot(q) d = DequantizeLinear(p, t, z) y = Sin(d) }"""
    file, inputs = inspect(write(tmp_path / "net.onnx", graph, s=0.02, t=0.05, z=np.uint8(120))), {"x": noise(4, 8)}
    copy, names = file.float_copy({}, {}), ["p", "y"]
    assert [op.name for op in copy.graph().ops if op.arithmetic is NumberType.UNKNOWN] == ["flip"]
    np.testing.assert_equal(copy.compute(inputs, {}, names), file.compute(inputs, {}, names))


@pytest.mark.parametrize(("step", "precision"), [("Blur(x, floats)", "fp32"), ("Blur(x, bytes)", "unknown")])
def test_a_custom_operator_is_not_taken_for_float_if_it_reads_bytes(tmp_path, step, precision):
    graph = f"(float[4] x) => (float[4] y) {{ y = acme.{step} }}"
    assert BACKEND.describe(write(tmp_path / "net.onnx", graph, floats=noise(16), bytes=BYTES)).precision == precision


@pytest.mark.parametrize(
    "code",
    [
        *(TensorProto.INT4, TensorProto.UINT4, TensorProto.INT16, TensorProto.FLOAT8E4M3FN),
        *(TensorProto.FLOAT8E4M3FNUZ, TensorProto.FLOAT8E5M2, TensorProto.FLOAT8E5M2FNUZ),
    ],
)
def test_a_quantizer_on_a_constant_decodes_as_the_runtime_does(tmp_path, code):
    graph = """(float[3,8] x) => (float[3,5] y) {
        q = QuantizeLinear<axis=1>(w, s, z) d = DequantizeLinear<axis=1>(q, s, z) y = MatMul(x, d) }"""
    kernel, zeros = noise(8, 5), typed(code, np.full(5, 8 * (code == TensorProto.UINT4)))
    path = write(tmp_path / "net.onnx", graph, w=kernel, s=np.abs(kernel).max(axis=0) / 7, z=zeros)
    file, inputs = inspect(path), {"x": noise(3, 8)}
    assert (len(file.graph().ops), list(file.graph().constants)) == (1, ["d"])
    values, error = file.constant("d")
    assert 0.5 < (np.abs(values - kernel) / error).max() <= 1.001
    close(output(file, inputs), inputs["x"] @ values)


@pytest.mark.parametrize("code", [TensorProto.BFLOAT16, TensorProto.FLOAT8E4M3FN, TensorProto.FLOAT8E5M2FNUZ])
@pytest.mark.parametrize("raw", [False, True])
def test_floats_that_numpy_lacks(tmp_path, code, raw):
    graph, kernel = "(float[8,5] x) => (float[8,5] y) { d = Cast<to=1>(w) y = Mul(x, d) }", typed(code, noise(8, 5) / 9)
    model = onnx.load(path := write(tmp_path / "net.onnx", graph))
    model.graph.initializer.append(helper.make_tensor("w", code, (8, 5), kernel.tobytes() if raw else kernel, raw))
    onnx.save(model, path)
    np.testing.assert_array_equal(inspect(path).constant("d").values, kernel.astype(np.float32))


def test_grids(tmp_path):
    graph = """(float[4,2] x) => (float[4,2] y) {
        a = QuantizeLinear<output_dtype=3>(x, s) b = DequantizeLinear(a, s)
        c = QuantizeLinear(b, both) d = DequantizeLinear(c, both)
        e = QuantizeLinear(d, s, z) y = DequantizeLinear(e, s, z) }"""
    both, zero = np.array([0.5, 1], np.float32), typed(TensorProto.FLOAT8E4M3FN, 0)
    model = onnx.load(path := write(tmp_path / "net.onnx", graph, s=0.25, both=both, z=zero))
    model.graph.value_info.append(helper.make_tensor_value_info("b", TensorProto.FLOAT, [4, 2]))
    onnx.save(model, path)
    grids, fed = inspect(path).graph().grids, dict.fromkeys("ae", np.full((4, 2), -3.1, np.float32))
    assert (grids["a"], grids["y"]) == (QuantizationGrid(0.25, 0, -128, 127), QuantizationGrid(0.25, 0, -448, 448))
    assert (grids["d"].channel_spans, grids["d"].channel_axis) == (((0, 127.5), (0, 255)), -1)
    close(list(inspect(path).compute({"x": noise(4, 2)}, fed, ["b", "y"]).values()), np.full((2, 4, 2), -3))


def test_quantized_inputs_and_outputs_are_real_in_the_copy_and_only_clips_are_left(tmp_path):
    graph = """(uint8[3] x) => (uint8[3] y) { d = DequantizeLinear(x, s, z) n = Neg(d) y = QuantizeLinear(n, s, z) }"""
    file = inspect(write(tmp_path / "net.onnx", graph, s=0.5, z=np.uint8(10)))
    real = {"x": np.array([-900.1, 0.1, 900], np.float32)}
    close(output(file.float_copy({}, {}), real), -real["x"])
    close(output(file.float_copy({}, {"x": (-np.inf, 2), "y": (-5, 6)}), real), [6, -0.1, -2])
    close(output(file.float_copy({}, {}), {"x": np.array([0, 10, 13], np.uint8)}), [5, 0, -1.5])


HALVES = """(float[2,64] x) => (float[2,64] y) {
    size = Shape(x) fill = ConstantOfShape<value = float[1] {0.3}>(size) tenth = Constant<value = float {0.1}>()
    m = MatMul(x, w) a = Add(m, fill) count = Constant<value = int64 {2}>() go = Constant<value = bool {1}>()
    y = Loop(count, go, a) <body = b (int64 i, bool c, float[2,64] s) => (bool d, float[2,64] z) {
        d = Identity(c) third = Constant<value = float {0.333}>() p = Mul(s, third) z = Add(p, tenth) }> }"""


@pytest.mark.parametrize("keep_io_types", [False, True])
def test_half_precision(tmp_path, keep_io_types):
    source = write(tmp_path / "net.onnx", HALVES, w=noise(64, 64))
    onnx.save(convert_float_to_float16(onnx.load(source), keep_io_types=keep_io_types), path := tmp_path / "fp16.onnx")
    file, _ = assert_copies(source, path, {"x": noise(2, 64)}, "fp16", rounded=50)
    assert {file.graph().constants[name].stored_as for name in ("w", "third", "fill#value")} == {NumberType.FP16}


def test_a_function_that_rounds(tmp_path):
    graph = """(float[4] x) => (float[4] y) { [first] a = acme.Scaled<by=3.1>(x) [second] y = acme.Scaled<by=0.7>(a) }
        <domain: "acme", opset_import: ["" : 21]> Scaled <by> (u) => (v) {
        k = Constant<value_float: float = @by>() h = Cast<to=16>(u) f = Cast<to=1>(h) v = Mul(f, k) }"""
    file, inputs = inspect(path := write(tmp_path / "net.onnx", graph)), {"x": noise(4)}
    assert BACKEND.describe(path).precision == "bf16"
    assert [op.name for op in file.graph().ops if op.family is OpFamily.ARITHMETIC] == ["first", "second"]
    np.testing.assert_array_equal(output(file, inputs), InferenceSession(path).run(None, inputs)[0])
    assert decibels(output(file.float_copy({}, {}), inputs), inputs["x"] * 3.1 * 0.7) > EXACT
    rounded = file.compute(inputs, {"first/h": inputs["x"] * 2}, ["first/h", "first/f"])
    close(rounded["first/f"], 2 * rounded["first/h"])


BRANCHES = """(float[2,8] x, bool outer) => (float[2,8] y) {
    y = If(outer) <
        then_branch = a () => (float[2,8] r) { w = Constant<value = float {2}>() [scale] r = Mul(x, w) },
        else_branch = b () => (float[2,8] r) {
            total = ReduceSum<keepdims=0>(x) w = Constant<value = float {3}>() inner = Greater(total, w)
            r = If(inner) <
                then_branch = c () => (float[2,8] p) { [dense] m = MatMul(x, u) [scale] p = Mul(m, w) },
                else_branch = d () => (float[2,8] p) { p = Neg(x) }> }> }"""


def test_branches_are_copied_and_inlined_alike(tmp_path):
    source, path = write(tmp_path / "net.onnx", BRANCHES, u=(kernel := noise(8, 8))), tmp_path / "int8.onnx"
    quantization.quantize_dynamic(source, path, extra_options={"EnableSubgraph": True}, weight_type=U8)
    inputs = {"x": noise(2, 8) + 1, "outer": np.array(False)}
    file, copy = assert_copies(source, path, inputs, "int8_dynamic")
    assert {c.values for c in file.graph().constants.values()} >= {(2.0,), (3.0,)}
    view, copied = file.inlining_branches(inputs), copy.inlining_branches(inputs)
    assert view is file.inlining_branches(inputs | {"x": inputs["x"] + 1}) is view.inlining_branches(inputs)
    assert not view.graph().bodies and [op.outputs for op in view.graph().ops] == [
        op.outputs for op in copied.graph().ops
    ]
    close(copied.compute(inputs, {}, ["m"])["m"], inputs["x"] @ kernel)
    close(copied.compute(inputs, {"m": inputs["x"]}, ["y"])["y"], 3 * inputs["x"])
    np.testing.assert_array_equal(output(view, inputs), output(file, inputs))
    other = inputs | {"x": -inputs["x"]}
    assert "Neg" in [op.type for op in file.inlining_branches(other).graph().ops]


def test_a_view_is_a_whole_inspector(tmp_path):
    inputs, kernel = {"x": noise(2, 8) + 1, "outer": np.array(False)}, noise(8, 8)
    view = inspect(write(tmp_path / "net.onnx", BRANCHES, u=kernel)).inlining_branches(inputs)
    np.testing.assert_array_equal(view.weights("dense")["kernel"], kernel.T)
    view.expose(inputs, ["m"], tmp_path / "exposed.onnx")
    view.extract(["dense"], view.compute(inputs, {}, ["x", "m"]), tmp_path)
    for written in ("exposed.onnx", "model.onnx"):
        close(InferenceSession(tmp_path / written).run(None, {"x": inputs["x"]}), [inputs["x"] @ kernel])


def test_codes_that_a_loop_carries(tmp_path):
    graph = """(float[4] x) => (float[4] y) { q = QuantizeLinear(x, s, z)
        r = Loop(count, go, q) <body = b (int64 i, bool c, uint8[4] a) => (bool d, uint8[4] e) {
            d = Identity(c) f = DequantizeLinear(a, s, z) g = Cos(f) e = QuantizeLinear(g, s, z) }>
        y = DequantizeLinear(r, s, z) }"""
    file = inspect(write(tmp_path / "net.onnx", graph, s=0.02, z=np.uint8(120), count=np.array(2), go=np.array(True)))
    close(output(file.float_copy({}, {}), {"x": noise(4)}), output(file, {"x": noise(4)}))


def test_the_real_kernels_show_what_the_optimiser_drops(tmp_path):
    graph = """(float[4,8] x) => (float[4,8] y) {
        r = Relu(x) q = QuantizeLinear(r, s, z) d = DequantizeLinear(q, s, z) y = Sin(d) }"""
    path, inputs = write(tmp_path / "net.onnx", graph, s=0.01, z=typed(TensorProto.FLOAT8E4M3FN, 0)), {"x": noise(4, 8)}
    as_written, optimised = (inspect(path, each).compute(inputs, {}, ["q"])["q"] for each in (False, True))
    assert BACKEND.describe(path).precision == "float8" and decibels(as_written, np.maximum(inputs["x"], 0)) > 25
    close(np.sin(optimised), InferenceSession(path).run(None, inputs)[0])


@pytest.mark.parametrize("activations", [U8, I8])
def test_exposing_quantizers_keeps_the_integer_kernels(tmp_path, monkeypatch, activations):
    graph = "(float[2,4,6,6] x) => (float[2,4,2,2] y) { a = Conv(x, k) y = Conv(a, l) }"
    source, path = write(tmp_path / "net.onnx", graph, k=noise(3, 4, 3, 3), l=noise(4, 3, 3, 3)), tmp_path / "int8.onnx"
    quantization.quantize_static(source, path, Calibration(PICTURES), activation_type=activations, reduce_range=True)

    def saving(options):
        (settings := session_options(options)).optimized_model_filepath = str(tmp_path / "optimised.onnx")
        return settings

    def kernels(overrides, optimise=True):
        values = inspect(path, optimise).compute(PICTURES, overrides, names)
        return values, [node.op_type for node in onnx.load(tmp_path / "optimised.onnx").graph.node].count("QLinearConv")

    monkeypatch.setattr(part_sessions, "session_options", saving)
    names = [op.outputs[0] for op in inspect(path).graph().ops if op.kind == "quantize"]
    values, fused = kernels({})
    assert (fused, kernels(values)[1], kernels({}, optimise=False)[1]) == (2, 2, 0)
    close(values[names[-1]], InferenceSession(path).run(None, PICTURES)[0])


def test_a_fourier_transform_in_float64(tmp_path):
    graph = """(float[1,800,1] x) => (float[1,3,201,2] y) {
        a = Sin(x) h = Mul(a, half) y = STFT(h, hop, window) }"""
    window, signal = np.hanning(400).astype(np.float32), noise(1, 800, 1)
    file = inspect(write(tmp_path / "net.onnx", graph, half=0.5, hop=200, window=window))
    found = file.compute_in_float64({"x": signal}, {"a": signal}, ["y"])["y"]
    frames = np.lib.stride_tricks.sliding_window_view(signal.ravel().astype(np.float64) / 2, 400)[::200]
    exact = np.fft.rfft(frames * window)
    assert decibels(found[0], np.stack([exact.real, exact.imag], axis=-1)) > 250


def test_a_batch_norm_is_a_factor_and_a_shift(tmp_path):
    graph = "(float[2,3] x) => (float[2,3] y) { y = BatchNormalization<epsilon=0.1>(x, a, b, c, d) }"
    parameters = {name: np.abs(noise(3, seed=seed)) for seed, name in enumerate("abcd")}
    file, x = inspect(write(tmp_path / "net.onnx", graph, **parameters)), noise(2, 3)
    found = file.weights("y")
    assert found["factor"].dtype == found["shift"].dtype == np.float64
    close(x * found["factor"] + found["shift"], output(file, {"x": x}))


def test_quantized_weights_in_a_model_of_halves(tmp_path):
    source = write(tmp_path / "net.onnx", LOOKUP, **LOOKUP_WEIGHTS)
    quantizer = MatMulNBitsQuantizer(convert_float_to_float16(onnx.load(source)), block_size=16)
    quantizer.process()
    onnx.save(quantizer.model.model, path := tmp_path / "q4f16.onnx")
    assert_copies(source, path, IDS, "int4_weights", rounded=50)


def test_a_quantizer_of_the_first_operator_set_that_has_one(tmp_path):
    graph = "(float[4,8] x) => (float[4,8] y) { q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z) }"
    file, x = inspect(write(tmp_path / "net.onnx", graph, opset=10, s=0.5, z=np.int8(1))), noise(4, 8)
    close(file.compute({"x": x}, {"q": -x}, ["y"])["y"], np.rint(-2 * x) / 2)
    close(output(file.float_copy({}, {"q": (0, np.inf)}), {"x": x}), np.maximum(x, 0))


def test_a_sparse_constant_is_read_replaced_and_overridden(tmp_path):
    model = onnx.load(path := write(tmp_path / "net.onnx", "(float[2,2] x) => (float[2,2] y) { y = Add(x, w) }"))
    values, places = numpy_helper.from_array(np.float32([5]), "w"), numpy_helper.from_array(np.array([2]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [2, 2]))
    onnx.save(model, path)
    file, x = inspect(path), noise(2, 2)
    assert file.graph().constants["w"].values == (0, 0, 5, 0)
    close(output(file.float_copy({"w": x}, {}), {"x": x}), 2 * x)
    for inspector in (file, file.float_copy({}, {})):
        close(output(inspector, {"x": x}) - x, [[0, 0], [5, 0]])
        close(inspector.compute({"x": x}, {"w": -x}, ["y"])["y"], 0)
