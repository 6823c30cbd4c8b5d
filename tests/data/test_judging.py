"""Whole checks with data: the task's figures, and the verdicts that follow from them."""

import json
from pathlib import Path

import numpy as np
import pytest

import paritop
from configured import check, configure, expect, noise, only
from data.support import calibrated, colour_classifier, colour_photos, in_fp16, sentiment, with_data
from paritop.history import baseline
from paritop.history.changes import Direction, compare_results
from paritop.results import Reason
from paritop_tui.reports.terminal import report_lines
from tiny import write

REVIEWS = "text,label\n" + "good film,positive\nawful film,Negative\nbad great,0\ngood,1\n" * 5
LABELS = 'labels = ["red", "green", "blue"]\n'


def test_a_lossy_classifier_is_judged_by_its_task(tmp_path):
    sentiment(tmp_path)
    (tmp_path / "reviews.csv").write_text(REVIEWS)
    result = with_data(tmp_path, "reviews.csv")
    expect(result, "pass", "20 of 20 answers")
    assert (result.task.source_score, result.task.converted_score, result.starred) == (0.75, 0.75, False)
    assert result.probes and "83.1% and 100.0%" in result.task.certainty

    (tmp_path / "reviews.csv").write_text(REVIEWS + "meh,negative\n")
    worse = with_data(tmp_path, "reviews.csv")
    expect(worse, "inconclusive", "71.4%", f"about {worse.task.samples_needed} samples")
    assert (worse.reason, worse.first_divergence) == (Reason.WITHIN_CHANCE, None)
    task = json.loads(json.dumps(worse.to_json()))["task"]
    assert (task["kind"], task["samples"], task["agreement"]) == ("classification", 21, 20 / 21)
    assert [(each["sample"], each["source"], each["converted"]) for each in task["changed"]] == [
        ("reviews.csv:22", "NEGATIVE 0.50", "POSITIVE 0.50")
    ]
    expect(with_data(tmp_path, "reviews.csv", 'tolerance = { rule = "task", score = 0.9 }'), "pass")
    expect(with_data(tmp_path, "reviews.csv", 'tolerance = { rule = "task", score = 0.9, agreement = 1.0 }'), "fail")
    expect(with_data(tmp_path, "reviews.csv", 'tolerance = { rule = "snr", db = 40 }'), "pass")

    (tmp_path / "reviews.csv").write_text(REVIEWS + "meh,negative\n" * 8)
    worst = with_data(tmp_path, "reviews.csv", "")
    expect(worst, "fail", "accuracy falls from 82.1% to 53.5%", "No operator is wrong")
    assert (worst.reason, worst.task.samples_needed) == (Reason.COSTLY, None)


def test_the_task_rule_proves_nothing_without_data(tmp_path):
    sentiment(tmp_path)
    expect(only(tmp_path, 'tolerance = { rule = "task" }'), "inconclusive", "--data")


def test_a_wrong_operator_fails_whatever_the_accuracy(tmp_path):
    colour_classifier(tmp_path / "net.onnx"), colour_photos(tmp_path / "photos")
    in_fp16(colour_classifier(tmp_path / "net_fp16.onnx", 1.2 * (np.eye(3) - 0.13)), tmp_path / "net_fp16.onnx")
    result = with_data(tmp_path, "photos", LABELS)
    assert (result.verdict, result.task.converted_score, result.first_divergence.op) == ("fail", 1.0, "Conv")
    assert result.failing_input.description.startswith("photos/")


def test_a_fault_that_the_data_never_shows_is_still_found(tmp_path):
    graph = "(float[1,8] x) => (float[1,8] logits) {{ a = {} logits = Mul(a, gain) }}"
    write(tmp_path / "net.onnx", graph.format("Clip(x, low, high)"), low=0.0, high=6.0, gain=noise(8))
    in_fp16(write(tmp_path / "net_fp16.onnx", graph.format("Relu(x)"), gain=noise(8)), tmp_path / "net_fp16.onnx")
    np.save(tmp_path / "small.npy", noise(20, 8))
    result = with_data(tmp_path, "small.npy")
    assert (result.verdict, result.task.agreement) == ("fail", 1.0)


