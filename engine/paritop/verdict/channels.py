"""Judging each channel on its own scale, since pooled figures hide a dead or a small one."""

import math
from dataclasses import dataclass

import numpy as np

from paritop.core.layouts import Shape
from paritop.core.tensors import Array
from paritop.metrics.comparison import BlockDifference
from paritop.verdict import limits

_MAX_CHANNELS = 4096


@dataclass(frozen=True)
class WorstChannel:
    """The channel with the lowest signal-to-noise ratio."""

    axis: int
    index: int
    snr_db: float


class _Axis:
    """Running sums for each index of one axis."""

    def __init__(self, size: int) -> None:
        self.signal, self.noise = np.zeros(size), np.zeros(size)
        self.low, self.high = np.full(size, np.inf), np.full(size, -np.inf)
        self.count = 0.0


class ChannelErrors:
    """The signal and error of each channel.

    Any axis may hold the channels, so all axes are tracked. That also exposes an error on one border.
    """

    def __init__(self) -> None:
        self._axes: dict[tuple[int, int], _Axis] = {}

    def add(self, block: BlockDifference, shape: Shape) -> None:
        expected, found = block.expected, tuple[Array, ...]()
        for axis, size in enumerate(shape):
            if 2 <= size <= _MAX_CHANNELS and expected.size and (axis, size) not in self._axes:
                self._axes[axis, size] = _Axis(size)
        for axis, part in reversed(list(enumerate(block.place))):
            if expected.size and (sums := self._axes.get((axis, size := shape[axis]))):
                # The block has one index on this axis, so the sums of the previous axis can be reused.
                if found and expected.shape[axis] == 1:
                    found = found[0].sum(), found[1].sum(), found[2].min(), found[3].max()
                else:
                    folded = math.prod(expected.shape[:axis]), expected.shape[axis], -1
                    found = _by_channel(expected.reshape(folded), block.error.reshape(folded))
                signal, noise, low, high = found
                sums.signal[part] += signal
                sums.noise[part] += noise
                np.minimum(sums.low[part], low, out=sums.low[part])
                np.maximum(sums.high[part], high, out=sums.high[part])
                sums.count += expected.size / size

    def all_move(self, least_db: float) -> bool:
        """Whether every channel's range of values is `least_db` above its RMS error. A saturated channel's is not."""
        return all(
            (sums.high - sums.low > 10 ** (least_db / 20) * np.sqrt(sums.noise / sums.count)).all()
            for sums in self._axes.values()
        )

    def worst(self, step: float) -> WorstChannel | None:
        found = []
        for (axis, _), sums in self._axes.items():
            noise = np.sqrt(sums.noise / sums.count)
            snr = np.where(noise > 0, 20 * np.log10(_scales(sums, step) / noise), np.inf)
            snr = np.where(np.isnan(snr), -np.inf, snr)
            found.append(WorstChannel(axis, int(snr.argmin()), float(snr.min())))
        return min(found, key=lambda channel: channel.snr_db, default=None)


def _by_channel(signal: Array, error: Array) -> tuple[Array, ...]:
    powers = (np.einsum("acb,acb->c", array, array) for array in (signal, error))
    return (*powers, signal.min(axis=(0, 2)), signal.max(axis=(0, 2)))


def _scales(sums: _Axis, step: float) -> Array:
    """The scale that each channel's error is measured against: its RMS, or that of its group if larger.

    Channels of similar magnitude form a group, such as a detector's scores as against its box coordinates.
    """
    sizes = np.sqrt(sums.signal / sums.count)
    unit = (sums.low >= 0) & (sums.high <= 1)
    if unit.all():  # Probabilities share one scale, however unequal they are.
        return np.full_like(sizes, sizes.max())
    order = np.argsort(-sizes)
    groups: list[Array] = []
    for group in np.split(order, np.flatnonzero(sizes[order[:-1]] > limits.KINDS_APART * sizes[order[1:]]) + 1):
        if groups and round(len(group) * sums.count) < limits.ENOUGH_VALUES and not unit[group].all():
            groups[-1] = np.concatenate([groups[-1], group])
        else:
            groups.append(group)
    least = limits.NEGLIGIBLE_CHANNEL * min(_rms(sizes), 1)
    scales = sizes.copy()
    for group in groups:
        unrepresentable = step > limits.COARSE_STEP and unit[group].all() and sizes[group].any()
        scales[group] = np.maximum(sizes[group], max(_rms(sizes[group]), 0 if unrepresentable else least))
    return scales


def _rms(values: Array) -> float:
    return float(np.sqrt(np.square(values).mean()))
