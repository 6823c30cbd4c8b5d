"""A decoder's samples: prompts, each with what the source writes after it."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from paritop.core.decoder_layout import DecoderAbilities, DecoderLayout, Role
from paritop.core.tensors import Array, Tensors
from paritop.data.data_set import DataKind
from paritop.data.stream import DataStream
from paritop.data.vocabulary import Vocabulary
from paritop.decoders.random_steps import USUAL_VOCABULARY, DecoderStep
from paritop.decoders.script import LOGITS, Decoder, Script, script_signature
from paritop.decoders.stepper import HeldInputs, PartRun, Stepper
from paritop.decoders.writing import Writing
from paritop.results import DataUsed

Step = Callable[[Tensors], Awaitable[Tensors]]
"""Runs one side. It takes and gives real values, in the source's names and layouts."""
Remember = Callable[[Tensors, Tensors], Awaitable[None]]
"""Tells the source's cache what it gives for these inputs."""


class Prompts(Enum):
    """Where a decoder's prompts come from."""

    USERS = auto()
    SHIPPED = auto()
    RANDOM = auto()


@dataclass(frozen=True, kw_only=True)
class Decoding:
    """How a pair of decoders is stepped."""

    layout: DecoderLayout
    """The source's layout."""
    abilities: DecoderAbilities
    """The abilities that both decoders have."""
    have_caches: tuple[bool, ...]
    """Whether the source has a cache, and whether the conversion has."""
    writing: Writing
    start: int
    """The token that the decoder behind an encoder starts from."""
    prompts: Prompts
    takes: DataKind
    spoken: Vocabulary | None
    """The vocabulary to spell transcripts with, if it transcribes the user's sounds."""
    run_source: Step
    remember: Remember

    @property
    def vocabulary(self) -> int:
        return self.layout.first.roles[Role.TOKENS].id_limit or self.layout.vocabulary or USUAL_VOCABULARY


@dataclass(frozen=True, kw_only=True)
class Continuation:
    """What both models make of one prompt."""

    prompt: Sequence[int]
    tokens: Sequence[int]
    """The source's greedy choices, up to its last token."""
    choices: Sequence[int]
    """The conversion's greedy choice at each step, when it is fed the source's tokens."""
    own_tokens: Sequence[int]
    """What the conversion writes when it is fed its own."""
    expected: Array
    actual: Array
    """Each side's logits after every token of the prompt, and then after all of `tokens` but the last."""


class DecoderStream(DataStream, ABC):
    def __init__(self, prompts: DataStream, decoding: Decoding) -> None:
        super().__init__(prompts.data, prompts.card, prompts.feeder, prompts.count, 0)
        self.positions, self.is_real = prompts.positions, decoding.prompts is Prompts.USERS
        self.decoding = decoding
        self._written: tuple[int, Script, list[int], Array] | None = None

    @property
    @abstractmethod
    def answering(self) -> Sequence[str]:
        """The outputs that the task judges. The logits come first."""

    @property
    @abstractmethod
    def runs_whole_scripts(self) -> bool:
        """Whether a sample is a script, and not one of its steps."""

    @property
    def token_input(self) -> str:
        return Role.TOKENS.value if self.runs_whole_scripts else self.decoding.layout.first.roles[Role.TOKENS].name

    @abstractmethod
    async def probe_inputs(self, step: DecoderStep, seed: int) -> Tensors: ...

    @abstractmethod
    def decoder(self, run: Step) -> Decoder: ...

    @property
    def origin(self) -> str:
        return f"{super().origin if self.is_real else self.data.name}, {self._how_continued}"

    @property
    def _how_continued(self) -> str:
        cached = " through the cache" * self.decoding.layout.has_cache
        return f"each continued by up to {self.decoding.writing.most} tokens{cached}"

    def used(self) -> DataUsed | None:
        used = super().used() if self.is_real else None
        return used and replace(used, preprocessing=f"{used.preprocessing}, {self._how_continued}")

    async def continuation(self, index: int, outputs: Tensors, converted: Decoder) -> Continuation:
        """Both models' continuations of one prompt. `outputs` are the conversion's on this sample."""
        prompt, tokens, expected = await self._source_writes(index)
        writing = self.decoding.writing
        script = prompt.followed_by(tokens[:-1], writing.in_prompt)
        actual = (outputs[LOGITS] if self.runs_whole_scripts else await converted(script))[0]
        own = choices = writing.choices(actual[prompt.length - 1 :])
        if choices != tokens and self.decoding.prompts is not Prompts.RANDOM:
            own = writing.choices(
                (await converted(replace(prompt, first_scored=prompt.length - 1, writing=writing)))[0]
            )
        return Continuation(
            prompt=prompt.tokens[0].tolist(),
            tokens=tokens,
            choices=choices,
            own_tokens=own,
            expected=expected[0],
            actual=actual,
        )

    async def _prompt(self, index: int) -> Script:
        content = (await self.fed(index)).tensors[self.feeder.inputs[0]]
        is_encoded = self.decoding.layout.encoder is not None
        return Script.prompt([self.decoding.start], content) if is_encoded else Script.prompt(content[0].tolist())

    async def _source_writes(self, index: int) -> tuple[Script, list[int], Array]:
        """The prompt, what it writes after that, and its logits."""
        if not self._written or self._written[0] != index:
            prompt, writing = await self._prompt(index), self.decoding.writing
            logits = await self.decoder(self.decoding.run_source)(replace(prompt, writing=writing))
            self._written = index, prompt, writing.choices(logits[0, prompt.length - 1 :]), logits
        return self._written[1:]


