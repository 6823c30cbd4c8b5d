"""From the runs of a pair's samples to its result."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from paritop.checks.declarations import by_tensor
from paritop.checks.spec import CheckOptions
from paritop.checks.tensor_mapping import TensorMapping
from paritop.config import schema
from paritop.core.model import Precision
from paritop.errors import ModelError
from paritop.inputs.samples import Sample
from paritop.mapping import names
from paritop.mapping.outputs import OutputMapping, SampleOutputs
from paritop.mapping.signatures import SignatureMapping
from paritop.metrics.decibels import show_db
from paritop.results import Reason, Result, Verdict
from paritop.verdict.declared_rule import ONNX_RULE
from paritop.verdict.default_rule import VerdictContext
from paritop.verdict.outcome import NO_SIGNAL
from paritop.verdict.output_checker import OutputChecker, worst


class WorstSample(NamedTuple):
    """The sample that shows the most, and how the worst output does on it."""

    mapping: TensorMapping
    sample: int
    snr_db: float
    alone: bool
    """The pair has no other signature."""


class ResultBuilder:
    """Folds the outputs of a check's samples into its result."""

    def __init__(
        self,
        mappings: Sequence[TensorMapping],
        signatures: SignatureMapping,
        options: CheckOptions,
        precision: Precision,
        recorded: bool,
    ) -> None:
        self._mappings, self._signatures, self._options = mappings, signatures, options
        self._precision, self._recorded = precision, recorded
        self._checkers = [self._checkers_for(mapping) for mapping in mappings]
        self._clipped: set[str] = set()

    def _checkers_for(self, mapping: TensorMapping) -> list[OutputChecker]:
        options, specs = self._options, mapping.source.outputs
        context = VerdictContext(
            precision=self._precision,
            real_inputs=bool(mapping.user_inputs.series),
            range_is_guessed=any(plan.recipe.guessed for plan in mapping.feeds),
            recorded=self._recorded,
        )
        fallback = ONNX_RULE if self._recorded else schema.DefaultTolerance()
        general = options.tolerance(self._precision) or fallback
        special = by_tensor(options.shared.output_tolerance, specs) | by_tensor(options.rule.output_tolerance, specs)
        checkers = []
        for output in mapping.output_mappings:
            rule = special.get(output.source.name, general)
            group = _group(rule, mapping.output_mappings) if isinstance(rule, schema.DetectionsTolerance) else []
            checkers.append(
                OutputChecker(output, rule, context, group)
                if output in group or not group
                else OutputChecker(output, fallback, context)
            )
        return checkers

    def add(self, mapping: int, sample: Sample, run: SampleOutputs) -> None:
        self._clipped.update(sample.clipped)
        for checker in self._checkers[mapping]:
            checker.add(sample.index, run, sample.stress)

    def worst_sample(self) -> WorstSample:
        (snr, index), position = min(
            (checker.worst_sample, at)
            for at, checkers_of_signature in enumerate(self._checkers)
            for checker in checkers_of_signature
        )
        return WorstSample(self._mappings[position], index, snr, len(self._mappings) == 1)

    def result(self, blank: Result) -> Result:
        """`blank` has the fields that do not depend on the values."""
        checkers = [checker for checkers_of_signature in self._checkers for checker in checkers_of_signature]
        outputs = []
        for mapping, checkers_of_signature in zip(self._mappings, self._checkers, strict=True):
            prefix = f"{mapping.source.name}: " if len(self._mappings) > 1 else ""
            outputs += [
                replace(output, message=prefix + output.message)
                for output in (checker.result() for checker in checkers_of_signature)
            ]
        worst_output = worst(outputs)
        verdict, message, headline, reason = (
            worst_output.verdict,
            worst_output.message,
            worst_output.headline,
            worst_output.reason,
        )
        if missing := self._signatures.missing:
            verdict, message, headline, reason = Verdict.FAIL, f"the signature {missing[0]} is missing", "missing", None
        elif verdict is Verdict.PASS and not any(checker.output.source.connected for checker in checkers):
            verdict, message, headline = Verdict.INCONCLUSIVE, "no output depends on an input's values", NO_SIGNAL
            reason = Reason.NO_SIGNAL
        notes = [*blank.notes, *self._signatures.notes, *(note for mapping in self._mappings for note in mapping.notes)]
        if undefined := sum(checker.undefined for checker in checkers):
            notes.append(f"{undefined} values were left out: the source gives NaN or infinity, the conversion not.")
        if self._clipped:
            notes.append(
                f"The values of {', '.join(sorted(self._clipped))} go beyond its calibrated range, and were clipped."
            )
        if self._options.rule.sequence and (drift := worst_output.snr_by_sample):
            notes.append(f"State was carried over: {show_db(drift[0])} at first, {show_db(drift[-1])} at the end.")
        return replace(
            blank,
            precision=self._precision.value,
            verdict=verdict,
            message="; ".join([message, *filter(None, (mapping.caveat for mapping in self._mappings))]),
            headline=headline,
            reason=reason,
            outputs_only=verdict is Verdict.PASS and self._precision.quantized and not self._recorded,
            notes=tuple(notes),
            inputs=tuple(plan.report() for mapping in self._mappings for plan in mapping.feeds),
            outputs=tuple(outputs),
        )


def _group(rule: schema.DetectionsTolerance, output_mappings: Sequence[OutputMapping]) -> list[OutputMapping]:
    """The outputs that the rule names: boxes, scores, and perhaps classes."""
    specs, group = [output.source for output in output_mappings], []
    for name in filter(None, (rule.boxes, rule.scores, rule.classes)):
        if (spec := names.find(name, specs)) is None:
            raise ModelError(f"paritop.toml: the source has no output {name}, only {', '.join(s.name for s in specs)}")
        group.append(output_mappings[specs.index(spec)])
    return group
