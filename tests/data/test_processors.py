"""Hugging Face's processors: what paritop feeds, against what transformers gives when it is called as usual."""

import asyncio
import json
import subprocess
import sys
import threading

import numpy as np
import pytest
import soundfile
from PIL import Image

from configured import configure, only
from data.feeders import feeder_for
from data.support import calibrated, colour_classifier, colour_photos, save_json, with_data
from paritop.data.data_set import DataItem, DataKind
from paritop.data.model_card import ModelCard, files_beside, nearest
from paritop.data.preprocessing.plain_processors import BY_MODEL_TYPE, PLAIN
from paritop.data.processors import pool
from paritop.errors import MismatchError
from tiny import write

pytest.importorskip("torchvision")
transformers = pytest.importorskip("transformers")

ANY_SIZE = (1, 3, "h", "w")
VALUES = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.25]}
SQUARE = {"height": 48, "width": 48}
MARK = (40, 60, 90, 120)
"""The left, top, right and bottom of a white box, in a picture that is 150 wide and 200 high."""


@pytest.fixture(scope="module")
def ask():
    """One warm worker for all the tests."""
    loop = asyncio.new_event_loop()
    (thread := threading.Thread(target=loop.run_forever)).start()
    processors = pool.ProcessorPool()

    async def for_threads():
        return processors.for_threads()

    yield asyncio.run_coroutine_threadsafe(for_threads(), loop).result()
    asyncio.run_coroutine_threadsafe(processors.close(), loop).result()
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


def card_of(folder, ask=None):
    return ModelCard.read(files_beside([folder]), {}, ask)


def photo(folder, size=(150, 200)):
    pixels = np.random.default_rng(0).integers(0, 60, (size[1], size[0], 3), np.uint8)
    pixels[MARK[1] : MARK[3], MARK[0] : MARK[2]] = 255
    Image.fromarray(pixels).save(folder / "a.png")
    return Image.fromarray(pixels), DataItem("a.png", folder / "a.png")