class ScriptStream(DecoderStream):
    """A stream whose samples are whole scripts, for decoders that keep their caches in different ways."""

    runs_whole_scripts = True
    answering = (LOGITS,)

    @property
    def inputs(self) -> Sequence[str]:
        return [spec.name for spec in script_signature(self.decoding.layout).inputs]

    async def tensors(self, index: int) -> Tensors:
        prompt, tokens, logits = await self._source_writes(index)
        inputs = prompt.followed_by(tokens[:-1], self.decoding.writing.in_prompt).tensors()
        await self.decoding.remember(inputs, {LOGITS: logits})
        return inputs

    async def probe_inputs(self, step: DecoderStep, seed: int) -> Tensors:
        decoding, usual = self.decoding, (await self._prompt(0)).encoder_input
        return step.script(decoding.vocabulary, seed, usual, decoding.abilities.many_on_cache).tensors()

    def decoder(self, run: Step) -> Decoder:
        async def logits(script: Script) -> Array:
            return (await run(script.tensors()))[LOGITS]

        return logits


class StepStream(DecoderStream):
    """A stream whose samples are single steps, for two files that take the same cache.

    Their operators can be compared.
    """

    runs_whole_scripts = False

    @property
    def answering(self) -> Sequence[str]:
        part = self.decoding.layout.first
        return part.logits.name, *part.presents.values()

    @property
    def inputs(self) -> Sequence[str]:
        return [spec.name for spec in self.decoding.layout.first.signature.inputs]

    async def tensors(self, index: int) -> Tensors:
        """The inputs of one step on the source's cache: the first, the second or the last, in turn."""
        fed: list[Tensors] = []

        async def run(inputs: Tensors) -> Tensors:
            fed[:] = [inputs]
            return await self.decoding.run_source(inputs)

        writing = self.decoding.writing
        writing = replace(writing, most=min((1, 2, writing.most)[index % 3], writing.most), ends=())
        await self.decoder(run)(replace(await self._prompt(index), writing=writing))
        return fed[0]

    async def probe_inputs(self, step: DecoderStep, seed: int) -> Tensors:
        return await asyncio.to_thread(step.on_random_cache, self.decoding.layout.first, self.decoding.vocabulary, seed)

    def decoder(self, run: Step) -> Decoder:
        async def run_part(_: PartRun, inputs: Tensors) -> Tensors:
            return await run(inputs)

        return Stepper(self.decoding.layout, HeldInputs(run_part))
