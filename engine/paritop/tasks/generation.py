"""Generation: how far the conversion's probabilities lie from the source's, and whether it writes the same tokens."""

import math
import os
from collections.abc import Callable, Sequence
from difflib import SequenceMatcher

import numpy as np

from paritop.core.tensors import Array
from paritop.data.data_set import DataItem
from paritop.data.decoding import Continuation
from paritop.metrics.logits import compare_logits
from paritop.results import TaskKind, TaskResult, WrittenTexts, WrittenToken
from paritop.tasks.scorer import ChangedSamples, certainty, changed
from paritop.verdict.chance import Tally
from paritop.verdict.task_rule import Divergences, TaskTallies

_MOST_POSITIONS = 1024


class LogitFigures:
    """Pools the figures of the logits over the tokens of the data, or else over those that the source writes."""

    def __init__(self, is_encoded: bool) -> None:
        self._is_encoded = is_encoded
        self._sums: list[list[Array]] = []
        """For each sample, over the tokens of its text, over all, and over those that come on the cache.

        Each has the sums of `TokenFigures`' fields, and then the number of tokens.
        """
        self._kl: list[Array] = []
        self._kl_of_texts: list[Array] = []

    def add(self, found: Continuation) -> Array:
        """Add one prompt's logits, and return the KL divergence after each token."""
        figures = compare_logits(found.expected, found.actual, [*found.prompt[1:], *found.tokens])
        table, end = np.stack([*vars(figures).values(), np.isfinite(figures.kl)]), len(found.prompt)
        self._sums.append([np.nansum(each, axis=1) for each in (table[:, : end - 1], table, table[:, end:])])
        self._kl.append(figures.kl.astype(np.float32))
        self._kl_of_texts.append(self._kl[-1][: end - 1])
        return self._kl[-1]

    @property
    def tokens(self) -> int:
        return sum(map(len, self._kl))

    def _pooled(self) -> tuple[Array, Array | None]:
        """The sums that the figures come from, and those on the cache if they are others."""
        sums: Array = np.reshape(self._sums, (-1, 3, 5))
        texts, whole, cached = sums[:, 0], sums[:, 1], sums[:, 2]
        return (texts, cached) if texts[:, -1].any() and not self._is_encoded else (whole, None)

    def divergences(self) -> Divergences | None:
        pooled, cached = self._pooled()
        if not (tokens := pooled[:, -1].sum()):
            return None
        return Divergences(
            kl=Tally.of(pooled[:, 0], pooled[:, -1]),
            same_top=float(pooled[:, 1].sum() / tokens),
            on_cache=None if cached is None else Tally.of(cached[:, 0], cached[:, -1]),
        )

    def figures(self) -> dict[str, float]:
        pooled, cached = self._pooled()
        kl, same_top, source, converted, tokens = pooled.sum(axis=0)
        if not tokens:
            return {}
        figures = {
            "kl": kl / tokens,
            "kl_p99": np.nanpercentile(np.concatenate(self._kl if cached is None else self._kl_of_texts), 99),
            "same_top": same_top / tokens,
            "source_perplexity": math.exp(source / tokens),
            "converted_perplexity": math.exp(converted / tokens),
            "tokens": tokens,
        }
        if cached is not None and cached[:, -1].any():
            figures["kl_on_cache"] = cached[:, 0].sum() / cached[:, -1].sum()
        return {name: float(each) for name, each in figures.items()}

    def by_position(self) -> tuple[float, ...]:
        sums, counts = np.zeros((2, min(max(map(len, self._kl), default=0), _MOST_POSITIONS)))
        for each in (each[:_MOST_POSITIONS] for each in self._kl):
            sums[: len(each)] += np.nan_to_num(each)
            counts[: len(each)] += np.isfinite(each)
        return rounded(sums / np.maximum(counts, 1))


class GenerationScorer:
    """Counts the steps at which the conversion would have chosen the source's token."""

    def __init__(self, decode: Callable[[Sequence[int]], str]) -> None:
        self._decode = decode
        self._tokens: list[int] = []
        self._equal: list[int] = []
        """For each prompt, the number of steps at which both choose the same token."""
        self._changed = ChangedSamples()

    def add(self, index: int, item: DataItem, found: Continuation, kl: Array) -> None:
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
        tallies = TaskTallies(Tally.of(self._equal, self._tokens))
        result = TaskResult(
            kind=TaskKind.GENERATION,
            samples=len(self._tokens),
            agreement=tallies.agreement.share,
            changed=self._changed.all(),
            summary=f"{sum(self._equal)} of {sum(self._tokens)} written tokens are the same",
            certainty=certainty(tallies, len(self._tokens), "prompts"),
        )
        return result, tallies


def rounded(kl: Array) -> tuple[float, ...]:
    return tuple(float(f"{each:.3g}") for each in np.nan_to_num(kl))


def marked(keys: Sequence[Sequence[object]], texts: Sequence[Sequence[str]]) -> list[tuple[WrittenToken, ...]]:
    """Both sides' tokens or words, marked as differing if their keys lie in no run that the two have in common."""
    runs = SequenceMatcher(None, keys[0], keys[1], autojunk=False).get_matching_blocks()
    common = [{run[side] + at for run in runs for at in range(run.size)} for side in (0, 1)]
    return [
        tuple(WrittenToken(text=text, differs=at not in same) for at, text in enumerate(side))
        for side, same in zip(texts, common, strict=True)
    ]
