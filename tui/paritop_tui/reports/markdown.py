"""Markdown for a pull request. Whatever came from a file is set as code, where nothing links or mentions."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping

from paritop.results import Cell, Report, Result, Verdict
from paritop_tui.formatting.language import figure_rows
from paritop_tui.formatting.lead import lead_sentence
from paritop_tui.formatting.tally import verdict_word
from paritop_tui.formatting.text import model_name, printable
from paritop_tui.formatting.unbeaten import LEGEND
from paritop_tui.formatting.units import latency_title, latency_with_spread, size
from paritop_tui.reports.diagnosis import diagnosis, label_width
from paritop_tui.reports.sources import SourceResults, by_source
from paritop_tui.reports.summary import ReportSummary, worst_first

_PART_LIMIT = 12_000
"""Characters for each of five parts. GitHub takes 65,536 in a comment."""
_WIDTH = 100
_SIGNS = {"pass": "✅", "fail": "❌", "error": "⚠️", "inconclusive": "⚠️", "skipped": "➖", "muted": ""}
_HEAD = "| Verdict | Conversion | Source | Target | Precision | Figure | {} | Size |\n"
_RULE = "| --- | --- | --- | --- | --- | ---: | ---: | ---: |\n"


def render(report: Report, commands: Mapping[Cell, str]) -> str:
    outcome, results = ReportSummary.of(report), worst_first(report)
    remarks = [
        f"- {_SIGNS[each.style]} {each.label} {_code(each.subject)}: {_code(each.message)}\n"
        for each in outcome.remarks
    ]
    parts = [
        f"## {_SIGNS[outcome.word.style]} paritop {outcome.summary}\n",
        _limited(remarks) or ("As in the baseline.\n" if outcome.baseline is not None else ""),
        _HEAD.format(latency_title(results).capitalize()) + _RULE + _limited(_row(each, outcome) for each in results)
        if results
        else "",
        _limited(_choice(each) for each in by_source(results) if each.is_a_choice).rstrip("\n") + "\n",
        outcome.footnote and f"\\{outcome.footnote}\n",
        _limited(filter(None, (_section(each, commands.get(each.cell, "")) for each in results))).rstrip("\n") + "\n",
    ]
    if report.unpaired:
        parts.append("### Unpaired, so not checked\n")
        parts.append(_limited(f"- {_code(each.path)}: {_code(each.reason)}\n" for each in report.unpaired))
    return "\n".join(part for part in parts if part.strip())


def _row(result: Result, outcome: ReportSummary) -> str:
    names = model_name(result.converted), model_name(result.source), result.cell.target, result.precision or ""
    verdict = _SIGNS[result.verdict] + "&nbsp;" + verdict_word(result).replace("*", "\\*")
    if result.cell in outcome.regressed and result.verdict is not Verdict.FAIL:
        verdict = _SIGNS["fail"] + "&nbsp;regressed"
    cells = [verdict, *map(_code, (*names, result.headline)), latency_with_spread(result), size(result)]
    return _table_row(cells)


def _choice(source: SourceResults) -> str:
    heading, own, *rows = source.choice_table
    lines = [["Conversion", *heading], ["---", *["---:"] * len(heading)], *[["the source", *own]] * any(own)]
    for result, row in zip(source.largest_first, rows, strict=True):
        name = f"{_code(result.converted)} on {_code(result.cell.target)} {source.stars.get(result.cell, '')}"
        lines.append([f"{_SIGNS[result.verdict]} {name}".rstrip(), *row])
    table = "".join(map(_table_row, lines))
    return f"### The conversions of {_code(model_name(source.name))}\n\n{table}\n" + f"{LEGEND}\n\n" * bool(
        source.stars
    )


def _table_row(cells: Iterable[str]) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |\n"


def _section(result: Result, command: str) -> str:
    lines = [line.plain for line in diagnosis(result, command)]
    indent = label_width(figure_rows(result))
    if result.verdict not in (Verdict.PASS, Verdict.SKIPPED):
        lines.insert(0, result.verdict.value.ljust(indent - 1) + " " + lead_sentence(result))
    if len(lines) <= result.passed and not result.data:  # The table says all but what was fed.
        return ""
    text = "\n".join(_wrapped(lines, " " * indent, command))
    fence = _fence(text, 3)
    heading = f"### {_SIGNS[result.verdict]} {_code(result.converted)} on {_code(result.cell.target)}"
    return f"{heading}\n\n{fence}text\n{text}\n{fence}\n\n"


def _wrapped(lines: Iterable[str], indent: str, command: str) -> Iterator[str]:
    """Wrap lines. A command stays on one line, so that it can be pasted."""
    for line in lines:
        width = len(line) if command and line.endswith(command) else _WIDTH
        yield from textwrap.wrap(line, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)


def _code(text: str) -> str:
    text = printable(text)
    fence, space = _fence(text, 1), " " if text != text.strip("` ") else ""
    return text and f"{fence}{space}{text}{space}{fence}"


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _limited(pieces: Iterable[str]) -> str:
    text, left_out = "", 0
    for piece in pieces:
        if left_out or len(text) + len(piece) > _PART_LIMIT:
            left_out += 1
        else:
            text += piece
    return text + (f"\n… and {left_out} more, which `--html` and `--json` have.\n" if left_out else "")
