"""From a finished check to the operators that are worth keeping in float."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from paritop.advice import hybrid, ranking
from paritop.advice.candidates import Candidate, TrialSample, candidates, converted_names, float_outputs
from paritop.checks.check import Check
from paritop.checks.task_run import TaskRun
from paritop.config.schema import TaskTolerance
from paritop.core.model import Model
from paritop.core.tensors import Tensors
from paritop.data.decoding import DecoderStream
from paritop.errors import ParitopError
from paritop.formats.description import KeptOperators
from paritop.formats.registry import FORMATS
from paritop.layers.align.alignment import LayerAlignment
from paritop.layers.align.by_value import align_by_value
from paritop.layers.float_copies import FloatCopies
from paritop.layers.graph_check import align
from paritop.layers.inspector import LayerInspector
from paritop.layers.models.graph_index import GraphIndex
from paritop.mapping.tensor_mapping import TensorMapping
from paritop.metrics.decibels import decibels, power
from paritop.results import Advice, AdvicePoint, OperatorCost, Verdict
from paritop.targets.host import HostTarget
from paritop.targets.inspected_model import InspectedModel, ReportStep
from paritop.verdict.decision import decide, decide_on_samples
from paritop.verdict.evidence import FAITHFUL, TaskEvidence
from paritop.verdict.limits import ALIKE_DB
from paritop.verdict.task_rule import TaskOutcome, judge_task

_MAX_SAMPLES = 64
_MAX_BYTES = 768 << 20
_COUNTS = (1, 2, 4, 8, 16, 32)
_NEAR_THE_BEST_DB = 1.0


async def advise(check: Check, inspector: LayerInspector, keep: int | None, report: ReportStep) -> Advice:
    spec, base = check.check_spec, check.outputs.evidence.base
    if not check.outputs.samples:
        raise ParitopError(f"There is no advice, since nothing was compared: {base.message}", base.detail)
    if not isinstance(spec.source, Model) or not isinstance(spec.target, HostTarget):
        raise ParitopError("Advice needs the operators of a source model, on the host. Choose such a pair and target")
    if doubt := check.outputs.evidence.data_doubt:
        raise ParitopError(f"There is no advice on this data. {doubt}")
    if check.outputs.evidence.on_usual_kernels:
        here, exact = (each(check.outputs.evidence, FAITHFUL) for each in (decide, decide_on_samples))
        if exact.passed and not here.passed:
            raise ParitopError(f"There is no advice, since the runtime's kernels are at fault: {here.message}")
    mapping = check.mappings[0]
    report("aligning the operators", 0)
    async with inspector.open(spec, mapping) as pair:
        alignment, sides = await _aligned(await pair.float_copies(), mapping), (pair.source, pair.real)
        if not (found := candidates(alignment)) or not float_outputs(mapping):
            raise ParitopError(f"No operator of {spec.converted.name} can be seen to round, so none is worth keeping")
        samples = await _trial_samples(check, mapping, sides, alignment, found)
        ranked = await ranking.rank(
            alignment.source.graph, found, samples, float_outputs(mapping), 2 * (keep or 8),
            lambda share: report("ranking the operators", share),
        )  # fmt: skip
        totals = accumulate(len(each.ops) for each, _ in ranked)
        most = max(sum(total <= keep for total in totals), 1) if keep else min(_COUNTS[-1], len(found))
        counts = sorted({0, most, *(count for count in _COUNTS if count < most)})
        curve = await _Curve(check, mapping, alignment.source.graph, found, samples).measure(
            ranked, counts, keep, report
        )
    chosen = curve[-1] if keep else _enough(curve)
    kept = [each for each, _ in ranked[: counts[curve.index(chosen)]]]
    ops, converted = [op for each in kept for op in each.ops], [op for each in kept for op in each.converted_ops]
    names = KeptOperators(
        source=[op.name for op in ops],
        converted=[op.name for op in converted],
        converted_tensors=[op.outputs[0] for op in converted],
        may_be_unnamed=any(op.name in op.outputs for op in ops),
    )
    return Advice(
        source=base.source,
        converted=base.converted,
        samples=len(samples),
        on_real_data=mapping.user_inputs.is_real,
        keep_float=tuple(names.source),
        operators=tuple(
            OperatorCost(name=op.name, type=op.type, snr_db=snr, added_bytes=each.added_bytes * (op is each.ops[0]))
            for each, snr in ranked
            for op in each.ops
        ),
        curve=tuple(curve),
        settings=FORMATS[spec.converted.format].keep_in_float(names, spec.source.format),
    )


async def _aligned(copies: FloatCopies, mapping: TensorMapping) -> LayerAlignment:
    """Through the float copy, whose tensors have the names of the conversion's."""
    sample, signatures = await mapping.sample(0), (mapping.source, mapping.converted)
    source, copy = copies.on(sample)
    alignment, _ = await align(source, copy, await copies.graphs_on(sample), signatures, mapping.output_mappings)
    alike = await asyncio.to_thread(
        align_by_value, alignment, alignment.source.sketches, alignment.converted.sketches, ALIKE_DB
    )
    return alignment.including(each for each in alike if each.source not in alignment.matches)


def _enough(curve: Sequence[AdvicePoint]) -> AdvicePoint:
    """The first that passes its task, or else the first that comes near the best."""
    best = max(point.snr_db for point in curve)
    near = next(point for point in curve if point.snr_db >= best - _NEAR_THE_BEST_DB)
    return next((point for point in curve if point.passes), near)


