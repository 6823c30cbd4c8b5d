"""Quantization ranges that cannot hold their tensor: too narrow for it, or too wide for some of its channels."""

from collections.abc import Awaitable, Callable, Collection, Iterator

import numpy as np

from paritop.core.tensors import Array, QuantizationGrid
from paritop.layers.explain.faulty_operator import Explanation, FaultyOperator, found
from paritop.layers.locate import OperatorTests
from paritop.layers.operator_test import OperatorTest
from paritop.verdict.default_rule import RUINOUS_DB

Hypothesis = Callable[[FaultyOperator], Awaitable[Explanation | None]]
_OVERFLOW = 2.0
"""New inputs go somewhat beyond any calibrated range. A tensor must go this many times further than the others."""
_COARSE_STEP = 0.25
"""A step above this cannot hold a probability."""


def candidates(
    tested: OperatorTests, outputs: Collection[str], real_inputs: bool
) -> Iterator[tuple[OperatorTest, Hypothesis]]:
    matters = tested.tester.alignment.source.graph.ancestors(outputs)
    for name, test in tested.tests.items():
        if name in matters and test.tolerance.grid and test.whole.snr_db < RUINOUS_DB:
            # The source's own values, since noise from earlier layers can push the conversion's anywhere.
            overflow = _overflow(tested.tester.alignment.source.sketches[name].own, test.tolerance.grid)
            if overflow >= _OVERFLOW * (1.0 if real_inputs else _usual_overflow(tested, test)):
                yield test, saturation
    for name in outputs:
        if name in tested.tests and tested.tests[name].tolerance.grid:
            yield tested.tests[name], coarse_step


def _usual_overflow(tested: OperatorTests, suspect: OperatorTest) -> float:
    """How far the source's other tensors go beyond their ranges. That much is the doing of generated inputs."""
    sketches = tested.tester.alignment.source.sketches
    grids = {name: test.tolerance.grid for name, test in tested.tests.items()}
    others = {name: grid for name, grid in grids.items() if grid and grid != suspect.tolerance.grid}
    return max((_overflow(sketches[name].own, grid) for name, grid in others.items()), default=1.0)


def _overflow(values: Array, grid: QuantizationGrid) -> float:
    """How many times wider the range would have to be."""
    low, high = grid.span
    return float((max(values.max(), high) - min(values.min(), low)) / (high - low))


async def saturation(fault: FaultyOperator) -> Explanation | None:
    grid, expected = fault.test.tolerance.grid, fault.expected
    if not grid or not (evidence := fault.evidence(expected)):
        return None
    low, high = grid.span
    share = float(((expected < low) | (expected > high)).mean())
    return found(
        "saturation",
        f"Its quantization range is too narrow: it holds {low:.3g} to {high:.3g}, "
        f"and the source's values go from {expected.min():.3g} to {expected.max():.3g}",
        f"{share:.0%} of the values are cut off, and with the source's cut likewise, {evidence}",
        "Calibrate on more, and more typical, inputs, preprocessed as in use",
        fault.test.source_segment.ops[-1],
    )


async def coarse_step(fault: FaultyOperator) -> Explanation | None:
    """For a tensor whose error is only rounding, and is too much all the same."""
    grid, expected = fault.test.tolerance.grid, fault.expected
    if not grid or grid.scale <= _COARSE_STEP:
        return None
    for axis, size in enumerate(expected.shape):
        peaks = np.abs(np.moveaxis(expected, axis, 0).reshape(size, -1)).max(axis=1)
        lost = (peaks > 0) & (peaks < grid.scale)
        if lost.any() and peaks.max() > 20 * peaks[lost].max() and expected.size >= 4 * size:
            return found(
                "shared_scale",
                f"One scale is shared by channels of very different size, "
                f"so {int(lost.sum())} of {size} on axis {axis} are lost",
                f"In the source they stay under {peaks[lost].max():.3g}, others reach {peaks.max():.3g}, "
                f"and the conversion's step is {grid.scale:.3g}",
                "Give them outputs of their own, bring them to one range, or keep this operator in float",
                fault.test.source_segment.ops[-1],
            )
    return None
