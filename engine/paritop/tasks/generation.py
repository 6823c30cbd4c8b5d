"""Generation: how far the conversion's probabilities lie from the source's, and whether it writes the same tokens."""

import math
import os
from collections.abc import Callable, Sequence
from difflib import SequenceMatcher

import numpy as np

from paritop.core.tensors import Array
from paritop.data.data_set import DataItem
from paritop.data.decoding import Continuation
from paritop.metrics.decibels import show_share
from paritop.metrics.logits import compare_logits, show_kl
from paritop.results import TaskKind, TaskResult, WrittenTexts, WrittenToken
from paritop.tasks.scorer import ChangedSamples, certainty, changed
from paritop.verdict.chance import Tally
from paritop.verdict.task_rule import Divergences, TaskTallies

_MOST_POSITIONS = 1024


class LogitFigures:
    """Pools the figures of the logits over the tokens of the data, or else over those that the source writes."""

    def __init__(self, is_encoded: bool) -> None:
        self._is_encoded = is_encoded
        self._read: list[Array] = []
        self._written: list[Array] = []
        """For each sample, the sums of `TokenFigures`' fields, and then the number of tokens."""
        self._kl: list[Array] = []
        self._prompts: list[int] = []

    def add(self, found: Continuation) -> Array:
        """Returns the KL divergence after each token."""
        figures = compare_logits(found.expected, found.actual, [*found.prompt[1:], *found.tokens])
        table, first = np.stack([*vars(figures).values(), np.isfinite(figures.kl)]), len(found.prompt) - 1
        self._read.append(np.nansum(table[:, :first], axis=1))
        self._written.append(np.nansum(table[:, first:], axis=1))
        self._kl.append(figures.kl.astype(np.float32))
        self._prompts.append(first)
        return self._kl[-1]

    @property
    def _has_text(self) -> bool:
        return not self._is_encoded and any(each[-1] for each in self._read)

    def divergences(self) -> Divergences | None:
        read, written = (np.reshape(each, (-1, 5)) for each in (self._read, self._written))
        pooled = read if self._has_text else written
        if not (tokens := pooled[:, -1].sum()):
            return None
        return Divergences(
            kl=Tally.of(pooled[:, 0], pooled[:, -1]),
            same_top=float(pooled[:, 1].sum() / tokens),
            while_writing=Tally.of(written[:, 0], written[:, -1]) if self._has_text else None,
        )

    def figures(self) -> dict[str, float]:
        kl, same_top, source, converted, tokens = np.reshape(
            self._read if self._has_text else self._written, (-1, 5)
        ).sum(axis=0)
        if not tokens:
            return {}
        parts = [each[:first] for each, first in zip(self._kl, self._prompts, strict=True)]
        figures = {
            "kl": kl / tokens,
            "kl_p99": np.nanpercentile(np.concatenate(parts if self._has_text else self._kl), 99),
            "same_top": same_top / tokens,
            "source_perplexity": math.exp(source / tokens),
            "converted_perplexity": math.exp(converted / tokens),
            "tokens": tokens,
        }
        return {name: float(each) for name, each in figures.items()}

    def by_position(self) -> tuple[float, ...]:
        sums, counts = np.zeros((2, min(max(map(len, self._kl), default=0), _MOST_POSITIONS)))
        for each in (each[:_MOST_POSITIONS] for each in self._kl):
            sums[: len(each)] += np.nan_to_num(each)
            counts[: len(each)] += np.isfinite(each)
        return rounded(sums / np.maximum(counts, 1))


class GenerationScorer:
    def __init__(self, decode: Callable[[Sequence[int]], str], is_encoded: bool) -> None:
        self._decode, self._logits = decode, LogitFigures(is_encoded)
        self._tokens: list[int] = []
        self._equal: list[int] = []
        """For each prompt."""
        self._changed = ChangedSamples()

    @property
    def steps(self) -> int:
        return sum(self._tokens)

    def add(self, index: int, item: DataItem, found: Continuation) -> None:
        kl = self._logits.add(found)
        same = [token == choice for token, choice in zip(found.tokens, found.choices, strict=True)]
        self._tokens.append(len(same))
        self._equal.append(sum(same))
        if all(same):
            return

        def written() -> WrittenTexts:
            sides = found.tokens, found.own_tokens
            source, converted = marked(sides, [self._pieces(each) for each in sides])
            return WrittenTexts(source=source, converted=converted, kl=rounded(kl), prompt_tokens=len(found.prompt))

        texts = self._decode(found.tokens), self._decode(found.own_tokens)
        self._changed.add(changed(index, item, *texts, 1 - sum(same) / len(same), same.index(False)), written=written)

    def _pieces(self, tokens: Sequence[int]) -> list[str]:
        """What each token adds to the text. A character of several tokens goes with the last of them."""
        text = self._decode(tokens)
        starts = (self._decode(tokens[: at + 1]) for at in range(len(tokens)))
        ends = [len(os.path.commonprefix([each, text])) for each in starts]  # noqa: RUF071
        ends = np.maximum.accumulate(ends).tolist()
        return [text[start:end] for start, end in zip([0, *ends], ends, strict=False)]

    def result(self) -> tuple[TaskResult, TaskTallies]:
        tallies = TaskTallies(Tally.of(self._equal, self._tokens), divergences=self._logits.divergences())
        figures, summary = self._logits.figures(), f"{sum(self._equal)} of {self.steps} written tokens are the same"
        if figures:
            summary = f"KL {show_kl(figures['kl'])}, {show_share(figures['same_top'])} same top tokens; {summary}"
        result = TaskResult(
            kind=TaskKind.GENERATION,
            samples=len(self._tokens),
            agreement=tallies.agreement.share,
            changed=self._changed.all(),
            summary=summary,
            figures=figures,
            certainty=certainty(tallies, len(self._tokens), "prompts"),
            kl_by_position=self._logits.by_position(),
        )
        return result, tallies


def rounded(kl: Array) -> tuple[float, ...]:
    return tuple(float(f"{each:.3g}") for each in np.nan_to_num(kl))


def marked(keys: Sequence[Sequence[object]], texts: Sequence[Sequence[str]]) -> list[tuple[WrittenToken, ...]]:
    """Both sides' tokens or words. Those differ whose keys lie in no run that the two have in common."""
    runs = SequenceMatcher(None, *keys, autojunk=False).get_matching_blocks()
    common = [{run[side] + at for run in runs for at in range(run.size)} for side in (0, 1)]
    return [
        tuple(WrittenToken(text=text, differs=at not in same) for at, text in enumerate(side))
        for side, same in zip(texts, common, strict=True)
    ]
