"""A report as lines for people to read. Names come last on a line, so they are never cut or wrapped."""

from collections.abc import Iterator, Mapping

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from paritop.results import HOST, Cell, Reason, Report, Result
from paritop_tui.formatting.lead import lead_sentence
from paritop_tui.formatting.skips import is_intended_skip, skip_label
from paritop_tui.formatting.tally import verdict_word
from paritop_tui.formatting.text import model_name, printable
from paritop_tui.formatting.unbeaten import LEGEND
from paritop_tui.formatting.units import latency, latency_title
from paritop_tui.reports.diagnosis import aligned, background, diagnosis, shared_rows
from paritop_tui.reports.sources import SourceResults, by_source
from paritop_tui.reports.summary import ReportSummary

DETAIL_LINES = 8


def report_lines(report: Report, commands: Mapping[Cell, str] | None = None) -> Iterator[Text]:
    """The lines of a report. `commands` are the next steps of the results that have one."""
    sources = by_source(sorted(report.results, key=lambda result: (result.source, result.converted)))
    plain = [result for source in sources if not source.is_a_choice for result in source.results]
    headings = "verdict", "figure", latency_title(plain), "precision", "target"
    widths = [max(map(cell_len, column)) for column in zip(*map(_columns, plain), strict=True)]
    widths = [width and max(width, len(title)) for width, title in zip(widths, headings, strict=False)]
    if plain:
        titles = (title.ljust(width) for title, width in zip(headings, widths, strict=True) if width)
        yield Text("  ".join(["", *titles, "conversion"]), "muted")
    for source in sorted(sources, key=lambda each: each.is_a_choice):
        yield Text(printable(model_name(source.name)), "bold")
        results, tabled = source.results, source.is_a_choice
        shared = shared_rows(results, background) if sum(each.samples > 0 for each in results) > 1 else []
        indent = " " * (4 + max(len("verdict"), *(len(verdict_word(each)) for each in (results if tabled else plain))))
        for result, line in _choice(source) if tabled else ((each, _line(each, widths)) for each in results):
            yield line
            if result is None:
                continue
            if not result.passed and result.reason is not Reason.REFERENCE_TARGET:
                yield from (Text(indent) + each for each in _reason(result))
            command = (commands or {}).get(result.cell, "")
            yield from (Text(indent) + each for each in diagnosis(result, command, shared, tabled=tabled))
        if shared:
            yield Text("  Common to these results:", "muted")
            yield from (Text(indent) + each for each in aligned(shared))
        if source.stars:
            yield Text(f"  {LEGEND}", "muted")
        yield Text()
    if report.unpaired:
        yield Text("Unpaired, so not checked", "bold")
        for model in report.unpaired:
            yield Text.assemble("  ", printable(model.path), (f": {printable(model.reason)}", "muted"))
        yield Text()
    yield from _summary(report)


def _columns(result: Result) -> list[str]:
    headline = result.headline or (skip_label(result) if is_intended_skip(result) else "")
    texts = verdict_word(result), headline, latency(result), result.precision or "", result.cell.target
    return [printable(text) for text in texts]


def _line(result: Result, widths: list[int]) -> Text:
    line = Text("  ")
    styles = (result.verdict.value, "", "", "muted", "muted")
    for text, width, style in zip(_columns(result), widths, styles, strict=True):
        if width:
            line.append(set_cell_size(text, width), style).append("  ")
    return line.append(printable(model_name(result.converted)))


def _choice(source: SourceResults) -> Iterator[tuple[Result | None, Text]]:
    """A language model's conversions as a table to choose from. Its heading and the source's row have no result."""
    heading, own, *rows = table = source.choice_table
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    first = max(len("verdict"), *(len(verdict_word(each)) for each in source.results))

    def figures(row: list[str]) -> str:
        return "  ".join(map(str.rjust, row, widths))

    yield None, Text(f"  {'verdict':{first}}  {figures(heading)}    conversion", "muted")
    if any(own):
        yield None, Text(f"  {'':{first}}  {figures(own)}    the source", "muted")
    for result, row in zip(source.largest_first, rows, strict=True):
        line = Text.assemble("  ", (verdict_word(result).ljust(first), result.verdict.value), f"  {figures(row)}  ")
        line.append(f"{source.stars.get(result.cell, ' ')} {printable(model_name(result.converted))}")
        yield result, line.append(printable(f" on {result.cell.target}") * (result.cell.target != HOST), "muted")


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
