"""New ranges for the calibrated tensors that the user's data does not fit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from paritop.advice.output_noise import finite
from paritop.advice.progress import Progress
from paritop.advice.roundings import Rounding
from paritop.core.graph import Op, OpFamily
from paritop.core.tensors import QuantizationGrid
from paritop.layers.float_copies import FloatCopies
from paritop.mapping.tensor_mapping import TensorMapping
from paritop.results import RangeChange
from paritop.targets.inspected_model import InspectedModel

_MOST_SAMPLES, _LEAST_SAMPLES = 16, 4
_CLIPS = 1.1
_FAR_TOO_WIDE = 4.0
_HEADROOM = 1.25
"""Other inputs go further than those that a range is fitted on."""


@dataclass(frozen=True, eq=False)
class Refit:
    """Tensors that share a range, as all that a concatenation joins may have to, get their new one together."""

    change: RangeChange
    tensors: Sequence[str]
    roundings: Mapping[Rounding, Rounding]
    """Each as it is, and as it would be."""


def samples_to_fit(numbers: Sequence[int]) -> Sequence[int]:
    """A third at most, so that most of what judges a range has not shaped it."""
    count = min(len(numbers) // 3, _MOST_SAMPLES)
    return numbers[-count:] if count >= _LEAST_SAMPLES else ()


async def fit_ranges(
    copies: FloatCopies,
    sized: InspectedModel,
    mapping: TensorMapping,
    roundings: Sequence[Rounding],
    numbers: Sequence[int],
    progress: Progress,
) -> list[Refit]:
    """`sized` knows the sizes of the tensors."""
    graph, by_grid = copies.converted_side.graph, dict[QuantizationGrid, list[Rounding]]()
    for each in roundings:
        if each.grid and not each.grid.channel_spans:
            by_grid.setdefault(each.grid, []).append(each)
    by_grid = {grid: own for grid, own in by_grid.items() if not any(_has_fixed_range(each.op) for each in own)}
    grids = {each.tensor: grid for grid, own in by_grid.items() for each in own}
    seen = dict.fromkeys(by_grid, (0.0, 0.0))
    for number in numbers if grids else ():
        copy = copies.on(await mapping.sample(number))[1]
        for batch in sized.batches(list(grids), sized):
            for name, values in (await copy.compute(batch, {})).items():
                (low, high), values = seen[grids[name]], finite(values)
                seen[grids[name]] = float(values.min(initial=low)), float(values.max(initial=high))
        progress.advance(2)
    found = []
    for grid, (low, high) in seen.items():
        (old_low, old_high), own = grid.span, by_grid[grid]
        clips = max(high, old_high) - min(low, old_low) > _CLIPS * (old_high - old_low)
        if high > low and (clips or old_high - old_low > _FAR_TOO_WIDE * (high - low)):
            fitted = _HEADROOM * low, _HEADROOM * high
            new = QuantizationGrid.between(*fitted, grid.high - grid.low + 1)
            change = RangeChange(tensor=own[0].tensor, calibrated=grid.span, fitted=fitted, clips=clips)
            tensors = [name for name in graph.position if graph.grids.get(name) == grid]
            found.append(Refit(change, tensors, {each: replace(each, grid=new) for each in own}))
    return found


def _has_fixed_range(op: Op) -> bool:
    """Integer kernels of these give one range only."""
    return op.family is OpFamily.SOFTMAX or op.attributes.get("activation") in ("sigmoid", "tanh")
