"""Asking the four questions of a stepped pair: its constants, its graph, its kernels, and their cost."""

import asyncio
import itertools
import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from paritop.checks.check import Check
from paritop.checks.result_builder import RankedSample
from paritop.core.tensors import Array
from paritop.core.watching import Change, Modules
from paritop.decoders.random_steps import MOST_SCORED
from paritop.decoders.script import LOGITS, Script
from paritop.errors import ModelError, RunnerLostError
from paritop.inputs.probe import Probe, ProbeKind
from paritop.layers import trial_inputs
from paritop.layers.inspection import LayerInspection
from paritop.layers.need import wants_samples
from paritop.layers.stepped import placing, reports
from paritop.layers.stepped.causes import possible_causes
from paritop.layers.stepped.conversion import FloatCopy, SteppedConversion
from paritop.layers.stepped.placing import Counterpart
from paritop.layers.stepped.source import SteppedSource
from paritop.layers.stepped.watched import WatchedDecoder
from paritop.layers.trial_inputs import TrialInput
from paritop.metrics.shown import show_db
from paritop.metrics.tensor_error import TensorError
from paritop.results import Finding
from paritop.targets.inspected_model import ReportStep
from paritop.verdict import limits
from paritop.verdict.decision import decide_on_samples, samples_are_settled
from paritop.verdict.evidence import FAITHFUL, FaultPlace, OperatorEvidence, ProbeDifference, ProbeSign, Standing

_SAMPLES = 2
"""How many samples are examined. Each has many steps, and the probes add the cases that no text has."""
_FEW_TOKENS = 8


@dataclass(frozen=True)
class _Run:
    """The conversion or its float copy on one script."""

    script: Script
    expected: Array
    actual: Array
    by_position: Array
    """The signal-to-noise ratio of the logits at each position, in dB."""

    @property
    def lowest_db(self) -> float:
        return float(self.by_position.min(initial=math.inf))


