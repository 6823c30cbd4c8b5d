"""The sentences that the terminal and every report share. All of them are printable."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from rich.text import Text

from paritop.results import GIVE_DATA, Divergence, Finding, FindingKind, Layer, Reason, Result
from paritop_tui.formatting.faults import doubt_about, is_cost, place_of
from paritop_tui.formatting.gpu import fp16_remark
from paritop_tui.formatting.language import figure_rows
from paritop_tui.formatting.lead import (
    asks_for_data,
    cause_of,
    is_an_outputs_own,
    lead_sentence,
    what_was_measured,
    without_repeats,
)
from paritop_tui.formatting.tally import untested
from paritop_tui.formatting.task import TaskRow, data_fed, task_rows, what_was_fed
from paritop_tui.formatting.text import printable
from paritop_tui.formatting.units import decibels

_LABEL_WIDTH = 10
EMPHASISED = ("at fault", "cause", "next")
_BACKGROUND = ("fed", "note", "assumes", "how sure")

Row = tuple[str, str]
"""A label, which is empty where a row goes on, and a sentence."""


def culprit(divergence: Divergence) -> str:
    return "".join(place_of(divergence)) + doubt_about(divergence)


def explanation(
    result: Result, command: str = "", rows: Collection[TaskRow] = tuple(TaskRow), *, tabled: bool = False
) -> Iterator[Row]:
    """What follows a result's lead sentence: the next step, the fault, and then each figure once.

    `command` is the one that mends it, if there is one. With `tabled`, a table compares its figures with those of
    other files, and is all that is said of what faithful rounding costs.
    """
    cause, costs, measured = cause_of(result), list(filter(is_cost, result.findings)), _measured(result, command)
    if cause and cause.fix:
        yield "fix", printable(cause.fix)
    if step := command or GIVE_DATA * asks_for_data(result):
        yield "next", step
    if divergence := result.first_divergence:
        yield "at fault", culprit(divergence)
        if divergence.code:
            yield "line", printable(divergence.code)
        other = f", {divergence.converted} in the conversion" * bool(divergence.converted)
        yield "seen at", printable(f"{divergence.source} in the source{other}")
    if cause:
        yield "evidence", printable(cause.evidence)
    if measured:
        yield "measured", measured
    yield from () if tabled else figure_rows(result)
    for finding in result.findings:
        yield from _finding("cause", finding) if finding is not cause and finding not in costs else ()
    if result.failing_input and not (costs and result.task):  # A task's loss shows in its changed samples.
        yield "input", printable(result.failing_input.description)
    if result.chain:
        yield "chain", printable(result.chain)
    rows = [row for row in rows if row is not TaskRow.CLASSES or not result.passed]
    yield from task_rows(result, [TaskRow.LEFT_OUT] if tabled else rows, said=measured)
    for finding in () if tabled else costs:
        if finding.kind == FindingKind.ACCUMULATES and (step or result.reason is Reason.COSTLY):
            yield "rounding", printable(finding.evidence)  # Its message is the lead sentence.
            yield from [("fix", printable(finding.fix))] if finding.fix and not step else ()
        else:
            yield from _finding("rounding", finding)
    if remark := fp16_remark(result):
        yield "in fp16", remark
    yield from (("untested", printable(each)) for each in untested(result))
    yield from (("pinned", _pinned(layer)) for layer in result.layers if layer.pinned)


def _measured(result: Result, command: str) -> str:
    """Its message, unless that says no more than the lead sentence and the next step, or than a pass's figures."""
    if result.passed:
        return "" if is_an_outputs_own(result) or not result.outputs else printable(result.message)
    measured = what_was_measured(result) if command else without_repeats(result.message, result)
    is_the_cause = result.reason in (Reason.CALIBRATION, Reason.TOKENIZER, Reason.UNREPEATABLE) and cause_of(result)
    return "" if is_the_cause or measured == lead_sentence(result) else measured


def _finding(label: str, finding: Finding) -> Iterator[Row]:
    yield label, printable(finding.message)
    if finding.fix:
        yield "fix", printable(finding.fix)
    yield "evidence", printable(finding.evidence)


def background(result: Result) -> Iterator[Row]:
    """What a verdict rests on."""
    if fed := data_fed(result) or what_was_fed(result):
        yield "fed", fed
    yield from (("assumes", printable(each)) for each in result.assumptions if result.passed or result.task)
    yield from (("note", printable(note)) for note in result.notes)


def shared_rows(results: Sequence[Result], rows_of: Callable[[Result], Iterable[Row]]) -> list[Row]:
    """What holds for all of the results that ran, and so is said once."""
    ran = [list(rows_of(each)) for each in results if each.samples]
    return [row for row in ran[0] if all(row in rows for rows in ran)] if ran else []


def diagnosis(
    result: Result, command: str = "", shared: Collection[Row] = (), *, tabled: bool = False
) -> Iterator[Text]:
    """The explanation and the background as aligned lines, without what is `shared` and so stands elsewhere."""
    return aligned(
        [*explanation(result, command, tabled=tabled), *(row for row in background(result) if row not in shared)]
    )


def label_width(rows: Iterable[Row]) -> int:
    return max([_LABEL_WIDTH, *(len(label) + 1 for label, _ in rows)])


def aligned(rows: Iterable[Row]) -> Iterator[Text]:
    rows = list(rows)
    width = label_width(rows)
    for label, sentence in rows:
        style = "bold" if label in EMPHASISED else "muted" if label in _BACKGROUND else ""
        yield Text.assemble((label.ljust(width), "muted"), (sentence, style))


def _pinned(layer: Layer) -> str:
    if layer.converted is None:
        return printable(f"{layer.source} ({layer.op}): no counterpart in the conversion")
    own = "" if layer.own_snr_db is None else f", {decibels(layer.own_snr_db)} on its own"
    return printable(f"{layer.source} ({layer.op}): {decibels(layer.snr_db)}{own}")
