"""Putting an `OperatorFault` into a sentence."""

import math

from paritop.formats.registry import runtimes
from paritop.metrics.decibels import decibels
from paritop.metrics.shown import show_db
from paritop.results import HOST, Result
from paritop.verdict.evidence import FaultPlace, OperatorFault


def describe_fault(fault: OperatorFault, result: Result) -> str:
    runtime = known.title if (known := runtimes().get(result.runtime or "")) else result.runtime
    target = runtime if result.cell.target == HOST else f"{runtime} on {result.cell.target}"
    match fault.place:
        case FaultPlace.CONSTANT:
            return f"{fault.culprit} reads a constant that is not the source's"
        case FaultPlace.RANGE:
            assert fault.error
            leaves = "values that are not finite" if fault.error.max_abs == math.inf else show_db(fault.error.snr_db)
            return f"{fault.culprit} goes beyond the range that the conversion gives it, which leaves {leaves}"
        case FaultPlace.KERNEL:
            return f"The file is right, but {target} is not. {fault.culprit} goes wrong there: {_how_wrong(fault)}"
        case FaultPlace.OPTIMISER:
            where = f"{fault.culprit} goes wrong there: {_how_wrong(fault)}"
            return f"The file is right, but {target}'s optimiser is not. {where}"
        case FaultPlace.FUSION:
            return f"The file is right, but {target} computes it wrongly unless its inner tensors are exposed"
        case FaultPlace.GRAPH:
            return f"{fault.culprit} is wrong: {_how_wrong(fault)}"


def _how_wrong(fault: OperatorFault) -> str:
    if fault.how:
        return fault.how
    error, excess = fault.error, fault.excess
    assert error and excess
    if error.max_abs == math.inf:
        return "its values are not finite where they should be"
    if not excess.signal_rms:
        return f"it gives values up to {error.max_abs:.3g} in place of zeros"
    if not excess.allowed_rms:
        return f"on its own it is off by up to {error.max_abs:.6g}, and its types allow no rounding"
    if excess.where:
        return f"{excess.where} is off by {excess.worst:.2g} times what rounding explains"
    allowed = show_db(decibels(excess.signal_rms**2, excess.allowed_rms**2))
    return f"on its own it reaches {show_db(error.snr_db)}, where rounding would leave {allowed} or more"
