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
from backends.support import in_files
from backends.test_onnx_float_copy import EXACT, I8, U8, Calibration, decibels, inspect, noise, restored, write
from paritop.backends.onnxruntime.backend import BACKEND
from paritop.core.graph import NumberType, OpFamily
from paritop.core.mixing import Activations, MixPlan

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
