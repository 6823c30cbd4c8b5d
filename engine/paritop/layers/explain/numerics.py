"""Faults of number formats: NaN, overflow and channels that are lost."""

import numpy as np

from paritop.core.graph import NumberType, OpFamily
from paritop.layers.explain.faulty_operator import Explanation, FaultyOperator, found
from paritop.results import FindingKind

_FP16_MAX = 65504.0
_ENOUGH_VALUES = 4


async def not_finite(fault: FaultyOperator) -> Explanation | None:
    broken = ~np.isfinite(fault.actual) & np.isfinite(fault.expected)
    if not broken.any():
        return None
    counted = f"{int(broken.sum())} of its {broken.size} values are not finite, and all its inputs are"
    peaks = {name: float(np.abs(np.nan_to_num(array)).max(initial=0)) for name, array in fault.values.items()}
    if fault.test.arithmetic is NumberType.FP16:
        for op in fault.test.source_segment.ops:
            if (peak := peaks.get(op.outputs[0], 0)) > _FP16_MAX:
                evidence = f"{counted}; the source reaches {peak:.3g} here, and float16 ends at 65504"
                return found(
                    FindingKind.OVERFLOW, f"{op.type} overflows float16", evidence, "Keep this operator in float32", op
                )
    kind = "NaN" if np.isnan(fault.actual[broken]).any() else "infinity"
    guard = next((op for op in fault.ops(OpFamily.ACTIVATION) if not fault.counterpart(OpFamily.ACTIVATION)), None)
    if guard and np.array_equal(
        ~np.isfinite(await fault.outcome(guard.outputs[0], fault.values[guard.inputs[0]])), ~np.isfinite(fault.actual)
    ):
        evidence = f"{counted}; without its {guard.type} the source breaks in the same places"
        return found(
            FindingKind.NAN,
            f"The first {kind} is here: the {guard.type} that prevents it is missing",
            evidence,
            f"Restore the {guard.type}",
            guard,
        )
    return found(FindingKind.NAN, f"The first {kind} is here", counted, op=fault.test.source_segment.ops[-1])


async def constant(fault: FaultyOperator) -> Explanation | None:
    expected, actual = fault.expected, fault.actual
    if actual.dtype.kind != "f" or actual.size < _ENOUGH_VALUES or np.ptp(actual) or expected.min() == expected.max():
        return None
    evidence = f"the source's go from {expected.min():.3g} to {expected.max():.3g} on the same inputs"
    return found(FindingKind.DEAD_CHANNELS, f"All its values are {actual.flat[0]:.3g}", evidence)


async def dead_channels(fault: FaultyOperator) -> Explanation | None:
    tolerance = fault.test.tolerance
    for axis in sorted(range(fault.expected.ndim), key=lambda axis: axis != fault.channel_axis):
        size = fault.expected.shape[axis]
        expected, actual = (np.moveaxis(each, axis, 0).reshape(size, -1) for each in (fault.expected, fault.actual))
        if expected.dtype.kind != "f":
            return None
        dead = (np.ptp(actual, axis=1) == 0) & (np.ptp(tolerance.within_range(expected), axis=1) > 0)
        if not dead.any() or dead.all():
            continue
        rest = tolerance.error(expected[~dead], actual[~dead])
        if tolerance.accepts(rest):
            what = "channels" if axis == fault.channel_axis else f"entries of axis {axis}"
            listed = ", ".join(map(str, np.flatnonzero(dead)[:8]))
            message = f"{int(dead.sum())} of its {size} {what} are constant ({listed})"
            return found(FindingKind.DEAD_CHANNELS, message, "they vary in the source, and all the others agree")
    return None
