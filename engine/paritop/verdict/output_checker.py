"""One output over the samples, judged by its rule."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from paritop.config import schema
from paritop.core import quantization
from paritop.core.counterparts import OutputMapping, SampleOutputs, describe_match
from paritop.core.layouts import show_shape
from paritop.core.model import Precision
from paritop.core.tensors import Array
from paritop.errors import ModelError
from paritop.inputs.masks import AttentionMask
from paritop.metrics.accumulator import MetricsAccumulator
from paritop.metrics.comparison import TensorComparison
from paritop.metrics.decibels import decibels
from paritop.metrics.logits import row_shifts
from paritop.metrics.shown import show_share
from paritop.results import OutputResult, Reason, Verdict
from paritop.verdict.declared_rule import DeclaredRule
from paritop.verdict.default_rule import COST_LIMIT, DefaultRule, Limit, VerdictContext
from paritop.verdict.detections_rule import DetectionsRule
from paritop.verdict.evidence import JudgedOutput
from paritop.verdict.limits import LIMITS_DB
from paritop.verdict.outcome import NO_SIGNAL, RuleOutcome, describe_not_finite
from paritop.verdict.probe_rule import UsualError
from paritop.verdict.sensitivity import InputSensitivity

_NOT_CLASSES = re.compile("embed|feature|hidden|box|state", re.IGNORECASE)


class OutputChecker:
    """Accumulates one output's errors over the samples, and judges them by its tolerance."""

    def __init__(
        self,
        output: OutputMapping,
        rule: schema.ToleranceRule,
        context: VerdictContext,
        group: Sequence[OutputMapping] = (),
        is_logits: bool = False,
    ) -> None:
        """Detections may be spread over a `group` of outputs: boxes, scores and perhaps classes.

        By default, a decoder's logits may differ by what is added to a whole row.
        """
        self.output = output
        self.undefined = 0
        """Elements that were left out because the reference is not finite there and the conversion is."""
        self.snr_of_sample: dict[int, float] = {}
        self._context, self._group, self._tolerance = context, group or [output], rule
        source = output.source
        self._discrete = discrete = np.dtype(source.dtype).kind in "iub" and not source.quantized
        scores = not (discrete or output.holds_boxes) and not _NOT_CLASSES.search(f"{source.name} {source.alias}")
        self._metrics, self._stress_metrics = MetricsAccumulator(scores), MetricsAccumulator(scores)
        self._rule: DefaultRule | DeclaredRule | DetectionsRule
        if isinstance(rule, schema.DefaultTolerance):
            self._rule = DefaultRule((self._metrics, self._stress_metrics), context, output.step, discrete)
        elif isinstance(rule, schema.DetectionsTolerance):
            self._rule = DetectionsRule(rule)
        else:
            assert not isinstance(rule, schema.TaskTolerance)
            self._rule = DeclaredRule(rule, self._metrics, context.precision)
        self._declared = rule != schema.DefaultTolerance()
        self._is_logits = is_logits and not self._declared
        self._declared_db = rule.db if isinstance(rule, schema.DefaultTolerance) else None
        self._sensitivity = InputSensitivity()
        self._shape: tuple[int, ...] = ()
        self._misfit = ""
        self._has_undecided = False
        self._broken = {False: 0, True: 0}
        self._numbers: dict[bool, list[int]] = {False: [], True: []}

    def add(self, index: int, run: SampleOutputs, stress: bool, mask: AttentionMask) -> None:
        source, converted = self.output.source, self.output.converted
        reference = run[0][source.name]
        stress = stress and not self._discrete
        self._shape = self._shape or reference.shape
        if converted is None or not all(output.converted for output in self._group):
            return
        stored = self.output.align(run)
        with np.errstate(all="ignore"):
            if isinstance(self._rule, DetectionsRule):
                self._rule.add(*zip(*(_real(output, run) for output in self._group), strict=True))
            elif stored is None:
                self.snr_of_sample[index] = -math.inf
                self._misfit = (
                    f"its shape is {show_shape(run[1][converted.name].shape)}, "
                    f"the source's {show_shape(reference.shape)}"
                )
            if stored is None:
                return
            grids = quantization.coding(source), quantization.coding(converted)
            if self.output.box_scale:
                stored, grids = self.output.to_real(stored), (grids[0], None)
            undecided = self.output.undecided(reference, stored)
            self._has_undecided |= undecided is not None
            hidden = mask.hidden_in(source.name, reference) if undecided is None else undecided
            if not self._declared and hidden is not None:
                reference, stored = (
                    np.where(hidden, each.dtype.type(grid.zero_point if grid else 0), each)
                    for each, grid in zip((reference, stored), grids, strict=True)
                )
            shifts = row_shifts(reference, stored) if self._is_logits and not any(grids) else None
            comparison = TensorComparison(reference, stored, grids, isinstance(self._rule, DefaultRule), shifts)
            rule = self._rule
            also = None if stress or isinstance(rule, DetectionsRule) else partial(rule.add, shape=comparison.shape)
            last = (self._stress_metrics if stress else self._metrics).add(index, comparison, also)
            for part in [comparison] if shifts is None else _outer_rows(reference, stored, shifts):
                self._sensitivity.add(part, last)
        self.snr_of_sample[index] = -math.inf if last.broken else decibels(last.signal, last.noise)
        self._numbers[stress].append(index)
        self._broken[stress] += last.broken
        self.undefined += last.undefined

    @property
    def usual_error(self) -> UsualError:
        metrics = self._metrics.metrics()
        return UsualError.of(self._metrics.samples, not (metrics.nan_source or metrics.inf_source), self._is_logits)

    def meets_own_tolerance(self, run: SampleOutputs) -> bool:
        """Whether the user has declared a tolerance, and this one run is within it."""
        if not self._declared:
            return False
        alone = OutputChecker(self.output, self._tolerance, self._context, self._group)
        alone.add(0, run, False, AttentionMask())
        return alone.judged("").by_outputs.verdict is not Verdict.FAIL

    def judged(self, prefix: str, sensitivity_db: float = math.inf, ranks_classes: bool = True) -> JudgedOutput:
        """Judge the output, with `prefix` before its messages. Without `ranks_classes` it has no top-1 or top-5.

        `sensitivity_db` is how well the source agrees with itself on rounded inputs, and may lower the limit.
        """
        precision = self._context.precision
        of_precision = Limit(LIMITS_DB[precision], precision, whose=f"the limit for {precision}")
        limit = Limit(self._declared_db) if self._declared_db else of_precision
        if not self._declared and sensitivity_db < limit.db:
            whose = f"the limit for {precision}, lowered since the source magnifies rounding"
            limit = Limit(max(sensitivity_db, COST_LIMIT.db), "the source's own sensitivity", whose=whose)
        alone = self._result(limit, ranks_classes)
        as_cost = alone if self._declared else self._result(COST_LIMIT, ranks_classes)
        with np.errstate(all="ignore"):
            exact = alone.verdict is Verdict.PASS and isinstance(self._rule, DefaultRule) and self._rule.exact
        samples = [] if self._discrete else self._metrics.samples
        return JudgedOutput(
            signal=sum(each.signal * each.compared for each in samples),
            noise=sum(each.noise * each.compared for each in samples),
            by_outputs=replace(alone, message=prefix + alone.message),
            as_cost=replace(as_cost, message=prefix + as_cost.message),
            label=prefix + (self.output.source.alias or self.output.source.name),
            declared=self._declared,
            exact=exact and precision is Precision.FP32 and not self._has_undecided,
            broken=any(self._broken.values()) or not all(each.converted for each in self._group),
        )

    def _result(self, limit: Limit, ranks_classes: bool) -> OutputResult:
        output = self.output
        if not all(each.converted for each in self._group):
            return self._output_result(
                Verdict.FAIL, "missing", f"no output of the conversion fits {show_shape(self._shape)}"
            )
        if self._misfit:
            return self._output_result(Verdict.FAIL, "shape", self._misfit)
        with np.errstate(all="ignore"):
            outcome = self._rule.outcome(limit) if isinstance(self._rule, DefaultRule) else self._rule.outcome()
        on_stress = outcome.on_stress or (outcome.passed and not self._broken[False] and self._broken[True] > 0)
        accumulator = self._stress_metrics if on_stress else self._metrics
        metrics, numbers = accumulator.metrics(), self._numbers[on_stress]
        metrics = metrics if ranks_classes else replace(metrics, top1=None, top5=None)
        unproven = outcome.unproven
        if (
            outcome.passed
            and output.source.connected
            and not self._context.recorded
            and not isinstance(self._rule, DetectionsRule)
        ):
            unproven = self._sensitivity.lacking(None if self._declared or limit.is_cost else self._context.precision)
        if broken := self._broken[on_stress]:
            is_finite = not (metrics.nan_converted or metrics.inf_converted)
            reason = describe_not_finite(broken, source_has_inf=metrics.inf_source > 0, conversion_is_finite=is_finite)
            reason += ", on very large inputs" * on_stress
            headline = "NaN" if metrics.nan_converted > metrics.nan_source else "inf"
            result = replace(self._output_result(Verdict.FAIL, headline, reason), reason=Reason.NOT_FINITE)
        elif unproven:
            advice = "other inputs" if self._context.real_inputs else "real inputs"
            headline = NO_SIGNAL if outcome.passed else outcome.headline
            result = self._output_result(Verdict.INCONCLUSIVE, headline, f"{unproven}. Give it {advice} with --data")
            result = replace(result, reason=Reason.NO_SIGNAL if outcome.passed or outcome.no_signal else None)
        elif outcome.passed:
            result = self._output_result(Verdict.PASS, outcome.headline, self._pass_message(outcome, metrics.top1))
        else:
            result = self._output_result(Verdict.FAIL, outcome.headline, outcome.message + self._top1(metrics.top1))
        return replace(
            result,
            metrics=metrics,
            tolerance=outcome.tolerance,
            snr_by_sample=tuple(accumulator.snr_by_sample()),
            sample_numbers=() if numbers == list(range(len(numbers))) else tuple(numbers),
        )

    def _pass_message(self, outcome: RuleOutcome, top1: float | None) -> str:
        return outcome.tolerance.description + self._top1(top1)

    def _top1(self, share: float | None) -> str:
        if share is None or not self._context.real_inputs or self._context.recorded:
            return ""
        return f"; top-1 agrees on {show_share(share)} of {len(self._metrics.samples)} inputs"

    def _output_result(self, verdict: Verdict, headline: str, reason: str) -> OutputResult:
        output = self.output
        return OutputResult(
            source=output.source.name,
            converted=output.converted.name if output.converted else None,
            shape=self._shape,
            match=describe_match(output.by, output.layout, output.source, output.converted),
            verdict=verdict,
            message=f"{output.source.alias or output.source.name}: {reason}",
            headline=headline,
        )


def _outer_rows(reference: Array, stored: Array, shifts: Array) -> list[TensorComparison]:
    """Copies of the first and last row of logits, which are enough to show that the output responds to inputs."""
    ends = [(at,) * (reference.ndim - 1) for at in (0, -1)] if reference.size else []
    return [TensorComparison(reference[at].copy(), stored[at] - shifts[at], skip_fills=True) for at in ends]


def _real(output: OutputMapping, run: SampleOutputs) -> tuple[Array, Array]:
    """Both sides' real values in the source's layout, whether or not their sizes agree."""
    assert output.converted
    expected, stored = run[0][output.source.name], run[1][output.converted.name]
    aligned = output.align(run)
    if aligned is None:
        if stored.ndim != expected.ndim:
            raise ModelError(
                f"{output.converted.name} is {show_shape(stored.shape)}, the source's {show_shape(expected.shape)}"
            )
        aligned = output.layout.to_source(stored, stored.shape)
    return quantization.decode(expected, output.source), output.to_real(aligned)
