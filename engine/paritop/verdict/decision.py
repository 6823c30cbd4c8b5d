"""The verdict on a pair, from the evidence. Nothing outside this package decides one.

A conversion passes if its constants, its graph and its kernels are right, and its rounding costs little.
docs/verdicts.md explains all four.
"""

import math
import statistics
from dataclasses import replace

from paritop.inputs.probe import Probe, ProbeKind
from paritop.metrics.shown import show_db
from paritop.results import (
    GIVE_DATA,
    ONLY_ROUNDING,
    FailingInput,
    Finding,
    FindingKind,
    OutputResult,
    Reason,
    Result,
    Verdict,
)
from paritop.verdict.by_task import judge_by_task
from paritop.verdict.evidence import (
    FAITHFUL,
    FaultPlace,
    JudgedOutput,
    Miscalibration,
    OperatorEvidence,
    OutputEvidence,
    ProbeDifference,
    ProbeSign,
    Standing,
    TokenizerEvidence,
    Untested,
)
from paritop.verdict.fault_wording import describe_fault
from paritop.verdict.limits import COST_LIMIT_DB, RUINOUS_DB
from paritop.verdict.repeat_rule import failed_on_repeat
from paritop.verdict.usual_kernels import with_targets_rounding, with_usual_kernels
from paritop.verdict.worst_output import result_of_worst

_HEADLINES = {
    ProbeSign.SHAPE: "shape",
    ProbeSign.NOT_FINITE: "NaN",
    ProbeSign.REFUSED: "refuses",
    ProbeSign.IGNORED: "ignores",
}
_NOISY = (
    "the source draws noise of its own, so no two runs agree. "
    "Export both models with the noise as an input, or with it turned off"
)


def is_settled(outputs: OutputEvidence) -> bool:
    """Whether the outputs are conclusive, so that no test of the operators could change the verdict."""
    differences = outputs.probes.differences
    return samples_are_settled(outputs) and (not differences or differences[0].is_certain)


def samples_are_settled(outputs: OutputEvidence) -> bool:
    """As `is_settled`, but ignoring the probes."""
    if not outputs.outputs or outputs.missing_signature is not None or not outputs.responds:
        return True
    if outputs.reordering or outputs.swapped or outputs.unrepeatable:
        return True
    if _breaks_tolerance(outputs):
        return True
    if outputs.needs_operator_tests:
        return False
    return all(each.exact or (each.declared and not outputs.precision.quantized) for each in outputs.outputs)


def _breaks_tolerance(outputs: OutputEvidence) -> bool:
    """Whether an output fails in a way that faithful operators would not excuse."""
    return any(each.broken or (each.declared and each.by_outputs.verdict is Verdict.FAIL) for each in outputs.outputs)


def after_stopping_short(outputs: OutputEvidence, why: str) -> OperatorEvidence:
    """The evidence of operator tests that could have been made, and that a runtime's error has ended.

    They might have found a fault, or shown that a loss is only rounding, so the pair can neither pass nor fail. The
    exception is a float32 pair whose outputs differ, since it has no rounding that could excuse them.
    """
    if not outputs.precision.coarseness and decide(outputs).verdict is Verdict.FAIL:
        return OperatorEvidence()
    return OperatorEvidence(standing=Standing.UNEXPLAINED, detail=f"paritop could not finish testing its layers: {why}")


def decide(outputs: OutputEvidence, operators: OperatorEvidence | None = None) -> Result:
    """The verdict on a pair. `operators` is None or empty if the operators were not tested."""
    operators = operators or OperatorEvidence()
    if operators.standing is Standing.ABORTED and not is_settled(outputs):
        message = f"its outputs are not conclusive, and its layers went unchecked: {operators.detail}"
        result = replace(outputs.base, verdict=Verdict.ERROR, message=message)
    else:
        exact = with_targets_rounding(_on_exact_kernels(outputs, operators), outputs)
        result = with_usual_kernels(exact, outputs, operators, decide_on_samples)
    return result if result.verdict is Verdict.SKIPPED else _with_tokenizer(result, outputs.tokenizer)


