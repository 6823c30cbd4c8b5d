"""Tiny models whose answers can be worked out by hand, with their data."""

import json

import numpy as np
import onnx
import onnxruntime
from PIL import Image

import paritop
from configured import only
from tiny import write

COLOURS = {"red": (200, 40, 40), "green": (40, 200, 40), "blue": (40, 40, 200)}
WORDS = ["[PAD]", "[UNK]", "good", "great", "bad", "awful", "film", "meh"]


def with_data(folder, data, text=None, **settings):
    return only(folder, text, paritop.Settings(devices=(), data=folder / data, **settings))


def picture(path, colour, size=(20, 14), seed=0):
    pixels = np.array(colour) + np.random.default_rng(seed).integers(-30, 30, (size[1], size[0], 3))
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path)
    return path


def colour_photos(folder, each=4):
    for name, colour in COLOURS.items():
        for index in range(each):
            picture(folder / name / f"{index}.png", colour, seed=index)
    return folder


def colour_classifier(path, kernel=None):
    """Its classes are red, green and blue."""
    graph = """(float[1,3,8,8] image) => (float[1,3] logits) {
        mixed = Conv(image, kernel) pooled = GlobalAveragePool(mixed) logits = Flatten(pooled)
    }"""
    return write(path, graph, kernel=np.float32(np.eye(3) - 0.13 if kernel is None else kernel).reshape(3, 3, 1, 1))


def in_fp16(source, path):
    from onnxruntime.transformers.float16 import convert_float_to_float16

    onnx.save(convert_float_to_float16(onnx.load(source), keep_io_types=True), path)
    return path


def calibrated(source, path, samples, **options):
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        rest = iter(samples)

        def get_next(self):
            return next(self.rest, None)

    quantization.quantize_static(source, path, Reader(), reduce_range=True, **options)
    return path


def run(path, **inputs):
    return onnxruntime.InferenceSession(path).run(None, inputs)


def save_json(path, **content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))


def word_tokenizer(folder):
    model = {"type": "WordLevel", "vocab": {word: at for at, word in enumerate(WORDS)}, "unk_token": "[UNK]"}
    absent = dict.fromkeys(("truncation", "padding", "normalizer", "post_processor", "decoder"))
    content = {"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "Whitespace"}, "model": model}
    save_json(folder / "tokenizer.json", **content, **absent)


def sentiment(folder):
    """In Hugging Face's layout. "meh" is faintly negative, which fp16 cannot hold, so model_fp16 calls it POSITIVE."""
    word_tokenizer(folder)
    save_json(folder / "config.json", id2label={"0": "POSITIVE", "1": "NEGATIVE"})
    table = np.float32([[0, 0], [0, 0], [2, 1], [3, 1], [1, 2], [1, 3], [1, 1], [1, 1.0002]])
    graph = """(int64[1,n] input_ids, int64[1,n] attention_mask) => (float[1,2] logits) {
        rows = Gather(table, input_ids) kept = Cast<to=1>(attention_mask)
        sums = MatMul(kept, rows) logits = Flatten(sums)
    }"""
    source = write(folder / "onnx/model.onnx", graph, table=table)
    return source, in_fp16(source, folder / "onnx/model_fp16.onnx")
