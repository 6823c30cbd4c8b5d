"""Mixed-precision ONNX files, made from those of ONNX Runtime's own quantizers."""

import random
from collections import Counter
from functools import partial

import numpy as np
import onnx
import pytest
from onnxruntime import GraphOptimizationLevel, InferenceSession, SessionOptions, quantization
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.float16 import convert_float_to_float16

from backends import test_onnx_float_copy as models
from backends.support import close, in_files
from backends.test_onnx_float_copy import EXACT, I8, U8, Calibration, decibels, inspect, noise, restored, write
from paritop.backends.onnxruntime.backend import BACKEND
from paritop.core.activations import Activations
from paritop.core.graph import NumberType, OpFamily
from paritop.core.mixing import MixPlan

FLOAT, INT16 = Activations.FLOAT, Activations.INT16
QDQ, QOPERATOR = quantization.QuantFormat.QDQ, quantization.QuantFormat.QOperator


def static(source, path, inputs, **options):
    quantization.quantize_static(source, path, Calibration(inputs), reduce_range=True, **options)


def dynamic(source, path, inputs, **options):
    quantization.quantize_dynamic(source, path, weight_type=U8, extra_options={"EnableSubgraph": True}, **options)


def in_blocks(source, path, inputs, halves=False, **options):
    model = convert_float_to_float16(onnx.load(source), keep_io_types=True) if halves else onnx.load(source)
    (quantizer := MatMulNBitsQuantizer(model, block_size=16, **options)).process()
    quantizer.model.topological_sort()
    onnx.save(quantizer.model.model, path)


def bnb4(source, path, inputs):
    (quantizer := MatMulBnb4Quantizer(onnx.load(source), MatMulBnb4Quantizer.NF4, 64)).process()
    onnx.save(quantizer.model.model, path)


def halves(source, path, inputs, **options):
    onnx.save(convert_float_to_float16(onnx.load(source), **options), path)


NETWORK = models.NETWORK, models.WEIGHTS, models.PICTURES
LANGUAGE = models.LANGUAGE, models.LANGUAGE_WEIGHTS, models.IDS
LOOKUP = models.LOOKUP, models.LOOKUP_WEIGHTS, models.IDS
LOOP = models.HALVES, {"w": noise(64, 64)}, {"x": noise(2, 64)}
BRANCHES = models.BRANCHES, {"u": noise(8, 8)}, {"x": noise(2, 8) + 1, "outer": np.array(False)}
CASES = {
    "qdq": (NETWORK, partial(static, activation_type=U8, per_channel=True), 21),
    "qdq, signed": (NETWORK, partial(static, activation_type=I8), 17),
    "qdq, float weights": (NETWORK, partial(static, extra_options={"AddQDQPairToWeight": True}), 13),
    "qdq, products": (LOOKUP, partial(static, activation_type=U8, per_channel=True), 21),
    "qoperator": (NETWORK, partial(static, quant_format=QOPERATOR, activation_type=U8, per_channel=True), 13),
    "qoperator, products": (LOOKUP, partial(static, quant_format=QOPERATOR, activation_type=U8), 12),
    "dynamic": (LANGUAGE, dynamic, 14),
    "dynamic, by channel": (LANGUAGE, partial(dynamic, per_channel=True), 21),
    "dynamic, in branches": (BRANCHES, dynamic, 21),
    "blocks": (LOOKUP, partial(in_blocks, accuracy_level=4, op_types_to_quantize=("MatMul", "Gather")), 21),
    "blocks, qdq": (LOOKUP, partial(in_blocks, quant_format=QDQ), 21),
    "blocks, halves": (LOOKUP, partial(in_blocks, halves=True), 21),
    "bnb4": (LOOKUP, bnb4, 21),
    "halves": (NETWORK, partial(halves, keep_io_types=True), 21),
    "halves, in a loop": (LOOP, partial(halves, keep_io_types=True), 21),
}


