"""Running one probe on both models, and saying what it shows."""

import asyncio
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from paritop.checks.cache import SampleCache
from paritop.checks.matching.tensor_mapping import TensorMapping
from paritop.checks.references import Reference
from paritop.checks.result_builder import ResultBuilder
from paritop.checks.runtime_errors import naming_model
from paritop.checks.spec import CheckSpec
from paritop.core.layouts import SAME
from paritop.core.model import Precision, Precisions
from paritop.core.runtime_options import RuntimeOptions
from paritop.core.tensors import Tensors
from paritop.errors import RefusedError
from paritop.inputs.masks import AttentionMask
from paritop.inputs.samples import Sample
from paritop.mapping.outputs import OutputMapping, SampleOutputs
from paritop.metrics.decibels import show_db
from paritop.metrics.tensor_error import agreement_db
from paritop.probes.probe import Probe, ProbeKind, padding_of
from paritop.targets.host import HostTarget
from paritop.targets.target import Session, ignore_stage
from paritop.verdict.evidence import ProbeDifference, ProbeSign
from paritop.verdict.limits import (
    COARSE_INPUT_ROUNDOFF,
    INPUT_ROUNDOFF,
    LIMITS_DB,
    SAME_TENSOR_DB,
    WORSE_DB,
    stress_slack,
)
from paritop.verdict.probe_rule import OutputOnProbe, UsualError, compare_on_probe, is_sound

_MAY_LEAVE_FP16 = (ProbeKind.EXTREME, ProbeKind.STEERED, ProbeKind.EXACT)
_UNDER_A_WINDOW = "which it refuses, perhaps as too short for a pooling"


@dataclass(frozen=True)
class ProbeOutcome:
    taken: bool
    """Whether the source gave a sound answer. If not, the probe does not count."""
    difference: ProbeDifference | None = None
    untested: str = ""
    refused_here: bool = False
    """The file takes it, and this target's delegate or runner does not."""


