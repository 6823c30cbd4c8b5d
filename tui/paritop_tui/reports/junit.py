"""JUnit XML: a suite for each source, and a test case for each conversion and target."""

from collections.abc import Mapping
from itertools import groupby
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from paritop.results import Cell, Report, Result, Verdict
from paritop_tui.formatting.language import qualities_of
from paritop_tui.formatting.lead import lead_sentence
from paritop_tui.formatting.text import printable
from paritop_tui.reports.diagnosis import aligned, background, explanation
from paritop_tui.reports.summary import ReportRemark, ReportSummary

_TAGS = {Verdict.FAIL: "failure", Verdict.ERROR: "error", Verdict.INCONCLUSIVE: "error", Verdict.SKIPPED: "skipped"}
_IN_BRIEF = ("fix", "at fault", "measured", "cause")
"""The rows that are in a failure's `message` too, which is all that some servers show."""
_NOT_XML = {0xFFFE: "\\ufffe", 0xFFFF: "\\uffff"}
"""The two characters that XML forbids and `printable` lets through."""


def render(report: Report, commands: Mapping[Cell, str]) -> str:
    root, outcome = Element("testsuites", name="paritop"), ReportSummary.of(report)
    for source, results in groupby(sorted(report.results, key=lambda each: each.cell), lambda each: each.source):
        suite = SubElement(root, "testsuite", name=printable(source))
        for result in results:
            _result(suite, result, commands.get(result.cell, ""))
    if remarks := [remark for remark in outcome.remarks if remark.style != "muted"]:
        suite = SubElement(root, "testsuite", name="paritop")
        for _, same in groupby(remarks, lambda remark: (remark.subject, remark.label)):
            _remarks(suite, list(same))
    if report.unpaired:
        suite = SubElement(root, "testsuite", name="no partner")
        for model in report.unpaired:
            SubElement(_case(suite, printable(model.path)), "skipped", message=printable(model.reason))
    for parent in (root, *root):
        for total, tag in ("tests", "testcase"), ("failures", "failure"), ("errors", "error"), ("skipped", "skipped"):
            parent.set(total, str(len(list(parent.iter(tag)))))
        parent.set("time", f"{sum(float(case.attrib['time']) for case in parent.iter('testcase')):.3f}")
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, "unicode").translate(_NOT_XML)}\n'


def _case(suite: Element, name: str, seconds: float = 0) -> Element:
    return SubElement(suite, "testcase", classname=suite.attrib["name"], name=name, time=f"{seconds:.3f}")


def _result(suite: Element, result: Result, command: str) -> None:
    case = _case(suite, printable(f"{result.converted} on {result.cell.target}"), result.seconds)
    if result.task and qualities_of([result]):
        properties = SubElement(case, "properties")
        for name, figure in result.task.figures.items():
            SubElement(properties, "property", name=name, value=f"{figure:.6g}")
    rows = [*explanation(result, command), *background(result)]
    others = dict.fromkeys(
        each.message for each in result.outputs if result.passed or each.message not in result.message
    )
    rows += [("output", printable(each)) for each in others if not result.task]
    lines = [lead_sentence(result), *(line.plain for line in aligned(rows))]
    text = "\n".join([*lines, printable(result.detail, lines=True)]).strip()
    if result.passed:
        SubElement(case, "system-out").text = text
        return
    brief = [lines[0], *(f"{label.capitalize()}: {words}" for label, words in rows if label in _IN_BRIEF)]
    brief += [f"Next: {words}" for label, words in rows if label == "next"]  # Last, so that no full stop follows it.
    kind = {} if result.verdict is Verdict.SKIPPED else {"type": result.verdict.value}
    SubElement(case, _TAGS[result.verdict], kind, message=". ".join(brief)).text = text


def _remarks(suite: Element, remarks: list[ReportRemark]) -> None:
    first, text = remarks[0], "\n".join(remark.message for remark in remarks)
    case, tag = _case(suite, f"{first.label}: {first.subject}"), "failure" if first.style == "fail" else "error"
    SubElement(case, tag, type=first.label, message=first.message).text = text
