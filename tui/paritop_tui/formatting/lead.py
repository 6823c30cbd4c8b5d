"""What a result comes to, in one plain sentence, for the dashboard and every report."""

from paritop.results import GIVE_DATA, ONLY_ROUNDING, Finding, Reason, Result, Verdict
from paritop_tui.formatting.faults import is_cost
from paritop_tui.formatting.language import can_be_mended
from paritop_tui.formatting.quality import deciding_task_rule
from paritop_tui.formatting.text import printable

_SENTENCES: dict[Reason | None, str] = {
    Reason.NO_SIGNAL: "Its outputs hardly depend on these inputs, so they prove nothing",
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
    """The sentence that leads a result. For a check that did not run, that is its message."""
    if result.verdict in (Verdict.ERROR, Verdict.SKIPPED) or not result.outputs:
        return printable(result.message)
    if cause := cause_of(result):
        return printable(cause.message)
    by_task = deciding_task_rule(result) is not None
    if result.passed:
        sentence = "Its answers are close enough to its source's" if by_task else "It computes what its source does"
        return sentence + ", as far as it was tested" * result.starred
    if result.reason is Reason.COSTLY:
        cost = "costs its task too much" if by_task else "changes its outputs a lot"
        return f"No operator is wrong, but rounding {cost}"
    if result.reason in _SENTENCES:
        return _SENTENCES[result.reason]
    if result.verdict is Verdict.INCONCLUSIVE:
        return "It is neither proved right nor shown to be wrong"
    if result.first_divergence:
        return "An operator goes wrong, and none of the known causes explains it"
    return "It does its task worse than its source" if by_task else "It does not compute what its source does"


def what_was_measured(result: Result) -> str:
    """A result's message. If that is only the task rule's, just the limit that is missed: other rows give the rest."""
    is_plain = result.passed or (result.reason in (Reason.COSTLY, Reason.WITHIN_CHANCE) and can_be_mended(result))
    if (rule := deciding_task_rule(result)) and is_plain and is_an_outputs_own(result):
        return "" if result.passed else printable(rule.description)
    return without_repeats(result.message, result)


def without_repeats(message: str, result: Result) -> str:
    """A message of this result or of one of its outputs, without what its lead sentence and its next step say."""
    if result.reason is Reason.COSTLY and result.outputs:
        message = message.replace(f". {ONLY_ROUNDING}", "").replace(f". {GIVE_DATA}", "")
    return printable(message)


def asks_for_data(result: Result) -> bool:
    """Whether its message gives real inputs as the next step. A runtime's or a decoder's has other steps."""
    return result.reason is Reason.COSTLY and GIVE_DATA in result.message


def is_an_outputs_own(result: Result) -> bool:
    """Whether a result's message is just an output's, with nothing added on doubtful data or a runtime's shortcuts."""
    return any(each.message == result.message for each in result.outputs)
