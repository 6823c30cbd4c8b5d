"""Two tensors of any size, reduced to the few numbers that the plots need. Every element counts: none is sampled."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import EllipsisType
from typing import NamedTuple

import numpy as np

from paritop.errors import ParitopError
from paritop.frontend import Array, BlockSlice, TensorComparison, decibels, power, show_shape
from paritop.values import Compared

BINS = 4096
GRID = 512
LISTED = 64
_MAX_CHANNELS = 1 << 20
HUGE = 1e140
"""Larger values are drawn as this, so that sums of their squares stay finite."""


class ElementError(NamedTuple):
    place: tuple[int, ...]
    source: float
    converted: float
    error: float
    """The absolute error, which is infinite where only one side is finite."""


class ChannelFigures(NamedTuple):
    axis: int
    rms_error: Array
    """Infinite for a channel with a broken element."""
    snr_db: Array


class HeatMap(NamedTuple):
    axes: tuple[int, int]
    error: Array
    """The largest error at each place, or in each block of places. Infinite where an element is broken."""


class TopClasses(NamedTuple):
    row: int | None
    """In a batch, the row with the largest error."""
    source: list[tuple[int, float]]
    converted: list[tuple[int, float]]
    names: Mapping[int, str]

    def name(self, index: int) -> str:
        return self.names.get(index) or str(index)


class PositionFigures(NamedTuple):
    """The figures of a decoder's logits by position. The rows of a batch follow each other."""

    shape: tuple[int, ...]
    kl: list[float]
    same_top: float
    worst: list[tuple[int, tuple[int, float], tuple[int, float]]]
    """A position, and each side's likeliest token there with its probability."""


@dataclass(frozen=True, kw_only=True, eq=False)
class TensorFigures:
    name: str
    shape: tuple[int, ...]
    compared: int
    broken: int
    """Elements that are NaN or infinite on one side, and not the same on the other."""
    snr_db: float
    max_abs: float
    histogram: Array
    """How many errors, converted minus source, fall in each of `BINS` steps from `-max_abs` to `max_abs`."""
    span: tuple[float, float]
    """The range of the values on both sides."""
    pairs: Array
    """Over `span` in `GRID` steps: whether any element has this source value (row) and converted value (column)."""
    channels: ChannelFigures | None
    heat_map: HeatMap | None
    classes: TopClasses | None
    worst: list[ElementError]
    parts: tuple["TensorFigures", ...] = ()
    """A detector's boxes, its scores and the rest, each alone. Pixels would otherwise drown the scores."""
    positions: PositionFigures | None = None
    """With these, the other figures are of the log-probabilities of the source's likeliest tokens."""


class _TensorBlock(NamedTuple):
    """A block with all the tensor's axes, and zeros where an element is left out."""

    place: BlockSlice
    source: Array
    converted: Array
    error: Array
    """The absolute error, which is infinite for a broken element."""
    kept: Array | EllipsisType
    """An index for the elements that are compared."""


