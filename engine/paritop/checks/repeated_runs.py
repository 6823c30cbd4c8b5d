"""Comparing an accelerator's first run with its later ones.

A delegate may read a buffer before it is filled, or leave something in it for the next run. It is then wrong on its
first run only, or right on its first run only, and no operator of the file is to blame.
"""

import asyncio
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from paritop.checks.probed_pair import RunningPair
from paritop.checks.references import RecordedReference
from paritop.checks.sampling import RunConverted, SampledOutputs
from paritop.checks.sensitivity import source_sensitivity
from paritop.core.counterparts import OutputMapping, SampleOutputs
from paritop.core.tensors import Tensors
from paritop.errors import RefusedError
from paritop.inputs.masks import AttentionMask
from paritop.inputs.samples import Sample
from paritop.mapping.tensor_mapping import TensorMapping
from paritop.results import Verdict
from paritop.verdict.probe_rule import UsualError
from paritop.verdict.repeat_rule import LaterRun, RunsApart, compare_runs, rounding_between_runs_db


class _FirstRun(NamedTuple):
    mapping: TensorMapping
    sample: Sample
    outputs: SampleOutputs


@dataclass(frozen=True)
class RepeatedRuns:
    """Repeats a conversion's first runs. Each starts from the initial state, so a stateful model must repeat too."""

    pair: RunningPair
    run_converted: RunConverted
    firsts: Sequence[_FirstRun]
    seconds: Sequence[Tensors]

    @classmethod
    async def start(cls, pair: RunningPair, run: RunConverted, mappings: Sequence[TensorMapping]) -> "RepeatedRuns":
        """Runs each signature's first sample twice, straight after a load."""
        samples = [await each.sample(0) for each in mappings]
        expected = [await pair.reference.run(each.source, on) for each, on in zip(mappings, samples, strict=True)]
        await pair.restart()
        firsts, seconds = [], []
        for mapping, sample, own in zip(mappings, samples, expected, strict=True):
            firsts.append(_FirstRun(mapping, sample, (own, await run(mapping.converted, sample))))
            seconds.append(await run(mapping.converted, sample))
        return cls(pair, run, firsts, seconds)

    @property
    def first_outputs(self) -> list[list[SampleOutputs]]:
        """The first runs, to be used as sample 0, so that the samples cover a first run as well as later ones."""
        return [[each.outputs] for each in self.firsts]

    async def difference(self, sampled: SampledOutputs) -> RunsApart | None:
        """The first output that differs between a first run and a later one. Call it once the samples have run."""
        assert sampled.builder
        for first, second in zip(self.firsts, self.seconds, strict=True):
            usual = sampled.builder.usual_errors(first.mapping)
            if found := await self._compare(first, second, LaterRun.NEXT, usual):
                return found
            later = await self.run_converted(first.mapping.converted, first.sample)
            if found := await self._compare(first, later, LaterRun.AFTER_OTHERS, usual):
                return found
        worst = next((each for each in sampled.samples if not each.stress), None)
        if sampled.verdict is not Verdict.FAIL or not worst or not worst.position:
            return None
        # A target that keeps returning its first answer repeats sample 0 perfectly. So reload, and try the worst sample
        # too.
        mapping, sample = worst.mapping, await worst.sample()
        later = await self.run_converted(mapping.converted, sample)
        await self.pair.restart()
        outputs = (
            await self.pair.reference.run(mapping.source, sample),
            await self.run_converted(mapping.converted, sample),
        )
        usual = sampled.builder.usual_errors(mapping)
        return await self._compare(_FirstRun(mapping, sample, outputs), later, LaterRun.AFTER_OTHERS, usual)

    async def _compare(
        self, first: _FirstRun, later: Tensors, when: LaterRun, usual: Mapping[str, UsualError]
    ) -> RunsApart | None:
        (mapping, sample, outputs), pair = first, self.pair
        mask, rounding_db = (
            AttentionMask.of(mapping.feeds, sample.source),
            rounding_between_runs_db(pair.precisions.coarsest),
        )
        for output in mapping.output_mappings:
            compare = partial(compare_runs, output, when=when, usual=usual[output.source.name], mask=mask)
            found = await asyncio.to_thread(compare, outputs, later)
            if not (found and found.exceeds(rounding_db) and found.exceeds(await self._sensitivity_db(first, output))):
                continue
            # A file that draws noise varies on the host's CPU too.
            one, other = [await pair.run_on_plain_kernels(mapping.converted, sample) for _ in range(2)]
            on_cpu = compare((outputs[0], one), other) if one and other else None
            if not on_cpu or on_cpu.between_db >= rounding_db:
                return found
        return None

    async def _sensitivity_db(self, first: _FirstRun, output: OutputMapping) -> float:
        """The source's agreement with itself on rounded inputs.

        Summing in another order moves an output about as far.
        """
        reference, found = self.pair.reference, dict[str, float]()
        if not isinstance(reference, RecordedReference):
            with suppress(RefusedError):
                found = await source_sensitivity(
                    reference.run, first.mapping.source, first.sample, self.pair.precisions.coarsest
                )
        return found.get(output.source.name, math.inf)
