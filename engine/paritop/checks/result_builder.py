"""From the runs of a pair's samples to the evidence of its outputs."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from paritop.checks.blame import Blame
from paritop.checks.extreme_samples import ExtremeSamples
from paritop.checks.spec import CheckOptions, for_outputs
from paritop.config import schema
from paritop.core.counterparts import OutputMapping, SampleOutputs
from paritop.core.model import Precision
from paritop.core.quantization import decode
from paritop.core.tensor_names import find_tensor
from paritop.core.tensors import Array
from paritop.data.data_set import DataKind
from paritop.data.decoding import DecoderStream, Prompts
from paritop.data.ranges import DataRanges
from paritop.errors import ModelError
from paritop.inputs.masks import AttentionMask
from paritop.inputs.probe import probe_of_shapes
from paritop.inputs.samples import Sample
from paritop.mapping.declarations import by_tensor
from paritop.mapping.signatures import SignatureMapping
from paritop.mapping.tensor_mapping import RESIZED_SAMPLE, TensorMapping
from paritop.metrics.shown import show_db
from paritop.results import FailingInput, Result, TaskKind
from paritop.verdict.declared_rule import ONNX_RULE
from paritop.verdict.decoder_rule import DecoderRule, MadeUp
from paritop.verdict.default_rule import VerdictContext
from paritop.verdict.evidence import OutputEvidence, TaskEvidence, Untested
from paritop.verdict.limits import stress_slack
from paritop.verdict.output_checker import OutputChecker
from paritop.verdict.probe_rule import UsualError

_KEPT_SAMPLES, _KEPT_ELEMENTS = 8, 1 << 14
_NOTHING_TO_DETECT = Untested(
    "what its rounding costs, since generated pictures hold nothing to detect", "Give it your own with --data data.yaml"
)
_NOTHING_TO_HEAR = Untested(
    "what its rounding costs, since random features hold nothing to transcribe", "Give it sounds with --data"
)


class RankedSample(NamedTuple):
    """A sample that has been run, and how each of the source's outputs did on it."""

    mapping: TensorMapping
    position: int
    snr_db: dict[str, float]
    stress: bool

    async def sample(self) -> Sample:
        return await self.mapping.sample(self.position)

    def describe(self) -> FailingInput:
        resized = self.position % 4 == RESIZED_SAMPLE and self.mapping.resized != self.mapping.feeds
        kind = "very large values" if self.stress else "ordinary values"
        if name := self.mapping.user_inputs.name(self.position):
            return FailingInput(description=name, sample=self.position)
        if self.mapping.user_inputs.is_real:
            kind = "your own inputs"
        elif stream := self.mapping.user_inputs.stream:
            kind = stream.data.name
        elif self.mapping.is_example(self.position):
            kind = "the source's own example"
        elif resized:
            kind = probe_of_shapes(self.mapping.resized, self.mapping.feeds).description
        return FailingInput(description=f"{kind} (sample {self.position})", sample=self.position)


