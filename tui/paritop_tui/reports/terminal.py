"""A report as lines for people to read. Names come last on a line, so they are never cut or wrapped."""

from collections.abc import Iterator, Mapping
from itertools import groupby

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from paritop.results import Cell, Reason, Report, Result
from paritop_tui.formatting.lead import lead_sentence
from paritop_tui.formatting.skips import is_intended_skip, skip_label
from paritop_tui.formatting.tally import verdict_word
from paritop_tui.formatting.text import model_name, printable
from paritop_tui.formatting.units import latency
from paritop_tui.reports.diagnosis import Row, aligned, background, diagnosis, shared_rows
from paritop_tui.reports.summary import ReportSummary

DETAIL_LINES = 8
_HEADINGS = ("verdict", "figure", "latency", "precision", "target")


def report_lines(report: Report, commands: Mapping[Cell, str] | None = None) -> Iterator[Text]:
    """`commands` are the next steps of the results that have one."""
    results = sorted(report.results, key=lambda result: (result.source, result.converted))
    widths = [max(map(cell_len, column)) for column in zip(*map(_columns, results), strict=True)]
    widths = [width and max(width, len(title)) for width, title in zip(widths, _HEADINGS, strict=False)]
    if results:
        titles = (title.ljust(width) for title, width in zip(_HEADINGS, widths, strict=True) if width)
        yield Text("  ".join(["", *titles, "conversion"]), "muted")
    for source, group in groupby(results, lambda result: result.source):
        yield Text(printable(model_name(source)), "bold")
        conversions = list(group)
        shared = shared_rows(conversions, background) if sum(each.samples > 0 for each in conversions) > 1 else []
        for result in conversions:
            yield from _result_lines(result, widths, (commands or {}).get(result.cell, ""), shared)
        for position, line in enumerate(aligned(shared)):
            yield Text.assemble("  ", (("" if position else "all").ljust(widths[0] + 2), "muted"), line)
        yield Text()
    if report.unpaired:
        yield Text("No partner, so not checked", "bold")
        for model in report.unpaired:
            yield Text.assemble("  ", printable(model.path), (f": {printable(model.reason)}", "muted"))
        yield Text()
    yield from _summary(report)


def _columns(result: Result) -> list[str]:
    headline = result.headline or (skip_label(result) if is_intended_skip(result) else "")
    texts = verdict_word(result), headline, latency(result), result.precision or "", result.cell.target
    return [printable(text) for text in texts]


def _result_lines(result: Result, widths: list[int], command: str, shared: list[Row]) -> Iterator[Text]:
    line = Text("  ")
    styles = (result.verdict.value, "", "", "muted", "muted")
    for text, width, style in zip(_columns(result), widths, styles, strict=True):
        if width:
            line.append(set_cell_size(text, width), style).append("  ")
    yield line.append(printable(model_name(result.converted)))
    indent = " " * (widths[0] + 4)
    if not result.passed and result.reason is not Reason.REFERENCE_TARGET:
        yield from (Text(indent) + line for line in _reason(result))
    yield from (Text(indent) + line for line in diagnosis(result, command, shared))


def _reason(result: Result) -> Iterator[Text]:
    yield Text(lead_sentence(result), "bold" if result.outputs else "")
    if result.detail.strip() not in result.message:
        detail = printable(result.detail.strip(), lines=True).split("\n")
        if len(detail) > DETAIL_LINES:
            detail = ["... (--json has the whole text)", *detail[-DETAIL_LINES:]]
        yield from (Text(f"  {text}", "muted") for text in detail)


def _summary(report: Report) -> Iterator[Text]:
    outcome = ReportSummary.of(report)
    if outcome.baseline is not None:
        yield Text("Against the baseline", "bold")
        width = max((len(remark.label) for remark in outcome.baseline), default=0)
        for style, label, subject, change in outcome.baseline:
            yield Text.assemble("  ", (label.ljust(width), style), f"  {subject}: {change}")
        yield Text("" if outcome.baseline else "  nothing is better or worse\n")
    if outcome.footnote:
        yield Text(outcome.footnote, "muted")
    if report.results or report.required_devices:
        yield from (Text(gap.message) for gap in outcome.gaps)
    yield Text.assemble(outcome.word, ": ", Text(", ").join(Text(*phrase) for phrase in outcome.counts))
