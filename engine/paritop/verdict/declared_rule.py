"""Tolerances that other tools use, such as `allclose`. Each is applied exactly as that tool defines it."""

import math

import numpy as np

from paritop.config import schema
from paritop.core.layouts import Shape
from paritop.core.model import Precision
from paritop.metrics.accumulator import MetricsAccumulator
from paritop.metrics.comparison import BlockDifference
from paritop.metrics.decibels import decibels
from paritop.metrics.shown import show_db
from paritop.results import Tolerance
from paritop.verdict.outcome import RuleOutcome

ONNX_RULE = schema.AllCloseTolerance(rtol=1e-3, atol=1e-7)
"""How ONNX judges its recorded test data."""
DeclaredTolerance = (
    schema.AllCloseTolerance
    | schema.OpenVinoTolerance
    | schema.DecimalTolerance
    | schema.SnrTolerance
    | schema.CosineTolerance
    | schema.ExactTolerance
)


class DeclaredRule:
    """Holds one output to a tolerance from paritop.toml, such as `allclose`."""

    def __init__(self, rule: DeclaredTolerance, accumulator: MetricsAccumulator, precision: Precision) -> None:
        self._rule, self._metrics, self._precision = rule, accumulator, precision
        self._worst = self._worst_atol = 0.0
        self._undefined = self._elements = 0

    def add(self, difference: BlockDifference, shape: Shape) -> None:
        rule, error = self._rule, difference.error
        nan, nan_converted = difference.counts[:2]
        self._undefined += max(difference.undefined, nan - nan_converted)
        self._elements += error.size
        if isinstance(rule, schema.AllCloseTolerance):
            magnitude, excess = np.abs(difference.expected), error - rule.atol
            self._worst = max(self._worst, float(np.where(excess > 0, excess / magnitude, 0).max(initial=0)))
            self._worst_atol = max(self._worst_atol, float((error - rule.rtol * magnitude).max(initial=0)))
        elif isinstance(rule, schema.OpenVinoTolerance):
            magnitude = np.maximum(np.maximum(np.abs(difference.expected), np.abs(difference.actual)), 1)
            self._worst = max(self._worst, float((error / magnitude).max(initial=0)))

    def outcome(self) -> RuleOutcome:
        metrics, rule = self._metrics.metrics(), self._rule
        largest = metrics.max_abs or 0.0
        headline = f"±{largest:.1e}" if largest else "exact"
        tightest: float
        if isinstance(rule, schema.AllCloseTolerance):
            limit, tightest, passed = rule.rtol, self._worst, self._worst <= rule.rtol
            text = f"needs rtol {limit:g} and atol {rule.atol:g}, "
            text += f"reaches rtol {tightest:.2g} or atol {self._worst_atol:.2g}"
        elif isinstance(rule, schema.OpenVinoTolerance):
            limit = rule.eps or (1e-4 if self._precision is Precision.FP32 else 5e-2)
            tightest, passed = self._worst, self._worst < limit
            text = f"needs eps {limit:g}, reaches {tightest:.2g}"
        elif isinstance(rule, schema.DecimalTolerance):
            limit, passed = rule.decimal, largest < 1.5 * 10.0**-rule.decimal and not metrics.nan_source
            tightest = math.ceil(-math.log10(largest / 1.5)) - 1 if largest else math.inf
            text = f"needs {limit} decimals and no NaN, reaches {tightest:g} with {metrics.nan_source} NaN"
        elif isinstance(rule, schema.SnrTolerance):
            limit, tightest = rule.db, min(decibels(sample.signal, sample.noise) for sample in self._metrics.samples)
            passed, headline = tightest >= limit, show_db(tightest)
            text = f"needs {limit:g} dB, reaches {headline}"
        elif isinstance(rule, schema.CosineTolerance):
            one_sided = any(bool(each.signal) != bool(each.converted_signal) for each in self._metrics.samples)
            limit = rule.min
            tightest = 0 if one_sided else 1 if metrics.cosine is None or not largest else metrics.cosine
            passed, headline = tightest >= limit, f"cos {math.floor(tightest * 1e4) / 1e4:.4f}"
            text = f"needs cosine {limit:g}, reaches {tightest:.8g}"
        else:
            limit, tightest = 0, math.inf if metrics.byte_rmse is None else metrics.byte_rmse
            passed = not largest and (metrics.byte_rmse == 0 or not self._elements)
            headline = "exact" if passed else "bits differ"
            text = "needs equal bits, " + (
                "but the types differ" if tightest == math.inf else f"byte RMSE is {tightest:.3g}"
            )
        tolerance = Tolerance(rule=str(rule.__struct_config__.tag), limit=limit, tightest=tightest, description=text)
        if self._undefined:
            return RuleOutcome(
                False, "NaN", f"{self._undefined} values differ where the source's are not finite", tolerance
            )
        return RuleOutcome(passed, headline, text, tolerance)
