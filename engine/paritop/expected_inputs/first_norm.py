"""Estimating a source's training inputs from the running statistics of its first batch norm."""

import math
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from paritop.core.graph import Graph, Op, OpFamily
from paritop.core.mapped_arrays import ArrayReader
from paritop.core.tensors import Array, Tensors
from paritop.targets.inspected_model import InspectedModel
from paritop.verdict import limits

_LINEAR = (OpFamily.CONV, OpFamily.DENSE, OpFamily.MOVE, OpFamily.CAST, OpFamily.PAD, OpFamily.RESIZE)
_LINEAR_ARITHMETIC = ("add", "sub", "mul", "div", "rescaling")


class InputStatistics(NamedTuple):
    mean: float
    std: float
    mean_error: float
    """The standard error of `mean`."""


@dataclass(frozen=True)
class FirstNorm:
    """A batch norm with only linear operators before it, so that its running statistics follow from the input's."""

    model: InspectedModel
    input: str
    tensor: str
    """The name of the tensor that it normalises."""
    mean: Array
    variance: Array
    channels_last: bool

    @classmethod
    async def find(cls, model: InspectedModel, name: str, channels_last: bool) -> "FirstNorm | None":
        graph = await model.graph()
        if not (found := _first_norm(graph, name)):
            return None
        op, tensor = found
        rows = [each for each in op.operands if each in graph.constants and math.prod(graph.constants[each].shape) > 1]
        with tempfile.TemporaryDirectory(dir=model.session.model.path.parent, ignore_cleanup_errors=True) as folder:
            stored = (await model.constants(Path(folder, "constants"), with_lines=False)).values
            vectors = [np.array(ArrayReader()(stored[each]), float).ravel() for each in rows if each in stored]
        if len(vectors) < 2:
            return None
        mean, variance = vectors[-2:]
        is_usable = len(mean) == len(variance) >= limits.LEAST_SLICE and (variance > 0).all()
        return cls(model, name, tensor, mean, variance, channels_last) if is_usable else None

    async def input_statistics(self) -> InputStatistics | None:
        """Estimate the training inputs' mean and deviation. None if none fit all channels, as in an untrained norm.

        A channel's mean is its response to zeros, plus the input's mean times its gain for a constant. Its variance
        lies between what a constant and white noise would give it.
        """
        like = self.model.inputs[self.input]
        noise = np.random.default_rng(0).standard_normal(like.shape)
        runs = [
            await self._channels({self.input: np.asarray(each, like.dtype)}) for each in (0 * like, 0 * like + 1, noise)
        ]
        if any(each is None for each in runs):
            return None
        zeros, ones, white = (np.asarray(each) for each in runs)
        gain, shift = ones.mean(1) - zeros.mean(1), self.mean - zeros.mean(1)
        with np.errstate(all="ignore"):
            shares = np.stack([gain**2, white.var(1)], axis=1) / self.variance[:, None]
            if not np.isfinite(shares).all() or not gain.any():
                return None
            fits = [_fit(shares, np.array(used)) for used in ((1, 1), (1, 0), (0, 1))]
            powers = min(fits, key=lambda each: np.square(shares @ each - 1).sum())
            explained = np.corrcoef(np.log(shares @ powers * self.variance), np.log(self.variance))[0, 1]
            weights = gain / self.variance
            mean = float(weights @ shift / (weights @ gain))
            left = np.square(shift - mean * gain) / self.variance
            explained = np.fmax(explained, math.sqrt(max(1 - left.sum() / (np.square(shift) / self.variance).sum(), 0)))
        # By chance, a correlation over n channels is about 1 / sqrt(n).
        if not np.arctanh(min(explained, 1 - 1e-9)) * math.sqrt(len(gain) - 3) > limits.STANDARD_ERRORS:
            return None
        return InputStatistics(mean, math.sqrt(powers.sum()), math.sqrt(left.mean() / (weights @ gain)))

    async def misfit(self, samples: Sequence[Tensors]) -> float:
        """How far these inputs are from the norm's statistics, in the median channel.

        It is the shift of the mean in standard deviations, plus the absolute log of the ratio of the deviations.
        """
        runs = [await self._channels(each) for each in samples]
        if not runs or any(each is None for each in runs):
            return math.inf
        values = np.hstack([each for each in runs if each is not None])
        with np.errstate(all="ignore"):
            distance = np.abs(values.mean(1) - self.mean) / np.sqrt(self.variance)
            return float(np.median(distance + np.abs(np.log(values.var(1) / self.variance)) / 2))

    async def _channels(self, inputs: Tensors) -> Array | None:
        """What reaches the norm, with a row for each channel."""
        values = (await self.model.on(self.model.inputs | inputs).compute([self.tensor], {})).get(self.tensor)
        axes = (-1, 1) if self.channels_last else (1, -1)
        if values is None or values.ndim < 3 or values.size < limits.ENOUGH_VALUES * len(self.mean):
            return None
        axis = next((each for each in axes if values.shape[each] == len(self.mean)), None)
        return None if axis is None else np.moveaxis(values, axis, 0).reshape(len(self.mean), -1).astype(float)


def _first_norm(graph: Graph, start: str) -> tuple[Op, str] | None:
    linear = {start}
    for op in graph.ops:
        varying = [name for name in op.inputs if name in linear]
        if not varying:
            continue
        if op.kind == "batchnorm":
            return op, varying[0]
        is_linear = op.family in _LINEAR or op.kind in _LINEAR_ARITHMETIC
        if is_linear and len(varying) == 1 and "activation" not in op.attributes:
            linear.update(op.outputs)
    return None


def _fit(shares: Array, used: Array) -> Array:
    """The powers of the constant part and of the noise that give each channel its variance. None is negative."""
    return np.asarray(np.maximum(np.linalg.lstsq(shares * used, np.ones(len(shares)), rcond=None)[0], 0))
