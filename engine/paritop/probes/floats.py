"""Probes for the values of float inputs."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from paritop.core.model import Precision
from paritop.core.tensors import Threshold
from paritop.inputs.probe import Fill, Probe, ProbeKind, Where, of_input
from paritop.inputs.recipes import InputRole
from paritop.inputs.samples import InputPlan

_FLOATS = (InputRole.UNKNOWN_RANGE, InputRole.KNOWN_RANGE)
_HALVES: tuple[Where, ...] = ("half", "other half")
_LARGE, _SMALL = 100.0, 1e-4
_PAST_A_CLIP, _LARGEST = 4.0, 1e6
_THRESHOLD_MARGIN = 0.01
"""How far from a threshold, relative to it, the probes on each side lie. That is well above fp16's rounding."""
_ORDINARY = 1.0
"""A threshold up to this magnitude needs no probe far beyond it, since the ordinary samples go there."""


def float_probes(plans: Sequence[InputPlan], precision: Precision, clips: Sequence[float]) -> Iterator[Probe]:
    """The probes for all float inputs. `clips` has the `largest_clip` of each graph."""
    largest_clip = max(clips)
    floats = [plan for plan in plans if plan.is_free and plan.recipe.role in _FLOATS]
    if zeros := [plan for plan in floats if _in_range(plan, 0)]:
        yield Probe("all zeros", ProbeKind.CONSTANT, tuple(Fill(plan.name, (0,)) for plan in zeros))
    for plan in zeros if len(zeros) > 1 else ():
        yield Probe(f"all zeros in {plan.label}", ProbeKind.CONSTANT, (Fill(plan.name, (0,)),))
    if unknown := [plan for plan in floats if plan.recipe.role is InputRole.UNKNOWN_RANGE]:
        yield Probe("all ones", ProbeKind.CONSTANT, tuple(Fill(plan.name, (1,)) for plan in unknown))
        yield Probe("only negative values", fills=tuple(Fill(plan.name, shift=-1.01) for plan in unknown))
        for scale in _scales(precision, clips):
            fills = tuple(Fill(plan.name, scale=scale) for plan in unknown)
            yield Probe(f"values up to ±{scale:g}", ProbeKind.EXTREME, fills)
    if known := [plan for plan in floats if plan.recipe.role is InputRole.KNOWN_RANGE]:
        tops = tuple(Fill(plan.name, plan.recipe.span[1:]) for plan in known)
        yield Probe("the top of the input's range everywhere", ProbeKind.CONSTANT, tops)
        if largest_clip:
            ends = tuple(Fill(plan.name, plan.recipe.span) for plan in known)
            yield Probe("values at both ends of the input's range", fills=ends)
    yield from _beyond_several_thresholds(floats)
    for plan in floats:
        yield from _around_thresholds(plan, plans, precision)
        if plan.input_mapping.source.is_tested_for_nan and _in_range(plan, math.nan):
            words = of_input("NaN for missing values", plan, plans)
            yield from (Probe(words, ProbeKind.CONSTANT, (Fill(plan.name, (math.nan,), half),)) for half in _HALVES)


def _in_range(plan: InputPlan, value: float) -> bool:
    """Whether `value` is within the input's calibrated range on both sides, which is all that a model claims to take.

    A range for pixels is only paritop's guess, and does not count.
    """
    return all(spec.grid.span[0] <= value <= spec.grid.span[1] for spec in plan.input_mapping.specs if spec.grid)


def _scales(precision: Precision, clips: Sequence[float]) -> Iterator[float]:
    """The magnitudes of the extreme probes.

    A quantized model gets large ones only if a clip may be lost, since its rounding then drowns all else.
    """
    largest_clip = max(clips)
    if not precision.quantized:
        yield _SMALL
    if largest_clip or precision is Precision.FP32:
        yield _LARGE
    if largest_clip:  # Small weights before a clip need inputs far beyond it.
        yield min(10 ** math.ceil(math.log10(max(_PAST_A_CLIP * largest_clip, _LARGE**2 / 10))), _LARGEST)
    # One graph may have lost a clip, and the scaling before that is unknown.
    if precision is Precision.FP32 and min(clips) < largest_clip:
        yield _LARGEST


