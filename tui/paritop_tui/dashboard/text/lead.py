"""What a result comes to, in one plain sentence, and what to do next."""

from collections.abc import Iterator

from rich.text import Text

from paritop.results import Finding, Reason, Result, Verdict
from paritop_tui.formatting.faults import is_cost
from paritop_tui.formatting.quality import deciding_task_rule
from paritop_tui.formatting.text import printable

_SENTENCES: dict[Reason | None, str] = {
    Reason.NO_SIGNAL: "These inputs hardly move its outputs, so they prove nothing",
    Reason.NOT_FINITE: "One model gives NaN or infinity where the other gives a number",
    Reason.DOUBTFUL_DATA: "The data may not be what the model expects, so it proves nothing",
    Reason.CALIBRATION: "It may be calibrated on other inputs than it is given",
    Reason.WITHIN_CHANCE: "It misses a limit of its task, but that may be chance",
    Reason.UNTESTED: "All that was tested agrees, but a fault could lie in the rest",
}


def cause_of(result: Result) -> Finding | None:
    """The finding that the lead sentence and the next step are taken from."""
    is_proved = result.verdict is Verdict.FAIL and result.reason is not Reason.COSTLY
    return next((each for each in result.findings if is_proved and not is_cost(each)), None)


def lead_sentence(result: Result) -> str:
    """The message of a check that did not run is such a sentence already."""
    if result.verdict in (Verdict.ERROR, Verdict.SKIPPED) or not result.outputs:
        return printable(result.message)
    if cause := cause_of(result):
        return printable(cause.message)
    by_task = deciding_task_rule(result) is not None
    if result.passed:
        sentence = "Its answers are close enough to its source's" if by_task else "It computes what its source does"
        return sentence + ", as far as it was tested" * result.starred
    if result.reason is Reason.COSTLY:
        return f"No operator is wrong, but rounding {'costs its task too much' if by_task else 'moves its outputs far'}"
    if result.reason in _SENTENCES:
        return _SENTENCES[result.reason]
    if result.verdict is Verdict.INCONCLUSIVE:
        return "It is neither proved right nor shown to be wrong"
    if result.first_divergence:
        return "An operator goes wrong, and none of the known causes explains it"
    return "It does its task worse than its source" if by_task else "It does not compute what its source does"


def what_was_measured(result: Result) -> str:
    """Its message. Of one that is the task rule's alone, only the limit that is missed: other rows give the rest."""
    is_plain = result.passed or result.reason in (Reason.COSTLY, Reason.WITHIN_CHANCE)
    # It has more to say than an output's of doubtful data, or of a runtime's shortcuts.
    is_an_outputs_own = any(each.message == result.message for each in result.outputs)
    if (rule := deciding_task_rule(result)) and is_plain and is_an_outputs_own:
        return "" if result.passed else printable(rule.description)
    return printable(result.message)


def next_step(result: Result) -> Text:
    """Empty where there is nothing to do, or only the message can say what."""
    fix = Text(printable(cause.fix) if (cause := cause_of(result)) else "")
    keys = Text(" · ").join(Text.assemble((key, "key"), f" {words}") for key, words in _keys(result))
    return Text("\n").join(filter(None, (fix, keys)))


def _keys(result: Result) -> Iterator[tuple[str, str]]:
    task, data = result.task, result.data
    if result.reason is Reason.UNAPPROVED:
        yield "a", "shows what awaits your approval"
    elif result.reason is Reason.SWITCHED_OFF:
        yield "t", "switches its target on"
    elif result.verdict is Verdict.ERROR:
        yield "r", "tries again, and so does a save"
    elif result.first_divergence and result.verdict is Verdict.FAIL:
        yield "d", "shows it among the layers"
        return
    elif result.reason is Reason.WITHIN_CHANCE and task and task.samples_needed:
        key, verb = ("+", "uses") if data and result.samples < data.available else ("D", "chooses")
        yield key, f"{verb} more data: about {task.samples_needed:,} samples would settle it"
    elif result.reason in (Reason.COSTLY, Reason.NO_SIGNAL) and result.generated_inputs:
        yield "D", "chooses real data, which can settle it"
    elif result.reason is Reason.COSTLY and any(map(is_cost, result.findings)):  # Not a runtime's shortcuts.
        yield "A", "finds a mend, and can write it"
    elif result.reason is Reason.DOUBTFUL_DATA:
        yield "D", "chooses other data"
    elif result.verdict is Verdict.FAIL and result.outputs and not (task and task.changed):
        yield "v", "plots the errors"
    if task and task.changed:
        yield "x", "shows the changed samples"
