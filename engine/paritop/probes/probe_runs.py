"""Running one probe on both models, and saying what it shows."""

import asyncio
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from paritop.core.counterparts import OutputMapping, SampleOutputs
from paritop.core.layouts import SAME
from paritop.core.model import Precision
from paritop.core.tensors import Tensors
from paritop.errors import RefusedError
from paritop.inputs.masks import AttentionMask
from paritop.inputs.probe import Probe, ProbeKind
from paritop.inputs.samples import Sample, is_claimed
from paritop.mapping.tensor_mapping import TensorMapping
from paritop.metrics.shown import show_db
from paritop.metrics.tensor_error import agreement_db
from paritop.probes.pair import OrdinarySamples, ProbedPair
from paritop.verdict.evidence import ProbeDifference, ProbeSign
from paritop.verdict.limits import (
    COARSE_INPUT_ROUNDOFF,
    FP32_ROUNDOFF,
    INPUT_ROUNDOFF,
    LIMITS_DB,
    SAME_TENSOR_DB,
    WORSE_DB,
    stress_slack,
)
from paritop.verdict.probe_rule import OutputOnProbe, UsualError, compare_on_probe, is_sound

_MAY_LEAVE_FP16 = (ProbeKind.EXTREME, ProbeKind.STEERED, ProbeKind.EXACT)


@dataclass(frozen=True)
class ProbeOutcome:
    taken: bool
    """Whether the source gave usable outputs. If not, the probe does not count."""
    difference: ProbeDifference | None = None
    refused_here: bool = False
    """The file runs this probe on the host, and this target's delegate or runner refuses it."""
    leaves_fp16: bool = False
    """The file is right on this probe, but the values are too extreme for this target's float16."""


