"""Choosing how pictures are preprocessed, for a source whose files and graph do not say."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass

from paritop.config.schema import DetectionsTolerance
from paritop.core.tensors import Tensors
from paritop.data.opening import StreamRequest, open_stream
from paritop.data.preprocessing.picture_recipes import Basis, FoundPreset
from paritop.data.stream import DataStream, EndOfDataError
from paritop.errors import RefusedError
from paritop.expected_inputs.first_norm import FirstNorm
from paritop.tasks.choice import TaskChoice, TaskClues, choose_task
from paritop.tasks.scorer import ScoredSample
from paritop.verdict import limits

_CANDIDATES = ("imagenet", "inception", "unit", "pixels", "caffe")
"""The commonest first."""
_FOR_SCORES, _FOR_THE_NORM = 48, 12
"""How many pictures are tried."""

OpenNorm = Callable[[str, Tensors], AbstractAsyncContextManager[FirstNorm | None]]
"""Given an input's name, and values for all inputs."""


@dataclass(frozen=True)
class PresetSearch:
    request: StreamRequest
    boxes_rule: DetectionsTolerance | None
    run_source: Callable[[Tensors], Awaitable[Tensors]]
    open_norm: OpenNorm

    async def best(self) -> FoundPreset | None:
        """By the source's score where there are labels, and then by its first norm. None if neither tells."""
        by_score = await self._by_score()
        if len(by_score) == 1:
            return FoundPreset(by_score[0], Basis.LABELS)
        by_norm = await self._by_norm(by_score or list(_CANDIDATES))
        if not (names := by_norm or by_score):
            return None
        return FoundPreset(names[0], Basis.LABELS if by_score else Basis.NORM, tuple(names[1:]))

    async def _stream(self, preset: str, count: int) -> DataStream:
        stream = await asyncio.to_thread(open_stream, self.request.trying(FoundPreset(preset, Basis.GUESS), count))
        assert stream
        return stream

    async def _by_score(self) -> list[str]:
        """The best, and those that chance could have put behind it."""
        scores: dict[str, float] = {}
        competent, count = False, 0
        for name in _CANDIDATES:
            try:
                if not (found := await self._score(stream := await self._stream(name, _FOR_SCORES))):
                    return []
            except RefusedError:
                continue
            scores[name], competent, count = found[0], competent or found[1], stream.count
        if not competent:
            return []
        best = max(scores.values())
        margin = {
            name: 2 * math.sqrt((best * (1 - best) + each * (1 - each) + 1 / count) / count)
            for name, each in scores.items()
        }
        return sorted((name for name in scores if scores[name] >= best - margin[name]), key=lambda name: -scores[name])

    async def _score(self, stream: DataStream) -> tuple[float, bool] | None:
        """The source's, and whether that is beyond luck. None if the data has no labels for its task."""
        choice: TaskChoice | None = None
        index = 0
        while (inputs := await _sample(stream, index)) is not None:
            outputs = await self.run_source(inputs)
            choice = choice or await asyncio.to_thread(choose_task, self._clues(stream, outputs))
            if not choice:
                return None
            answers, placement = [outputs[name] for name in choice.outputs], (await stream.fed(index)).placement
            item = stream.item(index)
            choice.scorer.add(
                ScoredSample(index=index, item=item, source=answers, converted=answers, placement=placement)
            )
            index += 1
        score = choice.scorer.result()[0].source_score if choice else None
        return (score, choice.scorer.is_competent) if choice and score is not None else None

    def _clues(self, stream: DataStream, outputs: Tensors) -> TaskClues:
        return TaskClues(
            data=stream.data,
            card=stream.card,
            options=self.request.options,
            outputs=outputs,
            boxes_rule=self.boxes_rule,
            channels_last=self.request.channels_last,
        )

    async def _by_norm(self, names: list[str]) -> list[str]:
        """The one whose pictures come nearest to the norm's statistics, and those that are not much further."""
        streams = {name: await self._stream(name, _FOR_THE_NORM) for name in names}
        if (first := await _sample(streams[names[0]], 0)) is None:
            return []
        async with self.open_norm(streams[names[0]].inputs[0], first) as norm:
            if not norm or not await norm.input_statistics():
                return []
            misfits = {}
            for name, stream in streams.items():
                samples = [await _sample(stream, index) for index in range(stream.count)]
                misfits[name] = await norm.misfit([each for each in samples if each is not None])
        best = min(misfits.values())
        near = (name for name in misfits if misfits[name] <= best + limits.NORM_MISFIT / 2)
        return sorted(near, key=misfits.__getitem__) if best < limits.NORM_MISFIT else []


async def _sample(stream: DataStream, index: int) -> Tensors | None:
    try:
        return await stream.tensors(index) if index < stream.count else None
    except EndOfDataError:
        return None