def test_a_messy_folder_costs_only_what_cannot_be_read(tmp_path):
    in_fp16(colour_classifier(tmp_path / "net.onnx"), tmp_path / "net_fp16.onnx")
    photos = colour_photos(tmp_path / "photos")
    (photos / "red/0.png").rename(photos / "red/0.PNG")
    for name in ("green/cut.jpg", "Thumbs.db", ".DS_Store", "blue/._0.png", "clip.mov"):
        (photos / name).write_text("no picture")
    result = with_data(tmp_path, "photos", LABELS)
    assert (result.verdict, result.samples, result.task.source_score) == ("pass", 12, 1.0)
    assert result.data.unreadable == ("photos/green/cut.jpg: it cannot be read as a picture",)
    text = "\n".join(line.plain for line in report_lines(paritop.Report(results=(result,))))
    assert all(each in text for each in ("verdict  figure", "12 of 13 pictures from photos", "cut.jpg", "clip.mov"))
    assert with_data(tmp_path, "photos", samples=5).samples == 5


def test_a_glob_counts_each_picture_once(tmp_path):
    in_fp16(colour_classifier(tmp_path / "net.onnx"), tmp_path / "net_fp16.onnx")
    colour_photos(tmp_path / "photos")
    result = only(tmp_path, 'inputs.image = { images = "photos/**/*" }')
    assert result.samples == 12 and result.sample_name(0) == "photos/blue/0.png"


def test_data_far_from_the_calibration_is_doubted_and_no_layer_is_blamed(tmp_path):
    source = colour_classifier(tmp_path / "net.onnx")
    calibrated(
        source,
        tmp_path / "net_int8.onnx",
        [{"image": 2.5 * noise(1, 3, 1, 1, seed=n) + noise(1, 3, 8, 8) / 4} for n in range(40)],
    )
    colour_photos(tmp_path / "photos")
    for text in ('data = "photos"', ""):
        rule = "" if text else 'images = "photos", '
        result = only(tmp_path, f"{text}\ninputs.image = {{ {rule}mean = [0.485, 0.456, 0.406] }}")
        assert (result.verdict, result.reason, result.first_divergence) == ("inconclusive", Reason.DOUBTFUL_DATA, None)
        assert result.message.startswith("The data gives image values from") and "calibrated for -2." in result.message


def test_a_source_that_does_no_better_than_chance_is_said_first(tmp_path):
    in_fp16(colour_classifier(tmp_path / "net.onnx"), tmp_path / "net_fp16.onnx")
    colour_photos(tmp_path / "photos")
    result = with_data(tmp_path, "photos", 'labels = ["green", "blue", "red"]')
    assert result.reason is Reason.DOUBTFUL_DATA and result.message.startswith("The source itself is right on 0.0%")


def test_inputs_that_were_made_up_are_named(tmp_path):
    for name in ("net.onnx", "net_opt.onnx"):
        write(tmp_path / name, "(float[1,4] a, float[1,4] b, float[1,4] c) => (float[1,4] y) { y = Sum(a, b, c) }")
    np.save(tmp_path / "a.npy", noise(3, 4))
    assert any("b and c" in note for note in only(tmp_path, 'inputs.a.files = "a.npy"').notes)


