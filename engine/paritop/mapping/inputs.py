"""The ways in which two models' inputs could correspond."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from paritop.core.layouts import SAME, Layout, show_shape
from paritop.core.model import Signature
from paritop.core.tensors import TensorSpec
from paritop.errors import MismatchError
from paritop.mapping import names
from paritop.mapping.rules import MappingRules

MAX_CANDIDATES = 48


@dataclass(frozen=True)
class InputMapping:
    """Where one input of the source goes in the conversion."""

    source: TensorSpec
    converted: TensorSpec | None
    layout: Layout
    by: str

    @property
    def specs(self) -> list[TensorSpec]:
        return [self.source, self.converted] if self.converted else [self.source]


def describe_match(by: str, layout: Layout, source: TensorSpec, converted: TensorSpec | None) -> str:
    if converted is None:
        return by
    types = f"{source.dtype} to {converted.dtype}" if source.dtype != converted.dtype else ""
    return ", ".join(filter(None, (f"by {by}", layout.label, types)))


def share_grid(source: TensorSpec, converted: TensorSpec) -> tuple[TensorSpec, TensorSpec]:
    """Integers of one type mean the same on both sides, even if only one file says what."""
    if source.dtype != converted.dtype or source.quantized == converted.quantized:
        return source, converted
    grid = source.grid if source.quantized else converted.grid
    return replace(source, grid=grid, quantized=True), replace(converted, grid=grid, quantized=True)


def candidate_mappings(
    source: Signature, converted: Signature, matching: MappingRules
) -> list[tuple[InputMapping, ...]]:
    """Every routing that names and shapes allow, likeliest first. One more than MAX_WAYS means there are more."""
    bound = matching.bind(source.inputs, converted.inputs)
    free = [spec for spec in converted.inputs if spec not in bound.values()]
    choices = [
        _mappings_of(spec, [bound[spec.name]], matching, "name")
        if spec.name in bound
        else _mappings_of(spec, free, matching, "shape")
        for spec in source.inputs
    ]
    found = []
    if all(choices):
        found = list(itertools.islice(_combine(choices, len(converted.inputs)), MAX_CANDIDATES + 1))
    if not found:
        raise MismatchError(
            f"the inputs do not fit: the source takes {_list(source.inputs)}, "
            f"the conversion {_list(converted.inputs)}. "
            "Convert it again with the same inputs, or declare `layouts` or its real `source` in paritop.toml"
        )
    # Converters usually treat all inputs alike, so try that before the mixtures.
    alike = [tuple(_with_layout(route, matching, pick) for route in found[0]) for pick in (0, -1)]
    found = list(dict.fromkeys([*alike, *found]))[: MAX_CANDIDATES + 1]
    settled = [len({way[i].converted for way in found}) == 1 for i in range(len(choices))]
    return [
        tuple(route if known else replace(route, by="value") for route, known in zip(way, settled, strict=True))
        for way in found
    ]


def _mappings_of(
    source: TensorSpec, candidates: list[TensorSpec], matching: MappingRules, by: str
) -> list[InputMapping]:
    candidates = sorted(candidates, key=lambda spec: (not names.resemble(source, spec), _kind(spec) != _kind(source)))
    routes = [
        InputMapping(*share_grid(source, spec), layout, by)
        for spec in candidates
        for layout in matching.layouts(source.name, source.shape, spec.shape)
    ]
    if by != "name" and not source.connected:
        routes.append(InputMapping(source, None, SAME, "unused, and dropped"))
    return routes


def _kind(spec: TensorSpec) -> bool:
    return spec.quantized or spec.dtype.startswith("float")


def _with_layout(route: InputMapping, matching: MappingRules, pick: int) -> InputMapping:
    if route.converted is None:
        return route
    return replace(route, layout=matching.layouts(route.source.name, route.source.shape, route.converted.shape)[pick])


def _combine(choices: list[list[InputMapping]], needed: int) -> Iterator[tuple[InputMapping, ...]]:
    """Routings that feed each of the conversion's `needed` inputs once. The search is bounded."""
    budget = 20_000

    def extend(way: tuple[InputMapping, ...], taken: frozenset[str]) -> Iterator[tuple[InputMapping, ...]]:
        nonlocal budget
        budget -= 1
        if budget < 0 or len(taken) + len(choices) - len(way) < needed:
            return
        if len(way) == len(choices):
            yield way
            return
        for route in choices[len(way)]:
            if route.converted is None:
                yield from extend((*way, route), taken)
            elif route.converted.name not in taken:
                yield from extend((*way, route), taken | {route.converted.name})

    return extend((), frozenset())


def _list(specs: Sequence[TensorSpec]) -> str:
    return ", ".join(f"{spec.name} ({show_shape(spec.shape)})" for spec in specs) or "nothing"


def inputs_fit(source: Signature, converted: Signature, matching: MappingRules) -> bool:
    try:
        candidate_mappings(source, converted, matching)
    except MismatchError:
        return False
    return True
