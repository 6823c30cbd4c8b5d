"""Measuring how much operators magnify rounding, by perturbing their inputs as much as rounding would.

That covers a cancellation, a logarithm near zero, a threshold or a tie, without a special case for any of them.
"""

import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from paritop.core.graph import NumberType, Op, OpFamily
from paritop.core.tensors import Array, Tensors
from paritop.errors import ModelError, RunnerLostError
from paritop.layers.models.graph_index import INERT, PRODUCTS, GraphSegment, is_selection, is_step
from paritop.targets.inspected_model import InspectedModel
from paritop.verdict.allowance import roundoff

_SUMS = (*PRODUCTS, OpFamily.NORM, OpFamily.REDUCE, OpFamily.POOL)
_HALF_A_STEP_OF_8_BITS = 1 / 254


@dataclass
class Sensitivity:
    """How much one result has changed under the perturbations so far."""

    segments: tuple[GraphSegment, GraphSegment]
    """In the model that is nudged, and in the one that is tested."""
    expected: Array
    spread: Array | float = 0.0
    """The most that each element has moved."""
    tied: Array | None = None
    """The elements that cannot be compared, since a perturbation flips a tie or makes them not finite."""

    def add(self, nudged: Array | None, rounding: float) -> None:
        if nudged is None or nudged.shape != self.expected.shape:
            return
        with np.errstate(all="ignore"):
            moved = np.abs(np.subtract(nudged, self.expected, dtype=np.result_type(nudged, np.float32)))
            tied = ~np.isfinite(moved) & np.isfinite(self.expected)
            if nudged.dtype.kind not in "fc":
                tied |= moved > 0
            elif any(map(is_selection, self.segments[0].ops)):
                tied |= moved > np.sqrt(rounding) * np.abs(self.expected)
            self.spread = np.fmax(self.spread, np.where(tied | ~np.isfinite(moved), 0, moved))
        if tied.any():
            self.tied = tied if self.tied is None else self.tied | tied


async def measure_sensitivity(
    model: InspectedModel, results: Mapping[str, Sensitivity], given: Tensors, arithmetic: NumberType, draws: int
) -> None:
    """Perturb the inputs in `given`, and record how each result changes.

    Results share a run unless they need different perturbations of one input.
    """
    waiting = {name: _nudge_sizes(each, given, arithmetic) for name, each in results.items()}
    while waiting:
        sizes: dict[str, tuple[float, float]] = {}
        group = []
        for name, own in waiting.items():
            if all(sizes.get(tensor, size) == size for tensor, size in own.items()):
                sizes |= own
                group.append(name)
        waiting = {name: own for name, own in waiting.items() if name not in group}
        for nudged in _nudged(given, sizes, draws) if any(map(any, sizes.values())) else ():
            try:
                values = await model.compute(group, nudged)
            except RunnerLostError:
                raise
            except ModelError:
                break  # The model refused the experiment, which therefore excuses nothing.
            for name in group:
                results[name].add(values.get(name), roundoff(arithmetic))


def _nudge_sizes(result: Sensitivity, given: Tensors, arithmetic: NumberType) -> dict[str, tuple[float, float]]:
    """The relative and the absolute size of the perturbation, for each input of the segment."""
    own, tested = result.segments
    share, sizes = roundoff(arithmetic), {}
    for name in own.frontier:
        values, readers = given[name], list(_first_readers(own, name))
        sizes[name] = 0.0, 0.0
        if values.dtype.kind not in "fc" or (all(map(is_step, readers)) and not arithmetic.rounds):
            continue  # No rounding comes between the input and a threshold that it may lie on.
        magnitudes = np.nan_to_num(np.abs(values), posinf=0)
        if any(map(is_selection, readers)):  # Even scores that are equal, or zero, may be taken in any order.
            sizes[name] = share, share * (float(np.median(magnitudes[magnitudes > 0])) if magnitudes.any() else 1e-20)
        elif arithmetic.rounds and any(op.quantizes_input for op in tested.ops):
            sizes[name] = share, _HALF_A_STEP_OF_8_BITS * float(magnitudes.max(initial=0))
        elif any(op.family in _SUMS for op in readers) or not _is_exact(magnitudes, arithmetic):
            sizes[name] = share, 0.0
    return sizes


def _is_exact(magnitudes: Array, arithmetic: NumberType) -> bool:
    """Whether the values are exact in this type: masks are in any, and counts and ids are in float32."""
    return np.array_equal(magnitudes, np.rint(magnitudes).clip(max=1 if arithmetic.rounds else 2**24))


def _first_readers(segment: GraphSegment, tensor: str) -> Iterator[Op]:
    copies = {tensor}
    for op in (each for each in segment.ops if not copies.isdisjoint(each.inputs)):
        if op.family in INERT:
            copies.update(op.outputs)
        else:
            yield op


def _nudged(given: Tensors, sizes: Mapping[str, tuple[float, float]], draws: int) -> Iterator[Tensors]:
    """Perturbed copies of the inputs, in pairs of opposite sign.

    Half of each perturbation is common to all elements, as the rounding of a constant or of equal values is.
    """
    for draw in range(draws):
        steps = {}
        for name, (share, least) in sizes.items():
            if share or least:
                random = np.random.default_rng([draws, draw, zlib.crc32(name.encode(errors="replace"))])
                unit = random.standard_normal(given[name].shape, np.float32) + np.float32(1)
                steps[name] = np.nan_to_num(unit * (share * np.abs(given[name]) + least), posinf=0, neginf=0)
        for sign in (1, -1):
            yield {name: _moved(given[name], sign * steps[name]) if name in steps else given[name] for name in sizes}


def _moved(values: Array, step: Array) -> Array:
    """Add `step`, except where that overflows, as it does for an attention mask at the end of its type's range."""
    with np.errstate(all="ignore"):
        moved = np.asarray(values + step, values.dtype)
    return np.where(np.isfinite(moved), moved, values)
