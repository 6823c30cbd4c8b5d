"""The task's rule: what chance explains, and the classes that an average hides."""

import json
import math
import tracemalloc
from collections import Counter

import numpy as np
import pytest

import paritop
import task_rule as simulated
from configured import expect, noise
from data.support import calibrated, in_fp16, with_data
from paritop.config.schema import TaskTolerance
from paritop.data.labels import ClassNames
from paritop.tasks import embedding
from paritop.tasks.classification import ClassificationScorer
from paritop.tasks.dense import SegmentationScorer
from paritop.tasks.detection.average_precision import AveragePrecision
from paritop.tasks.detection.objects import Objects
from paritop.tasks.detection.similarity import box_similarity
from paritop.tasks.regions import region_sizes
from paritop.verdict.chance import Tally
from paritop.verdict.task_rule import judge_task
from paritop_tui.reports.terminal import report_lines
from tiny import write


def right_of(right, count):
    return Tally.of(np.arange(count) < right, np.ones(count))


def classified(source, converted, classes=3, labels=()):
    scorer = ClassificationScorer(ClassNames((), classes), {str(at): each for at, each in enumerate(labels)}, False)
    return simulated.judge((scorer, *(np.eye(classes)[each] for each in (source, converted))))


def verdicts_on(make):
    return Counter(simulated.judge(make(np.random.default_rng(seed))).verdict for seed in range(3))


def harmed(outcome):
    return [(each.index, each.change, each.samples, each.verdict) for each in outcome.task.harmed_classes]


def test_for_right_or_wrong_samples_it_is_chernoffs_bound():
    divergence = 0.2 * math.log(0.2 / 0.05) + 0.8 * math.log(0.8 / 0.95)
    assert right_of(40, 50).proof_of_less(0.95) == pytest.approx(50 * divergence / math.log(40))
    assert right_of(19, 20).proof_of_less(0.95) == 0
    assert right_of(20, 20).interval() == pytest.approx((0.025 ** (1 / 20), 1), abs=1e-5)


@pytest.mark.parametrize("count", [5, 20, 80, 400])
def test_a_model_exactly_at_its_limit_is_seldom_failed(count):
    failed = [lost for lost in range(count + 1) if right_of(count - lost, count).proof_of_less(0.95) >= 1]
    assert 0 < sum(math.comb(count, lost) * 0.05**lost * 0.95 ** (count - lost) for lost in failed) < 0.025


@pytest.mark.parametrize("right", range(38, 50))
def test_the_interval_never_contradicts_the_verdict(right):
    assert (right_of(right, 50).proof_of_less(0.95) >= 1) == (right_of(right, 50).interval()[1] < 0.95)


def test_the_tokens_of_one_sample_are_one_piece_of_evidence():
    one_text, every_text = Tally.of([0] + [100] * 4, [100] * 5), Tally.of([80] * 5, [100] * 5)
    assert one_text.share == every_text.share
    assert 0 < one_text.proof_of_less(0.95) < 1 < every_text.proof_of_less(0.95)


def test_the_number_of_samples_that_is_named_settles_it():
    source = np.arange(50) % 3
    converted = np.where(np.arange(50) < 4, (source + 1) % 3, source)
    outcome = classified(source, converted)
    assert (outcome.verdict, outcome.task.samples_needed) == ("inconclusive", 460)
    assert [classified(np.tile(source, n), np.tile(converted, n)).verdict for n in (9, 10)] == ["inconclusive", "fail"]


def test_the_score_is_paired():
    """Both lose 3 points. Where 20 answers get better as 26 get worse, that is chance."""
    labels, at = np.zeros(200, int), np.arange(200)
    for gained, fails in ((0, True), (20, False)):
        source, converted = (at < gained), (at >= 194 - gained)
        tally = Tally.of(converted == labels, source == labels, greatest_gain=1)
        assert tally.proof_of_less(1) > 0 and (tally.proof_of_less(1) >= 1) == fails


