"""The constants, grids and float copies of small IRs, built as NNCF and `ovc` write them."""

import os
import platform
import subprocess
import sys

import numpy as np
import pytest

from backends import makers
from backends.support import X, close
from paritop.backends.openvino.backend import BACKEND as backend
from paritop.backends.openvino.startup import ov
from paritop.core.graph import NumberType, OpFamily
from paritop.core.mapped_arrays import store
from paritop.core.model import Precision
from paritop.core.runtime_options import RuntimeOptions

ops = ov.opset13
KERNEL = makers.weights(6, 4)
INPUTS = {"x": X}
EXACT = 2e-6


def named(node, name):
    node.output(0).set_names({name})
    node.set_friendly_name(name)
    return node


def opened(folder, build, dtype="f32"):
    """The inspector and the description of a model from `x` to `y`."""
    path = makers.built_ir(folder, lambda _, x: [named(build(x), "y")], dtype=dtype)
    return backend.inspect(path, "", RuntimeOptions()), backend.describe(path)


def y_of(inspector, **overrides):
    return inspector.compute(INPUTS, overrides, ["y"])["y"]


def rounded(value, low, high, gives=None, levels=256):
    return ops.fake_quantize(value, *map(np.float32, (low, high, *(gives or (low, high)))), levels)


def widened(codes, element, to="f16"):
    return ops.convert(ops.constant(codes, getattr(ov.Type, element)), to)


def halves():
    return widened(KERNEL, "f16", "f32")


def symmetric_int8():
    scale = np.abs(KERNEL).max(1, keepdims=True) / 127
    return ops.multiply(widened(np.rint(KERNEL / scale), "i8", "f32"), scale)


def asymmetric(element, top, shape):
    groups = KERNEL.reshape(shape)
    low, high = np.minimum(groups.min(-1, keepdims=True), 0), np.maximum(groups.max(-1, keepdims=True), 0)
    scale = (high - low) / top
    zero = np.rint(-low / scale)
    codes = np.clip(np.rint(groups / scale) + zero, 0, top)
    scaled = ops.multiply(ops.subtract(widened(codes, element), widened(zero, element)), scale.astype(np.float16))
    return ops.convert(ops.reshape(scaled, KERNEL.shape, False), "f32")


def symmetric_int4():
    groups = KERNEL.reshape(3, 8)
    scale = np.take_along_axis(groups, np.abs(groups).argmax(1)[:, None], 1) / -8
    codes = np.clip(np.rint(groups / scale), -8, 7)
    return ops.reshape(ops.multiply(widened(codes, "i4", "f32"), scale), KERNEL.shape, False)


def table_codes(element, largest):
    groups = KERNEL.reshape(6, 2, 2)
    scale = np.abs(groups).max(-1, keepdims=True) / np.float32(largest)
    scaled = ops.multiply(widened(groups / scale, element), scale.astype(np.float16))
    return ops.convert(ops.reshape(scaled, KERNEL.shape, False), "f32")


def codebook():
    table = np.linspace(-1, 1, 16, dtype=np.float32) ** 3
    scale = np.abs(KERNEL).max(1, keepdims=True)
    codes = np.abs((KERNEL / scale)[..., None] - table).argmin(-1)
    return ops.multiply(ops.gather(table, widened(codes, "u4", "u8"), 0), scale)


def fake_quantized():
    limit = np.abs(KERNEL).max(1, keepdims=True)
    return rounded(KERNEL, -limit, limit, levels=255)


