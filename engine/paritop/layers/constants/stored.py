"""One constant of the conversion, and whether other values could have been rounded to it."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from paritop.core.graph import NumberType
from paritop.core.layouts import Shape
from paritop.core.tensors import Array
from paritop.layers.constants import blocks
from paritop.metrics.comparison import BlockSlice, block_slices
from paritop.metrics.decibels import dot, power
from paritop.verdict import limits
from paritop.verdict.allowance import typical

_BLOCK = 1 << 16
_HALF_STEP = {NumberType.FP16: 2.0**-11, NumberType.BF16: 2.0**-8, NumberType.FP8: 2.0**-3}
"""The largest relative rounding error of each float type."""
_LEAST_HALF_STEP = {NumberType.FP16: limits.FLOAT16_LIMITS[0], NumberType.FP8: 2.0**-10}


@dataclass(frozen=True, eq=False)
class StoredConstant:
    values: Array
    """The dequantized values."""
    stored_as: NumberType
    max_error: Array | None = None

    @classmethod
    def of(cls, values: Array, stored_as: NumberType, max_error: Array | None) -> "StoredConstant":
        """Cap `max_error` at that of the nonzero values. A quantizer gives a channel of zeros any scale, often 1."""
        if max_error is not None and stored_as in (NumberType.INT8, NumberType.INT4):
            steps = np.broadcast_to(max_error, values.shape)
            places = (each for each in block_slices(values.shape, _BLOCK) if steps[each].size)
            largest = 0.0
            for place in places:
                if steps[place].max() > largest:
                    largest = steps[place].max(where=values[place] != 0, initial=largest)
            max_error = np.minimum(max_error, largest) if max_error.max(initial=0) > largest else max_error
        return cls(values, stored_as, max_error)

    def reshaped(self, shape: Shape) -> "StoredConstant":
        error = self.max_error
        if error is not None and shape != self.values.shape:
            error = error.reshape(()) if error.size == 1 else np.broadcast_to(error, self.values.shape).reshape(shape)
        return replace(self, values=self.values.reshape(shape), max_error=error)

    @cached_property
    def _negligible(self) -> float:
        """An error too small to count beside a typical element.

        A folded bias is a difference of terms of that size, and a denormal may be flushed to zero.
        """
        return limits.FOLDING_ROUNDOFF * typical(self.values)

    def half_steps(self, place: BlockSlice = ()) -> Array:
        """How far rounding can have moved each element of this block."""
        if self.stored_as is NumberType.WHOLE:
            return np.zeros(self.values[place].shape, np.float32)
        sizes = np.abs(self.values[place], dtype=np.float32)
        if self.max_error is not None:
            return np.asarray(
                np.broadcast_to(self.max_error, self.values.shape)[place]
                + limits.FOLDING_ROUNDOFF * sizes
                + self._negligible
            )
        least = _LEAST_HALF_STEP.get(self.stored_as, 0.0)
        return np.asarray(_HALF_STEP.get(self.stored_as, limits.FOLDING_ROUNDOFF) * sizes + least + self._negligible)

    def agrees(self, exact: Array, place: BlockSlice = ()) -> Array:
        """Which elements of this block are those of `exact`, rounded. `exact` is the block alone."""
        values = self.values[place]
        if (same := np.asarray(values == exact)).all() or self.stored_as is NumberType.WHOLE:
            return same
        values = values.astype(np.float32, copy=False)
        same = same | (np.abs(values - exact) <= limits.ROUNDING_SLACK * self.half_steps(place))
        if self.stored_as is NumberType.FP16 and not same.all():
            is_capped = np.isin(np.abs(values), (*limits.FLOAT16_LIMITS[1:], math.inf))
            same = same | (
                is_capped & (exact * np.sign(values) > np.minimum(np.abs(values), limits.FLOAT16_LIMITS[-1]))
            )
        return np.asarray(same)

    def is_rounding_of(self, exact: Array) -> bool:
        return all(self.agrees(exact[place], place).all() for place in block_slices(exact.shape, _BLOCK))

    def agreement(self, exact: Array) -> Array:
        """As `agrees`, for the whole constant."""
        found = np.empty(exact.shape, bool)
        for place in block_slices(exact.shape, _BLOCK):
            found[place] = self.agrees(exact[place], place)
        return found

    def blocks_beyond_tuning(self, exact: Array) -> Array | None:
        """A mask of the wrong blocks, usually all false, if the rest is a tuned form of `exact`. Otherwise None."""
        is_rewriting = self.is_rewriting_of(exact)
        if self.max_error is None:
            return np.zeros(exact.shape, bool) if is_rewriting else None
        first = next(iter(block_slices(exact.shape, _BLOCK)), ())
        if not is_rewriting and self.agrees(exact[first], first).mean() < 1 / 2:
            return None
        wrong = blocks.wrong_blocks(self.values.astype(np.float32, copy=False), exact, self.half_steps())
        if is_rewriting or (wrong.any() and self.is_rewriting_of(np.where(wrong, self.values, exact))):
            return wrong
        return None

    def is_rewriting_of(self, exact: Array) -> bool:
        """Whether it is about as near to `exact` as rounding would leave it, in every row and column, and not scaled.

        That is what remains of weights that a quantizer has tuned or cut off, in place of rounding to the nearest.
        """
        if not self.stored_as.rounds or exact.size < limits.ENOUGH_VALUES:
            return False
        values, half_steps = self.values.astype(np.float32, copy=False), self.half_steps()
        if self.max_error is not None:  # Only a quantizer has a range to cut off at.
            exact = np.where(self._cut_off(exact), values, exact)
        if self._is_near(values, exact, half_steps):
            return True
        if self.max_error is None or self.stored_as is not NumberType.INT4:
            return False
        # With only 16 codes, quantizers clip the extremes for a finer step.
        kept = ~blocks.narrowed(values, exact, half_steps)
        return not kept.all() and self._is_near(values * kept, exact * kept, half_steps)

    @staticmethod
    def _is_near(values: Array, exact: Array, half_steps: Array) -> bool:
        noise = np.square(half_steps) / 3
        squares = np.square(values - exact)
        if float((values - exact).mean()) ** 2 > squares.mean() / 2:
            return False  # Most of its error has one sign, as where it was rounded down.
        for axis in {0, exact.ndim - 1} if exact.ndim > 1 else (None,):
            others = tuple(each for each in range(exact.ndim) if each != axis)
            if not (squares.sum(others) <= limits.REWRITE_FACTOR**2 * noise.sum(others)).all():
                return False
        # Rounding scales a kernel by about its ratio of noise to signal power. More than that is a real factor.
        signal = power(exact) or math.inf
        chance = math.sqrt(float((noise * np.square(exact)).sum())) / signal
        return abs(dot(values, exact) / signal - 1) <= 2 * float(noise.sum()) / signal + limits.STANDARD_ERRORS * chance

    def _cut_off(self, exact: Array) -> Array:
        """The few elements that lie beyond the end of their row's or column's range, and were set to that end."""
        at_end = np.zeros(exact.shape, bool)
        for axis in {0, exact.ndim - 1} if exact.ndim > 1 else (None,):
            others = tuple(each for each in range(exact.ndim) if each != axis)
            at_end |= (self.values == self.values.max(others, keepdims=True)) & (exact > self.values)
            at_end |= (self.values == self.values.min(others, keepdims=True)) & (exact < self.values)
        at_end &= ~self.agrees(exact) & (exact * self.values > 0)
        return at_end if at_end.mean() <= limits.OUTLIER_SHARE else np.zeros_like(at_end)

    def dithered(self) -> Array:
        """Random values that round to this constant. Those of a small one lie a full half step off."""
        unit = np.random.default_rng(self.values.size).random(self.values.shape, np.float32) * 2 - 1
        unit = np.sign(unit) if self.values.size < limits.ENOUGH_VALUES else unit
        return np.asarray(self.values + unit * np.nan_to_num(self.half_steps(), posinf=0), np.float32)
