"""Mixed-precision IRs, from models built as NNCF writes them and from OpenVINO's own conversions."""

import random
from collections import Counter

import numpy as np
import pytest

from backends import makers
from backends import test_onnx_float_copy as onnx_models
from backends import test_openvino_float_copy as models
from backends.support import X, close, in_files
from backends.test_onnx_float_copy import decibels, noise
from backends.test_openvino_float_copy import KERNEL, named, ops, rounded, widened
from paritop.backends.openvino.backend import BACKEND
from paritop.backends.openvino.startup import CORE, ov
from paritop.core.activations import Activations
from paritop.core.graph import NumberType, OpFamily
from paritop.core.mixing import MixPlan
from paritop.core.runtime_options import RuntimeOptions

EXACT = 110
WEIGHTS = {"k1": noise(8, 4, 3, 3) / 2, "k2": noise(8, 8, 1, 1), "k3": noise(4, 16, 1, 1) / 2, "w": noise(64, 64) / 4}
PICTURE = noise(1, 4, 16, 16)


def network(quantized):
    """As NNCF has it: the quantizers come before the layers that only move a kernel's input."""

    def weights(name):
        values = WEIGHTS[name]
        if not quantized:
            return named(ops.constant(values), name)
        scale = np.abs(values).max(tuple(range(1, values.ndim)), keepdims=True) / 63
        return named(ops.multiply(widened(np.rint(values / scale), "i8", "f32"), scale), name)

    def conv(value, name, pad=0):
        return named(ops.convolution(value, weights(f"k{name[-1]}"), [1, 1], [pad] * 2, [pad] * 2, [1, 1]), name)

    def fq(value, name, high, signed=True):
        return named(rounded(value, -high * 128 / 127 * signed, high), name) if quantized else value

    x = named(ops.parameter([1, 4, 16, 16], np.float32), "x")
    first = conv(fq(x, "qx", 2), "conv1", 1)
    a = fq(first if quantized else ops.relu(first), "qa", 5, signed=False)
    b = fq(named(ops.swish(conv(a, "conv2")), "swish"), "qb", 5)
    joined = named(ops.concat([a, b], 1), "concat")
    pooled = named(ops.max_pool(joined, [2, 2], [1, 1], [0, 0], [0, 0], [2, 2]), "pool").output(0)
    c = fq(conv(pooled, "conv3"), "qc", 8)
    rows = named(ops.reshape(c, [4, 64], False), "rows")
    model = ov.Model([fq(named(ops.matmul(rows, weights("w"), False, True), "dense"), "qy", 12)], [x], "net")
    model.output(0).set_names({"y"})
    model.set_rt_info("cat dog", ["model_info", "labels"])
    return model


def calibrated(folder):
    ov.save_model(network(False), folder / "a.xml", compress_to_fp16=False)
    ov.save_model(network(True), folder / "b.xml", compress_to_fp16=False)
    return PICTURE


def compressed(folder):
    for name, halves in (("a.xml", False), ("b.xml", True)):
        ov.save_model(network(False), folder / name, compress_to_fp16=halves)
    return PICTURE


def from_onnx(convert):
    def make(folder):
        source = onnx_models.write(folder / "a.onnx", onnx_models.NETWORK, 17, **onnx_models.WEIGHTS)
        convert(source, folder / "b.onnx")
        for name in "ab":
            ov.save_model(CORE.read_model(folder / f"{name}.onnx"), folder / f"{name}.xml", compress_to_fp16=False)
        return onnx_models.PICTURES["x"]

    return make


def halves(source, path):
    model = onnx_models.convert_float_to_float16(onnx_models.onnx.load(source), keep_io_types=True)
    onnx_models.onnx.save(model, path)


def in_groups(folder):
    for name, kernel in (("a.xml", lambda: KERNEL), ("b.xml", lambda: models.asymmetric("u4", 15, (6, 2, 2)))):
        makers.built_ir(folder, lambda _, x, k=kernel: [named(ops.tanh(ops.matmul(x, k(), False, True)), "y")], name)
    return X