@pytest.mark.parametrize(
    ("stored", "kind", "precision", "coarsest_error"),
    [
        (halves, NumberType.FP16, Precision.FP16, None),
        (lambda: widened(KERNEL, "bf16", "f32"), NumberType.BF16, Precision.BF16, None),
        (symmetric_int8, NumberType.INT8, Precision.WEIGHTS, 0.005),
        (lambda: asymmetric("u8", 255, (6, 4)), NumberType.INT8, Precision.WEIGHTS, 0.005),
        (fake_quantized, NumberType.INT8, Precision.WEIGHTS, 0.005),
        (lambda: asymmetric("u4", 15, (6, 2, 2)), NumberType.INT4, Precision.INT4_WEIGHTS, 0.06),
        (symmetric_int4, NumberType.INT4, Precision.INT4_WEIGHTS, 0.15),
        (lambda: table_codes("nf4", 1), NumberType.INT4, Precision.INT4_WEIGHTS, 0.2),
        (codebook, NumberType.INT4, Precision.INT4_WEIGHTS, 0.25),
        (lambda: table_codes("f8e4m3", 448), NumberType.FP8, Precision.FLOAT8_WEIGHTS, 0.05),
        (lambda: ops.fake_convert(KERNEL, np.float32(100)), NumberType.FP8, Precision.FLOAT8_WEIGHTS, 0.05),
    ],
)
def test_a_rounded_kernel_is_one_constant(tmp_path, stored, kind, precision, coarsest_error):
    inspector, info = opened(tmp_path, lambda x: ops.matmul(x, named(stored(), "w"), False, True))
    graph = inspector.graph()
    assert [op.operands for op in graph.ops] == [("x", "w")] and list(graph.constants) == ["w"]
    assert (graph.constants["w"].shape, graph.constants["w"].stored_as, info.precision) == ((6, 4), kind, precision)
    values, error = inspector.constant("w")
    if coarsest_error:
        assert (np.abs(values - KERNEL) <= error).all() and error.max() < coarsest_error
        assert inspector.weights("y") == {}
    else:
        assert error is None
        close(values, KERNEL, 2**-8)
    for each in (inspector, inspector.float_copy({}, {})):
        close(y_of(each), X @ values.T.astype(np.float32), EXACT)
    source = np.asfortranarray(KERNEL)
    source.flags.writeable = False
    copy = inspector.float_copy({"w": source}, {})
    close(y_of(copy), X @ KERNEL.T, EXACT)
    assert np.array_equal(copy.weights("y")["kernel"], KERNEL)


@pytest.mark.parametrize("stored", [halves, lambda: ops.constant(KERNEL)])
def test_floats_are_views_of_the_file(tmp_path, stored):
    inspector, _ = opened(tmp_path, lambda x: ops.matmul(ops.add(x, np.float32(1)), named(stored(), "w"), False, True))
    values = inspector.constant("w").values
    assert store(values, None).path == str(tmp_path / "net.bin")
    close(values, KERNEL, 1e-3)
    close(y_of(inspector.float_copy({}, {})), (X + 1) @ values.T, EXACT)


@pytest.mark.parametrize(("element", "kind"), [("f16", NumberType.FP16), ("bf16", NumberType.BF16)])
def test_a_model_that_is_narrow_throughout(tmp_path, element, kind):
    def build(x):
        steps = ops.range(*map(np.float32, (0, 6, 1)), element)
        kernel = named(ops.constant(KERNEL, getattr(ov.Type, element)), "w")
        return ops.convert(ops.convert(ops.matmul(x, kernel, False, True) + steps, "f32"), element)

    inspector, _ = opened(tmp_path, build, element)
    assert {op.arithmetic for op in inspector.graph().ops} == {kind}
    x = X / 3
    y = inspector.float_copy({"w": KERNEL}, {}).compute({"x": x}, {}, ["y"])["y"]
    close(y, x @ KERNEL.T + np.arange(6), EXACT)


def test_nothing_is_left_of_a_range_but_its_clip(tmp_path):
    inspector, info = opened(tmp_path, lambda x: ops.negative(named(rounded(x, 0, 2), "q")))
    assert info.precision is Precision.INT8 and inspector.graph().ops[0].kind == "fakequantize"
    close(inspector.graph().grids["q"].span, (0, 2))
    assert np.array_equal(y_of(inspector.float_copy({}, {})), -X)
    copy = inspector.float_copy({}, {"q": (0.75, np.inf)})
    assert np.array_equal(y_of(copy), -np.maximum(X, 0.75))
    values = inspector.float_copy({}, {}).compute(INPUTS, {"q": 7 * X}, ["x", "q", "y"])
    close([values["x"], values["q"], values["y"]], [X, X, -7 * X], 0)
    close(y_of(inspector, q=X / 2), -X / 2, 1 / 255)


