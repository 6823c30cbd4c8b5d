"""Building a `LayerInspection` for each kind of fault: the operator to name, the cause, and the layers around it."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from paritop.core.graph import NumberType, Op
from paritop.errors import RunnerLostError
from paritop.layers.blame import culprit_name, divergence_at
from paritop.layers.constants.comparison import DifferingConstant
from paritop.layers.explain import explain
from paritop.layers.explain.faulty_operator import Explanation, FaultyOperator
from paritop.layers.graph_check import GraphCheck
from paritop.layers.inspection import LayerInspection
from paritop.layers.kernel_check import KernelCheck
from paritop.layers.listing import Costs
from paritop.layers.models.graph_index import INERT, main_op
from paritop.layers.operator_test import OperatorTest, OperatorTester
from paritop.layers.overflow import Overflow
from paritop.layers.unread_constants import UnreadDifference
from paritop.metrics.shown import show_db
from paritop.results import Finding, FindingKind
from paritop.verdict.evidence import FaultPlace, OperatorEvidence, OperatorFault, Standing

_MAX_EXPLAINED_OPS = 40
OTHER_KERNELS = (
    "Report it to the makers of the runtime. To confirm it, run the file with another runtime or delegate, "
    "as a [[target]] in paritop.toml"
)
_KEEP_IN_FP32 = "Keep this operator in fp32, since a value inside its kernel may need more than fp16"
_IN_FP32 = (
    "Run this target in fp32, since a sum inside the kernel may need more than fp16. "
    "If it is wrong there too, report it to the makers of the runtime"
)


@dataclass(frozen=True)
class FaultReports:
    pins: Collection[str]
    channels_last: bool
    """Whether the source's layout is channels-last."""

    def listing(
        self, checked: GraphCheck, costs: Costs | None = None, culprit: OperatorTest | None = None
    ) -> LayerInspection:
        return LayerInspection.listing(checked, costs or {}, culprit.name if culprit else None, self.pins)

    async def of_graph(
        self,
        checked: GraphCheck,
        culprit: OperatorTest,
        differing: Sequence[DifferingConstant],
        known: Explanation | None,
    ) -> LayerInspection:
        explanation, lost = (known, None) if known else await _find_cause(checked.tester, culprit, self.channels_last)
        finding = explanation.finding if explanation else None
        read = checked.alignment.converted.graph.constants_of(culprit.converted_segment.ops)
        if not (explanation and explanation.is_specific):
            finding = next((differing_constant(each) for each in differing if each.name in read and each.rows), finding)
        found = self._report(
            checked, culprit, FaultPlace.GRAPH, culprit, finding, op=explanation.op if explanation else None
        )
        cut_short = [f"The search for its cause was cut short: {lost.message}"] if lost else []
        return replace(found, notes=(*found.notes, *cut_short), lost=lost)

    def of_constant(self, checked: GraphCheck, difference: UnreadDifference) -> LayerInspection:
        finding, reader = differing_constant(difference.constant), difference.reader
        if reader:
            return self._report(checked, reader, FaultPlace.CONSTANT, None, finding)
        detail = f"{finding.message[0].lower()}{finding.message[1:]}, and no input reaches it"
        return replace(self.listing(checked), evidence=OperatorEvidence(standing=Standing.UNEXPLAINED, detail=detail))

    async def of_kernel(self, checked: GraphCheck, kernels: KernelCheck, wrong: OperatorTest) -> LayerInspection:
        explanation, lost = await _find_cause(kernels.tester, wrong, self.channels_last)
        is_half = any(op.arithmetic is NumberType.FP16 for op in wrong.converted_segment.ops)
        if is_half and wrong.local.max_abs == math.inf:  # The file's own fp16 overflows, on any target.
            cause = explanation.finding if explanation else None
            cause = cause and replace(cause, fix=cause.fix or _KEEP_IN_FP32)
            return replace(self.of_range(checked, kernels, wrong.name, cause), lost=lost)
        shown = f" {explanation.finding.message}." if explanation else ""
        types = [op.type for op in wrong.converted_segment.ops if op.family not in INERT]
        together = f", where {' and '.join(types)} could only be tested together" if len(types) > 1 else ""
        finding = Finding(
            kind=FindingKind.KERNEL,
            message=f"The target's kernel does not compute what the file's graph says.{shown}".removesuffix("."),
            evidence=f"In float32 the file agrees with the source. Given the same inputs, {wrong.name} reaches "
            f"{show_db(wrong.local.snr_db)} on this target{together}",
            fix=_IN_FP32 if kernels.tester.target_arithmetic is NumberType.FP16 else OTHER_KERNELS,
        )
        op = _counterpart(layer := _layer_of(checked, wrong.name), wrong)
        found = self._report(checked, layer, FaultPlace.KERNEL, wrong, finding, kernels.costs, op)
        return replace(found, in_file=False, lost=lost)

    def of_overflow(self, checked: GraphCheck, kernels: KernelCheck, overflow: Overflow) -> LayerInspection:
        test, layer = overflow.test, _layer_of(checked, overflow.test.name)
        finding, op = overflow.finding(layer), _counterpart(layer, test)
        found = self._report(checked, layer, FaultPlace.KERNEL, test, finding, kernels.costs, op, overflow.how)
        return replace(found, in_file=False)

    def of_optimiser(self, checked: GraphCheck, kernels: KernelCheck, wrong: OperatorTest) -> LayerInspection:
        """Report a fault of the runtime's optimiser. No operator is wrong, so there is no first divergence."""
        finding = Finding(
            kind=FindingKind.OPTIMISER,
            message="The runtime's optimiser changes what the file computes",
            evidence=f"Given the same inputs, {wrong.name} reaches {show_db(wrong.local.snr_db)} as the runtime "
            "usually runs it, and is right with the optimiser off",
            fix="Keep that operator in float or turn the optimiser off, and report it to the makers of the runtime",
        )
        found = self._report(
            checked, _layer_of(checked, wrong.name), FaultPlace.OPTIMISER, wrong, finding, kernels.costs
        )
        return replace(found, layers=self.listing(checked, kernels.costs).layers, divergence=None, in_file=False)

    def of_range(
        self, checked: GraphCheck, kernels: KernelCheck, tensor: str, finding: Finding | None
    ) -> LayerInspection:
        """Report a range that cannot hold `tensor`, which is a name in the conversion."""
        layer, cost = _layer_of(checked, tensor), kernels.costs.get(tensor)
        last = layer.source_segment.ops[-1] if layer else None
        measured = cost and replace(cost, local=cost.local_with_clipping)
        return self._report(checked, layer, FaultPlace.RANGE, measured, finding, kernels.costs, last)

    def of_first_not_finite(self, checked: GraphCheck, kernels: KernelCheck, first: OperatorTest) -> LayerInspection:
        """Report a NaN for which no single operator is at fault, as when an earlier epsilon was rounded to zero."""
        if not (layer := _layer_of(checked, first.name)):
            return LayerInspection()
        divergence = replace(divergence_at(checked.alignment, layer), confirmed=False)
        is_half = NumberType.FP16 in (
            first.arithmetic,
            checked.alignment.converted.graph.stored_as(first.source_segment.ops),
        )
        finding = Finding(
            kind=FindingKind.NAN,
            message=f"The first NaN or infinity comes from {divergence.node}",
            evidence="With the rounding taken out there is none, so the cause is in what is rounded before it",
            fix="Keep it and the operators before it in fp32: a small epsilon is zero in fp16" * is_half,
        )
        return replace(self.listing(checked, kernels.costs, layer), divergence=divergence, findings=(finding,))

    def of_fusion(
        self, checked: GraphCheck, kernels: KernelCheck, wrong: OperatorTest | None, normal_db: float
    ) -> LayerInspection:
        finding = Finding(
            kind=FindingKind.VANISHES,
            message="The fault is in the runtime's optimiser or delegate: it vanishes when inner tensors are read",
            evidence=f"With its inner tensors exposed the outputs agree, where they had {show_db(normal_db)}",
            fix=OTHER_KERNELS,
        )
        layer = _layer_of(checked, wrong.name) if wrong else None
        found = self._report(checked, layer, FaultPlace.FUSION, None, finding, kernels.costs)
        return replace(found, divergence=found.divergence and replace(found.divergence, confirmed=False), in_file=False)

    def _report(
        self,
        checked: GraphCheck,
        layer: OperatorTest | None,
        place: FaultPlace,
        measured: OperatorTest | None,
        finding: Finding | None,
        costs: Costs | None = None,
        op: Op | None = None,
        how: str = "",
    ) -> LayerInspection:
        """Report a fault in `layer`, a test of the float copy. `measured` is the test that shows how large it is."""
        divergence = divergence_at(checked.alignment, layer, op) if layer else None
        fault = OperatorFault(
            place=place,
            culprit=culprit_name(divergence, layer) if layer and divergence else "An operator",
            error=measured.local if measured else None,
            excess=measured.excess if measured else None,
            how=how,
        )
        return replace(
            self.listing(checked, costs, layer),
            evidence=OperatorEvidence(standing=Standing.FAULTY, fault=fault),
            divergence=divergence,
            findings=(finding,) if finding else (),
            in_file=True,
        )


