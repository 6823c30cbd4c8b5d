"""Comparing a conversion with its reference on one open session: matching their tensors, then running the samples.

Converters rename tensors and reorder their axes, so the matching comes first, and may itself have to run both models.
`check.py` opens the session, and decides what else is run before and after.
"""

import asyncio
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from paritop.checks.error_results import result_from_error
from paritop.checks.mapping_searches import mapping_searches
from paritop.checks.probed_pair import RunningPair
from paritop.checks.references import ModelReference, Reference
from paritop.checks.repeated_runs import RepeatedRuns
from paritop.checks.resources import CheckResources
from paritop.checks.run_log import RunLog
from paritop.checks.runtime_errors import after_the_source, naming_model
from paritop.checks.sampling import RunConverted, SampledOutputs, Sampler
from paritop.checks.spec import CheckSpec, SampleObserver
from paritop.config import schema
from paritop.core.concurrency import meanwhile
from paritop.core.counterparts import SampleOutputs
from paritop.core.model import Precision, Precisions
from paritop.core.signature import Signature
from paritop.core.tensors import Tensors
from paritop.errors import (
    LoadRefusedError,
    MismatchError,
    ModelError,
    ParitopError,
    RefusedError,
    RunnerLostError,
)
from paritop.events import Pending, Stage
from paritop.inputs.recipes import PIXELS, InputRecipe, Redraw
from paritop.inputs.samples import RunSource, Sample
from paritop.mapping.other_orders import reordering
from paritop.mapping.search import MappingSearch, SourceRefusedError
from paritop.mapping.signatures import SignatureMapping
from paritop.mapping.tensor_mapping import TensorMapping
from paritop.results import Cell, Reason, Result, Verdict
from paritop.targets.accelerators import is_accelerator
from paritop.targets.target import Session
from paritop.verdict.decision import decide, so_far
from paritop.verdict.evidence import OutputEvidence

_SHARED_NOISE = "Both models draw noise. They ran with the same noise in place of their random operators."


PairMapping = tuple[SignatureMapping, list[TensorMapping]]
"""Which signature of the conversion is which of the source, and within each of them, which tensor is which."""


@dataclass
class PairSetup:
    """What a comparison has found out about how its two models are run.

    It is filled in while the comparison runs, since checks of the same pair on other targets wait for the mapping.
    """

    mapping: PairMapping | None = None
    mapped: asyncio.Event = field(default_factory=asyncio.Event)
    """Set once `mapping` is final, or never will be."""
    precisions: Precisions = field(default_factory=Precisions)


def nothing_compared(cell: Cell, check_spec: CheckSpec, problem: ParitopError) -> SampledOutputs:
    """The outputs of a check that `problem` kept from comparing any sample."""
    base = result_from_error(cell, check_spec.target.device, check_spec.options.seed, problem)
    return SampledOutputs(OutputEvidence(base=base), source_refuses=isinstance(problem, SourceRefusedError))


