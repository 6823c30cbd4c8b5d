"""Large float32 tensors are summed in float32. That must say what float64 says, at any magnitude."""

from dataclasses import astuple

import numpy as np
import pytest

from configured import noise
from paritop.metrics.comparison import TensorComparison
from paritop.metrics.tensor_error import TensorError
from paritop.verdict.allowance import Allowance

SHAPE = (3, 200, 130)


def figures(expected, actual):
    excess = Allowance(1e-5).excess(expected, actual)
    return (*astuple(TensorError.between(expected, actual)), excess.worst, excess.within, excess.signal_rms)


@pytest.mark.parametrize("size", [1e-35, 1e-22, 1e-14, 1, 1e18, 1e35])
@pytest.mark.parametrize("spoilt", [None, 0, 1.001, 100, np.nan, np.inf])
def test_the_figures_are_those_of_float64(monkeypatch, size, spoilt):
    expected = noise(*SHAPE) * np.float32(size)
    actual = expected * (1 + np.float32(2e-6) * noise(*SHAPE, seed=1))
    if spoilt is not None:
        actual[2, 7, 5] *= spoilt
    quick = figures(expected, actual)
    monkeypatch.setattr(TensorComparison, "plain_blocks", lambda _: None)
    assert quick == pytest.approx(figures(expected, actual), rel=1e-4, abs=0)
    assert quick[4] == (spoilt is None)
