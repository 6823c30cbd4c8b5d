"""The graphs, constants and float copies of .pt2 and .pte files that real quantizers and exporters wrote."""

import importlib
import math
import multiprocessing
import site
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

from paritop.core.graph import NumberType, OpFamily
from paritop.core.mapped_arrays import store
from paritop.core.runtime_options import RuntimeOptions
from pytorch.support import export

IMAGES = np.random.default_rng(0).normal(0, 0.8, (4, 3, 8, 8)).astype(np.float32)
ROWS = np.array([[0.52, -1.03, 2.01, 0.26], [0.11, 0.37, -0.74, 1.19]], np.float32)
PRECISIONS = {
    "half": "fp16",
    "brain": "bf16",
    "static": "int8",
    "channels": "int8",
    "dynamic": "int8_dynamic",
    "nibbles": "int4_weights",
}
SUFFIXES = ["pt2", "pte"]


@pytest.fixture(scope="module")
def apart(tmp_path_factory, pytestconfig):
    """Runs a function on a file, in a process of its own: torch crashes in one that has imported TensorFlow."""
    folder = export("rounded", tmp_path_factory.mktemp("rounded"))
    root = str(pytestconfig.rootpath)  # The process imports this file by its path from there.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), site.addsitedir, (root,)) as process:
        yield lambda function, name, *args: process.submit(function, folder / name, *args).result()


class Opened:
    def __init__(self, path):
        package = {".pt2": "pytorch", ".pte": "executorch"}[path.suffix]
        self.path, self.backend = path, importlib.import_module(f"paritop.backends.{package}.backend").BACKEND
        self.info, self.inspector = self.backend.describe(path), self.backend.inspect(path, "", RuntimeOptions())
        self.graph, (self.signature,) = self.inspector.graph(), self.info.signatures
        self.input, self.outputs = self.signature.inputs[0].name, [spec.name for spec in self.signature.outputs]

    def run(self, x, inspector=None, overrides=None):
        found = (inspector or self.inspector).compute({self.input: x}, overrides or {}, self.outputs)
        return [found[name] for name in self.outputs]

    def ops(self, kind):
        return [op for op in self.graph.ops if op.kind == kind]

    def put_back(self, source):
        """The source's constants, in place of those that are within their rounding of them."""
        originals, found = [source.inspector.constant(name).values for name in source.graph.constants], {}
        for name, constant in self.graph.constants.items():
            values, error = self.inspector.constant(name)
            assert values.shape == constant.shape
            limit = np.abs(values) / 2**8 if error is None else error * 1.001
            for each in originals if constant.stored_as.rounds else ():
                if each.shape == values.shape and (np.abs(each - values) <= limit).all():
                    found[name] = each.astype(np.float32)
            assert name in found or not constant.stored_as.rounds
        return found

    def relus(self):
        return {name: (0, math.inf) for name, grid in self.graph.grids.items() if grid.span[0] == 0}


def decibels(expected, found):
    return 10 * np.log10(np.sum(expected.astype(float) ** 2) / max(np.sum((expected - found) ** 2.0), 1e-30))


def copy_is_the_source(path):
    source, file = Opened(path.with_name("float.pt2")), Opened(path)
    assert file.info.precision == PRECISIONS[path.stem]
    (expected,), (rounded,) = source.run(IMAGES), file.run(IMAGES)
    (untouched,) = file.backend.load(path, RuntimeOptions()).run("", {file.input: IMAGES}, file.outputs)
    assert np.array_equal(rounded, untouched) and 10 < decibels(expected, rounded) < 80
    assert decibels(rounded, *file.run(IMAGES, file.inspector.float_copy({}, file.relus()))) > 25

    copy = file.inspector.float_copy(file.put_back(source), file.relus())
    assert decibels(expected, *file.run(IMAGES, copy)) > 120
    for kind in ("conv", "matmul"):
        ours, theirs = copy.weights(file.ops(kind)[0].name), source.inspector.weights(source.ops(kind)[0].name)
        assert ours.keys() == {"kernel", "bias"} and all(np.array_equal(ours[key], theirs[key]) for key in ours)
    if path.stem == "half":
        assert decibels(expected[:2], *file.run(IMAGES[:2], copy)) > 120


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("name", PRECISIONS)
def test_with_the_sources_constants_the_copy_is_the_source(apart, name, suffix):
    apart(copy_is_the_source, f"{name}.{suffix}")


