"""Which output of the conversion corresponds to which output of the source, and in what layout."""

from collections import Counter
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, replace

import numpy as np

from paritop.core import quantization
from paritop.core.counterparts import WORST_SCORE_DB, MatchedBy, OutputMapping, SampleOutputs
from paritop.core.layouts import SAME, Layout, Shape
from paritop.core.signature import Signature
from paritop.core.sketch import TensorSketch, ratios
from paritop.core.tensors import Array, TensorSpec
from paritop.mapping import names
from paritop.mapping.inputs import share_grid
from paritop.mapping.rules import MappingRules
from paritop.metrics.comparison import BLOCK, block_slices
from paritop.metrics.decibels import decibels, power

_BEST_DB = 140.0
_MAX_FULLY_COMPARED, _NEAREST = 16, 3


@dataclass(frozen=True)
class _Choice:
    """What names and shapes leave open for one output of the source. Outputs of one shape share their groups."""

    source: TensorSpec
    groups: Sequence[tuple[Layout, Sequence[TensorSpec]]]
    by: MatchedBy

    def mapping(self, converted: TensorSpec, layout: Layout) -> OutputMapping:
        return OutputMapping(*share_grid(self.source, converted), layout, self.by)


def _choices(source: Signature, converted: Signature, run: SampleOutputs, rules: MappingRules) -> Iterator[_Choice]:
    bound = rules.bind(source.outputs, converted.outputs)
    taken, free = {spec.name for spec in bound.values()}, dict[Shape, list[TensorSpec]]()
    for spec in (each for each in converted.outputs if each.name not in taken):
        free.setdefault(run[1][spec.name].shape, []).append(spec)
    for spec in source.outputs:
        own, named = run[0][spec.name].shape, bound.get(spec.name)
        by_shape = {run[1][named.name].shape: [named]} if named else free
        groups = [
            (layout, specs) for shape, specs in by_shape.items() for layout in rules.layouts(spec.name, own, shape)
        ]
        is_only = bool(groups) and all(specs is groups[0][1] and len(specs) == 1 for _, specs in groups)
        yield _Choice(spec, groups, MatchedBy.NAME if named else MatchedBy.SHAPE if is_only else MatchedBy.VALUE)


def output_rules(
    source: Signature, converted: Signature, run: SampleOutputs, rules: MappingRules, inputs_moved: bool
) -> MappingRules:
    """The rules for the outputs, given what they and the inputs show of the conversion's layout."""
    unambiguous = _choices(source, converted, run, rules.for_outputs(inputs_moved, any_output_moved=False))
    by_graphs = all(any(spec.in_formats_layout for spec in each.outputs) for each in (source, converted))
    moved = by_graphs or any(layout.axes for choice in unambiguous for layout, _ in choice.groups)
    return rules.for_outputs(inputs_moved, moved)


def values_decide(source: Signature, converted: Signature, run: SampleOutputs, rules: MappingRules) -> bool:
    """Whether names and shapes leave a choice, so that the values must decide."""
    groups = [choice.groups for choice in _choices(source, converted, run, rules) if choice.groups]
    if any(len(each) > 1 or len(each[0][1]) > 1 for each in groups):
        return True
    return len({each[0][1][0].name for each in groups}) < len(groups)


def are_tied(source: Signature, converted: Signature, runs: Sequence[SampleOutputs], rules: MappingRules) -> bool:
    """Whether two outputs that no name settles have been equal in every run, as zeros and labels often are."""
    bound = rules.bind(source.outputs, converted.outputs)
    named = bound.keys(), {spec.name for spec in bound.values()}
    for side, signature in enumerate((source, converted)):
        free = [spec.name for spec in signature.outputs if spec.name not in named[side]]
        shapes = Counter(runs[0][side][name].shape for name in free)
        rivals = [name for name in free if shapes[runs[0][side][name].shape] > 1]
        # Adding 0 makes -0.0 and 0.0 the same.
        if len({tuple(hash((run[side][name] + 0).tobytes()) for run in runs) for name in rivals}) < len(rivals):
            return True
    return False


