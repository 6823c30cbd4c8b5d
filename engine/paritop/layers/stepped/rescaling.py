"""Restoring the exact values of kernels whose channels a quantizer has rescaled, as AWQ and SmoothQuant do.

Each such factor is cancelled somewhere: by a vector, such as the weight of the norm before the kernel, or by another
kernel. A factor that is only fitted leaves an error that hides faults, so it is taken from what cancels it.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from paritop.core.mapped_arrays import store
from paritop.core.tensors import Array, Tensors
from paritop.layers.constants.comparison import ConstantsComparison
from paritop.layers.constants.search import SourceConstants
from paritop.layers.constants.stored import StoredConstant
from paritop.verdict import limits

_ALTERNATIONS = 4
_LARGEST = 1 << 26
"""The most elements that a kernel may have, since fitting takes several copies of it."""


@dataclass(eq=False)
class _Axis:
    """The rows or the columns of a kernel."""

    kernel: str
    products: Array
    """For each channel, the sum of the source's values times the file's."""
    squares: Array
    """For each channel, the sum of the squares of the source's values."""
    factor: Array | None = None
    vector: str = ""
    """The name of the constant that cancels its factor, if a vector does."""
    cancelled_by: "_Axis | None" = field(default=None, repr=False)
    """The axis of another kernel that cancels its factor, if no vector does."""

    @property
    def fitted(self) -> Array:
        return np.asarray(np.nan_to_num(self.products / self.squares, nan=1, posinf=1, neginf=1))

    def scores(self, factors: Array) -> Array:
        """How much of the file's values each row of `factors` accounts for, at its best scale."""
        found = np.square(factors @ self.products) / (np.square(factors) @ self.squares)
        return np.asarray(np.nan_to_num(found, posinf=0))


def restore_rescaled(
    compared: ConstantsComparison, constants: Mapping[str, StoredConstant], parameters: Tensors, path: Path
) -> None:
    """Add rescaled kernels to `compared.restored`, if they come about as near to the file's as rounding leaves them."""
    inexact = {
        name: each for name, each in constants.items() if name in compared.inexact and each.values.size <= _LARGEST
    }
    source, kernels = SourceConstants(parameters, []), {}
    with np.errstate(all="ignore"), path.open("wb") as file:
        for name, each in inexact.items():
            if (
                each.max_error is not None
                and (origins := source.likeliest(each.values))
                and origins[0].values.ndim == 2
            ):
                kernels[name] = origins[0].values
        axes = {name: _axes(name, own, inexact[name].values.reshape(own.shape)) for name, own in kernels.items()}
        _choose_factors([each for pair in axes.values() for each in pair], inexact, parameters)

        def exact(name: str) -> Array:
            rows, columns = (np.float32(1) if each.factor is None else each.factor for each in axes[name])
            return np.asarray(kernels[name] * np.reshape(rows, (-1, 1)) * columns, np.float32)

        for name, pair in axes.items():
            for at, axis in enumerate(pair):
                if (
                    axis.cancelled_by
                    and axis.factor is None
                    and not (pair[1 - at].cancelled_by and pair[1 - at].factor is None)
                ):
                    own = exact(name)
                    sums = (own * inexact[name].values.reshape(own.shape)).sum(1 - at), np.square(own).sum(1 - at)
                    axis.factor = _Axis(name, *sums).fitted
                    axis.cancelled_by.factor = 1 / axis.factor

        def fits(name: str) -> bool:
            wrong = inexact[name].reshaped(kernels[name].shape).blocks_beyond_tuning(exact(name))
            return wrong is not None and not wrong.any()

        found = {name for name, pair in axes.items() if any(each.factor is not None for each in pair) and fits(name)}
        while uncancelled := {
            name for name in found for each in axes[name] if each.cancelled_by and each.cancelled_by.kernel not in found
        }:
            found -= uncancelled
        for name in found:
            compared.restored[name] = store(exact(name).reshape(inexact[name].values.shape), file)
    vectors = {each.vector for name in found for each in axes[name] if each.vector}
    for name in vectors:
        compared.restored.pop(name, None)
    for name in found | vectors:
        compared.alternatives.pop(name, None)
    compared.differing = [each for each in compared.differing if each.name not in found | vectors]


def _axes(name: str, own: Array, stored: Array) -> tuple[_Axis, _Axis]:
    """The rows and the columns of a kernel, with their factors fitted by alternating least squares."""
    products, squares, across = (
        np.multiply(own, stored, dtype="f"),
        np.square(own, dtype="f"),
        np.ones(own.shape[1], "f"),
    )
    for _ in range(_ALTERNATIONS):
        rows = _Axis(name, np.float64(1) * (products @ across), np.float64(1) * (squares @ np.square(across)))
        down = rows.fitted.astype("f")
        columns = _Axis(name, np.float64(1) * (down @ products), np.float64(1) * (np.square(down) @ squares))
        across = columns.fitted.astype("f")
    return rows, columns


def _choose_factors(axes: list[_Axis], inexact: Mapping[str, StoredConstant], parameters: Tensors) -> None:
    """Give each axis what fits it best: no factor, that of a vector, or the reciprocal of another axis's."""
    by_size: defaultdict[int, list[_Axis]] = defaultdict(list)
    for axis in axes:
        by_size[len(axis.products)].append(axis)
    for size, alike in by_size.items():
        best = {axis: float(axis.scores(np.ones(size))) + _by_chance(inexact[axis.kernel]) for axis in alike}
        for name, factors in _ratios(size, inexact, parameters):
            for axis in alike:
                if (scores := axis.scores(factors)).max() > best[axis]:
                    best[axis], axis.factor, axis.vector = scores.max(), factors[scores.argmax()].copy(), name
        free = [axis for axis in alike if not axis.vector]
        opposites = 1 / np.array([axis.fitted for axis in free])
        for axis in free:
            scores = axis.scores(opposites)
            other = free[scores.argmax()]
            if (
                scores.max() > best[axis]
                and other.kernel != axis.kernel
                and not (axis.cancelled_by or other.cancelled_by)
            ):
                axis.cancelled_by, other.cancelled_by = other, axis


def _by_chance(kernel: StoredConstant) -> float:
    """The most that a spurious factor can add to `_Axis.scores` by fitting the rounding noise."""
    return limits.STANDARD_ERRORS**2 * float(np.square(kernel.half_steps()).mean()) / 3


def _ratios(size: int, inexact: Mapping[str, StoredConstant], parameters: Tensors) -> Iterator[tuple[str, Array]]:
    """Candidate factors from each vector of this size: its ratios to the source's vectors, and their reciprocals.

    A vector that a quantizer has added is compared with all ones.
    """
    own = np.array([np.ones(size), *(each for each in parameters.values() if each.shape == (size,))], np.float64)
    for name, each in inexact.items():
        if each.values.squeeze().shape == (size,) and each.values.dtype.kind == "f":
            ratios = np.where(own == each.values.ravel(), 1, own / each.values.ravel())
            if len(ratios := ratios[(np.isfinite(ratios) & (ratios > 0)).all(1)]):
                yield name, np.concatenate([ratios, 1 / ratios])
