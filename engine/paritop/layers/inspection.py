"""What the tests of a pair's operators come to: evidence for the verdict, and what the user is told."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import itemgetter

from paritop.checks.result_builder import RankedSample
from paritop.core.graph import Op
from paritop.core.model import Precision
from paritop.errors import RunnerLostError
from paritop.layers import head
from paritop.layers.align.alignment import TensorMatch
from paritop.layers.bisection import first_wrong
from paritop.layers.blame import divergence_at, first_fault, first_unreached, main_op
from paritop.layers.explain import explain, ranges
from paritop.layers.explain.faulty_operator import Explanation, FaultyOperator
from paritop.layers.listing import list_layers
from paritop.layers.locate import OperatorTests
from paritop.layers.models.graph_index import LIGHT, is_selection
from paritop.layers.operator_test import OperatorTest
from paritop.metrics.decibels import decibels, show_db
from paritop.results import Divergence, Finding, Layer, Reason, Result, Verdict
from paritop.verdict.decision import decide, decide_on_samples, samples_are_settled
from paritop.verdict.default_rule import LIMITS_DB
from paritop.verdict.evidence import OperatorEvidence, OutputEvidence

_MAX_EXPLAINED_OPS = 40
_COVERED_SHARE = 0.8
"""How much of a quantized model must have been tested in short stretches. A long one's allowance proves little."""
_FLOAT_DB = 110.0
"""An operator that keeps more loses only what fp32 does."""
_COSTLY_DB = 20.0
"""A faithful operator whose own rounding leaves less than this is worth naming."""
_LISTED_COSTS = 5
_BEYOND_SENSITIVITY_DB = 20.0


@dataclass(frozen=True, kw_only=True)
class LayerInspection:
    """What the second run of a check found in its layers."""

    evidence: OperatorEvidence = field(default_factory=OperatorEvidence)
    layers: tuple[Layer, ...] = ()
    divergence: Divergence | None = None
    findings: tuple[Finding, ...] = ()
    cost: Finding | None = None
    """Where faithful rounding loses most."""
    notes: tuple[str, ...] = ()
    in_file: bool = False
    """A fault was found that does not depend on how the model is run."""
    lost: RunnerLostError | None = None
    matches: Mapping[str, TensorMatch] = field(default_factory=dict)
    """For each of `layers`."""

    def result(self, outputs: OutputEvidence) -> Result:
        result = decide(outputs, self.evidence)
        findings, notes = self.findings, (*result.notes, *self.notes)
        on_samples = decide_on_samples(outputs, self.evidence)
        if (
            self.cost
            and not on_samples.passed
            and result.reason not in (Reason.NO_SIGNAL, Reason.NOT_FINITE, Reason.DOUBTFUL_DATA)
        ):
            findings += (self.cost,)
        elif self.cost and self.cost.kind == "cost":
            notes += (f"{self.cost.message}.",)
        return replace(result, layers=self.layers, first_divergence=self.divergence, findings=findings, notes=notes)


@dataclass(frozen=True)
class Fault:
    """An operator that is not faithful."""

    tested: OperatorTests
    test: OperatorTest
    explanation: Explanation | None = None
    lost: RunnerLostError | None = None
    """What cut the search for its cause short."""


