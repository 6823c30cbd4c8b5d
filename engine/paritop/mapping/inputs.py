"""The ways in which two models' inputs could correspond."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from paritop.core.counterparts import InputMapping, MatchedBy
from paritop.core.layouts import SAME, show_shape
from paritop.core.signature import Signature
from paritop.core.tensors import TensorSpec
from paritop.errors import MismatchError
from paritop.mapping import names
from paritop.mapping.rules import MappingRules

MAX_CANDIDATES = 48


def share_grid(source: TensorSpec, converted: TensorSpec) -> tuple[TensorSpec, TensorSpec]:
    """If only one of two tensors of the same type has quantization parameters, give them to both."""
    if source.dtype != converted.dtype or source.quantized == converted.quantized:
        return source, converted
    grid = source.grid if source.quantized else converted.grid
    return replace(source, grid=grid, quantized=True), replace(converted, grid=grid, quantized=True)


def candidate_mappings(source: Signature, converted: Signature, rules: MappingRules) -> list[tuple[InputMapping, ...]]:
    """Every mapping of the inputs that names and shapes allow, likeliest first.

    One more than MAX_CANDIDATES means there are more.
    """
    bound = rules.bind(source.inputs, converted.inputs)
    free = [spec for spec in converted.inputs if spec not in bound.values()]
    choices = [
        _mappings_of(spec, [bound[spec.name]], rules, MatchedBy.NAME)
        if spec.name in bound
        else _mappings_of(spec, free, rules, MatchedBy.SHAPE)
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
    alike = [tuple(_with_layout(input_mapping, rules, pick) for input_mapping in found[0]) for pick in (0, -1)]
    found = list(dict.fromkeys([*alike, *found]))[: MAX_CANDIDATES + 1]
    settled = [len({candidate[i].converted for candidate in found}) == 1 for i in range(len(choices))]
    return [
        tuple(
            input_mapping if known else replace(input_mapping, by=MatchedBy.VALUE)
            for input_mapping, known in zip(candidate, settled, strict=True)
        )
        for candidate in found
    ]


def _mappings_of(
    source: TensorSpec, candidates: list[TensorSpec], rules: MappingRules, by: MatchedBy
) -> list[InputMapping]:
    candidates = sorted(
        candidates, key=lambda spec: (not names.resemble(source, spec), _holds_reals(spec) != _holds_reals(source))
    )
    input_mappings = [
        InputMapping(*share_grid(source, spec), layout, by)
        for spec in candidates
        for layout in rules.input_layouts(source, spec)
    ]
    if by is not MatchedBy.NAME and not source.connected:
        input_mappings.append(InputMapping(source, None, SAME, MatchedBy.UNUSED))
    return input_mappings


def _holds_reals(spec: TensorSpec) -> bool:
    return spec.quantized or spec.dtype.startswith("float")


def _with_layout(input_mapping: InputMapping, rules: MappingRules, pick: int) -> InputMapping:
    if input_mapping.converted is None:
        return input_mapping
    return replace(input_mapping, layout=rules.input_layouts(input_mapping.source, input_mapping.converted)[pick])


def _combine(choices: list[list[InputMapping]], needed: int) -> Iterator[tuple[InputMapping, ...]]:
    """Mappings that feed each of the conversion's `needed` inputs once. The search is bounded."""
    budget = 20_000

    def extend(candidate: tuple[InputMapping, ...], taken: frozenset[str]) -> Iterator[tuple[InputMapping, ...]]:
        nonlocal budget
        budget -= 1
        if budget < 0 or len(taken) + len(choices) - len(candidate) < needed:
            return
        if len(candidate) == len(choices):
            yield candidate
            return
        for input_mapping in choices[len(candidate)]:
            if input_mapping.converted is None:
                yield from extend((*candidate, input_mapping), taken)
            elif input_mapping.converted.name not in taken:
                yield from extend((*candidate, input_mapping), taken | {input_mapping.converted.name})

    return extend((), frozenset())


def _list(specs: Sequence[TensorSpec]) -> str:
    return ", ".join(f"{spec.name} ({show_shape(spec.shape)})" for spec in specs) or "nothing"


def inputs_fit(source: Signature, converted: Signature, rules: MappingRules) -> bool:
    try:
        candidate_mappings(source, converted, rules)
    except MismatchError:
        return False
    return True
