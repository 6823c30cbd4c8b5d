"""New ranges for the calibrated tensors that the user's data does not fit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from paritop.advice.progress import Progress
from paritop.advice.roundings import Rounding
from paritop.core.graph import Op, OpFamily
from paritop.core.tensors import QuantizationGrid
from paritop.layers.float_copies import FloatCopies
from paritop.mapping.tensor_mapping import TensorMapping
from paritop.metrics.decibels import finite
from paritop.results import RangeChange
from paritop.targets.inspected_model import InspectedModel

Span = tuple[float, float]
_MOST_SAMPLES, _LEAST_SAMPLES, _MOST_TESTED = 16, 4, 256
_CLIPS = 1.1
_FAR_TOO_WIDE = 4.0
_HEADROOM = 1.25
"""A new range is this much wider than the values seen, since other inputs go further."""


@dataclass(frozen=True, eq=False)
class Refit:
    """A new range for tensors that share one, as all that a concatenation joins may have to."""

    change: RangeChange
    tensors: Sequence[str]
    roundings: Mapping[Rounding, Rounding]
    """Maps each rounding as it is to what it would be with the new range."""


def samples_to_fit(numbers: Sequence[int]) -> Sequence[int]:
    """The samples to fit ranges on: a third at most, so that most of those that judge a range have not shaped it."""
    count = min(len(numbers) // 3, _MOST_SAMPLES)
    return numbers[:: len(numbers) // count][:count] if count >= _LEAST_SAMPLES else ()


@dataclass(frozen=True)
class RangeFitter:
    copies: FloatCopies
    sized: InspectedModel
    """An inspected model that knows the sizes of the tensors."""
    mapping: TensorMapping
    progress: Progress

    async def refits(self, roundings: Sequence[Rounding], fitting: Sequence[int], others: Sequence[int]) -> list[Refit]:
        """New ranges that fit the `fitting` samples.

        One is narrowed only if it clips nothing on the `others` either.
        """
        graph, by_grid = self.copies.converted_side.graph, dict[QuantizationGrid, list[Rounding]]()
        for each in roundings:
            if each.grid and not each.grid.channel_spans:
                by_grid.setdefault(each.grid, []).append(each)
        by_grid = {grid: own for grid, own in by_grid.items() if not any(_has_fixed_range(each.op) for each in own)}
        seen = await self._extremes(by_grid, fitting)
        changes = {grid: change for grid, own in by_grid.items() if (change := _change(own[0], grid, *seen[grid]))}
        narrowed = {grid: by_grid[grid] for grid, change in changes.items() if not _holds(change.fitted, grid.span)}
        for grid, extremes in (await self._extremes(narrowed, others[:_MOST_TESTED])).items():
            if not _holds(changes[grid].fitted, extremes):
                del changes[grid]
        found = []
        for grid, change in changes.items():
            new = QuantizationGrid.between(*change.fitted, grid.high - grid.low + 1)
            tensors = [name for name in graph.position if graph.grids.get(name) == grid]
            found.append(Refit(change, tensors, {each: replace(each, grid=new) for each in by_grid[grid]}))
        return found

    async def _extremes(
        self, by_grid: Mapping[QuantizationGrid, Sequence[Rounding]], numbers: Sequence[int]
    ) -> dict[QuantizationGrid, Span]:
        """The lowest and highest value of each grid's tensors on these samples, widened to include zero."""
        grids = {each.tensor: grid for grid, own in by_grid.items() for each in own}
        seen = dict.fromkeys(by_grid, (0.0, 0.0))
        for number in numbers if grids else ():
            copy = self.copies.on(await self.mapping.sample(number))[1]
            for batch in self.sized.batches(list(grids), self.sized):
                for name, values in (await copy.compute(batch, {})).items():
                    (low, high), values = seen[grids[name]], finite(values)
                    seen[grids[name]] = float(values.min(initial=low)), float(values.max(initial=high))
            self.progress.advance(1)
        return seen


def _change(rounding: Rounding, grid: QuantizationGrid, low: float, high: float) -> RangeChange | None:
    old_low, old_high = grid.span
    clips = max(high, old_high) - min(low, old_low) > _CLIPS * (old_high - old_low)
    is_too_wide = old_high - old_low > _FAR_TOO_WIDE * (high - low)
    if high == low or not (clips or is_too_wide):
        return None
    fitted = _HEADROOM * low, _HEADROOM * high
    if not is_too_wide:  # The calibration may have seen what these samples lack.
        fitted = min(fitted[0], old_low), max(fitted[1], old_high)
    return RangeChange(tensor=rounding.tensor, calibrated=grid.span, fitted=fitted, clips=clips)


def _holds(outer: Span, inner: Span) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def _has_fixed_range(op: Op) -> bool:
    """Whether the operator's integer kernel has a fixed output range, as those of softmax, sigmoid and tanh do."""
    return op.family is OpFamily.SOFTMAX or op.attributes.get("activation") in ("sigmoid", "tanh")