@dataclass(frozen=True)
class SampleInspection:
    """Draws the conclusions from the tests of one sample."""

    tested: OperatorTests
    sample: RankedSample
    outputs: OutputEvidence
    channels_last: bool
    proved_heads: set[str]
    """The outputs whose heads are known to be right. It is shared by a check's samples, and `fault` adds to it."""
    only: str | None = None
    """The one output that is in question, on a probe."""

    @property
    def judged_outputs(self) -> list[str]:
        """A float output that meets the user's own tolerance is what the user asked for, whatever computes it."""
        if self.only is not None:
            return [self.only]
        if samples_are_settled(self.outputs) and decide_on_samples(self.outputs).passed:
            return []
        quantized = self.outputs.precision.quantized
        accepted = {
            each.alone.source
            for each in self.outputs.outputs
            if each.declared and each.alone.verdict is not Verdict.FAIL and not quantized
        }
        return [each.source.name for each in self.sample.mapping.output_mappings if each.source.name not in accepted]

    @property
    def heads(self) -> list[head.Head]:
        return head.find_heads(self.tested, self.judged_outputs)

    async def fault(self, excite_heads: bool) -> Fault | None:
        tested, test = self.tested, await first_fault(self.tested, self.judged_outputs)
        for each in self.heads if excite_heads else ():
            if not test and (excited := await head.excite(self.tested, each)):
                tested, test = excited, await first_fault(excited, [each.output])
                if head.is_proved(excited, each):
                    self.proved_heads.add(each.output)
        self.proved_heads.update(each.output for each in self.heads if head.is_proved(self.tested, each))
        if not test:
            return None
        if len(test.source_segment.ops) > _MAX_EXPLAINED_OPS:
            return Fault(tested, test)
        try:
            explanation = await explain(await FaultyOperator.open(tested.tester, test, self.channels_last))
        except RunnerLostError as loss:
            return Fault(tested, test, lost=loss.bare())
        return Fault(tested, test, explanation)

    async def ruinous_range(self) -> Fault | None:
        """Calibration is part of the conversion, so a range that cannot hold its tensor on any input is a fault."""
        is_harmless = self.outputs.task and decide_on_samples(self.outputs, OperatorEvidence(covered=True)).passed
        if self.outputs.data_doubt or is_harmless:
            return None
        if all(each.as_cost.verdict is not Verdict.FAIL for each in self.outputs.outputs):
            return None
        for test, hypothesis in ranges.candidates(self.tested, self.judged_outputs, self.outputs.real_inputs):
            if explanation := await hypothesis(await FaultyOperator.open(self.tested.tester, test, self.channels_last)):
                return Fault(self.tested, test, explanation)
        return None

    def blaming(self, fault: Fault, pins: Collection[str]) -> LayerInspection:
        divergence = divergence_at(fault.tested, fault.test, fault.explanation)
        culprit = f"{divergence.node} ({divergence.op})"
        if divergence.module and divergence.confirmed:
            culprit = f"The {divergence.op} in {divergence.module}"
        if divergence.delegate:
            first, last = (_place(op) for op in itemgetter(0, -1)(fault.test.source_segment.ops))
            culprit = f"The stretch from {first} to {last}, which {divergence.delegate} runs as one,"
        elif not divergence.confirmed:
            culprit = f"The stretch from {culprit} to {fault.test.source_segment.ops[-1].name}"
        listing = self._listing(fault.test, pins)
        cut_short = [f"The search for its cause was cut short: {fault.lost.message}"] if fault.lost else []
        return replace(
            listing,
            notes=(*listing.notes, *cut_short),
            lost=fault.lost,
            evidence=OperatorEvidence(fault=f"{culprit} is wrong: {_how_wrong(fault)}", sample=self.sample.describe()),
            divergence=divergence,
            findings=(fault.explanation.finding,) if fault.explanation else (),
            in_file=True,
        )

    def misshapen(self, pins: Collection[str]) -> LayerInspection:
        """For an output of another shape, before which no operator that could be tested is wrong."""
        divergence = first_unreached(self.tested)
        return replace(self._listing(None, pins), divergence=divergence, in_file=divergence is not None)

    def first_not_finite(self, pins: Collection[str]) -> LayerInspection:
        """For a NaN that no one operator is wrong to give, as when an epsilon before it has been rounded to zero."""
        test = next((each for each in self.tested.tests.values() if each.total.max_abs == math.inf), None)
        if test is None or not test.source_segment.ops:
            return LayerInspection()
        divergence = replace(divergence_at(self.tested, test, None), confirmed=False)
        finding = Finding(
            kind="nan",
            message=f"The first NaN or infinity comes from {divergence.node}",
            evidence="The source gives the same when it is fed the conversion's inputs, so the cause is in those",
            fix="Keep it and the operators before it in fp32: a small epsilon is zero in fp16",
        )
        is_half = self.outputs.precision is Precision.FP16
        return replace(
            self._listing(test, pins),
            divergence=divergence,
            findings=(finding if is_half else replace(finding, fix=""),),
        )

    async def vanishing(self, pins: Collection[str]) -> LayerInspection | None:
        """If an output was wrong in the normal run, and is right with the inner tensors exposed."""
        tester, tests, limit = self.tested.tester, self.tested.tests, LIMITS_DB[self.outputs.precision]
        for name in self.judged_outputs:
            normal = self.sample.snr_db.get(name, limit)
            if name not in tests or normal >= limit or tests[name].total.snr_db < max(limit, normal + 10):
                continue
            if any(map(is_selection, tests[name].source_segment.ops)) and normal == -math.inf:
                continue  # It picked another number of elements.
            if normal >= await tester.sensitivity_db(name) - _BEYOND_SENSITIVITY_DB:
                continue  # Other kernels round otherwise, and this output magnifies that.
            finding = Finding(
                kind="vanishes",
                message="The fault vanishes under inspection",
                evidence=f"With its inner tensors exposed the outputs agree, where they had {show_db(normal)}",
                fix="Suspect the runtime's fusions or its delegate: add a [[target]] with other kernels",
            )
            culprit = await first_wrong(tester, tests, tests[name])
            return replace(
                self._listing(culprit, pins),
                evidence=OperatorEvidence(fault="Its normal run differs from the run with its inner tensors exposed"),
                divergence=replace(divergence_at(self.tested, culprit, None), confirmed=False) if culprit else None,
                findings=(finding,),
            )
        return None

    def faithful(self, pins: Collection[str]) -> LayerInspection:
        tests = [test for test in self.tested.tests.values() if test.faithful and test.source_segment.ops]
        measurable = [test for test in tests if test.whole.snr_db > -math.inf] or tests  # Not a mask's lost fill value.
        ranked = sorted(measurable, key=lambda test: test.whole.snr_db)[:_LISTED_COSTS]
        covered = bool(tests) and (not self.outputs.precision.quantized or self._coverage() >= _COVERED_SHARE)
        cost = _cost(ranked, len(tests)) if covered and self.outputs.precision.coarseness else None
        return replace(
            self._listing(None, pins),
            evidence=OperatorEvidence(covered=covered, in_part=bool(tests) and not covered),
            cost=cost,
        )

    def _coverage(self) -> float:
        heavy = [op for op in self.tested.tester.alignment.source.graph.ops if op.family not in LIGHT]
        close = (test for test in self.tested.tests.values() if not test.is_rough)
        tested = {op.name for test in close for op in test.source_segment.heavy}
        return len(tested) / len(heavy) if heavy else 1.0

    def _listing(self, culprit: OperatorTest | None, pins: Collection[str]) -> LayerInspection:
        layers, notes = list_layers(self.tested, culprit, pins)
        matches = {name: test.match for name, test in self.tested.tests.items()}
        return LayerInspection(layers=layers, notes=notes, matches=matches)


