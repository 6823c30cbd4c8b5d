import math
from dataclasses import asdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from paritop.config import schema
from paritop.core import wire
from paritop.core.counterparts import MatchedBy, OutputMapping
from paritop.core.layouts import SAME
from paritop.core.model import Precision
from paritop.core.tensors import spec_of
from paritop.inputs.masks import AttentionMask
from paritop.metrics.accumulator import MetricsAccumulator
from paritop.metrics.comparison import BlockDifference, TensorComparison
from paritop.verdict.default_rule import VerdictContext
from paritop.verdict.output_checker import OutputChecker


def measure(*samples, class_scores=False):
    meter = MetricsAccumulator(class_scores)
    for index, (reference, converted) in enumerate(samples):
        with np.errstate(all="ignore"):
            meter.add(index, TensorComparison(np.asarray(reference), np.asarray(converted)))
    return meter.metrics()


def test_known_values():
    metrics = measure(([[3.0, 4.0]], [[3.0, 4.0]]), ([[3.0, -4.0]], [[3.0, -2.0]]))
    assert (metrics.max_abs, metrics.mean_abs, metrics.rmse, metrics.max_rel) == (2, 0.5, 1, 0.5)
    assert metrics.std_abs == pytest.approx(math.sqrt(0.75))
    assert metrics.snr_db == pytest.approx(10 * math.log10(25 / 4))
    assert metrics.cosine == pytest.approx(17 / (5 * math.sqrt(13)))
    worst = metrics.worst
    assert (worst.sample, worst.index, worst.source, worst.converted) == (1, (0, 1), -4, -2)


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(arrays.arrays(np.float32, (2, 3, 5), elements=st.floats(-1e6, 1e6, width=32)))
def test_streamed_figures_equal_those_of_all_samples_at_once(data):
    metrics = measure(*zip(*data, strict=True))
    error = np.abs(data[0].astype(float) - data[1])
    expected = error.max(), error.mean(), np.sqrt(np.mean(error**2))
    assert (metrics.max_abs, metrics.mean_abs, metrics.rmse) == pytest.approx(expected)
    assert metrics.std_abs == pytest.approx(error.std(), abs=1e-6 * error.max() + 1e-12)
    assert math.isfinite(metrics.max_rel)


def test_byte_rmse_is_over_bytes_and_needs_one_dtype():
    one = np.float32([1])
    assert measure((one, np.nextafter(one, 0))).byte_rmse == pytest.approx(180, abs=0.5)
    assert measure((one, one)).byte_rmse == 0
    assert measure((one, one.astype(np.float16))).byte_rmse is None


def test_values_that_are_not_finite_are_counted_and_left_out():
    metrics = measure(([np.nan, np.inf, 1, 2], [np.nan, np.inf, np.nan, 2.5]))
    assert (metrics.nan_source, metrics.nan_converted, metrics.inf_source, metrics.inf_converted) == (1, 2, 1, 1)
    assert metrics.max_abs == 0.5


@np.errstate(all="ignore")
def test_opposite_infinities_are_broken():
    assert BlockDifference.of(np.float32([np.inf, np.inf]), np.float32([-np.inf, np.inf])).broken == 1


def test_large_integers_that_float64_confuses_still_differ():
    assert measure(([2**62], [2**62 + 1])).max_abs == 1


def numbers(value):
    if isinstance(value, dict | tuple | list):
        return [each for item in (value.values() if isinstance(value, dict) else value) for each in numbers(item)]
    return [float(f"{value:.9g}") if isinstance(value, float) else value]


@pytest.mark.parametrize(
    "rule", [schema.DefaultTolerance(), schema.AllCloseTolerance(), schema.CosineTolerance(min=0.5)]
)
@pytest.mark.parametrize("shape", [(300,), (1, 9, 40), (2, 3, 5, 11), (37, 1, 8)])
@pytest.mark.parametrize("odd", [0.5, np.nan, -np.inf, -1e9])
def test_the_size_of_the_blocks_changes_no_figure(monkeypatch, rule, shape, odd):
    random = np.random.default_rng(0)
    references = random.normal(size=(3, *shape)).astype(np.float32)
    references[random.random(references.shape) < 0.05] = odd
    converted = np.asfortranarray(references + random.normal(0, 1e-3, references.shape).astype(np.float32))
    converted[..., -1] *= 1.001

    def judged():
        spec = spec_of("y", references[0])
        judge = OutputChecker(
            OutputMapping(spec, spec, SAME, MatchedBy.NAME), rule, VerdictContext(precision=Precision.FP16)
        )
        for index, pair in enumerate(zip(references, converted, strict=True)):
            judge.add(index, ({"y": pair[0]}, {"y": pair[1]}), False, AttentionMask())
        return numbers(asdict(judge.judged("").by_outputs))

    whole = judged()
    for module in ("comparison", "accumulator"):
        monkeypatch.setattr(f"paritop.metrics.{module}.BLOCK", 7)
    assert judged() == whole


def test_top_classes():
    scores = np.arange(8.0)[None]
    swapped = scores[:, [0, 1, 3, 2, 4, 5, 7, 6]]
    metrics = measure((scores, scores), (scores, swapped), class_scores=True)
    assert (metrics.top1, metrics.top5) == (0.5, pytest.approx(0.9))
    assert measure((np.ones((1, 3, 4, 4)), np.ones((1, 3, 4, 4))), class_scores=True).top1 is None


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(
    st.text(),
    arrays.arrays(st.sampled_from(sorted(wire.ELEMENT_TYPES.values())), arrays.array_shapes(min_dims=0, min_side=0)),
)
def test_any_tensor_survives_the_wire(name, array):
    data = b"".join(wire.encode(wire.Message(wire.MessageKind.RUN, [name], {name: array.T})))
    parser = wire.decode()
    size = next(parser)
    with pytest.raises(StopIteration) as end:
        while True:
            chunk, data = data[:size], data[size:]
            size = parser.send(chunk)
    received = end.value.value.tensors[name]
    assert (received.dtype, received.shape, received.tobytes()) == (array.dtype, array.T.shape, array.T.tobytes())
