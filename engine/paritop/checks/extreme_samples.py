"""Choosing the few samples on which a model's inner values are likely to be largest."""

import itertools

import numpy as np

from paritop.core.tensors import Array, Tensors


class ExtremeSamples:
    """Follows one signature's samples as they run."""

    def __init__(self) -> None:
        self._figures: dict[int, tuple[float, ...]] = {}

    def add(self, index: int, inputs: Tensors, outputs: Tensors) -> None:
        floats = [each for each in inputs.values() if each.dtype.kind == "f"]
        # Large inputs give large sums. Ids have no magnitude, so for them the longest text counts.
        bulk = (
            sum(float(np.abs(each).sum()) for each in floats) if floats else sum(map(np.count_nonzero, inputs.values()))
        )
        results = (each for each in outputs.values() if each.dtype.kind == "f")
        self._figures[index] = float(bulk), max(map(_peak, results), default=0), max(map(_peak, floats), default=0)

    def first(self, count: int) -> list[int]:
        """The indices of `count` samples, taking turns among the largest sum of inputs, output and single input."""
        columns = zip(*self._figures.values(), strict=True)
        orders = [sorted(zip(column, self._figures, strict=True), key=lambda each: -each[0]) for column in columns]
        by_turns = (index for _, index in itertools.chain(*zip(*orders, strict=True)))
        return list(dict.fromkeys(by_turns))[:count]


def _peak(values: Array) -> float:
    return float(max(np.fmax.reduce(values, None, initial=0), -np.fmin.reduce(values, None, initial=0)))
