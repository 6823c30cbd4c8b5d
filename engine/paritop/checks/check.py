"""Running one pair on one target, sample by sample."""

import asyncio
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial

from paritop.checks import usual_kernels
from paritop.checks.error_results import own_bug, result_from_error
from paritop.checks.fp16_range.remark import with_fp16_range
from paritop.checks.mapping_searches import mapping_searches
from paritop.checks.probed_pair import RunningPair
from paritop.checks.references import ModelReference, RecordedReference, reference_for
from paritop.checks.repeated_runs import RepeatedRuns
from paritop.checks.resources import CheckResources
from paritop.checks.run_log import RunLog
from paritop.checks.runtime_errors import after_the_source, naming_model
from paritop.checks.sampling import RunConverted, SampledOutputs, Sampler
from paritop.checks.source_inputs import SourceInputs
from paritop.checks.spec import CheckOptions, CheckSpec, SampleObserver
from paritop.checks.tokenizer_check import compare_tokenizers
from paritop.checks.without_data import as_probes, without_data
from paritop.config import schema
from paritop.core.concurrency import meanwhile
from paritop.core.counterparts import SampleOutputs
from paritop.core.model import Model, Precision, Precisions
from paritop.core.signature import Signature
from paritop.core.tensors import Tensors
from paritop.errors import (
    LoadRefusedError,
    MismatchError,
    ModelError,
    ParitopError,
    RefusedError,
    RunnerHungError,
    RunnerLostError,
)
from paritop.events import Pending, Stage
from paritop.inputs.probe import Probe
from paritop.inputs.recipes import PIXELS, InputRecipe, Redraw
from paritop.inputs.samples import RunSource, Sample
from paritop.mapping.other_orders import reordering
from paritop.mapping.search import MappingSearch, SourceRefusedError
from paritop.mapping.signatures import SignatureMapping
from paritop.mapping.tensor_mapping import TensorMapping
from paritop.probes.probing import Probing
from paritop.results import Cell, Reason, Result, Verdict
from paritop.targets.accelerators import is_accelerator
from paritop.targets.stepped import open_model
from paritop.targets.target import Session
from paritop.verdict.decision import decide, samples_are_settled, so_far
from paritop.verdict.evidence import OutputEvidence

_SHARED_NOISE = "Both models draw noise. They ran with the same noise in place of their random operators."


