"""Which output of the conversion answers to which output of the source, and in what layout."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from paritop.core import quantization
from paritop.core.layouts import SAME, Layout
from paritop.core.model import Signature
from paritop.core.tensors import Array, Tensors, TensorSpec
from paritop.mapping import names
from paritop.mapping.inputs import share_grid
from paritop.mapping.rules import MappingRules, MatchedBy
from paritop.metrics.comparison import BLOCK, block_slices
from paritop.metrics.decibels import decibels, power

SampleOutputs = tuple[Tensors, Tensors]
"""The source's outputs and the conversion's, for one sample."""
_WORST_DB, _BEST_DB = -20.0, 140.0


@dataclass(frozen=True)
class OutputMapping:
    """An output of the source and its counterpart."""

    source: TensorSpec
    converted: TensorSpec | None
    layout: Layout
    by: MatchedBy
    score: float = _WORST_DB
    """How well the values agreed when it was chosen, in dB."""

    def align(self, run: SampleOutputs) -> Array | None:
        """The conversion's output as it stores it, in the source's layout. None if the shapes do not fit."""
        assert self.converted
        reference, stored = run[0][self.source.name], run[1][self.converted.name]
        if self.layout.axes:
            fits = reference.ndim == len(self.layout.axes) and self.layout.arrange(reference.shape) == stored.shape
        else:
            fits = reference.squeeze().shape == stored.squeeze().shape
        return self.layout.to_source(stored, reference.shape) if fits else None


def _options(
    source: Signature, converted: Signature, run: SampleOutputs, rules: MappingRules
) -> Iterator[tuple[bool, OutputMapping]]:
    """Every mapping that names and shapes allow, and whether its two names are alike."""
    bound = rules.bind(source.outputs, converted.outputs)
    free = [spec for spec in converted.outputs if spec not in bound.values()]
    for spec in source.outputs:
        candidates = [bound[spec.name]] if spec.name in bound else free
        shape = run[0][spec.name].shape
        fitting = {
            other: found for other in candidates if (found := rules.layouts(spec.name, shape, run[1][other.name].shape))
        }
        by = MatchedBy.NAME if spec.name in bound else MatchedBy.SHAPE if len(fitting) == 1 else MatchedBy.VALUE
        for other, found in fitting.items():
            for layout in found:
                yield names.resemble(spec, other), OutputMapping(*share_grid(spec, other), layout, by)


def output_rules(
    source: Signature, converted: Signature, run: SampleOutputs, rules: MappingRules, inputs_moved: bool
) -> MappingRules:
    """The rules for the outputs, given what they and the inputs show of the conversion's layout."""
    unambiguous = _options(source, converted, run, rules.for_outputs(inputs_moved, any_output_moved=False))
    by_graphs = all(any(spec.in_formats_layout for spec in each.outputs) for each in (source, converted))
    return rules.for_outputs(inputs_moved, by_graphs or any(option.layout.axes for _, option in unambiguous))


def values_decide(source: Signature, converted: Signature, run: SampleOutputs, rules: MappingRules) -> bool:
    """Whether names and shapes leave a choice."""
    output_mappings = [option for _, option in _options(source, converted, run, rules)]
    in_source, in_converted = (
        {each.source.name for each in output_mappings},
        {each.converted.name for each in output_mappings if each.converted},
    )
    return min(len(in_source), len(in_converted)) < len(output_mappings)


def map_outputs(
    source: Signature, converted: Signature, runs: Sequence[SampleOutputs], rules: MappingRules
) -> tuple[OutputMapping, ...]:
    """Match by name, then by shape, then by value. Each output of the conversion is used once."""
    bound = rules.bind(source.outputs, converted.outputs)
    free = [spec for spec in converted.outputs if spec not in bound.values()]
    options = [(_score(each, runs), alike, each) for alike, each in _options(source, converted, runs[0], rules)]
    chosen: dict[str, OutputMapping] = {}
    used = {spec.name for spec in bound.values()}
    for score, _, option in sorted(options, key=lambda entry: entry[:2], reverse=True):
        assert option.converted
        if option.source.name not in chosen and (option.by is MatchedBy.NAME or option.converted.name not in used):
            chosen[option.source.name] = OutputMapping(option.source, option.converted, option.layout, option.by, score)
            used.add(option.converted.name)
    lost = [spec for spec in source.outputs if spec.name not in chosen and spec.name not in bound]
    spare = [spec for spec in free if spec.name not in used]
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


def _finite(real: Array) -> Array:
    wide = real.real.astype(np.float64)
    wide[~np.isfinite(wide)] = 0
    return wide


def _score(option: OutputMapping, runs: Sequence[SampleOutputs]) -> float:
    assert option.converted
    signal = noise = 0.0
    for run in runs:
        stored = option.align(run)
        if stored is None:
            return _WORST_DB
        sides = (np.atleast_1d(run[0][option.source.name]), option.source), (np.atleast_1d(stored), option.converted)
        with np.errstate(all="ignore"):
            for place in block_slices(sides[0][0].shape, BLOCK):
                expected, actual = (_finite(quantization.decode(array[place], spec)) for array, spec in sides)
                signal += power(expected)
                noise += power(expected - actual)
    return min(max(decibels(signal, noise), _WORST_DB), _BEST_DB)