@dataclass(frozen=True, kw_only=True)
class SessionComparison:
    """Loads the conversion into `session`, matches its tensors with the reference's, and runs the samples on both."""

    cell: Cell
    check_spec: CheckSpec
    reference: Reference
    resources: CheckResources
    session: Session
    setup: PairSetup
    """Where it writes the mapping and the precisions."""
    leader: PairSetup | None
    """That of another check of the same pair. Its mapping is adopted, so that all targets are fed alike."""
    redraw: Redraw | None
    """Changes how the inputs are generated, when a pair is measured a second time."""
    is_beside_data: bool
    """Its generated samples only add to a check on the user's data, which measures the speed and the repeatability."""
    observer: SampleObserver | None
    report: Callable[[Pending], None]
    note_loss: Callable[[RunnerLostError], None]
    """Is told of a runner that crashed or hung on a guess at the order of the tensors, which raises nothing."""
    _log: RunLog = field(default_factory=RunLog, init=False)

    @property
    def running_pair(self) -> RunningPair:
        """Both models, for running other inputs than the samples."""
        return RunningPair(self.check_spec, self.reference, self.session, self.resources.cache, self.setup.precisions)

    async def run(self) -> SampledOutputs:
        """The measured outputs of all samples.

        A reference may offer several interfaces. They are tried in turn, until one passes.
        """
        session, setup = self.session, self.setup

        async def load() -> None:
            with naming_model(self.check_spec.converted, LoadRefusedError):
                await session.load()

        async def run_converted(signature: Signature, sample: Sample, resume: bool = False) -> Tensors:
            await loading
            # Very large values are there to test the file. Float16 need not hold them, whatever the file is.
            is_too_large = sample.stress and setup.precisions.target is Precision.FP16
            if is_too_large and (outputs := await self.running_pair.run_on_plain_kernels(signature, sample)):
                return outputs
            with naming_model(self.check_spec.converted, advice=lambda: after_the_source(sample.name)):
                step = sample.step
                outputs = await (session.step(step) if step else session.run(signature, sample.converted, resume))
                await self._log.add(session, self._shapes(signature, sample))
            return outputs

        async with meanwhile(load()) as loading:  # The source loads too, and runs its first sample.
            interfaces = await self.reference.interfaces()
            converted = self.check_spec.converted.info.precision
            setup.precisions = Precisions(self.reference.precision, converted, session.precision)
            if self.leader:
                await self.leader.mapped.wait()
                setup.mapping = self.leader.mapping
            if is_accelerator(self.check_spec.target):
                await loading  # It may be loaded anew.
            if setup.mapping:
                return await self._judge(run_converted, *setup.mapping, [])
            outcomes: list[tuple[SampledOutputs, PairMapping | None]] = []
            for signatures in interfaces:
                try:
                    outputs = await self._map_and_judge(run_converted, signatures, len(interfaces) == 1)
                except RefusedError as refusal:
                    outputs = nothing_compared(self.cell, self.check_spec, refusal)
                if outputs.verdict is Verdict.PASS:
                    return outputs
                outcomes.append((outputs, setup.mapping))
            outputs, setup.mapping = min(outcomes, key=lambda outcome: outcome[0].verdict is Verdict.ERROR)
            return outputs

    def _shapes(self, signature: Signature, sample: Sample) -> Hashable:
        """The key under which a run is timed. The first run under each key only warms the runtime up.

        A decoder has one key for all steps, since each step is longer than the last for its users too.
        """
        mappings = self.setup.mapping[1] if self.setup.mapping else []
        decodes = self.check_spec.layouts or any(each.user_inputs.decoder for each in mappings)
        return () if decodes else (signature.name, *(each.shape for each in sample.converted.values()))

    async def _map_and_judge(
        self, run_converted: RunConverted, signatures: Sequence[Signature], is_final: bool
    ) -> SampledOutputs:
        """Match the tensors of one interface and run the samples. `is_final` says that no other will be tried."""
        match, searches = await mapping_searches(
            self.check_spec, self.reference, self.resources, signatures, run_converted, self._stress()
        )
        try:
            built = [await search.build() for search in searches]
        except MismatchError as mismatch:
            unmatched = nothing_compared(self.cell, self.check_spec, mismatch)
            return await self._with_reordering(unmatched, searches[0], None)
        self.setup.mapping = match, [mapping for mapping, _ in built]
        if is_final:
            self.setup.mapped.set()
        outputs = await self._judge(run_converted, *self.setup.mapping, [runs for _, runs in built])
        if outputs.verdict is Verdict.FAIL and not outputs.evidence.unrepeatable:
            return await self._with_reordering(outputs, searches[0], (built[0][0], built[0][1][0]))
        return outputs

    def _stress(self) -> Precision | None:
        """The precision for which to add a sample of very large values, or None to add none.

        Only the default rule knows how to weigh such a sample.
        """
        options, coarsest = self.check_spec.options, self.setup.precisions.coarsest
        plain = all(rule == schema.DefaultTolerance() for rule in options.tolerances(coarsest))
        return coarsest if plain and not (options.rule.sequence or self.observer) else None

    async def _with_reordering(
        self, outputs: SampledOutputs, search: MappingSearch, known: tuple[TensorMapping, SampleOutputs] | None
    ) -> SampledOutputs:
        """Add to a failure the order of axes or names under which the outputs would agree, if there is one.

        A wrong guess may crash a runtime. The search then goes on, and the loss is noted.
        """

        async def noting_loss(run: RunSource, signature: Signature, sample: Sample) -> Tensors:
            try:
                return await run(signature, sample)
            except RunnerLostError as loss:
                self.note_loss(loss)
                raise

        run_source, run_converted = (partial(noting_loss, run) for run in (search.run_source, search.run_converted))
        search = replace(search, run_source=run_source, run_converted=run_converted)
        found = await reordering(
            outputs.evidence, search, known, self.setup.precisions.coarsest, self.reference.channels_last
        )
        return replace(outputs, evidence=found)

    async def _judge(
        self,
        run: RunConverted,
        match: SignatureMapping,
        mappings: list[TensorMapping],
        done: list[list[SampleOutputs]],
    ) -> SampledOutputs:
        """Run the samples, and the extra runs that show whether the target repeats itself and how fast it is.

        `done` has the outputs of the samples that the search for the mapping has already run.
        """
        repeats = None
        if is_accelerator(self.check_spec.target) and not (self.redraw or self.is_beside_data or self.observer):
            repeats = await RepeatedRuns.start(self.running_pair, run, mappings)
            done = repeats.first_outputs
        outputs = await self._sample(run, match, mappings, done)
        unrepeatable = await repeats.difference(outputs) if repeats else None
        if self._log.has_only_warmed_up and not (self.is_beside_data or self.observer):
            await run(mappings[0].converted, await mappings[0].sample(0))
        base = self._log.with_latency(outputs.evidence.base)
        return replace(outputs, evidence=replace(outputs.evidence, base=base, unrepeatable=unrepeatable))

    async def _sample(
        self,
        run: RunConverted,
        match: SignatureMapping,
        mappings: list[TensorMapping],
        done: list[list[SampleOutputs]],
    ) -> SampledOutputs:
        """Run the samples, and run them again if the source's optimiser or too faint inputs spoilt the first try."""

        def report(count: int, total: int, evidence: OutputEvidence) -> None:
            self.report(
                Pending(self.cell, Stage.RUNNING, count, total, so_far(evidence), self.check_spec.target.device)
            )

        sampler = Sampler(
            options=self.check_spec.options,
            reference=self.reference,
            precisions=self.setup.precisions,
            run_converted=run,
            blank=self._blank,
            report=report,
            observer=self.observer,
        )
        if redraw := self.redraw:
            return replace(await sampler.run(match, [each.redrawn(redraw) for each in mappings], []), redraw=redraw)
        outputs = await sampler.run(match, mappings, done)
        # On one runtime, the optimiser may also have spoilt both sides alike.
        if isinstance(self.reference, ModelReference) and (
            outputs.verdict is Verdict.FAIL or self.session.runtime == self.reference.runtime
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

    def _blank(self, samples: int) -> Result:
        """A result with no verdict yet, which says what ran the conversion and how fast."""
        blank = replace(
            result_from_error(self.cell, self.check_spec.target.device, self.check_spec.options.seed, ModelError("")),
            runtime=self.session.runtime,
            runtime_version=self.session.version,
            samples=samples,
            notes=(
                *self.session.notes,
                *self.reference.notes,
                *[_SHARED_NOISE] * self.check_spec.converted.shares_noise,
            ),
        )
        return self._log.with_latency(self._log.with_acceleration(blank))


def _as_pixels(recipe: InputRecipe) -> InputRecipe:
    return PIXELS if recipe.guessed else recipe
