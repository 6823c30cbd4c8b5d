"""Does a target compute what a decoder's graphs say?"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from paritop.checks.spec import CheckSpec
from paritop.core.graph import NumberType
from paritop.core.model import Precision
from paritop.core.signature import Signature
from paritop.core.tensors import Array, Tensors
from paritop.decoders.script import Script
from paritop.decoders.stepper import PartRun
from paritop.inputs.masks import AttentionMask
from paritop.layers.faults import OTHER_KERNELS
from paritop.layers.float_copies import Side
from paritop.layers.inspection import LayerInspection
from paritop.layers.kernel_check import KernelCheck, TargetRun
from paritop.layers.models.graph_index import main_op
from paritop.layers.operator_test import OperatorTest
from paritop.layers.stepped.watched import Seen, WatchedDecoder
from paritop.metrics.shown import show_db
from paritop.metrics.tensor_error import agreement_db
from paritop.results import HOST, Divergence, Finding, FindingKind
from paritop.targets.inspected_model import InspectedModel
from paritop.verdict import limits
from paritop.verdict.evidence import FAITHFUL, FaultPlace, OperatorEvidence, OperatorFault, Standing


async def judge_kernels(
    spec: CheckSpec,
    sides: Mapping[int, Side],
    copies: Mapping[int, InspectedModel],
    decoded: WatchedDecoder,
    plain: WatchedDecoder,
    script: Script,
    real: Array,
) -> LayerInspection:
    """Test the target's kernels on one script.

    `copies` have the files' own constants in float32, and `decoded` steps them. `plain` steps the files themselves.
    """
    expected = await decoded(script)
    if (on_target := agreement_db(expected, real)) >= limits.EXACT_DB:
        return LayerInspection(evidence=FAITHFUL)
    runs: dict[tuple[int, bool], Tensors] = {}

    async def noting(part: PartRun, inputs: Tensors, watches: bool) -> tuple[Tensors, Sequence[Seen]]:
        # Operators can only be tested from the initial state.
        if part.starts or not sides[part.file].graph.whole.state:
            runs[part.file, part.starts] = inputs
        return await plain.run(part, inputs, watches)

    as_written = agreement_db(expected, await replace(plain, run=noting)(script))
    for (at, _), given in runs.items() if as_written < limits.EXACT_DB else ():
        side, inputs = sides[at], as_declared(given, sides[at].signature)
        copy, graph = copies[at].on(side.copy_inputs(inputs)), await side.graph_on(inputs)
        on_plain = await TargetRun.of(side.file.on(inputs), graph)
        kernels = await KernelCheck.run(copy, {}, copy, on_plain, AttentionMask(), NumberType.FP32, False)
        if wrong := await kernels.first_fault(graph.outputs):
            return _of_kernel(wrong)
    is_no_worse = on_target >= min(as_written - limits.WORSE_DB, limits.LIMITS_DB[Precision.FP32])
    if spec.target.name != HOST:
        return LayerInspection(
            evidence=OperatorEvidence(standing=Standing.FAITHFUL_ON_HOST if is_no_worse else Standing.UNSEEN)
        )
    if is_no_worse:
        return LayerInspection(evidence=FAITHFUL)
    detail = (
        f"its logits agree with its own graph to {show_db(on_target)}, and to {show_db(as_written)} with the runtime's "
        "optimiser off"
    )
    return LayerInspection(evidence=OperatorEvidence(standing=Standing.UNEXPLAINED, detail=detail))


def as_declared(inputs: Tensors, signature: Signature) -> Tensors:
    """Cast the inputs to their declared types, since an inspector returns float32 for float16."""
    return {spec.name: inputs[spec.name].astype(spec.dtype, copy=False) for spec in signature.inputs}


def _of_kernel(wrong: OperatorTest) -> LayerInspection:
    op = main_op(wrong.converted_segment.ops)
    overflows = wrong.arithmetic is NumberType.FP16 and wrong.local.max_abs == float("inf")
    fault = OperatorFault(
        place=FaultPlace.RANGE if overflows else FaultPlace.KERNEL,
        culprit=f"{op.name} ({op.type})",
        error=wrong.local,
        excess=wrong.excess,
    )
    finding = Finding(
        kind=FindingKind.KERNEL,
        message="The target's kernel does not compute what the file's graph says",
        evidence=f"In float32 the file agrees with the source. Given the same inputs, {wrong.name} reaches "
        f"{show_db(wrong.local.snr_db)}",
        fix=OTHER_KERNELS,
    )
    return LayerInspection(
        evidence=OperatorEvidence(standing=Standing.FAULTY, fault=fault),
        divergence=Divergence(source=wrong.name, converted=wrong.name, op=op.type, node=op.name, confirmed=True),
        findings=() if overflows else (finding,),
        in_file=overflows,
    )
