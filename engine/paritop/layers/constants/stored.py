"""One constant of the conversion, and whether other values could have been rounded to it."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from blake3 import blake3

from paritop.core.coded_array import CodedArray, broadcast_part
from paritop.core.graph import NumberType
from paritop.core.layouts import Shape
from paritop.core.mapped_arrays import byte_blocks
from paritop.core.tensors import Array
from paritop.layers.constants import blocks
from paritop.metrics.comparison import BlockSlice, block_slices
from paritop.metrics.decibels import dot, power
from paritop.verdict import limits
from paritop.verdict.allowance import typical

_BLOCK, _HASHED_BYTES = 1 << 16, 1 << 24
_HALF_STEP = {NumberType.FP16: 2.0**-11, NumberType.BF16: 2.0**-8, NumberType.FP8: 2.0**-3}
"""The largest relative rounding error of each float type."""
_LEAST_HALF_STEP = {NumberType.FP16: limits.FLOAT16_LIMITS[0], NumberType.FP8: 2.0**-10}


@dataclass(frozen=True, eq=False)
class StoredConstant:
    held: Array | CodedArray
    """Indexing it gives dequantized values. Most constants are only looked at that way, a block at a time."""
    stored_as: NumberType
    max_error: Array | None = None

    @classmethod
    def of(cls, held: Array | CodedArray, stored_as: NumberType, max_error: Array | None) -> "StoredConstant":
        """Cap `max_error` at that of the nonzero values. A quantizer gives a channel of zeros any scale, often 1."""
        if max_error is not None and stored_as in (NumberType.INT8, NumberType.INT4):
            largest, highest = 0.0, max_error.max(initial=0)
            for place in block_slices(held.shape, _BLOCK):
                if (steps := broadcast_part(max_error, held.shape, place)).max(initial=0) > largest:
                    nonzero = held[place] != 0
                    largest = np.broadcast_to(steps, nonzero.shape).max(where=nonzero, initial=largest)
                if largest == highest:
                    break
            max_error = np.minimum(max_error, largest) if highest > largest else max_error
        return cls(held, stored_as, max_error)

    @cached_property
    def values(self) -> Array:
        """All the dequantized values."""
        return self.held[...]

    def digest(self) -> bytes:
        """A hash of its values, their shape and their type."""
        values = self.values
        digest = blake3(ascii((values.shape, values.dtype, self.stored_as)).encode(), max_threads=blake3.AUTO)
        for block in byte_blocks(values, _HASHED_BYTES):
            digest.update(block)
        return digest.digest()

    def reshaped(self, shape: Shape) -> "StoredConstant":
        if shape == self.held.shape:
            return self
        if (error := self.max_error) is not None:
            error = error.reshape(()) if error.size == 1 else np.broadcast_to(error, self.held.shape).reshape(shape)
        return replace(self, held=self.values.reshape(shape), max_error=error)

    @cached_property
    def _negligible(self) -> float:
        """An error too small to count beside a typical element.

        A folded bias is a difference of terms of that size, and a denormal may be flushed to zero.
        """
        return limits.FOLDING_ROUNDOFF * typical(self.held)

    def half_steps(self, place: BlockSlice = ()) -> Array:
        """How far rounding can have moved each element of this block."""
        return self._half_steps(self.held[place] if place else self.values, place)

    def _half_steps(self, values: Array, place: BlockSlice) -> Array:
        if self.stored_as is NumberType.WHOLE:
            return np.zeros(values.shape, np.float32)
        steps = np.abs(values, dtype=np.float32)
        if self.max_error is not None:
            steps *= limits.FOLDING_ROUNDOFF
            steps += broadcast_part(self.max_error, self.held.shape, place) + self._negligible
        else:
            steps *= _HALF_STEP.get(self.stored_as, limits.FOLDING_ROUNDOFF)
            steps += _LEAST_HALF_STEP.get(self.stored_as, 0.0) + self._negligible
        return np.where(np.isfinite(steps), steps, np.float32(0))  # Or an infinity would be the rounding of anything.

    def agrees(self, exact: Array, place: BlockSlice = ()) -> Array:
        """Which elements of this block are those of `exact`, rounded. `exact` is the block alone."""
        values, exact = self.held[place] if place else self.values, np.ascontiguousarray(exact)
        if (same := np.asarray(values == exact)).all() or self.stored_as is NumberType.WHOLE:
            return same
        values = values.astype(np.float32, copy=False)
        same |= np.abs(values - exact) <= limits.ROUNDING_SLACK * self._half_steps(values, place)
        if (is_infinite := np.isinf(values)).any():  # Only a mask's fill value, or what overflows, rounds to that.
            same |= is_infinite & (exact * np.sign(values) >= limits.FLOAT16_LIMITS[1])
        if self.stored_as is NumberType.FP16 and not same.all():
            is_capped = np.isin(np.abs(values), limits.FLOAT16_LIMITS[1:])
            same = same | (is_capped & (exact * np.sign(values) > np.abs(values)))
        return np.asarray(same)

    def is_rounding_of(self, exact: Array) -> bool:
        blocks = ((exact[place], place) for place in block_slices(exact.shape, _BLOCK))
        return all(self._is_within_max_error(*each) or self.agrees(*each).all() for each in blocks)

    def _is_within_max_error(self, exact: Array, place: BlockSlice) -> bool:
        """A quick test that nearly every block of a quantized kernel passes. If it does, all its elements agree."""
        if self.max_error is None or self.stored_as is NumberType.WHOLE:
            return False
        gaps = np.subtract(self.held[place], exact, dtype=np.result_type(exact, np.float32))
        allowed = limits.ROUNDING_SLACK * broadcast_part(self.max_error, self.held.shape, place)
        return bool((np.abs(gaps, out=gaps) < allowed).all())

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
        return np.asarray(self.values + unit * self.half_steps(), np.float32)
