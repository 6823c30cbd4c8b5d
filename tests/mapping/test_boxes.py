"""Heads in the shape of Ultralytics' exports: TFLite's divided boxes, and the ranked rows of an end-to-end model."""

import json
import zipfile
from dataclasses import replace

import numpy as np
import onnx
import pytest
import tensorflow as tf

import paritop
from configured import HOST_ONLY, expect, only
from converting import checked, int8, model, normal
from paritop.core.ranked_rows import in_same_order, tied_with_the_last
from paritop.core.sketch import TensorSketch
from paritop.data.model_card import ModelCard
from paritop.errors import ModelError
from paritop.layers.align.by_value import may_be

WIDTH, HEIGHT, COLUMNS = 48, 32, 4 + 2 + 2 * 3
POSE = {"task": "pose", "imgsz": [HEIGHT, WIDTH], "names": {0: "cat", 1: "dog"}, "kpt_shape": [2, 3], "end2end": False}
KERNEL = normal(COLUMNS, 3, 8, 8, spread=0.1)
UNITS = np.float32([WIDTH, HEIGHT, WIDTH, HEIGHT, 1, 1, WIDTH, HEIGHT, 1, WIDTH, HEIGHT, 1])[:, None]
PICTURES = np.random.default_rng(0).random((16, 1, 3, HEIGHT, WIDTH), np.float32)
RAW = f"""(float[1,3,{HEIGHT},{WIDTH}] x) => (float[1,{COLUMNS},24] output0) {{
    [head] c = Conv<strides=[8,8]>(x, kernel) r = Reshape(c, rows) s = Sigmoid(r) [decode] output0 = Mul(s, units) }}"""
PAIR = "[[pair]]\nsource = 'best.onnx'\nconverted = 'best.tflite'\n"


def described(made, metadata):
    onnx.helper.set_model_props(made, {key: str(value) for key, value in metadata.items()})
    return made


def raw_head(metadata=POSE):
    return described(model(RAW, kernel=KERNEL, rows=np.int64([1, COLUMNS, 24]), units=UNITS), metadata)


def exported(folder, divisor=UNITS, kernel=KERNEL, in_source=POSE, in_tflite=POSE, is_int8=False):
    """The TFLite file works out the boxes in pixels, and then divides them."""

    @tf.function(input_signature=[tf.TensorSpec([1, 3, HEIGHT, WIDTH])])
    def head(x):
        maps = tf.nn.conv2d(tf.transpose(x, [0, 2, 3, 1]), kernel.transpose(2, 3, 1, 0), 8, "VALID")
        return tf.sigmoid(tf.reshape(tf.transpose(maps, [0, 3, 1, 2]), [1, COLUMNS, 24])) * (UNITS / divisor)

    converter = tf.lite.TFLiteConverter.from_concrete_functions([head.get_concrete_function()], head)
    if is_int8:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: ([each] for each in PICTURES)
        converter.inference_output_type = tf.int8
    (folder / "best.tflite").write_bytes(converter.convert())
    if in_tflite:
        with zipfile.ZipFile(folder / "best.tflite", "a") as archive:
            archive.writestr("metadata.json", json.dumps(in_tflite))
    onnx.save(raw_head(in_source), folder / "best.onnx")
    return folder


@pytest.mark.parametrize(("in_source", "in_tflite"), [(POSE, POSE), (POSE, {}), ({}, POSE)])
def test_divided_boxes_pass_and_are_listed_as_an_assumption(tmp_path, in_source, in_tflite):
    result = only(
        exported(tmp_path, in_source=in_source, in_tflite=in_tflite), PAIR, replace(HOST_ONLY, layers=["output0"])
    )
    assert result.passed and result.outputs[0].metrics.snr_db > 100, result.message
    assert "the boxes and keypoints in output0 are divided by the input's size (48x32)" in result.assumptions[0]
    assert result.outputs[0].metrics.top1 is None
    assert result.layers[-1].snr_db > 100 and result.layers[-1].match.endswith("in the source's unit")


def test_the_tflite_file_may_be_the_source(tmp_path):
    result = paritop.compare(exported(tmp_path) / "best.tflite", tmp_path / "best.onnx")
    assert result.passed and "are in pixels, and the source's are divided" in result.assumptions[0], result.message


def test_a_tflite_file_that_keeps_its_pixels_needs_no_bridge(tmp_path):
    result = only(exported(tmp_path, divisor=np.float32(1)), PAIR, HOST_ONLY)
    assert (result.verdict, result.assumptions) == ("pass", ())