async def _find_cause(
    tester: OperatorTester, test: OperatorTest, channels_last: bool
) -> tuple[Explanation | None, RunnerLostError | None]:
    """Search for the cause of a failed test. Also returns the lost runner that cut the search short, if any."""
    if len(test.source_segment.ops) > _MAX_EXPLAINED_OPS:
        return None, None
    try:
        return await explain(await FaultyOperator.open(tester, test, channels_last)), None
    except RunnerLostError as loss:
        return None, loss.bare()


def _layer_of(checked: GraphCheck, tensor: str) -> OperatorTest | None:
    """The layer that ends at this tensor of the conversion, or else the shortest one that computes it."""
    found = (test for test in checked.tests.values() if any(tensor in op.outputs for op in test.converted_segment.ops))
    return min(found, key=lambda test: (test.match.converted != tensor, len(test.converted_segment.ops)), default=None)


def _counterpart(layer: OperatorTest | None, kernel: OperatorTest) -> Op | None:
    """The source's operator for the kernel that ends this layer. The layer may also have operators that were fused."""
    if not layer or layer.match.converted != kernel.name or not kernel.converted_segment.ops:
        return None
    family = main_op(kernel.converted_segment.ops).family
    return next((op for op in reversed(layer.source_segment.ops) if op.family is family), None)


def differing_constant(constant: DifferingConstant) -> Finding:
    rows = f", in row{'s' * (len(constant.rows) > 1)} {', '.join(map(str, constant.rows))}" if constant.rows else ""
    return Finding(
        kind=FindingKind.WEIGHTS,
        message=f"The constant {constant.name} differs from the source's {constant.source_name}{rows}",
        evidence=f"{constant.count:,} of its {constant.size:,} elements are off by more than rounding, by up to "
        f"{constant.largest:.3g}",
        fix="Convert from the same checkpoint",
    )