def test_a_range_for_each_channel(tmp_path):
    high = np.array([[1, 2, 3, 4]]).reshape(1, 4, 1)
    inspector, _ = opened(tmp_path, lambda x: rounded(ops.reshape(x, [1, 4, 1], False), 0 * high, high))
    grid = inspector.graph().grids["y"]
    assert (grid.channel_spans, grid.channel_axis) == (((0, 1), (0, 2), (0, 3), (0, 4)), -2)
    close(grid.span, (0, 4))


def test_a_range_with_no_end_has_no_grid(tmp_path):
    inspector, _ = opened(tmp_path, lambda x: rounded(x, -np.inf, np.inf))
    assert not inspector.graph().grids and inspector.graph().ops[0].arithmetic is NumberType.INT8
    assert np.array_equal(y_of(inspector.float_copy({}, {})), X)


def test_another_output_range_scales_and_shifts(tmp_path):
    inspector, info = opened(tmp_path, lambda x: rounded(x, 0, 4, gives=(-1, 1)))
    close(y_of(inspector), X / 2 - 1, 1 / 255)
    close(y_of(inspector.float_copy({}, {})), X / 2 - 1, EXACT)
    (given,), (result,) = info.signatures[0].inputs, info.signatures[0].outputs
    close([given.grid.span, result.grid.span], [(0, 4), (-1, 1)], 0.01)


def test_codes_in_an_integer_type(tmp_path):
    def build(x):
        codes = ops.reshape(ops.convert(rounded(x, 0, 3, gives=(0, 255)), "u8"), [2, 2], False)
        return ops.multiply(ops.convert(codes, "f32"), np.float32(3 / 255))

    inspector, _ = opened(tmp_path, build)
    close(y_of(inspector.float_copy({}, {})), X.reshape(2, 2), EXACT)


def test_float8_activations(tmp_path):
    inspector, info = opened(tmp_path, lambda x: ops.fake_convert(ops.sqrt(x), np.float32(3)))
    assert info.precision is Precision.FLOAT8 and np.abs(y_of(inspector) - np.sqrt(X)).max() > 1e-3
    close(y_of(inspector.float_copy({}, {})), np.sqrt(X), EXACT)


@pytest.mark.parametrize(
    "build",
    [
        lambda x: ops.fake_quantize(x, *[np.float32(0), ops.reduce_max(x, [0, 1])] * 2, 16),
        lambda x: rounded(x, 1, 1, gives=(-1, 1), levels=2),
    ],
)
def test_unknown_rounding_stays(tmp_path, build):
    inspector, info = opened(tmp_path, build)
    assert inspector.graph().ops[-1].arithmetic is NumberType.UNKNOWN and info.precision is Precision.UNKNOWN
    close(y_of(inspector.float_copy({}, {})), y_of(inspector), EXACT)


def body(element):
    """From a row to a row, with a rounded kernel and a rounded input."""
    row = ops.parameter([1, 4], getattr(ov.Type, element))
    kernel = named(ops.convert(ops.constant(KERNEL[:4], ov.Type.f16), element), "w")
    result = ops.result(ops.matmul(rounded(row, -8, 8) if element == "f32" else row, kernel, False, True))
    return row, result


def branch(x, element):
    (row, result), other = body(element), ops.parameter([1, 4], getattr(ov.Type, element))
    otherwise = ops.result(ops.negative(other))
    go = named(ops.greater(ops.reduce_sum(x, [0, 1]), ops.constant(0, x.get_element_type())), "go")
    node = ops.if_op(go.output(0))
    node.set_then_body(ov.Model([result], [row]))
    node.set_else_body(ov.Model([otherwise], [other]))
    node.set_input(x.output(0), row, other)
    return node.set_output(result, otherwise).get_node()


