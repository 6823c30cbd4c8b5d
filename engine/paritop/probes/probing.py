"""After the ordinary samples: running all of a pair's probes, and gathering what they show."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from paritop.errors import RefusedError, RunnerLostError, UnavailableError
from paritop.inputs.probe import Fill, Probe, ProbeKind, probe_of_shapes
from paritop.inputs.recipes import InputRole
from paritop.mapping.tensor_mapping import TensorMapping
from paritop.probes.branches import BranchCoverage
from paritop.probes.floats import steering_probes
from paritop.probes.pair import OrdinarySamples, ProbedPair
from paritop.probes.planning import plan_probes
from paritop.probes.probe_runs import ProbeOutcome, ProbeRunner
from paritop.probes.reach import Reach
from paritop.verdict.evidence import ProbeDifference, ProbeEvidence, ProbeSign, Untested

_STEPS = 8
_CLIMBS = 6
_MOVES = ((2.0, 0.0), (0.5, 0.0), (1.0, 1.0), (1.0, -1.0))
"""The steps of the search for a larger difference: a factor for an input, and a shift relative to its size."""


class Probing:
    """Runs probes until one shows a fault for certain, or all have run."""

    def __init__(self, pair: ProbedPair, mappings: Sequence[TensorMapping], samples: OrdinarySamples) -> None:
        self._pair, self._runners = pair, [ProbeRunner(mapping, pair, samples) for mapping in mappings]
        self._differences: list[ProbeDifference] = []
        self._climbed: list[ProbeDifference] = []
        self._refused_here: list[Probe] = []
        self._beyond_fp16: list[Probe] = []
        self._notes: list[str] = []
        self._gaps: list[Untested] = []
        self._compared: set[Probe] = set()

    @property
    def _has_certain_fault(self) -> bool:
        return any(each.is_certain for each in self._differences)

    async def run(self, failed_before: Probe | None) -> ProbeEvidence:
        for runner in self._runners:
            await self._of_signature(runner, failed_before)
        if self._pair.source_keeps_state:
            await self._steps()
        elif self._pair.converted.info.stateful:
            self._notes.append("It keeps state and its source does not, so reset it before each inference.")
        for probe in self._beyond_fp16[:1]:
            self._notes.append(f"On {probe.description} it is right in float32 and not here: fp16's range ends there.")
        if refused := self._refused_here:
            more = f" and {len(refused) - 1} more" if len(refused) > 1 else ""
            self._gaps.append(
                Untested(f"{refused[0].description}{more}, which this target's delegate or runner refuses")
            )
        return ProbeEvidence(
            compared=frozenset(self._compared),
            differences=(*sorted(self._differences, key=lambda each: each.rank), *self._climbed),
            notes=tuple(self._notes),
            gaps=tuple(dict.fromkeys(self._gaps)),
        )

    async def _of_signature(self, runner: ProbeRunner, failed_before: Probe | None) -> None:
        mapping, name = runner.mapping, runner.mapping.source.name
        source, converted = (
            BranchCoverage(mapping.source, self._pair.run_source),
            BranchCoverage(mapping.converted, self._pair.run_on_plain_kernels),
        )
        surplus = len(mapping.converted.branches) - len(mapping.source.branches)
        followed = [source, converted] if surplus > 0 else [source]

        async def goes_a_new_way(probe: Probe) -> bool:
            unfinished = [each for each in followed if not each.is_complete]
            return any([await each.goes_a_new_way(await mapping.probe_sample(probe)) for each in unfinished])

        first = [replace(probe_of_shapes(mapping.refused, mapping.feeds), signature=name)] if mapping.refused else []
        if failed_before and failed_before.signature == name and mapping.takes(failed_before):
            first.append(failed_before)
        outputs = await self._pair.run_source(mapping.source, await mapping.sample(0)) or {}
        sizes = self._pair.converted.size, sum(each.nbytes for each in outputs.values()), self._pair.source_weights
        plan = plan_probes(mapping, self._pair.precisions.coarsest, Reach((mapping.source, mapping.converted), *sizes))
        for index in range(runner.samples.count):
            await goes_a_new_way(Probe("", ProbeKind.SAMPLE, draw=index))
        for choices in dict.fromkeys([*((probe,) for probe in first), *plan.turns]):
            for probe in choices if not self._has_certain_fault else ():
                # Very large values drown what a branch does, so they do not count as covering it.
                is_new = probe.kind is not ProbeKind.EXTREME and await goes_a_new_way(probe)
                if (await self._run(runner, replace(probe, reaches_new_code=True) if is_new else probe)).taken:
                    break
        is_blind = any(each.is_blind for each in followed)
        extremes = (each for turn in plan.turns for each in turn if each.kind is ProbeKind.EXTREME)
        for probe in (*steering_probes(mapping.feeds), *extremes):
            if self._has_certain_fault or (all(each.is_complete for each in followed) and not is_blind):
                break
            if (is_new := await goes_a_new_way(probe)) or (is_blind and probe.kind is not ProbeKind.EXTREME):
                await self._run(runner, replace(probe, signature=name, reaches_new_code=is_new))
        fixed = [each.input_mapping.specs for each in mapping.feeds if each.is_fixed]
        self._gaps += [*plan.gaps, *source.gaps(surplus >= 0, {specs[0].name for specs in fixed})]
        if surplus > 0:
            self._gaps += converted.gaps(False, {specs[-1].name for specs in fixed})
        self._gaps += (
            Untested(f"{each.label}, which only the source reads", "Give it --data on which that input matters")
            for each in mapping.feeds
            if not each.is_fixed and each.input_mapping.source.moves_outputs and not each.reaches_converted_outputs
        )
        await self._climb(runner)

    async def _run(self, runner: ProbeRunner, probe: Probe) -> ProbeOutcome:
        try:
            outcome = await runner.run(probe)
        except UnavailableError:
            outcome = ProbeOutcome(taken=True, refused_here=True)
        except RunnerLostError as loss:
            raise type(loss)(f"on {probe.description}, {loss.message}", loss.detail) from None
        if probe.parts and outcome != ProbeOutcome(taken=True):  # Run each part alone, to find the input to blame.
            alone = [await self._run(runner, replace(each, signature=probe.signature)) for each in probe.parts]
            if not outcome.difference or any(each.difference for each in alone):
                return outcome
        if outcome.taken:
            self._compared.add(probe)
        if outcome.refused_here:
            self._refused_here.append(probe)
        if outcome.leaves_fp16:
            self._beyond_fp16.append(probe)
        if outcome.difference:
            self._differences.append(outcome.difference)
        return outcome

    async def _climb(self, runner: ProbeRunner) -> None:
        """Search for a larger difference, by scaling and shifting the inputs of the worst small one while it grows."""
        mapping = runner.mapping
        names = [plan.name for plan in mapping.feeds if plan.is_free and plan.recipe.role is InputRole.UNKNOWN_RANGE]
        own = [each for each in self._differences if each.probe.signature == mapping.source.name]
        own = [each for each in own if each.is_gross or not each.probe.reaches_new_code]
        if not names or not own or self._pair.precisions.coarsest.quantized or any(each.is_gross for each in own):
            return
        start = best = min(own, key=lambda each: each.agreement_db)
        for _ in range(_CLIMBS):
            before = best
            for factor, shift in _MOVES:
                found = (await runner.run(_moved(before.probe, start.probe, names, factor, shift))).difference
                if found and found.sign is ProbeSign.VALUES and found.agreement_db < best.agreement_db - 1:
                    best = found
            if best is before or best.is_gross:
                break
        if best is not start:
            self._climbed.append(best)

    async def _steps(self) -> None:
        """Run both models for several steps with the state carried over, which tests how the state is updated.

        Operators cannot be tested on later steps, so the outputs decide.
        """
        pair, started = self._pair, False
        if pair.samples_carry_state:
            return
        words = "its state from one step to the next, which could not be carried over"
        try:
            async with pair.source_in_steps([each.mapping.source for each in self._runners]) as run_source:
                for step in range(min(_STEPS, self._runners[0].mapping.user_inputs.count or _STEPS)):
                    for runner in self._runners:
                        name = f"step {step + 1} with the state carried over"
                        probe = Probe(name, ProbeKind.STEPS, signature=runner.mapping.source.name, draw=step)
                        sample = await runner.mapping.probe_sample(probe)
                        expected = await run_source(runner.mapping.source, sample)
                        actual = await pair.run_converted(runner.mapping.converted, sample, started)
                        started = True
                        self._compared.add(probe)
                        found = (await asyncio.to_thread(runner.judge, probe, sample, (expected, actual))).difference
                        if found and found.is_gross:
                            calibrated = pair.precisions.coarsest.calibrated  # A calibrated range may clip the state.
                            self._differences.append(replace(found, is_gross=not calibrated, needs_explaining=True))
                            return
        except UnavailableError:
            self._gaps.append(Untested(words))
        except RefusedError:
            self._gaps.append(Untested(words, "Give it real steps, with `sequence = true` in paritop.toml"))


def _moved(probe: Probe, start: Probe, names: Sequence[str], factor: float, shift: float) -> Probe:
    fills = {fill.name: fill for fill in probe.fills}
    for name in names:
        fill = fills.get(name, Fill(name))
        size = max(fill.scale * max(map(abs, fill.values or (1,))), abs(fill.shift)) or 1
        fills[name] = replace(fill, scale=fill.scale * factor, shift=fill.shift * factor + shift * size)
    words = f"an input found by searching from {start.description}"
    return replace(probe, description=words, kind=ProbeKind.STEERED, fills=tuple(fills.values()), parts=())
