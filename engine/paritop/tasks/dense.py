"""Tasks with an answer at every pixel: segmentation, and pictures made from pictures."""

import math
from array import array

import numpy as np

from paritop.core.tensors import Array
from paritop.data.labels import ClassNames
from paritop.data.preprocessing.feeder import Placement
from paritop.metrics.decibels import decibels
from paritop.metrics.shown import show_share
from paritop.results import ChangedSample, ClassChange, PictureObject, PictureObjects, TaskKind, TaskResult
from paritop.tasks.class_counts import ClassCounts, NearTies
from paritop.tasks.regions import coarse_mask, on_picture, outlines, region_sizes
from paritop.tasks.scorer import ChangedSamples, ScoredSample, TaskScorer, certainty, changed
from paritop.verdict.chance import Tally
from paritop.verdict.limits import SMALL_SHARE, SPECK_PIXELS
from paritop.verdict.task_rule import TaskTallies

ALIKE_PSNR_DB = 35.0
_BEST_PSNR_DB = 100.0
_CHANGED_IOU = 0.95


class SegmentationScorer(TaskScorer):
    def __init__(self, classes: ClassNames, channel_axis: int, outputs_probability: bool) -> None:
        self._classes, self._axis, self._boundary = classes, channel_axis, 0.5 * outputs_probability
        self._counts = np.zeros((3, classes.count), np.int64)
        """For each class, the pixels that the source, the conversion and both give it."""
        self._overlaps = array("I")
        """For each class in each sample: the sample, the class, and the pixels that both sides and either give it."""
        self._by_class, self._ties = ClassCounts(classes, has_regions=True), NearTies()
        self._samples = 0
        self._changed = ChangedSamples()

    def add(self, sample: ScoredSample) -> None:
        masks = [self._mask(side[0]) for side in (sample.source, sample.converted)]
        source, converted = (each.ravel() for each in masks)
        size, differs = max(self._counts.shape[1], source.max() + 1, converted.max() + 1), source != converted
        counts = np.stack([np.bincount(each, minlength=size) for each in (source, converted, source[~differs])])
        self._counts = np.pad(self._counts, ((0, 0), (0, size - self._counts.shape[1]))) + counts
        union = _union(counts)
        for kind in np.flatnonzero(union).tolist():
            self._overlaps.extend((self._samples, kind, counts[2, kind], union[kind]))
        self._samples += 1

        tied, halved = self._near_ties(sample.source[0], *masks), list[int]()
        for change, mask in zip(ClassChange, masks, strict=True):
            sizes = region_sizes(mask).ravel()
            small = (sizes >= SPECK_PIXELS) & (sizes < SMALL_SHARE * mask.size)
            halved += self._by_class.add(sample.index, change, mask.ravel(), differs, tied, small)
        if (iou := _mean_iou(counts)) < _CHANGED_IOU or halved:
            most = max(halved or range(size), key=lambda kind: union[kind] - counts[2, kind])
            name = self._classes.name(most) if self._classes.names else f"class {most}"
            own, other = (f"{name} on {side[most]:,} pixels" for side in counts[:2])
            differing = {most, *halved, *np.flatnonzero(counts[2] < _CHANGED_IOU * union).tolist()}
            self._changed.add(
                changed(sample.index, sample.item, own, f"{other}, IoU {iou:.2f}", 1 - iou),
                objects=lambda: PictureObjects(
                    source=self._drawn(masks[0], sample.placement, differing),
                    converted=self._drawn(masks[1], sample.placement, differing),
                ),
            )

    def _drawn(self, mask: Array, placement: Placement | None, differing: set[int]) -> tuple[PictureObject, ...]:
        if placement is None or (mask := mask.squeeze()).ndim != 2:
            return ()
        grid = on_picture(mask, placement, outside=-1)
        return tuple(
            PictureObject(name=self._classes.name(kind), mask=coarse_mask(grid == kind), differs=kind in differing)
            for kind in np.unique(grid[grid >= 0]).tolist()
        )

    def _has_one_score(self, values: Array) -> bool:
        return values.ndim < 4 or values.shape[self._axis] == 1

    def _mask(self, values: Array) -> Array:
        if values.dtype.kind != "f":
            return np.asarray(values[0].astype(np.int64) % (1 << 16))
        if self._has_one_score(values):
            return np.asarray(values[0] > self._boundary, np.int64)
        return np.asarray(values.argmax(axis=self._axis)[0])

    def _near_ties(self, values: Array, source: Array, converted: Array) -> Array:
        """The pixels at which the source was nearly tied. For a model that gives only a mask, the class boundaries."""
        if values.dtype.kind != "f":
            return outlines(source).ravel()
        if self._has_one_score(values):
            scores = np.stack([np.full(source.size, self._boundary, values.dtype), values[0].ravel()], axis=1)
        else:
            scores = np.moveaxis(values, self._axis, -1)[0].reshape(source.size, -1)
        return self._ties.find(scores, source.ravel(), converted.ravel())

    def result(self) -> tuple[TaskResult, TaskTallies]:
        iou, equal = _mean_iou(self._counts), float(self._counts[2].sum() / max(self._counts[0].sum(), 1))
        has_one_class = np.count_nonzero(self._counts[:2].sum(axis=0)) < 2
        self.doubt = "The source gives every pixel the same class" if has_one_class else ""
        samples, kinds, both, either = np.array(self._overlaps, np.int64).reshape(-1, 4).T
        weights = _weights(self._counts)[kinds]
        overlap = Tally.of(np.bincount(samples, weights * both), np.bincount(samples, weights * either))
        tallies = TaskTallies(overlap, classes=self._by_class.tallies())
        result = TaskResult(
            kind=TaskKind.SEGMENTATION,
            samples=self._samples,
            agreement=iou,
            changed=self._changed.all(),
            summary=(
                f"the masks overlap with a mean IoU of {iou:.3f}, and {show_share(equal, 2)} of the pixels are the same"
            ),
            figures={"iou": iou, "equal_pixels": equal},
            certainty=certainty(tallies, self._samples, "pictures"),
            classes=self._by_class.figures({}),
        )
        return result, tallies


