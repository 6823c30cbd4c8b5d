"""The figures of logits, against float64."""

import numpy as np
import pytest

from paritop.metrics.accumulator import MetricsAccumulator
from paritop.metrics.comparison import TensorComparison
from paritop.metrics.logits import compare_logits
from paritop.metrics.shown import show_kl

RANDOM = np.random.default_rng(0)
LOGITS = 3 * RANDOM.standard_normal((3, 150_000), np.float32) - 100
NOISE = RANDOM.standard_normal(LOGITS.shape, np.float32)


def logs(logits):
    logits = np.float64(logits) - logits.max(1, keepdims=True)
    return logits - np.log(np.exp(logits).sum(1, keepdims=True))


@pytest.mark.parametrize("size", [1e-4, 0.03, 0.3, 5])
def test_small_and_large_divergences(size):
    actual = LOGITS + size * NOISE + 7
    found, p, q = compare_logits(LOGITS, actual, [0, 1, 2]), logs(LOGITS), logs(actual)
    assert found.kl == pytest.approx((np.exp(p) * (p - q)).sum(1), 0.01)
    assert found.converted_loss == pytest.approx(-q.diagonal(), 1e-5)


def test_tokens_that_are_ruled_out_and_rows_that_are_broken():
    expected = np.float32([[0, 1, -np.inf], [0, 1, 2], [0, 1, 2], [0, np.nan, 2]])
    actual = np.float32([[5, 6, -3e38], [0, 1, -np.inf], [0, np.nan, 2], [0, 1, 2]])
    found = compare_logits(expected, actual, [2] * 4)
    assert found.kl[0] == 0 and np.isnan(found.kl[3]) and found.same_top[:3].tolist() == [1, 0, 0]
    assert (found.kl[1:3] > 50).all() and np.isfinite(found.converted_loss[:3]).all()


def test_the_best_five_of_a_large_vocabulary():
    metrics, actual = MetricsAccumulator(class_scores=True), LOGITS + NOISE
    metrics.add(0, TensorComparison(LOGITS, actual))
    best = (np.argsort(each)[:, -5:] for each in (LOGITS, actual))
    assert metrics.metrics().top5 == pytest.approx(np.mean([np.isin(*each) for each in zip(*best, strict=True)]))


def test_how_a_divergence_reads():
    assert [show_kl(each) for each in (9e-12, 0.00123, 0.046, 0.303, 12.3)] == ["0", "0.0012", "0.046", "0.30", "12"]
