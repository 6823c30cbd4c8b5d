"""Following what two decoders write while a check's samples run."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import cached_property

from paritop.checks.spec import CheckOptions
from paritop.core.counterparts import InputMapping, OutputMapping, SampleOutputs
from paritop.core.layouts import SAME
from paritop.core.quantization import decode
from paritop.core.tensors import Tensors
from paritop.data.decoding import Continuation, DecoderStream
from paritop.decoders.stepper import PartRun, Stepper
from paritop.inputs import samples
from paritop.inputs.samples import Sample
from paritop.mapping.tensor_mapping import TensorMapping
from paritop.metrics.logits import row_shifts
from paritop.metrics.tensor_error import agreement_db
from paritop.results.task import SPEEDS
from paritop.tasks.generation import GenerationScorer, LogitFigures, rounded
from paritop.tasks.scorer import too_few
from paritop.tasks.transcription import TranscriptionScorer
from paritop.verdict.evidence import TaskEvidence


class DecoderRun:
    """The `FollowedTask` for decoders: it scores their logits and the text that they generate."""

    def __init__(
        self,
        mapping: TensorMapping,
        stream: DecoderStream,
        options: CheckOptions,
        latencies_ms: Callable[[], tuple[float | None, float | None]],
    ) -> None:
        self._mapping, self._stream, self._options, self._latencies_ms = mapping, stream, options, latencies_ms
        self._outputs = [each for each in mapping.output_mappings if each.source.name in stream.answering]
        self._logits = LogitFigures(is_encoded=stream.decoding.layout.encoder is not None)
        self._texts = GenerationScorer(stream.feeder.decode)
        self._transcripts = TranscriptionScorer(spoken) if (spoken := stream.decoding.spoken) else None
        self._is_broken = False
        self._samples = self._cached_steps = 0
        self._lowest_step_db = math.inf

    async def add(
        self, sample: Sample, run: SampleOutputs, run_converted: Callable[[Sample], Awaitable[Tensors]]
    ) -> None:
        async def step(inputs: Tensors) -> Tensors:
            made = samples.sample(self._mapping.feeds, self._mapping.seed, sample.index, inputs)
            beyond_feeds = {name: each for name, each in inputs.items() if name not in made.source}
            return self._in_source_names(await run_converted(replace(made, converted=made.converted | beyond_feeds)))

        async def on_its_cache(part: PartRun) -> Tensors:
            feeds = [each for each in self._mapping.feeds if each.name in part.inputs]
            made, names = samples.sample(feeds, self._mapping.seed, sample.index, part.inputs), self._converted_names
            own = replace(
                part,
                signature=self._mapping.converted,
                inputs=made.converted,
                wanted=[names[each] for each in part.wanted],
                scored={names[each]: rows for each, rows in part.scored.items()},
                carried={names[output]: names[name] for output, name in part.carried.items()},
            )
            outputs = await run_converted(replace(made, step=own))
            return {each: outputs[names[each]] for each in part.wanted}

        # The outputs' own verdict says how one is missing or misshapen.
        self._is_broken |= not all(each.converted and each.align(run) is not None for each in self._outputs)
        if not self._is_broken:
            stream = self._stream
            converted = Stepper(stream.decoding.layout, on_its_cache) if self._converted_names else stream.decoder(step)
            found = await stream.continuation(sample.index, self._in_source_names(run[1]), converted)
            await asyncio.to_thread(self._score, sample.index, found)

    @cached_property
    def _converted_names(self) -> dict[str, str]:
        """The conversion's names for the source's inputs and outputs.

        Empty unless the conversion's cache can be fed back exactly as it comes out.
        """
        part = self._stream.decoding.layout.first
        ends: list[InputMapping | OutputMapping] = [*(f.input_mapping for f in self._mapping.feeds), *self._outputs]
        own = {each.source.name: each.converted for each in ends if each.converted and each.layout == SAME}
        if self._stream.runs_whole_scripts or len(own) < len(ends) or any(each.quantized for each in own.values()):
            return {}
        fits = all(own[past.name].dtype == own[part.presents[key]].dtype for key, past in part.pasts.items())
        is_fed = {*self._mapping.converted.inputs} <= {*own.values()}
        return {name: each.name for name, each in own.items()} if fits and is_fed else {}

    def _score(self, index: int, found: Continuation) -> None:
        kl, item, writing = self._logits.add(found), self._stream.item(index), self._stream.decoding.writing
        if self._transcripts:
            said = [writing.said(found.tokens), writing.said(found.own_tokens)]
            self._transcripts.add_tokens(index, item, said, lambda: rounded(kl))
        else:
            self._texts.add(index, item, found, kl)
        self._samples, self._cached_steps = self._samples + 1, self._cached_steps + len(found.tokens) - 1
        for expected, actual in zip(
            *(each[len(found.prompt) - 1 :] for each in (found.expected, found.actual)), strict=True
        ):
            step_db = agreement_db(expected, actual - row_shifts(expected, actual))
            self._lowest_step_db = min(self._lowest_step_db, step_db)

    def _in_source_names(self, outputs: Tensors) -> Tensors:
        return {
            each.source.name: decode(each.layout.to_source(stored, stored.shape), each.converted)
            for each in self._outputs
            if each.converted
            for stored in [outputs[each.converted.name]]
        }

    def evidence(self) -> TaskEvidence | None:
        if self._is_broken:
            return None
        stream, heard, logits = self._stream, self._transcripts, self._logits
        result, tallies = (heard or self._texts).result()
        result = replace(
            result,
            outputs=tuple(stream.answering),
            figures={**result.figures, **logits.figures(), **self._speeds()},
            kl_by_position=logits.by_position(),
        )
        return TaskEvidence(
            result=result,
            tallies=replace(tallies, divergences=logits.divergences()),
            too_few_samples=heard.too_few_samples if heard else too_few(logits.tokens, "tokens") * stream.is_real,
            on_real_data=stream.is_real,
            is_certain=self._options.chosen.task != "none",
            doubt=heard.doubt if heard else "",
            source_is_competent=bool(heard and heard.is_competent),
            lowest_step_db=self._lowest_step_db,
        )

    def _speeds(self) -> dict[str, float]:
        """Each side's tokens per second, if most runs take one new token on the cache, so that the median run does."""
        if self._cached_steps <= 2 * self._samples:
            return {}
        sides = zip(SPEEDS, self._latencies_ms(), self._stream.decoding.have_caches, strict=True)
        return {name: 1000 / latency for name, latency, has_cache in sides if latency and has_cache}

    def notes(self, found: TaskEvidence | None) -> list[str]:
        return list(filter(None, (*self._stream.data.notes, self._transcripts.note if self._transcripts else "")))
