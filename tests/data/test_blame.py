"""A message says who chose what. A broken model is not blamed on a sample, nor a guess of paritop's on the user."""

import re

import numpy as np
import pytest
import soundfile
from PIL import Image

from configured import noise
from data.support import calibrated, colour_classifier, colour_photos, in_fp16, picture, save_json, with_data
from tiny import write

RESHAPING = """(float[1,3,{0},{0}] image) => (float[1,n] logits) {{
    flat = Flatten(image) count = Shape(flat) wanted = Max(count, least) capped = Min(wanted, most)
    logits = Reshape(flat, capped)
}}"""


def picky(path, declared="8", side=8):
    """It loads, and runs only on pictures of this size."""
    size = np.int64([1, 3 * side * side])
    return write(path, RESHAPING.format(declared), least=size, most=size)


@pytest.mark.parametrize("broken", ["net.onnx", "net_opt.onnx"])
@pytest.mark.parametrize("loads", [True, False])
def test_a_model_that_runs_on_nothing_is_not_blamed_on_a_picture(tmp_path, broken, loads):
    colour_photos(tmp_path / "photos")
    for name in ("net.onnx", "net_opt.onnx"):
        picky(tmp_path / name, "s")
    if loads:
        picky(tmp_path / broken, "s", side=7919)
    else:
        write(tmp_path / broken, "(float[1,3,s,s] image) => (float[1,n] logits) { logits = acme.Magic(image) }")
    result = with_data(tmp_path, "photos", "inputs.image = { resize = [8, 8] }")
    assert result.verdict == "error" and result.message.startswith(f"{broken} cannot run")
    assert ".png" not in result.message and "preset" not in result.message and ". Convert it" in result.message


def test_a_size_that_paritop_chose_is_named(tmp_path):
    colour_photos(tmp_path / "photos")
    for name in ("net.onnx", "net_opt.onnx"):
        picky(tmp_path / name, "s", side=64)
    assert with_data(tmp_path, "photos").message.endswith(
        "paritop chose 224x224, since image leaves that open. Set its `resize` under `inputs` in paritop.toml"
    )
    assert with_data(tmp_path, "photos", "probes = false\ninputs.image = { resize = [64, 64] }").verdict == "pass"


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        (8, "net.onnx cannot run.*It takes the samples before ids/3.npy"),
        (10, "net_opt.onnx cannot run.*The source takes ids/3.npy, and so must its conversion"),
    ],
)
def test_a_sample_is_named_only_if_the_source_refuses_it_alone(tmp_path, rows, words):
    graph = "(int64[1,1] ids) => (float[1,1,4] y) { y = Gather(table, ids) }"
    write(tmp_path / "net.onnx", graph, table=noise(10, 4)[:rows])
    write(tmp_path / "net_opt.onnx", graph, table=noise(10, 4)[:8])
    (tmp_path / "ids").mkdir()
    for index, value in enumerate((1, 2, 3, 9)):
        np.save(tmp_path / f"ids/{index}.npy", np.int64([[value]]))
    assert re.match(words, with_data(tmp_path, "ids").message)


@pytest.mark.parametrize(
    ("settings", "headline", "words"),
    [
        (
            {},
            "wrong guess?",
            "paritop chose the preset imagenet, as a guess. Say what the source takes with --preprocessing",
        ),
        ({"preprocessing": "unit"}, "bad data", "You chose the preset unit. Check that the source was trained with it"),
    ],
)
def test_a_source_that_is_no_better_than_chance(tmp_path, settings, headline, words):
    colour_photos(tmp_path / "photos", each=8)
    save_json(tmp_path / "config.json", id2label={"0": "green", "1": "blue", "2": "red"})
    in_fp16(colour_classifier(tmp_path / "net.onnx"), tmp_path / "net_fp16.onnx")
    result = with_data(tmp_path, "photos", **settings)
    assert (result.headline, result.reason) == (headline, "doubtful_data")
    assert f"{words}. If that is right, check the labels" in result.message


def test_a_loss_on_guessed_inputs_fails_nothing(tmp_path):
    """fp16 cannot tell the first two classes apart."""
    colour_photos(tmp_path / "photos", each=10)
    for path in list(tmp_path.glob("photos/*/*")):
        path.rename(tmp_path / f"photos/{path.parent.name}{path.name}")
    kernel = [[1, 1, 0], [1, 1.0002, 0], [0, 0, 1.5]]
    in_fp16(colour_classifier(tmp_path / "net.onnx", kernel), tmp_path / "net_fp16.onnx")
    guessed = with_data(tmp_path, "photos")
    assert (guessed.verdict, guessed.headline) == ("inconclusive", "wrong guess?")
    assert guessed.message.startswith("paritop chose the preset imagenet, as a guess")
    assert with_data(tmp_path, "photos", preprocessing="imagenet").verdict == "fail"


def test_a_guessed_waveform_that_the_calibration_does_not_hold(tmp_path):
    graph = "(float[1,64] wave) => (float[1,4] y) { y = MatMul(wave, weights) }"
    source = write(tmp_path / "net.onnx", graph, weights=noise(64, 4))
    calibrated(source, tmp_path / "net_int8.onnx", [{"wave": noise(1, 64) / 100}])
    (tmp_path / "clips").mkdir()
    for index, wave in enumerate(noise(4, 64) / 4):
        soundfile.write(tmp_path / f"clips/{index}.wav", wave, 16000, "FLOAT")
    result, guess = with_data(tmp_path, "clips"), "paritop guessed that the source takes a plain waveform at 16000 Hz"
    assert result.headline == "wrong guess?" and guess in result.message
    assert any("were clipped" in note and guess in note for note in result.notes)


def test_an_array_goes_to_the_input_that_has_its_shape(tmp_path):
    for name in ("net.onnx", "net_opt.onnx"):
        write(tmp_path / name, "(float[1,1] gain, float[1,4] x) => (float[1,4] y) { y = Mul(x, gain) }")
    np.save(tmp_path / "set.npy", noise(3, 4))
    result = with_data(tmp_path, "set.npy")
    assert result.samples == 3 and "No values were given for gain, so paritop made them up." in result.notes


def test_a_large_photo_is_shrunk_and_not_left_out(tmp_path):
    picture(tmp_path / "photos/small.png", (9, 9, 9))
    Image.new("RGB", (4096, 2048), (200, 9, 9)).save(tmp_path / "photos/large.png")
    for name in ("net.onnx", "net_opt.onnx"):
        write(tmp_path / name, "(float[1,3,h,w] x) => (float[1,3,1,1] y) { y = GlobalMaxPool(x) }")
    data = with_data(tmp_path, "photos", preprocessing="unit", probes=False).data
    assert not data.unreadable and "at their own size, up to 4 megapixels" in data.preprocessing
