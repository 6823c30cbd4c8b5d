"""Whether the difference between two tensors is more than rounding can have caused."""

import math
from dataclasses import dataclass, replace

import numpy as np

from paritop.core.tensors import Array
from paritop.metrics.comparison import BlockDifference, TensorComparison
from paritop.metrics.decibels import power

_BLOCK = 1 << 18
_SLACK = 1.5
"""How far the error of very many elements may exceed their allowance. Fewer elements get more room, for chance."""
_ELEMENT_SLACK = 6.0
_LEAST_SLICE = 8


@dataclass(frozen=True)
class Excess:
    """How an error compares with its allowance. A ratio above 1 is more than rounding explains."""

    worst: float
    """Of the whole tensor, each slice along each axis, and each element."""
    overall: float
    """Of the whole tensor alone."""
    allowed_rms: float
    signal_rms: float
    where: str = ""
    """The slice or the element that `worst` belongs to, in words, unless it is the whole tensor."""

    @property
    def within(self) -> bool:
        return self.worst <= 1


@dataclass(frozen=True)
class Allowance:
    """The typical error that rounding may give each element. Its arrays broadcast against the tensor."""

    relative: float = 0.0
    absolute: Array | float = 0.0
    low: Array | float = -math.inf
    high: Array | float = math.inf
    """The range that the tensor can hold. What that cuts off is a cost, and no error."""
    excused: Array | None = None
    """Elements that may be anything, such as a pick among equal scores."""

    def widened(self, by: Array | float) -> "Allowance":
        return replace(self, absolute=self.absolute + by)

    def excusing(self, elements: Array | None) -> "Allowance":
        if elements is None:
            return self
        return replace(self, excused=elements if self.excused is None else self.excused | elements)

    def within_range(self, expected: Array) -> Array:
        bounded = expected.dtype.kind == "f" and np.isfinite(self.high).any()
        return np.clip(expected, self.low, self.high).astype(expected.dtype) if bounded else expected

    def excess(self, expected: Array, actual: Array) -> Excess:
        """Pooled figures hide a small channel or a border, so each slice is judged on its own scale too."""
        expected = self.within_range(expected)
        if self.excused is not None:
            actual = np.where(self.excused, expected, actual)
        with np.errstate(all="ignore"):
            return _Comparison(self, expected, actual).excess()


class _Comparison:
    def __init__(self, allowance: Allowance, expected: Array, actual: Array) -> None:
        self._tensors = TensorComparison(expected, actual, skip_fills=True)
        self._shape = shape = self._tensors.shape
        self._relative = allowance.relative if expected.dtype.kind in "fc" else 0.0
        absolute = np.asarray(allowance.absolute)
        self._absolute = np.broadcast_to(absolute[..., None] if expected.dtype.kind == "c" else absolute, shape)
        self._size = math.prod(shape)
        self._axes = [axis for axis, size in enumerate(shape) if size > 1 and self._size >= _LEAST_SLICE * size]

    def _allowed(self, block: BlockDifference) -> Array:
        return np.asarray(self._relative * np.abs(block.expected) + self._absolute[block.place])

    def excess(self) -> Excess:
        sums = {axis: np.zeros((2, self._shape[axis])) for axis in self._axes}
        totals, signal, has_outlier = np.zeros(2), 0.0, False
        for block in self._tensors.blocks(_BLOCK):
            if block.broken:
                return Excess(math.inf, math.inf, 0.0, 0.0)
            allowed = self._allowed(block)
            has_outlier = has_outlier or bool((block.error > _ELEMENT_SLACK * allowed).any())
            signal += power(block.expected)
            for row, values in enumerate((block.error, allowed)):
                totals[row] += power(values)
                for axis, each in sums.items():
                    folded = values.reshape(math.prod(values.shape[:axis]), values.shape[axis], -1)
                    each[row, block.place[axis]] += np.einsum("acb,acb->c", folded, folded)
        overall = float(_ratio(totals[0], totals[1], self._size))
        found = [(overall, "")]
        for axis, (errors, allowed) in sums.items():
            ratios = _ratio(errors, allowed, self._size // len(errors))
            found.append((float(ratios.max()), f"index {ratios.argmax()} of axis {axis}"))
        allowed_rms, signal_rms = (math.sqrt(each / (self._size or 1)) for each in (totals[1], signal))
        if has_outlier:
            found.append(self._worst_element({axis: each[1] for axis, each in sums.items()}, allowed_rms))
        worst, where = max(found)
        return Excess(worst, overall, allowed_rms, signal_rms, "" if overall > 1 else where)

    def _worst_element(self, slices: dict[int, Array], pooled: float) -> tuple[float, str]:
        """An element's own allowance may be near zero by chance, so it also gets that of its smallest slice."""
        found = [(0.0, "")]
        for block in self._tensors.blocks(_BLOCK):
            typical = np.asarray(math.inf if slices else pooled)
            for axis, allowed in slices.items():
                along = np.sqrt(allowed[block.place[axis]] * len(allowed) / self._size)
                typical = np.minimum(typical, along.reshape(-1, *[1] * (len(self._shape) - 1 - axis)))
            ratios = np.nan_to_num(block.error / (_ELEMENT_SLACK * (self._allowed(block) + typical)), posinf=math.inf)
            index = np.unravel_index(ratios.argmax(), ratios.shape)
            place = [int(at + part.start) for at, part in zip(index, block.place, strict=True)]
            found.append((float(ratios[index]), f"the element at {place}"))
        return max(found)


def _ratio(error_power: Array, allowed_power: Array, count: int) -> Array:
    slack = _SLACK * (1 + 2 / math.sqrt(count or 1))
    return np.asarray(np.nan_to_num(np.sqrt(error_power / allowed_power), posinf=math.inf) / slack)