def clip(folder, rate=16000):
    wave = np.random.default_rng(0).uniform(-0.3, 0.3, rate * 3 // 4).astype(np.float32)
    soundfile.write(folder / "a.wav", wave, rate, "FLOAT")
    return wave, DataItem("a.wav", folder / "a.wav")


SETTINGS = [
    {"size": 48},
    {"size": 48, "crop_size": 41},
    {"size": 384, "crop_pct": 0.9},
    {"size": 48, "crop_pct": 0.9},
    {"size": 48, "max_size": 60},
    {"size": {"height": 40, "width": 56}, "do_center_crop": False, "resample": 0},
    {"size": SQUARE, "do_center_crop": True, "crop_size": {"height": 41, "width": 41}, "do_normalize": True},
    {"size": {"shortest_edge": 48}, "do_center_crop": True, "crop_size": 41, "do_rescale": False},
    {"size": {"shortest_edge": 48, "longest_edge": 70}, "do_center_crop": False, "rescale_factor": 0.01},
    {"size": SQUARE, "do_resize": False, "do_center_crop": False, "do_normalize": False},
    {"size": SQUARE, "do_center_crop": False, "do_pad": True, "pad_size": {"height": 64, "width": 64}},
    {"size": {"max_height": 40, "max_width": 56}, "do_center_crop": False},
]


@pytest.mark.parametrize("name", [*filter(None, PLAIN)])
def test_without_transformers_a_recipe_is_equal_or_is_not_applied(tmp_path, name):
    applied = 0
    for settings in SETTINGS:
        save_json(
            tmp_path / "preprocessor_config.json", image_processor_type=f"{name}ImageProcessor", **VALUES, **settings
        )
        try:
            feeder = feeder_for(card_of(tmp_path), pixel_values=ANY_SIZE)
        except MismatchError as refusal:
            assert "Install paritop with its extra, [transformers], or choose a preset" in refusal.message
            continue
        real, applied = transformers.AutoImageProcessor.from_pretrained(tmp_path, backend="pil"), applied + 1
        for size in (150, 200), (331, 97), (48, 48):
            image, item = photo(tmp_path, size)
            expected = real(image, return_tensors="np")["pixel_values"]
            np.testing.assert_allclose(
                feeder.read(item).tensors["pixel_values"], expected, 1e-5, 1e-5, err_msg=str(settings)
            )
    assert applied >= 3


@pytest.mark.parametrize("name", [*filter(None, PLAIN)])
def test_what_a_plain_class_saves_needs_no_transformers(tmp_path, name):
    (real := getattr(transformers, f"{name}ImageProcessorPil")()).save_pretrained(tmp_path)
    image, item = photo(tmp_path)
    fed = feeder_for(card_of(tmp_path), pixel_values=ANY_SIZE).read(item).tensors["pixel_values"]
    np.testing.assert_allclose(fed, real(image, return_tensors="np")["pixel_values"], atol=1e-5)


@pytest.mark.parametrize("model_type", [*filter(None, BY_MODEL_TYPE)])
def test_a_file_that_names_no_class_gets_that_of_the_model(tmp_path, model_type):
    save_json(tmp_path / "config.json", model_type=model_type)
    save_json(tmp_path / "preprocessor_config.json", size=48, **VALUES)
    assert type(transformers.AutoImageProcessor.from_pretrained(tmp_path)).__name__ == (
        f"{BY_MODEL_TYPE[model_type]}ImageProcessor"
    )


@pytest.mark.parametrize(
    ("name", "settings", "words"),
    [
        ("MobileViT", {"size": {"shortest_edge": 96}, "crop_size": 80}, "cropped to 80x80, BGR, 0 to 1 ("),
        ("Sam", {"size": {"longest_edge": 96}, "pad_size": {"height": 96, "width": 96}}, "on the right to 96x96"),
        ("Owlv2", {"size": {"height": 96, "width": 96}}, "72x96 (bilinear), padded below and on the right to 96x96"),
        ("Donut", {"size": {"height": 128, "width": 96}}, "padded all round to 128x96 with 0"),
        ("Levit", {"size": {"shortest_edge": 96}, "crop_size": 96}, "(bicubic), cropped to 96x96"),
        ("PoolFormer", {"size": {"shortest_edge": 96}, "crop_size": 96}, "minus the mean 0.485 0.456 0.406"),
        ("EfficientNet", {"size": {"height": 96, "width": 96}}, "minus the mean 0.5, divided by the std 0.25"),
        ("DPT", {"keep_aspect_ratio": True, "ensure_multiple_of": 14}, "is resized to 378x518"),
        ("Yolos", {"size": {"shortest_edge": 100, "longest_edge": 160}}, "is resized to 96x128"),
        ("Detr", {"size": {"max_height": 96, "max_width": 96}, "pad_size": {"height": 96, "width": 96}}, "72x96"),
        (
            "RTDetr",
            {"size": {"max_height": 96, "max_width": 96}, "do_pad": True, "pad_size": {"height": 96, "width": 96}},
            "96x96 with 0",
        ),
    ],
)
def test_any_other_is_run_by_transformers(tmp_path, ask, name, settings, words):
    (real := getattr(transformers, f"{name}ImageProcessor")(**settings)).save_pretrained(tmp_path)
    image, item = photo(tmp_path)
    expected = {key: each.numpy() for key, each in real(image, return_tensors="pt").items() if "pixel" in key}
    inputs = {key: ANY_SIZE if key == "pixel_values" else (1, "h", "w") for key in expected}
    with pytest.raises(MismatchError, match=f"describes {name}ImageProcessor, and that needs transformers"):
        feeder_for(card_of(tmp_path), **inputs)
    feeder = feeder_for(card_of(tmp_path, ask), **inputs)
    fed, at = feeder.read(item)
    for key, values in expected.items():
        np.testing.assert_allclose(fed[key], values, atol=1e-5)
    assert words in feeder.description and f"by {name}ImageProcessor of transformers" in feeder.description
    plane = fed["pixel_values"][0, 0]
    rows, columns = np.nonzero(plane > plane.min() + 0.7 * np.ptp(plane))
    placed = np.array([at.left, at.top] * 2) + np.array(MARK) * ([at.width / 150, at.height / 200] * 2)
    np.testing.assert_allclose([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], placed, atol=1.5)
    assert (at.input_height, at.input_width) == plane.shape


def test_a_fixed_input_gets_its_size_and_says_so(tmp_path, ask):
    size = {"max_height": 96, "max_width": 96}
    transformers.DetrImageProcessor(size=size, pad_size={"height": 96, "width": 96}).save_pretrained(tmp_path)
    feeder = feeder_for(card_of(tmp_path, ask), pixel_values=(2, 3, 48, 48), pixel_mask=(2, 8, 8))
    fed, placement = feeder.read(photo(tmp_path)[1])
    assert placement == (0, 0, 36, 48, 48, 48) and fed["pixel_values"].shape == (2, 3, 48, 48)
    assert fed["pixel_mask"].tolist() == [[[1] * 6 + [0] * 2] * 8] * 2
    assert "stretched to the input's 48x48" in feeder.description


def test_patches_go_to_the_inputs_of_their_names(tmp_path, ask):
    (real := transformers.Siglip2ImageProcessor(max_num_patches=16)).save_pretrained(tmp_path)
    image, item = photo(tmp_path)
    inputs = {"pixel_values": (1, 16, 768), "pixel_attention_mask": (1, 16), "spatial_shapes": (1, 2)}
    fed = feeder_for(card_of(tmp_path, ask), **inputs).read(item).tensors
    for name, values in real(image, return_tensors="pt").items():
        np.testing.assert_array_equal(fed[name], values)


@pytest.mark.filterwarnings("ignore:At least one mel filter")
@pytest.mark.parametrize(
    ("name", "settings", "is_plain"),
    [
        ("Wav2Vec2", {"return_attention_mask": True}, True),
        ("Wav2Vec2", {"do_normalize": False, "sampling_rate": 8000}, True),
        ("Whisper", {"chunk_length": 1, "feature_size": 128}, True),
        ("Whisper", {"chunk_length": 1, "return_attention_mask": True}, False),
        ("AST", {"max_length": 100}, False),
        ("SeamlessM4T", {}, False),
        ("Speech2Text", {}, False),
        ("Encodec", {}, False),
    ],
)
def test_features_of_sound(tmp_path, ask, name, settings, is_plain):
    (real := getattr(transformers, f"{name}FeatureExtractor")(**settings)).save_pretrained(tmp_path)
    wave, item = clip(tmp_path, real.sampling_rate)
    masking = {key: value for key, value in settings.items() if "mask" in key}
    expected = real(wave, sampling_rate=real.sampling_rate, return_tensors="np", **masking)
    inputs = {key: tuple(1 if dim == 1 else None for dim in each.shape) for key, each in expected.items()}
    fed = feeder_for(card_of(tmp_path, None if is_plain else ask), DataKind.SOUNDS, **inputs).read(item).tensors
    for key, values in expected.items():
        np.testing.assert_allclose(fed[key], values, atol=1e-4)
    if not is_plain:
        with pytest.raises(MismatchError, match=r"\[transformers\], or save its features as .npz"):
            feeder_for(card_of(tmp_path), DataKind.SOUNDS, **inputs)


def test_features_are_padded_in_time_and_never_in_width(tmp_path, ask):
    transformers.SeamlessM4TFeatureExtractor().save_pretrained(tmp_path)
    card = card_of(tmp_path, ask)
    feeder = feeder_for(card, DataKind.SOUNDS, features=(1, 50, 160), attention_mask=(1, 50))
    fed = feeder.read(clip(tmp_path)[1]).tensors
    assert fed["attention_mask"].sum() == 36 and fed["features"][0, 35].any() and not fed["features"][0, 37:].any()
    with pytest.raises(MismatchError, match="its input_features is 1x50x160, where the source takes 1x50x80"):
        feeder_for(card, DataKind.SOUNDS, features=(1, 50, 80))


def test_a_nested_file_wins_in_its_own_folder_only(tmp_path):
    clip_settings = json.loads(transformers.CLIPImageProcessor().to_json_string())
    save_json(tmp_path / "a/converted/processor_config.json", image_processor=clip_settings)
    save_json(tmp_path / "a/converted/preprocessor_config.json", size=8, **VALUES)
    save_json(tmp_path / "a/source/preprocessor_config.json", size=8, **VALUES)
    description = feeder_for(card_of(tmp_path / "a/converted"), x=ANY_SIZE).description
    assert description.endswith("0.4815 0.4578 0.4082, divided by the std 0.2686 0.2613 0.2758 (processor_config.json)")
    files = nearest([files_beside([tmp_path / "a" / side]) for side in ("source", "converted")])
    assert ModelCard.read(files, {}).picture_processor.settings["size"] == 8


@pytest.mark.parametrize("name", ["ViTImageProcessor", "OwnImageProcessor"])
def test_code_in_the_folder_is_never_run(tmp_path, ask, name):
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    auto_map = {"AutoImageProcessor": f"own.{name}"}
    save_json(tmp_path / "preprocessor_config.json", image_processor_type=name, auto_map=auto_map, size=8, **VALUES)
    with pytest.raises(MismatchError, match=r"code of its own, which paritop never runs\. Choose a preset"):
        feeder_for(card_of(tmp_path, ask), x=ANY_SIZE)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("settings", "why"),
    [
        ({"image_processor_type": "NextYearsImageProcessor"}, "transformers cannot load it"),
        ({"image_processor_type": "ViTImageProcessor", "image_mean": [1, 2]}, "it refuses plain pictures"),
    ],
)
def test_a_processor_that_cannot_run_is_not_blamed_on_a_picture(tmp_path, ask, settings, why):
    save_json(tmp_path / "preprocessor_config.json", **settings)
    with pytest.raises(MismatchError, match=why):
        feeder_for(card_of(tmp_path, ask), x=ANY_SIZE)


