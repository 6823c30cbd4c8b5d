"""Running one pair on one target, sample by sample."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from statistics import median

from paritop.checks import user_inputs, usual_kernels
from paritop.checks.declarations import declare
from paritop.checks.error_results import own_bug, result_from_error
from paritop.checks.matching.layout_search import reordering
from paritop.checks.matching.tensor_mapping import RESIZED_SAMPLE, MappingSearch, TensorMapping
from paritop.checks.on_data.decoding import DecoderStream
from paritop.checks.probing.probe_runs import ProbeRunner
from paritop.checks.probing.probing import Probing
from paritop.checks.references import ModelReference, RecordedReference, RunSource, reference_for
from paritop.checks.resources import CheckResources
from paritop.checks.runtime_errors import naming_model
from paritop.checks.sampling import RunConverted, SampledOutputs, Sampler
from paritop.checks.spec import DEFAULT_SAMPLES, CheckSpec, SampleObserver
from paritop.config import schema
from paritop.core.concurrency import meanwhile
from paritop.core.layouts import ChannelMove, move_between
from paritop.core.model import Model, Precision, Precisions, Signature
from paritop.core.tensors import Tensors
from paritop.errors import LoadRefusedError, MismatchError, ModelError, ParitopError, RefusedError, RunnerLostError
from paritop.events import Pending, Stage
from paritop.formats.registry import FORMATS
from paritop.inputs.recipes import PIXELS, InputRecipe, Redraw
from paritop.inputs.samples import InputOptions, Sample
from paritop.mapping.outputs import SampleOutputs
from paritop.mapping.signatures import SignatureMapping, map_signatures
from paritop.probes.probe import Probe
from paritop.results import Cell, Reason, Result, Verdict
from paritop.targets.target import Session
from paritop.verdict.decision import decide, samples_are_settled, so_far
from paritop.verdict.evidence import OutputEvidence, ProbeEvidence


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
        self._cell, self._options, self._resources = cell, check_spec.options, resources
        self._leader, self._report, self._observer = leader, report, observer
        self.reference = reference_for(check_spec, resources)
        self._recorded = isinstance(self.reference, RecordedReference)
        self._without_data: Check | None = None
        """The same pair on generated inputs, which its probes start from."""
        self._latencies: list[float] = []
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
        with_probes = self._options.probes and not (self._recorded or self._observer)
        outputs = await self._attempt(with_probes and not self._options.data)
        if with_probes and self._options.data and outputs.builder and not _has_failed(outputs):
            outputs = await self._probe_without_data(outputs)
        evidence = outputs.evidence
        if not self._observer:
            evidence = await usual_kernels.with_usual_run(check_spec, outputs, partial(self._again, outputs.redraw))
        base = replace(
            evidence.base,
            seconds=time.monotonic() - started,
            source_hash=check_spec.source.digest if isinstance(check_spec.source, Model) else "",
            converted_hash=check_spec.converted.digest,
            converted_bytes=check_spec.converted.size,
        )
        self.outputs = replace(outputs, evidence=replace(evidence, base=base))
        return decide(self.outputs.evidence)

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
        self.lost = self.lost or again.lost
        return replace(again.outputs, evidence=replace(again.outputs.evidence, probes=self.outputs.evidence.probes))

    async def _attempt(self, with_probes: bool) -> SampledOutputs:
        check_spec = self.check_spec
        try:
            async with check_spec.target.open(check_spec.converted, self._options.timeout, self._stage) as session:
                self._stage(Stage.LOADING)
                started = time.monotonic()
                outputs = await self._compare(session)
                return await self._probe(session, outputs, time.monotonic() - started) if with_probes else outputs
        except ParitopError as known:
            self.lost = known.bare() if isinstance(known, RunnerLostError) else None
            return self._unable(known)
        except MemoryError:
            return self._unable(ModelError(f"{check_spec.converted.name}: its tensors do not fit in memory"))
        except Exception as bug:
            return self._unable(own_bug(bug))

    async def _probe(self, session: Session, outputs: SampledOutputs, sampled_seconds: float) -> SampledOutputs:
        if not outputs.builder or not self.mapping or _has_failed(outputs):
            return outputs
        self.mapped.set()
        self._report(
            Pending(self._cell, Stage.PROBING, partial=so_far(outputs.evidence), device=self.check_spec.target.device)
        )
        shared = self.check_spec, self.reference, session, self._resources.cache, outputs.builder, self.precisions
        runners = [ProbeRunner(mapping.redrawn(outputs.redraw), *shared) for mapping in self.mapping[1]]
        probes = await Probing(runners, sampled_seconds).run(self._resources.failing_probes.get(self._cell))
        return replace(outputs, evidence=replace(outputs.evidence, probes=probes))

    async def _probe_without_data(self, outputs: SampledOutputs) -> SampledOutputs:
        """Data shows what rounding costs, and may still lack the input that shows a fault."""
        if any(isinstance(each.user_inputs.stream, DecoderStream) for each in self.mappings):
            return outputs
        self.mapped.set()
        device, options = self.check_spec.target.device, replace(self._options, data=None, samples=None)
        self._report(Pending(self._cell, Stage.PROBING, partial=so_far(outputs.evidence), device=device))
        check = Check(self._cell, replace(self.check_spec, options=options), self._resources, None, lambda _: None)
        check.outputs = await check._attempt(with_probes=True)
        probes, self._without_data, self.lost = check.outputs.evidence.probes, check, self.lost or check.lost
        if not check.outputs.builder or _has_failed(check.outputs):
            found = decide(check.outputs.evidence)
            probes = ProbeEvidence(untested=(f"its probes, since on generated inputs {found.message}",))
        return replace(outputs, evidence=replace(outputs.evidence, probes=probes))

    def _unable(self, problem: ParitopError) -> SampledOutputs:
        return SampledOutputs(OutputEvidence(base=self.error_result(problem)))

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
            with naming_model(self.check_spec.converted, advice=lambda: sample.advice):
                outputs = await session.run(signature, sample.converted, resume)
            if session.latency_ms is not None:
                self._latencies.append(session.latency_ms)
            return outputs

        async with meanwhile(load()) as loading:  # The source loads too, and runs its first sample.
            interfaces = await self.reference.interfaces()
            converted = self.check_spec.converted.info.precision
            self.precisions = Precisions(self.reference.precision, converted, session.precision)
            if self._leader:
                await self._leader.mapped.wait()
                self.mapping, self._leader = self._leader.mapping, None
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

    async def _map_and_judge(
        self, session: Session, run_converted: RunConverted, signatures: Sequence[Signature], is_final: bool
    ) -> SampledOutputs:
        converted = self.check_spec.converted
        move = move_between(self.reference.channels_last, FORMATS[converted.format].channels_last)
        model = self.check_spec.source if isinstance(self.check_spec.source, Model) else None
        move = ChannelMove.NEVER if model and model.format == converted.format else move
        match = map_signatures(signatures, converted.info.signatures, move)
        yielded = await user_inputs.generated(self._options, self._resources.functions)
        searches = []
        for source, in_converted in match.pairs:
            declared = declare(
                self._options, source, in_converted, move, [other for other in signatures if other is not source]
            )
            searches.append(
                MappingSearch(
                    declared=declared,
                    converted=in_converted,
                    wanted=InputOptions(stress=self._stress(), untouched=self._recorded, converted_name=converted.name),
                    chosen_outputs=self._options.rule.outputs,
                    resize=not self._options.rule.sequence
                    and (self._options.samples or DEFAULT_SAMPLES) > RESIZED_SAMPLE,
                    knows_source_layout=model is not None,
                    seed=self._options.seed,
                    cache=self._resources.cache,
                    load_user_inputs=partial(
                        user_inputs.load_user_inputs,
                        declared=declared,
                        check_spec=self.check_spec,
                        reference=self.reference,
                        yielded=yielded,
                    ),
                    example=await self.reference.example(),
                    run_source=self.reference.run,
                    run_converted=run_converted,
                )
            )
        try:
            built = [await search.build() for search in searches]
        except MismatchError as mismatch:
            return await self._with_reordering(self._unable(mismatch), searches[0], None)
        self.mapping = match, [mapping for mapping, _ in built]
        if is_final:
            self.mapped.set()
        outputs = await self._judge(session, run_converted, *self.mapping, [runs for _, runs in built])
        if outputs.verdict is Verdict.FAIL:
            return await self._with_reordering(outputs, searches[0], (built[0][0], built[0][1][0]))
        return outputs

    def _stress(self) -> Precision | None:
        """Only the default rule knows how to weigh a sample of very large values."""
        plain = all(rule == schema.DefaultTolerance() for rule in self._options.tolerances(self.precisions.coarsest))
        return self.precisions.coarsest if plain and not (self._options.rule.sequence or self._observer) else None

    async def _with_reordering(
        self, outputs: SampledOutputs, search: MappingSearch, known: tuple[TensorMapping, SampleOutputs] | None
    ) -> SampledOutputs:
        """A guess may crash a runtime, so the search goes on. The loss may also be chance, so it is noted."""

        async def noting_loss(run: RunSource, signature: Signature, sample: Sample) -> Tensors:
            try:
                return await run(signature, sample)
            except RunnerLostError as loss:
                self.lost = loss.bare()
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
            if await self.reference.distrust_optimiser(worst.mapping.source, await worst.sample()):
                outputs = await sampler.run(match, mappings, [])
        # A model made for pixel values may hardly respond to small ones.
        as_pixels = [mapping.redrawn(_as_pixels) for mapping in mappings]
        if decide(outputs.evidence).reason is Reason.NO_SIGNAL and as_pixels != mappings:
            retry = await sampler.run(match, as_pixels, [])
            if retry.verdict is Verdict.PASS:
                return replace(retry, redraw=_as_pixels)
        return outputs

    def _blank(self, session: Session, samples: int) -> Result:
        return replace(
            self.error_result(ModelError("")),
            runtime=session.runtime,
            runtime_version=session.version,
            samples=samples,
            notes=(*session.notes, *self.reference.notes),
            latency_ms=median(self._latencies) if self._latencies else None,
        )


def _has_failed(outputs: SampledOutputs) -> bool:
    return outputs.verdict is Verdict.FAIL and samples_are_settled(outputs.evidence)


def _as_pixels(recipe: InputRecipe) -> InputRecipe:
    return PIXELS if recipe.guessed else recipe
