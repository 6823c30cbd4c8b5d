"""Probes for ids, masks, lengths and other whole numbers."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from paritop.inputs.probe import Fill, Probe, ProbeKind, Where, of_input
from paritop.inputs.recipes import InputRole, selector_values
from paritop.inputs.samples import InputPlan
from paritop.probes.reach import out_of_reach
from paritop.verdict.evidence import Untested

_BEYOND = {"2^24": 2**24, "2^31": 2**31}
"""Past these, float32 and int32 no longer hold every whole number."""
_OFFSETS = (1, 3, 7, 12345, 7654321)
_MAX_SPAN_OF_A_SIZE = 1024
_MAX_LENGTHS = 8


def integer_probes(plans: Sequence[InputPlan]) -> Iterator[Probe | Untested]:
    free = [plan for plan in plans if plan.is_free]
    masks = [plan for plan in free if plan.recipe.role is InputRole.MASK]
    yield from _mask_probes(masks)
    for plan in free:
        match plan.recipe.role:
            case InputRole.IDS:
                yield from _id_probes(plan, plans, masks)
            case InputRole.LENGTH:
                yield from _set_to(_lengths(plan, plans), plan)
            case InputRole.FLAG:
                yield from _set_to((0, 1), plan)
            case InputRole.SELECTOR:
                yield from _set_to(selector_values(plan.input_mapping.specs)[1:], plan)
            case InputRole.POSITIONS:
                words = of_input("positions that do not count up", plan, plans)
                yield Probe(words, fills=(Fill(plan.name, halves_positions=True),))
            case InputRole.INTEGERS:
                yield from _number_probes(plan, plans)


def _mask_probes(masks: Sequence[InputPlan]) -> Iterator[Probe]:
    def padded(where: Where) -> tuple[Fill, ...]:
        return tuple(Fill(plan.name, (1 - plan.kept,), where, rest=plan.kept) for plan in masks)

    if masks:
        yield Probe("padding on the right", fills=padded("end"))
        yield Probe("padding on the left", fills=padded("start"))
        yield Probe("a row that is all padding", ProbeKind.EMPTY, padded("all"))


def ids_to_probe(plan: InputPlan, count: int) -> list[int]:
    """The token ids worth probing: the first, the last, and those that a graph names, with their neighbours.

    Only a named one may be negative.
    """
    named = _named_ids(plan)
    near = (each + step for each in named for step in (0, -1, 1))
    return [each for each in dict.fromkeys((0, *near, count - 1)) if 0 <= each < count or each in named]


def _named_ids(plan: InputPlan) -> list[int]:
    return [int(each.value) for each in plan.thresholds if each.value % 1 == 0]


def _id_probes(plan: InputPlan, plans: Sequence[InputPlan], masks: Sequence[InputPlan]) -> Iterator[Probe]:
    """Probes for particular ids. The masks hide nothing in them, so that the ids take effect."""
    unmasked = tuple(Fill(each.name, (each.kept,)) for each in masks)
    for each in ids_to_probe(plan, int(plan.recipe.span[1]) + 1):
        words = f"id {each} at the end" if math.prod(plan.shape) > 1 else f"id {each}"
        yield Probe(of_input(words, plan, plans), fills=(Fill(plan.name, (each,), "end"), *unmasked))
    for each in _named_ids(plan) if math.prod(plan.shape) > 1 else ():
        start, whole = Fill(plan.name, (each,), "start"), Fill(plan.name, (each,))
        yield Probe(of_input(f"id {each} at the start", plan, plans), fills=(start, *unmasked))
        yield Probe(of_input(f"nothing but id {each}", plan, plans), ProbeKind.EMPTY, (whole, *unmasked))


def _lengths(plan: InputPlan, plans: Sequence[InputPlan]) -> list[int]:
    """Values to try for a length input. It is not known which axis it measures, so they suit the other inputs' axes."""
    axes = {size for other in plans if other is not plan for size in other.shape[:2] + other.shape[-1:] if size > 2}
    lengths = [*sorted(axes, reverse=True), *(part for size in sorted(axes) for part in (size - 1, size // 2))]
    named = (math.floor(each.value) + step for each in plan.thresholds for step in (0, -1, 1))
    return [
        *list(dict.fromkeys([1, *lengths]))[:_MAX_LENGTHS],
        *(each for each in named if 0 < each <= max(axes, default=0)),
    ]


def _number_probes(plan: InputPlan, plans: Sequence[InputPlan]) -> Iterator[Probe | Untested]:
    specs = plan.input_mapping.specs
    sets_sizes = any(spec.sets_sizes for spec in specs)
    numbers = [0, 1, *(math.floor(each.value) + step for each in plan.thresholds for step in (0, -1, 1))]
    if len(plan.shape) < 2:
        numbers += [2, *_lengths(plan, plans)]
    yield from _set_to((n for n in numbers if not sets_sizes or abs(n) <= _MAX_SPAN_OF_A_SIZE), plan)
    for value in (each.value for each in plan.thresholds if sets_sizes and abs(each.value) >= _MAX_SPAN_OF_A_SIZE):
        is_shared = all(any(each.value == value for each in spec.thresholds) for spec in specs)
        yield out_of_reach(f"{plan.label} beyond {value:g}", is_shared)
    if sets_sizes or all(spec.is_selector for spec in specs):
        return
    wanted = {f"integers beyond {words}": [limit + each for each in _OFFSETS] for words, limit in _BEYOND.items()}
    for words, values in (wanted | {"negative integers": [-1, -2, -3, -7, -100]}).items():
        kind = ProbeKind.LARGE_INTEGERS if words in wanted else ProbeKind.EXTREME
        if all(_fits_type(plan, each) for each in values):
            yield Probe(of_input(words, plan, plans), kind, (Fill(plan.name, tuple(values)),))


def _set_to(numbers: Iterable[int], plan: InputPlan) -> Iterator[Probe]:
    for number in dict.fromkeys(each for each in numbers if _fits_type(plan, each)):
        words = f"{plan.label} = {number}" + (" everywhere" if math.prod(plan.shape) > 1 else "")
        yield Probe(words, ProbeKind.CONSTANT, (Fill(plan.name, (number,)),))


def _fits_type(plan: InputPlan, number: int) -> bool:
    """Whether both sides' input types can hold `number`.

    A conversion with a narrower type does not claim to take it.
    """

    def limits(dtype: np.dtype) -> tuple[int, int]:
        if dtype.kind in "iu":
            return np.iinfo(dtype).min, np.iinfo(dtype).max
        return (0, 1) if dtype.kind == "b" else (-(2 ** np.finfo(dtype).nmant), 2 ** np.finfo(dtype).nmant)

    return all(low <= number <= high for low, high in (limits(np.dtype(s.dtype)) for s in plan.input_mapping.specs))
