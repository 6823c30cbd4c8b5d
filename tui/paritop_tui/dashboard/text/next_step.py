"""What to do next about a result, by the dashboard's keys."""

from collections.abc import Iterator

from rich.text import Text

from paritop.results import Reason, Result, Verdict
from paritop_tui.formatting.faults import is_cost
from paritop_tui.formatting.language import can_be_mended
from paritop_tui.formatting.lead import cause_of
from paritop_tui.formatting.text import printable


def next_step(result: Result) -> Text:
    """The next step and its keys. Empty where there is nothing to do, or only the message can say what."""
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
    elif result.reason is Reason.COSTLY and not can_be_mended(result):
        yield "5", "compares it with finer quantizations"
    elif result.reason is Reason.COSTLY and any(map(is_cost, result.findings)):  # Not a runtime's shortcuts.
        yield "A", "finds a mend, and can write it"
    elif result.reason is Reason.UNREPEATABLE:  # A plot would show a later run.
        return
    elif result.reason is Reason.DOUBTFUL_DATA:
        yield "D", "chooses other data"
    elif result.verdict is Verdict.FAIL and result.outputs and not (task and task.changed):
        yield "v", "plots the errors"
    if task and task.changed:
        yield "x", "shows both texts" if task.changed[0].written else "shows the changed samples"
