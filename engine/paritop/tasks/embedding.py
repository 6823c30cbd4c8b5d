"""Embeddings: how alike both models' vectors are, and whether each sample keeps its nearest neighbours."""

from dataclasses import dataclass, replace

import numpy as np

from paritop.config.schema import TaskTolerance
from paritop.core.sentence_model import SentenceModel, unit
from paritop.core.tensors import Array
from paritop.data.data_set import DataItem, DataKind
from paritop.data.model_card import ModelCard
from paritop.errors import ModelError
from paritop.metrics.shown import show_share
from paritop.results import ChangedSample, TaskKind, TaskResult
from paritop.tasks.scorer import ScoredSample, TaskScorer, certainty, changed, too_few
from paritop.verdict.chance import Tally
from paritop.verdict.limits import NEIGHBOUR_TIE
from paritop.verdict.task_rule import TaskTallies

MAX_NEIGHBOURS = 10
POOL_SAMPLES = 2000
"""Neighbours are sought among this many samples, so that memory does not grow with the data."""
_MAX_WIDTH = 4096
_BATCH = 256
_SAME_DISTANCE = 1e-6
"""Distances this close count as equal. Unit vectors in float32 are no more exact."""
_EXPORT_IT = "Export the model with all that makes its embedding inside"
_POOLING_WORDS = {
    "cls": "the first token",
    "lasttoken": "the last token",
    "max": "the tokens' maximum",
    "weightedmean": "the tokens' weighted mean",
}


@dataclass(frozen=True)
class _Embedded:
    index: int
    item: DataItem
    source: Array
    converted: Array


_Neighbours = tuple[list[int], list[ChangedSample]]
"""How many of its neighbours each sample keeps, and the samples that have another nearest one."""


class EmbeddingScorer(TaskScorer):
    """Scores embeddings by their cosine and their nearest neighbours.

    Where a model gives a vector for each token, its files say how they are pooled. Otherwise that is a guess, so the
    usual ways are all scored: the task fails only if all do, and passes only if all do.
    """

    def __init__(self, card: ModelCard | None = None, kind: DataKind = DataKind.ARRAYS) -> None:
        self._card, self._kind = card or ModelCard(), kind
        self._scorers = [_PooledScorer(SentenceModel(["mean"]))]
        self._has_tokens: bool | None = None
        self._is_stated = False

    def add(self, sample: ScoredSample) -> None:
        if self._has_tokens is None:
            self._has_tokens = sample.source[0].ndim == 3
            if self._has_tokens:
                self._choose_poolings()
        for scorer in self._scorers:
            scorer.add(sample)

    def result(self) -> tuple[TaskResult, TaskTallies]:
        usual, *others = [(scorer, *scorer.result()) for scorer in self._scorers]
        scored = [usual, *(each for each in others if each[0].tells_samples_apart)]
        shares = [1.0 if result.agreement is None else result.agreement for _, result, _ in scored]
        limit = TaskTolerance().least_agreement
        scorer, result, tallies = scored[int(np.argmax(np.minimum(shares, limit)))]
        self.too_few_samples = scorer.too_few_samples
        if not self._has_tokens:
            return result, tallies
        if unknown := scorer.model.unknown:
            self.too_few_samples = f"paritop cannot compute {unknown}, which follows the pooling. {_EXPORT_IT}"
        elif len(shares) > 1 and min(shares) < limit and not self.too_few_samples:
            step = "Put sentence-transformers' modules.json and 1_Pooling beside it"
            self.too_few_samples = (
                f"Nothing says how its tokens are pooled, and by {_words(scored[int(np.argmin(shares))][0].model)} "
                f"{show_share(min(shares))} of the neighbours are kept. "
                + (step if self._kind is DataKind.TEXTS else _EXPORT_IT)
            )
        origin = ", as modules.json says" if self._is_stated else ""
        return replace(result, summary=f"{result.summary}, by {_words(scorer.model)}{origin}"), tallies

    def _choose_poolings(self) -> None:
        are_texts = self._kind is DataKind.TEXTS
        if are_texts and (stated := self._card.sentence_model()):
            self._scorers, self._is_stated = [_PooledScorer(stated)], True
        elif are_texts or self._kind is DataKind.PICTURES:
            is_decoder = are_texts and "num_key_value_heads" in self._card.config
            self._scorers.append(_PooledScorer(SentenceModel(["lasttoken" if is_decoder else "cls"])))