class Conversion:
    def __init__(self, folder, model, convert, opset=21):
        graph, weights, self.inputs = model
        self.folder, self.source, self.path = (
            folder,
            write(folder / "a.onnx", graph, opset, **weights),
            folder / "b.onnx",
        )
        convert(self.source, self.path, self.inputs)
        self.file, original = inspect(self.path), inspect(self.source)
        self.graph = self.file.graph()
        self.ops = [op.name for op in self.graph.ops if op.family is not OpFamily.CAST]
        originals = [original.constant(name).values for name in original.graph().constants]
        self.constants = in_files(restored(self.file, originals), folder)
        self.clips = {name: (0, np.inf) for name in self.graph.grids if name.startswith(("relu_Q", "a_q"))}

    def mixed(self, floats=(), constants=(), **more):
        activations = floats if isinstance(floats, dict) else dict.fromkeys(floats, FLOAT)
        chosen = {name: self.constants[name] for name in constants}
        plan = MixPlan(activations=activations, constants=chosen, clips=self.clips, **more)
        path = self.file.write_mixed(plan, self.folder / "mixed.onnx")[0]
        onnx.checker.check_model(path, full_check=True)
        return path

    def run(self, path, optimise=True):
        options = SessionOptions()
        options.log_severity_level = 3
        options.optimized_model_filepath = str(self.folder / "optimised.onnx")
        options.graph_optimization_level = LEVELS[optimise]
        return InferenceSession(path, options).run(None, self.inputs)[0]

    def kernels(self, path):
        """What the runtime makes of it by default."""
        self.run(path)
        return Counter(node.op_type for node in onnx.load(self.folder / "optimised.onnx").graph.node)

    def op(self, kind, at=0):
        return [op for op in self.graph.ops if op.kind == kind][at]


LEVELS = {True: GraphOptimizationLevel.ORT_ENABLE_EXTENDED, False: GraphOptimizationLevel.ORT_DISABLE_ALL}


@pytest.fixture(scope="module", params=CASES)
def case(request, tmp_path_factory):
    return Conversion(tmp_path_factory.mktemp("case"), *CASES[request.param])


def test_an_empty_plan_changes_nothing(case):
    mixed = case.mixed()
    np.testing.assert_array_equal(case.run(mixed), case.run(case.path))
    assert {op.name: op for op in inspect(mixed).graph().ops} == {op.name: op for op in case.graph.ops}
    assert case.kernels(mixed) == case.kernels(case.path)


def test_a_full_plan_gives_the_source(case):
    mixed = case.mixed([op.name for op in case.graph.ops], case.constants)
    assert decibels(case.run(mixed), case.run(case.source)) > EXACT
    assert BACKEND.describe(mixed).precision == "fp32"


def test_float_activations_leave_only_the_rounding_of_the_weights(case):
    mixed = case.mixed(case.ops)
    expected = models.output(case.file.float_copy({}, case.clips), case.inputs)
    assert decibels(case.run(mixed), expected) > EXACT
    before, after = (
        {(np.prod(each.shape), each.stored_as) for each in graph.constants.values() if np.prod(each.shape) > 2}
        for graph in (case.graph, inspect(mixed).graph())
    )
    assert after == before