@dataclass(frozen=True)
class ProbeRunner:
    """Runs the probes of one signature."""

    mapping: TensorMapping
    check_spec: CheckSpec
    reference: Reference
    session: Session
    cache: SampleCache
    samples: ResultBuilder
    precisions: Precisions

    @cached_property
    def usual(self) -> Mapping[str, UsualError]:
        return self.samples.usual_errors(self.mapping)

    async def run(self, probe: Probe) -> ProbeOutcome:
        sample = await self.mapping.probe_sample(probe)
        expected = await self._source(sample)
        if expected is None or not any(is_sound(expected[name], usual) for name, usual in self.usual.items()):
            return ProbeOutcome(taken=False)
        if probe.shapes and not any(values.size for values in expected.values()):
            return ProbeOutcome(taken=False)
        try:
            with naming_model(self.check_spec.converted):
                actual = await self.session.run(self.mapping.converted, sample.converted)
        except RefusedError as refusal:
            if probe.kind is ProbeKind.SMALL and self.mapping.source.has_pooling:
                is_picture = any(len(shape) >= 4 for _, shape in probe.shapes)
                return ProbeOutcome(
                    taken=False, untested="" if is_picture else f"{probe.description}, {_UNDER_A_WINDOW}"
                )
            if (plain := await self._on_plain_kernels(sample)) is None:
                return self._refused(probe, refusal)
            return replace(self.judge(probe, sample, (expected, plain)), refused_here=True)
        if ignored := await self._ignored_input(probe, expected):
            return ProbeOutcome(True, ignored)
        outcome = await asyncio.to_thread(self.judge, probe, sample, (expected, actual))
        if (found := outcome.difference) and found.is_gross and found.sign is ProbeSign.VALUES:
            sensitivity = await self._sensitivity_db(sample, expected, found.output)
            outcome = ProbeOutcome(True, replace(found, is_gross=found.agreement_db < sensitivity - WORSE_DB))
        return outcome

    def judge(self, probe: Probe, sample: Sample, run: SampleOutputs) -> ProbeOutcome:
        """By the output that does worst, of those that do worse than on the ordinary samples."""
        padding, usual, found = padding_of(self.mapping.feeds, sample), self.usual, []
        is_undefined = probe.kind is ProbeKind.EMPTY and self.mapping.source.has_attention
        for output in self.mapping.output_mappings:
            name, expected = output.source.name, run[0][output.source.name]
            if not output.converted or not is_sound(expected, usual[name]):
                continue
            has_positions = expected.ndim > 2 or self.mapping.source.has_attention  # Or else they may be classes.
            shown = compare_on_probe(output, run, usual[name], padding if has_positions else AttentionMask())
            needed = LIMITS_DB[Precision.FP32] if probe.reaches_new_code else usual[name].suspect_below_db
            if is_undefined and shown.agreement_db > -math.inf and np.unique(expected).size > 1:
                continue
            if shown.agreement_db < needed and not self.samples.meets_own_tolerance(self.mapping, output, run):
                found.append((shown, output))
        worst = min(found, key=lambda each: (not each[0].not_finite, each[0].agreement_db), default=None)
        return ProbeOutcome(True, self._difference(probe, *worst) if worst else None)

    @property
    def _computes_in_fp16(self) -> bool:
        return Precision.FP16 in (self.precisions.converted, self.precisions.target)

    def _difference(self, probe: Probe, shown: OutputOnProbe, output: OutputMapping) -> ProbeDifference:
        sign, problem = ProbeSign.VALUES, f"it agrees with the source to {show_db(shown.agreement_db)}"
        if shown.not_finite:
            sign, problem = ProbeSign.NOT_FINITE, f"{shown.not_finite} values are NaN or infinite on one side only"
        elif shown.misfit:
            sign, problem = ProbeSign.SHAPE, shown.misfit
        precision = self.precisions.coarsest
        usual_db = self.usual[output.source.name].suspect_below_db
        slack = WORSE_DB if probe.kind is ProbeKind.STEPS else stress_slack(precision)
        is_gross = sign is not ProbeSign.VALUES or shown.agreement_db < min(LIMITS_DB[precision] - slack, usual_db)
        may_overflow = shown.not_finite and self._computes_in_fp16 and probe.kind in _MAY_LEAVE_FP16
        return ProbeDifference(
            probe=probe,
            sign=sign,
            output=output.source.name,
            problem=f"{output.source.alias or output.source.name}: {problem}",
            agreement_db=shown.agreement_db,
            is_gross=is_gross and not may_overflow,
        )

    def _refused(self, probe: Probe, refusal: RefusedError) -> ProbeOutcome:
        problem = "the source runs and the conversion does not"
        if probe.shapes:
            problem = "the conversion declares dynamic axes, but refuses a size that the source takes"
        found = ProbeDifference(probe=probe, sign=ProbeSign.REFUSED, problem=problem, detail=refusal.detail)
        return ProbeOutcome(True, found)

    async def _on_plain_kernels(self, sample: Sample) -> Tensors | None:
        """A refusal is the file's own only if the host's plainest kernels refuse too."""
        spec = self.check_spec
        if not (
            host := next((each for each in (spec.target, spec.options.reference) if isinstance(each, HostTarget)), None)
        ):
            return None
        plain = HostTarget(host.workers, options=RuntimeOptions(xnnpack=False, optimise=False))
        with suppress(RefusedError), naming_model(spec.converted):
            async with plain.open(spec.converted, spec.options.timeout, ignore_stage) as session:
                return await session.run(self.mapping.converted, sample.converted)
        return None

    async def _source(self, sample: Sample) -> Tensors | None:
        owner, signature = self.check_spec.source, self.mapping.source
        if self.cache.was_refused(owner, signature.name, sample.source):
            return None
        try:
            return await self.reference.run(signature, sample)
        except RefusedError:
            self.cache.note_refusal(owner, signature.name, sample.source)
            return None

    async def _ignored_input(self, probe: Probe, expected: Tensors) -> ProbeDifference | None:
        """If the probe changes only inputs that reach no output of the conversion, the source must not move either."""
        changed = [plan for plan in self.mapping.feeds if any(fill.name == plan.name for fill in probe.fills)]
        if probe.shapes or not changed or any(plan.reaches_converted_outputs for plan in changed):
            return None
        before = await self._source(await self.mapping.probe_sample(Probe("", draw=probe.draw))) or expected
        for output in self.mapping.output_mappings:
            if agreement_db(before[name := output.source.name], expected[name]) < SAME_TENSOR_DB:
                problem = f"{changed[0].label} moves the source's {name}, and the conversion never reads it"
                return ProbeDifference(probe=probe, sign=ProbeSign.IGNORED, output=name, problem=problem)
        return None

    async def _sensitivity_db(self, sample: Sample, expected: Tensors, name: str) -> float:
        """How well the source agrees with itself when its float inputs, zeros too, move by as much as rounding."""
        nudge, random = INPUT_ROUNDOFF.get(self.precisions.coarsest, COARSE_INPUT_ROUNDOFF), np.random.default_rng(0)
        moved = {
            key: (values + nudge * (np.abs(values) + (values == 0)) * random.standard_normal(values.shape))
            for key, values in sample.source.items()
            if values.dtype.kind == "f"
        }
        given = sample.source | {key: np.asarray(each, sample.source[key].dtype) for key, each in moved.items()}
        if not moved or (after := await self._source(replace(sample, source=given))) is None:
            return math.inf
        output = next(each for each in self.mapping.output_mappings if each.source.name == name)
        with_itself = OutputMapping(output.source, output.source, SAME, output.by)
        return compare_on_probe(with_itself, (expected, after), self.usual[name], AttentionMask()).agreement_db