def _around_thresholds(plan: InputPlan, plans: Sequence[InputPlan], precision: Precision) -> Iterator[Probe]:
    """Probes at, beside and far beyond each value that the graph compares an input with.

    Some fill the whole input, since the comparison may be on its mean or its maximum.
    """
    for threshold in plan.thresholds:
        value, step = threshold.value, _THRESHOLD_MARGIN * (abs(threshold.value) or 1)
        if not _in_range(plan, value):
            continue
        if abs(value) > _ORDINARY and _in_range(plan, 2.5 * value):  # No rounding can bring these back across it.
            yield replace(_around(2 * value, plan, plans), reaches_new_code=not _is_in_both(plan, value))
        is_single = math.prod(plan.shape) == 1
        kind = ProbeKind.EXACT if _is_exact(threshold, precision) else ProbeKind.STEERED
        words = f"exactly {value:g}" if is_single else f"values of exactly {value:g}"
        for half in _HALVES[: 2 - is_single]:  # Each column may have a comparison of its own.
            yield Probe(of_input(words, plan, plans), kind, (Fill(plan.name, (value,), half),))
        for side, sign in (("below", -1), ("above", 1)):
            words = f"just {side} {value:g}" if is_single else f"values just {side} {value:g}"
            beside = Fill(plan.name, tuple((value + sign * step * np.linspace(1, 2, 7)).tolist()))
            if all(_in_range(plan, each) for each in beside.values):
                yield Probe(of_input(words, plan, plans), ProbeKind.STEERED, (beside,))


def _beyond_several_thresholds(plans: Sequence[InputPlan]) -> Iterator[Probe]:
    """Probes that take several inputs past their thresholds at once, since a condition may involve two.

    Each input's first threshold goes into the first probe, and so on.
    """
    far = [[(plan, 2 * each.value) for each in plan.thresholds if abs(each.value) > _ORDINARY] for plan in plans]
    for turn in itertools.zip_longest(*far):
        held = [each for each in turn if each and _in_range(each[0], 1.25 * each[1])]
        if len(fills := tuple(_around(middle, plan, plans).fills[0] for plan, middle in held)) > 1:
            yield Probe(f"values beyond a threshold in {len(fills)} inputs at once", ProbeKind.STEERED, fills)


def _around(middle: float, plan: InputPlan, plans: Sequence[InputPlan]) -> Probe:
    fill = Fill(plan.name, tuple((middle * np.linspace(0.75, 1.25, 64)).tolist()))
    return Probe(of_input(f"values around {middle:g}", plan, plans), ProbeKind.STEERED, (fill,))


def _is_in_both(plan: InputPlan, value: float) -> bool:
    specs = plan.input_mapping.specs
    return all(
        any(math.isclose(each.value, value, rel_tol=_THRESHOLD_MARGIN) for each in spec.thresholds) for spec in specs
    )


def _is_exact(threshold: Threshold, precision: Precision) -> bool:
    """Whether both models surely have the very same threshold. A conversion may round the constant, which moves it."""
    with np.errstate(over="ignore"):
        survives_fp16 = float(np.float16(threshold.value)) == threshold.value
    return threshold.exact and not precision.calibrated and (precision is Precision.FP32 or survives_fp16)


def steering_probes(plans: Sequence[InputPlan]) -> Iterator[Probe]:
    """Inputs of every sign and magnitude, to reach a branch whose condition is not read off the graph."""
    for plan in (each for each in plans if each.is_free and each.recipe.role in _FLOATS):
        for size in (1.0, 10.0, 0.1, 100.0, 0.01, 1e3, 1e4):
            yield from (_around(middle, plan, plans) for middle in (size, -size) if _in_range(plan, 1.25 * middle))
