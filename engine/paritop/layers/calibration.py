"""How well a conversion's calibrated ranges fit its tensors, as its float copy computes them."""

import itertools
import math
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from paritop.core.graph import OpFamily
from paritop.core.tensors import Array, QuantizationGrid
from paritop.inputs.recipes import Distribution, DistributionKind, InputRecipe, InputRole
from paritop.layers.align.alignment import LayerAlignment, TensorMatch
from paritop.layers.models.graph_index import GraphIndex
from paritop.metrics.decibels import decibels, power
from paritop.metrics.shown import show_db
from paritop.results import Finding, FindingKind
from paritop.targets.inspected_model import InspectedModel
from paritop.verdict import limits

_TEXTURES: tuple[DistributionKind, ...] = ("patches", "smooth", "normal", "uniform")
_AMPLITUDES = (1.0, 0.6, 0.3)


class RangeUse(NamedTuple):
    """How well one tensor fits its calibrated range, on one input."""

    overflow: float
    """How many times wider the range would have to be."""
    uncut_db: float
    """The signal-to-noise ratio after clipping to the range."""
    rounded_db: float
    """The signal-to-noise ratio after clipping and rounding."""

    @classmethod
    def of(cls, values: Array, grid: QuantizationGrid) -> "RangeUse":
        low, high = grid.span
        signal, cut = power(values), power(values - values.clip(low, high))
        overflow = (max(float(values.max()), high) - min(float(values.min()), low)) / (high - low)
        return cls(overflow, decibels(signal, cut), decibels(signal, cut + values.size * grid.scale**2 / 12))


async def range_uses(copy: InspectedModel, graph: GraphIndex) -> dict[str, RangeUse]:
    """How well each quantized tensor fits its range, in the graph's order."""
    sketches = await copy.sketches([name for name in graph.settled() if name in graph.grids], step="reading its ranges")
    return {name: RangeUse.of(each.own, graph.grids[name]) for name, each in sketches.items() if each.own.any()}


def too_narrow(graph: GraphIndex, samples: Sequence[Mapping[str, RangeUse]], real_inputs: bool) -> str | None:
    """The first tensor that clipping to its calibrated range ruins on all these samples.

    Generated inputs may be unlike the calibration data, so on them it must also overflow much further than any other
    tensor.
    """

    def is_ruined(name: str, uses: Mapping[str, RangeUse]) -> bool:
        others = (each.overflow for other, each in uses.items() if graph.grids[other] != graph.grids[name])
        usual = 1.0 if real_inputs else max(others, default=1.0)
        return uses[name].uncut_db < limits.RUINOUS_DB and uses[name].overflow >= limits.RANGE_OVERFLOW * usual

    ruined = (name for name, use in samples[0].items() if use.uncut_db < limits.RUINOUS_DB)
    return next((name for name in ruined if all(name in uses and is_ruined(name, uses) for uses in samples)), None)


def folded_clip(alignment: LayerAlignment) -> TensorMatch | None:
    """The first ReLU whose range in the conversion ends at a whole number that the source's values exceed.

    Calibration does not find such an end: it comes from a clip, such as ReLU6, that the source lacks. Inputs of a
    concatenation are skipped, since they all share its range.
    """
    graph = alignment.converted.graph
    for match in alignment.in_order():
        grid, op = graph.grid_of(match.converted), alignment.source.graph.writer[match.source]
        if grid and op.attributes.get("activation") == "relu" and (top := round(grid.span[1])) > 0:
            readers = (each for name in graph.copies_before(match.converted) for each in graph.readers[name])
            is_whole = math.isclose(grid.span[1], top, rel_tol=limits.FP32_ROUNDOFF * limits.CANCELLATION)
            goes_beyond = alignment.source.sketches[match.source].own.max() > top + limits.ROUNDING_STEPS * grid.scale
            if is_whole and goes_beyond and all(each.family is not OpFamily.CONCAT for each in readers):
                return match
    return None


def narrow_range(values: Array, grid: QuantizationGrid) -> Finding:
    low, high = grid.span
    share, left = float(((values < low) | (values > high)).mean()), RangeUse.of(values.ravel(), grid).uncut_db
    return Finding(
        kind=FindingKind.SATURATION,
        message=f"Its quantization range is too narrow: it holds {low:.3g} to {high:.3g}, "
        f"and the source's values go from {values.min():.3g} to {values.max():.3g}",
        evidence=f"{share:.0%} of the values are cut off, which alone leaves {show_db(left)}",
        fix="Calibrate on more, and more typical, inputs, preprocessed as in use",
    )


def shared_scale(values: Array, grid: QuantizationGrid) -> Finding | None:
    """A finding if an output's one quantization step is so coarse that its small channels are lost."""
    for axis, size in enumerate(values.shape if grid.scale > limits.COARSE_STEP else ()):
        peaks = np.abs(np.moveaxis(values, axis, 0).reshape(size, -1)).max(axis=1)
        lost = (peaks > 0) & (peaks < grid.scale)
        if (
            lost.any()
            and peaks.max() > limits.KINDS_APART * peaks[lost].max()
            and values.size >= limits.LEAST_SLICE * size
        ):
            return Finding(
                kind=FindingKind.SHARED_SCALE,
                message=f"One scale is shared by channels of very different size, "
                f"so {int(lost.sum())} of {size} on axis {axis} are lost",
                evidence=f"In the source they stay under {peaks[lost].max():.3g}, others reach {peaks.max():.3g}, "
                f"and the conversion's step is {grid.scale:.3g}",
                fix="Give them outputs of their own, bring them to one range, or keep this operator in float",
            )
    return None


def fit_db(uses: Mapping[str, RangeUse], average: Callable[[list[float]], float] = statistics.fmean) -> float:
    """How well an input fits the calibrated ranges. It is highest if it fills every range and overflows none."""
    return average([min(max(each.rounded_db, 0), limits.SAME_TENSOR_DB) for each in uses.values()] or [0])


@dataclass(frozen=True)
class InputStyle:
    """A `Redraw` that gives every generated float input one texture, over a share of its usual range."""

    texture: DistributionKind
    amplitude: float

    @classmethod
    def all(cls) -> Iterator["InputStyle"]:
        return itertools.starmap(cls, itertools.product(_TEXTURES, _AMPLITUDES))

    def __call__(self, recipe: InputRecipe) -> InputRecipe:
        if recipe.role not in (InputRole.KNOWN_RANGE, InputRole.UNKNOWN_RANGE):
            return recipe
        low, high = recipe.span
        centre = 0.0 if low < 0 < high else (low + high) / 2
        low, high = (centre + self.amplitude * (each - centre) for each in (low, high))
        words = f"from {low:.3g} to {high:.3g}, distributed to fit its calibrated activation ranges"
        return replace(recipe, distributions=(Distribution(self.texture, low, high),), description=words)


def best_style(uses: Mapping[InputStyle, Mapping[str, RangeUse]]) -> InputStyle | None:
    """The style of input that fits the calibrated ranges best.

    The amplitude is chosen by the median fit, so that one range that is too narrow does not shrink the inputs.
    """
    if not uses:
        return None
    amplitude = max(uses, key=lambda style: fit_db(uses[style], statistics.median)).amplitude
    return max((style for style in uses if style.amplitude == amplitude), key=lambda style: fit_db(uses[style]))
