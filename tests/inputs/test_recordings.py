import shutil
from pathlib import Path

import numpy as np
import pytest

import paritop
from configured import HOST_ONLY, check, configure, expect, next_result, noise, only, save_proto, verdicts
from paritop import Engine, ParitopError, UsageError, commands
from tiny import BAD, DIGITS, GOOD, SAMPLES, Listener, unary, write

X = [noise(1, 4, seed=seed) for seed in range(3)]
FROM_DATA = '[[pair]]\nsource = "data"\nconverted = "model.onnx"\n'
DUMPS = """
recorded.inputs.x = {{ files = "in_*.{0}", dtype = "{1}", shape = [1, 4] }}
recorded.outputs.y = {{ files = "out_*.{0}", dtype = "{1}", shape = [1, 4] }}
"""


def as_protos(folder, index, x, y):
    save_proto(folder / f"test_data_set_{index}/input_0.pb", x)
    save_proto(folder / f"test_data_set_{index}/output_0.pb", y)


def as_npy(folder, index, x, y):
    (folder / f"test_data_set_{index}").mkdir(exist_ok=True)
    np.save(folder / f"test_data_set_{index}/input_0.npy", x)
    np.save(folder / f"test_data_set_{index}/output_0.npy", y.astype(">f8"))


def as_npz(folder, index, x, y):
    np.savez(folder / f"data/{index}.npz", x=x, y=y)
    return FROM_DATA


def as_renamed_npz(folder, index, x, y):
    np.savez(folder / f"data/{index}.npz", image=x, scores=y)
    return FROM_DATA + 'names = { image = "x", scores = "y" }'


def as_raw(folder, index, x, y):
    x.tofile(folder / f"data/in_{index}.bin")
    y.tofile(folder / f"data/out_{index}.bin")
    return FROM_DATA + DUMPS.format("bin", "float32")


def as_text(folder, index, x, y):
    np.savetxt(folder / f"data/in_{index}.txt", x, delimiter=", ", header="from the app")
    (folder / f"data/out_{index}.txt").write_text(str(y.tolist()))
    return FROM_DATA + DUMPS.format("txt", "float32")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "data").mkdir()
    unary(tmp_path / "model.onnx")
    return tmp_path


@pytest.mark.parametrize("save", [as_protos, as_npy, as_npz, as_renamed_npz, as_raw, as_text])
async def test_a_recording_is_judged_to_a_part_in_a_thousand_and_followed(folder, save):
    for index, x in enumerate(X):
        if text := save(folder, index, x, np.tanh(x) * np.float32(1.0005)):
            configure(folder, text)
    async with Engine(folder, HOST_ONLY) as engine:
        listener = Listener(engine)
        (result,) = await listener.round()
        expect(result, "pass")
        assert (result.converted, result.samples) == ("model.onnx", 3)
        save(folder, 2, X[2], np.tanh(X[2]) * np.float32(1.002))
        while (result := await next_result(listener)).verdict == "error":  # It was read while half written.
            pass
        expect(result, "fail")


def test_a_constant_recording_is_proof(folder):
    as_protos(folder, 0, X[0] * 0, X[0] * 0)
    expect(only(folder), "pass")


def test_infinity_does_not_answer_to_a_recorded_nan(folder):
    unary(folder / "model.onnx", "Reciprocal")
    as_protos(folder, 0, np.zeros((1, 4), np.float32), np.full((1, 4), np.nan, np.float32))
    expect(only(folder), "fail")


@pytest.mark.parametrize("damage", ["input_0.pb", "output_0.pb"])
@pytest.mark.parametrize("content", [None, b"", b"\x08\x01\x08\x04\x10\x01J\x10abc"])
def test_a_damaged_later_sample_is_an_error(folder, damage, content):
    for index, x in enumerate(X):
        as_protos(folder, index, x, np.tanh(x))
    path = folder / "test_data_set_2" / damage
    path.unlink() if content is None else path.write_bytes(content)
    expect(only(folder), "error", "again")


@pytest.mark.parametrize(
    ("content", "verdict", "words"),
    [
        ("1.000e+00 2 3.0 9007199254740993", "pass", ""),
        ("\ufeff1;2\r\n\r\n3\t9007199254740993\r\n", "pass", ""),
        ("1 2 3 9107199254740993", "fail", ""),
        ("1 2\n3 4.5", "error", "line 2"),
        ("1 2 3 1e999999999", "error", "line 1"),
        ("1 2 3 #N/A", "error", "line 1"),
        ("1 2 3 nan", "error", "line 1"),
        ("1,0 2,0 3,0 4,0", "error", "decimals with a point"),
    ],
)
def test_integers_in_text(folder, content, verdict, words):
    write(folder / "model.onnx", "(int64[1,4] x) => (int64[1,4] y) { y = Abs(x) }")
    (folder / "data/in_0.txt").write_text("-1 -2 -3 -9007199254740993")
    (folder / "data/out_0.txt").write_text(content)
    expect(only(folder, FROM_DATA + DUMPS.format("txt", "int64")), verdict, words)


