"""Running one pair on one target, sample by sample."""

import asyncio
import time
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from functools import partial
from statistics import median
from typing import Protocol, TypeVar

from paritop.checks import saturation, user_inputs
from paritop.checks.declarations import declare
from paritop.checks.error_results import result_from_error
from paritop.checks.layout_search import missing_layouts
from paritop.checks.references import CheckResources, RecordedReference, RunSource, reference_for
from paritop.checks.result_builder import ResultBuilder, WorstSample
from paritop.checks.runtime_errors import naming_model
from paritop.checks.spec import DEFAULT_SAMPLES, CheckSpec, SampleObserver
from paritop.checks.tensor_mapping import RESIZED_SAMPLE, MappingSearch, TensorMapping
from paritop.config import schema
from paritop.core.layouts import move_between
from paritop.core.model import Model, Precision, Signature
from paritop.core.tensors import Tensors
from paritop.errors import MismatchError, ModelError, ParitopError, RefusedError, RunnerLostError
from paritop.events import Pending, Stage
from paritop.formats.registry import FORMATS
from paritop.inputs.recipes import PIXELS, InputRecipe
from paritop.inputs.samples import InputOptions, Sample
from paritop.mapping.outputs import SampleOutputs
from paritop.mapping.signatures import SignatureMapping, map_signatures
from paritop.results import Cell, Reason, Result, Verdict
from paritop.targets.target import Session
from paritop.verdict.default_rule import LIMITS_DB

T = TypeVar("T")
_MAX_UPDATES = 32
"""A check of very many samples reports its metrics only this often."""


