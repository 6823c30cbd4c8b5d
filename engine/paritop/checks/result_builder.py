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

    bridge: TensorMapping
    sample: int
    snr_db: float
    alone: bool
    """The pair has no other signature."""


class ResultBuilder:
    def __init__(
        self,
        bridges: Sequence[TensorMapping],
        signatures: SignatureMapping,
        options: CheckOptions,
        precision: Precision,
        recorded: bool,
    ) -> None:
        self._bridges, self._signatures, self._options = bridges, signatures, options
        self._precision, self._recorded = precision, recorded
        self._judges = [self._panel(bridge) for bridge in bridges]
        self._clipped: set[str] = set()

    def _panel(self, bridge: TensorMapping) -> list[OutputChecker]:
        options, specs = self._options, bridge.source.outputs
        where = VerdictContext(
            precision=self._precision,
            real_inputs=bool(bridge.supply.columns),
            range_is_guessed=any(feed.recipe.guessed for feed in bridge.feeds),
            recorded=self._recorded,
        )
        fallback = ONNX_RULE if self._recorded else schema.DefaultTolerance()
        general = options.tolerance(self._precision) or fallback
        special = by_tensor(options.shared.output_tolerance, specs) | by_tensor(options.rule.output_tolerance, specs)
        judges = []
        for link in bridge.links:
            rule = special.get(link.source.name, general)
            group = _group(rule, bridge.links) if isinstance(rule, schema.DetectionsTolerance) else []
            judges.append(
                OutputChecker(link, rule, where, group)
                if link in group or not group
                else OutputChecker(link, fallback, where)
            )
        return judges

    def add(self, bridge: int, sample: Sample, run: SampleOutputs) -> None:
        self._clipped.update(sample.clipped)
        for judge in self._judges[bridge]:
            judge.add(sample.index, run, sample.stress)

    def focus(self) -> WorstSample:
        (snr, index), position = min(
            (judge.worst_sample, at) for at, panel in enumerate(self._judges) for judge in panel
        )
        return WorstSample(self._bridges[position], index, snr, len(self._bridges) == 1)

    def result(self, blank: Result) -> Result:
        """`blank` has the fields that do not depend on the values."""
        judges = [judge for panel in self._judges for judge in panel]
        outputs = []
        for bridge, panel in zip(self._bridges, self._judges, strict=True):
            prefix = f"{bridge.source.name}: " if len(self._bridges) > 1 else ""
            outputs += [
                replace(output, message=prefix + output.message) for output in (judge.result() for judge in panel)
            ]
        speaker = worst(outputs)
        verdict, message, headline, reason = speaker.verdict, speaker.message, speaker.headline, speaker.reason
        if missing := self._signatures.missing:
            verdict, message, headline, reason = Verdict.FAIL, f"the signature {missing[0]} is missing", "missing", None
        elif verdict is Verdict.PASS and not any(judge.link.source.connected for judge in judges):
            verdict, message, headline = Verdict.INCONCLUSIVE, "no output depends on an input's values", NO_SIGNAL
            reason = Reason.NO_SIGNAL
        notes = [*blank.notes, *self._signatures.notes, *(note for bridge in self._bridges for note in bridge.notes)]
        if undefined := sum(judge.undefined for judge in judges):
            notes.append(f"{undefined} values were left out: the source gives NaN or infinity, the conversion not.")
        if self._clipped:
            notes.append(
                f"The values of {', '.join(sorted(self._clipped))} go beyond its calibrated range, and were clipped."
            )
        if self._options.rule.sequence and (drift := speaker.snr_by_sample):
            notes.append(f"State was carried over: {show_db(drift[0])} at first, {show_db(drift[-1])} at the end.")
        return replace(
            blank,
            precision=self._precision.value,
            verdict=verdict,
            message="; ".join([message, *filter(None, (bridge.caveat for bridge in self._bridges))]),
            headline=headline,
            reason=reason,
            outputs_only=verdict is Verdict.PASS and self._precision.quantized and not self._recorded,
            notes=tuple(notes),
            inputs=tuple(feed.report() for bridge in self._bridges for feed in bridge.feeds),
            outputs=tuple(outputs),
        )


def _group(rule: schema.DetectionsTolerance, links: Sequence[OutputMapping]) -> list[OutputMapping]:
    """The outputs that the rule names: boxes, scores, and perhaps classes."""
    specs, group = [link.source for link in links], []
    for name in filter(None, (rule.boxes, rule.scores, rule.classes)):
        if (spec := names.find(name, specs)) is None:
            raise ModelError(f"paritop.toml: the source has no output {name}, only {', '.join(s.name for s in specs)}")
        group.append(links[specs.index(spec)])
    return group
