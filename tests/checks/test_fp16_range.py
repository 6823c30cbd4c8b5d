"""What a float32 file's result says about float16's range."""

import numpy as np
import pytest

import paritop
from configured import PAIR, noise, only
from paritop.core.privacy import public_part
from paritop_tui.formatting.gpu import fp16_remark
from paritop_tui.reports.diagnosis import explanation
from targets.adb.models import tflite_model
from tiny import write

SQUARES = "(float[1,8] x) => (float[1,8] y) { square = Mul(x, x) twice = Add(square, square) y = Tanh(twice) }"
FILES = '[inputs.x]\nfiles = "data/*.npy"\n'


def with_data(folder, peak, shape=(1, 8)):
    """Twenty samples. Only the fourteenth has a large value."""
    (folder / "data").mkdir(exist_ok=True)
    for index in range(20):
        values = noise(*shape, seed=index)
        values.flat[0] = peak if index == 13 else values.flat[0]
        np.save(folder / f"data/{index:02}.npy", values)


def twins(folder, graph, **constants):
    write(folder / "net.onnx", graph, **constants)
    write(folder / "out.onnx", graph, producer="another", **constants)


def test_the_first_tensor_that_overflows_is_named_with_its_sample(tmp_path):
    twins(tmp_path, SQUARES)
    with_data(tmp_path, 300)
    result = only(tmp_path, FILES + PAIR)
    found = result.fp16_range
    assert result.passed and found.overflows
    assert (found.name, found.op, found.largest, found.sample, found.others) == ("square", "Mul", 90000, 13, 1)
    assert "square (Mul) reaches 90,000 on data/13.npy, so it goes past" in dict(explanation(result))["in fp16"]
    assert public_part(result).fp16_range == found and result.to_json()["fp16_range"]["largest"] == 90000


@pytest.mark.parametrize(
    ("peak", "words"), [(150, "twice (Add) reaches 45,000 on data/13.npy, so it comes near"), (100, "")]
)
def test_a_tensor_within_a_factor_of_two_is_near(tmp_path, peak, words):
    twins(tmp_path, SQUARES)
    with_data(tmp_path, peak)
    remark = fp16_remark(only(tmp_path, FILES + PAIR))
    assert words in remark and bool(remark) == bool(words)


def test_generated_inputs_say_nothing(tmp_path):
    twins(tmp_path, SQUARES)
    assert only(tmp_path, PAIR).fp16_range is None


def test_a_tflite_file_is_read_too(tmp_path):
    write(tmp_path / "net.onnx", SQUARES)
    tensors = dict.fromkeys(["x", "square", "twice", "y"], ("float32", (1, 8)))
    operators = [("MUL", "xx", ["square"]), ("ADD", ["square"] * 2, ["twice"]), ("TANH", ["twice"], "y")]
    tflite_model(tmp_path / "out.tflite", tensors, operators, "x", "y")
    with_data(tmp_path, 300)
    found = only(tmp_path, FILES + PAIR.replace("out.onnx", "out.tflite")).fp16_range
    assert (found.name, found.largest) == ("square", 90000)


@pytest.mark.parametrize(
    "masking",
    [
        "seen = Cast<to = 9>(kept) fill = Where(seen, one, lowest) masked = Add(scores, fill)",
        "seen = Cast<to = 9>(kept) masked = Where(seen, scores, lowest)",
    ],
)
@pytest.mark.parametrize(("peak", "named"), [(3, None), (300, "scores")])
def test_a_masks_fill_is_no_overflow_and_hides_none(tmp_path, masking, peak, named):
    assert named_with_mask(tmp_path, masking, peak) == named


def test_a_fill_that_multiplies_a_mask_is_named(tmp_path):
    """In fp16 it is infinite, and zero times that is NaN."""
    masking = "hidden = Sub(one, kept) fill = Mul(hidden, billion) masked = Sub(scores, fill)"
    assert named_with_mask(tmp_path, masking, 3) == "fill"


def named_with_mask(tmp_path, masking, peak):
    head = "(float[1,8] x, int64[1,8] attention_mask) => (float[1,8] y)"
    body = f"kept = Cast<to = 1>(attention_mask) scores = Mul(x, x) {masking} y = Softmax(masked)"
    twins(tmp_path, f"{head} {{ {body} }}", one=1.0, lowest=-3.4e38, billion=1e9)
    with_data(tmp_path, peak)
    np.save(tmp_path / "mask.npy", np.array([[1] * 5 + [0] * 3]))
    settings = paritop.Settings(devices=(), samples=20)
    result = only(tmp_path, FILES + '[inputs.attention_mask]\nfiles = "mask.npy"\n' + PAIR, settings)
    assert result.passed
    return result.fp16_range and result.fp16_range.name
