"""Getting a result's tensors from the engine, and reducing them off the event loop."""

import asyncio
from dataclasses import replace

from paritop import Engine, ParitopError, Result, Verdict
from paritop.history.changes import output_snr_db
from paritop.results import OutputResult, Reason
from paritop.values import Values
from paritop_tui.figures.logits import summarise_logits
from paritop_tui.figures.summary import TensorFigures, summarise
from paritop_tui.formatting.language import holds_logits
from paritop_tui.formatting.text import printable

_SEARCHED_SAMPLES = 16


def worst_first(result: Result) -> list[int]:
    """The positions in `result.outputs`, with the worst output first."""

    def rank(output: OutputResult) -> tuple[bool, bool, float]:
        figure = output_snr_db(output)
        return output.metrics is None, output.verdict is not Verdict.FAIL, 0 if figure is None else figure

    return sorted(range(len(result.outputs)), key=lambda position: rank(result.outputs[position]))


def sample_count(result: Result) -> int:
    """The ordinary samples, and after them the probe that it fails on, if any."""
    return max(result.samples, result.failing_input.sample + 1 if result.failing_input else 0)


def sample_name(result: Result, sample: int) -> str:
    is_probe = result.failing_input and sample == result.samples
    return result.failing_input.description if result.failing_input and is_probe else result.sample_name(sample)


class FigureLoader:
    """The figures of a result's outputs, or of one of its layers. It keeps the tensors of one sample."""

    def __init__(self, engine: Engine, result: Result, layer: str | None = None) -> None:
        self._engine, self._result, self._layer = engine, result, layer
        self._kept: tuple[int, Values] | None = None

    async def figures(self, sample: int, position: int = 0) -> TensorFigures:
        """The figures of one tensor on one sample. Raises ParitopError with the reason if there are none."""
        if self._kept is None or self._kept[0] != sample:
            self._kept = None
            values = await self._engine.values(self._result.cell, sample, self._layer)
            if _basis(self._result) not in map(_basis, self._engine.report().results):
                raise ParitopError("There is a newer result than this one")
            self._kept = sample, values
        if not self._layer and holds_logits(self._result, self._result.outputs[position]):
            return await asyncio.to_thread(summarise_logits, self._kept[1].tensors[position])
        names = None if self._layer else _class_names(self._result, self._result.outputs[position])
        figures = await asyncio.to_thread(summarise, self._kept[1].tensors[position], names)
        # The verdict leaves padding out, and holds a faint sample's error against a typical sample's signal.
        judged = None if self._layer or figures.broken else self._result.outputs[position].snr_of_samples.get(sample)
        return figures if judged is None else replace(figures, snr_db=judged)

    async def telling_sample(self, position: int) -> int:
        """The sample on which this output agrees least, or an early one with its NaN, which has no size.

        A probe that the pair fails on goes before all of them.
        """
        output, failing = self._result.outputs[position], self._result.failing_input
        if failing and failing.sample == self._result.samples:
            return failing.sample
        if output.reason is Reason.NOT_FINITE:
            outputs = FigureLoader(self._engine, self._result) if self._layer else self
            for sample in range(min(self._result.samples, _SEARCHED_SAMPLES)):
                if (await outputs.figures(sample, position)).broken:
                    return sample
        if (task := self._result.task) and task.changed and holds_logits(self._result, output):
            return max(task.changed, key=lambda each: each.severity).index
        figures = output.snr_of_samples
        return min(figures, key=figures.__getitem__, default=0)


def _class_names(result: Result, output: OutputResult) -> dict[int, str] | None:
    """The known class names by index. None for an output that holds no class scores."""
    if output.metrics is None or output.metrics.top1 is None:
        return None
    task = result.task
    return {each.index: printable(each.name) for each in task.classes} if task and output.source in task.outputs else {}


def _basis(result: Result) -> object:
    return result.cell, result.source_hash, result.converted_hash, result.seed, result.inputs, len(result.outputs)
