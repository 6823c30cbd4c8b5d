"""A little of each of a model's weights. It shows which of several models a file was made from, however it rounds."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from paritop.core.tensors import Array

SHORTEST, LONGEST = 16, 256
_MAX_MATCH_ERROR = 0.25
"""The largest error, as a share of a line's energy, at which the line counts as recognised.

Quantizing to two bits loses half as much, and unrelated lines differ by all of the energy.
"""
_MOST_LINES = 2048


@dataclass(frozen=True, eq=False)
class WeightSample:
    sizes: Array
    """How many weights each kernel has."""
    lines: Array
    """How some vectors, rows and columns begin, filled up with NaN. Converters reorder, fuse and rename, but the first
    row of a kernel stays the first row or column of one.
    """

    @classmethod
    def of(cls, shapes: Iterable[Sequence[int]], lines: Iterable[Array]) -> "WeightSample":
        sizes = [math.prod(shape) for shape in shapes if math.prod(shape) > max(shape, default=1)]
        kept = []
        with np.errstate(all="ignore"):
            for line in (each[:LONGEST].astype(np.float32) for each in lines if len(each) >= SHORTEST):
                line -= line[:SHORTEST].mean(dtype=np.float64)  # All gains are near 1, and Gemma stores them less 1.
                if np.isfinite(line).all() and line[:SHORTEST].any():
                    kept.append(np.pad(line, (0, LONGEST - len(line)), constant_values=np.nan))
        spread = kept[:: 1 + len(kept) // _MOST_LINES]
        return cls(np.array(sizes, np.int64), np.array(spread, np.float32).reshape(-1, LONGEST))

    @classmethod
    def joined(cls, parts: Sequence["WeightSample"]) -> "WeightSample":
        return cls(np.concatenate([each.sizes for each in parts]), np.concatenate([each.lines for each in parts]))

    def errors(self, source: "WeightSample") -> Array:
        """How far each line is from the nearest of the source's, as a share of its energy. 1 if none is near."""
        own, other = (np.nan_to_num(each.lines).astype(np.float64) for each in (self, source))
        energy = own**2 @ np.isfinite(source.lines).T
        shares = (energy + np.isfinite(self.lines) @ other.T**2 - 2 * own @ other.T) / energy
        nearest = shares.min(1, initial=1)
        return np.where(nearest < _MAX_MATCH_ERROR, np.maximum(nearest, 1e-13), 1)

    def log_likelihood(self, errors: Array) -> float:
        """The log-likelihood of these errors if this is the source, rounded with noise of its own strength per line."""
        return -0.5 * float(np.isfinite(self.lines).sum(1) @ np.log(errors))


def first_lines(weights: Array) -> list[Array]:
    """The first row, and the first column."""
    weights = np.atleast_1d(weights.squeeze())
    column = weights
    while column.ndim > 1:
        column = column[..., 0]
    return [weights[0].ravel(), column] if weights.ndim > 1 else [weights]