def _with_tokenizer(result: Result, found: TokenizerEvidence) -> Result:
    """Add the comparison of the tokenizers to the result.

    A tokenizer that differs fails the pair. Both models were fed the source's tokens, so their outputs can neither show
    that fault nor excuse it.
    """
    result = replace(result, notes=(*result.notes, *found.notes))
    if not (fault := found.fault):
        return result
    result = replace(
        result,
        findings=(*result.findings, fault),
        generated_inputs=result.generated_inputs and not found.quotes_data,
    )
    said = ". ".join(filter(None, (fault.message, "" if found.quotes_data else fault.evidence, fault.fix)))
    if result.verdict is Verdict.FAIL and result.reason is not Reason.COSTLY:
        return replace(result, message=f"{result.message}. {said}")
    return replace(
        result,
        verdict=Verdict.FAIL,
        message=said,
        notes=(*result.notes, *[f"On the source's tokens: {result.message}"] * (not result.passed)),
        headline="tokenizer",
        reason=Reason.TOKENIZER,
        outputs_only=False,
        failing_input=None,
    )


def _on_exact_kernels(outputs: OutputEvidence, operators: OperatorEvidence) -> Result:
    # If only a probe shows the fault, the samples are judged as if every operator were faithful.
    result = decide_on_samples(outputs, FAITHFUL if operators.probe else operators)
    probes = outputs.probes
    result = replace(result, probes=len(probes.compared), notes=(*result.notes, *probes.notes))
    if result.verdict is Verdict.FAIL and not operators.probe:
        shown_by = operators.sample or outputs.worst_sample
        is_unread = result.reason in (Reason.CALIBRATION, Reason.UNREPEATABLE) or (
            operators.fault and operators.fault.place is FaultPlace.CONSTANT
        )
        return replace(result, failing_input=None if is_unread or outputs.missing_signature is not None else shown_by)
    if fault := _probe_at_fault(outputs, operators):
        return _failed_on_probe(result, fault, describe_fault(operators.fault, result) if operators.fault else "")
    gaps = [*outputs.gaps, *outputs.tokenizer.gaps, *probes.gaps, *_unexplained_gap(outputs, operators)]
    unmoved = [each.label for each in outputs.outputs if each.as_cost.reason is Reason.NO_SIGNAL and result.passed]
    gaps += (Untested(f"{label} beyond one value, since it was the same for every input") for label in unmoved)
    if result.passed and operators.doubt:  # The samples were conclusive, and a probe was not.
        return _unproven(result, f"its outputs agree, but {operators.doubt}", result.headline, Reason.UNTESTED)
    result = replace(result, untested=tuple(each.what for each in gaps))
    if result.passed and (gap := next((each for each in gaps if each.next_step), None)):
        message = f"its outputs agree, but paritop could not test {gap.what}. {gap.next_step}"
        return _unproven(result, message, "untested", Reason.UNTESTED)
    return result


def _unproven(result: Result, message: str, headline: str, reason: Reason) -> Result:
    return replace(
        result, verdict=Verdict.INCONCLUSIVE, message=message, headline=headline, reason=reason, outputs_only=False
    )


def _unexplained_gap(outputs: OutputEvidence, operators: OperatorEvidence) -> list[Untested]:
    """Report as untested a probe whose outputs differ and whose operators were not shown to be faithful.

    A generated sample is listed as a difference whenever it is not exact, so it counts only if it `needs_explaining`.
    """
    left = (
        each
        for each in _unexplained(outputs, operators)
        if each.needs_explaining or each.probe.kind is not ProbeKind.SAMPLE
    )
    if not (found := max(left, key=lambda each: each.needs_explaining, default=None)):
        return []
    step = "If that will do, set a tolerance in paritop.toml" * found.needs_explaining
    return [Untested(f"its operators on {found.probe.description}, where {found.problem}", step)]


def _unexplained(outputs: OutputEvidence, operators: OperatorEvidence) -> list[ProbeDifference]:
    differences = outputs.probes.differences
    return [each for each in differences if each.is_certain or each.probe not in operators.cleared_probes]


