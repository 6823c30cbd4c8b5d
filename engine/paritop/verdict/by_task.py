"""Judging a pair by its task's metrics, where those take precedence over the errors of its outputs."""

import statistics
from dataclasses import replace

from paritop.config.schema import TaskTolerance
from paritop.metrics.shown import show_db
from paritop.results import ONLY_ROUNDING, OutputResult, Reason, Result, TaskKind, Verdict
from paritop.verdict.evidence import JudgedOutput, OperatorEvidence, OutputEvidence, Standing, TaskEvidence
from paritop.verdict.limits import DECODER_STEP_SLACK_DB, LIMITS_DB
from paritop.verdict.task_rule import TaskOutcome, describe_class, judge_task
from paritop.verdict.worst_output import is_worse, result_of_worst


def judge_by_task(by_outputs: Result, outputs: OutputEvidence, operators: OperatorEvidence) -> Result | None:
    """The result according to the task, or None if the task does not change the verdict of the outputs."""
    task, user_tolerance = outputs.task, outputs.task_tolerance
    if task and task.lowest_step_db < LIMITS_DB[outputs.precision] - DECODER_STEP_SLACK_DB and by_outputs.passed:
        message = f"decoding with its own KV cache, its logits fall to {show_db(task.lowest_step_db)} at a later step"
        if not outputs.precision.coarseness and not any(each.declared for each in outputs.outputs):
            return replace(by_outputs, verdict=Verdict.FAIL, message=message, headline=show_db(task.lowest_step_db))
    if task and _is_left_to_kl(task, user_tolerance):
        if not (operators.file_is_faithful and outputs.precision.coarseness and task.is_certain):
            return None
        costs = [
            each.as_cost if each.by_outputs.source in task.result.outputs else result
            for each, result in zip(outputs.outputs, by_outputs.outputs, strict=True)
        ]
        result = result_of_worst(outputs, costs)
        return replace(result, outputs_only=result.passed and operators.standing is not Standing.FAITHFUL)
    if task is None or task.result.agreement is None or not task.on_real_data:
        message = 'rule = "task" needs data and a known task. Give it --data, or name the `task` in paritop.toml'
        lacking = user_tolerance is not None and not all(each.exact for each in outputs.outputs)
        return (
            replace(by_outputs, verdict=Verdict.INCONCLUSIVE, message=message, headline="no task") if lacking else None
        )
    partly_read = task.tallies.partly_read
    task_outputs = [each for each in outputs.outputs if each.by_outputs.source in (*task.result.outputs, *partly_read)]
    if not (user_tolerance or outputs.precision.coarseness) or any(each.declared for each in task_outputs):
        return None
    outcome = judge_task(task.result, task.tallies, user_tolerance or TaskTolerance())
    passed = outcome.verdict is Verdict.PASS
    if not (user_tolerance or task.is_certain):
        return _by_guessed_task(by_outputs, outcome)
    if passed and task.too_few_samples and not outputs.data_doubt:
        unproved = replace(by_outputs, verdict=Verdict.INCONCLUSIVE, message=task.too_few_samples, headline="few data")
        return unproved if user_tolerance else None
    # An inconclusive task does not lift a failure of the outputs, unless the user set a task tolerance, or the file is
    # faithful and there are enough samples.
    may_excuse = user_tolerance or (operators.file_is_faithful and not task.too_few_samples)
    if outcome.verdict is Verdict.INCONCLUSIVE and by_outputs.verdict is Verdict.FAIL and not may_excuse:
        return replace(by_outputs, task=replace(outcome.task, samples_needed=None))
    judged = [
        _with_task(result, each, outcome, outputs, operators)
        if each in task_outputs and not (result.source in partly_read and is_worse(result.verdict, outcome.verdict))
        else result
        for each, result in zip(outputs.outputs, by_outputs.outputs, strict=True)
    ]
    deciding = [each for each in judged if each.verdict is not Verdict.PASS] or [
        judged[outputs.outputs.index(task_outputs[0])]
    ]
    result = replace(result_of_worst(outputs, deciding), outputs=tuple(judged), task=outcome.task)
    if operators.doubt and result.passed:
        return replace(result, verdict=Verdict.INCONCLUSIVE, message=f"{result.message}, but {operators.doubt}")
    is_proved = operators.standing is Standing.FAITHFUL or (outputs.is_exact and not outputs.needs_operator_tests)
    return replace(result, outputs_only=result.passed and not is_proved)


def _is_left_to_kl(task: TaskEvidence, user_tolerance: TaskTolerance | None) -> bool:
    """Whether this is a decoder whose outputs `DecoderRule` has already judged by their KL divergence."""
    if not task.tallies.divergences:
        return False
    if task.on_real_data:
        return user_tolerance is None and task.result.kind is TaskKind.GENERATION
    return user_tolerance is None or (user_tolerance.kl is not None and user_tolerance.agreement is None)


def _by_guessed_task(by_outputs: Result, outcome: TaskOutcome) -> Result | None:
    """The result for a task that was only guessed, which cannot fail a conversion.

    A class that fails still turns a pass into inconclusive, since good outputs can hide the loss of a small class.
    """
    harmed = [each for each in outcome.task.harmed_classes if each.verdict is Verdict.FAIL]
    if not harmed or not by_outputs.passed:
        return None
    kind = outcome.task.kind
    message = (
        f"its outputs agree, but its task looks like {kind}, and for {describe_class(harmed[0])}. "
        f'Add to paritop.toml: task = "{kind}", or task = "none" if it is not'
    )
    task, headline = replace(outcome.task, samples_needed=None), f"class {harmed[0].change}"
    return replace(by_outputs, verdict=Verdict.INCONCLUSIVE, message=message, headline=headline, task=task)


def _with_task(
    result: OutputResult,
    output: JudgedOutput,
    outcome: TaskOutcome,
    outputs: OutputEvidence,
    operators: OperatorEvidence,
) -> OutputResult:
    if result.metrics is None or (result.reason is Reason.NO_SIGNAL and outcome.verdict is Verdict.PASS):
        return result
    judged = replace(
        result, headline=outcome.headline, message=outcome.message, tolerance=outcome.tolerance, reason=None
    )
    if outcome.verdict is Verdict.INCONCLUSIVE:
        cost = Reason.COSTLY if operators.file_is_faithful else None
        reason = Reason.WITHIN_CHANCE if outcome.task.samples_needed else cost
        return replace(judged, verdict=Verdict.INCONCLUSIVE, reason=reason)
    if outcome.verdict is Verdict.FAIL:
        cause = f". {ONLY_ROUNDING}. `paritop advise` says what to keep in float"
        message, reason = (
            outcome.message + cause * operators.file_is_faithful,
            Reason.COSTLY if operators.file_is_faithful else None,
        )
        return replace(judged, verdict=Verdict.FAIL, message=message, reason=reason)
    # The worst of thousands of samples says little, so unless the file is faithful the median one must meet the limit.
    typical, needed = statistics.median(output.by_outputs.snr_by_sample), LIMITS_DB[outputs.precision]
    if not operators.file_is_faithful and typical < needed:
        message = f"{outcome.message}. But it reaches only {show_db(typical)}, and its operators could not be tested"
        return replace(judged, verdict=Verdict.INCONCLUSIVE, message=message)
    return replace(judged, verdict=Verdict.PASS)
