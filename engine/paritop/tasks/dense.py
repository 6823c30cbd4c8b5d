"""Tasks with an answer at every pixel: segmentation, and pictures made from pictures."""

import math

import numpy as np

from paritop.core.tensors import Array
from paritop.data.labels import ClassNames
from paritop.metrics.decibels import decibels, show_share
from paritop.results import ChangedSample, TaskKind, TaskResult
from paritop.tasks.scorer import ScoredSample, TaskScorer, certainty, changed

ALIKE_PSNR_DB = 35.0
_BEST_PSNR_DB = 100.0
_RARE_SHARE = 0.005
"""A class with fewer of the pixels is left out of the mean, where a few of them would weigh as much as a whole sky."""
_CHANGED_IOU = 0.95


class SegmentationScorer(TaskScorer):
    def __init__(self, classes: ClassNames, channel_axis: int, outputs_probability: bool) -> None:
        self._classes, self._axis, self._boundary = classes, channel_axis, 0.5 * outputs_probability
        self._counts = np.zeros((3, classes.count), np.int64)
        """For each class, the pixels that the source, the conversion and both give it."""
        self._samples = 0
        self._changed: list[ChangedSample] = []

    def add(self, sample: ScoredSample) -> None:
        source, converted = (self._class_map(side[0]).ravel() for side in (sample.source, sample.converted))
        size = max(self._counts.shape[1], source.max() + 1, converted.max() + 1)
        counts = np.stack(
            [np.bincount(each, minlength=size) for each in (source, converted, source[source == converted])]
        )
        self._counts = np.pad(self._counts, ((0, 0), (0, size - self._counts.shape[1]))) + counts
        self._samples += 1
        if (iou := _mean_iou(counts)) < _CHANGED_IOU:
            most = int((counts[0] + counts[1] - 2 * counts[2]).argmax())
            shares = (f"{self._classes.name(most)} on {side[most] / source.size:.1%}" for side in counts[:2])
            self._changed.append(
                changed(sample.index, sample.item, next(shares), f"{next(shares)}, IoU {iou:.2f}", 1 - iou)
            )

    def _class_map(self, values: Array) -> Array:
        if values.dtype.kind != "f":
            return np.asarray(values[0].astype(np.int64) % (1 << 16))
        if values.ndim < 4 or values.shape[self._axis] == 1:
            return np.asarray(values[0] > self._boundary, np.int64)
        return np.asarray(values.argmax(axis=self._axis)[0])

    def result(self) -> TaskResult:
        iou, equal = _mean_iou(self._counts), float(self._counts[2].sum() / max(self._counts[0].sum(), 1))
        has_one_class = np.count_nonzero(self._counts[:2].sum(axis=0)) < 2
        self.doubt = "The source gives every pixel the same class. Check the preprocessing" if has_one_class else ""
        return TaskResult(
            kind=TaskKind.SEGMENTATION,
            samples=self._samples,
            agreement=iou,
            changed=tuple(self._changed),
            summary=(
                f"the masks overlap with a mean IoU of {iou:.3f}, and {show_share(equal, 2)} of the pixels are the same"
            ),
            figures={"iou": iou, "equal_pixels": equal},
            certainty=f"It comes from {self._samples} pictures, and holds only for pictures like them",
        )


def _mean_iou(counts: Array) -> float:
    union = counts[0] + counts[1] - counts[2]
    common = union >= max(_RARE_SHARE * counts[0].sum(), 1)
    common = common if common.sum() > 1 else union > 0
    return float((counts[2][common] / union[common]).mean()) if common.any() else 1.0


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

    def result(self) -> TaskResult:
        count, mean = len(self._psnrs), float(np.mean(self._psnrs or [_BEST_PSNR_DB]))
        agreement = 1 - len(self._changed) / count if count else None
        return TaskResult(
            kind=TaskKind.PICTURES,
            samples=count,
            agreement=agreement,
            changed=tuple(self._changed),
            summary=f"{count - len(self._changed)} of {count} pictures reach a PSNR of {ALIKE_PSNR_DB:g} dB, "
            f"and the mean is {mean:.1f} dB",
            figures={"psnr_db": mean, "lowest_psnr_db": min(self._psnrs, default=_BEST_PSNR_DB)},
            certainty=certainty(agreement, count, "pictures"),
        )


def _white(picture: Array) -> float:
    """From black to white: 1, 2 for -1 to 1, or 255. Any other range is taken as it is."""
    low, high = float(np.nanmin(picture)), float(np.nanmax(picture))
    if low >= -1.25 and high <= 1.25 and high - low > 0.25:
        return 2.0 if low < -0.25 else 1.0
    return 255.0 if low >= -64 and 64 < high <= 320 else (high - low) or 1.0