@dataclass
class SteppedExamination:
    check: Check
    source: SteppedSource
    modules: Modules
    conversion: SteppedConversion
    copy: FloatCopy
    run_real: Callable[[Script], Awaitable[Array]]
    """Runs the conversion on the check's own target, and returns its logits."""
    report: ReportStep
    _listed: LayerInspection = field(default_factory=LayerInspection, init=False)
    _traced_db: float = field(default=math.inf, init=False)
    """The float copy's lowest agreement on a script where all inner tensors were compared and none was off."""
    _doubt: str = field(default="", init=False)

    async def run(self) -> LayerInspection:
        found = await self._run()
        return replace(found, notes=(*found.notes, *self.copy.notes))

    async def _run(self) -> LayerInspection:
        check, outputs = self.check, self.check.outputs.evidence
        is_accepted = samples_are_settled(outputs) and decide_on_samples(outputs).passed
        if self.copy.wrong and not is_accepted:
            return reports.of_constant(self.copy.wrong[0], self.modules, self._file_name(self.copy.wrong[0].file))
        if not (decoder := self.copy.decoder):
            return LayerInspection()
        samples = trial_inputs.samples_of(check, "")[:_SAMPLES] if wants_samples(check) else []
        differences = {each.probe: each for each in reversed(outputs.probes.differences)}
        probes = trial_inputs.probes_of(check, "", every=bool(outputs.precision.coarseness) and not is_accepted)
        if check.check_spec.options.pins is not None and self.source.has_modules:
            first = Script.from_tensors((await samples[0].sample()).source)
            self._listed = self._listing(await self.counterparts(decoder, up_to(first, 0, decoder)), None)
        trials = [*(() if is_accepted else samples), *probes]
        for count, trial in enumerate(trials):
            self.report("running the float copy", count / len(trials))
            if (ran := await self._on(trial, decoder)) and (fault := await self._graph_fault(ran, decoder)):
                return _shown_by(fault, trial, differences.get(trial.probe) if trial.probe else None, ran)
        if self.copy.wrong_settings and not is_accepted:
            return reports.of_setting(self.copy.wrong_settings[0])
        if doubt := self._doubt or self.copy.doubt:
            return replace(self._listed, evidence=OperatorEvidence(standing=Standing.UNEXPLAINED, detail=doubt))
        return await self._on_kernels([] if is_accepted else samples[:1], probes, differences)

    async def _on_kernels(
        self, samples: Sequence[TrialInput], probes: Sequence[TrialInput], differences: dict[Probe, ProbeDifference]
    ) -> LayerInspection:
        """Test the target's kernels on these samples, and on the probes whose difference may be more than rounding."""
        rounds, evidence = self.check.outputs.evidence.precision.coarseness, FAITHFUL
        odd = [
            (each, difference)
            for each in probes
            if each.probe and (difference := differences.get(each.probe))
            if difference.is_gross or not (rounds or each.probe.kind is ProbeKind.SAMPLE)
        ]
        for trial, shown in [*((each, None) for each in samples), *odd]:
            self.report("testing kernels", 0)
            script = Script.from_tensors((await trial.sample()).source)
            if self._is_usual(trial) and script.length > _FEW_TOKENS + 2:
                script = replace(_cut(script, _FEW_TOKENS + 2), ends=(_FEW_TOKENS, _FEW_TOKENS + 1, _FEW_TOKENS + 2))
            real = await self.run_real(script)
            if not rounds and await self._is_float32_noise(script, real):
                continue
            found = await self.conversion.kernels(script, real)
            if found.has_fault:
                return trial.showing(replace(found, evidence=replace(found.evidence, probe=shown)))
            if not found.evidence.file_is_faithful:
                return replace(self._listed, evidence=found.evidence, notes=found.notes)
            evidence = found.evidence if evidence.standing is Standing.FAITHFUL else evidence
        cleared = frozenset(each.probe for each in probes if each.probe)
        cost = reports.COST if rounds and samples else None
        return replace(self._listed, evidence=replace(evidence, cleared_probes=cleared), cost=cost)

    async def _is_float32_noise(self, script: Script, real: Array) -> bool:
        """Whether the logits differ by no more than float32's rounding moves the source's own.

        No fixed limit would do: far into a context, the last bit of one of RoPE's angles moves them a lot.
        """
        if not self.source.has_modules:
            return False
        async with self.source.changed(Change()) as source:
            expected = await source(script)
        if real.shape != expected.shape:
            return False
        ran = _Run(script, expected, real, await asyncio.to_thread(_by_position, expected, real))
        return bool((ran.by_position >= await self._allowed(ran)).all())

    def _is_usual(self, trial: TrialInput) -> bool:
        """Whether the file is rounded and still like its source, so that a few tokens will do to test its kernels."""
        figures = trial.origin.snr_db.values() if isinstance(trial.origin, RankedSample) else ()
        return bool(self.check.outputs.evidence.precision.coarseness) and min(figures, default=0) > 0

    async def _on(self, trial: TrialInput, decoder: WatchedDecoder) -> _Run | None:
        sample = await trial.sample()
        script, expected = (
            Script.from_tensors(sample.source),
            await self.check.reference.run(trial.mapping.source, sample),
        )
        try:
            expected = {LOGITS: await self.copy.reference(script)} if self.copy.reference else expected
            actual = await decoder(script)
        except RunnerLostError:
            raise
        except ModelError as problem:
            if not trial.probe:
                raise
            self._doubt = f"its float copy does not run on {trial.probe.description}: {problem.message}"
            return None
        if actual.shape != expected[LOGITS].shape:
            self._doubt = "its logits have another shape than the source's"
            return None
        return _Run(script, expected[LOGITS], actual, await asyncio.to_thread(_by_position, expected[LOGITS], actual))

    async def _graph_fault(self, ran: _Run, decoder: WatchedDecoder) -> LayerInspection | None:
        if ran.lowest_db >= limits.EXACT_DB:
            return None
        allowed = await self._allowed(ran)
        differs = ran.by_position < allowed
        if not self.source.has_modules:
            if (
                not differs.any()
                and ran.lowest_db < limits.LIMITS_DB[self.source.model.info.precision]
                and not self.copy.alternative
            ):
                self._doubt = (
                    f"with the rounding taken out its logits reach {show_db(ran.lowest_db)}, which nothing explains"
                )
            return (
                reports.of_logits(TensorError.between(ran.expected, ran.actual), float(allowed.min()))
                if differs.any()
                else None
            )
        if not differs.any() and ran.lowest_db >= self._traced_db - limits.WORSE_DB:
            return None
        self.report("comparing modules", 0)
        at = int(differs.argmax() if differs.any() else (ran.by_position - allowed).argmin())
        position = ran.script.first_scored + at
        whole = up_to(ran.script, position, decoder)
        # Rounding grows with the position, so a faint fault stands out most on few tokens.
        short = _cut(whole, min(whole.length, max(position + 1, whole.first_scored + _FEW_TOKENS)))
        for script in (short, whole)[: 1 + (short.length < whole.length)]:
            runs = await self.counterparts(decoder, script)
            if culprit := placing.find_culprit(runs, bool(differs.any())):
                break
        if not culprit and not differs.any():
            self._traced_db = ran.lowest_db
            self._listed = self._listed if self._listed.layers else self._listing(runs, None)
            return None
        if not culprit:
            found = reports.of_logits(TensorError.between(ran.expected[:, at], ran.actual[:, at]), float(allowed[at]))
            return replace(found, layers=self._listing(runs, None).layers)
        finding = await self._cause(culprit.module, ran, decoder, allowed)
        other = culprit.first.other
        found = reports.of_module(culprit, self.modules, self._file_name(other.file) if other else "", script)
        if finding and found.evidence.fault and (in_runtime := self.copy.of_runtime(finding)):
            fault, finding = replace(found.evidence.fault, place=FaultPlace.KERNEL), in_runtime
            found = replace(found, evidence=replace(found.evidence, fault=fault))
        listed = self._listing(runs, culprit.first)
        return replace(found, layers=listed.layers, matches=listed.matches, findings=(finding,) if finding else ())

    @property
    def _jitter(self) -> Change:
        return Change(jitter={"": limits.JITTER, **self.copy.roundoff})

    async def _allowed(self, ran: _Run) -> Array:
        """How low rounding may bring the logits at each position, in dB."""
        noise = np.full(len(ran.by_position), limits.SAME_TENSOR_DB + limits.BEYOND_CHANCE_DB)
        if self.source.has_modules:
            async with self.source.changed(self._jitter) as source:
                noise = _by_position(ran.expected, await source(ran.script))
        noise = _lowest_nearby(noise)
        if self.copy.alternative:
            moved = _by_position(ran.actual, await self.copy.alternative(ran.script))
            noise = np.array([*map(placing.with_uncertainty, noise, _lowest_nearby(moved))])
        return np.array([*map(placing.allowed_db, noise)])

    async def counterparts(self, decoder: WatchedDecoder, script: Script) -> list[list[Counterpart]]:
        """Match the source's inner tensors with the float copy's, at the script's last step."""
        watched = []
        for change in (Change(), self._jitter):
            async with self.source.changed(change) as source:
                watched.append(await source.watch(script))
        other = await self.copy.alternative.watch(script) if self.copy.alternative else []
        return await asyncio.to_thread(
            placing.find_counterparts, watched[0], watched[1], await decoder.watch(script), other
        )

    async def _cause(self, module: str, ran: _Run, decoder: WatchedDecoder, allowed: Array) -> Finding | None:
        """The first cause that accounts for all the difference, up to a few steps after the first that shows it."""
        self.report("looking for the cause", 0)
        first = ran.script.first_scored + int((ran.by_position < allowed).argmax())
        end = next((each for each in ran.script.ends if each > first + 2), ran.script.length)
        script, count = _cut(ran.script, end), end - ran.script.first_scored
        before = float(ran.by_position[:count].min())

        async def mended(
            finding: Finding, known: Array, run: Callable[[], Awaitable[Array]], how: str
        ) -> Finding | None:
            try:
                after = _by_position(known[:, :count], await run())
            except RunnerLostError:
                raise
            except ModelError:
                return None
            if (after < allowed[:count]).any() or after.min() < before + limits.WORSE_DB:
                return None
            evidence = f"{how}, the logits agree to {show_db(float(after.min()))}, where they had {show_db(before)}"
            return replace(finding, evidence=evidence)

        async def changed(change: Change) -> Array:
            async with self.source.changed(change) as source:
                return await source(script)

        for mend in self.copy.mends(module):
            if found := await mended(mend.finding, ran.expected, partial(mend.decoder, script), "With that mended"):
                return found
        others = possible_causes(self.modules, module, self.copy.stated, self.source.folder)
        for cause in itertools.chain(self.copy.wrong_settings, others):
            finding = Finding(kind=cause.kind, message=cause.message, evidence="")
            if found := await mended(finding, ran.actual, partial(changed, cause.change), "With the source changed so"):
                return found
        return next((each.finding for each in self.copy.suspects if each.parameter.startswith(f"{module}.")), None)

    def _listing(self, runs: Sequence[Sequence[Counterpart]], culprit: Counterpart | None) -> LayerInspection:
        return reports.listing(
            [each for run in runs for each in run], culprit, self.check.check_spec.options.pins or ()
        )

    def _file_name(self, file: int) -> str:
        parts = self.check.check_spec.converted.parts
        return parts[file].name.rpartition("/")[2] if parts[1:] else ""


