"""Stepping a decoder through its prompts, with each side's cache fed from step to step."""

import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from paritop.core.tensors import Tensors
from paritop.data.data_set import DataItem, DataKind, DataSet
from paritop.data.model_card import ModelCard
from paritop.data.preprocessing.feeder import FedSample, Feeder
from paritop.data.stream import DataStream
from paritop.inputs.decoders import USUAL_VOCABULARY, Decoder
from paritop.metrics.tensor_error import agreement_db
from paritop.results import DataUsed

Step = Callable[[Tensors], Awaitable[Tensors]]
"""Runs one side. It takes and gives real values, in the source's names and layouts."""

NEW_TOKENS = 16
_PROMPT_LENGTHS = (8, 5, 13, 40, 1, 9, 3, 21)
_GENERATED_STEPS = 8


@dataclass(frozen=True)
class Continuation:
    """What both models make of one prompt."""

    tokens: Sequence[int]
    """The source's greedy choices."""
    choices: Sequence[int]
    """The conversion's at each step, when it is fed those tokens."""
    own_tokens: Sequence[int]
    """What the conversion writes when it is fed its own."""
    lowest_db: float
    """How well the logits agree at the step where they agree least."""


class DecoderStream(DataStream):
    """Each sample is one step of a prompt's continuation: the first, or a later one on the source's cache."""

    def __init__(self, stream: DataStream, decoder: Decoder, steps: int, run_source: Step, is_real: bool) -> None:
        super().__init__(stream.data, stream.card, stream.feeder, stream.count, 0)
        self.positions, self.is_real = stream.positions, is_real
        self.decoder, self._steps, self._run_source = decoder, steps, run_source

    @classmethod
    def generated(cls, decoder: Decoder, card: ModelCard, count: int, seed: int, run_source: Step) -> "DecoderStream":
        """With prompts of random tokens."""
        ids = decoder.roles["input_ids"]
        longest = ids.size_limits[-1][1] - _GENERATED_STEPS if ids.size_limits else math.inf

        def read(item: DataItem) -> FedSample:
            assert isinstance(item.content, int)
            length = int(max(min(_PROMPT_LENGTHS[item.content % len(_PROMPT_LENGTHS)], longest), 1))
            random = np.random.default_rng([seed, item.content])
            return FedSample({ids.name: random.integers(0, ids.id_limit or USUAL_VOCABULARY, (1, length))})

        items = [DataItem(f"sample {index}", index) for index in range(count)]
        prompts = DataSet(name="random tokens", kind=DataKind.TEXTS, items=items)
        stream = DataStream(prompts, card, Feeder(inputs=[], description="", read=read), count, seed)
        return cls(stream, decoder, _GENERATED_STEPS, run_source, is_real=False)

    @property
    def inputs(self) -> Sequence[str]:
        return [*(spec.name for spec in self.decoder.roles.values()), *self.decoder.cache]

    @property
    def origin(self) -> str:
        prompts = super().origin if self.is_real else "prompts of random tokens"
        return f"{prompts}, {self._how_continued}"

    @property
    def _how_continued(self) -> str:
        return f"each continued by {self._steps} tokens" + (" through the cache" if self.decoder.cache else "")

    def used(self) -> DataUsed | None:
        used = super().used()
        return (
            replace(used, preprocessing=f"{used.preprocessing}, {self._how_continued}")
            if used and self.is_real
            else None
        )

    async def tensors(self, index: int) -> Tensors:
        tokens = await self._prompt(index)
        inputs = self.decoder.inputs(tokens, 0, None)
        for _ in range(min((0, 1, self._steps)[index % 3], self._steps - 1)):
            outputs = await self._run_source(inputs)
            tokens.append(self._choice(outputs))
            inputs = self.decoder.inputs(tokens, len(tokens) - 1, outputs)
        return inputs

    async def continuation(self, index: int, run_converted: Step) -> Continuation:
        prompt, decoder = await self._prompt(index), self.decoder
        tokens, choices, own, lowest = list(prompt), list[int](), list[int](), math.inf
        expected = actual = None
        for step in range(self._steps):
            seen = len(tokens) - 1 if step else 0
            expected = await self._run_source(decoder.inputs(tokens, seen, expected))
            actual = await run_converted(decoder.inputs(tokens, seen, actual))
            lowest = min(lowest, agreement_db(expected[decoder.logits], actual[decoder.logits]))
            choices.append(self._choice(actual))
            if choices[-1] != self._choice(expected) and not own and self.is_real:
                own = await self._free_run([*tokens, choices[-1]], actual, self._steps - step - 1, run_converted)
            tokens.append(self._choice(expected))
        return Continuation(tokens[len(prompt) :], choices, (own or tokens)[len(prompt) :], lowest)

    async def _free_run(self, tokens: list[int], outputs: Tensors, steps: int, run: Step) -> list[int]:
        for _ in range(steps):
            outputs = await run(self.decoder.inputs(tokens, len(tokens) - 1, outputs))
            tokens.append(self._choice(outputs))
        return tokens

    async def _prompt(self, index: int) -> list[int]:
        return list((await self.fed(index)).tensors[self.decoder.roles["input_ids"].name][0].tolist())

    def _choice(self, outputs: Tensors) -> int:
        logits = outputs[self.decoder.logits]
        return int(logits.reshape(-1, logits.shape[-1])[-1].argmax())