def _probe_at_fault(outputs: OutputEvidence, operators: OperatorEvidence) -> ProbeDifference | None:
    may_be_rounding = operators.standing in (Standing.UNEXPLAINED, Standing.NOISY)
    gross = (each for each in _unexplained(outputs, operators) if each.is_gross)
    return operators.probe or next((each for each in gross if each.is_certain or not may_be_rounding), None)


def _failed_on_probe(result: Result, fault: ProbeDifference, operator: str) -> Result:
    message = ". ".join(filter(None, (f"On {fault.probe.description}, {fault.problem}", operator)))
    headline = _HEADLINES.get(fault.sign) or show_db(fault.agreement_db)
    reason = Reason.NOT_FINITE if fault.sign is ProbeSign.NOT_FINITE else None
    outputs = [
        replace(each, verdict=Verdict.FAIL, message=message, headline=headline, reason=reason)
        if each.source == fault.output
        else each
        for each in result.outputs
    ]
    return replace(
        result,
        verdict=Verdict.FAIL,
        message=message,
        headline=headline,
        reason=reason,
        detail=fault.detail,
        outputs=tuple(outputs),
        outputs_only=False,
        failing_input=FailingInput(description=fault.probe.description, sample=result.samples),
    )


def failing_probe(outputs: OutputEvidence, operators: OperatorEvidence | None) -> Probe | None:
    """The probe that `Result.failing_input` describes, unless that is an ordinary sample."""
    result = decide(outputs, operators)
    if not result.failing_input or result.failing_input.sample < result.samples:
        return None
    fault = _probe_at_fault(outputs, operators or OperatorEvidence())
    return fault.probe if fault else None


def decide_on_samples(outputs: OutputEvidence, operators: OperatorEvidence | None = None) -> Result:
    """The verdict as it would be without the probes, and without the runtime's shortcuts."""
    return _on_this_data(outputs, operators or OperatorEvidence())


def so_far(outputs: OutputEvidence) -> Result:
    """A provisional result for a check that is still running: its figures, with the verdict inconclusive."""
    return replace(decide_on_samples(outputs), verdict=Verdict.INCONCLUSIVE)


def _on_this_data(outputs: OutputEvidence, operators: OperatorEvidence) -> Result:
    """The verdict on the samples, allowing for doubts about the data and the calibration.

    A fault stands whatever the data is, but the cost of rounding depends on the data.
    """
    result = _by_operators(outputs, operators)
    if outputs.unrepeatable:
        return failed_on_repeat(result, outputs.unrepeatable)
    is_wrong = operators.fault or outputs.swapped or outputs.reordering or any(each.broken for each in outputs.outputs)
    if not outputs.outputs or is_wrong or outputs.missing_signature is not None or operators.standing is Standing.NOISY:
        return _with_warning(outputs.data_doubt, result)
    by_task = judge_by_task(result, outputs, operators)
    judged, found = result if by_task is None else by_task, outputs.miscalibration
    if found and not (found.only_if_costly and judged.passed):
        return _by_calibration(judged, found)
    if outputs.data_doubt and outputs.precision.coarseness and not (by_task is None and result.passed):
        doubted = _with_warning(outputs.data_doubt, judged)
        headline = "wrong guess?" if outputs.doubts_a_guess else "bad data"
        return replace(doubted, verdict=Verdict.INCONCLUSIVE, headline=headline, reason=Reason.DOUBTFUL_DATA)
    if outputs.blind_guess and outputs.precision.coarseness and by_task is not None and judged.verdict is Verdict.FAIL:
        doubted = replace(_with_warning(outputs.blind_guess, judged), verdict=Verdict.INCONCLUSIVE)
        return replace(doubted, headline="wrong guess?", reason=Reason.DOUBTFUL_DATA)
    return _with_warning(outputs.data_doubt or outputs.range_doubt, judged)


