"""All metrics, and the default verdict, on an output of 100 million elements."""

import math
import time
import tracemalloc
from collections.abc import Iterator

import numpy as np

from paritop.config import schema
from paritop.core.counterparts import MatchedBy, OutputMapping
from paritop.core.layouts import SAME
from paritop.core.model import Precision
from paritop.core.tensors import Array, TensorSpec
from paritop.inputs.masks import AttentionMask
from paritop.metrics.accumulator import MetricsAccumulator
from paritop.metrics.comparison import TensorComparison
from paritop.verdict.default_rule import VerdictContext
from paritop.verdict.output_checker import OutputChecker
from speed.rig import Rig, Row

SHAPE = (1, 100, 1000, 1000)


def measure(_: Rig) -> Iterator[Row]:
    random = np.random.default_rng(0)
    source = random.standard_normal(SHAPE, np.float32)
    converted = source + np.float32(1e-5) * random.standard_normal(SHAPE, np.float32)
    figures, seconds = [], []
    for compute in (_metrics, _plain, _paritop) * 3:
        started = time.perf_counter()
        figures.append(compute(source, converted))
        seconds.append(time.perf_counter() - started)
    for name, plain in figures[1].items():
        assert all(math.isclose(ours[name], plain, rel_tol=1e-9) for ours in figures[:3]), name
    ours, plain, judged = (min(seconds[start::3]) for start in range(3))
    yield Row("All metrics on 100 million elements, equal to 9 digits", ours, "plain NumPy", plain, 1 / 3)
    yield Row("The same with the verdict, which also follows each channel", judged, "plain NumPy", plain, None)
    tracemalloc.start()
    _paritop(source, converted)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    yield Row("Their memory, beside the two tensors", peak, "the limit", 200e6, 1, "MB")


def _metrics(source: Array, converted: Array) -> dict[str, float]:
    meter = MetricsAccumulator(class_scores=True)
    meter.add(0, TensorComparison(source, converted))
    return vars(meter.metrics())


def _paritop(source: Array, converted: Array) -> dict[str, float]:
    spec = TensorSpec(name="y", dtype="float32", shape=SHAPE)
    judge = OutputChecker(
        OutputMapping(spec, spec, SAME, MatchedBy.NAME),
        schema.DefaultTolerance(),
        VerdictContext(precision=Precision.FP32),
    )
    judge.add(0, ({"y": source}, {"y": converted}), stress=False, mask=AttentionMask())
    return vars(judge.judged("").by_outputs.metrics)


def _plain(source: Array, converted: Array) -> dict[str, float]:
    a, b = source.astype(np.float64).ravel(), converted.astype(np.float64).ravel()
    error, magnitude = np.abs(a - b), np.abs(a)
    gaps = source.view(np.uint8).ravel().astype(np.float64) - converted.view(np.uint8).ravel()
    return {
        "max_abs": error[error.argmax()],
        "mean_abs": error.mean(),
        "std_abs": error.std(),
        "max_rel": (error / np.maximum(magnitude, 1e-6 * magnitude.max())).max(),
        "rmse": math.sqrt(error @ error / a.size),
        "byte_rmse": math.sqrt(gaps @ gaps / gaps.size),
        "cosine": a @ b / math.sqrt((a @ a) * (b @ b)),
        "snr_db": 10 * math.log10(a @ a / (error @ error)),
        "nan_source": np.isnan(a).sum(),
        "nan_converted": np.isnan(b).sum(),
        "inf_source": np.isinf(a).sum(),
        "inf_converted": np.isinf(b).sum(),
    }