@pytest.mark.parametrize(
    "divisor",
    [
        np.where(UNITS > 1, 640, 1),
        np.where(UNITS > 1, WIDTH + HEIGHT - UNITS, 1),
        np.where(np.arange(COLUMNS)[:, None] < 4, UNITS, 1),
    ],
    ids=["another size", "width for height", "not the keypoints"],
)
def test_any_other_division_fails(tmp_path, divisor):
    assert only(exported(tmp_path, divisor=np.float32(divisor)), PAIR, HOST_ONLY).verdict == "fail"


def test_divided_boxes_fail_where_no_metadata_speaks_of_them(tmp_path):
    assert only(exported(tmp_path, in_source={}, in_tflite={}), PAIR, HOST_ONLY).verdict == "fail"


def test_an_onnx_file_may_not_divide_its_boxes(tmp_path):
    divided = model(RAW, kernel=KERNEL, rows=np.int64([1, COLUMNS, 24]), units=np.ones_like(UNITS))
    assert checked(tmp_path, raw_head(), described(divided, POSE)).verdict == "fail"


def test_a_fault_before_the_division_is_placed(tmp_path):
    result = only(exported(tmp_path, kernel=KERNEL[:, :, ::-1]), PAIR, HOST_ONLY)
    assert (result.verdict, result.first_divergence.node) == ("fail", "head"), result.message


def test_a_declared_box_scale_is_not_applied_twice(tmp_path):
    rule = f"columns = 'class_scores', box_format = 'cxcywh', box_scale = [{WIDTH}, {HEIGHT}]"
    divisor = np.float32(np.where(np.arange(COLUMNS)[:, None] < 4, UNITS, 1))
    plain = POSE | {"task": "detect", "names": dict(enumerate("abcdefgh")), "kpt_shape": None}
    folder = exported(tmp_path, divisor, in_source=plain, in_tflite=plain)
    result = only(folder, PAIR + f"tolerance = {{ rule = 'detections', {rule} }}", HOST_ONLY)
    assert result.passed, result.message


def test_an_int8_output_is_dequantized_and_then_multiplied(tmp_path):
    result = only(exported(tmp_path, is_int8=True), PAIR, HOST_ONLY)
    assert result.outputs[0].metrics.snr_db > 30 and result.first_divergence is None, result.message


def test_an_int8_detector_does_not_pass_on_generated_pictures(tmp_path):
    result = checked(tmp_path, raw_head(), convert=int8, samples=PICTURES)
    expect(result, "inconclusive", "nothing to detect", "--data")


def test_a_raw_head_is_not_compared_with_one_that_picks_its_boxes(tmp_path):
    graph = RAW.replace(f"[1,{COLUMNS},24] output0", "[1,8,12] output0").replace("output0 = Mul", "all = Mul")
    graph = graph.removesuffix("}") + "t = Transpose<perm=[0,2,1]>(all) output0 = Gather<axis=1>(t, first) }"
    selecting = model(graph, kernel=KERNEL, rows=np.int64([1, COLUMNS, 24]), units=UNITS, first=np.arange(8))
    onnx.save(described(selecting, POSE | {"end2end": True}), exported(tmp_path) / "best.onnx")
    expect(only(tmp_path, PAIR, HOST_ONLY), "error", "best.onnx picks its best boxes itself", "`nms`")


@pytest.mark.parametrize(
    "entries",
    [{"end2end": True}, {"names": {0: "cat"}}, {"kpt_shape": [17, 3]}, {"task": "classify"}, {"names": "{0: 'c"}],
    ids=str,
)
def test_the_shape_of_the_output_says_whose_metadata_is_right(tmp_path, entries):
    result = only(exported(tmp_path, in_source=POSE | entries), PAIR, HOST_ONLY)
    assert result.passed and "boxes and keypoints" in result.assumptions[0], result.message


def test_a_damaged_entry_does_not_let_an_int8_detector_pass_on_generated_pictures(tmp_path):
    result = checked(tmp_path, raw_head(POSE | {"args": [1]}), convert=int8, samples=PICTURES)
    expect(result, "inconclusive", "nothing to detect")


@pytest.mark.parametrize("entry", [("args", "[1]"), ("kpt_shape", "[3]"), ("names", "5"), ("imgsz", "[]")], ids=str)
def test_a_damaged_entry_is_named(entry):
    with pytest.raises(ModelError, match=rf"metadata \({entry[0]}\) is damaged: .* Export the model again"):
        ModelCard.read((), {key: str(value) for key, value in POSE.items()} | dict([entry]))


