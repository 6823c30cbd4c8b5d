"""Better and worse go by a task's scores, in the history and against a baseline."""

from dataclasses import replace
from pathlib import Path

import pytest

import paritop
from history.detector import coarse_detector
from paritop import Report, Verdict
from paritop.history import baseline
from paritop.history.changes import compare_results


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PARITOP_HOME", str(tmp_path_factory.mktemp("home")))
        folder = coarse_detector(tmp_path_factory.mktemp("models"))
        return paritop.check(folder, paritop.Settings(devices=())).results[0]


def scoring(result, strict, loose, agreement=1.0):
    """It passes, so that only its figures can tell."""
    both = zip(result.task.scores, (strict, loose), strict=True)
    scores = tuple(replace(each, converted=figure) for each, figure in both)
    task = replace(result.task, scores=scores, converted_score=strict, agreement=agreement)
    return replace(result, verdict=Verdict.PASS, task=task)


def against(before, after, folder):
    baseline.save(Report(results=(before,)), folder / "b.json")
    return baseline.compare_with_baseline(Report(results=(after,)), baseline.load(folder / "b.json"))


@pytest.mark.parametrize(
    ("after", "direction"),
    [
        ((0.71, 0.9, 1.0), "worse"),
        ((0.82, 0.85, 0.98), "worse"),
        ((0.93, 0.85, 0.98), "worse"),
        ((0.93, 0.9, 0.97), "better"),
        ((0.822, 0.9, 0.96), "worse"),
        ((0.82, 0.9, 0.97), "worse"),
        ((0.8205, 0.9, 0.98), "same"),
    ],
)
def test_every_score_counts_and_the_agreement_less(found, tmp_path, after, direction):
    before, after = scoring(found, 0.82, 0.9, 0.98), scoring(found, *after)
    assert compare_results(before, after).direction == direction
    assert against(before, after, tmp_path).exit_status == (direction == "worse")


def test_a_baseline_names_the_score_that_fell(found, tmp_path):
    (difference,) = against(scoring(found, 0.82, 0.9), scoring(found, 0.82, 0.85), tmp_path).differences
    assert difference.message == "its mAP50 was 90.0%, and is now 85.0%"


def test_a_score_that_is_gone_proves_nothing(found, tmp_path):
    before = scoring(found, 0.82, 0.9)
    assert against(before, replace(before, task=replace(before.task, scores=())), tmp_path).exit_status == 3


@pytest.mark.parametrize(("strict", "direction"), [(0.71, "worse"), (0.82, "same"), (0.93, "better")])
def test_the_one_score_of_an_earlier_release_is_the_main_one(found, tmp_path, strict, direction):
    stored, now = scoring(found, 0.82, 0.9), scoring(found, strict, 0.9)
    stored = replace(stored, task=replace(stored.task, scores=(), classes=(), score_name="mAP"))
    assert compare_results(stored, now).direction == direction
    assert {each.kind for each in against(stored, now, tmp_path).differences} == {"new", direction} - {"same"}


def test_a_renamed_input_leaves_the_score_to_decide(found):
    renamed = tuple(replace(each, converted="serving_default_images") for each in found.inputs)
    changes = compare_results(scoring(found, 0.93, 0.9), replace(scoring(found, 0.82, 0.9), inputs=renamed))
    assert (changes.direction, changes.same_inputs) == ("worse", True)


def test_format_3_holds_every_score(found):
    stored = baseline.load(Path(__file__).with_name("baseline-3.json"))
    assert list(stored[found.cell].task) == ["score", "mAP50", "agreement"]
    assert baseline.compare_with_baseline(Report(results=(found,)), stored).differences == ()
