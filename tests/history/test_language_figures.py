"""The history and baselines go by a language model's own figures, and keep none of its texts."""

import json
import math
from contextlib import closing
from dataclasses import replace

import pytest

from decoder_results import OTHER_FIGURES, decoder, sample
from paritop import Report, UsageError
from paritop.history import baseline
from paritop.history.changes import compare_results
from paritop.history.database import HistoryDatabase
from paritop.results import DataUsed, TaskKind

Q4 = decoder("Q4", 0.046, 105)


def speech(kind, **figures):
    return replace(Q4, task=replace(Q4.task, kind=kind, figures=OTHER_FIGURES[kind] | figures))


def with_kl(kl):
    return replace(Q4, task=replace(Q4.task, figures=Q4.task.figures | {"kl": kl}))


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        (Q4, decoder("Q4", 0.06, 105, 0.9, snr_db=20), "its KL divergence was 0.046, and is now 0.060"),
        (Q4, decoder("Q4", 0.05, 105, 0.8, speed=3, snr_db=5), ""),
        (with_kl(1e-11), with_kl(3e-7), ""),
        (with_kl(1e-11), with_kl(2e-5), "its KL divergence was 0, and is now 2.0e-5"),
        (with_kl(2.5), with_kl(math.nan), "its KL divergence was 2.5, and is now 999"),
        (
            speech(TaskKind.TRANSCRIPTION),
            speech(TaskKind.TRANSCRIPTION, converted_wer=1.3),
            "its word error rate was 125.0%, and is now 130.0%",
        ),
        (speech(TaskKind.TRANSCRIPTION, converted_wer=0.3), speech(TaskKind.TRANSCRIPTION, converted_wer=0.4), ""),
        (
            speech(TaskKind.VOICE),
            speech(TaskKind.VOICE, spectral_distance_db=2),
            "its spectral distance was 1.25 dB, and is now 2.00 dB",
        ),
    ],
)
def test_a_regression_is_in_the_fields_figures_even_without_data(tmp_path, before, after, message):
    baseline.save(Report(results=(before,)), tmp_path / "b.json")
    report = baseline.compare_with_baseline(Report(results=(after,)), baseline.load(tmp_path / "b.json"))
    assert [each.message for each in report.differences] == [message] * bool(message)
    assert report.exit_status == bool(message)
    directions = compare_results(before, after).direction, compare_results(after, before).direction
    assert directions == (("worse", "better") if message else ("same", "same"))


def test_a_figure_that_is_gone_is_a_regression_and_a_share_stays_a_share(tmp_path):
    baseline.save(Report(results=(Q4,)), file := tmp_path / "b.json")
    assert json.loads(file.read_text())["results"][0]["task"] == {"kl": 0.046}
    assert baseline.compare_with_baseline(Report(results=(replace(Q4, task=None),)), baseline.load(file)).regressed
    file.write_text(file.read_text().replace('"kl": 0.046', '"agreement": 46'))
    with pytest.raises(UsageError, match="agreement is a share"):
        baseline.load(file)


def test_the_history_keeps_the_figures_and_no_text(tmp_path):
    result = decoder("Q4", 0.046, 105, changed=(sample("secret", "secret| a", "secret| b", reference="secret"),))
    result = replace(result, data=DataUsed(name="set.txt", kind="texts", available=4, preprocessing=""))
    with closing(HistoryDatabase(file := tmp_path / "history.sqlite3", tmp_path)) as history:
        history.add(result, final=True)
        ((run,), _) = history.read(result.cell)
    assert (run.result.task.figures, run.result.task.kl_by_position) == (
        result.task.figures,
        result.task.kl_by_position,
    )
    assert b"secret" not in file.read_bytes()
