"""Faults of number formats: NaN, overflow, ranges, steps and ties."""

import numpy as np

from paritop.core.graph import OpFamily
from paritop.core.model import Precision
from paritop.layers.explain.faulty_operator import Explanation, FaultyOperator, found
from paritop.layers.tolerance import TensorError

_FP16_MAX = 65504.0


async def not_finite(fault: FaultyOperator) -> Explanation | None:
    broken = ~np.isfinite(fault.actual) & np.isfinite(fault.expected)
    if not broken.any():
        return None
    counted = f"{int(broken.sum())} of its {broken.size} values are not finite, and all its inputs are"
    peaks = {name: float(np.abs(np.nan_to_num(array)).max(initial=0)) for name, array in fault.values.items()}
    if fault.tester.precision is Precision.FP16:
        for op in fault.test.source_segment.ops:
            if (peak := peaks.get(op.outputs[0], 0)) > _FP16_MAX:
                evidence = f"{counted}; the source reaches {peak:.3g} here, and float16 ends at 65504"
                return found("overflow", f"{op.type} overflows float16", evidence, "Keep this operator in float32", op)
    kind = "NaN" if np.isnan(fault.actual[broken]).any() else "infinity"
    guard = next((op for op in fault.ops(OpFamily.ACTIVATION) if not fault.counterpart(OpFamily.ACTIVATION)), None)
    if guard and np.array_equal(
        ~np.isfinite(await fault.outcome(guard.outputs[0], fault.values[guard.inputs[0]])), ~np.isfinite(fault.actual)
    ):
        evidence = f"{counted}; without its {guard.type} the source breaks in the same places"
        return found(
            "nan",
            f"The first {kind} is here: the {guard.type} that prevents it is missing",
            evidence,
            f"Restore the {guard.type}",
            guard,
        )
    return found("nan", f"The first {kind} is here", counted, op=fault.test.source_segment.ops[-1])


async def saturation(fault: FaultyOperator) -> Explanation | None:
    grid, expected = fault.test.tolerance.grid, fault.expected
    if not grid or not (evidence := fault.evidence(expected)):
        return None
    low, high = grid.span
    share = float(((expected < low) | (expected > high)).mean())
    return found(
        "saturation",
        f"Its quantization range is too narrow: it holds {low:.3g} to {high:.3g}, "
        f"and needs {expected.min():.3g} to {expected.max():.3g}",
        f"{share:.0%} of the values are cut off, and with the source's cut likewise {evidence}",
        "Calibrate on more, and more typical, inputs, preprocessed as in use",
        fault.test.source_segment.ops[-1],
    )


async def dead_channels(fault: FaultyOperator) -> Explanation | None:
    axis = fault.channel_axis
    expected, actual = (
        np.moveaxis(array, axis, 0).reshape(array.shape[axis], -1)
        for array in np.atleast_1d(fault.expected, fault.actual)
    )
    dead = (np.ptp(actual, axis=1) == 0) & (np.ptp(expected, axis=1) > 0)
    if (
        not dead.any()
        or dead.all()
        or not fault.test.tolerance.accepts(fault.test.tolerance.error(expected[~dead], actual[~dead]))
    ):
        return None
    listed = ", ".join(map(str, np.flatnonzero(dead)[:8]))
    return found(
        "dead_channels",
        f"{int(dead.sum())} of its {len(dead)} channels are constant ({listed})",
        "they vary in the source, and all the other channels agree",
    )


async def coarse_step(fault: FaultyOperator) -> Explanation | None:
    """For a tensor whose error is only rounding, and is too much all the same."""
    grid, expected = fault.test.tolerance.grid, fault.expected
    for axis, size in enumerate(expected.shape if grid else ()):
        assert grid
        peaks = np.abs(np.moveaxis(expected, axis, 0).reshape(size, -1)).max(axis=1)
        lost = (peaks > 0) & (peaks < grid.scale)
        if lost.any() and peaks.max() > 20 * peaks[lost].max() and expected.size >= 4 * size:
            return found(
                "shared_scale",
                f"One scale is shared by channels of very different size, "
                f"so {int(lost.sum())} of {size} on axis {axis} are lost",
                f"they stay under {peaks[lost].max():.3g}, others reach {peaks.max():.3g}, "
                f"and one step is {grid.scale:.3g}",
                "Give them outputs of their own, bring them to one range, or keep this operator in float",
                fault.test.source_segment.ops[-1],
            )
    return None


async def ties(fault: FaultyOperator) -> Explanation | None:
    for op in fault.ops(OpFamily.RANK):
        scores = fault.values[op.inputs[0]]
        axis = int(op.attributes.get("axis", -1)) % max(scores.ndim, 1)
        if fault.expected.dtype.kind not in "iu" or fault.name not in op.outputs:
            continue
        picks = [
            array if array.ndim == scores.ndim else np.expand_dims(array, axis)
            for array in (fault.expected, fault.actual)
        ]
        if picks[1].min() < 0 or picks[1].max() >= scores.shape[axis]:
            continue
        source, converted = (np.take_along_axis(scores, each.astype(np.int64), axis) for each in picks)
        gap = TensorError.between(source, converted).max_abs
        if gap <= (1e-5 if fault.tester.precision is Precision.FP32 else 2e-3) * np.abs(scores).max():
            return found(
                "ties",
                f"{op.type} breaks ties differently",
                f"{int((picks[0] != picks[1]).sum())} indices differ, "
                f"and the scores that they pick differ by at most {gap:.2g}",
                "Both are right. Compare the scores, or leave this output out with `outputs`",
                op,
            )
    return None