def test_a_lost_class_is_not_hidden_by_more_samples_of_other_classes():
    for others in (194, 2000):
        rest = np.arange(others) % 99
        outcome = classified([99] * 6 + [*rest], [*range(6), *rest], classes=100)
        assert (outcome.verdict, outcome.headline, harmed(outcome)) == ("fail", "class lost", [(99, "lost", 6, "fail")])


def test_a_class_that_is_made_up():
    rest = np.arange(400) % 2
    assert harmed(classified([0, 1] * 3 + [*rest], [2] * 6 + [*rest])) == [(2, "new", 6, "fail")]


def test_two_lost_samples_of_a_class_are_a_doubt_and_one_among_many_classes_is_none():
    rest = np.arange(200) % 9
    doubt = classified([9, 9, *rest], [0, 1, *rest], classes=10)
    assert (harmed(doubt), doubt.task.samples_needed) == ([(9, "lost", 2, "inconclusive")], 380)
    assert classified([9, *rest], [0, *rest], classes=10).verdict == "pass"


def test_near_ties_may_fall_either_way_but_not_always_one_way():
    source = np.float32([[1, 0, 1.01]] * 30 + [[5, 0, 0], [0, 5, 0]] * 500)[::-1]
    for lost, verdict in ((15, "pass"), (30, "fail")):
        converted = source.copy()
        converted[-lost:, 2] = 0.99
        scorer = ClassificationScorer(ClassNames((), 3), {}, False)
        assert simulated.judge((scorer, source, converted)).verdict == verdict


@pytest.mark.parametrize("name", simulated.FAITHFUL)
def test_a_simulated_faithful_file(name):
    verdicts = verdicts_on(simulated.FAITHFUL[name])
    assert verdicts["pass"] and not verdicts["fail"]


@pytest.mark.parametrize("name", [name for name in simulated.HARMED if "its 1 of" not in name])
def test_a_simulated_harmed_file(name):
    assert verdicts_on(simulated.HARMED[name])["pass"] <= 1


@pytest.mark.parametrize("as_mask", [False, True], ids=["scores", "mask"])
def test_a_small_lesion_is_missed_beside_a_large_one(as_mask):
    converted = np.full((22, 64, 64), -4, np.float32)
    converted[:, 20:60, 20:60] = 4
    source = converted.copy()
    source[:, 2:5, 2:5] = 4
    sides = ((each > 0).astype(np.uint8) if as_mask else each for each in (source, converted))
    outcome = simulated.judge((SegmentationScorer(ClassNames(("sound", "lesion"), 2), 1, False), *sides))
    assert outcome.verdict == "fail" and outcome.task.agreement > 0.99
    assert "small regions of class lesion, which the source finds in 22 samples" in outcome.message
    assert (outcome.task.changed[0].source, len(outcome.task.changed)) == ("lesion on 1,609 pixels", 22)


def test_the_sizes_of_regions():
    mask = np.array([[1, 0, 1, 0], [1, 0, 1, 2], [1, 1, 1, 0]])
    assert region_sizes(mask).tolist() == [[7, 2, 7, 1], [7, 2, 7, 1], [7, 7, 7, 1]]
    assert region_sizes(np.stack([mask, mask]))[0, 0].tolist() == [14, 4, 14, 2]


def test_a_false_alarm_is_charged_to_its_own_picture():
    precision, box = AveragePrecision(), np.float32([[0, 0, 1, 1]])
    for at in range(10):
        scores = np.float32([0.5] + [0.9] * 5 * (at == 3))
        found = Objects(box + 5 * np.arange(len(scores))[:, None], scores, np.zeros(len(scores), int))[::-1]
        truth = Objects(box, np.ones(1), np.zeros(1, int))
        precision.add(found, truth, box_similarity(found, truth))
    parts = precision.result().by_picture
    assert parts.sum() == pytest.approx(10 / 15) and np.flatnonzero(parts < 0).tolist() == [3]


def test_embeddings_past_the_pool_are_judged_too(monkeypatch):
    monkeypatch.setattr(embedding, "POOL_SAMPLES", 100)
    source = noise(500, 16)
    converted = np.concatenate([source[:100], noise(400, 16, seed=1)])
    assert simulated.judge((embedding.EmbeddingScorer(), source, source)).task.agreement == 1
    assert simulated.judge((embedding.EmbeddingScorer(), source, converted)).verdict == "fail"


