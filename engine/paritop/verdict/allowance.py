"""Whether the difference between two tensors is more than rounding can have caused."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from paritop.core.coded_array import CodedArray
from paritop.core.graph import NumberType
from paritop.core.quantization import channel_limits
from paritop.core.tensors import Array, QuantizationGrid
from paritop.metrics.comparison import BLOCK, BlockSlice, TensorComparison, are_plain
from paritop.metrics.decibels import decibels, power
from paritop.verdict import limits

_DENORMAL, _LEAST_NORMAL_FLOAT16 = 1e-30, 2.0**-14


@dataclass(frozen=True)
class Excess:
    """How an error compares with its allowance. A ratio above 1 is more than rounding explains."""

    worst: float
    """The largest ratio over the whole tensor, each slice along each axis, and each element."""
    overall: float
    """The ratio for the tensor as a whole."""
    allowed_rms: float
    signal_rms: float
    where: str = ""
    """The slice or element with the `worst` ratio, in words. Empty if the whole tensor is worst, or is over 1."""

    @property
    def within(self) -> bool:
        return self.worst <= 1

    @property
    def over_db(self) -> float:
        """By how much the error of the whole tensor exceeds its allowance."""
        return 2 * decibels(self.overall, 1)

    @property
    def is_gross(self) -> bool:
        return self.over_db > limits.BEYOND_CHANCE_DB


@dataclass(frozen=True)
class Allowance:
    """The typical error that rounding may give each element. Its arrays broadcast against the tensor."""

    relative: float = 0.0
    absolute: Array | float = 0.0
    low: Array | float = -math.inf
    high: Array | float = math.inf
    """`low` to `high` is the tensor's quantization range. Clipping to it is a cost of rounding, and no fault."""
    excused: Array | None = None
    """A mask of the elements that are not compared, such as a pick among equal scores."""
    pooled: bool = False
    """The allowance is known only for the tensor as a whole, so slices and elements are not judged."""

    def for_a_rewrite(self, rounding_rms: float, expected: Array) -> "Allowance":
        """Widen the allowance for constants that a quantizer may have tuned, as GPTQ does.

        The result may be a few times `rounding_rms` off, which is the error of plain rounding. That is capped, so that
        the result must still resemble `expected`.
        """
        most = typical(expected) * 10 ** (-limits.ALIKE_DB / 20)
        allowed = min(rounding_rms, most) if math.isfinite(rounding_rms) else 0.0
        return replace(self.widened(limits.REWRITE_FACTOR / limits.POOLED_SLACK * allowed), pooled=True)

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
        """Compare the error with this allowance: over the whole tensor, each slice and each element.

        A figure for the whole tensor would hide a small channel or a border.
        """
        expected, actual = self.within_range(expected), self.within_range(actual)
        if self.excused is not None:
            actual = np.where(self.excused, expected, actual)
        with np.errstate(all="ignore"):
            return _Comparison(self, expected, actual).excess()


def roundoff(arithmetic: NumberType) -> float:
    return limits.KERNEL_ROUNDOFF.get(arithmetic, limits.COARSE_KERNEL_ROUNDOFF)


def result_allowance(
    expected: Array,
    arithmetic: NumberType,
    grid: QuantizationGrid | None,
    is_quantized: bool,
    sums: bool,
    has_curve: bool,
) -> Allowance:
    """The allowance for rounding an operator's own result.

    Both sides are clipped to the range of `grid`, since the file can hold nothing beyond it.
    """
    if expected.dtype.kind not in "fc":
        return Allowance()
    floor = _DENORMAL + limits.CURVE_ERROR * has_curve + _LEAST_NORMAL_FLOAT16 * arithmetic.rounds
    low, high = map(np.asarray, grid.span if grid else (-math.inf, math.inf))
    if grid and is_quantized:
        floor += limits.ROUNDING_STEPS * grid.scale / limits.POOLED_SLACK
        if grid.channel_spans:
            low, high = channel_limits(grid)
    if sums:
        floor += limits.CANCELLATION * roundoff(arithmetic) * typical(expected)
    return Allowance(roundoff(arithmetic), floor, low, high, pooled=arithmetic.rounds)


def typical(values: Array | CodedArray) -> float:
    """The RMS of a subsample of the elements, leaving out an attention mask's fill values."""
    step = values.size // BLOCK * 8 | 1
    if isinstance(values, CodedArray):
        some = values[np.unravel_index(np.arange(0, values.size, step), values.shape)]
    else:
        some = values.flat[::step] if values.size else np.zeros(1)
    with np.errstate(all="ignore"):
        blocks = list(TensorComparison(some, some, skip_fills=True).blocks())
    return math.sqrt(sum(power(each.expected) for each in blocks) / max(sum(each.compared for each in blocks), 1))