def _place(op: Op) -> str:
    return (op.origin and op.origin.module) or op.name


def _how_wrong(fault: Fault) -> str:
    test = fault.test
    if test.faithful:
        return f"its quantization range leaves {show_db(test.whole.snr_db)}"
    if test.own.snr_db == -math.inf and test.own.max_abs == math.inf:
        return "its values are not finite where the source's are"
    if not test.excess.signal_rms:
        return f"it gives values up to {test.own.max_abs:.3g} where the source gives zeros"
    if not test.excess.allowed_rms:
        return f"on its own it is off by up to {test.own.max_abs:.6g}, and its types allow no rounding"
    if test.excess.where:
        return f"{test.excess.where} is off by {test.excess.worst:.2g} times what its rounding explains"
    reached = show_db(test.own.snr_db)
    if test.own.snr_db < test.tolerance.allowed_db:
        return f"on its own it reaches {reached}, where its rounding would leave {show_db(test.tolerance.allowed_db)}"
    allowed = show_db(decibels(test.excess.signal_rms**2, test.excess.allowed_rms**2))
    return f"against a source with the same rounded weights and inputs it reaches {reached}, where {allowed} is due"


def _is_cut_off(test: OperatorTest) -> bool:
    """Whether it loses more to the ends of its range than to its step."""
    if not (grid := test.tolerance.grid):
        return False
    beyond = test.alone.own - test.alone.own.clip(*grid.span)
    return float((beyond**2).mean()) > test.whole.rms**2 / 2


def _cost(ranked: Sequence[OperatorTest], count: int) -> Finding:
    lossy = [test for test in ranked if test.whole.snr_db < _FLOAT_DB] or ranked[:1]
    listed = ", ".join(f"{main_op(test.source_segment.ops).name} ({show_db(test.whole.snr_db)})" for test in lossy)
    evidence = f"Each of {count} layers is within its own rounding when tested alone. These lose most: {listed}"
    fix = "`paritop advise` ranks the operators by what they cost at the outputs, and says which to keep in float"
    if ranked[0].whole.snr_db >= _COSTLY_DB:
        message = f"No operator is wrong: this is the cost of {'many small roundings' if lossy[1:] else 'rounding'}"
        return Finding(kind="accumulates", message=message, evidence=evidence, fix=fix)
    op = main_op(ranked[0].source_segment.ops)
    if _is_cut_off(ranked[0]):
        fix = "These inputs go beyond its calibrated range. If real ones do too, calibrate on more of them"
    elif any(each.numerics.kernel_step and not each.numerics.per_channel for each in ranked[0].converted_segment.ops):
        fix = "Its weights share one scale: quantize them for each channel, or keep it in float"
    message = f"{op.name} ({op.type}) is faithful, and the cost of its rounding is high: it keeps "
    return Finding(kind="cost", message=message + show_db(ranked[0].whole.snr_db), evidence=evidence, fix=fix)
