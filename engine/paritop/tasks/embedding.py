"""Embeddings: how alike both models' vectors are, and whether each sample keeps its nearest neighbours."""

import numpy as np

from paritop.core.tensors import Array
from paritop.data.data_set import DataItem
from paritop.metrics.decibels import show_share
from paritop.results import TaskKind, TaskResult
from paritop.tasks.scorer import ScoredSample, TaskScorer, certainty, changed, too_few

MAX_NEIGHBOURS = 10
_POOL = 2000
"""Neighbours are sought among this many samples, so that memory does not follow the data."""
_MAX_WIDTH = 4096


class EmbeddingScorer(TaskScorer):
    def __init__(self) -> None:
        self._cosines: list[float] = []
        self._pool: list[tuple[int, DataItem, Array, Array]] = []

    def add(self, sample: ScoredSample) -> None:
        source, converted = (_vector(side[0], sample.kept_tokens) for side in (sample.source, sample.converted))
        self._cosines.append(float(source @ converted) if source.any() or converted.any() else 1.0)
        if len(self._pool) < _POOL and (not self._pool or self._pool[0][2].shape == source.shape):
            self._pool.append((sample.index, sample.item, source, converted))

    def result(self) -> TaskResult:
        pool, cosine = self._pool, float(np.mean(self._cosines or [1.0]))
        count = min(max((len(pool) - 1) // 4, 1), MAX_NEIGHBOURS)
        agreement, differing, summary = None, [], f"the mean cosine is {cosine:.5f}"
        self.too_few_samples = too_few(len(pool), "samples")
        if len(pool) > 2:
            source = _neighbours(np.stack([each[2] for each in pool]), count)
            converted = _neighbours(np.stack([each[3] for each in pool]), count)
            kept = (source[:, :, None] == converted[:, None]).any(axis=2).mean(axis=1)
            agreement = float(kept.mean())
            summary = f"{show_share(agreement)} of each sample's {count} nearest neighbours are kept, and {summary}"
            for at in np.flatnonzero(source[:, 0] != converted[:, 0]):
                own, other = (_told(pool[side[at, 0]][1]) for side in (source, converted))
                differing.append(changed(pool[at][0], pool[at][1], own, other, float(1 - kept[at])))
        return TaskResult(
            kind=TaskKind.EMBEDDING,
            samples=len(self._cosines),
            agreement=agreement,
            changed=tuple(differing),
            summary=summary,
            figures={"cosine": cosine, "lowest_cosine": min(self._cosines, default=1.0), "neighbours": count},
            certainty=certainty(agreement, len(pool), "samples"),
        )


def _vector(values: Array, kept_tokens: Array | None) -> Array:
    """Of unit length, and the mean over the tokens or the pixels where there is one for each."""
    first = np.nan_to_num(values[0] if values.ndim > 1 else values).astype(np.float32)
    if first.ndim == 2:
        first = (first[kept_tokens] if kept_tokens is not None and len(kept_tokens) == len(first) else first).mean(
            axis=0
        )
    vector = first.reshape(len(first), -1).mean(axis=1) if first.ndim > 1 and first.size > _MAX_WIDTH else first.ravel()
    return np.asarray(vector / (np.linalg.norm(vector) or 1))


def _neighbours(vectors: Array, count: int) -> Array:
    """For each, the nearest first. Equal samples tie exactly, and then go by their order on both sides."""
    likeness = np.round(vectors @ vectors.T, 6)
    np.fill_diagonal(likeness, -np.inf)
    return np.argsort(-likeness, axis=1, kind="stable")[:, :count]


def _told(item: DataItem) -> str:
    return f"nearest to {item.name}" + (f" ({item.content[0][:60]})" if isinstance(item.content, tuple) else "")
