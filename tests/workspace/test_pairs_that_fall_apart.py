"""A folder is never green because a pair fell apart, and never red because another network has a like name."""

import os

import numpy as np
import openvino
import pytest

import paritop
from tiny import write

RANDOM = np.random.default_rng(0)
W, OTHER = RANDOM.normal(0, 0.3, (2, 8, 8)).astype("f")


def dense(path, w=W, rows=1):
    cast = f"(float[{rows},{len(w)}] x) => (float[{rows},{w.shape[1]}] y) {{ f = Cast<to=1>(w) y = MatMul(x, f) }}"
    return write(path, cast, w=w)


def check(folder):
    report = paritop.check(folder, paritop.Settings(devices=()))
    return report, {(each.source, each.converted): each.verdict for each in report.results}


@pytest.fixture
def folder(tmp_path):
    """It has one pair that passes."""
    dense(tmp_path / "good.onnx", OTHER.T)
    dense(tmp_path / "good_opt.onnx", OTHER.T)
    return tmp_path


def test_a_full_precision_sibling_unpairs_nothing(tmp_path):
    dense(tmp_path / "net.onnx"), dense(tmp_path / "net_fp32.onnx"), dense(tmp_path / "net_fp16.onnx", np.float16(-W))
    assert check(tmp_path)[1] == {("net.onnx", "net_fp16.onnx"): "fail", ("net.onnx", "net_fp32.onnx"): "pass"}


def test_a_folders_pairs_do_not_change_when_others_appear(tmp_path):
    source = dense(tmp_path / "scratch.onnx")
    for name, fp16 in (("model.xml", False), ("model_fp16.xml", True)):
        openvino.save_model(openvino.convert_model(source), tmp_path / "run3" / name, compress_to_fp16=fp16)
    source.unlink()
    alone = check(tmp_path)[1]
    for run in ("run1", "run2"):
        dense(tmp_path / run / "model.onnx", OTHER), dense(tmp_path / run / "model_fp16.onnx", np.float16(OTHER))
    together = check(tmp_path)[1]
    assert list(alone) == [("run3/model.xml", "run3/model_fp16.xml")]
    assert alone.items() <= together.items() and len(together) == 3


@pytest.mark.parametrize("name", ["net_converted.onnx", "net_mine.onnx", "elsewhere/net_int8.onnx"])
def test_a_conversion_whose_inputs_no_longer_fit_is_not_green(folder, name):
    dense(folder / "a" / "net.onnx"), dense(folder / ("" if "/" in name else "a") / name, rows=3)
    assert check(folder)[0].exit_status == 3


def test_conversions_whose_source_is_gone_do_not_pair_with_each_other(folder):
    dense(folder / "net_fp16.onnx", np.float16(W))
    graph = "(float[1,8] x) => (float[1,8] y) { f = DequantizeLinear(q, step) y = MatMul(x, f) }"
    write(folder / "net_int8.onnx", graph, q=np.int8(np.rint(W * 100)), step=0.01)
    report, pairs = check(folder)
    assert (list(pairs), report.exit_status) == ([("good.onnx", "good_opt.onnx")], 3)
    assert [(each.path, each.is_conversion) for each in report.unpaired] == [
        ("net_fp16.onnx", True),
        ("net_int8.onnx", True),
    ]
    assert paritop.check(folder, paritop.Settings(devices=(), only=["good*"])).exit_status == 0


def test_only_whole_words_say_that_a_file_is_a_conversion(folder):
    dense(folder / "good_pretrained.onnx")
    assert check(folder)[0].exit_status == 0
    dense(folder / "gone_opt.onnx", rows=3)
    assert check(folder)[0].exit_status == 3


def test_the_weights_tell_another_network_from_a_conversion(folder):
    dense(folder / "model.onnx"), dense(folder / "model_v2.onnx", OTHER + 1), dense(folder / "model_v3.onnx", -2 * W.T)
    report, pairs = check(folder)
    assert pairs["model.onnx", "model_v3.onnx"] == "fail"
    assert [(each.path, each.is_conversion) for each in report.unpaired] == [("model_v2.onnx", False)]


@pytest.mark.parametrize(
    ("pipe", "config"),
    [("good.tflite", ""), ("x.npy", '[inputs.x]\nfiles = "x.npy"\n'), ("good_int8.onnx", "")],
)
def test_a_named_pipe_is_refused_and_never_waited_for(folder, pipe, config):
    os.mkfifo(folder / pipe)
    (folder / "paritop.toml").write_text(config)
    report, _ = check(folder)
    assert report.exit_status == 3 and any(pipe in each.message for each in report.results)


def test_a_named_pipe_is_no_configuration(folder):
    os.mkfifo(folder / "paritop.toml")
    with pytest.raises(paritop.UsageError, match="it is a pipe"):
        check(folder)
