"""Running a check's samples on both sides, and folding them into evidence as they come."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import median
from typing import Protocol

from paritop.checks.references import FunctionReference, RecordedReference, Reference
from paritop.checks.result_builder import RankedSample, ResultBuilder
from paritop.checks.sensitivity import source_sensitivity
from paritop.checks.spec import CheckOptions, SampleObserver
from paritop.core.concurrency import meanwhile
from paritop.core.counterparts import SampleOutputs
from paritop.core.model import Precision, Precisions
from paritop.core.signature import Signature
from paritop.core.tensors import Array, Tensors
from paritop.data.stream import EndOfDataError
from paritop.errors import RefusedError
from paritop.inputs.recipes import Redraw
from paritop.inputs.samples import RunSource, Sample
from paritop.mapping.signatures import SignatureMapping
from paritop.mapping.tensor_mapping import TensorMapping
from paritop.results import Result, Verdict
from paritop.settings import DEFAULT_SAMPLES
from paritop.verdict.decision import decide_on_samples
from paritop.verdict.evidence import OutputEvidence, TaskEvidence

_MAX_UPDATES = 32
"""About how many progress reports a long check makes by count of samples. It also reports as time passes."""
_UPDATE_SECONDS, _UPDATE_SHARE = 1.0, 0.05


class RunConverted(Protocol):
    """Runs the conversion on one sample and returns its outputs."""

    async def __call__(self, signature: Signature, sample: Sample, resume: bool = False) -> Tensors: ...


class FollowedTask(Protocol):
    """Scores the answers of each sample as it comes."""

    async def add(
        self, sample: Sample, run: SampleOutputs, run_converted: Callable[[Sample], Awaitable[Tensors]]
    ) -> None: ...

    def evidence(self) -> TaskEvidence | None: ...

    def notes(self, found: TaskEvidence | None) -> list[str]: ...


@dataclass(frozen=True)
class SampledOutputs:
    """What a check knows once its samples have run."""

    evidence: OutputEvidence
    samples: Sequence[RankedSample] = ()
    """The samples, worst first. Empty if nothing was compared."""
    converted_values: dict[tuple[int, int, str], Array] = field(default_factory=dict)
    """See `ResultBuilder.converted_values`."""
    redraw: Redraw = lambda recipe: recipe
    """Turns the mapping's input recipes into those that were really fed."""
    builder: ResultBuilder | None = None
    source_refuses: bool = False
    """Nothing was compared, since the source takes none of the inputs."""

    @property
    def verdict(self) -> Verdict:
        """The verdict on the samples' outputs, without probes or tests of the operators."""
        return decide_on_samples(self.evidence).verdict


@dataclass(frozen=True, kw_only=True)
class Sampler:
    options: CheckOptions
    reference: Reference
    precisions: Precisions
    run_converted: RunConverted
    blank: Callable[[int], Result]
    """The result's fields that do not depend on the values, after this many samples."""
    report: Callable[[int, int, OutputEvidence], None]
    observer: SampleObserver | None

    async def run(
        self, match: SignatureMapping, mappings: list[TensorMapping], done: list[list[SampleOutputs]]
    ) -> SampledOutputs:
        """Run and compare all the samples. `done` holds any runs already made of each mapping's first samples."""
        options, precision, recorded = (
            self.options,
            self.precisions.coarsest,
            isinstance(self.reference, RecordedReference),
        )
        builder, stream = ResultBuilder(mappings, match, options, precision, recorded), mappings[0].user_inputs.stream
        task: FollowedTask | None = None
        if decoder := mappings[0].user_inputs.decoder:
            from paritop.checks.decoder_run import DecoderRun

            task = DecoderRun(mappings[0], decoder, options, self._latencies_ms)
        elif stream:
            from paritop.checks.task_run import TaskRun

            task = TaskRun(mappings[0], stream, options, precision, self.reference.channels_last)
        run_source: RunSource = self.reference.run
        in_files = self.precisions.source, self.precisions.converted
        only_target_rounds = precision is not Precision.FP32 and all(each is Precision.FP32 for each in in_files)

        def total() -> int:
            return min(mapping.user_inputs.count or options.samples or DEFAULT_SAMPLES for mapping in mappings)

        def evidence(sensitivity_db: Mapping[str, float] | None = None) -> OutputEvidence:
            blank, found = self.blank(builder.count), task.evidence() if task else None
            blank = replace(blank, notes=(*blank.notes, *(task.notes(found) if task else ())))
            return replace(builder.evidence(blank, found, sensitivity_db), only_target_rounds=only_target_rounds)

        async with AsyncExitStack() as stack:
            if options.rule.sequence:
                run_source = await stack.enter_async_context(self.reference.sequence([b.source for b in mappings]))
                done = []
            index, due = 0, time.monotonic() + _UPDATE_SECONDS
            while index < total():
                try:
                    await self._step(index, mappings, done, run_source, builder, task)
                except EndOfDataError:
                    break
                if (index := index + 1) < total() and (
                    (index - 1) % -(-total() // _MAX_UPDATES) == 0 or time.monotonic() > due
                ):
                    started = time.monotonic()
                    self.report(
                        index, total(), evidence() if index < _MAX_UPDATES else await asyncio.to_thread(evidence)
                    )
                    due = started + max(_UPDATE_SECONDS, (time.monotonic() - started) / _UPDATE_SHARE)
        outputs = SampledOutputs(evidence(), builder.ranked_samples(), builder.converted_values, builder=builder)
        self.report(index, index, outputs.evidence)
        may_be_unseen = isinstance(self.reference, FunctionReference) or self.precisions.target is Precision.FP16
        if may_be_unseen and outputs.verdict is Verdict.FAIL and not (options.rule.sequence or recorded):
            worst = outputs.samples[0]
            sensitivity_db = await source_sensitivity(run_source, worst.mapping.source, await worst.sample(), precision)
            return replace(outputs, evidence=evidence(sensitivity_db))
        return outputs

    def _latencies_ms(self) -> tuple[float | None, float | None]:
        """The median latency of the source and of the conversion."""
        own = self.reference.latencies_ms
        return median(own) if own else None, self.blank(0).latency_ms

    async def _step(
        self,
        index: int,
        mappings: list[TensorMapping],
        done: list[list[SampleOutputs]],
        run_source: RunSource,
        builder: ResultBuilder,
        task: FollowedTask | None,
    ) -> None:
        for position, mapping in enumerate(mappings):
            sample = await mapping.sample(index)
            if done and index < len(done[position]):
                run = done[position][index]
            else:
                resume = self.options.rule.sequence and (index, position) != (0, 0)
                async with meanwhile(run_source(mapping.source, sample)) as expected:
                    try:
                        actual = await self.run_converted(mapping.converted, sample, resume)
                    except RefusedError:
                        await expected  # If the source refuses it too, the conversion is not to blame.
                        raise
                    run = await expected, actual
            await asyncio.to_thread(builder.add, position, sample, run)
            if task and not position:
                in_use = run[0]
                # The task's loss includes the rounding of the input.
                if sample.unrounded and not self.options.rule.sequence:
                    in_use = await run_source(mapping.source, replace(sample, source=sample.source | sample.unrounded))
                await task.add(sample, (in_use, run[1]), partial(self.run_converted, mapping.converted))
            if self.observer and not position:
                self.observer(sample, run)