async def _trial_samples(
    check: Check,
    mapping: TensorMapping,
    sides: tuple[InspectedModel, InspectedModel],
    alignment: LayerAlignment,
    found: Sequence[Candidate],
) -> list[TrialSample]:
    """Spread over the check's own, and as many as there is memory for. Up to a quarter show the classes that suffer."""
    names = [match.source for each in found for match in (each.result, *each.inputs)] + float_outputs(mapping)
    names += [name for each in found for name in ranking.read_after(alignment.source.graph, each.result.source)]
    numbers = sorted(
        each.position for each in check.outputs.samples if not each.stress and each.mapping.source == mapping.source
    )
    sketches = alignment.source.sketches
    size = 3 * 4 * sum(sketches[name].size for name in set(names) if name in sketches)
    count = max(min(len(numbers), _MAX_SAMPLES, _MAX_BYTES // size), 1)
    harmed = outcome.task.harmed_classes if (outcome := _judge(check, _checked_task(check))) else ()
    examples = list(dict.fromkeys(index for each in harmed for index in each.examples))[: -(-count // 4)]
    others = [number for number in numbers if number not in examples]
    spread = [others[at] for at in np.linspace(0, len(others) - 1, count - len(examples)).round().astype(int)]
    samples = []
    for number in sorted(examples + spread):
        sample = await mapping.sample(number)
        source, converted = sides[0].on(sample.source), sides[1].on(sample.converted)
        samples.append(TrialSample(sample, source, converted, await source.compute(list(dict.fromkeys(names)), {})))
    return samples


def _checked_task(check: Check) -> TaskEvidence | None:
    """That of the file as it is, on all the data."""
    return check.outputs.evidence.task


def _judge(check: Check, task: TaskEvidence | None) -> TaskOutcome | None:
    if task is None or task.result.agreement is None:
        return None
    rule = check.check_spec.options.task_tolerance(check.precisions.coarsest)
    outcome = judge_task(task.result, task.tallies, rule or TaskTolerance())
    proves_nothing = outcome.verdict is Verdict.PASS and task.too_few_samples
    return replace(outcome, verdict=Verdict.INCONCLUSIVE) if proves_nothing else outcome


@dataclass(frozen=True)
class _Curve:
    check: Check
    mapping: TensorMapping
    graph: GraphIndex
    found: Sequence[Candidate]
    samples: Sequence[TrialSample]

    async def measure(
        self, ranked: Sequence[tuple[Candidate, float]], counts: Sequence[int], keep: int | None, report: ReportStep
    ) -> list[AdvicePoint]:
        """Unless a number was asked for, it ends one point after the first that passes."""
        outputs = [each for each in self.mapping.output_mappings if each.source.name in float_outputs(self.mapping)]
        ends = [each.converted.name for each in outputs if each.converted]
        names = [*converted_names([each for each, _ in ranked[: counts[-1]]]), *ends]
        starts = [await each.converted.compute(list(dict.fromkeys(names)), {}) for each in self.samples]
        points: list[AdvicePoint] = []
        for count in counts:
            if not keep and any(point.passes for point in points[:-1]):
                break
            report(f"running it with the first {count} in float", 0)
            best = [each for each, _ in ranked[:count]]
            kept = [each for each in self.found if each in best]
            chain = hybrid.longest_chain(self.graph, kept)
            runs = [
                await hybrid.run_hybrid(*each, kept, chain, ends) for each in zip(self.samples, starts, strict=True)
            ]
            actual = [
                {o.source.name: o.align((sample.tensors, run)) for o in outputs}
                for sample, run in zip(self.samples, runs, strict=True)
            ]
            points.append(
                await self._point(kept, [{n: v for n, v in each.items() if v is not None} for each in actual])
            )
        return points

    async def _point(self, kept: Sequence[Candidate], actual: Sequence[Tensors]) -> AdvicePoint:
        check, stream, options = self.check, self.mapping.user_inputs.stream, self.check.check_spec.options
        signal = noise = 0.0
        has_task = stream is not None and not isinstance(stream, DecoderStream)
        task = (
            TaskRun(self.mapping, stream, options, check.precisions.coarsest, check.reference.channels_last)
            if stream
            else None
        )
        for sample, values in zip(self.samples, actual, strict=True):
            expected = {name: sample.tensors[name] for name in float_outputs(self.mapping)}
            with np.errstate(all="ignore"):
                signal += sum(power(np.nan_to_num(expected[name], posinf=0, neginf=0)) for name in values)
                noise += sum(power(np.nan_to_num(expected[name] - values[name])) for name in values)
            if task and has_task and kept:
                await task.score(sample.sample, expected, values)
        size = check.check_spec.converted.size + sum(each.added_bytes for each in kept)
        point = AdvicePoint(kept=sum(len(each.ops) for each in kept), size_bytes=size, snr_db=decibels(signal, noise))
        found = (task.evidence() if kept else _checked_task(check)) if task and has_task else None
        if not (outcome := _judge(check, found)):
            return point
        return replace(
            point,
            agreement=outcome.task.agreement,
            score=outcome.task.converted_score,
            passes=outcome.verdict is Verdict.PASS,
            verdict=outcome.verdict,
        )
