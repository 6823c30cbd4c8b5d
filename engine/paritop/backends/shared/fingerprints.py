"""A few numbers for each kernel, by which a conversion can be told from another network of a like name."""

import itertools
import math
from collections.abc import Iterable

import numpy as np

from paritop.core.model import Fingerprint
from paritop.core.tensors import Array

FEWEST_WEIGHTS, MOST_WEIGHTS = 16, 1 << 20
_MOST_READ = 1 << 16
"""The most weights to fingerprint. Every save waits for this, so of a larger kernel only the first row is read."""
MAX_KERNELS = 48
_LARGEST = 4


def is_wanted(shape: Iterable[int]) -> bool:
    dims = list(shape)
    return len(dims) > 1 and FEWEST_WEIGHTS <= math.prod(dims) <= MOST_WEIGHTS


def fingerprints(kernels: Iterable[Array]) -> tuple[Fingerprint, ...]:
    """Fingerprint each kernel, and its first row.

    The kernel's survives any reordering or common factor, and the row's survives a folded normalization.
    """
    parts = (part for kernel in itertools.islice(kernels, MAX_KERNELS) for part in (kernel, kernel[0]))
    with np.errstate(all="ignore"):
        cheap = (part for part in parts if FEWEST_WEIGHTS <= part.size <= _MOST_READ)
        found = (_fingerprint(np.abs(part, dtype=np.float32).ravel()) for part in cheap)
        return tuple(each for each in found if np.isfinite(each.peaks).all() and each.peaks[0] > each.peaks[-1])


def _fingerprint(magnitudes: Array) -> Fingerprint:
    largest = np.sort(np.partition(magnitudes, -_LARGEST)[-_LARGEST:])[::-1]
    return Fingerprint(magnitudes.size, tuple((largest / magnitudes.mean(dtype=np.float64)).tolist()))
