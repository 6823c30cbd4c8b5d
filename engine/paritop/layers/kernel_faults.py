"""What to blame where a target does not compute the file's graph: a kernel, the runtime's optimiser, or a fusion."""

import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from paritop.checks.check import Check
from paritop.checks.result_builder import RankedSample
from paritop.checks.sensitivity import source_sensitivity
from paritop.core.graph import NumberType
from paritop.core.model import Precision
from paritop.formats.registry import runtimes
from paritop.layers import head, trial_inputs
from paritop.layers.faults import FaultReports
from paritop.layers.float_copies import FloatCopies, index
from paritop.layers.graph_check import GraphCheck
from paritop.layers.inspection import LayerInspection
from paritop.layers.kernel_check import KernelCheck, TargetRun
from paritop.layers.models.graph_index import is_selection
from paritop.layers.operator_test import OperatorTest
from paritop.layers.overflow import Overflow, OverflowSearch, peaks_beyond_fp16
from paritop.layers.trial_inputs import TrialInput
from paritop.results import HOST
from paritop.targets.accelerators import is_gpu
from paritop.targets.inspected_model import InspectedModel
from paritop.verdict import limits
from paritop.verdict.decision import decide_on_samples
from paritop.verdict.evidence import FAITHFUL, OutputEvidence, ProbeDifference, ProbeSign

_TARGET_ARITHMETIC = {Precision.FP32: NumberType.FP32, Precision.FP16: NumberType.FP16}