def test_embeddings_that_keep_only_their_topic_fail():
    topics = noise(8, 64)[np.arange(200) % 8]
    sides = (topics + 0.3 * noise(200, 64, seed=seed) for seed in (1, 2))
    assert simulated.judge((embedding.EmbeddingScorer(), *sides)).verdict == "fail"


def test_a_sample_costs_a_few_bytes():
    scorer, scores = ClassificationScorer(ClassNames((), 10), {}, False), noise(1000, 30, 10)
    simulated.judge((scorer, scores[:50], scores[:50]))
    tracemalloc.start()
    simulated.judge((scorer, scores, scores))
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 100 * len(scores)
    assert judge_task(*scorer.result(), TaskTolerance()) == judge_task(*scorer.result(), TaskTolerance())


def rare_class(folder, output="logits"):
    """The third class wins its six samples by a part of its bias that float16 cannot hold."""
    graph = f"(float[1,3] x) => (float[1,3] {output}) {{ {output} = Add(x, shift) }}"
    in_fp16(write(folder / "net.onnx", graph, shift=np.float32([2048, 2048, 2048.9])), folder / "net_fp16.onnx")
    np.save(folder / "set.npy", np.float32([[0.25, 0, 0]] * 6 + [[3, 0, 0], [0, 3, 0]] * 97))


def test_the_class_is_named_in_the_message_the_report_and_the_json(tmp_path):
    rare_class(tmp_path)
    labels = 'labels = ["cat", "dog", "lynx [b]"]\n'
    result = with_data(tmp_path, "set.npy", labels)
    expect(result, "fail", "for class lynx [b], which the source finds in 6 samples")
    (lost,) = json.loads(json.dumps(result.to_json()))["task"]["harmed_classes"]
    assert lost == {
        **{"index": 2, "name": "lynx [b]", "change": "lost", "small_regions": False, "samples": 6},
        **{"agreement": 0, "verdict": "fail", "examples": [0, 1, 2, 3, 4, 5]},
    }
    assert any("lynx [b]: 100.0% lost" in line.plain for line in report_lines(paritop.Report(results=(result,))))
    expect(with_data(tmp_path, "set.npy", 'tolerance = { rule = "task", class_agreement = 0 }'), "pass")


def test_a_task_that_is_only_guessed_passes_no_lost_class(tmp_path):
    rare_class(tmp_path, "y")
    expect(with_data(tmp_path, "set.npy"), "inconclusive", "class 2", 'task = "classification"')


@pytest.mark.parametrize(
    ("output", "channels", "verdicts"),
    [
        ("logits", 2, ["fail"]),
        ("mask", 1, ["fail"]),
        ("y", 2, ["fail", "inconclusive"]),
        ("y", 1, ["fail", "inconclusive"]),
    ],
)
def test_a_segmenter_that_was_calibrated_without_lesions(tmp_path, output, channels, verdicts):
    graph = f"(float[1,1,48,48] x) => (float[1,{channels},48,48] {output}) {{ {output} = Conv(x, kernel, bias) }}"
    kernel, bias = np.float32([-1, 1])[-channels:, None, None, None], np.float32([4, -4])[-channels:]
    source, healthy = write(tmp_path / "net.onnx", graph, kernel=kernel, bias=bias), noise(22, 1, 48, 48).clip(-3, 3)
    scans = healthy.copy()
    scans[..., 9:11, 9:11] = 5
    np.save(tmp_path / "scans.npy", scans)
    for seen, expected in ((healthy, verdicts), (scans, ["pass"])):
        calibrated(source, tmp_path / "net_int8.onnx", [{"x": each[None]} for each in seen])
        result = with_data(tmp_path, "scans.npy")
        assert result.verdict in expected, result.message


def test_a_box_with_a_senseless_class_costs_no_memory():
    scorer, source, converted = simulated.detector(np.random.default_rng(0), noise=0)
    converted[0, :2, 4:] = [[0.9, 1e15], [0.9, -3]]
    assert simulated.judge((scorer, source[:1], converted[:1])).task.figures["new"] == 2
