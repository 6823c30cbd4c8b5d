"""Asking the four questions of one signature of a pair: its constants, its graph, its kernels, and their cost."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from paritop.checks.check import Check
from paritop.checks.result_builder import RankedSample
from paritop.core.concurrency import meanwhile
from paritop.core.graph import NumberType, OpFamily
from paritop.inputs.probe import Probe, ProbeKind
from paritop.layers import head, trial_inputs
from paritop.layers.align.alignment import LayerAlignment
from paritop.layers.blame import culprit_name, divergence_at, where_shapes_part
from paritop.layers.branches import other_branch
from paritop.layers.faults import FaultReports
from paritop.layers.float_copies import FloatCopies
from paritop.layers.graph_check import GraphCheck, align
from paritop.layers.inspection import LayerInspection
from paritop.layers.kernel_check import TargetRun
from paritop.layers.kernel_faults import TargetKernels
from paritop.layers.kernel_shortcuts import before_heads_as_usual
from paritop.layers.listing import cost_finding
from paritop.layers.models.graph_index import is_selection, is_step
from paritop.layers.need import wants_samples
from paritop.layers.noise import noise_tensors, shared_noise
from paritop.layers.operator_test import OperatorTest, OperatorTester
from paritop.layers.rounding_cost import RoundingCost
from paritop.layers.trial_inputs import CopyOutputs, TrialInput
from paritop.layers.unread_constants import first_unread_difference
from paritop.metrics.shown import show_db
from paritop.results import Finding, Verdict
from paritop.targets.inspected_model import InspectedModel
from paritop.verdict import limits
from paritop.verdict.decision import decide_on_samples, samples_are_settled
from paritop.verdict.evidence import FAITHFUL, OperatorEvidence, ProbeDifference, ProbeSign, Standing

OnFault = Callable[[OperatorTester, OperatorTest], Awaitable[None]]


@dataclass
class Examination:
    check: Check
    copies: FloatCopies
    real: InspectedModel
    """The untouched conversion on the check's own target."""
    on_fault: OnFault
    """Awaited for a fault in the graph, while the models are still open."""
    _checks: list[GraphCheck] = field(default_factory=list, init=False)
    _usual: LayerAlignment | None = field(default=None, init=False)
    """The alignment on the first sample."""
    _proved_heads: list[head.Head] = field(default_factory=list, init=False)
    _cleared: set[Probe] = field(default_factory=set, init=False)
    _notes: list[str] = field(default_factory=list, init=False)
    _drifts: bool = field(default=False, init=False)
    """The outputs get worse as state is carried over, and operators are only tested from the initial state."""

    def __post_init__(self) -> None:
        self._outputs, self._signature = self.check.outputs.evidence, self.copies.source_side.signature.name
        self._samples = trial_inputs.samples_of(self.check, self._signature)
        self._reports = FaultReports(self.check.check_spec.options.pins or (), self.check.reference.channels_last)

    @property
    def _target(self) -> TargetKernels:
        return TargetKernels(self.check, self._outputs, self.copies, self.real, self._reports, self._tested_graph)

    async def run(self) -> LayerInspection:
        found, usual = LayerInspection(evidence=FAITHFUL), list[CopyOutputs]()
        if wants_samples(self.check):
            found, usual = await self._on_samples()
            if found.has_fault:
                return found
        if on_probe := await self._on_probes(usual):
            return on_probe
        evidence = replace(found.evidence, cleared_probes=frozenset(self._cleared))
        if unexplained := next((test for each in self._checks for test in each.unexplained), None):
            name = culprit_name(divergence_at(self._checks[0].alignment, unexplained), unexplained)
            detail = (
                f"{name} reaches {show_db(unexplained.local.snr_db)} with the rounding taken out, "
                "which nothing explains"
            )
            evidence = replace(evidence, standing=Standing.UNEXPLAINED, detail=detail)
        elif detail := self._unexplained_output(usual):
            evidence = replace(evidence, standing=Standing.UNEXPLAINED, detail=detail)
        elif self._drifts or any(each.unseen for each in self._checks):
            evidence = replace(evidence, standing=Standing.UNSEEN)
        if heads := self._proved_heads:
            sides = self.check.outputs.evidence, self.copies, self.real, self._checks[0]
            evidence = replace(evidence, before_head_as_usual=await before_heads_as_usual(*sides, heads, self._samples))
        cost = found.cost if evidence.file_is_faithful else None
        return replace(found, evidence=evidence, cost=cost, notes=(*found.notes, *self._notes, *self._remarks()))

    def _unexplained_output(self, usual: Sequence[CopyOutputs]) -> str:
        """A sentence if the float copy's outputs differ although every operator is faithful, or else "".

        Uncertain constants, untested operators and ties that fall the other way excuse a difference.
        """
        best = max(usual, key=lambda each: each.snr_db, default=CopyOutputs())
        moved = (
            test
            for each in self._checks
            for test in each.tests.values()
            if test.accumulated.snr_db < limits.SAME_TENSOR_DB
        )
        has_ties = any(is_selection(op) or is_step(op) for test in moved for op in test.source_segment.ops)
        has_reason = self.copies.uncertain or any(each.unseen or each.inaccurate for each in self._checks)
        if best.is_exact or best.snr_db >= limits.SAME_TENSOR_DB or has_ties or has_reason:
            return ""
        exposed = self._checks[0].tests.get(best.output)
        why = "and no operator shows why"
        if exposed and exposed.accumulated.snr_db >= limits.SAME_TENSOR_DB:
            why = "but agrees once its inner tensors are exposed, which points to the runtime's optimiser"
        return f"with the rounding taken out {best.output} reaches {show_db(best.snr_db)}, {why}"

    async def on_shared_noise(self) -> LayerInspection:
        """Examine a source that draws noise, by giving both models the same noise.

        This can show a fault but not a pass, since the real outputs cannot be compared.
        """
        trial = self._samples[0]
        sides = await shared_noise(self.copies, await trial.sample())
        found = await self._graph_fault(trial, self._judged, sides) if sides else None
        return found or LayerInspection(evidence=OperatorEvidence(standing=Standing.NOISY))

    async def on_unrepeatable_runs(self, finding: Finding) -> LayerInspection:
        """Examine a conversion whose outputs vary between runs.

        If it has no random operator, its runtime is the cause.
        """
        if not noise_tensors(self.copies.converted_side.graph):
            if found := await self._graph_fault(self._samples[0], self._judged):
                return found
            finding = replace(
                finding, fix="It has no random operator, so try another runtime or delegate, or one thread"
            )
        return LayerInspection(findings=(finding,))

    @cached_property
    def _judged(self) -> list[str]:
        """The source's names for the outputs whose operators are judged on the ordinary samples.

        A float output that meets the user's own tolerance is left out, since that is all that the user asked for.
        """
        outputs = self._outputs
        if samples_are_settled(outputs) and decide_on_samples(outputs).passed:
            return []
        met = (each for each in outputs.outputs if each.declared and each.by_outputs.verdict is not Verdict.FAIL)
        accepted = set() if outputs.precision.quantized else {each.by_outputs.source for each in met}
        return [
            each.source.name for each in self._samples[0].mapping.output_mappings if each.source.name not in accepted
        ]

    async def _on_samples(self) -> tuple[LayerInspection, list[CopyOutputs]]:
        """Test the operators on the samples. Also returns how the float copy's outputs do on the ordinary ones."""
        first, judged = self._samples[0], self._judged
        run_copy = partial(trial_inputs.run_copy, self.check, self.copies, outputs=judged)
        runs = {first: await run_copy(first)}
        first_differs = first.is_ordinary and not runs[first].is_exact
        if first_differs and (found := await self._graph_fault(first, judged)):
            return found, []
        runs |= {each: await run_copy(each) for each in self._samples[1:]}
        usual, graph = [found for each, found in runs.items() if each.is_ordinary], self.copies.source_side.graph
        magnifiers = [op for name in judged for op in head.last_magnifiers(graph, name)]
        hides = any(op.family is not OpFamily.SOFTMAX for op in magnifiers) or not all(each.moves for each in usual)
        may_skip = bool(judged) and not hides and self.check.check_spec.options.pins is None
        graph_is_exact = may_skip and not magnifiers and all(each.is_exact for each in usual)
        on_kernels = [first, *(each for each in self._samples[1:] if each.origin is self.check.outputs.samples[0])]
        kernels_are_exact = may_skip and await self._target.are_exact(on_kernels, judged)
        if (
            graph_is_exact
            and kernels_are_exact
            and not self.copies.leave_doubt
            and all(each.is_exact for each in runs.values())
        ):
            return LayerInspection(evidence=FAITHFUL), usual
        on_target = None
        if graph_is_exact and kernels_are_exact:
            await self._pass_graph(first)
        elif graph_is_exact:  # The kernels are tested next, so the target may as well run while tensors are aligned.
            async with meanwhile(self._target.read(first)) as reading:
                await self._pass_graph(first)
                on_target = await reading
        elif not first_differs and (found := await self._graph_fault(first, judged)):
            return found, []
        if found := await self._head_fault(first, judged):
            return found, []
        checked = self._checks[0]
        self._usual = checked.alignment
        for trial in self._samples[1:]:
            is_hidden = hides and trial in (self._samples[1], self._samples[-1])
            is_worse = trial_inputs.needs_tests(runs[trial], [runs[first]])
            if (is_hidden or is_worse) and (found := await self._graph_fault(trial, judged)):
                return found, []
        if judged and (difference := await first_unread_difference(self.copies, checked)):
            return self._reports.of_constant(checked, difference), []
        if kernels_are_exact and not (checked.unseen or checked.unexplained):
            return LayerInspection(evidence=FAITHFUL), usual
        on_kernels += [each for each in await self._target.with_largest_values(self._samples) if each not in on_kernels]
        return await self._on_kernels(on_kernels, judged, checked, on_target), usual

    async def _pass_graph(self, trial: TrialInput) -> None:
        """List the layers of a float copy whose outputs are exact, which need no tests."""
        checked, _ = await self._graph_check(trial)
        self._checks.append(replace(checked, tests=await asyncio.to_thread(checked.tester.untested)))

    async def _on_kernels(
        self, trials: Sequence[TrialInput], judged: Sequence[str], checked: GraphCheck, on_target: TargetRun | None
    ) -> LayerInspection:
        """Test the target's kernels and measure the cost of rounding, for a graph that is faithful."""
        first, *others = trials
        kernels = await self._target.run(first, checked, on_target)
        for trial, each in [(first, kernels), *[(each, await self._target.run(each)) for each in others]]:
            if found := await self._target.first_fault(trial, each, judged, checked):
                return found
        if self.check.check_spec.options.rule.sequence and isinstance(first.origin, RankedSample):
            self._drifts = any(
                first.origin.snr_db.get(name, math.inf)
                < min(kernels.costs[end].accumulated.snr_db, limits.EXACT_DB) - limits.WORSE_DB
                for name, end in first.ends(judged).items()
                if end in kernels.costs
            )
        cost = RoundingCost(self.check, self.copies, self.real, checked, self._samples, self._reports)
        found = await cost.measure(kernels, judged, self._proved_heads)
        rounds = self._outputs.precision.coarseness and not found.has_fault
        return replace(found, cost=cost_finding(checked, kernels.costs) if rounds else None)

    async def _on_probes(self, usual: Sequence[CopyOutputs]) -> LayerInspection | None:
        known = {each.probe: each for each in reversed(self._outputs.probes.differences)}
        certain = next((each for each in self._outputs.probes.differences if each.is_certain), None)
        worst_sample = next(
            (each for each in self._outputs.probes.differences if each.probe.kind is ProbeKind.SAMPLE), None
        )
        rounds = self.copies.converted_side.has_copy or self.copies.source_side.has_copy
        trials = trial_inputs.probes_of(self.check, self._signature, every=rounds and bool(usual) and not certain)
        for trial in (each for each in trials if not certain or each.probe == certain.probe):
            assert trial.probe
            difference = known.get(trial.probe)
            judged = list(dict.fromkeys([*self._judged, *([difference.output] if difference else [])]))
            ran, count = await trial_inputs.run_copy(self.check, self.copies, trial, judged), len(self._checks)
            found = None
            # The worst generated sample gets all the tests that it would get without the user's data.
            is_sample = trial.probe.kind is ProbeKind.SAMPLE
            is_worst_sample = difference is not None and difference is worst_sample
            is_new = trial.probe.reaches_new_code or is_worst_sample
            if trial_inputs.needs_tests(ran, () if is_new else usual) or (is_worst_sample and not ran.moves):
                found = await self._graph_fault(trial, judged)
            checked = self._checks[count] if len(self._checks) > count else None
            if (
                not found
                and difference
                and (
                    difference.is_gross
                    or difference.sign is ProbeSign.NOT_FINITE
                    or is_worst_sample
                    or not (rounds or is_sample)
                )
            ):
                found = await self._probe_on_kernels(trial, difference, checked)
            if found:
                problem = f"with its rounding taken out, {ran.output} agrees with the source to {show_db(ran.snr_db)}"
                shown = ProbeDifference(
                    probe=trial.probe,
                    sign=ProbeSign.VALUES,
                    problem=problem,
                    output=ran.output,
                    agreement_db=ran.snr_db,
                )
                return replace(found, evidence=replace(found.evidence, probe=difference or shown, sample=None))
            if not any(each.unseen for each in self._checks):
                self._cleared.add(trial.probe)
        return None

    async def _probe_on_kernels(
        self, trial: TrialInput, difference: ProbeDifference, checked: GraphCheck | None
    ) -> LayerInspection | None:
        kernels = await self._target.run(trial, checked)
        if difference.sign is ProbeSign.NOT_FINITE and not difference.is_gross and await kernels.leaves_float16():
            self._notes.append(f"On {difference.probe.description} it gives NaN or infinity: fp16's range ends there.")
            return None
        return await self._target.first_fault(trial, kernels, [difference.output], checked, difference)

    async def _graph_check(
        self, trial: TrialInput, sides: tuple[InspectedModel, InspectedModel] | None = None
    ) -> tuple[GraphCheck, LayerInspection | None]:
        """Align both models on this input, without testing any operator yet.

        Also returns the report for an output of the wrong shape, to be used if no operator turns out to be at fault.
        """
        sample, mapping, copies = await trial.sample(), trial.mapping, self.copies
        source, copy = sides or copies.on(sample)
        graphs = await copies.graphs_on(sample)
        signatures = mapping.source, mapping.converted
        if trial.probe and not self._usual:
            await self._graph_check(TrialInput(mapping, self._samples[0].origin))
        usual = self._usual
        alignment, misshapen = await align(source, copy, graphs, signatures, mapping.output_mappings, usual)
        self._usual = usual or alignment
        tester = OperatorTester(
            source,
            copy,
            alignment,
            trial.mask(sample),
            copies.alternative and copies.alternative.on(copy.inputs).forcing(copy.forced),
            copies.source_alternative and copies.source_alternative.on(source.inputs).forcing(source.forced),
            copies.uncertain,
            has_equal_values=trial.has_equal_values,
        )
        divergence = where_shapes_part(alignment, misshapen[0]) if misshapen else None
        return GraphCheck(
            tester, has_large_integers=bool(trial.probe and trial.probe.kind is ProbeKind.LARGE_INTEGERS)
        ), LayerInspection(divergence=divergence, in_file=True) if divergence else None

    async def _tested_graph(self, trial: TrialInput) -> GraphCheck:
        checked, _ = await self._graph_check(trial)
        await checked.first_fault(())
        return checked

    async def _graph_fault(
        self, trial: TrialInput, judged: Sequence[str], sides: tuple[InspectedModel, InspectedModel] | None = None
    ) -> LayerInspection | None:
        checked, misshapen = await self._graph_check(trial, sides)
        graph = checked.alignment.source.graph
        fixed = head.magnified(graph, judged)
        culprit = await checked.first_fault(judged, fixed)
        read = checked.constants_around(culprit) if culprit else set()
        if culprit and not sides and read & self.copies.constants.rewritten.keys():
            # Constants that looked tuned by a quantizer may be the converter's own folding. Retry without restoring
            # them.
            tuned, self.copies = self.copies, replace(self.copies, constants=self.copies.constants.without_rewrites())
            again, _ = await self._graph_check(trial)
            other = await again.first_fault(judged, fixed)
            if (other or again.unexplained) and graph.position[(other or again.unexplained[0]).name] <= graph.position[
                culprit.name
            ]:
                self.copies = tuned
            else:
                checked, culprit = again, other
        self._checks.append(checked)
        if culprit:
            return await self._report_fault(trial, checked, culprit)
        return misshapen and replace(self._reports.listing(checked), divergence=misshapen.divergence, in_file=True)

    async def _head_fault(self, trial: TrialInput, judged: Sequence[str]) -> LayerInspection | None:
        checked = self._checks[0]
        heads = head.find_heads(checked, judged)
        for each in [*heads, *(head.find_roundings(checked) if judged else ())]:
            excited = None if checked.unseen else await head.excite(checked, each)
            if excited and (culprit := excited.first_failure()):
                return await self._report_fault(trial, replace(excited, tests=checked.tests | excited.tests), culprit)
            if each in heads and (head.is_proved(checked, each) or (excited and head.is_proved(excited, each))):
                self._proved_heads.append(each)
        return None

    async def _report_fault(self, trial: TrialInput, checked: GraphCheck, culprit: OperatorTest) -> LayerInspection:
        await self.on_fault(checked.tester, culprit)
        right_on = None if trial in self._samples else await self._samples[0].sample()
        branch = await other_branch(self.copies, await trial.sample(), right_on)
        return trial.showing(await self._reports.of_graph(checked, culprit, self.copies.constants.differing, branch))

    def _remarks(self) -> list[str]:
        found = []
        if count := len(self.copies.constants.rewritten):
            found.append(f"Its quantizer has tuned {count} of its constants, within rounding error. That is no fault.")
        for checked in self._checks[:1]:
            for test in checked.inaccurate[:1]:
                name = culprit_name(divergence_at(checked.alignment, test), test)
                found.append(
                    f"{name} differs by a runtime's own error ({show_db(test.local.snr_db)}). In float64 both agree."
                )
            for op in (
                op
                for op in checked.alignment.converted.graph.ops
                if op.arithmetic is NumberType.UNKNOWN and not op.delegate
            ):
                found.append(f"paritop does not know how {op.type} rounds, so it was run as it is.")
        return list(dict.fromkeys(found))
