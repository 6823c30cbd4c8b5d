"""After the ordinary samples: running a pair's probes, within bounds, and gathering what they show."""

import asyncio
import math
import time
from collections.abc import Sequence
from dataclasses import replace

from paritop.checks.probing.branches import BranchCoverage
from paritop.checks.probing.probe_runs import ProbeOutcome, ProbeRunner
from paritop.checks.runtime_errors import naming_model
from paritop.core.model import Model
from paritop.errors import RefusedError, RunnerLostError, UnavailableError
from paritop.inputs.recipes import InputRole
from paritop.probes.floats import steering_probes
from paritop.probes.planning import plan_probes
from paritop.probes.probe import Fill, Probe, ProbeKind
from paritop.probes.sizes import probe_of_shapes
from paritop.verdict.evidence import ProbeDifference, ProbeEvidence, ProbeSign

_MAX_PROBES = 96
_LEAST_SECONDS = 20.0
"""Probes may take this long, or twice as long as the ordinary samples if that is more."""
_STEPS = 8
_CLIMBS = 6
_MOVES = ((2.0, 0.0), (0.5, 0.0), (1.0, 1.0), (1.0, -1.0))
"""Factors for an input, and shifts in proportion to its size."""


class Probing:
    """Runs probes until one shows a fault for certain, or all have run, or the time is up."""

    def __init__(self, runners: Sequence[ProbeRunner], sampled_seconds: float) -> None:
        self._runners = runners
        self._deadline = time.monotonic() + max(_LEAST_SECONDS, 2 * sampled_seconds)
        self._differences: list[ProbeDifference] = []
        self._climbed: list[ProbeDifference] = []
        self._refused_here: list[Probe] = []
        self._notes: list[str] = []
        self._untested: list[str] = []
        self._compared: set[Probe] = set()

    @property
    def _is_over(self) -> bool:
        return time.monotonic() > self._deadline or any(each.is_certain for each in self._differences)

    async def run(self, failed_before: Probe | None) -> ProbeEvidence:
        for runner in self._runners:
            await self._of_signature(runner, failed_before)
        source = self._runners[0].check_spec.source
        if isinstance(source, Model) and source.info.stateful:
            await self._steps()
        elif self._runners[0].check_spec.converted.info.stateful:
            self._notes.append("It keeps state and its source does not, so reset it before each inference.")
        if refused := self._refused_here:
            more = f" and {len(refused) - 1} more" if len(refused) > 1 else ""
            self._untested.append(f"{refused[0].description}{more}, which this target's delegate or runner refuses")
        return ProbeEvidence(
            compared=frozenset(self._compared),
            differences=(*sorted(self._differences, key=_rank), *self._climbed),
            notes=tuple(self._notes),
            untested=tuple(self._untested),
        )

    async def _of_signature(self, runner: ProbeRunner, failed_before: Probe | None) -> None:
        mapping, coverage = runner.mapping, BranchCoverage(runner.mapping.source, runner.reference.run)
        signatures, size = (mapping.source, mapping.converted), runner.check_spec.converted.size
        first = [probe_of_shapes(mapping.refused, mapping.feeds)] if mapping.refused else []
        first = [replace(probe, signature=mapping.source.name) for probe in first]
        again = failed_before if failed_before and failed_before.kind is not ProbeKind.STEPS else None
        if again and again.signature == mapping.source.name and again.fits(mapping.feeds):
            first.append(again)
        planned = plan_probes(mapping.feeds, signatures, runner.precisions.coarsest, size)
        turns = list(dict.fromkeys([*((probe,) for probe in first), *planned]))
        for index in range(runner.samples.count) if mapping.source.branches else ():
            await coverage.goes_a_new_way(await mapping.sample(index))
        for done, choices in enumerate(turns):
            if self._is_over or done == _MAX_PROBES:
                self._untested.append(f"{len(turns) - done} probes past the limit, from {choices[0].description} on")
                break
            for probe in choices:
                is_new = await coverage.goes_a_new_way(await mapping.probe_sample(probe))
                outcome = await self._run(runner, replace(probe, reaches_new_code=True) if is_new else probe)
                if outcome.taken or outcome.untested:
                    break
        for probe in steering_probes(mapping.feeds):
            if coverage.is_complete or self._is_over:
                break
            if await coverage.goes_a_new_way(await mapping.probe_sample(probe)):
                await self._run(runner, replace(probe, signature=mapping.source.name, reaches_new_code=True))
        self._untested += coverage.untested()
        await self._climb(runner)

    async def _run(self, runner: ProbeRunner, probe: Probe) -> ProbeOutcome:
        try:
            outcome = await runner.run(probe)
        except UnavailableError:
            outcome = ProbeOutcome(taken=True, refused_here=True)
        except RunnerLostError as loss:
            raise type(loss)(f"on {probe.description}, {loss.message}", loss.detail) from None
        if outcome.taken:
            self._compared.add(probe)
        if outcome.refused_here:
            self._refused_here.append(probe)
        if outcome.difference:
            self._differences.append(outcome.difference)
        if outcome.untested:
            self._untested.append(outcome.untested)
        return outcome

    async def _climb(self, runner: ProbeRunner) -> None:
        """Scale and shift the inputs of the worst small difference for as long as that makes it larger."""
        mapping = runner.mapping
        names = [plan.name for plan in mapping.feeds if plan.is_free and plan.recipe.role is InputRole.UNKNOWN_RANGE]
        own = [each for each in self._differences if each.probe.signature == mapping.source.name]
        own = [each for each in own if each.is_gross or not each.probe.reaches_new_code]
        if not names or not own or runner.precisions.coarsest.quantized or any(each.is_gross for each in own):
            return
        start = best = min(own, key=lambda each: each.agreement_db)
        for _ in range(_CLIMBS):
            before = best
            for factor, shift in _MOVES if not self._is_over else ():
                found = (await runner.run(_moved(before.probe, start.probe, names, factor, shift))).difference
                if found and found.sign is ProbeSign.VALUES and found.agreement_db < best.agreement_db - 1:
                    best = found
            if best is before or best.is_gross:
                break
        if best is not start:
            self._climbed.append(best)

    async def _steps(self) -> None:
        """Only a later step shows how the state is updated. Its operators cannot be tested, so the outputs decide."""
        first, started = self._runners[0], False
        if first.check_spec.options.rule.sequence:
            return
        try:
            async with first.reference.sequence([each.mapping.source for each in self._runners]) as run_source:
                for step in range(min(_STEPS, first.mapping.user_inputs.count or _STEPS)):
                    for runner in self._runners:
                        words = f"step {step + 1} with the state carried over"
                        probe = Probe(words, ProbeKind.STEPS, signature=runner.mapping.source.name, draw=step)
                        sample = await runner.mapping.probe_sample(probe)
                        expected = await run_source(runner.mapping.source, sample)
                        with naming_model(first.check_spec.converted):
                            actual = await first.session.run(runner.mapping.converted, sample.converted, started)
                        started = True
                        self._compared.add(probe)
                        found = (await asyncio.to_thread(runner.judge, probe, sample, (expected, actual))).difference
                        if found and found.is_gross:
                            calibrated = first.precisions.coarsest.calibrated  # Its range may cut the state off.
                            self._differences.append(replace(found, is_gross=not calibrated))
                            return
        except (RefusedError, UnavailableError):
            self._untested.append("its state from one step to the next, which could not be carried over")


def _rank(found: ProbeDifference) -> tuple[bool, float]:
    """Of those that are gross, the plainest comes first, which is the first that ran."""
    return not found.is_certain, -math.inf if found.is_gross else found.agreement_db


def _moved(probe: Probe, start: Probe, names: Sequence[str], factor: float, shift: float) -> Probe:
    fills = {fill.name: fill for fill in probe.fills}
    for name in names:
        fill = fills.get(name, Fill(name))
        size = max(fill.scale * max(map(abs, fill.values or (1,))), abs(fill.shift)) or 1
        fills[name] = replace(fill, scale=fill.scale * factor, shift=fill.shift * factor + shift * size)
    words = f"an input that a search reached from {start.description}"
    return replace(probe, description=words, kind=ProbeKind.STEERED, fills=tuple(fills.values()))
