"""A large int8 kernel is compared as its codes, with the same outcome as if it had been decoded."""

import numpy as np
import onnx
import pytest

from converting import assert_cleared, blamed, checked, dynamic, int8, model, normal
from paritop.backends.onnxruntime.backend import BACKEND
from paritop.core.coded_array import CodedArray
from paritop.core.graph import NumberType
from paritop.core.runtime_options import RuntimeOptions
from paritop.layers.constants.stored import StoredConstant

WIDE = model(
    "(float[8,64] x) => (float[8,1500] y) { [product] y = MatMul(x, w) }", w=normal(64, 1500, spread=0.125) + 0.05
)
TABLE = normal(3000, 32)
LOOKUP = model("(int64[1,4] x) => (float[1,4,32] y) { [lookup] a = Gather(table, x) y = Tanh(a) }", table=TABLE)


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("convert", [dynamic, int8])
def test_the_codes_stand_for_the_decoded_values(tmp_path, convert, per_channel):
    assert_cleared(checked(tmp_path, WIDE, convert=convert, per_channel=per_channel))
    inspector = BACKEND.inspect(tmp_path / "out.onnx", "", RuntimeOptions())
    constants = inspector.graph().constants.items()
    (name,) = (name for name, each in constants if each.shape == (64, 1500) and each.stored_as is NumberType.INT8)
    (coded, max_error), decoded = inspector.coded_constant(name), inspector.constant(name)
    assert np.array_equal(max_error, decoded.max_error)
    for place in (..., (slice(3, 9), slice(100, 200)), (np.array([0, 63]), np.array([1499, 7]))):
        assert np.array_equal(coded[place], decoded.values[place])


@pytest.mark.parametrize("off_by", [0, 0.59, 0.61, 3, np.nan])
def test_one_element_of_the_last_block_decides(off_by):
    codes = np.random.default_rng(0).integers(-127, 128, (300, 500), np.int8)
    steps = np.linspace(0.01, 0.02, 500, dtype=np.float32)[None]
    constant = StoredConstant.of(CodedArray(codes, np.float32([3]), steps), NumberType.INT8, steps / 2)
    exact = (codes - np.float32(3)) * steps
    exact[-1, 0] += off_by * steps[0, 0]
    assert constant.is_rounding_of(exact) == constant.agreement(exact).all() == (off_by < 0.6)


def test_a_wrong_row_of_codes_that_no_input_reads_is_a_fault(tmp_path):
    def spoilt(original, path):
        dynamic(original, path)
        quantized = onnx.load(path)
        (table,) = (each for each in quantized.graph.initializer if tuple(each.dims) == TABLE.shape)
        codes = onnx.numpy_helper.to_array(table).copy()
        codes[2345] = codes[7]
        table.CopyFrom(onnx.numpy_helper.from_array(codes, table.name))
        onnx.save(quantized, path)

    assert blamed(checked(tmp_path, LOOKUP, convert=spoilt)) == "lookup"


def table_with(scales):
    """A converter that writes the table in uint8, with a scale for each row that `scales` may change."""
    steps = np.abs(TABLE).max(axis=1) / 127
    graph = """(int64[1,4] x) => (float[1,4,32] y) { real = DequantizeLinear<axis=0>(codes, steps, zeros)
        wide = Cast<to=1>(real) [lookup] a = Gather(wide, x) y = Tanh(a) }"""
    codes, zeros = (np.rint(TABLE / steps[:, None]) + 128).astype(np.uint8), np.full(len(TABLE), 128, np.uint8)
    return model(graph, codes=codes, steps=scales(steps), zeros=zeros)


def test_weights_that_are_dequantized_to_fp16_are_no_fault_of_the_runtime(tmp_path):
    assert_cleared(checked(tmp_path, LOOKUP, table_with(lambda steps: steps.astype(np.float16))))


@pytest.mark.parametrize("wrong", [np.inf, np.nan, 0])
def test_a_row_with_a_broken_scale_is_a_fault(tmp_path, wrong):
    changed = table_with(lambda steps: np.where(np.arange(len(steps)) == 2500, np.float32(wrong), steps))
    assert blamed(checked(tmp_path, LOOKUP, changed)) == "lookup"


@pytest.mark.parametrize("stored_as", [NumberType.FP32, NumberType.FP16, NumberType.BF16])
@pytest.mark.parametrize(("exact", "agrees"), [(-3e38, True), (-1e4, True), (-np.inf, True), (-2, False), (1e9, False)])
def test_only_a_fill_value_rounds_to_infinity(stored_as, exact, agrees):
    with np.errstate(all="ignore"):
        constant = StoredConstant(np.float32([1, -np.inf]), stored_as)
        assert constant.is_rounding_of(np.float32([1, exact])) == agrees


def test_integers_that_stand_for_other_values_are_listed_as_assumed(tmp_path):
    graph = "(uint8[8,64] x) => (float[8,64] y) { real = DequantizeLinear(x, step, zero) y = Tanh(real) }"
    source, same, other = (model(graph, step=0.01, zero=np.uint8(each)) for each in (128, 128, 120))
    assert checked(tmp_path, source, same).assumptions == ()
    assert checked(tmp_path, source, other).assumptions == (
        "x has scale 0.01 and zero point 120, where the source's has scale 0.01 and zero point 128",
    )