@dataclass
class _Squares:
    """Sums of squares. The first row is of the errors, and the second of what is allowed."""

    slices: dict[int, Array]
    totals: Array
    signal: float = 0.0
    has_outlier: bool = False

    def add(self, row: int, place: BlockSlice, values: Array) -> None:
        """Add one block's squares to a row. The last axis is summed first, which makes the other sums cheap."""
        lines, last = values.reshape(-1, values.shape[-1]), values.ndim - 1
        by_line = np.einsum("ab,ab->a", lines, lines).astype(np.float64).reshape(values.shape[:-1])
        self.totals[row] += by_line.sum()
        for axis, each in self.slices.items():
            if axis == last:
                each[row, place[axis]] += np.einsum("ab,ab->b", lines, lines)
            else:
                each[row, place[axis]] += by_line.sum(tuple(other for other in range(last) if other != axis))


class _Comparison:
    def __init__(self, allowance: Allowance, expected: Array, actual: Array) -> None:
        self._tensors = TensorComparison(expected, actual, skip_fills=True)
        self._shape = shape = self._tensors.shape
        self._relative = allowance.relative if expected.dtype.kind in "fc" else 0.0
        absolute = np.asarray(allowance.absolute)
        self._absolute = np.broadcast_to(absolute[..., None] if expected.dtype.kind == "c" else absolute, shape)
        self._size = math.prod(shape)
        self._pooled = allowance.pooled
        long = (axis for axis, size in enumerate(shape) if size > 1 and self._size >= limits.LEAST_SLICE * size)
        self._axes = [] if allowance.pooled else list(long)

    def _allowed(self, place: BlockSlice, expected: Array) -> Array:
        allowed = np.abs(expected)
        allowed *= self._relative
        allowed += self._absolute[place]
        return np.asarray(allowed)

    def excess(self) -> Excess:
        if blocks := self._tensors.plain_blocks():
            sums = self._summed(blocks)
            allowed = [sums.totals[1:], *(each[1] for each in sums.slices.values())]
            means = [sums.signal / self._size, *(each * len(each) / self._size for each in allowed)]
            if np.isfinite(sums.totals).all() and all(map(are_plain, means)):
                return self._judged(sums)
        return self._in_float64()

    def _in_float64(self) -> Excess:
        broken = False

        def blocks() -> Iterator[tuple[BlockSlice, Array, Array]]:
            nonlocal broken
            for block in self._tensors.blocks(2 * BLOCK):
                if broken := bool(block.broken):
                    return
                yield block.place, block.expected, block.error

        sums = self._summed(blocks())
        return Excess(math.inf, math.inf, 0.0, 0.0) if broken else self._judged(sums)

    def _summed(self, blocks: Iterable[tuple[BlockSlice, Array, Array]]) -> "_Squares":
        sums = _Squares({axis: np.zeros((2, self._shape[axis])) for axis in self._axes}, np.zeros(2))
        for place, expected, error in blocks:
            allowed = self._allowed(place, expected)
            sums.has_outlier = sums.has_outlier or bool((error > limits.ELEMENT_SLACK * allowed).any())
            sums.signal += power(expected)
            for row, values in enumerate((error, allowed) if expected.size else ()):
                sums.add(row, place, values)
        return sums

    def _judged(self, squares: "_Squares") -> Excess:
        sums, totals, signal, has_outlier = squares.slices, squares.totals, squares.signal, squares.has_outlier
        overall = float(_ratio(totals[0], totals[1], self._size))
        found = [(overall, "")]
        for axis, (errors, allowed) in sums.items():
            ratios = _ratio(errors, allowed, self._size // len(errors))
            found.append((float(ratios.max()), f"index {ratios.argmax()} of axis {axis}"))
        allowed_rms, signal_rms = (math.sqrt(each / (self._size or 1)) for each in (totals[1], signal))
        if has_outlier and not self._pooled:
            found.append(self._worst_element({axis: each[1] for axis, each in sums.items()}, allowed_rms))
        worst, where = max(found)
        return Excess(worst, overall, allowed_rms, signal_rms, "" if overall > 1 else where)

    def _worst_element(self, slices: dict[int, Array], pooled: float) -> tuple[float, str]:
        """The largest ratio of one element's error to its allowance, and where that element is.

        An element's own allowance may be near zero by chance, so the least RMS allowance of the slices through it is
        added.
        """
        found = [(0.0, "")]
        for block in self._tensors.blocks(2 * BLOCK):
            typical = np.asarray(math.inf if slices else pooled)
            for axis, allowed in slices.items():
                along = np.sqrt(allowed[block.place[axis]] * len(allowed) / self._size)
                typical = np.minimum(typical, along.reshape(-1, *[1] * (len(self._shape) - 1 - axis)))
            ratios = block.error / (limits.ELEMENT_SLACK * (self._allowed(block.place, block.expected) + typical))
            np.fmax(ratios, 0, out=ratios)  # No error where none is allowed gives NaN.
            index = np.unravel_index(ratios.argmax(), ratios.shape)
            place = [int(at + part.start) for at, part in zip(index, block.place, strict=True)]
            found.append((float(ratios[index]), f"the element at {place}"))
        return max(found)


def _ratio(error_power: Array, allowed_power: Array, count: int) -> Array:
    slack = limits.POOLED_SLACK * (1 + 2 / math.sqrt(count or 1))
    return np.asarray(np.fmax(np.sqrt(error_power / allowed_power), 0) / slack)  # 0 / 0 counts as 0.
