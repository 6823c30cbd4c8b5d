"""The sentences that the terminal and every report share. All of them are printable."""

from collections.abc import Iterator

from rich.text import Text

from paritop.results import Divergence, Layer, Result
from paritop_tui.formatting.faults import doubt_about, place_of
from paritop_tui.formatting.tally import untested
from paritop_tui.formatting.task import task_rows, what_was_fed
from paritop_tui.formatting.text import printable
from paritop_tui.formatting.units import decibels

LABEL_WIDTH = 10
EMPHASISED = ("at fault", "cause")


def culprit(divergence: Divergence) -> str:
    return "".join(place_of(divergence)) + doubt_about(divergence)


def explanation(result: Result) -> Iterator[tuple[str, str]]:
    """What a verdict rests on, and what the layers showed, as labels and sentences."""
    if fed := what_was_fed(result):
        yield "fed", fed
    yield from task_rows(result)
    if result.failing_input:
        yield "input", printable(result.failing_input.description)
    yield from (("untested", printable(each)) for each in untested(result))
    yield from (("assumes", printable(each)) for each in result.assumptions if result.passed)
    if divergence := result.first_divergence:
        yield "at fault", culprit(divergence)
        if divergence.code:
            yield "line", printable(divergence.code)
        yield "seen at", printable(f"{divergence.source} in the source, {divergence.converted} in the conversion")
    for finding in result.findings:
        yield "cause", printable(finding.message)
        yield "evidence", printable(finding.evidence)
        if finding.fix:
            yield "fix", printable(finding.fix)
    if result.chain:
        yield "chain", printable(result.chain)
    yield from (("pinned", _pinned(layer)) for layer in result.layers if layer.pinned)


def diagnosis(result: Result) -> Iterator[Text]:
    """The explanation as aligned lines, with the notes."""
    rows = [*explanation(result), *(("note", printable(note)) for note in result.notes)]
    for label, sentence in rows:
        style = "bold" if label in EMPHASISED else "muted" if label in ("note", "assumes") else ""
        yield Text.assemble((label.ljust(LABEL_WIDTH), "muted"), (sentence, style))


def _pinned(layer: Layer) -> str:
    if layer.converted is None:
        return printable(f"{layer.source} ({layer.op}): no counterpart in the conversion")
    own = "" if layer.own_snr_db is None else f", {decibels(layer.own_snr_db)} on its own"
    return printable(f"{layer.source} ({layer.op}): {decibels(layer.snr_db)}{own}")