def test_two_files_take_the_configuration_beside_them(tmp_path, monkeypatch):
    sentiment(tmp_path / "models")
    (tmp_path / "models/reviews.csv").write_text(REVIEWS + "meh,negative\n")
    configure(tmp_path / "models", 'data = "reviews.csv"')
    monkeypatch.chdir(tmp_path)
    result = paritop.compare("models/onnx/model.onnx", "models/onnx/model_fp16.onnx")
    assert (result.verdict, result.samples) == ("inconclusive", 21) and "models/paritop.toml" in "".join(result.notes)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ("photos", "holds pictures, and the models take input_ids"),
        ("empty.csv", "no samples"),
        ("onnx", "nothing that"),
    ],
)
def test_data_that_does_not_fit_is_never_a_pass(tmp_path, data, words):
    sentiment(tmp_path), colour_photos(tmp_path / "photos"), (tmp_path / "empty.csv").write_text("text,label\n")
    result = with_data(tmp_path, data)
    assert result.verdict in ("error", "inconclusive") and words in result.message


def test_texts_need_their_tokenizer(tmp_path):
    sentiment(tmp_path), (tmp_path / "tokenizer.json").unlink(), (tmp_path / "reviews.csv").write_text(REVIEWS)
    expect(with_data(tmp_path, "reviews.csv"), "inconclusive", "no tokenizer.json", "save_pretrained")


@pytest.fixture
def two_saves(tmp_path):
    """The second is nearer in dB, and changes an answer."""
    graph = "(float[1,2] x) => (float[1,2] logits) { logits = Add(x, shift) }"
    write(tmp_path / "net.onnx", graph, shift=np.float32([0, 0]))
    np.savez(tmp_path / "set.npz", x=np.float32([[1, 0], [0, 1], [1, 1.01], [2, 0]] * 3), y=[0, 1, 1, 0] * 3)
    configure(tmp_path, 'data = "set.npz"\nprobes = false\ntolerance = { rule = "snr", db = 6 }')
    return [
        check(write(tmp_path / "net_opt.onnx", graph, shift=np.float32(shift)).parent)
        for shift in ([0.2, 0.2], [0.02, 0])
    ]


def test_the_history_goes_by_the_task(two_saves):
    changes = compare_results(*(report.results[0] for report in two_saves))
    assert (changes.direction, changes.lowest.direction) == (Direction.WORSE, Direction.BETTER)


def test_a_baseline_goes_by_the_task(two_saves, tmp_path):
    stored = Path(__file__).parents[1] / "history/baseline-2.json"
    baseline.save(two_saves[0], tmp_path / "baseline.json")
    assert json.loads((tmp_path / "baseline.json").read_text())["paritop_baseline"] == 3
    same, worse = (baseline.compare_with_baseline(report, baseline.load(stored)) for report in two_saves)
    assert (same.exit_status, worse.exit_status) == (0, 1)
    assert "its accuracy was 100.0%, and is now 75.0%" in [each.message for each in worse.differences]


def test_a_baseline_on_other_data_or_without_labels_proves_nothing(two_saves, tmp_path):
    baseline.save(two_saves[1], tmp_path / "baseline.json")
    arrays = dict(np.load(tmp_path / "set.npz"))
    np.savez(tmp_path / "other.npz", **arrays), np.savez(tmp_path / "set.npz", x=arrays["x"])
    for name in ("other.npz", "set.npz"):
        report = paritop.Report(results=(with_data(tmp_path, name),))
        assert baseline.compare_with_baseline(report, baseline.load(tmp_path / "baseline.json")).exit_status == 3


def test_an_output_that_the_task_does_not_read_can_still_regress(tmp_path):
    graph = "(float[1,4] x) => (float[1,4] logits, float[1,4] box) { logits = Tanh(x) box = Mul(x, gain) }"
    write(tmp_path / "net.onnx", graph, gain=1.0), np.save(tmp_path / "set.npy", noise(20, 4))
    configure(tmp_path, 'data = "set.npy"\ntolerance = { rule = "snr", db = 6 }')
    before, after = (check(write(tmp_path / "net_opt.onnx", graph, gain=gain).parent) for gain in (1.01, 1.1))
    assert compare_results(before.results[0], after.results[0]).direction is Direction.WORSE
    baseline.save(before, tmp_path / "baseline.json")
    assert baseline.compare_with_baseline(after, baseline.load(tmp_path / "baseline.json")).exit_status == 1