@np.errstate(all="ignore")
def summarise(tensor: Compared, class_names: Mapping[int, str] | None = None) -> TensorFigures:
    """Reduce two tensors to their figures. It takes time, and little memory.

    `class_names` are those that are known, for a tensor of class scores, and None for any other. Raises ParitopError if
    there is nothing to draw.
    """
    source, converted = _numbers(tensor)
    shape, comparison = source.shape, TensorComparison(np.atleast_1d(source), np.atleast_1d(converted), skip_fills=True)
    low, high, max_abs = math.inf, -math.inf, 0.0
    for part in _blocks(comparison):
        for values in part.source[part.kept], part.converted[part.kept]:
            low, high = values.min(initial=low), values.max(initial=high)
        max_abs = float(part.error[part.kept].max(initial=max_abs))
    if not low < high:
        middle = low if low == high else 0.0
        low, high = middle - (abs(middle) or 1), middle + (abs(middle) or 1)

    histogram, pairs = np.zeros(BINS, np.int64), np.zeros((GRID, GRID), bool)
    classes = None if class_names is None else _classes(source, converted, class_names)
    channels, heat = _ChannelFiguresBuilder(shape, tensor.channel_axis), _HeatMapBuilder(shape, tensor.channel_axis)
    worst, compared, broken, signal, noise = _WorstElements(), 0, 0, 0.0, 0.0
    for part in _blocks(comparison):
        ours, theirs, error = (each[part.kept].ravel() for each in (part.source, part.converted, part.error))
        signed = np.copysign(error, theirs - ours)
        histogram += np.bincount(_steps(signed, -(max_abs or 1), max_abs or 1, BINS), minlength=BINS)
        pairs.reshape(-1)[_steps(ours, low, high, GRID) * GRID + _steps(theirs, low, high, GRID)] = True
        compared, broken = compared + error.size, broken + int(np.isinf(part.error).sum())
        signal, noise = signal + power(ours), noise + power(error)
        for each in (channels, heat, worst):
            each.add(part)
    return TensorFigures(
        name=tensor.name,
        shape=shape,
        compared=compared,
        broken=broken,
        snr_db=decibels(signal, noise) if compared else math.nan,
        max_abs=max_abs,
        histogram=histogram,
        span=(float(low), float(high)),
        pairs=pairs,
        channels=channels.result(),
        heat_map=None if classes or tensor.parts else heat.result(),
        classes=classes,
        worst=worst.result(source, converted),
        parts=tuple(map(summarise, _parts(tensor, source, converted))),
    )


def _parts(tensor: Compared, source: Array, converted: Array) -> Iterator[Compared]:
    for part in tensor.parts:
        ours, theirs = (side.take(part.columns, part.axis) for side in (source, converted))
        yield Compared(name=part.name, source=ours, converted=theirs, channel_axis=part.axis % source.ndim)


def _numbers(tensor: Compared) -> tuple[Array, Array]:
    source, converted = tensor.source, tensor.converted
    if converted is None:
        raise ParitopError(f"The conversion has no counterpart of {tensor.name}")
    if source.shape != converted.shape:
        raise ParitopError(
            f"{tensor.name} is {show_shape(converted.shape)} in the conversion, not {show_shape(source.shape)}"
        )
    if not source.size:
        raise ParitopError(f"{tensor.name} is empty on this sample: {show_shape(source.shape)}")
    kinds = {source.dtype.kind, converted.dtype.kind}
    if not kinds <= set("biufc"):
        raise ParitopError(f"{tensor.name} does not hold numbers")
    if "c" in kinds:
        return np.stack([source.real, source.imag], -1), np.stack([converted.real, converted.imag], -1)
    return source, converted


def _blocks(comparison: TensorComparison) -> Iterator[_TensorBlock]:
    """The tensors block by block, without what the default rule leaves out: non-finite values and a mask's fill."""
    for block in comparison.blocks():
        ours, theirs = (side[block.place] for side in comparison.stored)
        source, converted, error = block.expected, block.actual, block.error
        if max(ours.itemsize, theirs.itemsize) > 4:
            source, converted, error = (each.clip(-HUGE, HUGE) for each in (source, converted, error))
        if block.compared == error.size:
            yield _TensorBlock(block.place, source, converted, error, ...)
            continue
        finite = np.isfinite(ours) & np.isfinite(theirs)
        broken = ~finite & (ours != theirs) & ~(np.isnan(ours) & np.isnan(theirs))
        yield _TensorBlock(
            block.place, source, converted, np.where(broken, math.inf, error), finite & (block.expected == ours)
        )


def _steps(values: Array, low: float, high: float, count: int) -> Array:
    steps: Array = np.minimum(((values - low) / (high - low) * count).astype(np.intp), count - 1)
    return steps


def _other_axes(part: _TensorBlock, *axes: int) -> tuple[int, ...]:
    return tuple(axis for axis in range(part.error.ndim) if axis not in axes)