class Conversion:
    def __init__(self, folder, make):
        self.folder, self.x, self.source, self.path = folder, make(folder), folder / "a.xml", folder / "b.xml"
        self.file, original = inspect(self.path), inspect(self.source)
        self.graph = self.file.graph()
        self.ops = [op.name for op in self.graph.ops if op.family is not OpFamily.CAST]
        originals = [original.constant(name).values for name in original.graph().constants]
        zeros = {name: np.zeros(one.shape) for name, one in self.graph.constants.items() if one.values == (0.0,)}
        self.constants = in_files(onnx_models.restored(self.file, originals) | zeros, folder)
        self.clips = {"qa": (0, np.inf)} if "qa" in self.graph.grids else {}
        self.count = 0

    def mixed(self, floats=(), constants=(), **more):
        chosen, self.count = {name: self.constants[name] for name in constants}, self.count + 1
        plan = MixPlan(activations=dict.fromkeys(floats, Activations.FLOAT), constants=chosen, clips=self.clips, **more)
        path, weights = self.file.write_mixed(plan, self.folder / f"mixed{self.count}.xml")
        assert weights == path.with_suffix(".bin") and weights.exists()
        return path

    def run(self, path):
        return BACKEND.load(path, RuntimeOptions(threads=1)).run("", {"x": self.x}, ["y"])[0]


def inspect(path):
    return BACKEND.inspect(path, "", RuntimeOptions())


def integer_kernels(path):
    compiled = CORE.compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    found = set()
    for node in compiled.get_runtime_model().get_ops():
        kind, names = (node.get_rt_info()[key].astype(str) for key in ("layerType", "originalLayersNames"))
        if kind in ("Convolution", "FullyConnected") and node.get_input_element_type(0).bitwidth == 8:
            found.update(names.split(","))
    return found & {"conv1", "conv2", "conv3", "dense"}


@pytest.fixture(scope="module", params=[calibrated, compressed, from_onnx(halves), in_groups])
def case(request, tmp_path_factory):
    return Conversion(tmp_path_factory.mktemp("case"), request.param)


@pytest.fixture(scope="module")
def int8(tmp_path_factory):
    return Conversion(tmp_path_factory.mktemp("int8"), calibrated)


def test_an_empty_plan_changes_nothing(case):
    mixed = case.mixed()
    np.testing.assert_array_equal(case.run(mixed), case.run(case.path))
    assert inspect(mixed).graph() == case.graph


def test_a_full_plan_gives_the_source(case):
    mixed = case.mixed([op.name for op in case.graph.ops], case.constants)
    assert decibels(case.run(mixed), case.run(case.source)) > EXACT
    assert BACKEND.describe(mixed).precision == "fp32"


def test_float_activations_leave_only_the_rounding_of_the_weights(case):
    mixed = case.mixed(case.ops)
    expected = case.file.float_copy({}, case.clips).compute({"x": case.x}, {}, ["y"])["y"]
    assert decibels(case.run(mixed), expected) > EXACT
    assert mixed.with_suffix(".bin").stat().st_size <= case.path.with_suffix(".bin").stat().st_size


@pytest.mark.parametrize("seed", range(6))
def test_a_random_plan_changes_nothing_but_rounding(case, seed):
    chance = random.Random(seed)
    floats = [op.name for op in case.graph.ops if chance.random() < 0.5]
    mixed = case.mixed(floats, [name for name in case.constants if chance.random() < 0.4])
    source, graph = case.run(case.source), inspect(mixed).graph()
    assert decibels(case.run(mixed), source) > min(decibels(case.run(case.path), source), 55) - 4
    assert NumberType.UNKNOWN not in {op.arithmetic for op in graph.ops}
    assert set(case.ops) <= {op.name for op in graph.ops}
    before, after = (BACKEND.describe(path).signatures[0] for path in (case.path, mixed))
    for old, new in zip((*before.inputs, *before.outputs), (*after.inputs, *after.outputs), strict=True):
        assert (new.name, new.alias, new.dtype, new.shape) == (old.name, old.alias, old.dtype, old.shape)