@pytest.mark.parametrize("seed", range(6))
def test_a_random_plan_changes_nothing_but_rounding(case, seed):
    chance = random.Random(seed)
    ops = (op.name for op in (*case.graph.ops, *case.graph.bodies))
    activations = {name: chance.choice([FLOAT, FLOAT, INT16]) for name in ops if chance.random() < 0.5}
    mixed = case.mixed(activations, [name for name in case.constants if chance.random() < 0.4])
    source, file = case.run(case.source), inspect(mixed)
    graph = file.graph()
    assert decibels(case.run(mixed), source) > min(decibels(case.run(case.path), source), 50) - 8
    assert NumberType.UNKNOWN not in {op.arithmetic for op in (*graph.ops, *graph.bodies)}
    assert set(case.ops) <= {op.name for op in graph.ops}
    ports = [(each.name, each.dtype, each.shape) for path in (case.path, mixed) for each in specs(path)]
    assert ports[: len(ports) // 2] == ports[len(ports) // 2 :]
    model = onnx.load(mixed)
    read = {"y", *(name for node in file.file.all_nodes for name in node.input)}
    assert all(each.name in read for each in model.graph.initializer)
    assert all(read.intersection(node.output) for node in model.graph.node)


def specs(path):
    signature = BACKEND.describe(path).signatures[0]
    return *signature.inputs, *signature.outputs


CHAIN = (
    """(float[2,4,8,8] x) => (float[2,8] y) {
    [first] a = Conv<pads=[1,1,1,1]>(x, k, kb) relu = Relu(a) [second] b = Conv(relu, l, lb)
    [pool] p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(b) [pad] d = Pad(p, pads) [third] c = Conv(d, m, mb)
    [rows] f = Reshape(c, rows) [dense] y = Gemm<transB=1>(f, w, wb) }""",
    {
        "k": noise(8, 4, 3, 3), "l": noise(6, 8, 1, 1), "m": noise(4, 6, 1, 1), "w": noise(8, 80), "kb": noise(8),
        "lb": noise(6), "mb": noise(4), "wb": noise(8, seed=1), "rows": np.array([2, 80]),
        "pads": np.array([0, 0, 1, 0, 0, 0, 0, 0]),
    },
    {"x": noise(2, 4, 8, 8)},
)  # fmt: skip
KERNELS = [("conv", 0), ("conv", 1), ("conv", 2), ("gemm", 0)]


@pytest.fixture(scope="module", params=[(QDQ, U8, 21), (QDQ, I8, 13), (QOPERATOR, U8, 17)], ids=str)
def chain(request, tmp_path_factory):
    style, activations, opset = request.param
    convert = partial(static, quant_format=style, activation_type=activations, per_channel=True)
    return Conversion(tmp_path_factory.mktemp("chain"), CHAIN, convert, opset)


def integer_kernels(conversion, path):
    kernels = conversion.kernels(path)
    return kernels["QLinearConv"] + kernels["QGemm"]


@pytest.mark.parametrize("kernel", KERNELS, ids=str)
@pytest.mark.parametrize("change", [FLOAT, INT16, "constants", "both"])
def test_one_kernel_leaves_the_integers_and_the_optimiser_does_not_bring_it_back(chain, kernel, change):
    op = chain.op(*kernel)
    activations = {} if change == "constants" else {op.name: FLOAT if change == "both" else change}
    mixed = chain.mixed(activations, op.operands[1:] if change in ("constants", "both") else ())
    assert (integer_kernels(chain, chain.path), integer_kernels(chain, mixed)) == (4, 3)
    assert decibels(chain.run(mixed), chain.run(mixed, optimise=False)) > 50


def test_a_tensor_between_two_listed_operators_is_not_rounded_and_keeps_its_relu(chain):
    first, second = chain.op("conv", 0), chain.op("conv", 1)
    file = inspect(chain.mixed([first.name, second.name], first.operands[1:]))
    read = next(op for op in file.graph().ops if op.name == second.name).inputs[0]
    expected = inspect(chain.source).compute(chain.inputs, {}, ["relu"])["relu"]
    assert decibels(file.compute(chain.inputs, {}, [read])[read], expected) > EXACT


def test_an_output_is_not_rounded_if_its_writer_is_listed(chain):
    assert "y" in chain.graph.grids and "y" not in inspect(chain.mixed([chain.op("gemm").name])).graph().grids


def test_16_bits_throughout(chain):
    mixed = chain.mixed(dict.fromkeys(chain.ops, INT16))
    grids = inspect(mixed).graph().grids
    assert BACKEND.describe(mixed).precision == "int16x8" and {each.high for each in grids.values()} == {65535}
    close(grids["y"].span, chain.graph.grids["y"].span)
    in_floats = chain.run(chain.mixed(chain.ops))
    in_range = np.clip(in_floats, *grids["y"].span)
    assert decibels(chain.run(chain.mixed(dict.fromkeys(chain.ops, INT16))), in_range) > 45


def test_16_bits_are_not_rounded_to_8_on_the_fly(tmp_path):
    case = Conversion(tmp_path, *CASES["qdq, products"])
    mixed = case.mixed(dict.fromkeys(case.ops, INT16))
    assert decibels(case.run(mixed), case.run(mixed, optimise=False)) > 80


@pytest.mark.parametrize("kernel", KERNELS, ids=str)
def test_a_new_range_keeps_the_integer_kernels_and_the_biases(chain, kernel):
    op = chain.op(*kernel)
    low, high = (1.7 * each for each in chain.graph.grids[op.inputs[0]].span)
    mixed = chain.mixed(ranges={op.inputs[0]: (low, high)})
    file = inspect(mixed)
    grid = file.graph().grids[op.inputs[0]]
    assert np.abs(np.subtract(grid.span, (low, high))).max() < grid.scale
    assert integer_kernels(chain, mixed) == 4
    assert (
        decibels(chain.run(mixed), chain.run(chain.source))
        > decibels(chain.run(chain.path), chain.run(chain.source)) - 4
    )
    (before, _), (after, error) = (each.constant(op.operands[2]) for each in (chain.file, file))
    assert (np.abs(after - before) <= error * 1.01).all()
    close(error, 1.7 * chain.file.constant(op.operands[2]).max_error, 1e-4)


def test_a_new_range_follows_the_moves_and_still_stands_for_its_relu(chain):
    pooled, rectified = chain.op("maxpool"), chain.op("conv", 1).inputs[0]
    chain.clips[rectified] = 0, np.inf
    grids = inspect(chain.mixed(ranges={pooled.inputs[0]: (-30, 20), rectified: (-1, 9)})).graph().grids
    close([grids[chain.op("conv", 2).inputs[0]].span, grids[rectified].span], [(-30, 20), (0, 9)], 0.01)


BYTES_IN_AND_OUT = """(uint8[4,8] x, float unused) => (uint8[4,16] y) {
    d = DequantizeLinear(x, s, z) w = DequantizeLinear(bytes, small, other) [dense] m = MatMul(d, w)
    y = QuantizeLinear(m, t, z) }"""


def test_quantized_inputs_and_outputs_keep_their_types_and_their_meaning(tmp_path):
    path, inputs = (
        write(tmp_path / "a.onnx", BYTES_IN_AND_OUT, **models.CODES),
        {"x": models.BYTES[:4, :8], "unused": np.zeros((), "f")},
    )
    plan = MixPlan(activations={"dense": FLOAT}, ranges={"x": (-9, 9), "y": (-1, 1)})
    (mixed,) = inspect(path).write_mixed(plan, tmp_path / "b.onnx")
    assert specs(mixed) == specs(path)
    np.testing.assert_equal(*(InferenceSession(each).run(None, inputs) for each in (mixed, path)))


@pytest.mark.parametrize("name", models.ON_CODES)
@pytest.mark.parametrize("step", [1, 2])
def test_operators_on_codes(tmp_path, name, step):
    graph = f"(float[4,8] x) => (y) {{ q = QuantizeLinear(x, s, z) {models.ON_CODES[name]} }}"
    path = write(tmp_path / "a.onnx", graph, **models.CODES, thousands=np.arange(16, dtype=np.int32) * 1000)
    file, inputs = inspect(path), {"x": noise(4, 8)}
    plan = MixPlan(activations={op.name: FLOAT for op in file.graph().ops[::-step]})
    (mixed,) = file.write_mixed(plan, tmp_path / "b.onnx")
    assert decibels(*(InferenceSession(each).run(None, inputs)[0] for each in (mixed, path))) > 28


BEFORE_THE_MOVES = """(float[1,8,4,4] x) => (float[1,2,1,1] y, float[1,2,1,1] other_y) {
    q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) [pool] p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(d)
    k = DequantizeLinear(kernel, medium, other) [listed] y = Conv(p, k) [kept] other_y = Conv(p, k) }"""


def test_a_listed_kernel_reads_past_a_quantizer_before_the_moves_as_nncf_places_it(tmp_path):
    file, inputs = inspect(write(tmp_path / "a.onnx", BEFORE_THE_MOVES, **models.CODES)), {"x": noise(1, 8, 4, 4)}
    (path,) = file.write_mixed(MixPlan(activations={"listed": FLOAT, "pool": FLOAT}), tmp_path / "b.onnx")
    found = inspect(path).compute(inputs, {}, ["y", "other_y"])
    assert decibels(found["y"], models.output(file.float_copy({}, {}), inputs)) > EXACT
    np.testing.assert_array_equal(found["other_y"], models.output(file, inputs))


def test_halves_at_the_ends_stay_halves(tmp_path):
    source = write(tmp_path / "a.onnx", models.HALVES, w=noise(64, 64))
    halves(source, path := tmp_path / "b.onnx", {})
    file, inputs = inspect(path), {"x": noise(2, 64).astype(np.float16)}
    (mixed,) = file.write_mixed(MixPlan(activations={op.name: FLOAT for op in file.graph().ops}), tmp_path / "c.onnx")
    assert specs(mixed) == specs(path)
    assert decibels(InferenceSession(mixed).run(None, inputs)[0], models.output(file.float_copy({}, {}), inputs)) > 70


WIDE = (
    "(float[2,200] x) => (float[2,100] y) { [first] a = MatMul(x, w) [second] y = MatMul(a, u) }",
    {"w": noise(200, 300), "u": noise(300, 100)},
    {"x": noise(2, 200)},
)


@pytest.mark.parametrize("external", [False, True])
def test_weights_stay_inside_or_beside_and_the_metadata_is_kept(tmp_path, external):
    def convert(source, path, inputs):
        dynamic(source, path, inputs)
        onnx.helper.set_model_props(model := onnx.load(path), {"names": "{0: 'cat'}"})
        model.doc_string = "Mine"
        onnx.save(model, path, save_as_external_data=external, location="weights", size_threshold=100)

    case, elsewhere = Conversion(tmp_path, WIDE, convert), tmp_path / "elsewhere"
    elsewhere.mkdir()
    first = case.op("matmul")
    plan = MixPlan(activations={first.name: FLOAT}, constants={first.operands[1]: case.constants[first.operands[1]]})
    files = case.file.write_mixed(plan, elsewhere / "mixed.onnx")
    assert [each.name for each in files] == ["mixed.onnx", "mixed.onnx.data"][: 1 + external]
    assert 270_000 < sum(each.stat().st_size for each in files) < 280_000
    onnx.checker.check_model(files[0], full_check=True)
    model = onnx.load(files[0])
    assert (model.doc_string, [(one.key, one.value) for one in model.metadata_props]) == (
        "Mine",
        [("names", "{0: 'cat'}")],
    )
    assert (
        decibels(case.run(files[0]), case.run(case.source)) > decibels(case.run(case.path), case.run(case.source)) + 1
    )


def test_a_plan_that_does_not_fit_is_refused_and_nothing_is_written(chain):
    kernel, tensor = chain.op("conv").operands[1], chain.op("conv").inputs[0]
    for plan, words in (
        (MixPlan(activations={"fist": FLOAT}), "no operator named 'fist'"),
        (
            MixPlan(constants=in_files({kernel: noise(3)}, chain.folder)),
            r"shape \[8, 4, 3, 3\], and its new values \[3\]",
        ),
        (MixPlan(ranges={tensor: (1, np.nan)}), "is empty or has no end"),
    ):
        with pytest.raises(ValueError, match=words):
            chain.file.write_mixed(plan, chain.folder / "refused.onnx")
    assert not (chain.folder / "refused.onnx").exists()


def test_a_bias_that_is_in_float_anyway_takes_new_values_and_its_kernel_stays_in_integers(tmp_path):
    """NNCF stores biases so, and corrects them for a rounding that a plan may take away."""
    case = Conversion(tmp_path, CHAIN, partial(static, activation_type=U8, extra_options={"QuantizeBias": False}))
    case.constants |= in_files({"kb": noise(8, seed=2)}, tmp_path)
    mixed = case.mixed(constants=["kb"])
    np.testing.assert_array_equal(inspect(mixed).constant("kb").values, noise(8, seed=2))
    assert integer_kernels(case, mixed) == 4


def test_a_quantizer_with_no_zero_point_gets_one_with_its_new_range(tmp_path):
    graph = """(float[4,8] x) => (float[4,8] y) { q = QuantizeLinear<output_dtype=3>(x, s) d = DequantizeLinear(q, s)
        n = Neg(d) r = QuantizeLinear(n, t, z) y = DequantizeLinear(r, t, z) }"""
    file, x = inspect(write(tmp_path / "a.onnx", graph, s=0.001, t=0.02, z=np.uint8(120))), noise(4, 8)
    (mixed,) = file.write_mixed(MixPlan(ranges={"d": (-1.5, 2)}), tmp_path / "b.onnx")
    assert decibels(InferenceSession(mixed).run(None, {"x": x})[0], -x) > 35
