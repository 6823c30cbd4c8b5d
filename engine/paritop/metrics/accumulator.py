"""The error of one output, gathered sample by sample. docs/outputs.md has the formulas."""

import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from paritop.core.tensors import Array
from paritop.metrics.comparison import BLOCK, BlockDifference, TensorComparison, block_slices
from paritop.metrics.decibels import decibels, dot, power, row_dots
from paritop.results import Metrics, WorstElement

_RELATIVE_FLOOR = 1e-6
"""Relative error is taken against at least this share of the sample's largest magnitude."""
_MAX_CLASSES, _MANY_CLASSES, _SUBSAMPLE_STRIDE = 1 << 20, 1 << 13, 64


@dataclass(slots=True)
class SampleError:
    """One sample in a few numbers. Powers are means over the compared elements."""

    compared: int = 0
    broken: int = 0
    undefined: int = 0
    signal: float = 0.0
    noise: float = 0.0
    converted_signal: float = 0.0
    peak: float = 0.0
    max_abs: float = 0.0


class MetricsAccumulator:
    """Gathers the error metrics of one output over the samples."""

    def __init__(self, class_scores: bool) -> None:
        self.samples: list[SampleError] = []
        self._class_scores = class_scores
        self._sum_abs = self._max_rel = 0.0
        self._cosines: list[float] = []
        self._counts = [0, 0, 0, 0]
        self._byte_squares = self._bytes = 0
        self._tops: dict[int, list[float]] = {1: [], 5: []}
        self._worst: WorstElement | None = None
        self._max_abs = -1.0

    def add(
        self, index: int, comparison: TensorComparison, also: Callable[[BlockDifference], None] | None = None
    ) -> SampleError:
        """Add one sample. `also` is called with each block, while that is still in the processor's cache."""
        sample, product = SampleError(peak=comparison.peak), 0.0
        floor = _RELATIVE_FLOOR * (sample.peak or 1)
        for block in comparison.blocks():
            self._counts = [total + new for total, new in zip(self._counts, block.counts, strict=True)]
            sample.broken += block.broken
            sample.undefined += block.undefined
            if also:
                also(block)
            if block.compared:
                sample.compared += block.compared
                sample.signal += power(block.expected)
                sample.noise += power(block.error)
                sample.converted_signal += power(block.actual)
                product += dot(block.expected, block.actual)
                self._sum_abs += float(np.einsum("i->", block.error.ravel()))
                sample.max_abs = max(sample.max_abs, self._extremes(index, block, floor, comparison.stored[0].ndim))
        if sample.signal and sample.converted_signal:
            cosine = product / math.sqrt(sample.signal) / math.sqrt(sample.converted_signal)
            self._cosines.append(min(max(cosine, -1.0), 1.0))
        if sample.compared:
            sample.signal /= sample.compared
            sample.noise /= sample.compared
            sample.converted_signal /= sample.compared
        self._add_bytes(*comparison.stored)
        if self._class_scores and sample.compared == math.prod(comparison.shape):
            self._rank(comparison)
        self.samples.append(sample)
        return sample

    def _extremes(self, index: int, block: BlockDifference, floor: float, rank: int) -> float:
        """Follow the largest absolute and relative errors. Returns the block's largest."""
        at = int(block.error.argmax())
        largest = float(block.error.flat[at])
        if largest > self._max_abs:
            self._max_abs, within = largest, np.unravel_index(at, block.error.shape)
            self._worst = WorstElement(
                sample=index,
                index=tuple(int(part.start + offset) for part, offset in zip(block.place, within, strict=True))[:rank],
                source=float(block.expected.flat[at]),
                converted=float(block.actual.flat[at]),
            )
        scratch = np.abs(block.expected)
        if largest > self._max_rel * max(float(scratch.min()), floor):
            np.maximum(scratch, floor, out=scratch)
            self._max_rel = max(self._max_rel, float(np.divide(block.error, scratch, out=scratch).max()))
        return largest

    def _add_bytes(self, reference: Array, converted: Array) -> None:
        if reference.dtype == converted.dtype:
            self._bytes += reference.nbytes
            for place in block_slices(reference.shape, BLOCK):
                first, second = (np.ravel(array[place]).view(np.uint8) for array in (reference, converted))
                gaps = np.maximum(first, second) - np.minimum(first, second)
                # float32 holds the sum of 256 squares of bytes exactly.
                rows = np.pad(gaps, (0, -gaps.size % 256)) if gaps.size % 256 else gaps
                rows = rows.astype(np.float32).reshape(-1, 256)
                self._byte_squares += int(row_dots(rows, rows).sum(dtype=np.float64))

    def _rank(self, comparison: TensorComparison) -> None:
        solid = [size for size in comparison.shape if size != 1]
        if len(solid) not in (1, 2) or not 0 < (classes := solid[-1]) <= _MAX_CLASSES or not solid[0]:
            return
        hits = {k: 0 for k in self._tops if classes > k}
        for expected, actual in comparison.rows(classes):
            if classes > _MANY_CLASSES:  # The top five of all classes are at least the fifth best of a subsample.
                leading = (
                    each >= np.partition(each[:, ::_SUBSAMPLE_STRIDE], -5, axis=1)[:, [-5]]
                    for each in (expected, actual)
                )
                columns = np.flatnonzero(np.logical_or(*leading).any(axis=0))
                expected, actual = expected[:, columns], actual[:, columns]
            for k in hits:
                bar, their_bar = (np.partition(array, -k, axis=1)[:, [-k]] for array in (expected, actual))
                above, tied = actual > their_bar, actual == their_bar
                chosen = above | (tied & (tied.cumsum(axis=1) <= k - above.sum(axis=1, keepdims=True)))
                hits[k] += int((chosen & (expected >= bar)).sum())
        for k, count in hits.items():
            self._tops[k].append(count / k / math.prod(solid[:-1]))

    def snr_by_sample(self) -> list[float]:
        """Each sample's error against its own signal, or against the median sample's if that is stronger.

        An output that happens to be near zero on one sample has the same rounding error as on the others.
        """
        typical = statistics.median_low([sample.signal for sample in self.samples if sample.compared] or [0])
        return [decibels(max(sample.signal, typical), sample.noise) for sample in self.samples]

    def metrics(self) -> Metrics:
        count = sum(sample.compared for sample in self.samples)
        mean = self._sum_abs / (count or 1)
        mean_square = sum(sample.noise * sample.compared for sample in self.samples) / (count or 1)
        top1, top5 = (statistics.fmean(shares) if shares else None for shares in self._tops.values())
        return Metrics(
            max_abs=self._max_abs if count else None,
            mean_abs=mean if count else None,
            std_abs=math.sqrt(max(mean_square - mean * mean, 0)) if count else None,
            max_rel=self._max_rel if count else None,
            rmse=math.sqrt(mean_square) if count else None,
            byte_rmse=math.sqrt(self._byte_squares / self._bytes) if self._bytes else None,
            cosine=min(self._cosines, default=None),
            snr_db=min(self.snr_by_sample()) if count else None,
            nan_source=self._counts[0],
            nan_converted=self._counts[1],
            inf_source=self._counts[2],
            inf_converted=self._counts[3],
            top1=top1,
            top5=top5,
            worst=self._worst,
        )