class Check:
    """Runs one pair on one target and produces its result."""

    def __init__(
        self,
        cell: Cell,
        check_spec: CheckSpec,
        resources: CheckResources,
        leader: "Check | None",
        report: Callable[[Pending], None],
        observer: SampleObserver | None = None,
    ) -> None:
        """The `leader` is the host's check of the same pair, whose way of matching the tensors is adopted.

        An `observer` is shown the run of each sample.
        """
        self.check_spec = check_spec
        self.mapping: tuple[SignatureMapping, list[TensorMapping]] | None = None
        self.mapped = asyncio.Event()
        """Set once `mapping` is final, or never will be."""
        self.sampled = asyncio.Event()
        """Set once its samples have run, or never will."""
        self.precisions = Precisions()
        self.lost: RunnerLostError | None = None
        """Why it could not finish, if a worker or a device is to blame."""
        self.crashed_on_guess: RunnerLostError | None = None
        """A guess at the order of the axes may crash a runtime. That is no error, but it may also be chance."""
        self._cell, self._options, self._resources = cell, check_spec.options, resources
        self._leader, self._report, self._observer = leader, report, observer
        self.reference = reference_for(check_spec, resources)
        self.cache = resources.cache
        self._recorded = isinstance(self.reference, RecordedReference)
        self._without_data: Check | None = None
        """The same pair on generated inputs, which its probes start from."""
        self._is_beside_data = False
        """It is that check of another."""
        self._log = RunLog()
        self._redraw: Redraw | None = None
        self.outputs = self._unable(ModelError("it has not run yet"))

    @property
    def mappings(self) -> list[TensorMapping]:
        """With the inputs that its result comes from."""
        return [mapping.redrawn(self.outputs.redraw) for mapping in self.mapping[1]] if self.mapping else []

    def mapping_of(self, probe: Probe) -> TensorMapping:
        mappings = (self._without_data or self).mappings
        return next(each for each in mappings if each.source.name == probe.signature)

    def release_waiters(self) -> None:
        self.mapped.set()
        self.sampled.set()

    async def run(self) -> Result:
        """The result by the outputs alone. Every outcome is a result: nothing is raised but cancellation."""
        started, check_spec = time.monotonic(), self.check_spec
        async with meanwhile(compare_tokenizers(check_spec, self._resources)) as tokenizer:
            outputs = await self._outputs()
            evidence = replace(outputs.evidence, tokenizer=await tokenizer)
        base = replace(
            evidence.base,
            seconds=time.monotonic() - started,
            source_hash=check_spec.source.digest if isinstance(check_spec.source, Model) else "",
            converted_hash=check_spec.converted.digest,
            converted_bytes=check_spec.converted.size,
        )
        self.outputs = replace(outputs, evidence=replace(evidence, base=base))
        return decide(self.outputs.evidence)

    async def _outputs(self) -> SampledOutputs:
        check_spec = self.check_spec
        with_probes = self._options.probes and not (self._recorded or self._observer)
        generated = without_data(self._options) if with_probes else None
        outputs = await self._attempt(with_probes and not generated)
        if outputs.source_refuses:
            outputs = await self._refusal_of_any_input() or outputs
        if generated and outputs.builder and not _has_failed(outputs):
            outputs = await self._with_generated(generated, outputs)
        if self.lost and not _has_failed(outputs):
            outputs = self._unable(self.lost)  # What did not run might have changed the verdict.
        evidence = outputs.evidence
        if not self._observer:
            evidence = await usual_kernels.with_usual_run(check_spec, outputs, partial(self._again, outputs.redraw))
            evidence = replace(evidence, base=await with_fp16_range(check_spec, self.mappings, outputs))
        return replace(outputs, evidence=evidence)

    async def _refusal_of_any_input(self) -> SampledOutputs | None:
        """If the source refuses generated inputs too, neither the user's nor their preprocessing are to blame."""
        if not (options := without_data(self._options)):
            return None
        spec = replace(self.check_spec, options=replace(options, samples=1))
        outputs = await Check(self._cell, spec, self._resources, None, lambda _: None)._attempt(with_probes=False)
        return outputs if outputs.source_refuses else None

    async def _again(self, redraw: Redraw, check_spec: CheckSpec) -> SampledOutputs:
        """The same samples against the same reference, on other kernels."""
        again = Check(self._cell, check_spec, self._resources, self, self._report)
        again._redraw, again.reference = redraw, self.reference
        self.mapped.set()
        outputs = await again._attempt(with_probes=False)
        self.lost = self.lost or again.lost
        return outputs

    async def measure_again(self, redraw: Redraw) -> SampledOutputs:
        """The outputs on other generated inputs. What the probes have shown stays."""
        spec = replace(self.check_spec, options=replace(self._options, probes=False))
        again = Check(self._cell, spec, self._resources, self, lambda _: None)
        again._redraw = redraw
        self.mapped.set()
        await again.run()
        if again.lost:
            raise again.lost
        return replace(again.outputs, evidence=replace(again.outputs.evidence, probes=self.outputs.evidence.probes))

    async def _attempt(self, with_probes: bool) -> SampledOutputs:
        check_spec = self.check_spec
        try:
            async with open_model(
                check_spec.target, check_spec.converted, self._options.timeout, self._stage
            ) as session:
                self._stage(Stage.LOADING)
                outputs = await self._compare(session)
                outputs = await self._probe(session, outputs) if with_probes else outputs
            return await self._with_calibration(outputs)
        except ParitopError as known:
            self.lost = known.bare() if isinstance(known, RunnerLostError) else None
            return self._unable(known)
        except MemoryError:
            return self._unable(ModelError(f"{check_spec.converted.name}: its tensors do not fit in memory"))
        except Exception as bug:
            return self._unable(own_bug(bug))

    async def _probe(self, session: Session, outputs: SampledOutputs) -> SampledOutputs:
        # Beside data, a generated sample that breaks the user's tolerance may yet be cleared.
        if not outputs.builder or not self.mapping or (_has_failed(outputs) and not self._is_beside_data):
            return outputs
        self._report_probing(outputs)
        probing = Probing(
            self._running(session), [mapping.redrawn(outputs.redraw) for mapping in self.mapping[1]], outputs.builder
        )
        probes = await probing.run(self._resources.failing_probes.get(self._cell))
        return replace(outputs, evidence=replace(outputs.evidence, probes=probes))

    def _running(self, session: Session) -> RunningPair:
        return RunningPair(self.check_spec, self.reference, session, self._resources.cache, self.precisions)

    def _report_probing(self, outputs: SampledOutputs) -> None:
        self.mapped.set()
        device = self.check_spec.target.device
        self._report(Pending(self._cell, Stage.PROBING, partial=so_far(outputs.evidence), device=device))

    async def _with_generated(self, options: CheckOptions, on_data: SampledOutputs) -> SampledOutputs:
        self._report_probing(on_data)
        check = Check(self._cell, replace(self.check_spec, options=options), self._resources, None, lambda _: None)
        check._is_beside_data = True
        check.outputs = await check._attempt(with_probes=True)
        self._without_data, self.lost = check, self.lost or check.lost
        probes = as_probes(check.outputs, options.rule.sequence)
        return replace(on_data, evidence=replace(on_data.evidence, probes=probes))

    async def _with_calibration(self, outputs: SampledOutputs) -> SampledOutputs:
        if not outputs.builder or not self.mapping or self._recorded or self._is_beside_data:
            return outputs
        is_competent = bool(outputs.evidence.task and outputs.evidence.task.source_is_competent)
        for mapping in self.mapping[1]:
            cache, ask = self._resources.cache, self._resources.processors.for_threads()
            source = SourceInputs(self.check_spec, self.reference, cache, mapping.source, ask)
            if found := await source.miscalibration(mapping, is_competent):
                return replace(outputs, evidence=replace(outputs.evidence, miscalibration=found))
        return outputs

    def _unable(self, problem: ParitopError) -> SampledOutputs:
        return SampledOutputs(
            OutputEvidence(base=self.error_result(problem)), source_refuses=isinstance(problem, SourceRefusedError)
        )

    def error_result(self, problem: ParitopError) -> Result:
        return result_from_error(self._cell, self.check_spec.target.device, self._options.seed, problem)

    def _stage(self, stage: Stage, percent: int | None = None) -> None:
        self._report(Pending(self._cell, stage, device=self.check_spec.target.device, percent=percent))

    async def _compare(self, session: Session) -> SampledOutputs:
        async def load() -> None:
            with naming_model(self.check_spec.converted, LoadRefusedError):
                await session.load()

        async def run_converted(signature: Signature, sample: Sample, resume: bool = False) -> Tensors:
            await loading
            # Very large values are there to test the file. Float16 need not hold them, whatever the file is.
            is_too_large = sample.stress and self.precisions.target is Precision.FP16
            if is_too_large and (outputs := await self._running(session).run_on_plain_kernels(signature, sample)):
                return outputs
            with naming_model(self.check_spec.converted, advice=lambda: after_the_source(sample.name)):
                step = sample.step
                outputs = await (session.step(step) if step else session.run(signature, sample.converted, resume))
                await self._log.add(session, self._shapes(signature, sample))
            return outputs

        async with meanwhile(load()) as loading:  # The source loads too, and runs its first sample.
            interfaces = await self.reference.interfaces()
            converted = self.check_spec.converted.info.precision
            self.precisions = Precisions(self.reference.precision, converted, session.precision)
            if self._leader:
                await self._leader.mapped.wait()
                self.mapping, self._leader = self._leader.mapping, None
            if is_accelerator(self.check_spec.target):
                await loading  # It may be loaded anew.
            if self.mapping:
                return await self._judge(session, run_converted, *self.mapping, [])
            outcomes: list[tuple[SampledOutputs, tuple[SignatureMapping, list[TensorMapping]] | None]] = []
            for signatures in interfaces:
                try:
                    outputs = await self._map_and_judge(session, run_converted, signatures, len(interfaces) == 1)
                except RefusedError as refusal:
                    outputs = self._unable(refusal)
                if outputs.verdict is Verdict.PASS:
                    return outputs
                outcomes.append((outputs, self.mapping))
            outputs, self.mapping = min(outcomes, key=lambda outcome: outcome[0].verdict is Verdict.ERROR)
            return outputs

    def _shapes(self, signature: Signature, sample: Sample) -> Hashable:
        """What a run warms up. Each step of a decoder is longer than the last, for its users too."""
        decodes = self.check_spec.layouts or any(each.user_inputs.decoder for each in self.mappings)
        return () if decodes else (signature.name, *(each.shape for each in sample.converted.values()))

    async def _map_and_judge(
        self, session: Session, run_converted: RunConverted, signatures: Sequence[Signature], is_final: bool
    ) -> SampledOutputs:
        match, searches = await mapping_searches(
            self.check_spec, self.reference, self._resources, signatures, run_converted, self._stress()
        )
        try:
            built = [await search.build() for search in searches]
        except MismatchError as mismatch:
            return await self._with_reordering(self._unable(mismatch), searches[0], None)
        self.mapping = match, [mapping for mapping, _ in built]
        if is_final:
            self.mapped.set()
        outputs = await self._judge(session, run_converted, *self.mapping, [runs for _, runs in built])
        if outputs.verdict is Verdict.FAIL and not outputs.evidence.unrepeatable:
            return await self._with_reordering(outputs, searches[0], (built[0][0], built[0][1][0]))
        return outputs

    def _stress(self) -> Precision | None:
        """Only the default rule knows how to weigh a sample of very large values."""
        plain = all(rule == schema.DefaultTolerance() for rule in self._options.tolerances(self.precisions.coarsest))
        return self.precisions.coarsest if plain and not (self._options.rule.sequence or self._observer) else None

    async def _with_reordering(
        self, outputs: SampledOutputs, search: MappingSearch, known: tuple[TensorMapping, SampleOutputs] | None
    ) -> SampledOutputs:
        """A guess may crash a runtime, so the search goes on, and the loss is noted."""

        async def noting_loss(run: RunSource, signature: Signature, sample: Sample) -> Tensors:
            try:
                return await run(signature, sample)
            except RunnerHungError as loss:
                self.lost = loss.bare()
                raise
            except RunnerLostError as loss:
                self.crashed_on_guess = loss.bare()
                raise

        run_source, run_converted = (partial(noting_loss, run) for run in (search.run_source, search.run_converted))
        search = replace(search, run_source=run_source, run_converted=run_converted)
        found = await reordering(
            outputs.evidence, search, known, self.precisions.coarsest, self.reference.channels_last
        )
        return replace(outputs, evidence=found)

    async def _judge(
        self,
        session: Session,
        run: RunConverted,
        match: SignatureMapping,
        mappings: list[TensorMapping],
        done: list[list[SampleOutputs]],
    ) -> SampledOutputs:
        """The samples, and the runs around them that show whether the target repeats itself and how fast it is."""
        repeats = None
        if is_accelerator(self.check_spec.target) and not (self._redraw or self._is_beside_data or self._observer):
            repeats = await RepeatedRuns.start(self._running(session), run, mappings)
            done = repeats.first_outputs
        outputs = await self._sample(session, run, match, mappings, done)
        unrepeatable = await repeats.difference(outputs) if repeats else None
        if self._log.has_only_warmed_up and not (self._is_beside_data or self._observer):
            await run(mappings[0].converted, await mappings[0].sample(0))
        base = self._log.with_latency(outputs.evidence.base)
        return replace(outputs, evidence=replace(outputs.evidence, base=base, unrepeatable=unrepeatable))

    async def _sample(
        self,
        session: Session,
        run: RunConverted,
        match: SignatureMapping,
        mappings: list[TensorMapping],
        done: list[list[SampleOutputs]],
    ) -> SampledOutputs:
        def report(count: int, total: int, evidence: OutputEvidence) -> None:
            self._report(
                Pending(self._cell, Stage.RUNNING, count, total, so_far(evidence), self.check_spec.target.device)
            )

        sampler = Sampler(
            options=self._options,
            reference=self.reference,
            precisions=self.precisions,
            run_converted=run,
            blank=partial(self._blank, session),
            report=report,
            observer=self._observer,
        )
        if redraw := self._redraw:
            return replace(await sampler.run(match, [each.redrawn(redraw) for each in mappings], []), redraw=redraw)
        outputs = await sampler.run(match, mappings, done)
        # On one runtime, the optimiser may also have spoilt both sides alike.
        if isinstance(self.reference, ModelReference) and (
            outputs.verdict is Verdict.FAIL or session.runtime == self.reference.runtime
        ):
            worst = outputs.samples[0]
            if await self.reference.distrust_optimiser(worst.mapping, await worst.sample()):
                outputs = await sampler.run(match, mappings, [])
        # A model made for pixel values may hardly respond to small ones.
        as_pixels = [mapping.redrawn(_as_pixels) for mapping in mappings]
        if decide(outputs.evidence).reason is Reason.NO_SIGNAL and as_pixels != mappings:
            retry = await sampler.run(match, as_pixels, [])
            if retry.verdict is Verdict.PASS:
                return replace(retry, redraw=_as_pixels)
        return outputs

    def _blank(self, session: Session, samples: int) -> Result:
        blank = replace(
            self.error_result(ModelError("")),
            runtime=session.runtime,
            runtime_version=session.version,
            samples=samples,
            notes=(*session.notes, *self.reference.notes, *[_SHARED_NOISE] * self.check_spec.converted.shares_noise),
        )
        return self._log.with_latency(self._log.with_acceleration(blank))


def _has_failed(outputs: SampledOutputs) -> bool:
    return outputs.verdict is Verdict.FAIL and samples_are_settled(outputs.evidence)


def _as_pixels(recipe: InputRecipe) -> InputRecipe:
    return PIXELS if recipe.guessed else recipe