class _PooledScorer(TaskScorer):
    def __init__(self, model: SentenceModel) -> None:
        self.model = model
        self.tells_samples_apart = True
        self._cosines: list[float] = []
        self._pool: list[_Embedded] = []
        self._waiting: list[_Embedded] = []
        self._later: _Neighbours = [], []
        """Samples past the pool seek their neighbours in it, a batch at a time, and are then forgotten."""

    def add(self, sample: ScoredSample) -> None:
        sides = sample.source, sample.converted
        source, converted = (_vector(side[0], sample.kept_tokens, self.model) for side in sides)
        self._cosines.append(float(source @ converted) if source.any() or converted.any() else 1.0)
        if not self._pool or self._pool[0].source.shape == source.shape:
            place = self._pool if len(self._pool) < POOL_SAMPLES else self._waiting
            place.append(_Embedded(sample.index, sample.item, source, converted))
        if len(self._waiting) == _BATCH:
            self._seek(self._waiting, self._later)
            self._waiting = []

    @property
    def _count(self) -> int:
        return min(max((len(self._pool) - 1) // 4, 1), MAX_NEIGHBOURS)

    def result(self) -> tuple[TaskResult, TaskTallies]:
        pool, cosine, count = self._pool, float(np.mean(self._cosines or [1.0])), self._count
        kept, differing = found = list(self._later[0]), list(self._later[1])
        different = len({hash(each.source.tobytes()) for each in pool})
        self.too_few_samples, self.tells_samples_apart = too_few(different, "different samples"), different > 1
        if len(pool) > 2:
            self._seek([*pool, *self._waiting], found)
        tallies, summary = TaskTallies(Tally.of(kept, [count] * len(kept))), f"the mean cosine is {cosine:.5f}"
        if (agreement := tallies.agreement.share) is not None:
            summary = f"{show_share(agreement)} of each sample's {count} nearest neighbours are kept, and {summary}"
        result = TaskResult(
            kind=TaskKind.EMBEDDING,
            samples=len(self._cosines),
            agreement=agreement,
            changed=tuple(sorted(differing, key=lambda each: each.index)),
            summary=summary,
            figures={"cosine": cosine, "lowest_cosine": min(self._cosines, default=1.0), "neighbours": count},
            certainty=certainty(tallies, len(kept), "samples"),
        )
        return result, tallies

    def _seek(self, samples: list[_Embedded], found: _Neighbours) -> None:
        """Count how many of its nearest neighbours each sample keeps, and add that to `found`.

        A neighbour is kept if the source too has it among the nearest, or barely behind the last of those.
        """
        pool, count = self._pool, self._count
        sources, conversions = np.stack([each.source for each in pool]), np.stack([each.converted for each in pool])
        places = {id(each): at for at, each in enumerate(pool)}
        for start in range(0, len(samples), _BATCH):
            batch = samples[start : start + _BATCH]
            own = np.array([places.get(id(each), -1) for each in batch])[:, None] == np.arange(len(pool))
            source = np.where(own, np.inf, _distances([each.source for each in batch], sources))
            converted = np.where(own, np.inf, _distances([each.converted for each in batch], conversions))
            chosen = np.take_along_axis(source, np.argsort(converted, axis=1, kind="stable")[:, :count], axis=1)
            ordered = np.sort(source, axis=1)
            tie = np.maximum(NEIGHBOUR_TIE * (ordered[:, (len(pool) - 1) // 2] - ordered[:, 0]), _SAME_DISTANCE)
            kept = (chosen <= (ordered[:, count - 1] + tie)[:, None]).sum(axis=1).tolist()
            found[0].extend(kept)
            for at in np.flatnonzero(chosen[:, 0] > ordered[:, 0] + tie):
                before, after = (_told(pool[side[at].argmin()].item) for side in (source, converted))
                found[1].append(changed(batch[at].index, batch[at].item, before, after, 1 - kept[at] / count))


def _vector(values: Array, kept_tokens: Array | None, model: SentenceModel) -> Array:
    """An output as a unit vector. Tokens are pooled as the model says, and pixels by their mean."""
    first = np.nan_to_num(values[0] if values.ndim > 1 else values).astype(np.float32)
    if first.ndim == 2:
        has_mask = kept_tokens is not None and len(kept_tokens) == len(first) and kept_tokens.any()
        try:
            first = model.embed(first[kept_tokens] if has_mask else first).astype(np.float32)
        except ValueError:
            raise ModelError(
                "modules.json lists a dense layer of another width than the model's. Use its own"
            ) from None
    return unit(
        first.reshape(len(first), -1).mean(axis=1) if first.ndim > 1 and first.size > _MAX_WIDTH else first.ravel()
    )


def _words(model: SentenceModel) -> str:
    return " and ".join(_POOLING_WORDS.get(name, "the tokens' mean") for name in model.poolings)


def _distances(vectors: list[Array], pool: Array) -> Array:
    rows, columns = np.array(vectors, np.float64), pool.astype(np.float64)
    squares = np.square(rows).sum(axis=1)[:, None] + np.square(columns).sum(axis=1) - 2 * rows @ columns.T
    return np.asarray(np.sqrt(np.maximum(squares, 0)))


def _told(item: DataItem) -> str:
    return f"nearest to {item.name}" + (f" ({item.content[0][:60]})" if isinstance(item.content, tuple) else "")
