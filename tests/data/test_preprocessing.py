"""What a model is fed, against plain code."""

import numpy as np
import pytest
import soundfile
from PIL import Image

from configured import configure, noise
from data.support import picture, save_json, word_tokenizer
from paritop import Engine, Settings
from paritop.errors import ModelError
from paritop.inputs.tensor_files import open_rows
from tiny import Listener, write

MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


async def fed(folder, data, inputs="float[1,3,8,8] x", **settings):
    """The source's inputs on the first sample, and what the result says of them."""
    first = inputs.split(", ")[0].split()
    for name in ("onnx/net.onnx", "onnx/net_opt.onnx"):
        write(folder / name, f"({inputs}) => ({first[0]} y) {{ y = Identity({first[1]}) }}")
    async with Engine(folder, Settings(devices=(), data=folder / data, probes=False, **settings)) as engine:
        (result,) = await Listener(engine).round()
        assert result.data, result.message
        return (await engine.values(result.cell, 0)).inputs, result.data.preprocessing


def cropped(path, size, box, resampling):
    return np.asarray(Image.open(path).resize(size, resampling).crop(box), np.float32)


async def test_timms_config(tmp_path):
    path = picture(tmp_path / "photos/a.PNG", (90, 140, 200), (40, 20))
    recipe = {
        "input_size": [3, 8, 8],
        "crop_pct": 0.8,
        "interpolation": "bicubic",
        "mean": [0.5] * 3,
        "std": [0.25] * 3,
    }
    save_json(tmp_path / "config.json", pretrained_cfg=recipe)
    inputs, applied = await fed(tmp_path, "photos")
    expected = (cropped(path, (20, 10), (6, 1, 14, 9), Image.BICUBIC) / 255 - 0.5) / 0.25
    np.testing.assert_allclose(inputs["x"][0].transpose(1, 2, 0), expected, atol=1e-5)
    assert "short side resized to 10 (bicubic), centre crop of 8x8" in applied and "timm's config.json" in applied


async def test_hugging_faces_config_and_a_preset_over_it(tmp_path):
    path = picture(tmp_path / "photos/a.png", (90, 140, 200), (32, 16))
    save_json(
        tmp_path / "preprocessor_config.json", size={"height": 8, "width": 8}, image_mean=[1] * 3, image_std=[2] * 3
    )
    inputs, _ = await fed(tmp_path, "photos")
    expected = (cropped(path, (8, 8), None, Image.BILINEAR) / 255 - 1) / 2
    np.testing.assert_allclose(inputs["x"][0].transpose(1, 2, 0), expected, atol=1e-5)
    inputs, applied = await fed(tmp_path, "photos", preprocessing="imagenet")
    expected = (cropped(path, (18, 9), (5, 0, 13, 8), Image.BILINEAR) / 255 - MEAN) / STD
    np.testing.assert_allclose(inputs["x"][0].transpose(1, 2, 0), expected, atol=1e-5)
    assert "the preset imagenet" in applied


async def test_keys_under_inputs_win(tmp_path):
    path = picture(tmp_path / "photos/a.png", (90, 140, 200), (8, 8))
    configure(tmp_path, 'preprocessing = "imagenet"\ninputs.x = { resize = [8, 8], mean = 100, channels = "BGR" }')
    inputs, _ = await fed(tmp_path, "photos")
    np.testing.assert_array_equal(inputs["x"][0].transpose(1, 2, 0), np.float32(Image.open(path))[..., ::-1] - 100)


async def test_a_rotated_photo_is_turned_and_letterboxed(tmp_path):
    (tmp_path / "photos").mkdir()
    exif = Image.Exif()
    exif[0x0112] = 6  # It is stored on its side.
    Image.new("RGB", (16, 8), (255, 255, 255)).save(tmp_path / "photos/a.JPG", exif=exif)
    (tmp_path / "metadata.yaml").write_text("task: detect\nimgsz: [8, 8]\nnames: {0: cat}")
    configure(tmp_path, 'task = "none"')
    inputs, applied = await fed(tmp_path, "photos")
    assert (255 * inputs["x"][0, 0]).round().tolist() == [[114, 114, 255, 255, 255, 255, 114, 114]] * 8
    assert "letterboxed to 8x8" in applied


async def test_a_text_is_padded_to_a_fixed_length(tmp_path):
    word_tokenizer(tmp_path)
    (tmp_path / "lines.txt").write_text("\ngreat new film \n")
    inputs, _ = await fed(
        tmp_path, "lines.txt", "int64[1,5] input_ids, int64[1,5] attention_mask, int64[1,5] token_type_ids"
    )
    assert {name: values[0].tolist() for name, values in inputs.items()} == {
        "input_ids": [3, 1, 6, 0, 0],
        "attention_mask": [1, 1, 1, 0, 0],
        "token_type_ids": [0] * 5,
    }


def tone(path, rate, hertz=1000, channels=1):
    path.parent.mkdir(exist_ok=True)
    wave = 0.5 * np.sin(2 * np.pi * hertz * np.arange(rate // 2) / rate)
    soundfile.write(path, np.stack([wave] * channels, axis=1), rate, "FLOAT")


async def test_sound_is_mixed_resampled_and_normalised(tmp_path):
    tone(tmp_path / "clips/a.WAV", 44100, channels=2)
    save_json(
        tmp_path / "preprocessor_config.json", feature_extractor_type="Wav2Vec2FeatureExtractor", sampling_rate=8000
    )
    inputs, applied = await fed(tmp_path, "clips", "float[1,n] x")
    expected = 2**0.5 * np.sin(2 * np.pi * np.arange(4000) / 8)
    np.testing.assert_allclose(inputs["x"][0, 200:-200], expected[200:-200], atol=5e-3)
    assert "mono at 8000 Hz" in applied


async def test_whispers_features_peak_at_the_tone(tmp_path):
    """On Slaney's scale 1 kHz is 15 mel of the 45.2 up to 8 kHz, so it is the centre of the 27th of 80 bands."""
    tone(tmp_path / "clips/a.wav", 16000)
    extractor = {"feature_extractor_type": "WhisperFeatureExtractor", "sampling_rate": 16000, "chunk_length": 1}
    save_json(tmp_path / "preprocessor_config.json", **extractor)
    features = (await fed(tmp_path, "clips", "float[1,80,100] x"))[0]["x"][0]
    assert features[:, 20].argmax() == 26 and features.max() - features[:, 90] == pytest.approx(2, abs=1e-5)


@pytest.mark.parametrize("stored", [np.ascontiguousarray, np.asfortranarray, lambda rows: rows.astype(">f4")])
def test_the_rows_of_an_npy_are_the_same_however_it_is_stored(tmp_path, stored):
    np.save(tmp_path / "set.npy", stored(noise(5, 2, 3)))
    np.testing.assert_array_equal([open_rows(tmp_path / "set.npy")[row] for row in range(5)], noise(5, 2, 3))


def test_an_npy_that_is_saved_again_while_it_is_in_use_kills_nothing(tmp_path):
    np.save(tmp_path / "set.npy", noise(100, 1024))
    rows = open_rows(tmp_path / "set.npy")
    np.save(tmp_path / "set.npy", noise(2, 1024))
    with pytest.raises(ModelError, match="it has been cut short"):
        np.array(rows[99])


async def test_arrays_go_in_as_they_are(tmp_path):
    np.savez(tmp_path / "set.npz", x=noise(3, 4), labels=np.arange(3))
    inputs, _ = await fed(tmp_path, "set.npz", "float[1,4] x")
    np.testing.assert_array_equal(inputs["x"], noise(3, 4)[:1])
