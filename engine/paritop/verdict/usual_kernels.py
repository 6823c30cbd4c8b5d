"""What a runtime's shortcuts cost. That is part of the verdict, and no fault of the file."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from paritop.core.model import Precision
from paritop.formats.registry import runtimes
from paritop.results import OutputResult, Reason, Result, Verdict
from paritop.verdict.evidence import FAITHFUL, OperatorEvidence, OutputEvidence, UsualRun
from paritop.verdict.worst_output import is_worse, worst_output


def with_usual_kernels(
    exact: Result,
    outputs: OutputEvidence,
    operators: OperatorEvidence,
    on_samples: Callable[[OutputEvidence, OperatorEvidence], Result],
) -> Result:
    """Fold the run with the runtime's defaults into `exact`, the result on exact kernels.

    Unless `exact` shows a fault, the figures shown are those that users get.
    """
    run = outputs.on_usual_kernels
    if not run or not (exact.passed or exact.reason is Reason.COSTLY):
        return exact
    # The shortcuts round even a float32 file, so it is judged as a lossy one, by its task.
    precision = max(run.evidence.precision, Precision.FP16, key=lambda each: each.coarseness)
    usual = on_samples(
        replace(run.evidence, precision=precision), replace(FAITHFUL, before_head=operators.before_head_as_usual)
    )
    effects = _listed(each.effect for each in run.shortcuts) or "may round more"
    shortcuts = f"{runtimes()[exact.runtime or ''].title} {effects}"
    if is_worse(exact.verdict, usual.verdict):
        return replace(
            exact, notes=(*exact.notes, f"That is on exact kernels, but by default {shortcuts}: {usual.headline}.")
        )
    if exact.passed and not usual.passed:
        usual = _failed_by_shortcuts(usual, run, f"The file is right ({exact.headline}), but by default {shortcuts}")
    else:
        as_run = f"That is with default settings, where {shortcuts}. Without that: {exact.headline}"
        usual = replace(usual, message=f"{usual.message}. {as_run}")
    own_notes = (each for each in exact.notes if each not in outputs.base.notes)
    return replace(
        exact,
        verdict=Verdict.ERROR if usual.verdict is Verdict.SKIPPED else usual.verdict,
        message=usual.message,
        headline=usual.headline,
        reason=usual.reason,
        detail=usual.detail,
        outputs=usual.outputs,
        task=usual.task,
        latency_ms=usual.latency_ms,
        latency_quartiles_ms=usual.latency_quartiles_ms,
        timed_runs=usual.timed_runs,
        notes=(*usual.notes, *own_notes),
        outputs_only=exact.outputs_only and usual.passed,
        failing_input=run.evidence.worst_sample if usual.verdict is Verdict.FAIL else None,
    )


def with_targets_rounding(result: Result, outputs: OutputEvidence) -> Result:
    """Blame the target if a float32 file loses too much to the target's rounding. Converting again cannot help."""
    if not (outputs.only_target_rounds and (deciding := _costly_output(result, outputs))):
        return result
    cause = f"The file is right, but {result.cell.target} computes in {outputs.precision.value}"
    steps = [
        "Run it in float32 there",
        *["Real inputs may lose less: give it some with --data"] * (not outputs.real_inputs),
    ]
    message = ". ".join((cause, f"That gives {_without_advice(deciding).message}", *steps))
    return replace(result, message=message, outputs=tuple(map(_without_advice, result.outputs)))


def _failed_by_shortcuts(usual: Result, run: UsualRun, cause: str) -> Result:
    """The result for a pair that passes on exact kernels, and not with the runtime's shortcuts."""
    outputs = tuple(map(_without_advice, usual.outputs))
    deciding = _costly_output(usual, run.evidence)
    loss = _without_advice(deciding).message if deciding else usual.message
    steps = []
    if run.shortcuts:
        steps.append(f"To avoid that, {_listed(each.remedy for each in run.shortcuts)}")
    if keys := [each.key for each in run.shortcuts if each.key]:
        steps.append(f'Then add {_listed(keys)} to the [[target]] named "{usual.cell.target}" in paritop.toml')
    verdict, reason = usual.verdict, usual.reason
    if reason is Reason.NOT_FINITE and run.breaks_on_stress_alone:  # The model may never get such large inputs.
        verdict = Verdict.INCONCLUSIVE
    if verdict is Verdict.INCONCLUSIVE and not run.evidence.real_inputs and reason is not Reason.NO_SIGNAL:
        steps.append("Real inputs may lose less: give it some with --data")
    if usual.outputs and reason in (None, Reason.NO_SIGNAL):
        reason = Reason.COSTLY
    message = ". ".join((cause, f"That gives {loss}" if outputs else "Then it does not run", *steps))
    detail = usual.detail if outputs else f"{loss}\n{usual.detail}".strip()
    return replace(usual, verdict=verdict, reason=reason, message=message, outputs=outputs, detail=detail)


def _costly_output(result: Result, outputs: OutputEvidence) -> OutputResult | None:
    """The output whose rounding decides the result. None if the result must first report a problem with the data."""
    if result.reason is not Reason.COSTLY or outputs.range_doubt:
        return None
    worst = worst_output(result.outputs)
    lacks_data = outputs.task_tolerance is not None and not (worst.tolerance and worst.tolerance.rule == "task")
    return None if lacks_data else worst


def _without_advice(output: OutputResult) -> OutputResult:
    """Drop the advice on converting better from a message about the cost of rounding."""
    if output.reason is not Reason.COSTLY or not output.tolerance:
        return output
    return replace(output, message=f"{output.source}: {output.tolerance.description}")


def _listed(parts: Iterable[str]) -> str:
    *most, last = list(parts) or [""]
    return f"{', '.join(most)} and {last}" if most else last