def ranked_head(nudge=0.0, boxes_by="order", largest=1):
    """Each score comes twice, and `nudge` decides which of the two is first."""
    graph = f"""(float[1,3,8,8] x) => (float[1,16,6] output0) {{
        f = Flatten(x) m = MatMul(f, scoring) t = Tanh(m) twice = Concat<axis=1>(t, t) s = Add(twice, ties)
        best, order = TopK<largest={largest}>(s, k) b = MatMul(f, placing) r = Reshape(b, rows)
        taken = Gather(r, {boxes_by}) scores = Unsqueeze(best, last)
        output0 = Concat<axis=2>(taken, scores, classes) }}"""
    constants = {"scoring": normal(192, 8, spread=1e-4), "placing": normal(192, 64), "rows": np.int64([16, 4])}
    constants |= {"k": np.int64([16]), "last": np.int64([2]), "fixed": np.arange(16)[None]}
    made = model(graph, **constants, ties=np.float32([0] * 8 + [nudge] * 8), classes=np.zeros((1, 16, 1), "f"))
    return described(made, {"task": "detect", "imgsz": [8, 8], "names": {0: "cat"}, "end2end": True})


def test_rows_whose_scores_tie_may_come_in_either_order(tmp_path):
    onnx.save(ranked_head(), tmp_path / "a.onnx")
    onnx.save(ranked_head(nudge=1e-9), tmp_path / "b.onnx")
    assert paritop.compare(tmp_path / "a.onnx", tmp_path / "b.onnx").outputs[0].metrics.snr_db > 100


@pytest.mark.parametrize("fault", [{"boxes_by": "fixed"}, {"largest": 0}], ids=["other boxes", "worst first"])
def test_pairing_the_rows_hides_no_fault_in_their_order(tmp_path, fault):
    assert checked(tmp_path, ranked_head(), ranked_head(**fault)).verdict == "fail"


def test_rows_of_padding_stay_in_place():
    rows = np.zeros((1, 300, 6), np.float32)
    rows[0, :2] = [[1, 2, 3, 4, 0.9, 0], [5, 6, 7, 8, 0.9, 1]]
    assert in_same_order(rows, rows[:, [1, 0, *range(2, 300)]]).tolist() == [[1, 0, *range(2, 300)]]


def test_only_the_scores_count_of_rows_that_tie_for_the_last_place():
    rows = np.ones((1, 5, 6), np.float32)
    rows[0, :, 4] = [0.9, 0.5, 3e-7, 0, 0]
    assert tied_with_the_last(rows)[0, :, [0, 4]].tolist() == [[False, False, True, True, True], [False] * 5]
    assert tied_with_the_last(rows[:, :3]) is None
    assert tied_with_the_last(rows[:, 2:])[0, :, 0].all()


def all_tied(last_wins, factor=1):
    """As in an untrained model, every candidate has one score. So any 16 of them make the list."""
    graph = """(float[1,3,8,8] x) => (float[1,16,6] output0) {
        f = Flatten(x) m = MatMul(f, scoring) s = Add(m, ties) best, order = TopK(s, k)
        b = MatMul(f, placing) r = Reshape(b, rows) taken = Gather(r, order) boxes = Mul(taken, factor)
        scores = Unsqueeze(best, last) output0 = Concat<axis=2>(boxes, scores, classes) }"""
    ties = np.float32(0.5) + np.float32([0] * 16 + [6e-8 * last_wins] * 16)
    constants = {"scoring": normal(192, 32, spread=1e-16), "placing": normal(192, 128), "rows": np.int64([32, 4])}
    constants |= {"k": np.int64([16]), "last": np.int64([2]), "classes": np.zeros((1, 16, 1), "f")}
    made = model(graph, **constants, ties=ties, factor=np.float32(factor))
    return described(made, {"task": "detect", "imgsz": [8, 8], "names": {0: "cat"}, "end2end": True})


@pytest.mark.parametrize(("factor", "verdict"), [(1, "inconclusive"), (0.9, "fail")])
def test_rows_that_all_tie_neither_condemn_nor_pass(tmp_path, factor, verdict):
    expect(checked(tmp_path, all_tied(False), all_tied(True, factor)), verdict)


def test_a_tensor_of_the_sources_shape_is_not_transposed_and_reshaped_back():
    values = normal(1, 30, 8)
    assert not may_be((30, 8), TensorSketch.of(values), (1, 0)) and may_be((8, 30), TensorSketch.of(values), (1, 0))
