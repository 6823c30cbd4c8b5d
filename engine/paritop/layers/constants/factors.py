"""The factors that a converter has folded into a kernel: the source's own, or else ones that are fitted to it."""

from collections.abc import Iterator, Sequence

import numpy as np

from paritop.core.tensors import Array
from paritop.layers.constants.search import SourceConstants

_ALTERNATIONS = 8
_GLANCE = 4


def folded(exact: Array, rounded: Array, source: SourceConstants) -> Iterator[Array]:
    """Candidates for `exact` with the source's own factors folded in, one and then two, that best fit `rounded`."""
    for _ in range(2):
        options = [_nearest_factor(exact, rounded, axis, source) for axis in (None, *range(exact.ndim))]
        found = sorted(filter(None, options), key=lambda option: option[0])
        yield from (exact * factor for _, _, factor in found[:2])
        # With a second factor still to come, only the direction of the first can be told.
        if not (vectors := [option for option in found if option[2].size > 1]):
            return
        exact = exact * min(vectors, key=lambda option: option[1])[2]


def folded_at_a_glance(exact: Array, values: Array, source: SourceConstants) -> Iterator[Array]:
    """`exact` with one of the source's factors along its first or its last axis, chosen by a few elements of `values`.

    That is enough if `values` are not rounded, and takes a fraction of the time.
    """
    for axis in (0, exact.ndim - 1):
        corner = tuple(slice(None) if each == axis else slice(_GLANCE) for each in range(exact.ndim))
        if found := _nearest_factor(exact[corner], values[corner], axis, source):
            yield exact * found[2]


def _nearest_factor(
    exact: Array, rounded: Array, axis: int | None, source: SourceConstants
) -> tuple[float, float, Array] | None:
    """The source's factor along `axis` that best fits `rounded`, as (error, error if freely scaled, factor).

    The errors are sums of squares, less a term that is the same for all factors.
    """
    if not (known := source.factors(1 if axis is None else exact.shape[axis])):
        return None
    shared, own = (_sums(exact, other, axis).ravel() for other in (rounded, exact))
    factors = np.array(known, np.float64)
    along, size = factors @ shared, np.square(factors) @ own
    errors = np.nan_to_num(size - 2 * along, nan=np.inf)
    scaled = np.nan_to_num(-np.square(along) / size, nan=np.inf)
    best = int(errors.argmin())
    return float(errors[best]), float(scaled[best]), _along(known[best], axis, exact.ndim)


def fitted(exact: Array, rounded: Array, axes: Sequence[int | None]) -> Array:
    """`exact` with a factor for each index of these axes, by least squares. None stands for one factor for all."""
    for axis in list(axes) * (_ALTERNATIONS if len(axes) > 1 else 1):
        factors = np.nan_to_num(_sums(exact, rounded, axis) / _sums(exact, exact, axis), nan=1, posinf=1, neginf=1)
        exact = exact * _along(factors.astype(np.float32), axis, exact.ndim)
    return exact


def refitted(fit: Array, half_steps: Array, axes: Sequence[int | None]) -> Array:
    """`fit` with each factor moved by one standard error, which is how well the rounding lets it be known."""
    random, moved = np.random.default_rng(fit.size), fit
    for axis in axes:
        errors = np.nan_to_num(np.sqrt(_sums(fit * half_steps, fit * half_steps, axis) / 3) / _sums(fit, fit, axis))
        moved = moved * _along((1 + errors * random.choice((-1, 1), errors.shape)).astype(np.float32), axis, fit.ndim)
    return moved


def _sums(first: Array, second: Array, axis: int | None) -> Array:
    every = list(range(first.ndim))
    return np.asarray(np.einsum(first, every, second, every, [] if axis is None else [axis], dtype=np.float64))


def _along(factors: Array, axis: int | None, rank: int) -> Array:
    return factors.reshape([-1 if each == axis else 1 for each in range(rank)])