@pytest.mark.parametrize("op", ["conv1", "conv2", "conv3", "dense", "concat", "pool", "rows"])
def test_the_other_kernels_stay_in_integers(int8, op):
    assert integer_kernels(int8.mixed([op])) == {"conv1", "conv2", "conv3", "dense"} - {op}


def test_a_listed_kernel_reads_past_the_quantizers_before_the_moves(int8):
    mixed = inspect(int8.mixed(["conv3"]))
    values = mixed.compute({"x": PICTURE}, {}, ["conv1", "swish", "concat", "qa"])
    close(values["concat"], np.concatenate([np.maximum(values["conv1"], 0), values["swish"]], 1), 0)
    assert set(mixed.graph().grids) == {"qx", "qa", "qc", "y"}  # One is still read by conv2.


def test_an_output_is_not_rounded_if_its_writer_is_listed(int8):
    assert "y" in int8.graph.grids and "y" not in inspect(int8.mixed(["dense"])).graph().grids


def test_the_file_forbids_rounding_on_the_fly_and_keeps_what_it_records(int8):
    mixed, hint = int8.mixed(["dense"]), {"INFERENCE_PRECISION_HINT": "f32"}
    np.testing.assert_array_equal(CORE.compile_model(mixed, "CPU", hint)(PICTURE)[0], int8.run(mixed))
    assert CORE.compile_model(mixed, "CPU").get_property("DYNAMIC_QUANTIZATION_GROUP_SIZE") == 0
    assert not BACKEND.load(mixed, RuntimeOptions(precision="f32")).shortcuts({})
    model = CORE.read_model(mixed)
    assert (model.get_friendly_name(), model.get_rt_info(["model_info", "labels"]).astype(str)) == ("net", "cat dog")


def test_new_ranges(int8):
    mixed = int8.mixed(ranges={"qa": (-1, 4), "qc": (-2, 6)})
    grids = inspect(mixed).graph().grids
    close([grids["qa"].span, grids["qc"].span], [(0, 4), (-6 * 128 / 127, 6)])
    assert len(integer_kernels(mixed)) == 4
    assert decibels(int8.run(mixed), int8.run(int8.source)) > 25


@pytest.mark.parametrize("element", ["f32", "f16"])
@pytest.mark.parametrize("holder", [models.branch, models.loop, models.iterator])
def test_bodies(tmp_path, holder, element):
    file, _ = models.opened(tmp_path, lambda x: holder(x, element), element)
    graph, constants = file.graph(), in_files({"w": KERNEL[:4]}, tmp_path)
    for at, listed in enumerate((graph.ops, graph.bodies)):
        plan = MixPlan(activations={op.name: Activations.FLOAT for op in listed}, constants=constants)
        mixed = inspect(file.write_mixed(plan, tmp_path / f"mixed{at}.xml")[0])
        close(models.y_of(mixed), X @ KERNEL[:4].T, models.EXACT if element == "f32" else 2e-3)
        assert not mixed.graph().grids and mixed.graph().constants["w"].stored_as is NumberType.FP32


def test_codes_in_an_integer_type(tmp_path):
    def build(x):
        codes = ops.reshape(ops.convert(rounded(x, 0, 3, gives=(0, 255)), "u8"), [2, 2], False)
        return ops.multiply(ops.convert(codes, "f32"), np.float32(3 / 255))

    file, _ = models.opened(tmp_path, build)
    mixed = inspect(file.write_mixed(MixPlan(activations={"y": Activations.FLOAT}), tmp_path / "mixed.xml")[0])
    close(models.y_of(mixed), X.reshape(2, 2), models.EXACT)
    assert Counter(op.arithmetic for op in mixed.graph().ops).keys() == {NumberType.FP32}


def test_16_bits_are_refused(int8):
    with pytest.raises(ValueError, match="no kernels for 16-bit activations"):
        int8.file.write_mixed(MixPlan(activations={"dense": Activations.INT16}), int8.folder / "int16.xml")