def mobile_vit(folder):
    """It takes BGR, so it is right on the labels only if it is fed as its processor says."""
    source = colour_classifier(folder / "net.onnx", np.eye(3)[::-1] - 0.13)
    samples = [{"image": np.random.default_rng(seed).random((1, 3, 8, 8), np.float32).round(seed)} for seed in (0, 3)]
    samples += [{"image": np.full((1, 3, 8, 8), 0, np.float32) + np.float32(each)[:, None, None]} for each in np.eye(3)]
    calibrated(source, folder / "net_int8.onnx", samples)
    transformers.MobileViTImageProcessor(size={"shortest_edge": 10}, crop_size=8).save_pretrained(folder)
    save_json(folder / "config.json", id2label={"0": "red", "1": "green", "2": "blue"})
    colour_photos(folder / "photos", each=8)


def test_a_check_keeps_transformers_out_of_its_own_process_and_its_screen(tmp_path):
    mobile_vit(tmp_path)
    script = """
import sys, paritop, psutil
(result,) = paritop.check(sys.argv[1], paritop.Settings(devices=(), data=sys.argv[1] + "/photos")).results
print(result.verdict, result.task.source_score, {"transformers", "torch"} & {*sys.modules}, psutil.Process().children())
"""
    done = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True, check=False)
    assert (done.stdout, done.stderr) == ("pass 1.0 set() []\n", "")


