"""Tensors to files and back, with no device."""

import numpy as np
import pytest

from configured import noise
from paritop.config.runners import TensorRule
from paritop.core.tensors import QuantizationGrid
from paritop.errors import UnavailableError
from paritop.targets.vendors.tensor_file import TensorFile, bind_sizes, read_outputs
from targets.vendors.support import spec

GRID = QuantizationGrid(0.5, -3, -128, 127)
TEXT = {"encoding": "text"}


def port(tensor, given=None, **rule):
    return TensorFile.of(tensor, [TensorRule(**rule)], "tensor", 0, {} if given is None else {tensor.name: given})


def read(folder, data, *ports):
    return list(read_outputs({ports[0].file: data}, ports, folder).values())


@pytest.mark.parametrize("encoding", ["raw", "text"])
@pytest.mark.parametrize(
    "array",
    [
        noise(1, 2, 3, 4) * np.float32(1e-20),
        noise(1, 2, 3, 4).astype("float64") / 3,
        noise(1, 2, 3, 4).astype("float16"),
        noise(1, 2, 3, 4) > 0,
        np.arange(24).reshape(1, 2, 3, 4) + 2**62,
        np.array(np.float32(3)),
    ],
)
def test_every_bit_survives(tmp_path, array, encoding):
    rule = {"encoding": encoding, "layout": ("NCHW", "NHWC") if array.ndim else None}
    tensor = spec("t", array.shape, array.dtype.name)
    (back,) = read(tmp_path, port(tensor, array, **rule).write(array), port(tensor, **rule))
    assert back.dtype == array.dtype and back.shape == array.shape and np.array_equal(back, array)


def test_values_are_written_as_the_program_wants_them():
    def written(tensor, array, **rule):
        return port(tensor, array, **TEXT, **rule).write(array).decode().split()

    image, stored = np.float32([[[[0, 1]], [[2, 300]]]]), np.int8([-3, 1])
    assert written(spec("x", None), image, layout=("NCHW", "NHWC")) == ["0", "2", "1", "300"]
    assert written(spec("x", None), image, dtype="uint8", scale=0.5, zero_point=9) == ["9", "11", "13", "255"]
    assert written(spec("x", None), np.float32([1e-42])) == ["0"]
    assert written(spec("q", None, "int8", GRID), stored) == ["-3", "1"]
    assert written(spec("q", None, "int8", GRID), stored, dtype="float32") == ["0", "2"]
    assert written(spec("q", None, "int8", GRID), stored, dtype="uint8", scale=0.5, zero_point=125) == ["125", "129"]
    with pytest.raises(ValueError, match="holds 300, which is no uint8"):
        written(spec("x", None), image, dtype="uint8")
    with pytest.raises(ValueError, match="`layout` does not fit"):
        written(spec("x", None), image, layout=("NCW", "NWC"))


@pytest.mark.parametrize(
    ("tensor", "rule", "data", "words"),
    [
        (spec("y", (2,)), {}, b"1", "has 1 values"),
        (spec("y", (2,)), {}, b"1 2 3", "has 3 values"),
        (spec("y", (2,)), {}, b"", "has 0 values"),
        (spec("y", (2,)), {}, b"1 2\nsegfault", "line 2 holds something that is not float32"),
        (spec("y", (None, 2)), {}, b"1 2 3", "cannot fill"),
        (spec("y", (2,)), {"dtype": "uint8", "scale": 1}, b"1 nan", "not uint8"),
        (spec("y", (2,), "int8", GRID), {"dtype": "float32"}, b"1 nan", "holds nan"),
        (spec("y", (2,), "int8", GRID), {"dtype": "float32"}, b"1 inf", "outside the quantized range"),
        (spec("y", (2,), "int64"), {"dtype": "float32"}, b"1 2.4", r"holds 2\.4"),
        (spec("y", (2,), "int8"), {"dtype": "int32"}, b"1 257", "holds 257"),
    ],
)
def test_no_wrong_output_is_made_to_fit(tmp_path, tensor, rule, data, words):
    with pytest.raises(ValueError, match=words):
        read(tmp_path, data, port(tensor, **TEXT, **rule))


def test_sizes_come_from_the_inputs_the_rule_or_the_length(tmp_path):
    inputs = [port(spec("x", ("n", "h")), noise(2, 3))]

    def shape(dims, data, **rule):
        return read(tmp_path, data, *bind_sizes([port(spec("y", dims), **rule)], inputs))[0].shape

    assert shape(("h", "n", None), bytes(48)) == (3, 2, 2)
    assert shape((None, None), bytes(48)) == (2, 6)
    assert shape((None, 4), b"") == (0, 4)
    assert shape(None, bytes(48), shape=(4, 3)) == (4, 3)
    assert shape((None,), b"\xef\xbb\xbf[1, 2, # two\r\n 3]\r\n", **TEXT) == (3,)
    for dims in (None, (1, None, None)):
        with pytest.raises(UnavailableError, match="Give it a `shape`"):
            shape(dims, bytes(48))