def _by_calibration(result: Result, found: Miscalibration) -> Result:
    """The result when an input's calibrated range does not fit the source.

    It fails only if the calibration is surely wrong. Otherwise it is inconclusive, since errors on the wrong inputs
    prove nothing.
    """
    if not found.is_fault or (found.only_if_costly and result.verdict is not Verdict.FAIL):
        return _unproven(result, f"{found.message}. {found.next_step}", "calibration?", Reason.CALIBRATION)
    finding = Finding(
        kind=FindingKind.CALIBRATION,
        message=found.message,
        evidence=f"With this calibration: {result.headline}",
        fix=found.next_step,
    )
    failed = replace(result, verdict=Verdict.FAIL, reason=Reason.CALIBRATION, outputs_only=False, findings=(finding,))
    return replace(failed, message=f"{found.message}. {found.next_step}", headline="calibration")


def _with_warning(doubt: str, result: Result) -> Result:
    return replace(result, message=f"{doubt}. On these inputs: {result.message}") if doubt else result


def _by_operators(outputs: OutputEvidence, operators: OperatorEvidence) -> Result:
    if not outputs.outputs:
        return _reordered(outputs.base, "the inputs have their axes in another order", outputs.reordering)
    alone = result_of_worst(outputs, [each.by_outputs for each in outputs.outputs])
    if outputs.swapped:
        return replace(alone, verdict=Verdict.FAIL, message=outputs.swapped, headline="swapped", reason=None)
    if samples_are_settled(outputs):
        return _reordered(alone, alone.message, outputs.reordering)
    if operators.fault:
        fault = describe_fault(operators.fault, alone)
        if alone.verdict is Verdict.FAIL:
            return replace(alone, message=f"{alone.message}. {fault}")
        message = f"{fault}. The outputs hide it ({alone.headline})" if alone.passed else fault
        return replace(alone, verdict=Verdict.FAIL, message=message, headline="bad layer", reason=None)
    if operators.file_is_faithful:
        result = result_of_worst(outputs, [_by_cost(each, outputs, operators) for each in outputs.outputs])
        return replace(result, outputs_only=result.passed and operators.standing is Standing.FAITHFUL_ON_HOST)
    if operators.standing is Standing.NOISY:
        return replace(alone, verdict=Verdict.INCONCLUSIVE, message=_NOISY, headline="noisy", reason=None)
    if operators.doubt:
        start = {Verdict.PASS: "its outputs agree, but ", Verdict.FAIL: f"{alone.message}, and "}.get(alone.verdict, "")
        message = start + operators.doubt
        return replace(alone, verdict=Verdict.INCONCLUSIVE, message=message)
    return replace(alone, outputs_only=alone.passed and not outputs.recorded)


def _by_cost(output: JudgedOutput, outputs: OutputEvidence, operators: OperatorEvidence) -> OutputResult:
    """The verdict on an output that faithful operators have computed."""
    result = output.as_cost
    if output.declared or result.verdict is Verdict.PASS:
        return result
    before = operators.before_head.get(result.source)
    if before and before.snr_db >= COST_LIMIT_DB:
        headline = show_db(before.snr_db)
        reaches = "is exact" if before.snr_db == math.inf else f"reaches {headline}"
        message = (
            f"{output.label}: every operator is faithful, and it {reaches} before the last {before.operator}, "
            f"which magnifies or hides rounding ({result.headline} after it)"
        )
        return replace(result, verdict=Verdict.PASS, message=message, headline=headline, reason=None)
    if result.verdict is not Verdict.FAIL or not result.snr_by_sample:
        return result
    message = f"{result.message}. {ONLY_ROUNDING}"
    if not outputs.real_inputs:
        message += f". {GIVE_DATA}"
        return replace(result, verdict=Verdict.INCONCLUSIVE, message=message, reason=Reason.COSTLY)
    if statistics.median(result.snr_by_sample) >= RUINOUS_DB:
        message += ". If the task can bear that, set a tolerance in paritop.toml"
        return replace(result, verdict=Verdict.INCONCLUSIVE, message=message, reason=Reason.COSTLY)
    message += ". `paritop advise` says what to keep in float"
    return replace(result, message=message, reason=Reason.COSTLY)


def _reordered(result: Result, cause: str, line: str) -> Result:
    if not line:
        return result
    message = f"{cause}. The same values are there in another order; if that is meant, add to its [[pair]]: {line}"
    return replace(result, verdict=Verdict.FAIL, message=message, headline="permuted", reason=None)
