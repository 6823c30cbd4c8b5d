"""One figure for how far a change moves a model's outputs, which their units and their order do not mislead."""

import math
from collections.abc import Collection, Sequence

import numpy as np

from paritop.core.tensors import Array, Tensors
from paritop.layers.models.graph_index import GraphIndex, is_selection
from paritop.metrics.decibels import finite, power
from paritop.verdict.limits import KINDS_APART, LEAST_SLICE


class Ends:
    """The tensors at which the error is measured.

    The least error reorders a TopK, so what precedes one is measured there.
    """

    def __init__(self, graph: GraphIndex, rounded: Collection[str]) -> None:
        moved = graph.descendants(rounded)
        picks = (name for op in graph.ops if is_selection(op) and moved & {*op.inputs} for name in op.outputs)
        self._picked = later = graph.descendants(picks)
        entries = (name for op in graph.ops if op.outputs[0] in later for name in op.inputs)
        self.outputs = list(graph.outputs)
        self.usual = [name for name in dict.fromkeys([*graph.outputs, *entries]) if name in moved - later]

    @property
    def all(self) -> list[str]:
        return list(dict.fromkeys([*self.usual, *self.outputs]))

    def of(self, tensor: str) -> list[str]:
        return self.outputs if tensor in self._picked else self.usual


class OutputNoise:
    """Measures the error at the `Ends`.

    Each is normalised by its own scale, per channel if it mixes scores and pixels.
    """

    def __init__(self, samples: Sequence[Tensors]) -> None:
        floats = [name for name, each in samples[0].items() if each.dtype.kind == "f" and each.size]
        self._scales = {name: _scale([finite(each[name]) for each in samples]) for name in floats}

    def signal(self, exact: Tensors, names: Sequence[str]) -> float:
        return sum(self._power(name, finite(exact[name])) for name in names if name in self._scales)

    def noise(self, exact: Tensors, moved: Tensors, names: Sequence[str]) -> float:
        return sum(self._power(name, error_of(moved[name], exact[name])) for name in names if name in self._scales)

    def _power(self, name: str, values: Array) -> float:
        scale = self._scales[name]
        fits = all(own in (1, size) for own, size in zip(scale.shape, values.shape, strict=False))
        return power(values / (scale if fits else scale.max()))


def error_of(actual: Array, exact: Array) -> Array:
    """`actual - exact`, in which a value that is missing or no longer finite counts as zero."""
    if actual.shape != exact.shape:
        return -finite(exact)
    with np.errstate(all="ignore"):
        error = np.asarray(actual - exact)
    return error if np.isfinite(error).all() else np.where(np.isfinite(error), error, -finite(exact))


def _scale(samples: Sequence[Array]) -> Array:
    """The scale to normalise a tensor by, per channel if the channels' sizes lie far apart. It broadcasts.

    A channel's scale is its median peak over the samples, since one sample may hold a stray box.
    """
    first = samples[0]
    best = np.full((1,) * first.ndim, max(float(np.abs(each).max(initial=0)) for each in samples) or 1.0)
    widest = KINDS_APART
    for axis, size in enumerate(first.shape):
        if first.size >= LEAST_SLICE * size and all(each.size and each.shape[axis] == size for each in samples):
            others = tuple(other for other in range(first.ndim) if other != axis)
            # Probabilities share one scale, however small they are.
            peaks = np.median([np.abs(each).max(others, keepdims=True, initial=1) for each in samples], axis=0)
            if (spread := peaks.max() / peaks.min()) > widest:
                best, widest = peaks, spread
    return np.asarray(best, np.float64) * math.sqrt(first.size)
