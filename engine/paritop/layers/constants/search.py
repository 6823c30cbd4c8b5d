"""Finding which of the source's constants a constant of the conversion was made from, by their values alone."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from operator import mul
from typing import Any, NamedTuple

import numpy as np
from cachetools import LRUCache

from paritop.core.coded_array import CodedArray
from paritop.core.layouts import Shape
from paritop.core.sketch import solid
from paritop.core.tensors import Array, Tensors
from paritop.layers.constants.folds import Line
from paritop.verdict import limits

_ROWS, _COLUMNS = 32, 48
"""How much of a kernel is sampled to shortlist the few candidates that are then compared in full."""
_SHORTLIST, _NEAR_TIE = 4, 0.02
_MAX_PERMUTED_RANK = 5
_MOST_ROW_PAIRS = 1 << 26


class Origin(NamedTuple):
    """A constant of the source, with its axes in the conversion's order. A reshape gives the conversion's shape."""

    name: str
    values: Array


class _Candidates(NamedTuple):
    """The source's constants that can be given one shape, with a few elements of each."""

    origins: list[Origin]
    sketches: Array
    norms: Array
    """Of each row of each sketch."""
    by_content: dict[int, list[int]]
    """Their positions, by the hash of their sketch."""


class SourceConstants:
    def __init__(self, constants: Tensors, lines: Sequence[Line]) -> None:
        self.constants = constants
        self._by_size: defaultdict[int, list[Origin]] = defaultdict(list)
        self._factors: defaultdict[int, dict[bytes, Array]] = defaultdict(dict)
        folded = {each.tobytes(): each.astype(np.float32) for line in lines for each in line}
        for name, values in (*constants.items(), *(("", each) for each in folded.values())):
            self._by_size[values.size].append(Origin(name, np.atleast_1d(values.squeeze())))
        for factor in (np.ones(()), *(line.factor for line in lines if line.factor.ndim <= 1)):
            if np.isfinite(factor).all():
                self._factors[factor.size][factor.tobytes()] = factor.astype(np.float32).ravel()
        self._candidates: LRUCache[Shape, _Candidates] = LRUCache(16)
        """A cache around a bound method would be a cycle, and keep deleted files mapped until that is collected."""

    def factors(self, size: int) -> list[Array]:
        """The source's scale vectors of this length, which a converter may fold into a kernel."""
        return list(self._factors[size].values())

    def likeliest(self, values: Array | CodedArray) -> list[Origin]:
        """The source's constants nearest to `values`, in any order of axes, allowing a factor for each channel."""
        if values.shape not in self._candidates:
            self._candidates[values.shape] = self._sketches(values.shape)
        origins, sketches, norms, by_content = self._candidates[values.shape]
        if not origins:
            return []
        own, is_kernel = _sketch(values, values.shape), len(solid(values.shape)) > 1
        if is_kernel and 0 < len(equal := by_content.get(hash(own.tobytes()), ())) <= _SHORTLIST and np.ptp(own):
            return [origins[at] for at in equal]  # Most are unchanged, and then no other needs to be looked at.
        products = np.einsum("aijk,ijk->aij", sketches, own)
        roughly = (np.square(norms) - 2 * products).sum(axis=(1, 2))
        near = np.sort(np.argsort(roughly, kind="stable")[: _SHORTLIST**2])
        distances = dict(zip(near, np.square(sketches[near] - own).sum(axis=(1, 2, 3)), strict=True))
        nearest = sorted(distances, key=distances.__getitem__)[:_SHORTLIST]
        chosen = [at for at in nearest if distances[at] <= distances[nearest[0]] * 2]
        if is_kernel:
            along = np.abs(products) / np.maximum(norms, 1e-30)
            lengths = np.linalg.norm(own, axis=-1)
            likeness = ((along * lengths).sum(-1) / np.maximum(np.square(lengths).sum(-1), 1e-30)).mean(-1)
            best = np.argsort(-likeness, kind="stable")[:_SHORTLIST]
            alike = [at for at in best if likeness[at] >= likeness[best[0]] - _NEAR_TIE]
            chosen = [*alike, *chosen[:1]] if chosen[0] not in alike else [*chosen, *alike]
        else:
            chosen = list(nearest)
        return [origins[at] for at in dict.fromkeys(chosen)]

    def _sketches(self, shape: Shape) -> _Candidates:
        origins = [
            Origin(name, arranged)
            for name, values in self._by_size[math.prod(shape)]
            for arranged in _arrangements(values)
            if _reshapes_to(arranged.shape, shape)
        ]
        sketches, by_content = np.array([_sketch(each.values, shape) for each in origins]), defaultdict(list)
        for at, each in enumerate(sketches):
            by_content[hash(each.tobytes())].append(at)
        return _Candidates(origins, sketches, np.linalg.norm(sketches, axis=-1), by_content)

    def assembled(self, values: Array) -> Iterator[Origin]:
        """Candidates built from rows or columns of the source's constants, for joined, split or reordered kernels."""
        core = values.squeeze()
        for axis in (0, core.ndim - 1) if core.ndim > 1 else ():
            moved = np.moveaxis(core, axis, 0)
            rows = moved.reshape(len(moved), -1)
            pool = list(self._with_rows_of(rows.shape[1]))
            starts = np.cumsum([0, *(math.prod(each.shape[:split]) for each, split in pool)])
            if rows.shape[1] < limits.DISTINCT_VALUES or not 0 < starts[-1] * len(rows) <= _MOST_ROW_PAIRS:
                continue
            columns = _spread(rows.shape[1], _COLUMNS)
            known = np.concatenate([_columns(each, split, columns) for each, split in pool])
            known /= np.maximum(np.linalg.norm(known, axis=1, keepdims=True), 1e-30)
            nearest = (rows[:, columns].astype(np.float32) @ np.nan_to_num(known).T).argmax(axis=1)
            owners, built = np.searchsorted(starts, nearest, "right") - 1, np.empty(rows.shape, np.float32)
            for at in np.unique(owners):
                (each, split), taken = pool[at], owners == at
                places = np.unravel_index(nearest[taken] - starts[at], each.shape[:split])
                built[taken] = each[places].reshape(-1, rows.shape[1])
            yield Origin("", np.moveaxis(built.reshape(moved.shape), 0, axis))

    def _with_rows_of(self, length: int) -> Iterator[tuple[Array, int]]:
        """Each transpose of a constant whose last axes hold `length` elements, with the number of axes before those."""
        for values in (each.squeeze() for each in self.constants.values() if each.size % length == 0):
            for arranged in _arrangements(values) if values.dtype.kind == "f" else ():
                splits = range(1, arranged.ndim)
                yield from ((arranged, at) for at in splits if math.prod(arranged.shape[at:]) == length)