@dataclass(frozen=True)
class TargetKernels:
    check: Check
    outputs: OutputEvidence
    copies: FloatCopies
    real: InspectedModel
    reports: FaultReports
    test_graph: Callable[[TrialInput], Awaitable[GraphCheck]]
    """Gives the layers to list around a fault, for an input on which the graph has not been tested."""

    async def are_exact(self, trials: Sequence[TrialInput], judged: Sequence[str]) -> bool:
        """Whether a file that rounds only its constants passes, and its outputs equal those of its graph in float32."""
        rounds = any(op.arithmetic.rounds for op in self.copies.converted_side.graph.ops)
        if (
            rounds
            or self.check.check_spec.options.rule.sequence
            or not decide_on_samples(self.outputs, FAITHFUL).passed
        ):
            return False
        return all([await trial_inputs.runs_as_written(self.copies, self.real, each, judged) for each in trials])

    async def with_largest_values(self, trials: Sequence[TrialInput]) -> list[TrialInput]:
        """On an fp16 target, the sample that overflows fp16 most, if any does. Its outputs may not show that."""
        if self.check.precisions.target is not Precision.FP16:
            return []
        names, peaks = list(self.copies.converted_side.graph.settled()), {}
        for trial in (each for each in trials if each.is_ordinary):
            _, copy = self.copies.on(await trial.sample())
            peaks[trial] = (await peaks_beyond_fp16(copy, names)).values()
        furthest = max(peaks, key=lambda trial: (len(peaks[trial]), sum(peaks[trial])), default=None)
        return [furthest] if furthest and peaks[furthest] else []

    async def read(self, trial: TrialInput) -> TargetRun:
        real = self.real.on((await trial.sample()).converted)
        return await TargetRun.of(real, await index(real, trial.mapping.converted))

    async def run(
        self, trial: TrialInput, checked: GraphCheck | None = None, on_target: TargetRun | None = None
    ) -> KernelCheck:
        """Test the kernels on this input. `on_target` is what `read` gives for it, if that is at hand."""
        sample = await trial.sample()
        copy, known = (
            (checked.tester.converted, checked.alignment.converted.sketches)
            if checked
            else (self.copies.on(sample)[1], {})
        )
        on_target = on_target or await self.read(trial)
        arithmetic = _TARGET_ARITHMETIC.get(self.check.precisions.target, NumberType.INT8)
        decoded = self.copies.decoded.on(copy.inputs)
        return await KernelCheck.run(
            copy, known, decoded, on_target, trial.mask(sample), arithmetic, trial.has_equal_values
        )

    async def first_fault(
        self,
        trial: TrialInput,
        kernels: KernelCheck,
        judged: Sequence[str],
        checked: GraphCheck | None,
        difference: ProbeDifference | None = None,
    ) -> LayerInspection | None:
        ends = trial.ends(judged)
        wrong = await kernels.first_fault(ends.values()) or await self._worse_than_cpu(trial, kernels, ends)
        if self.check.precisions.target is Precision.FP16:
            blamed = await OverflowSearch(kernels, ends.values()).first_fault(wrong)
            if not isinstance(blamed, Overflow):
                wrong = blamed
            elif trial.is_ordinary or (difference and difference.is_gross):
                return trial.showing(self.reports.of_overflow(checked or await self.test_graph(trial), kernels, blamed))
            else:
                return None  # Very large values overflow a model that is not meant for them.
        is_the_optimisers = bool(wrong and await self._is_the_optimisers(trial, kernels, wrong))
        # The optimiser may move quantization from one operator to another.
        if is_the_optimisers and self.outputs.precision.quantized:
            wrong = await kernels.rounding_as(NumberType.INT8).first_fault(ends.values())
            is_the_optimisers = bool(wrong and await self._is_the_optimisers(trial, kernels, wrong))
        normal = trial.origin.snr_db if isinstance(trial.origin, RankedSample) else {}
        broken = (
            difference.sign is ProbeSign.NOT_FINITE if difference else any(each.broken for each in self.outputs.outputs)
        )
        not_finite = kernels.first_not_finite() if broken else None
        if difference and not self.outputs.precision.coarseness:
            normal = {difference.output: difference.agreement_db}
        vanished = None if wrong or not_finite else await self._vanished(trial, kernels, ends, normal)
        if not (wrong or not_finite or vanished):
            return None
        checked = checked or await self.test_graph(trial)
        if wrong and is_the_optimisers:
            return trial.showing(self.reports.of_optimiser(checked, kernels, wrong))
        if wrong:
            return trial.showing(await self.reports.of_kernel(checked, kernels, wrong))
        if not_finite:
            return self.reports.of_first_not_finite(checked, kernels, not_finite)
        assert vanished
        return self.reports.of_fusion(
            checked, kernels, await kernels.first_wrong_alone(ends[vanished]), normal[vanished]
        )

    async def _worse_than_cpu(
        self, trial: TrialInput, kernels: KernelCheck, ends: dict[str, str]
    ) -> OperatorTest | None:
        """On a GPU, the first quantized operator that does far worse than on the CPU.

        A GPU computes a quantized file in floats, so such a loss is not the file's rounding.
        """
        if not is_gpu(self.check.check_spec.target):
            return None
        plain = self.copies.converted_side.file.on((await trial.sample()).converted)
        return await kernels.first_worse_than(plain, ends.values())

    async def _is_the_optimisers(self, trial: TrialInput, kernels: KernelCheck, wrong: OperatorTest) -> bool:
        """Whether the fault is the optimiser's: the operator is right on the host once the optimiser is off."""
        plain = self.copies.converted_side.file
        if self.check.check_spec.target.name != HOST or not runtimes()[plain.session.runtime].has_optimiser:
            return False
        return await kernels.is_faithful_on(plain.on((await trial.sample()).converted), wrong)

    async def _vanished(
        self, trial: TrialInput, kernels: KernelCheck, ends: dict[str, str], normal: dict[str, float]
    ) -> str | None:
        """An output that was wrong in the normal run, and is right with the inner tensors exposed."""
        # On inputs that overflow the calibrated ranges, any two runs differ by chance.
        if self.check.check_spec.options.rule.sequence or self.outputs.miscalibration or self.outputs.data_doubt:
            return None
        precision, graph = self.outputs.precision, kernels.tester.alignment.converted.graph
        limit = max(limits.LIMITS_DB[precision], limits.COST_LIMIT_DB)
        for name, end in ends.items():
            snr, exposed = (
                normal.get(name, math.inf),
                kernels.costs[end].accumulated.snr_db if end in kernels.costs else -math.inf,
            )
            if (
                snr < limit <= exposed
                and snr + limits.WORSE_DB < exposed
                and not any(map(is_selection, head.last_magnifiers(graph, end)))
            ):
                on_plain_kernels = await trial_inputs.run_copy(self.check, self.copies, trial, [name])
                # Other kernels round otherwise, and an output may magnify that.
                own = await source_sensitivity(
                    self.check.reference.run, trial.mapping.source, await trial.sample(), precision
                )
                if snr < min(own.get(name, math.inf), on_plain_kernels.snr_db) - limits.BEYOND_CHANCE_DB:
                    return name
        return None
