"""Following the task while a check's samples run."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from types import EllipsisType

import numpy as np

from paritop.checks.spec import CheckOptions
from paritop.config.schema import DetectionsTolerance
from paritop.core.counterparts import SampleOutputs
from paritop.core.layouts import picture_size
from paritop.core.model import Precision
from paritop.core.quantization import decode
from paritop.core.tensors import Array, Tensors
from paritop.data.preprocessing.feeder import Placement
from paritop.data.stream import DataStream
from paritop.inputs.masks import AttentionMask
from paritop.inputs.samples import Sample
from paritop.mapping.tensor_mapping import TensorMapping
from paritop.tasks.choice import TaskChoice, TaskClues, choose_task
from paritop.tasks.scorer import ScoredSample
from paritop.verdict.evidence import TaskEvidence

_NO_TASK = "Its task is not known, so it is judged by its outputs alone. Name one in paritop.toml, as `task`."
_GUESSED = 'Its task looks like {0}. To be judged by that, add to paritop.toml: task = "{0}"'


class TaskRun:
    def __init__(
        self,
        mapping: TensorMapping,
        stream: DataStream,
        options: CheckOptions,
        precision: Precision,
        channels_last: bool,
    ) -> None:
        self._mapping, self._stream, self._options = mapping, stream, options
        self._precision, self._channels_last = precision, channels_last
        self._choice: TaskChoice | None = None
        self._has_chosen = self._is_broken = False
        self._undefined = 0

    async def add(
        self, sample: Sample, run: SampleOutputs, run_converted: Callable[[Sample], Awaitable[Tensors]]
    ) -> None:
        await self.score(sample, *self.real_values(run))

    async def score(self, sample: Sample, expected: Tensors, actual: Tensors) -> None:
        placement = (await self._stream.fed(sample.index)).placement or _whole_input(sample.source)
        if not self._has_chosen:
            self._choice = await asyncio.to_thread(choose_task, self._clues(expected, placement))
            self._has_chosen = True
        if not (choice := self._choice) or self._is_broken:
            return
        if not actual.keys() >= {*choice.outputs}:
            self._is_broken = True  # The outputs' own verdict reports what is missing.
            return
        padding = AttentionMask.of(self._mapping.feeds, sample.source).padding
        for row in _rows_of_batch(
            sample.source, [side[name] for side in (expected, actual) for name in choice.outputs]
        ):
            source, converted = ([side[name][row] for name in choice.outputs] for side in (expected, actual))
            if any(np.isnan(each).any() for each in source):
                self._undefined += 1
                continue
            scored = ScoredSample(
                index=sample.index,
                item=self._stream.item(sample.index),
                source=source,
                converted=converted,
                placement=placement,
                kept_tokens=None if padding is None else ~padding[row][0],
            )
            await asyncio.to_thread(choice.scorer.add, scored)

    def real_values(self, run: SampleOutputs) -> tuple[Tensors, Tensors]:
        """Both sides' dequantized outputs, in the source's names and layouts. A misshapen one is left out."""
        expected, actual = {}, {}
        for output in self._mapping.output_mappings:
            name = output.source.name
            expected[name] = decode(run[0][name], output.source)
            if output.converted and (aligned := output.align(run)) is not None:
                stored = run[1][output.converted.name]  # A waveform keeps its own length.
                actual[name] = output.to_real(aligned if aligned.size == stored.size else stored)
            elif output.converted and self._boxes_rule and run[1][output.converted.name].ndim == expected[name].ndim:
                actual[name] = output.to_real(run[1][output.converted.name])  # Another number of boxes.
        return expected, actual

    @property
    def _boxes_rule(self) -> DetectionsTolerance | None:
        return self._options.boxes_rule(self._precision)

    def _clues(self, outputs: Tensors, placement: Placement | None) -> TaskClues:
        return TaskClues(
            data=self._stream.data,
            card=self._stream.card,
            options=self._options.chosen,
            outputs=outputs,
            boxes_rule=self._boxes_rule,
            channels_last=self._channels_last,
            placement=placement,
        )

    def evidence(self) -> TaskEvidence | None:
        if self._is_broken or not (choice := self._choice):
            return None
        result, tallies = choice.scorer.result()
        return TaskEvidence(
            result=replace(result, outputs=() if choice.scorer.unread else tuple(choice.outputs)),
            tallies=replace(tallies, partly_read=tuple(choice.outputs)) if choice.scorer.unread else tallies,
            too_few_samples=choice.scorer.too_few_samples,
            is_certain=choice.is_certain,
            doubt=choice.scorer.doubt,
            source_is_competent=choice.scorer.is_competent,
        )

    def notes(self, found: TaskEvidence | None) -> list[str]:
        notes = [*self._stream.data.notes, *((self._choice.note, self._choice.scorer.note) if self._choice else ())]
        if self._precision.coarseness and not self._options.chosen.task and not self._is_broken:
            notes.append(_NO_TASK if found is None else "" if found.is_certain else _GUESSED.format(found.result.kind))
        if self._precision.coarseness and found and found.is_certain and found.too_few_samples:
            notes.append(f"{found.too_few_samples}. Until then its outputs decide.")
        if self._precision.coarseness and self._choice and self._choice.scorer.unread:
            notes.append(
                f"{self._choice.scorer.unread}, so the task cannot pass those values. They keep the default rule."
            )
        if self._undefined:
            notes.append(f"The task leaves out {self._undefined} of the samples, on which the source gives NaN.")
        return list(filter(None, notes))


def _whole_input(inputs: Tensors) -> Placement | None:
    """The placement of a picture that is given as an array, and so fills the whole input."""
    if not (shape := next((each.shape for each in inputs.values() if each.ndim == 4 and each.size), None)):
        return None
    width, height = picture_size(shape)
    return Placement(0, 0, width, height, width, height)


def _rows_of_batch(inputs: Tensors, outputs: Sequence[Array]) -> list[slice | EllipsisType]:
    """The rows to score: each row of a batch that the user gave, or the whole of one that was filled with copies."""
    sizes = {len(each) if each.ndim > 1 else 1 for each in (*outputs, *list(inputs.values())[:1])}
    if len(sizes) > 1 or 1 in sizes or all((each == each[:1]).all() for each in inputs.values() if each.ndim > 1):
        return [...]
    return [slice(row, row + 1) for row in range(sizes.pop())]