def loop(x, element):
    (row, result), again = body(element), ops.result(ops.constant(True))
    node = ops.loop(ops.constant(1), ops.constant(True))
    node.set_function(ov.Model([result, again], [row]))
    node.set_special_body_ports([-1, 1])
    node.set_merged_input(row, x.output(0), result.output(0))
    return node.get_iter_value(result.output(0), -1).get_node()


def iterator(x, element):
    (row, result), node = body(element), ops.tensor_iterator()
    node.set_body(ov.Model([result], [row]))
    node.set_sliced_input(row, x.output(0), 0, 1, 1, -1, 0)
    return node.get_concatenated_slices(result.output(0), 0, 1, 1, -1, 0).get_node()


@pytest.mark.parametrize(("element", "precision"), [("f32", Precision.INT8), ("f16", Precision.FP16)])
@pytest.mark.parametrize("holder", [branch, loop, iterator])
def test_bodies(tmp_path, holder, element, precision):
    inspector, info = opened(tmp_path, lambda x: holder(x, element), element)
    graph = inspector.graph()
    assert info.precision is precision and OpFamily.DENSE in [op.family for op in graph.bodies]
    assert [each.condition for each in info.signatures[0].branches] == ["go"] * (holder is branch)
    close(inspector.constant("w").values, KERNEL[:4], 1e-3)
    before = y_of(inspector)
    close(y_of(inspector.float_copy({"w": KERNEL[:4]}, {})), X @ KERNEL[:4].T, EXACT)
    assert np.array_equal(inspector.compute(INPUTS, {"x": X}, ["y"])["y"], before)


def test_narrow_state(tmp_path):
    def build(_, x):
        start = named(ops.constant(np.full((1, 4), 0.1, np.float16)), "start")
        total = named(ops.read_value(start, "total", np.float16, [1, 4], name="before") + x, "y")
        return [total, ops.assign(total, "total")]

    inspector = backend.inspect(makers.built_ir(tmp_path, build, dtype="f16"), "", RuntimeOptions())
    assert inspector.graph().state == (("y", "before"),)
    copy = inspector.float_copy({"start": np.full((1, 4), 0.1, np.float32)}, {})
    close([y_of(copy), y_of(copy)], [X + 0.1] * 2, EXACT)
    close(y_of(inspector), X + 0.1, 1e-3)


def test_a_batch_norm_is_a_factor_and_a_shift(tmp_path):
    gain, offset, mean, variance = np.abs(KERNEL[:4])
    inspector, _ = opened(tmp_path, lambda x: ops.batch_norm_inference(x, gain, offset, mean, variance, 0.01))
    found = inspector.weights("y")
    assert found["factor"].dtype == found["shift"].dtype == np.float64
    close(X * found["factor"] + found["shift"], y_of(inspector), EXACT)


SATURATING = """
import sys, pathlib, numpy as np
from paritop.backends.openvino.backend import BACKEND
from paritop.core.runtime_options import RuntimeOptions
path, x = pathlib.Path(sys.argv[1]), {"x": np.full((1, 4), 255, np.float32)}
print(int(BACKEND.describe(path).may_saturate))
for options in (RuntimeOptions(), RuntimeOptions(exact_sums=True)):
    inspector = BACKEND.inspect(path, "", options)
    print(BACKEND.load(path, options).run("", x, ["y"])[0].max(), inspector.compute(x, {"q": x["x"]}, ["y"])["y"].max())
"""


@pytest.mark.skipif(platform.machine().lower() not in ("x86_64", "amd64"), reason="Only x86 saturates")
def test_exact_sums_without_vnni(tmp_path):
    kernel = ops.multiply(widened(np.full((16, 4), 127), "i8", "f32"), np.full((16, 1), 0.5, np.float32))
    opened(tmp_path, lambda x: ops.matmul(named(rounded(x, 0, 255), "q"), kernel, False, True))
    command, environment = [sys.executable, "-c", SATURATING, tmp_path / "net.xml"], {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    said = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=True).stdout
    close(list(map(float, said.split())), [1, 32767, 32767, *[4 * 255 * 127 / 2] * 2])
