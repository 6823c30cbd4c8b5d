"""A few thousand elements of each tensor: enough to tell which tensors are the same, at any size of model."""

import itertools
import math
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from paritop.core.layouts import Shape
from paritop.core.tensors import Array, Tensors

_ELEMENTS = 2048
_MAX_PERMUTED_RANK = 5
_SENTINEL = 1e8
"""Anything larger is a marker, as in an attention mask, and would drown what tells tensors apart."""


def solid(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


@lru_cache(256)
def _places(count: int) -> Array:
    if count <= _ELEMENTS:
        return np.arange(count)
    return np.sort(np.random.default_rng(count).integers(0, count, _ELEMENTS))


@lru_cache(256)
def _indices(shape: Shape) -> tuple[Array, ...]:
    return np.unravel_index(_places(math.prod(shape)), shape)


@lru_cache(256)
def _offsets(shape: Shape, axes: Shape) -> Array:
    """The flat offsets, in a C-order tensor, of the elements that a sketch samples in this order of the axes."""
    indices = _indices(tuple(shape[axis] for axis in axes))
    return np.asarray(np.ravel_multi_index([indices[at] for at in np.argsort(axes)], shape))


def _picked(core: Array, axes: Shape) -> Array:
    if core.ndim and core.flags.c_contiguous:
        return core.take(_offsets(core.shape, axes))
    view = np.atleast_1d(core.transpose(axes))
    return np.asarray(view[_indices(view.shape)])


@dataclass(frozen=True)
class TensorSketch:
    """A fixed sample of a tensor's elements, enough to recognise it in the other model."""

    shape: Shape
    dtype: str
    views: dict[Shape, Array]
    """For each order of its axes, less those of size 1, the elements at fixed places. NaN and markers read as 0."""

    @classmethod
    def of(cls, array: Array, wanted: Collection[Shape] = ()) -> "TensorSketch":
        """Sketch an array in its own order of axes, and in the other orders that could give a shape in `wanted`."""
        core = array.real.squeeze()
        own = tuple(range(core.ndim))
        orders = [own]
        if 1 < core.ndim <= _MAX_PERMUTED_RANK and any(math.prod(shape) == core.size for shape in wanted):
            orders += [axes for axes in itertools.permutations(own) if core.transpose(axes).shape in wanted]
            orders += channel_moves(core.ndim)
        views = {}
        for axes in dict.fromkeys(orders):
            picked = _picked(core, axes).astype(np.float32, copy=False)
            views[axes] = np.where(np.abs(picked) < _SENTINEL, picked, np.float32(0))
        return cls(array.shape, array.dtype.str, views)

    @property
    def own(self) -> Array:
        return next(iter(self.views.values()))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def dims(self, axes: Shape) -> Shape:
        core = solid(self.shape)
        return tuple(core[axis] for axis in axes)


def sketches_of(tensors: Tensors, wanted: Collection[Shape] = ()) -> dict[str, TensorSketch]:
    with np.errstate(all="ignore"):
        return {name: TensorSketch.of(array, wanted) for name, array in tensors.items() if array.size}


def channel_moves(rank: int) -> list[Shape]:
    """Two orders of axes: the last axis moved to the front, and the first moved to the back."""
    return [(rank - 1, *range(rank - 1)), (*range(1, rank), 0)]


def ratios(first: Array, second: Array) -> Array:
    """The signal-to-noise ratio of every row of `second` against every row of `first`, in dB."""
    a, b = first.astype(np.float64), second.astype(np.float64)
    signal = np.einsum("ij,ij->i", a, a)[:, None]
    noise = signal + np.einsum("ij,ij->i", b, b) - 2 * a @ b.T
    return np.asarray(10 * np.log10((signal + 1e-300) / np.maximum(noise, signal * 1e-14 + 1e-300)))
