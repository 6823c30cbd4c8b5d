"""After a failure, trying other orders of axes or names. A match explains the failure, and never passes the pair."""

import asyncio
import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import replace

from paritop.core.counterparts import OutputMapping, SampleOutputs
from paritop.core.layouts import Layout, letters
from paritop.core.model import Precision
from paritop.core.tensors import TensorSpec
from paritop.errors import MismatchError, ModelError
from paritop.mapping import outputs
from paritop.mapping.inputs import candidate_mappings
from paritop.mapping.rules import MAX_SEARCHED_RANK, permuted
from paritop.mapping.search import MappingSearch
from paritop.mapping.tensor_mapping import TensorMapping
from paritop.verdict.evidence import OutputEvidence
from paritop.verdict.limits import LIMITS_DB

_MAX_TRIES = 8
_FEW_VALUES = 8
_MAX_SEARCHED_ELEMENTS = 1 << 22


async def reordering(
    evidence: OutputEvidence,
    search: MappingSearch,
    known: tuple[TensorMapping, SampleOutputs] | None,
    precision: Precision,
    channels_last: bool,
) -> OutputEvidence:
    """The evidence, with the other order under which the values would agree, if there is one."""
    # Merely scraping past a low limit can be chance.
    before = min(output.score for output in known[0].output_mappings) if known else 0
    usual = min(LIMITS_DB[precision], 60)
    if known and before >= usual:
        return evidence
    few = known is not None and sum(each.size for each in known[1][0].values()) < _FEW_VALUES
    limit = 60 if few else min(max(usual, before + 12), 60)
    if known and (swapped := await _swapped_names(search, known[0], limit)):
        return replace(evidence, swapped=swapped)
    return replace(evidence, reordering=await _missing_layouts(search, known, limit, channels_last))


async def _missing_layouts(
    search: MappingSearch, known: tuple[TensorMapping, SampleOutputs] | None, limit_db: float, channels_last: bool
) -> str:
    """The line for paritop.toml that would make the first sample agree, if there is one.

    `known` is the mapping that failed with its first run, or None if the inputs did not fit at all.
    """
    rules = search.declared.rules
    if known and all(output.score >= limit_db for output in known[0].output_mappings):
        return ""  # The order of the axes is not what is wrong.
    if known and sum(array.size for array in known[1][0].values()) > _MAX_SEARCHED_ELEMENTS:
        return ""

    async def line(inputs: dict[str, Layout], mapping: TensorMapping, run: SampleOutputs) -> str:
        anything = replace(rules, any_order=frozenset(spec.name for spec in mapping.source.outputs))
        output_mappings: tuple[OutputMapping, ...] = await asyncio.to_thread(
            outputs.map_outputs, mapping.source, mapping.converted, [run], anything
        )
        if any(output.score < limit_db for output in output_mappings):
            return ""
        found = inputs | {
            output.source.name: output.layout
            for output, refused in zip(output_mappings, mapping.output_mappings, strict=True)
            if output.layout.axes and output.layout.axes != refused.layout.axes
        }
        entries = [_entry(name, layout, channels_last) for name, layout in {**rules.declared, **found}.items()]
        return f"layouts = {{ {', '.join(entries)} }}" if found else ""

    if known and (answer := await line({}, *known)):
        return answer
    for guess in itertools.islice(_input_guesses(search, known[0] if known else None), _MAX_TRIES):
        declared = replace(search.declared, rules=replace(rules, declared={**rules.declared, **guess}))
        try:
            mapping, runs = await replace(search, declared=declared, resize=False).build(trials=1)
        except ModelError:
            continue
        if answer := await line(guess, mapping, runs[0]):
            return answer
    return ""


async def _swapped_names(search: MappingSearch, failed: TensorMapping, limit_db: float) -> str:
    """If the values agree once the names are ignored, a sentence on which tensor holds which."""
    if max(len(failed.feeds), len(failed.output_mappings)) < 2:
        return ""
    if any(spec.sets_sizes and len(spec.shape or ()) < 2 and "float" in spec.dtype for spec in failed.source.inputs):
        return ""  # With a length swapped for its speed, a text-to-speech model would generate hours of sound.
    declared = replace(search.declared, rules=replace(search.declared.rules, ignores_names=True))
    try:
        by_value, _ = await replace(search, declared=declared, resize=False).build()
    except (ModelError, MismatchError):
        return ""
    named = failed.counterparts()
    moved = [(own, other) for own, other in by_value.counterparts().items() if other and other != named[own]]
    if not moved or any(output.score < limit_db for output in by_value.output_mappings):
        return ""
    held = ", and ".join(f"{other} is the source's {own}" for own, other in moved)
    line = ", ".join(f"{_key(own)} = {json.dumps(other, ensure_ascii=False)}" for own, other in moved)
    return f"its tensors are swapped: {held}. Correct their names, or add to its [[pair]]: names = {{ {line} }}"


def _input_guesses(search: MappingSearch, failed: TensorMapping | None) -> Iterator[dict[str, Layout]]:
    """Layouts to try, for all undeclared inputs of one rank or for one of them. Equivalent ones come only once."""
    if failed and failed.user_inputs.stream and len(failed.feeds) > 4:
        return  # A decoder's cache has too many orders to try.
    if any(spec.item_ranks for spec in search.converted.inputs):
        return  # The model declares no shapes and checks none, so a wrong one would corrupt its memory.
    declared = search.declared
    free = [spec for spec in declared.source.inputs if spec.shape and spec.name not in declared.rules.declared]
    seen = (
        {tuple(_effect(plan.input_mapping.source, plan.input_mapping.layout) for plan in failed.feeds)}
        if failed
        else set()
    )
    for rank in range(2, MAX_SEARCHED_RANK + 1):
        alike = [spec for spec in free if len(spec.shape or ()) == rank]
        for group in [alike, *([spec] for spec in alike)] if len(alike) > 1 else filter(None, [alike]):
            for axes in itertools.permutations(range(rank)):
                guess = {spec.name: permuted(axes) for spec in group}
                rules = replace(declared.rules, declared={**declared.rules.declared, **guess})
                try:
                    candidate = candidate_mappings(declared.source, search.converted, rules)[0]
                except MismatchError:
                    continue
                if (
                    effect := tuple(_effect(input_mapping.source, input_mapping.layout) for input_mapping in candidate)
                ) not in seen:
                    seen.add(effect)
                    yield guess


def _effect(spec: TensorSpec, layout: Layout) -> tuple[int, ...]:
    shape = spec.shape or ()
    sizes = [1 if axis == 0 and not isinstance(dim, int) else dim for axis, dim in enumerate(shape)]
    return tuple(axis for axis in layout.axes or range(len(sizes)) if sizes and sizes[axis] != 1)


def _entry(name: str, layout: Layout, channels_last: bool) -> str:
    axes = layout.axes or ()
    source = letters(len(axes), channels_last)
    return f'{_key(name)} = ["{source}", "{"".join(source[axis] for axis in axes)}"]'


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else json.dumps(name, ensure_ascii=False)