def blocks_are_decoded(path):
    source, file = Opened(path.with_name("wide.pt2")), Opened(path)
    x, constants = IMAGES[0, 0].reshape(1, 64), file.put_back(source)
    assert file.info.precision == "int4_weights" and [each.shape for each in constants.values()] == [(8, 64)]
    (expected,), copy = source.run(x), file.inspector.float_copy(constants, {})
    assert decibels(expected, *file.run(x)) < 40 and decibels(expected, *file.run(x, copy)) > 120


def test_torchaos_blocks_of_int4(apart):
    apart(blocks_are_decoded, "blocks.pt2")


def tensors_keep_their_meaning(path):
    file = Opened(path)
    copy, inputs = file.inspector.float_copy({}, file.relus()), {file.input: IMAGES}
    names = [op.outputs[0] for op in file.graph.ops if "qparams" not in op.kind]
    rounded, clean = file.inspector.compute(inputs, {}, names), copy.compute(inputs, {}, names)
    assert list(rounded) == list(clean) == names and min(decibels(clean[each], rounded[each]) for each in names) > 20
    for op in (*file.ops("quantize")[-1:], *file.ops("reshape"), *file.ops("matmul")):
        assert np.array_equal(copy.compute(inputs, {}, op.outputs)[op.outputs[0]], clean[op.outputs[0]])
        other = copy.compute({file.input: IMAGES[::-1]}, {}, op.outputs)
        for inspector, values, least in ((copy, clean, 120), (file.inspector, rounded, 20)):
            found = inspector.compute(inputs, other, [*op.outputs, *file.outputs])
            assert decibels(values[op.outputs[0]], found[op.outputs[0]]) > 120
            assert decibels(clean[names[-1]][::-1], found[names[-1]]) > least


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("name", ["half", "channels", "dynamic"])
def test_inner_tensors_are_read_and_replaced_as_real_values(apart, name, suffix):
    apart(tensors_keep_their_meaning, f"{name}.{suffix}")


def misreading_stays(path):
    file = Opened(path)
    moved, channels, unknown = file.run(ROWS, file.inspector.float_copy({}, {}))
    assert decibels((ROWS.T / 0.05 + 3 - 1) * 0.1, moved) > 120 and decibels(ROWS, channels) > 120
    assert decibels(moved, file.run(ROWS)[0]) > 30
    assert [op.kind for op in file.graph.ops if op.arithmetic is NumberType.UNKNOWN] == ["abs"]
    assert decibels(np.abs(np.rint(ROWS.T / 0.05) + 3) * 0.05, unknown) > 120
    written, by_channel = (op.outputs[0] for op in file.ops("quantize"))
    assert file.graph.grids[by_channel].channel_spans[1] == pytest.approx((-129 * 0.02, 126 * 0.02))
    moved, *_ = file.run(ROWS, file.inspector.float_copy({}, {written: (0, 1)}))
    assert decibels((ROWS.T.clip(0, 1) / 0.05 + 3 - 1) * 0.1, moved) > 120


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_the_copy_does_not_mend_integers_that_are_read_with_another_scale(apart, suffix):
    apart(misreading_stays, f"misread.{suffix}")


def delegates_stay(path, arithmetic):
    file = Opened(path)
    assert file.info.precision == PRECISIONS[path.stem.removesuffix("_xnnpack")]
    assert arithmetic in {op.arithmetic for op in file.graph.ops if op.delegate}
    assert decibels(*file.run(IMAGES), *file.run(IMAGES, file.inspector.float_copy({}, {}))) > 25


