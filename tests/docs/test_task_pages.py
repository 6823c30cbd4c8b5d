"""The manual's examples for whole tasks, run as they are written."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import paritop
from backends import makers
from configured import check, expect, noise, only, verdicts
from pytorch.support import NETWORKS, require
from tiny import BAD, DIGITS, GOOD, digits_folder, write


def block(page, language="toml", holding=""):
    text = (Path(__file__).parents[2] / f"docs/{page}.md").read_text()
    (code,) = [each for each in re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL) if holding in each]
    return code


@pytest.fixture(autouse=True)
def programs(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", os.pathsep.join([f"{tmp_path}/bin", str(Path(sys.executable).parent), os.defpath]))


def convert_function(path, function, **shapes):
    from paritop.backends.tensorflow.startup import tf

    specs = [tf.TensorSpec(shape, name=name) for name, shape in shapes.items()]
    traced = tf.function(function, autograph=False).get_concrete_function(*specs)
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(tf.lite.TFLiteConverter.from_concrete_functions([traced], tf.Module()).convert())


def test_onnx2tf(tmp_path):
    """onnx2tf pins other versions than the tests', so a stand-in copies what it made of the sample model."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/onnx2tf").write_text(
        '#!/bin/sh -e\n[ "$1 ${2##*/} $3" = "-i net.onnx -o" ]\nmkdir "$4"\nprintf "2\\001x" >> "$2"\n'
        f'for kind in float32 float16; do cp "{GOOD.parent}/digits_$kind.tflite" "$4/net_$kind.tflite"; done\n'
    )
    (tmp_path / "bin/onnx2tf").chmod(0o755)
    shutil.copy(DIGITS, tmp_path / "net.onnx")
    assert verdicts(check(tmp_path, block("converters", holding="onnx2tf"))) == {
        "saved_model/net_float16.tflite": "pass",
        "saved_model/net_float32.tflite": "pass",
    }
    assert (tmp_path / "net.onnx").read_bytes() == DIGITS.read_bytes()


def test_ultralytics(tmp_path):
    """A head of that shape, not a real export."""
    from paritop.backends.tensorflow.startup import tf

    kernel, unit = 3 * noise(3, 6), np.float32([[640]] * 4 + [[1]] * 2)
    graph = """(float[1,3,4,4] images) => (float[1,6,16] output0) {
        flat = Reshape(images, shape) raw = MatMul(kernel, flat) s = Sigmoid(raw) output0 = Mul(s, unit)
    }"""
    write(tmp_path / "best.onnx", graph, shape=[1, 3, 16], kernel=kernel.T, unit=unit)

    def head(images):
        return tf.transpose(tf.sigmoid(tf.reshape(images, [1, 16, 3]) @ kernel), [0, 2, 1])

    exports = {"float32": head, "no_scores": lambda images: head(images) * (unit > 1)}
    for name, function in exports.items():
        convert_function(tmp_path / f"best_{name}.tflite", function, images=[1, 4, 4, 3])
    (tmp_path / "photos").mkdir()
    Image.fromarray(np.uint8(noise(4, 4, 3) * 127 + 127)).save(tmp_path / "photos/a.jpg")
    right, wrong = check(tmp_path, block("detectors")).results
    expect(right, "pass", "detections match")
    expect(wrong, "fail", "0 of")


def test_keras_to_int8(tmp_path):
    makers.keras_file(tmp_path)
    (tmp_path / "quantize.py").write_text(block("converters", "python"))
    images = (noise(60, 8, 8, 3) + 1) * (noise(60, 1, 1, 3, seed=1) + 1) * 63
    np.save(tmp_path / "calibration.npy", images[:50])
    np.save(tmp_path / "held_out.npy", images[50:])
    result = only(tmp_path, block("converters", holding="net.keras"))
    expect(result, "pass", "of 10 inputs")
    assert result.precision == "int8"


def test_tflite_to_onnx(tmp_path):
    convert_function(tmp_path / "net.tflite", lambda a, b: {"y": a * b}, a=[1, 2, 3, 4, 5], b=[1, 2, 3, 4, 5])
    graph = """(float[1,4,5,2,3] a, float[1,2,3,4,5] b) => (float[1,4,5,2,3] y) {
        t = Transpose<perm=[0,3,4,1,2]>(b) y = Mul(a, t)
    }"""
    write(tmp_path / "net.onnx", graph, "tflite2onnx")
    expect(only(tmp_path), "fail", "layouts = ")
    expect(only(tmp_path, block("outputs")), "pass")


def test_openvino(tmp_path):
    shutil.copy(DIGITS, tmp_path / "net.onnx")
    report = check(tmp_path, block("converters", holding="ovc"))
    assert [(each.converted, each.target, each.precision) for each in report.results if each] == [
        ("ir/net_fp16.xml", "host", "fp16"),
        ("ir/net_fp32.xml", "host", "fp32"),
        ("net.onnx", "host", "fp32"),
        ("net.onnx", "openvino", "fp32"),
    ]
    assert report.exit_status == 0


def test_recorded_data(tmp_path):
    (tmp_path / "dumps").mkdir()
    for index in range(2):
        image = abs(noise(1, 3, 16, 16, seed=index))
        image.transpose(0, 2, 3, 1).tofile(tmp_path / f"dumps/in_{index}.raw")
        (logits,) = onnxruntime.InferenceSession(DIGITS).run(None, {"image": image})
        np.savetxt(tmp_path / f"dumps/out_{index}.txt", logits, "%f")
    for model, verdict in ((GOOD, "pass"), (BAD, "fail")):
        shutil.copy(model, tmp_path / "net.tflite")
        expect(only(tmp_path, block("references", holding="dumps")), verdict)


def test_ci(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (digits_folder(tmp_path / "models") / "paritop.toml").write_text(block("tasks/ci"))
    command, page = shlex.split(block("tasks/ci", "sh")), {}
    exec(block("tasks/ci", "python"), page)
    tests = [page["test_every_conversion"], page["test_one_conversion"]]
    assert subprocess.run(command).returncode == 0
    for test in tests:
        test()
    shutil.copy(BAD, "models/net.tflite")
    for test in tests:
        with pytest.raises(AssertionError):
            test()
    (tmp_path / "models/net.tflite").unlink()
    assert subprocess.run(command).returncode == 3


def test_hugging_face(tmp_path):
    """The page's limit, on a tiny model."""
    from language import building, gguf_building

    original = building.source(tmp_path / "models/original", **gguf_building.WIDE | {"initializer_range": 0.07})
    half = gguf_building.write(original, tmp_path / "F16.gguf")
    for kind in ("Q8_0", "Q2_K"):
        gguf_building.quantize(half, tmp_path / f"models/model-{kind}.gguf", kind)
    (tmp_path / "prompts.txt").write_text("".join(f"The ferry left the harbour {n} minutes late.\n" for n in range(12)))
    settings = paritop.Settings(devices=(), data=tmp_path / "prompts.txt")
    coarse, fine = check(tmp_path / "models", block("decoders"), settings=settings).results
    expect(fine, "pass", "KL may be 0.05")
    expect(coarse, "fail", "KL may be 0.05")


def test_pytorch(tmp_path):
    require("torch", "onnxscript")
    (tmp_path / "models").mkdir()
    shutil.copy(NETWORKS, tmp_path)
    subprocess.run([sys.executable, "-c", block("formats", "python")], cwd=tmp_path, check=True, capture_output=True)
    (tmp_path / ".venv").symlink_to(sys.prefix)
    result = only(tmp_path / "models", block("formats"))
    assert result.passed and result.source == "net.pt2", result.message
