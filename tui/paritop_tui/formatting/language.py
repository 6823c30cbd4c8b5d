"""The figures of language and speech models, in the order in which they are shown."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from paritop import frontend
from paritop.history.changes import KL, SPECTRAL_DISTANCE, show_figure
from paritop.results import InputMatch, OutputResult, Result, TaskKind
from paritop_tui.formatting.units import TOKENS_PER_SECOND, share, token_rate


class LanguageFigure(NamedTuple):
    title: str
    key: str
    """Its key in `TaskResult.figures`."""
    show: Callable[[float], str]
    meaning: str = ""

    def of(self, result: Result) -> float | None:
        return result.task.figures.get(self.key) if result.task else None

    def of_source(self, result: Result) -> float | None:
        """The source's value of this figure. None for one that compares the two sides."""
        key = self.key.replace("converted_", "source_")
        return result.task.figures.get(key) if result.task and key != self.key else None

    def text(self, result: Result) -> str:
        return "" if (value := self.of(result)) is None else self.show(value)

    def source_text(self, results: Sequence[Result]) -> str:
        """The source's value as text, or "" if the results differ on it, as on different data. A speed may differ."""
        texts = [self.show(each) for each in map(self.of_source, results) if each is not None]
        return texts[0] if len(set(texts)) == 1 or (texts and self is SPEED) else ""


def _perplexity(value: float) -> str:
    return f"{value:.2f}" if value < 1000 else f"{value:.0f}" if value < 1e7 else f"{value:.0e}"


DIVERGENCE = LanguageFigure("KL", KL, partial(show_figure, KL), "nats a token, and 0 is equal")
SAME_TOP = LanguageFigure("same top", "same_top", share, "of the likeliest tokens")
WORD_ERRORS = LanguageFigure("WER", "converted_wer", share, "of the words are wrong")
PERPLEXITY = LanguageFigure("perplexity", "converted_perplexity", _perplexity)
SPECTRA = LanguageFigure("spectra", SPECTRAL_DISTANCE, partial(show_figure, SPECTRAL_DISTANCE), "apart")
LENGTH = LanguageFigure("length", "length_change", "{:+z.1%}".format)
SPEED = LanguageFigure("speed", TOKENS_PER_SECOND, token_rate)
QUALITIES = DIVERGENCE, SAME_TOP, WORD_ERRORS, PERPLEXITY, SPECTRA, LENGTH


def qualities_of(results: Sequence[Result]) -> list[LanguageFigure]:
    """The figures of quality that any of these results has."""
    return [figure for figure in QUALITIES if any(figure.of(each) is not None for each in results)]


def figure_rows(result: Result) -> Iterator[tuple[str, str]]:
    """A label and a sentence for each figure that it has."""
    for figure in (*QUALITIES, SPEED):
        if (value := figure.of(result)) is not None:
            source = figure.of_source(result)
            before = "" if source is None else f"{figure.show(source)} → "
            change = f"({value / source - 1:+z.1%})" if figure is PERPLEXITY and source else ""
            yield figure.title, f"{before}{figure.show(value)} {change or figure.meaning}".rstrip()


def holds_logits(result: Result, output: OutputResult) -> bool:
    """Whether an output is a decoder's logits.

    A decoder's, whose decibels say little: a shift of all of them changes nothing, and most are of no weight.
    """
    task = result.task
    is_decoder = task is not None and task.kind in (TaskKind.GENERATION, TaskKind.TRANSCRIPTION)
    return is_stepped(result) or bool(task and is_decoder and task.outputs[:1] == (output.source,))


def is_stepped(result: Result) -> bool:
    """Whether the pair is stepped: each sample is a whole text, which either side takes in its own steps."""
    return {each.source for each in result.inputs} >= set(frontend.STEP_INPUTS)


def can_be_mended(result: Result) -> bool:
    """Whether advice is worth offering. It mends one graph, which gives the same outputs on every run."""
    return not is_stepped(result) and not (result.task and result.task.kind is TaskKind.VOICE)


def own_inputs(result: Result) -> tuple[InputMatch, ...]:
    """The inputs to show. A stepped pair has none, since its inputs are paritop's own and no file has them."""
    return () if is_stepped(result) else result.inputs
