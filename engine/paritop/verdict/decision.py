"""The verdict on a pair, from the evidence. Nothing else decides one.

A conversion passes if every operator is faithful and its rounding costs little. docs/verdicts.md explains both.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import replace

from paritop.config.schema import TaskTolerance
from paritop.metrics.decibels import show_db
from paritop.probes.probe import Probe
from paritop.results import FailingInput, OutputResult, Reason, Result, Verdict
from paritop.verdict.default_rule import COST_LIMIT_DB, LIMITS_DB, RUINOUS_DB
from paritop.verdict.evidence import JudgedOutput, OperatorEvidence, OutputEvidence, ProbeDifference, ProbeSign
from paritop.verdict.outcome import NO_SIGNAL, RuleOutcome
from paritop.verdict.task_rule import judge_task

_SATURATES = "ONNX Runtime's usual int8 kernels saturate on this processor, which lacks VNNI"
_SATURATES_STEP = "On such processors set session.x64quantprecision to 1, or quantize with reduce_range"
_UNCHECKED = "But rounding can hide a fault, and its layers went unchecked"
_STEP_SLACK_DB = 30.0
_HEADLINES = {
    ProbeSign.SHAPE: "shape",
    ProbeSign.NOT_FINITE: "NaN",
    ProbeSign.REFUSED: "refuses",
    ProbeSign.IGNORED: "ignores",
}


def is_settled(outputs: OutputEvidence) -> bool:
    """Whether the outputs are conclusive, so that no test of the operators could change the verdict."""
    differences = outputs.probes.differences
    return samples_are_settled(outputs) and (not differences or differences[0].is_certain)


def samples_are_settled(outputs: OutputEvidence) -> bool:
    """The same, leaving the probes aside."""
    if not outputs.outputs or outputs.missing_signature is not None or not outputs.responds:
        return True
    if outputs.reordering or outputs.swapped:
        return True
    if _breaks_tolerance(outputs):
        return not outputs.on_exact_kernels
    return all(each.exact or (each.declared and not outputs.precision.quantized) for each in outputs.outputs)


def _breaks_tolerance(outputs: OutputEvidence) -> bool:
    """Whether an output fails in a way that faithful operators would not excuse."""
    return any(each.broken or (each.declared and each.alone.verdict is Verdict.FAIL) for each in outputs.outputs)


def decide(outputs: OutputEvidence, operators: OperatorEvidence | None = None) -> Result:
    """`operators` is None where they were not tested."""
    operators = operators or OperatorEvidence()
    # A fault that only a probe shows leaves the samples' figures to speak for themselves.
    result = decide_on_samples(outputs, OperatorEvidence(covered=True) if operators.probe else operators)
    probes = outputs.probes
    result = replace(result, probes=len(probes.compared), notes=(*result.notes, *probes.notes))
    if result.verdict is Verdict.FAIL and not operators.probe:
        shown_by = operators.sample or outputs.worst_sample
        return replace(result, failing_input=shown_by if outputs.missing_signature is None else None)
    unexplained = [each for each in probes.differences if each.is_certain or each.probe not in operators.cleared_probes]
    gross = (each for each in unexplained if each.is_gross and each.probe not in operators.partly_cleared_probes)
    if fault := operators.probe or next(gross, None):
        return _failed_on_probe(result, fault, operators.fault)
    doubts = [f"its operators on {each.probe.description}, where {each.problem}" for each in unexplained[:1]]
    still = [each.label for each in outputs.outputs if each.as_cost.reason is Reason.NO_SIGNAL and result.passed]
    never_moved = [f"{label} beyond one value, since no input moved it" for label in still]
    return replace(result, untested=(*result.untested, *probes.untested, *doubts, *never_moved))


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
    candidates = (operators.probe if operators else None, *outputs.probes.differences)
    return next(
        each.probe for each in candidates if each and each.probe.description == result.failing_input.description
    )


def decide_on_samples(outputs: OutputEvidence, operators: OperatorEvidence | None = None) -> Result:
    """The verdict as it would be without the probes."""
    result = _on_this_data(outputs, operators or OperatorEvidence())
    if not result.passed and outputs.on_exact_kernels:
        by_outputs = _on_this_data(outputs, OperatorEvidence())
        result = _beside_exact_kernels(result, by_outputs, decide_on_samples(outputs.on_exact_kernels, operators))
    elif result.passed and outputs.may_saturate:
        result = replace(
            result, notes=(*result.notes, f"{_SATURATES}, so other processors may differ. {_SATURATES_STEP}.")
        )
    return result


def so_far(outputs: OutputEvidence) -> Result:
    """The figures of a check that is not over. They neither pass it nor condemn it."""
    return replace(decide_on_samples(outputs), verdict=Verdict.INCONCLUSIVE)


def _on_this_data(outputs: OutputEvidence, operators: OperatorEvidence) -> Result:
    """What only a wrong conversion explains stands whatever the data is. What rounding costs depends on it."""
    result = _on_these_kernels(outputs, operators)
    is_wrong = operators.fault or outputs.swapped or outputs.reordering or any(each.broken for each in outputs.outputs)
    if not outputs.outputs or is_wrong or outputs.missing_signature is not None:
        return _after(outputs.data_doubt, result)
    by_task = _by_task(result, outputs, operators)
    if outputs.data_doubt and outputs.precision.coarseness and not (by_task is None and result.passed):
        doubted = _after(outputs.data_doubt, result if by_task is None else by_task)
        return replace(doubted, verdict=Verdict.INCONCLUSIVE, headline="bad data", reason=Reason.DOUBTFUL_DATA)
    return _after(outputs.data_doubt or outputs.range_doubt, result if by_task is None else by_task)


def _after(doubt: str, result: Result) -> Result:
    return replace(result, message=f"{doubt}. Then: {result.message}") if doubt else result


def _by_task(by_outputs: Result, outputs: OutputEvidence, operators: OperatorEvidence) -> Result | None:
    """None where the task has no say."""
    task, own = outputs.task, outputs.task_tolerance
    if task and task.lowest_step_db < LIMITS_DB[outputs.precision] - _STEP_SLACK_DB and by_outputs.passed:
        message = f"on its own cache, its logits fall to {show_db(task.lowest_step_db)} at a later step"
        if not outputs.precision.coarseness and not any(each.declared for each in outputs.outputs):
            return replace(by_outputs, verdict=Verdict.FAIL, message=message, headline=show_db(task.lowest_step_db))
    if task is None or task.result.agreement is None or not (task.on_real_data or own is None):
        message = 'rule = "task" needs data and a known task. Give it --data, or name the `task` in paritop.toml'
        lacking = own is not None and not all(each.exact for each in outputs.outputs)
        return (
            replace(by_outputs, verdict=Verdict.INCONCLUSIVE, message=message, headline="no task") if lacking else None
        )
    answering = [each for each in outputs.outputs if each.alone.source in task.result.outputs]
    if not (own or (task.is_certain and outputs.precision.coarseness)) or any(each.declared for each in answering):
        return None
    outcome = judge_task(task.result, own or TaskTolerance())
    if not task.on_real_data:
        message = f"on prompts of random tokens, {outcome.message}. Give it real prompts with --data"
        unsure = replace(by_outputs, verdict=Verdict.INCONCLUSIVE, message=message, headline=outcome.headline)
        return None if outcome.passed or by_outputs.verdict is Verdict.FAIL else replace(unsure, reason=Reason.COSTLY)
    if outcome.passed and task.too_little and not outputs.data_doubt:
        unproved = replace(by_outputs, verdict=Verdict.INCONCLUSIVE, message=task.too_little, headline="few data")
        return unproved if own else None
    judged = [
        _with_task(result, each, outcome, outputs, operators) if each in answering else result
        for each, result in zip(outputs.outputs, by_outputs.outputs, strict=True)
    ]
    speaking = [each for each in judged if each.verdict is not Verdict.PASS] or [
        judged[outputs.outputs.index(answering[0])]
    ]
    result = replace(_speak_for(outputs, speaking), outputs=tuple(judged))
    if operators.broke and result.passed:
        return replace(
            result, verdict=Verdict.INCONCLUSIVE, message=f"{result.message}. {_UNCHECKED}: {operators.broke}"
        )
    is_proved = (operators.covered and not operators.only_on_host) or all(each.exact for each in outputs.outputs)
    return replace(result, outputs_only=result.passed and not is_proved)


def _with_task(
    result: OutputResult,
    output: JudgedOutput,
    outcome: RuleOutcome,
    outputs: OutputEvidence,
    operators: OperatorEvidence,
) -> OutputResult:
    if result.metrics is None or (result.reason is Reason.NO_SIGNAL and outcome.passed):
        return result
    judged = replace(
        result, headline=outcome.headline, message=outcome.message, tolerance=outcome.tolerance, reason=None
    )
    if not outcome.passed:
        cause = ". No operator is wrong: this is what its rounding costs. `paritop advise` says what to keep in float"
        message, reason = outcome.message + cause * operators.covered, Reason.COSTLY if operators.covered else None
        return replace(judged, verdict=Verdict.FAIL, message=message, reason=reason)
    # The worst of thousands of samples says little. Where operators cannot be seen, the typical one must do.
    typical, needed = statistics.median(output.alone.snr_by_sample), LIMITS_DB[outputs.precision]
    if not operators.covered and typical < needed:
        message = f"{outcome.message}. But it reaches only {show_db(typical)}, and its operators could not be tested"
        return replace(judged, verdict=Verdict.INCONCLUSIVE, message=message)
    return replace(judged, verdict=Verdict.PASS)


def _on_these_kernels(outputs: OutputEvidence, operators: OperatorEvidence) -> Result:
    if not outputs.outputs:
        return _reordered(outputs.base, "the inputs have their axes in another order", outputs.reordering)
    alone = _speak_for(outputs, [each.alone for each in outputs.outputs])
    if outputs.swapped:
        return replace(alone, verdict=Verdict.FAIL, message=outputs.swapped, headline="swapped", reason=None)
    if samples_are_settled(outputs):
        return _reordered(alone, alone.message, outputs.reordering)
    if operators.fault and alone.verdict is Verdict.FAIL:
        return replace(alone, message=f"{alone.message}. {operators.fault}")
    if operators.fault:
        message = f"{operators.fault}. The outputs hide it ({alone.headline})"
        return replace(alone, verdict=Verdict.FAIL, message=message, headline="bad layer", reason=None)
    if operators.covered:
        result = _speak_for(outputs, [_by_cost(each, outputs, operators) for each in outputs.outputs])
        return replace(result, outputs_only=result.passed and operators.only_on_host)
    if (
        operators.in_part
        and alone.verdict is Verdict.FAIL
        and not outputs.real_inputs
        and not _breaks_tolerance(outputs)
    ):
        message = (
            f"{alone.message}. Only some of its operators could be tested. None of those is wrong, and rounding can "
            "cost that much on generated inputs. Give it real inputs with --data"
        )
        return replace(alone, verdict=Verdict.INCONCLUSIVE, message=message)
    if operators.broke and alone.passed:
        message = f"its outputs agree, but rounding can hide a fault, and its layers went unchecked: {operators.broke}"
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
    message = f"{result.message}. No operator is wrong: this is what its rounding costs"
    if not outputs.real_inputs:
        message += " on generated inputs. Give it real inputs with --data"
        return replace(result, verdict=Verdict.INCONCLUSIVE, message=message, reason=Reason.COSTLY)
    if statistics.median(result.snr_by_sample) >= RUINOUS_DB:
        message += ". If the task can bear that, set a tolerance in paritop.toml"
        return replace(result, verdict=Verdict.INCONCLUSIVE, message=message, reason=Reason.COSTLY)
    message += ". `paritop advise` says what to keep in float"
    return replace(result, message=message, reason=Reason.COSTLY)


def _speak_for(outputs: OutputEvidence, results: Sequence[OutputResult]) -> Result:
    """The worst output speaks for the pair."""

    def badness(output: OutputResult) -> tuple[int, float]:
        snr = output.metrics.snr_db if output.metrics else None
        rank = [Verdict.FAIL, Verdict.INCONCLUSIVE, Verdict.PASS].index(output.verdict)
        return rank, -math.inf if snr is None else snr

    worst = min(results, key=badness)
    verdict, message, headline, reason = worst.verdict, worst.message, worst.headline, worst.reason
    if outputs.missing_signature is not None:
        message = f"the signature {outputs.missing_signature} is missing"
        verdict, headline, reason = Verdict.FAIL, "missing", None
    elif verdict is Verdict.PASS and not outputs.responds:
        verdict, message = Verdict.INCONCLUSIVE, "no output depends on an input's values"
        headline, reason = NO_SIGNAL, Reason.NO_SIGNAL
    return replace(
        outputs.base, verdict=verdict, message=message, headline=headline, reason=reason, outputs=tuple(results)
    )


def _reordered(result: Result, cause: str, line: str) -> Result:
    if not line:
        return result
    message = f"{cause}. The same values are there in another order; if that is meant, add to its [[pair]]: {line}"
    return replace(result, verdict=Verdict.FAIL, message=message, headline="permuted", reason=None)


def _beside_exact_kernels(usual: Result, by_outputs: Result, exact: Result) -> Result:
    """The exact kernels settle a doubt. A failure stands, since that is what this computer makes of the model."""
    if not exact.passed:
        return usual
    if by_outputs.verdict is Verdict.FAIL:
        message = f"{by_outputs.message}. {_SATURATES}: exact ones give {exact.headline}. {_SATURATES_STEP}"
        return replace(by_outputs, message=message)
    outputs = [
        replace(each, verdict=Verdict.PASS, message=own.message, reason=None)
        for each, own in zip(usual.outputs, exact.outputs, strict=True)
    ]
    message = f"{usual.headline} here, and {exact.headline} on exact kernels: {_SATURATES}. {_SATURATES_STEP}"
    return replace(
        usual,
        verdict=Verdict.PASS,
        reason=None,
        outputs_only=exact.outputs_only,
        outputs=tuple(outputs),
        message=message,
    )