@dataclass(frozen=True)
class ProbeRunner:
    """Runs the probes of one signature."""

    mapping: TensorMapping
    pair: ProbedPair
    samples: OrdinarySamples

    @cached_property
    def usual(self) -> Mapping[str, UsualError]:
        return self.samples.usual_errors(self.mapping)

    async def run(self, probe: Probe) -> ProbeOutcome:
        sample = await self.mapping.probe_sample(probe)
        if probe.step and not is_claimed(self.mapping.feeds, sample):
            return ProbeOutcome(taken=False)
        expected = await self._source(sample)
        if expected is None or not any(is_sound(expected[name], usual) for name, usual in self.usual.items()):
            return ProbeOutcome(taken=False)
        if probe.shapes and not any(values.size for values in expected.values()):
            return ProbeOutcome(taken=False)
        if probe.kind is ProbeKind.LARGE_INTEGERS and not await self._holds_large_integers(probe, sample, expected):
            return ProbeOutcome(taken=False)
        try:
            actual = await self.pair.run_converted(self.mapping.converted, sample)
        except RefusedError as refusal:
            # A refusal is the file's own only if the host's plainest kernels refuse too.
            if (plain := await self.pair.run_on_plain_kernels(self.mapping.converted, sample)) is None:
                return self._refused(probe, refusal)
            return replace(self.judge(probe, sample, (expected, plain)), refused_here=True)
        if ignored := await self._ignored_input(probe, sample, expected):
            return ProbeOutcome(True, ignored)
        outcome = await asyncio.to_thread(self.judge, probe, sample, (expected, actual))
        if outcome.difference and (excused := await self._beyond_fp16(probe, sample, expected, outcome.difference)):
            outcome = excused
        found = outcome.difference
        if not found or found.sign is not ProbeSign.VALUES or not (found.is_gross or found.needs_explaining):
            return outcome
        if found.agreement_db >= await self._sensitivity_db(sample, expected, found.output) - WORSE_DB:
            return ProbeOutcome(True, replace(found, is_gross=False, needs_explaining=False))
        return outcome

    async def _beyond_fp16(
        self, probe: Probe, sample: Sample, expected: Tensors, found: ProbeDifference
    ) -> ProbeOutcome | None:
        """Judge an extreme probe on the host's CPU instead, if the target computes in float16.

        Such a target need not hold extreme values, but the file must.
        """
        if self.pair.precisions.target is not Precision.FP16 or not self._is_extreme(probe, sample):
            return None
        if (plain := await self.pair.run_on_plain_kernels(self.mapping.converted, sample)) is None:
            return None
        outcome = await asyncio.to_thread(self.judge, probe, sample, (expected, plain))
        is_targets_limit = not outcome.difference and (found.is_gross or found.sign is ProbeSign.NOT_FINITE)
        return replace(outcome, leaves_fp16=is_targets_limit)

    def _is_extreme(self, probe: Probe, sample: Sample) -> bool:
        """Whether the probe is extreme by design, or was steered beyond the range of the ordinary samples."""
        floats = (each for each in self.mapping.feeds if each.is_free and sample.source[each.name].dtype.kind == "f")
        return probe.kind is ProbeKind.EXTREME or (
            probe.kind in _MAY_LEAVE_FP16
            and any(
                np.abs(sample.source[plan.name]).max(initial=0)
                > max(max(-each.low, each.high) for each in plan.recipe.distributions if not each.stress)
                for plan in floats
            )
        )

    def judge(self, probe: Probe, sample: Sample, run: SampleOutputs) -> ProbeOutcome:
        """The outcome of a probe, by the worst of the outputs that do worse than on the ordinary samples."""
        padding, usual, found = AttentionMask.of(self.mapping.feeds, sample.source), self.usual, []
        is_undefined = probe.kind is ProbeKind.EMPTY and self.mapping.source.has_attention
        for output in self.mapping.output_mappings:
            name, expected = output.source.name, run[0][output.source.name]
            if not output.converted or not is_sound(expected, usual[name]):
                continue
            shown = compare_on_probe(output, run, usual[name], padding)
            needed = LIMITS_DB[Precision.FP32] if probe.reaches_new_code else usual[name].suspect_below_db
            is_set = expected.size > 1 and np.unique(expected).size == 1
            if is_undefined and shown.agreement_db > -math.inf and not is_set:
                continue
            if shown.agreement_db < needed and not self.samples.meets_own_tolerance(self.mapping, output, run):
                found.append((shown, output))
        worst = min(found, key=lambda each: (not each[0].not_finite, each[0].agreement_db), default=None)
        return ProbeOutcome(True, self._difference(probe, *worst) if worst else None)

    @property
    def _computes_in_fp16(self) -> bool:
        return Precision.FP16 in (self.pair.precisions.converted, self.pair.precisions.target)

    def _difference(self, probe: Probe, shown: OutputOnProbe, output: OutputMapping) -> ProbeDifference:
        sign, problem = ProbeSign.VALUES, f"it agrees with the source to {show_db(shown.agreement_db)}"
        if shown.not_finite:
            sign, problem = ProbeSign.NOT_FINITE, shown.not_finite
        elif shown.misfit:
            sign, problem = ProbeSign.SHAPE, shown.misfit
        precision = self.pair.precisions.coarsest
        limit, usual_db = LIMITS_DB[precision], self.usual[output.source.name].suspect_below_db
        slack = WORSE_DB if probe.kind is ProbeKind.STEPS else stress_slack(precision)
        is_gross = sign is not ProbeSign.VALUES or shown.agreement_db < min(limit - slack, usual_db)
        may_overflow = bool(shown.not_finite) and self._computes_in_fp16 and probe.kind in _MAY_LEAVE_FP16
        # Most probes overflow a calibrated model's inner ranges.
        is_over_limit = shown.agreement_db < min(limit, usual_db) and not precision.calibrated
        return ProbeDifference(
            probe=probe,
            sign=sign,
            output=output.source.name,
            problem=f"{output.source.alias or output.source.name}: {problem}",
            agreement_db=shown.agreement_db,
            is_gross=is_gross and not may_overflow,
            needs_explaining=is_over_limit and not may_overflow,
        )

    def _refused(self, probe: Probe, refusal: RefusedError) -> ProbeOutcome:
        problem = "the source runs and the conversion does not"
        if probe.shapes:
            problem = "the conversion declares dynamic axes, but refuses a size that the source takes"
        found = ProbeDifference(probe=probe, sign=ProbeSign.REFUSED, problem=problem, detail=refusal.detail)
        return ProbeOutcome(True, found)

    async def _source(self, sample: Sample, changed: Tensors | None = None) -> Tensors | None:
        return await self.pair.run_source(self.mapping.source, replace(sample, source=sample.source | (changed or {})))

    def _moved_output(self, before: Tensors, after: Tensors) -> str | None:
        return next((name for name in self.usual if agreement_db(before[name], after[name]) < SAME_TENSOR_DB), None)

    async def _holds_large_integers(self, probe: Probe, sample: Sample, expected: Tensors) -> bool:
        """Whether a conversion must be right on these large integers. It must if the source tells neighbours apart.

        Otherwise they are a quantity that becomes a float, such as a timestep. That is beyond fp16, and may be beyond
        float32 too: a sine of it is then only rounding.
        """
        given = {fill.name: sample.source[fill.name] for fill in probe.fills}
        as_floats = {name: np.asarray(each.astype(np.float32), each.dtype) for name, each in given.items()}
        if (rounded := await self._source(sample, as_floats)) is None or self._moved_output(expected, rounded):
            return True
        if self._computes_in_fp16:
            return False
        less = {name: np.asarray(each * (1 - FP32_ROUNDOFF), each.dtype) for name, each in given.items()}
        return (nudged := await self._source(sample, less)) is not None and not self._moved_output(expected, nudged)

    async def _ignored_input(self, probe: Probe, sample: Sample, expected: Tensors) -> ProbeDifference | None:
        """A difference if the probe changes the source's outputs through an input that the conversion never reads."""
        unread = [plan for plan in self.mapping.feeds if not plan.reaches_converted_outputs and not plan.is_fixed]
        if not unread:
            return None
        plain = Probe("", shapes=probe.shapes, draw=probe.draw, step=probe.step and probe.step.plain())
        usual = (await self.mapping.probe_sample(plain)).source
        for plan in (each for each in unread if not np.array_equal(usual[each.name], sample.source[each.name])):
            before = await self._source(sample, {plan.name: usual[plan.name]})
            if before and (name := self._moved_output(before, expected)):
                problem = f"{plan.label} moves the source's {name}, and the conversion never reads it"
                return ProbeDifference(probe=probe, sign=ProbeSign.IGNORED, output=name, problem=problem)
        return None

    async def _sensitivity_db(self, sample: Sample, expected: Tensors, name: str) -> float:
        """How well the source agrees with itself when its float inputs, zeros too, move by as much as rounding."""
        nudge = INPUT_ROUNDOFF.get(self.pair.precisions.coarsest, COARSE_INPUT_ROUNDOFF)
        random = np.random.default_rng(0)
        moved = {
            key: np.asarray(
                values + nudge * (np.abs(values) + (values == 0)) * random.standard_normal(values.shape), values.dtype
            )
            for key, values in sample.source.items()
            if values.dtype.kind == "f"
        }
        if not moved or (after := await self._source(sample, moved)) is None:
            return math.inf
        output = next(each for each in self.mapping.output_mappings if each.source.name == name)
        with_itself = OutputMapping(output.source, output.source, SAME, output.by)
        return compare_on_probe(with_itself, (expected, after), self.usual[name], AttentionMask()).agreement_db