def test_without_transformers_the_data_neither_passes_nor_fails_it(tmp_path, monkeypatch):
    mobile_vit(tmp_path)
    monkeypatch.setattr(pool, "is_installed", lambda: False)
    result = with_data(tmp_path, "photos")
    assert result.verdict == "inconclusive" and result.data is None
    assert "MobileViTImageProcessor, and that needs transformers. Install paritop with its extra" in result.message
    assert "[transformers]" in only(tmp_path).message  # Its calibration cannot be held against the source.
    configure(tmp_path, 'inputs.image = { resize = [8, 8], scale = 0.003921, channels = "BGR" }')
    assert with_data(tmp_path, "photos").task.source_score == 1


def test_a_graph_that_normalises_gets_the_processors_pixels(tmp_path):
    transformers.SamImageProcessor(size={"longest_edge": 8}, pad_size={"height": 8, "width": 8}).save_pretrained(
        tmp_path
    )
    graph = "(float[1,3,8,8] x) => (float[1,3,8,8] y) { y = Div(x, white) }"
    for name in ("net.onnx", "net_opt.onnx"):
        write(tmp_path / name, graph, white=255.0)
    (tmp_path / "photos").mkdir()
    Image.new("RGB", (16, 8), (200, 100, 50)).save(tmp_path / "photos/a.png")
    result = with_data(tmp_path, "photos")
    assert result.verdict == "pass" and "RGB, 0 to 255 (" in result.data.preprocessing
    assert "its graph normalises them itself" in result.data.preprocessing
