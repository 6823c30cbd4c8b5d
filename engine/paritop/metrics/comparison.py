"""Two tensors side by side, in blocks that fit a processor's cache, so that size costs no memory."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from paritop.core.layouts import Shape
from paritop.core.quantization import dequantize
from paritop.core.tensors import Array, QuantizationGrid

BLOCK = 1 << 15
_LEAST_SQUARE = 1e-30
_FILL, _FILL_GAP = 5e3, 100
"""A fill value is at least this large, and this many times the rest."""
BlockSlice = tuple[slice, ...]


def block_slices(shape: Shape, size: int) -> Iterator[BlockSlice]:
    """Parts of at most `size` elements, in C order. Each keeps every axis."""
    if math.prod(shape) <= size:
        yield tuple(slice(0, length) for length in shape)
        return
    axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= size)
    step, rest = size // math.prod(shape[axis + 1 :]), [slice(0, length) for length in shape[axis + 1 :]]
    for outer in np.ndindex(shape[:axis]):
        for start in range(0, shape[axis], step):
            yield (*(slice(at, at + 1) for at in outer), slice(start, min(start + step, shape[axis])), *rest)


def are_plain(mean_squares: Array | float) -> bool:
    """Whether float32 sums can be trusted: all are finite, and no square that matters overflowed or underflowed."""
    return bool(np.all((np.asarray(mean_squares) > _LEAST_SQUARE) & np.isfinite(mean_squares)))


@dataclass(frozen=True)
class BlockDifference:
    """One block in float64, with zeros wherever either side is not finite."""

    place: BlockSlice
    expected: Array
    actual: Array
    error: Array
    """The absolute error."""
    compared: int
    """Elements that are finite on both sides."""
    broken: int = 0
    """Elements that are NaN or infinite in the conversion and not so in the reference, or have lost its infinity."""
    undefined: int = 0
    """Elements that are NaN or infinite in the reference, where the conversion is finite."""
    counts: tuple[int, int, int, int] = (0, 0, 0, 0)
    """The numbers of NaNs in the reference and in the conversion, and then those of infinities."""

    @classmethod
    def of(cls, reference: Array, converted: Array, place: BlockSlice = ()) -> "BlockDifference":
        expected, actual = reference.astype(np.float64, order="C"), converted.astype(np.float64, order="C")
        error = actual - expected
        np.abs(error, out=error)
        if math.isfinite(error.max(initial=0)):
            if reference.dtype.kind in "iu" and converted.dtype.kind in "iu":
                np.maximum(error, reference != converted, out=error)  # float64 cannot tell large integers apart.
            return cls(place, expected, actual, error, expected.size)
        finite, finite_actual = np.isfinite(expected), np.isfinite(actual)
        both = finite & finite_actual
        nan, nan_actual, inf, inf_actual = (int(f(a).sum()) for f in (np.isnan, np.isinf) for a in (expected, actual))
        broken = int((~finite_actual & (expected != actual) & ~np.isnan(expected)).sum())
        # An infinity is a value too, as in a mask. Only a huge number of its sign may stand for it.
        lost = np.isinf(expected) & finite_actual & (actual * np.sign(expected) < _FILL)
        broken, undefined = broken + int(lost.sum()), int((~finite & finite_actual & ~lost).sum())
        expected[~both] = actual[~both] = error[~both] = 0
        return cls(
            place, expected, actual, error, int(both.sum()), broken, undefined, (nan, nan_actual, inf, inf_actual)
        )

    def without(self, fill: float) -> "BlockDifference":
        # Any very negative number masks alike, and converters do swap one for another.
        alike = self.actual <= -_FILL if fill < 0 else np.abs(self.actual / fill - 1) < 0.01
        filled = (self.expected / fill > 0.99) & alike
        expected, actual, error = (np.where(filled, 0, array) for array in (self.expected, self.actual, self.error))
        return replace(self, expected=expected, actual=actual, error=error, compared=self.compared - int(filled.sum()))


class TensorComparison:
    """Two tensors of one shape, compared block by block."""

    def __init__(
        self,
        reference: Array,
        converted: Array,
        grids: tuple[QuantizationGrid | None, QuantizationGrid | None] = (None, None),
        skip_fills: bool = False,
        shifts: Array | None = None,
    ) -> None:
        """The two have one shape, and a side with a grid holds that grid's integers.

        With `skip_fills`, a mask's huge fill value is left out wherever both have one. It would drown all other error.
        `shifts` are taken off the conversion, one for each row.
        """
        self.stored, self._grids, self._skip_fills = (reference, converted), grids, skip_fills
        self._shifts = shifts
        is_complex = "c" in (reference.dtype.kind, converted.dtype.kind)
        self._sides = [np.stack([a.real, a.imag], -1) if is_complex else np.atleast_1d(a) for a in self.stored]
        self.shape: Shape = self._sides[0].shape

    def rows(self, width: int) -> Iterator[tuple[Array, Array]]:
        """Both sides' real values, some whole rows at a time."""
        for place in block_slices(self.shape, max(width, BLOCK)):
            yield self._real(0, place).reshape(-1, width), self._real(1, place).reshape(-1, width)

    def blocks(self, size: int = 0) -> Iterator[BlockDifference]:
        """The blocks in order, of up to `BLOCK` elements each, or `size` if that is larger."""
        if math.prod(self.shape) <= BLOCK:
            return iter([self._only_block])
        return map(self._block, block_slices(self.shape, max(size, BLOCK)))

    def plain_blocks(self) -> Iterator[tuple[BlockSlice, Array, Array]] | None:
        """The place, the reference and the absolute error of each block in float32, which is several times quicker.

        It is None for other types, and where there are fills. The caller must check its sums with `are_plain`.
        """
        is_large = math.prod(self.shape) > BLOCK and self._shifts is None
        if not is_large or any(self._grids) or any(side.dtype != np.float32 for side in self._sides) or self._fills:
            return None
        return map(self._plain_block, block_slices(self.shape, 2 * BLOCK))

    def _plain_block(self, place: BlockSlice) -> tuple[BlockSlice, Array, Array]:
        expected = np.ascontiguousarray(self._sides[0][place])
        error = np.subtract(self._sides[1][place], expected, order="C")
        return place, expected, np.abs(error, out=error)

    @cached_property
    def peak(self) -> float:
        """The reference's largest magnitude, short of infinities and fill values."""
        if not self._fills:
            return max(map(abs, self._range))
        return max(float(np.abs(block.expected).max(initial=0)) for block in self.blocks())

    @cached_property
    def _only_block(self) -> BlockDifference:
        return self._block(next(block_slices(self.shape, BLOCK)))

    def _block(self, place: BlockSlice) -> BlockDifference:
        difference = BlockDifference.of(self._real(0, place), self._real(1, place), place)
        for fill in self._fills:
            difference = difference.without(fill)
        return difference

    def _real(self, side: int, place: BlockSlice) -> Array:
        stored, grid = self._sides[side][place], self._grids[side]
        if side and self._shifts is not None:
            stored = np.subtract(stored, self._shifts[place[:-1]], dtype=np.float64)
        return dequantize(stored, grid) if grid else stored

    def _reference_parts(self) -> Iterator[Array]:
        return (self._real(0, place) for place in block_slices(self.shape, 4 * BLOCK))

    @cached_property
    def _range(self) -> tuple[float, float]:
        low = high = 0.0
        for part in self._reference_parts():
            ends = float(part.min(initial=0)), float(part.max(initial=0))
            if not math.isfinite(ends[0] + ends[1]):
                part = part[np.isfinite(part)]
                ends = float(part.min(initial=0)), float(part.max(initial=0))
            low, high = min(low, ends[0]), max(high, ends[1])
        return low, high

    @cached_property
    def _fills(self) -> list[float]:
        return [end for end in self._range if abs(end) >= _FILL and self._is_fill(end)] if self._skip_fills else []

    def _is_fill(self, extreme: float) -> bool:
        count = 0
        for stored in self._reference_parts():
            part = np.nan_to_num(stored.astype(np.float64), posinf=0, neginf=0)
            filled = part / extreme > 0.99
            rest = part[~filled & (part * math.copysign(1, extreme) > -_FILL)]
            if np.abs(rest).max(initial=0) * _FILL_GAP > abs(extreme):
                return False
            count += int(filled.sum())
        return count > 1 or abs(extreme) >= 1e8