def test_dumps_of_the_wrong_size_or_number_are_errors(folder):
    text = as_raw(folder, 0, X[0], np.tanh(X[0]).astype(np.float64))
    expect(only(folder, text), "error", "out_0.bin", "32 bytes")
    X[1].tofile(folder / "data/in_1.bin")
    expect(only(folder), "error", "2 for input x")


def test_a_pickle_is_not_loaded(folder):
    np.savez(folder / "data/0.npz", x=X[0], y=np.array([{}]))
    expect(only(folder, FROM_DATA), "error", "0.npz")


def test_a_recording_needs_its_model_named(folder):
    as_npz(folder, 0, X[0], X[0])
    expect(only(folder, '[[pair]]\nsource = "data"'), "error", "Add `converted`")


async def test_onnx_is_recorded_and_later_compared(tmp_path):
    model = shutil.copy(DIGITS, tmp_path / "net.onnx")
    sets = await commands.record(model, None, "host", HOST_ONLY)
    assert [each.name for each in sets] == [f"test_data_set_{index}" for index in range(8)]
    assert sorted(each.name for each in sets[0].iterdir()) == ["input_0.pb", "output_0.pb"]
    shutil.copy(GOOD, tmp_path / "net.tflite")
    assert verdicts(check(tmp_path), "source", "converted") == {
        ("net.onnx", "net.tflite"): "pass",
        ("test_data_set_0", "net.onnx"): "pass",
    }
    shutil.copy(SAMPLES / "digits/digits_int8.onnx", model)
    expect(paritop.compare(sets[0], model), "fail")
    with pytest.raises(UsageError, match="already has recordings"):
        await commands.record(model, None, "host", HOST_ONLY)


async def test_quantized_tflite_is_recorded_as_it_is_stored(tmp_path):
    model = shutil.copy(SAMPLES / "digits/saved_model/digits_full_integer_quant.tflite", tmp_path / "net.tflite")
    await commands.record(model, tmp_path / "golden", "host", HOST_ONLY)
    text = '[[pair]]\nsource = "golden"\nconverted = "net.tflite"\ntolerance = { rule = "exact" }'
    result = only(tmp_path, text)
    expect(result, "pass")
    assert result.outputs[0].metrics.byte_rmse == 0
    shutil.copy(BAD, model)
    assert not only(tmp_path).passed


async def test_recording_takes_the_declared_inputs_and_no_tolerance(folder):
    np.save(folder / "real.npy", np.concatenate(X))
    configure(folder, 'inputs.x.files = "real.npy"\ntolerance = { rule = "detections" }')
    assert len(await commands.record(folder / "model.onnx", None, "host", HOST_ONLY)) == 3


async def test_a_model_that_cannot_run_leaves_no_recording(folder):
    unary(folder / "model.onnx", "acme.Magic")
    with pytest.raises(ParitopError, match="Nothing was recorded"):
        await commands.record(folder / "model.onnx", folder / "data", "host", HOST_ONLY)
    assert not list((folder / "data").iterdir())


def test_recordings_of_format_1_stay_readable(folder):
    """These bytes are what the first release writes."""
    made_by = b"b)paritop record, format 1, from model.onnx"
    (folder / "test_data_set_0").mkdir()
    for file, name, array in (("input_0.pb", b"x", X[0]), ("output_0.pb", b"y", np.tanh(X[0]))):
        data = b"\x08\x01\x08\x04\x10\x01B\x01" + name + b"J\x10" + array.tobytes() + made_by
        (folder / "test_data_set_0" / file).write_bytes(data)
    unary(folder / "other.onnx", shape="2,2")
    assert verdicts(check(folder)) == {"model.onnx": "pass"}


def test_a_recording_of_format_1_is_read(tmp_path):
    """`paritop record` of 955aadc wrote it, from y = tanh(x)."""
    shutil.copytree(Path(__file__).with_name("recording-1"), tmp_path, dirs_exist_ok=True)
    unary(tmp_path / "model.onnx")
    result = only(tmp_path)
    assert (result.verdict, result.samples) == ("pass", 2)
    unary(tmp_path / "model.onnx", "Sin")
    assert only(tmp_path).verdict == "fail"