class RunConverted(Protocol):
    """Runs the conversion on one sample and returns its outputs."""

    async def __call__(self, signature: Signature, sample: Sample, resume: bool = False) -> Tensors: ...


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
        self.decision: tuple[SignatureMapping, list[TensorMapping]] | None = None
        self.decided = asyncio.Event()
        """Set once `decision` is final, or never will be."""
        self.worst_sample: WorstSample | None = None
        """Where to look for a fault, once samples have been compared."""
        self.lost: RunnerLostError | None = None
        """Why it could not finish, if a worker or a device is to blame."""
        self._cell, self._options, self._resources = cell, check_spec.options, resources
        self._leader, self._report, self._observer = leader, report, observer
        self.reference = reference_for(check_spec, resources)
        self._recorded = isinstance(self.reference, RecordedReference)
        self._precision = Precision.FP32
        self._latencies: list[float] = []
        self._redraw: Callable[[InputRecipe], InputRecipe] = lambda recipe: recipe

    @property
    def mappings(self) -> list[TensorMapping]:
        """With the inputs that its result comes from."""
        return [mapping.redrawn(self._redraw) for mapping in self.decision[1]] if self.decision else []

    async def run(self) -> Result:
        """Every outcome is a result: nothing is raised but cancellation."""
        started, check_spec = time.monotonic(), self.check_spec
        result = await self._attempt()
        if not (result.passed or self._observer) and (exact := saturation.without_saturation(check_spec, result)):
            second = Check(self._cell, exact, self._resources, self, lambda _: None)
            self.decided.set()
            result = saturation.weigh(result, await second._attempt())
            self.lost = second.lost
        return replace(
            result,
            seconds=time.monotonic() - started,
            source_hash=check_spec.source.digest if isinstance(check_spec.source, Model) else "",
            converted_hash=check_spec.converted.digest,
            converted_bytes=check_spec.converted.size,
        )

    async def _attempt(self) -> Result:
        check_spec = self.check_spec
        try:
            async with check_spec.target.open(check_spec.converted, self._options.timeout, self._stage) as session:
                self._stage(Stage.LOADING)
                result = await self._compare(session)
        except ParitopError as known:
            result = self._error_result(known)
            self.lost = type(known)(known.message) if isinstance(known, RunnerLostError) else None
        except MemoryError:
            result = self._error_result(ModelError(f"{check_spec.converted.name}: its tensors do not fit in memory"))
        except Exception as bug:
            result = self._error_result(
                ModelError(f"paritop itself failed ({bug!r}). Please report it", traceback.format_exc())
            )
        return result

    def _error_result(self, problem: ParitopError) -> Result:
        return result_from_error(self._cell, self.check_spec.target.device, self._options.seed, problem)

    def _stage(self, stage: Stage, percent: int | None = None) -> None:
        self._report(Pending(self._cell, stage, device=self.check_spec.target.device, percent=percent))

    async def _compare(self, session: Session) -> Result:
        async def load() -> None:
            with naming_model(self.check_spec.converted):
                await session.load()

        async def run_converted(signature: Signature, sample: Sample, resume: bool = False) -> Tensors:
            await loading
            with naming_model(self.check_spec.converted):
                outputs = await session.run(signature, sample.converted, resume)
            if session.latency_ms is not None:
                self._latencies.append(session.latency_ms)
            return outputs

        async with _meanwhile(load()) as loading:  # The source loads too, and runs its first sample.
            interfaces = await self.reference.interfaces()
            precisions = self.reference.precision, self.check_spec.converted.info.precision, session.precision
            self._precision = max(precisions, key=lambda each: each.coarseness)
            if self._leader:
                await self._leader.decided.wait()
                self.decision, self._leader = self._leader.decision, None
            if self.decision:
                return await self._judge(session, run_converted, *self.decision, [])
            outcomes: list[tuple[Result, tuple[SignatureMapping, list[TensorMapping]] | None]] = []
            for signatures in interfaces:
                try:
                    result = await self._decide_and_judge(session, run_converted, signatures, len(interfaces) == 1)
                except RefusedError as refusal:
                    result = self._error_result(refusal)
                if result.passed:
                    return result
                outcomes.append((result, self.decision))
            result, self.decision = min(outcomes, key=lambda outcome: outcome[0].verdict is Verdict.ERROR)
            return result

    async def _decide_and_judge(
        self, session: Session, run_converted: RunConverted, signatures: Sequence[Signature], is_final: bool
    ) -> Result:
        converted = self.check_spec.converted
        move = move_between(self.reference.channels_last, FORMATS[converted.format].channels_last)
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
                    wanted=InputOptions(stress=self._stress(), untouched=self._recorded),
                    chosen_outputs=self._options.rule.outputs,
                    resize=not self._options.rule.sequence
                    and (self._options.samples or DEFAULT_SAMPLES) > RESIZED_SAMPLE,
                    seed=self._options.seed,
                    cache=self._resources.cache,
                    load_user_inputs=partial(
                        user_inputs.load_user_inputs,
                        declared=declared,
                        options=self._options,
                        reference=self.reference,
                        yielded=yielded,
                    ),
                    run_source=self.reference.run,
                    run_converted=run_converted,
                )
            )
        try:
            built = [await search.build() for search in searches]
        except MismatchError as mismatch:
            return await self._explain(self._error_result(mismatch), searches[0], None)
        self.decision = match, [mapping for mapping, _ in built]
        if is_final:
            self.decided.set()
        result = await self._judge(session, run_converted, *self.decision, [runs for _, runs in built])
        if result.verdict is Verdict.FAIL:
            return await self._explain(result, searches[0], (built[0][0], built[0][1][0]))
        return result

    def _stress(self) -> Precision | None:
        """Only the default rule knows how to weigh a sample of very large values."""
        plain = all(rule == schema.DefaultTolerance() for rule in self._options.tolerances)
        return self._precision if plain and not (self._options.rule.sequence or self._observer) else None

    async def _explain(
        self, result: Result, search: MappingSearch, known: tuple[TensorMapping, SampleOutputs] | None
    ) -> Result:
        # Merely scraping past a low limit can be chance.
        before = min(output.score for output in known[0].output_mappings) if known else 0
        limit = min(max(LIMITS_DB[self._precision], before + 12), 60)
        if known and before >= min(LIMITS_DB[self._precision], 60):
            return result
        if line := await missing_layouts(search, known, limit, self.reference.channels_last):
            cause = result.message if known else "the inputs have their axes in another order"
            message = (
                f"{cause}. The same values are there in another order; if that is meant, add to its [[pair]]: {line}"
            )
            return replace(result, verdict=Verdict.FAIL, message=message, headline="permuted", reason=None)
        return result

    async def _judge(
        self,
        session: Session,
        run: RunConverted,
        match: SignatureMapping,
        mappings: list[TensorMapping],
        done: list[list[SampleOutputs]],
    ) -> Result:
        result = await self._sample(session, run, match, mappings, done)
        worst_sample = self.worst_sample

        async def passes_on(change: Callable[[InputRecipe], InputRecipe]) -> Result | None:
            others = [mapping.redrawn(change) for mapping in mappings]
            retry = await self._sample(session, run, match, others, []) if others != mappings else None
            return retry if retry is not None and retry.passed else None

        # A model made for pixel values may hardly respond to small ones.
        if result.reason is Reason.NO_SIGNAL and (retry := await passes_on(_as_pixels)):
            self._redraw = _as_pixels
            return retry
        if result.verdict is Verdict.FAIL and await passes_on(lambda old: old.gentler or old):
            message = (
                f"{result.message}, but it agrees on inputs from the middle of its calibrated range, which may be "
                "all that it needs. Give it real inputs in paritop.toml"
            )
            return replace(result, verdict=Verdict.INCONCLUSIVE, message=message)
        self.worst_sample = worst_sample
        return result

    async def _sample(
        self,
        session: Session,
        run_converted: RunConverted,
        match: SignatureMapping,
        mappings: list[TensorMapping],
        done: list[list[SampleOutputs]],
    ) -> Result:
        """`done` holds the runs of each mapping's first samples, where there are any."""
        options = self._options
        run_source: RunSource = self.reference.run
        result_builder = ResultBuilder(mappings, match, options, self._precision, self._recorded)
        total = min(mapping.user_inputs.count or options.samples or DEFAULT_SAMPLES for mapping in mappings)
        async with AsyncExitStack() as stack:
            if options.rule.sequence:
                run_source = await stack.enter_async_context(self.reference.sequence([b.source for b in mappings]))
                done = []
            for index in range(total):
                for position, mapping in enumerate(mappings):
                    sample = await mapping.sample(index)
                    if done and index < len(done[position]):
                        run = done[position][index]
                    else:
                        resume = options.rule.sequence and (index, position) != (0, 0)
                        async with _meanwhile(run_source(mapping.source, sample)) as expected:
                            actual = await run_converted(mapping.converted, sample, resume)
                            run = await expected, actual
                    await asyncio.to_thread(result_builder.add, position, sample, run)
                    if self._observer and not position:
                        self._observer(sample, run)
                if index + 1 == total or index % -(-total // _MAX_UPDATES) == 0:
                    result = result_builder.result(self._blank(session, index + 1))
                    so_far = replace(result, verdict=Verdict.INCONCLUSIVE) if result.passed else result
                    self._report(Pending(self._cell, Stage.RUNNING, index + 1, total, so_far, result.device))
        self.worst_sample = result_builder.worst_sample()
        return result

    def _blank(self, session: Session, samples: int) -> Result:
        return replace(
            self._error_result(ModelError("")),
            runtime=session.runtime,
            runtime_version=session.version,
            samples=samples,
            notes=tuple(session.notes),
            latency_ms=median(self._latencies) if self._latencies else None,
        )


def _as_pixels(recipe: InputRecipe) -> InputRecipe:
    return PIXELS if recipe.guessed else recipe


@asynccontextmanager
async def _meanwhile(work: Awaitable[T]) -> AsyncIterator["asyncio.Future[T]"]:
    """Run `work` beside the block, and no longer."""
    task = asyncio.ensure_future(work)
    try:
        yield task
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