class _ChannelFiguresBuilder:
    def __init__(self, shape: tuple[int, ...], axis: int | None) -> None:
        self._axis, self._elements = axis or 0, math.prod(shape)
        self._size = shape[axis] if axis is not None and 1 < shape[axis] <= _MAX_CHANNELS else 0
        self._signal, self._noise = np.zeros((2, self._size))

    def add(self, part: _TensorBlock) -> None:
        if self._size:
            for sums, values in (self._signal, part.source), (self._noise, part.error):
                sums[part.place[self._axis]] += np.square(values).sum(_other_axes(part, self._axis))

    def result(self) -> ChannelFigures | None:
        snr = np.where(self._noise > 0, 10 * np.log10(self._signal / self._noise), math.inf)
        return (
            ChannelFigures(self._axis, np.sqrt(self._noise * self._size / self._elements), snr) if self._size else None
        )


class _HeatMapBuilder:
    """Builds a heat map.

    It spans the last two axes that are neither batch nor channel, or else the last two longer than 1.
    """

    def __init__(self, shape: tuple[int, ...], channel_axis: int | None) -> None:
        long = [axis for axis, size in enumerate(shape) if size > 1]
        spatial = [axis for axis in long if axis not in (0, channel_axis)]
        self._shape, self._axes = shape, (spatial if len(spatial) > 1 else long if len(long) > 1 else [])[-2:]
        self._error = np.zeros([min(shape[axis], GRID) for axis in self._axes])

    def add(self, part: _TensorBlock) -> None:
        if self._axes:
            rows, columns = (
                np.arange(part.place[axis].start, part.place[axis].stop) * size // self._shape[axis]
                for axis, size in zip(self._axes, self._error.shape, strict=True)
            )
            cells = rows[:, None] * self._error.shape[1] + columns
            np.maximum.at(
                self._error.reshape(-1), cells.ravel(), part.error.max(_other_axes(part, *self._axes)).ravel()
            )

    def result(self) -> HeatMap | None:
        return HeatMap((self._axes[0], self._axes[1]), self._error) if self._axes else None


class _WorstElements:
    def __init__(self) -> None:
        self._found: list[tuple[float, tuple[int, ...]]] = []

    def add(self, part: _TensorBlock) -> None:
        bar, errors = self._found[-1][0] if len(self._found) == LISTED else 0, part.error.ravel()
        if (above := np.flatnonzero(errors > bar)).size:
            chosen = above[_largest(errors[above])]
            places = np.stack(np.unravel_index(chosen, part.error.shape), -1) + [each.start for each in part.place]
            self._found += zip(errors[chosen].tolist(), map(tuple, places.tolist()), strict=True)
            self._found = sorted(self._found, key=lambda each: -each[0])[:LISTED]

    def result(self, source: Array, converted: Array) -> list[ElementError]:
        found = ((error, place[: source.ndim]) for error, place in self._found)
        return [ElementError(place, source[place].item(), converted[place].item(), error) for error, place in found]


def _largest(values: Array) -> Array:
    """The places of the largest, in order. Of equals the first wins, and NaN comes last."""
    values = np.where(np.isnan(values), -math.inf, values)
    bar = np.partition(values, -LISTED)[-LISTED] if values.size > LISTED else -math.inf
    places = np.concatenate([np.flatnonzero(values > bar), np.flatnonzero(values == bar)[:LISTED]])
    return places[np.argsort(-values[places], kind="stable")[:LISTED]]


def _classes(source: Array, converted: Array, names: Mapping[int, str]) -> TopClasses | None:
    if source.squeeze().ndim not in (1, 2):
        return None
    ours, theirs = np.atleast_2d(source.squeeze(), converted.squeeze())
    row = int(np.abs(np.subtract(theirs, ours, dtype=np.float32)).max(axis=1).argmax())
    ranked = ([(int(at), float(side[row, at])) for at in _largest(side[row])] for side in (ours, theirs))
    return TopClasses(row if len(ours) > 1 else None, next(ranked), next(ranked), names)