def _union(counts: Array) -> Array:
    return np.asarray(counts[0] + counts[1] - counts[2])


def _weights(counts: Array) -> Array:
    """What a pixel of each class weighs in the mean IoU. A few pixels of a small class must not outweigh a sky."""
    union = _union(counts)
    is_large = union >= min(SMALL_SHARE * counts[0].sum(), union.max())
    return np.asarray(is_large / np.maximum(union, 1))


def _mean_iou(counts: Array) -> float:
    weights = _weights(counts)
    return float(weights @ counts[2] / (weights @ _union(counts))) if counts.any() else 1.0


class PictureScorer(TaskScorer):
    def __init__(self) -> None:
        self._psnrs: list[float] = []
        self._changed: list[ChangedSample] = []

    def add(self, sample: ScoredSample) -> None:
        source, converted = (side[0].astype(np.float64) for side in (sample.source, sample.converted))
        error = float(np.nan_to_num(np.mean(np.square(source - converted)), nan=math.inf))
        psnr = min(max(decibels(_white(source) ** 2, error), 0.0), _BEST_PSNR_DB)
        self._psnrs.append(psnr)
        if psnr < ALIKE_PSNR_DB:
            self._changed.append(changed(sample.index, sample.item, "its picture", f"PSNR {psnr:.1f} dB", -psnr))

    def result(self) -> tuple[TaskResult, TaskTallies]:
        count, mean = len(self._psnrs), float(np.mean(self._psnrs or [_BEST_PSNR_DB]))
        tallies = TaskTallies(Tally.of(np.array(self._psnrs) >= ALIKE_PSNR_DB, np.ones(count)))
        result = TaskResult(
            kind=TaskKind.PICTURES,
            samples=count,
            agreement=tallies.agreement.share,
            changed=tuple(self._changed),
            summary=f"{count - len(self._changed)} of {count} pictures reach a PSNR of {ALIKE_PSNR_DB:g} dB, "
            f"and the mean is {mean:.1f} dB",
            figures={"psnr_db": mean, "lowest_psnr_db": min(self._psnrs, default=_BEST_PSNR_DB)},
            certainty=certainty(tallies, count, "pictures"),
        )
        return result, tallies


def _white(picture: Array) -> float:
    """A picture's range from black to white: 1, 2 for -1 to 1, or 255. Any other range is taken as it is."""
    low, high = float(np.nanmin(picture)), float(np.nanmax(picture))
    if low >= -1.25 and high <= 1.25 and high - low > 0.25:
        return 2.0 if low < -0.25 else 1.0
    return 255.0 if low >= -64 and 64 < high <= 320 else (high - low) or 1.0