def _arrangements(values: Array) -> Iterator[Array]:
    if values.ndim > _MAX_PERMUTED_RANK:
        return iter([values])
    return map(values.transpose, itertools.permutations(range(values.ndim)))


def _reshapes_to(first: Shape, second: Shape) -> bool:
    """Whether joining axes of one of them gives the other."""
    ends = [set(itertools.accumulate(solid(shape), mul)) for shape in (first, second)]
    return ends[0] <= ends[1] or ends[1] <= ends[0]


def _spread(size: int, count: int) -> Array:
    return np.linspace(0, size - 1, min(size, count)).astype(int)


def _places(shape: Shape) -> Array:
    """The flat indices to sample: some elements of a few rows and columns, which each share one channel's factor."""
    size, core = math.prod(shape), solid(shape)
    if len(core) < 2:
        return _spread(size, _ROWS * _COLUMNS)[None, None]
    first, last = core[0], core[-1]
    rows = np.resize(_spread(first, _ROWS), _ROWS)[:, None] * (size // first)
    rows = rows + np.resize(_spread(size // first, _COLUMNS), _COLUMNS)
    columns = (
        np.resize(_spread(last, _ROWS), _ROWS)[:, None] + np.resize(_spread(size // last, _COLUMNS), _COLUMNS) * last
    )
    return np.stack([rows, columns])


def _sketch(values: Array | CodedArray, shape: Shape) -> Array:
    """The elements at `_places(shape)`, clipped to float16's range so that the fill values of masks look alike."""
    picked = values[_indices(shape, values.shape)].real.astype(np.float64)
    picked[np.isnan(picked)] = 0
    return np.asarray(picked.clip(-limits.FLOAT16_LIMITS[-1], limits.FLOAT16_LIMITS[-1]))


@lru_cache(64)
def _indices(shape: Shape, own: Shape) -> tuple[Array, ...]:
    """`_places(shape)` in an array of the shape `own`."""
    return np.unravel_index(_places(shape), own)


def _columns(values: Array, split: int, columns: Array) -> Array:
    places: Any = ..., *np.unravel_index(columns, values.shape[split:])
    picked = values[places]
    return np.array(picked, np.float32).reshape(-1, len(columns))
