"""Whether a GGUF tensor is some given rows, rounded.

Most of llama.cpp's types search for their scales, so no half step bounds their error. What stands out is therefore
held against what ggml's own quantizer makes of the same rows.
"""

import math
from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import gguf
import ml_dtypes
import numpy as np

from paritop.backends.llama_cpp import ggml
from paritop.core.tensors import Array

Rows = Callable[[Array | slice], Array]
"""Gives the chosen rows of a table, in float32."""

_CHUNK, _SAMPLE, _GROUP, _LEAST_ROWS = 1 << 18, 1 << 12, 32, 24
_HALF_STEPS = {np.float32: 2.0**-21, np.float16: 2.0**-11, ml_dtypes.bfloat16: 2.0**-8}
"""The relative rounding error of each float type. That of float32 allows for a few operations of the converter's."""
_SLACK, _LEAST_FLOAT16 = 1.2, 2.0**-24
_OUTLIER_RATIO, _STANDARD_ERRORS = 2.5, 5.0
_MAX_ERROR_RATIO = 3.0
"""The most error that is allowed, as a multiple of what ggml's plain quantizer leaves.

With SmolLM2's real importance matrix, a row errs at most 1.5 times as much as without, in each of 19 types.
"""
_SHRINKS_ROW, _SHRINKS_TENSOR = 1.0, 0.6
"""How far a row, and a whole tensor, may shrink, as multiples of the relative error.

SmolLM2's importance matrix shrinks a row by up to 0.65 of that error, and a whole tensor by up to 0.45 of it.
"""
_LOST, _UNEVEN = 0.9, 1.4
"""The relative error beyond which values count as lost, and the multiple of the usual error that counts as uneven.

A block that is zeroed or doubled errs by 1. An importance matrix may give up as much for one important column, but then
the blocks above and below it err more than others do too.
"""