def map_outputs(
    source: Signature, converted: Signature, runs: Sequence[SampleOutputs], rules: MappingRules
) -> tuple[OutputMapping, ...]:
    """Match by name, then by shape, then by value. Each output of the conversion is used once."""
    bound = rules.bind(source.outputs, converted.outputs)
    chosen: dict[str, OutputMapping] = {}
    used = {spec.name for spec in bound.values()}
    waiting = list(_choices(source, converted, runs[0], rules))
    position = {spec.name: at for at, spec in enumerate(converted.outputs)}
    order = {spec.name: at for at, spec in enumerate(source.outputs)}
    # An output whose likeliest matches went to others is tried again.
    while options := list(_likely(waiting, used, runs)):
        options.sort(
            key=lambda each: (order[each.source.name], position[each.converted.name if each.converted else ""])
        )
        ranked = [
            (agreement_db(each, runs), names.resemble(each.source, each.converted or each.source), each)
            for each in options
        ]
        for score, _, option in sorted(ranked, key=lambda entry: entry[:2], reverse=True):
            assert option.converted
            if option.source.name not in chosen and (option.by is MatchedBy.NAME or option.converted.name not in used):
                chosen[option.source.name] = replace(option, score=score)
                used.add(option.converted.name)
        waiting = [each for each in waiting if each.source.name not in chosen]
    lost = [spec for spec in source.outputs if spec.name not in chosen and spec.name not in bound]
    spare = [spec for spec in converted.outputs if spec.name not in used]
    if len(lost) == len(spare) == 1:
        chosen[lost[0].name] = OutputMapping(
            lost[0], spare[0], rules.declared.get(lost[0].name, SAME), MatchedBy.ELIMINATION
        )
    return tuple(
        chosen.get(spec.name)
        or OutputMapping(
            spec,
            bound.get(spec.name),
            rules.declared.get(spec.name, SAME),
            MatchedBy.NAME if spec.name in bound else MatchedBy.MISSING,
        )
        for spec in source.outputs
    )


def _likely(choices: Sequence[_Choice], used: Set[str], runs: Sequence[SampleOutputs]) -> Iterator[OutputMapping]:
    """The candidate matches that are left. Among many outputs of one shape, only the nearest few by sketch."""
    large_groups: dict[tuple[int, Layout, Shape], tuple[Sequence[TensorSpec], list[_Choice]]] = {}
    for choice in choices:
        for layout, specs in choice.groups:
            if len(specs) > _MAX_FULLY_COMPARED:
                key = id(specs), layout, runs[0][0][choice.source.name].shape
                large_groups.setdefault(key, (specs, []))[1].append(choice)
            else:
                left = (spec for spec in specs if choice.by is MatchedBy.NAME or spec.name not in used)
                yield from (choice.mapping(spec, layout) for spec in left)
    for (_, layout, _), (specs, group) in large_groups.items():
        if not (rest := [spec for spec in specs if spec.name not in used]):
            continue
        sketched = [_sketches(group, rest, layout, run) for run in runs]
        expected, actual = (np.hstack(side) for side in zip(*sketched, strict=True))
        fits = np.minimum(ratios(expected, actual), _BEST_DB)
        # Among equals, as outputs that are all zero, each takes the one at its own place.
        fits -= 1e-9 * np.abs(np.arange(len(group))[:, None] - np.arange(len(rest)))
        by_name = {each.source.name: each for each in group}
        for choice, nearest in zip(group, np.argsort(-fits, axis=1)[:, :_NEAREST], strict=True):
            yield from (choice.mapping(rest[at], layout) for at in nearest)
        for own, spec in names.namesakes([each.source for each in group], rest):
            yield by_name[own.name].mapping(spec, layout)


def _sketches(
    group: Sequence[_Choice], rest: Sequence[TensorSpec], layout: Layout, run: SampleOutputs
) -> tuple[Array, Array]:
    """Two matrices of sketches, with a row for each output of a side. An output whose shape does not fit has zeros."""
    first = run[0][group[0].source.name]
    blank = np.zeros_like(_sketch(first, group[0].source))
    own = ((run[0][each.source.name], each.source) for each in group)
    aligned = ((group[0].mapping(spec, layout).align(run), spec) for spec in rest)
    expected, actual = (
        np.stack([blank if each is None or each.shape != first.shape else _sketch(each, spec) for each, spec in side])
        for side in (own, aligned)
    )
    return expected, actual


def _sketch(stored: Array, spec: TensorSpec) -> Array:
    return TensorSketch.of(quantization.decode(stored, spec)).own if stored.size else np.zeros(1, np.float32)


def _finite(real: Array) -> Array:
    wide = real.real.astype(np.float64)
    wide[~np.isfinite(wide)] = 0
    return wide


def agreement_db(option: OutputMapping, runs: Sequence[SampleOutputs]) -> float:
    assert option.converted
    signal = noise = 0.0
    for run in runs:
        stored = option.align(run)
        if stored is None:
            return WORST_SCORE_DB
        sides = (np.atleast_1d(run[0][option.source.name]), option.source), (np.atleast_1d(stored), option.converted)
        if option.box_scale:
            sides = sides[0], (option.to_real(stored), replace(option.converted, quantized=False))
        with np.errstate(all="ignore"):
            for place in block_slices(sides[0][0].shape, BLOCK):
                expected, actual = (_finite(quantization.decode(array[place], spec)) for array, spec in sides)
                signal += power(expected)
                noise += power(expected - actual)
    return min(max(decibels(signal, noise), WORST_SCORE_DB), _BEST_DB)
