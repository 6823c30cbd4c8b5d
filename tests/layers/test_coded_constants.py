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