def up_to(script: Script, position: int, decoder: WatchedDecoder) -> Script:
    """The script cut after the step that takes `position`, and split so that both models take that step alike."""
    layout = decoder.layout
    start = max((each for each in script.ends if each <= position), default=0)
    end, part = next(each for each in script.ends if each > position), layout.later if start else layout.first
    if not (part.scores_every_token and part.takes_many_tokens):
        script, end = _cut(script, position + 1), position + 1
        script = script if part.takes_many_tokens else replace(script, ends=tuple(range(1, end + 1)))
        return replace(script, first_scored=position)
    script = replace(_cut(script, end), first_scored=max(start, end - 4 * MOST_SCORED))
    return script if layout.has_cache else replace(script, ends=(end,))


def _cut(script: Script, end: int) -> Script:
    ends = (*(each for each in script.ends if each < end), end)
    return replace(script, tokens=script.tokens[:, :end], given_positions=script.positions[:, :end], ends=ends)


def _by_position(expected: Array, actual: Array) -> Array:
    return np.array([placing.error_of(expected[:, at], actual[:, at]).snr_db for at in range(expected.shape[1])])


def _lowest_nearby(figures: Array) -> Array:
    """The minimum over nearby positions, since one random draw may leave a position almost unchanged by chance."""
    return np.array([figures[max(at - _FEW_TOKENS, 0) : at + _FEW_TOKENS].min() for at in range(len(figures))])


def _shown_by(fault: LayerInspection, trial: TrialInput, known: ProbeDifference | None, ran: _Run) -> LayerInspection:
    if isinstance(trial.origin, RankedSample):
        return trial.showing(fault)
    problem = f"with its rounding taken out, {LOGITS} agrees with the source to {show_db(ran.lowest_db)}"
    own = ProbeDifference(
        probe=trial.origin, sign=ProbeSign.VALUES, problem=problem, output=LOGITS, agreement_db=ran.lowest_db
    )
    return replace(fault, evidence=replace(fault.evidence, probe=known or own))