@pytest.mark.parametrize(
    ("name", "arithmetic"), [("half", "fp16"), ("channels", "int8"), ("dynamic", "int8"), ("nibbles", "int4")]
)
def test_a_delegate_shows_its_precision_and_stays_in_the_copy(apart, name, arithmetic):
    apart(delegates_stay, f"{name}_xnnpack.pte", arithmetic)


def constants_are_whole(path):
    file = Opened(path)
    assert [file.inspector.constant(op.operands[1]).values for op in file.ops("mul")] == [0.3, 2]
    assert {file.graph.constants[op.operands[1]].stored_as for op in file.ops("mul")} == {NumberType.FP32}
    (norm,) = file.ops("batchnorm")
    values = file.inspector.compute({file.input: IMAGES}, {}, [norm.inputs[0], norm.outputs[0]])
    factor, shift = (file.inspector.weights(norm.name)[key][:, None, None] for key in ("factor", "shift"))
    assert decibels(values[norm.outputs[0]], values[norm.inputs[0]] * factor + shift) > 120


def test_numbers_are_exact_and_a_norm_is_a_line(apart):
    apart(constants_are_whole, "norm.pt2")


def kernels_are_mapped(path):
    file = Opened(path)
    with path.with_name("spilled").open("wb") as spilled:
        assert store(file.inspector.weights(file.ops("matmul")[0].name)["kernel"], spilled).path == str(path)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_kernel_is_a_view_of_the_file(apart, suffix):
    apart(kernels_are_mapped, f"half.{suffix}")


def assorted(path):
    file, x = Opened(path), ROWS[:1]
    assert file.info.precision == "bf16"
    assert file.ops("rsub") and file.ops("scaledadd") and len(file.ops("add")) == len(file.ops("sub")) == 1
    (noise,) = [op for op in file.graph.ops if op.family is OpFamily.RANDOM]
    assert not noise.inputs and np.array_equal(file.run(x, overrides={noise.outputs[0]: x})[3], -x)
    (root,) = file.ops("sqrt")
    assert np.allclose(file.inspector.compute({}, {}, root.outputs)[root.outputs[0]] ** 2, [1, 2, 3, 4])

    exact = np.sin(x @ file.inspector.constant("p_product_dense_weight").values.T) * 1.1
    (factor,) = [name for name, each in file.graph.constants.items() if each.values == (0.7,)]
    product, chosen, *_ = file.run(x, file.inspector.float_copy({factor: np.array(0.9, np.float32)}, {}))
    assert decibels(exact, file.run(x)[0]) < 70 < 120 < min(decibels(exact, product), decibels(x * 0.9, chosen))

    floor = file.outputs[2]
    assert not file.run(x)[2].any()
    assert np.allclose(file.inspector.compute_in_float64({file.input: x}, {}, [floor])[floor], 1e-10, 1e-3, 0)


def test_bodies_noise_scaled_sums_and_float64(apart):
    apart(assorted, "assorted.pt2")


def state_starts_afresh(path, first):
    file, x = Opened(path), ROWS[:1]
    ((_, buffer),) = file.graph.state
    assert (file.inspector.constant(buffer).values == first).all()
    loaded = file.backend.load(path, RuntimeOptions())
    for _ in range(2):
        loaded.run("", {file.input: x}, file.outputs)
        assert (file.inspector.compute({file.input: x}, {}, [buffer])[buffer] == first).all()
        assert np.allclose(*file.run(x), np.tanh(first * 0.5 + x))
    assert np.allclose(*file.run(x, overrides={buffer: x}), np.tanh(1.5 * x))
    assert np.allclose(*file.run(x, file.inspector.float_copy({buffer: x}, {})), np.tanh(1.5 * x))


@pytest.mark.parametrize(("name", "first"), [("counter.pt2", 1), ("counter.pte", 1), ("forgetful.pte", 0)])
def test_a_buffer_that_changes_has_its_first_value(apart, name, first):
    apart(state_starts_afresh, name, first)
