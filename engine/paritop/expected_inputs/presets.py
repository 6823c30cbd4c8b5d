"""Choosing how pictures are preprocessed, for a source whose files and graph do not say."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import NamedTuple

from paritop.config.schema import DetectionsTolerance
from paritop.core.tensors import Tensors
from paritop.data.opening import StreamRequest, open_stream
from paritop.data.preprocessing.picture_recipes import PRESETS, Basis, FoundPreset, Span
from paritop.data.stream import DataStream, EndOfDataError
from paritop.errors import RefusedError
from paritop.expected_inputs.first_norm import FirstNorm
from paritop.results import TaskKind
from paritop.tasks.choice import TaskChoice, TaskClues, choose_task
from paritop.tasks.scorer import ScoredSample
from paritop.verdict import limits

_CANDIDATES = ("imagenet", "inception", "unit", "pixels", "caffe")
"""The presets to try, the commonest first."""
_SAME_VALUES = ("letterbox", "unit")
"""Presets that differ only in how a picture is resized. A detector may take either, so only the better is kept."""
_FOR_SCORES, _FOR_THE_NORM = 48, 12
"""How many pictures are tried."""

OpenNorm = Callable[[str, Tensors], AbstractAsyncContextManager[FirstNorm | None]]
"""Opens the source's first batch norm, given an input's name and values for all inputs."""


class _Scored(NamedTuple):
    score: float
    is_competent: bool
    """The score is better than chance."""
    kind: TaskKind


@dataclass(frozen=True)
class PresetSearch:
    request: StreamRequest
    boxes_rule: DetectionsTolerance | None
    run_source: Callable[[Tensors], Awaitable[Tensors]]
    open_norm: OpenNorm

    async def best(self) -> FoundPreset | None:
        """Choose a preset by the source's score if there are labels, and then by its first norm.

        None if neither tells.
        """
        by_score = await self._by_score()
        by_norm = await self._by_norm(list(by_score or _CANDIDATES)) if len(by_score) != 1 else []
        if not (names := by_norm or list(by_score)):
            return None
        rivals = tuple(PRESETS[name].span for name in names[1:])
        return FoundPreset(names[0], Basis.LABELS if by_score else Basis.NORM, rivals, by_score.get(names[0], 0))

    async def with_rival(self, found: FoundPreset, span: Span) -> FoundPreset:
        """Add the calibrated range as a rival of the preset, if the source scores as well on it.

        The source may take none of the presets, and that range is then no fault.
        """
        stream = await self._stream(found._replace(span=span), _FOR_SCORES)
        scored = await self._score(stream)
        is_rival = scored and _is_within_chance(scored.score, found.score, stream.count)
        return found._replace(rivals=(*found.rivals, span)) if is_rival else found

    async def _stream(self, preset: FoundPreset | str, count: int) -> DataStream:
        preset = FoundPreset(preset, Basis.GUESS) if isinstance(preset, str) else preset
        stream = await asyncio.to_thread(open_stream, self.request.trying(preset, count))
        assert stream
        return stream

    async def _by_score(self) -> dict[str, float]:
        """The source's score with the best preset, and with those within chance of it, best first."""
        scores: dict[str, float] = {}
        competent, finds_objects, count = False, False, 0
        for name in (*_CANDIDATES, "letterbox"):
            if name == "letterbox" and not finds_objects:
                continue
            try:
                if not (found := await self._score(stream := await self._stream(name, _FOR_SCORES))):
                    return {}
            except RefusedError:
                continue
            scores[name], competent, count = found.score, competent or found.is_competent, stream.count
            finds_objects = found.kind is TaskKind.DETECTION
        if scores.keys() >= {*_SAME_VALUES}:
            del scores[min(_SAME_VALUES, key=scores.__getitem__)]
        ranked = sorted(scores.items(), key=lambda each: -each[1]) if competent else []
        return {name: score for name, score in ranked if _is_within_chance(score, ranked[0][1], count)}

    async def _score(self, stream: DataStream) -> _Scored | None:
        """The source's score on this stream. None if the data has no labels for its task."""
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
        if not choice or (result := choice.scorer.result()[0]).source_score is None:
            return None
        return _Scored(result.source_score, choice.scorer.is_competent, result.kind)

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
        """The preset whose pictures best fit the first norm's statistics, followed by those that fit nearly as well."""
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


def _is_within_chance(score: float, best: float, count: int) -> bool:
    """Whether `score` is within two standard errors of `best`, for the difference of two shares of `count` samples."""
    return score >= best - 2 * math.sqrt((best * (1 - best) + score * (1 - score) + 1 / count) / count)


async def _sample(stream: DataStream, index: int) -> Tensors | None:
    try:
        return await stream.tensors(index) if index < stream.count else None
    except EndOfDataError:
        return None