class GgufRows:
    """A tensor as rows. A vector has one element in each, since its order follows the rows of its matrix."""

    def __init__(self, tensor: Any) -> None:
        self.name: str = tensor.name
        self.kind, self.shape = tensor.tensor_type, tuple(tensor.shape.tolist()[::-1])
        self.block: int = gguf.GGML_QUANT_SIZES[self.kind][0]
        self.width = self.shape[-1] if len(self.shape) > 1 or self.block > 1 else 1
        self.count = math.prod(self.shape) // self.width
        self._data = np.asarray(tensor.data).reshape(self.count, -1)

    def rows(self, which: Array | slice) -> Array:
        return ggml.decode(self._data[which], self.kind)

    def first_column(self, count: int) -> Array:
        return ggml.decode(self._data[:count, : self._data.shape[1] * self.block // self.width], self.kind)[:, 0]

    def chunks(self, first: int, end: int) -> Iterator[slice]:
        step = max(_CHUNK // self.width, _LEAST_ROWS)
        return (slice(start, min(start + step, end)) for start in range(first, end, step))

    @property
    def own_error(self) -> float:
        """An estimate of the relative rounding error of its type, for when there is no source to compare with."""
        if self.block == 1:
            return _HALF_STEPS[ml_dtypes.bfloat16 if self.kind.name == "BF16" else np.float16]
        bell = np.random.default_rng(0).standard_normal((_SAMPLE // self.block, self.block), np.float32)
        return float(np.median(_relative(ggml.rounded(bell, self.kind), bell)))


class Flaw(NamedTuple):
    row: int
    columns: slice | None = None
    """None if it is the whole row."""


class RowComparison:
    """Compares a tensor with the first `count` rows that it should hold. Any other rows are padding."""

    def __init__(self, stored: GgufRows, wanted: Rows, count: int) -> None:
        self.stored, self.wanted, self.count = stored, wanted, count
        rows = _some(count, max(_SAMPLE // stored.width, _LEAST_ROWS))
        self._decoded, self._sample = stored.rows(rows), wanted(rows)

    @cached_property
    def distance(self) -> float:
        """The relative error of a typical row, in a sample. Rows of zeros do not count."""
        telling = self._decoded.any(1) | self._sample.any(1)
        errors = np.nan_to_num(_relative(self._decoded[telling], self._sample[telling]), nan=np.inf)
        return float(np.sort(errors)[len(errors) * 3 // 4]) if len(errors) else 0.0

    @property
    def is_near(self) -> bool:
        """Whether most of the tensor is made from these rows."""
        return self.distance <= _LOST and self.distance <= _MAX_ERROR_RATIO * self.usual_error

    @property
    def is_close(self) -> bool:
        """Whether most of the tensor is as near to these rows as its type allows."""
        return self.is_near and self.distance <= _UNEVEN * self.usual_error

    @property
    def factor(self) -> float | None:
        """The factor, if the tensor is these rows times a factor other than 1."""
        factor = 1 + float(_slope(self._decoded.ravel(), self._sample.ravel()))
        if abs(factor - 1) <= _SHRINKS_TENSOR * self.usual_error:
            return None
        left = np.median(_relative(self._decoded, factor * self._sample))
        return factor if left <= _UNEVEN * max(self.usual_error, _HALF_STEPS[np.float16]) else None

    @cached_property
    def _blocks(self) -> tuple[Array, Array, Array]:
        """A few blocks: as stored, as they should be, and as ggml rounds them."""
        own, wanted = (each.reshape(-1, self.stored.block) for each in (self._decoded, self._sample))
        some = np.linspace(0, len(own) - 1, min(len(own), _SAMPLE // self.stored.block)).astype(int)
        return own[some], wanted[some], self._rounded(wanted[some])

    @cached_property
    def _shrinkage(self) -> float:
        return float(np.median(_slope(self._blocks[2], self._blocks[1])))

    def _rounded(self, rows: Array) -> Array:
        return ggml.rounded(rows, self.stored.kind)

    @cached_property
    def usual_error(self) -> float:
        """The relative error that its type leaves."""
        if self.stored.block == 1:
            return self._half_step(self._decoded)
        _, wanted, plain = self._blocks
        return max(float(np.median(_relative(plain, wanted))), _HALF_STEPS[np.float16])

    @property
    def plain_share(self) -> float:
        """The share of blocks that ggml's quantizer gives with no importance matrix, directly or from float16."""
        own, wanted, plain = self._blocks
        narrow = wanted.astype(np.float16)
        options = [plain] if np.array_equal(narrow, wanted) else [plain, self._rounded(narrow)]
        return max(float(np.mean(_squares(own - each) <= _squares(plain - wanted) / 16)) for each in options)

    def _half_step(self, values: Array) -> float:
        """The relative rounding error of the narrowest float that holds these values. They may have been one."""
        holding = (step for kind, step in _HALF_STEPS.items() if np.array_equal(values.astype(kind), values))
        return max(holding, default=_HALF_STEPS[np.float32]) * _SLACK

    def first_flaw(self, is_plain: bool, keep: Callable[[int, Array], object]) -> Flaw | None:
        """Compare every element, and return the first flaw. `keep` is given the right rows, in order, up to it."""
        stored, slopes = self.stored, list[Array]()
        for chunk in stored.chunks(0, self.count):
            own, wanted = stored.rows(chunk), self.wanted(chunk)
            flaw = self._in_floats(own, wanted) if stored.block == 1 else self._in_blocks(own, wanted, is_plain, slopes)
            if flaw:
                return flaw._replace(row=flaw.row + chunk.start)
            keep(chunk.start, wanted)
        is_scaled = (
            slopes and not is_plain and abs(np.median(np.concatenate(slopes))) > _SHRINKS_TENSOR * self.usual_error
        )
        return Flaw(0) if is_scaled else None

    def _in_floats(self, own: Array, wanted: Array) -> Flaw | None:
        if np.array_equal(own, wanted):
            return None
        rows, columns = np.nonzero(~(np.abs(own - wanted) <= self.usual_error * np.abs(wanted) + _LEAST_FLOAT16))
        if not len(rows):
            return None
        wrong = columns[rows == rows[0]]
        return Flaw(int(rows[0]), slice(int(wrong[0]), int(wrong[-1]) + 1) if 2 * len(wrong) < own.shape[1] else None)

    def _in_blocks(self, own: Array, wanted: Array, is_plain: bool, slopes: list[Array]) -> Flaw | None:
        usual, width = self.usual_error, own.shape[1]
        size = min(self.stored.block, _GROUP) if is_plain else self.stored.block
        error = own - wanted
        errors, energies = (_squares(each.reshape(len(own), -1, size)) for each in (error, wanted))
        # The groups of a block share its scale, so a faint one errs as much as its neighbours.
        shared = energies.reshape(len(own), -1, self.stored.block // size)
        scales = np.broadcast_to(shared.mean(-1, keepdims=True), shared.shape).reshape(energies.shape)
        slopes.append(slope := _dot(error, wanted) / np.maximum(energies.sum(1), 1e-30))
        chance = _STANDARD_ERRORS * usual / math.sqrt(width)
        stands_out = ~(errors <= (min(_OUTLIER_RATIO * usual, _LOST) ** 2) * scales).all(1)
        leans = np.abs(slope - self._shrinkage) > chance if is_plain else np.abs(slope) > _SHRINKS_ROW * usual
        if not len(rows := np.flatnonzero(stands_out | leans)):
            return None
        shares = errors / np.maximum(scales, 1e-30)
        own, wanted, errors, scales = own[rows], wanted[rows], errors[rows], scales[rows]
        plain = self._rounded(wanted)
        own_groups, groups, plain_groups = (each.reshape(len(rows), -1, size) for each in (own, wanted, plain))
        allowed = np.maximum(_squares(plain_groups - groups), usual**2 * scales)
        if is_plain:
            wrong = ~(errors <= 2 * allowed)
            is_scaled = np.abs(_slope(own, wanted) - _slope(plain, wanted)) > chance
        else:
            columns = np.sqrt(np.quantile(shares, 0.75, axis=0))
            has_important_column = (columns > _UNEVEN * usual) & (columns < max(_LOST, _MAX_ERROR_RATIO * usual))
            wrong = ~(errors <= np.maximum(_LOST**2 * scales, _MAX_ERROR_RATIO**2 * allowed)) & ~has_important_column
            wrong |= ~np.isfinite(errors)
            wrong |= ~own_groups.any(-1) & plain_groups.any(-1)
            # One weight that is cut off can shrink a row, but not most of its blocks.
            lean = np.median(_slope(own_groups, groups) - _slope(plain_groups, groups), 1)
            is_scaled = np.abs(lean) > _SHRINKS_ROW * usual + chance
            is_scaled |= np.mean(errors > _MAX_ERROR_RATIO**2 * allowed, 1) > max(0.5, 1 / errors.shape[1])
        for at in np.flatnonzero(is_scaled | wrong.any(1))[:1]:
            first = int(wrong[at].argmax()) * size
            is_local = 0 < wrong[at].mean() <= 0.5
            return Flaw(int(rows[at]), slice(first, first + size) if is_local else None)
        return None


@lru_cache(64)
def _some(count: int, most: int) -> Array:
    return np.sort(np.random.default_rng(0).choice(count, min(count, most), replace=False))


def _dot(first: Array, second: Array) -> Array:
    return np.asarray(np.einsum("...i,...i->...", first, second))


def _squares(values: Array) -> Array:
    return _dot(values, values)


def _relative(own: Array, wanted: Array) -> Array:
    return np.asarray(np.sqrt(_squares(own - wanted) / np.maximum(_squares(wanted), 1e-30)))


def _slope(own: Array, wanted: Array) -> Array:
    """By what share each row is larger than it should be."""
    return np.asarray(_dot(own - wanted, wanted) / np.maximum(_squares(wanted), 1e-30))