class ResultBuilder:
    """Folds the outputs of a check's samples into evidence."""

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
        self._ranges = DataRanges()
        self.extremes = [ExtremeSamples() for _ in mappings]
        """The samples with the largest values, for each signature.

        Filled only for a float32 pair on the user's inputs.
        """
        self._stress: dict[tuple[int, int], bool] = {}
        self.converted_values: dict[tuple[int, int, str], Array] = {}
        """Some of the conversion's values, by signature, sample and output, to compare one target with another."""

    def _checkers_for(self, mapping: TensorMapping) -> list[OutputChecker]:
        options, specs = self._options, mapping.source.outputs
        context = VerdictContext(
            precision=self._precision,
            real_inputs=mapping.user_inputs.is_real,
            range_is_guessed=any(plan.recipe.guessed for plan in mapping.feeds),
            recorded=self._recorded,
        )
        fallback = ONNX_RULE if self._recorded else schema.DefaultTolerance()
        general = options.tolerance(self._precision) or fallback
        special = by_tensor(options.shared.output_tolerance, specs) | by_tensor(options.rule.output_tolerance, specs)
        checkers, decoder = [], mapping.user_inputs.decoder
        for output in mapping.output_mappings:
            rule = for_outputs(special.get(output.source.name, general))
            group = _group(rule, mapping.output_mappings) if isinstance(rule, schema.DetectionsTolerance) else []
            checkers.append(
                OutputChecker(
                    output, rule, context, group, bool(decoder and decoder.answering[0] == output.source.name)
                )
                if output in group or not group
                else OutputChecker(output, fallback, context)
            )
        return checkers

    def add(self, mapping: int, sample: Sample, run: SampleOutputs) -> None:
        self._clipped.update(sample.clipped)
        self._ranges.add(sample)
        self._stress[mapping, sample.index] = sample.stress
        if self._precision is Precision.FP32 and self._mappings[mapping].user_inputs.is_real:
            self.extremes[mapping].add(sample.index, sample.converted, run[1])
        mask = AttentionMask.of(self._mappings[mapping].feeds, sample.source)
        for checker in self._checkers[mapping]:
            checker.add(sample.index, run, sample.stress, mask)
            if sample.index < _KEPT_SAMPLES and not sample.stress and (spec := checker.output.converted):
                values = run[1][spec.name].ravel()
                kept = decode(values[:: values.size // _KEPT_ELEMENTS | 1].copy(), spec)
                self.converted_values[mapping, sample.index, checker.output.source.name] = kept

    @property
    def count(self) -> int:
        return len(self._stress) // len(self._mappings)

    def usual_errors(self, mapping: TensorMapping) -> dict[str, UsualError]:
        return {name: checker.usual_error for name, checker in self._by_output(mapping).items()}

    def meets_own_tolerance(self, mapping: TensorMapping, output: OutputMapping, run: SampleOutputs) -> bool:
        return self._by_output(mapping)[output.source.name].meets_own_tolerance(run)

    def _by_output(self, mapping: TensorMapping) -> dict[str, OutputChecker]:
        position = [each.source.name for each in self._mappings].index(mapping.source.name)
        return {checker.output.source.name: checker for checker in self._checkers[position]}

    def ranked_samples(self) -> list[RankedSample]:
        """The samples, worst first."""
        return sorted(self._samples(), key=self._rank)

    def _rank(self, sample: RankedSample) -> float:
        return min(sample.snr_db.values(), default=math.inf) + stress_slack(self._precision) * sample.stress

    def _samples(self) -> Iterator[RankedSample]:
        for (at, index), stress in self._stress.items():
            checkers = [each for each in self._checkers[at] if index in each.snr_of_sample]
            figures = {each.output.source.name: each.snr_of_sample[index] for each in checkers}
            yield RankedSample(self._mappings[at], index, figures, stress)

    def evidence(
        self, blank: Result, task: TaskEvidence | None, sensitivity_db: Mapping[str, float] | None = None
    ) -> OutputEvidence:
        """The evidence from the samples so far. `blank` has the result's fields that do not depend on the values."""
        checkers = [checker for of_signature in self._checkers for checker in of_signature]
        outputs = [
            checker.judged(
                f"{mapping.source.name}: " if len(self._mappings) > 1 else "",
                (sensitivity_db or {}).get(checker.output.source.name, math.inf),
                ranks_classes=not task or task.result.kind in (TaskKind.CLASSIFICATION, TaskKind.GENERATION),
            )
            for mapping, of_signature in zip(self._mappings, self._checkers, strict=True)
            for checker in of_signature
        ]
        decoder = self._mappings[0].user_inputs.decoder
        if task and task.is_certain and task.tallies.divergences and decoder:
            own = self._options.task_tolerance(self._precision)
            rule = DecoderRule(
                task, task.tallies.divergences, self._precision, _made_up(decoder), own.kl if own else None
            )
            outputs = [rule.judge(each) if each.by_outputs.source in task.result.outputs else each for each in outputs]
        notes = [*blank.notes, *self._options.notes, *(note for mapping in self._mappings for note in mapping.notes)]
        if undefined := sum(checker.undefined for checker in checkers):
            notes.append(f"{undefined} values were left out: the source gives NaN or infinity, the conversion not.")
        blame = Blame(self._mappings[0].user_inputs, task)
        if clipped := ", ".join(sorted(self._clipped)):
            note = f"The values of {clipped} go beyond its calibrated range, and were clipped."
            notes.append(blame.explained_note(note))
        drifts = [output.by_outputs.snr_by_sample for output in outputs if output.by_outputs.snr_by_sample]
        if self._options.rule.sequence and drifts:
            drift = min(drifts, key=min)
            notes.append(f"State was carried over: {show_db(drift[0])} at first, {show_db(drift[-1])} at the end.")
        inputs = tuple(plan.report() for mapping in self._mappings for plan in mapping.feeds)
        gaps = [Untested(f"the signature {name}, which only one side has") for name in self._signatures.unmatched]
        if not self._options.probes:
            refused = (probe_of_shapes(each.refused, each.feeds) for each in self._mappings if each.refused)
            gaps += [Untested(f"{probe.description}, which it declares but refuses") for probe in refused]
        given = self._mappings[0].user_inputs
        on_boxes = (judged for each, judged in zip(checkers, outputs, strict=True) if each.output.holds_boxes)
        if self._precision.quantized and not given.is_real and not all(each.declared for each in on_boxes):
            gaps.append(_NOTHING_TO_DETECT)
        if self._precision.quantized and decoder and decoder.decoding.takes is DataKind.SOUNDS and not given.is_real:
            gaps.append(_NOTHING_TO_HEAR)
        if given.data_misfit:
            gaps.insert(0, Untested("your data", given.data_misfit))
            notes.append(f"The data was not used. {given.data_misfit}.")
        elif self._options.data and not (given.stream and given.stream.is_real):
            notes.append("The data was not used, since its inputs come from paritop.toml or from a recording.")
        data = given.stream.used() if given.stream else None
        if data and data.unreadable_count > self.count:
            words = f"most of the data: {data.unreadable_count} of its samples could not be read"
            gaps.append(Untested(words, "Correct them, or take them out"))
        pictures = given.stream and given.stream.feeder.pictures
        is_certain = pictures and pictures.basis.is_certain
        base = replace(
            blank,
            task=task.result if task and not (decoder and decoder.decoding.prompts is Prompts.RANDOM) else None,
            data=data,
            sample_names=tuple(filter(None, map(given.name, range(self.count)))),
            generated_inputs=not any(mapping.user_inputs.is_real for mapping in self._mappings),
            precision=self._precision.value,
            notes=tuple(notes),
            inputs=inputs,
            assumptions=tuple(each for mapping in self._mappings for each in mapping.assumptions()),
        )
        return OutputEvidence(
            base=base,
            worst_sample=min(self._samples(), key=self._rank).describe() if self._stress else None,
            outputs=tuple(outputs),
            precision=self._precision,
            real_inputs=all(mapping.user_inputs.is_real for mapping in self._mappings),
            recorded=self._recorded,
            responds=any(checker.output.source.connected for checker in checkers),
            task=blame.explained_task(),
            task_tolerance=self._options.task_tolerance(self._precision),
            range_doubt="" if self._recorded or is_certain else blame.explained_range(self._ranges.doubt()),
            blind_guess=blame.blind_guess,
            doubts_a_guess=blame.is_on_paritop,
            gaps=tuple(gaps),
            missing_signature=next(iter(self._signatures.missing), None),
        )


def _made_up(decoder: DecoderStream) -> MadeUp | None:
    is_random, wanted = decoder.decoding.prompts is Prompts.RANDOM, decoder.decoding.takes
    return None if decoder.is_real else MadeUp(name=decoder.data.name, is_random=is_random, wanted=wanted)


def _group(rule: schema.DetectionsTolerance, output_mappings: Sequence[OutputMapping]) -> list[OutputMapping]:
    """The outputs that the rule names: boxes, scores, and perhaps classes."""
    specs, group = [output.source for output in output_mappings], []
    for name in filter(None, (rule.boxes, rule.scores, rule.classes)):
        if (spec := find_tensor(name, specs)) is None:
            raise ModelError(f"paritop.toml: the source has no output {name}, only {', '.join(s.name for s in specs)}")
        group.append(output_mappings[specs.index(spec)])
    return group
