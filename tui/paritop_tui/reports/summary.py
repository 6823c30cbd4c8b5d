"""What a whole run comes to. Every report starts from this, so none is greener than the exit status."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

from paritop.history.baseline import BaselineDifference, BaselineReport
from paritop.results import Cell, Report, Result, Verdict
from paritop_tui.formatting.tally import STARRED, WORST_FIRST, StyledPhrase, VerdictTally
from paritop_tui.formatting.text import count, printable

_WORDS = {
    0: StyledPhrase("PASSED", "pass"),
    1: StyledPhrase("FAILED", "fail"),
    3: StyledPhrase("UNPROVEN", "inconclusive"),
}
_LABELS = {"worse": "regression", "missing": "regression", "other_inputs": "unproven", "left_out": "left out"}


class ReportRemark(NamedTuple):
    """Something that the results' own verdicts do not say. Its strings are printable."""

    style: Literal["fail", "inconclusive", "muted"]
    label: str
    subject: str
    message: str


@dataclass(frozen=True)
class ReportSummary:
    word: StyledPhrase
    counts: list[StyledPhrase]
    gaps: list[ReportRemark]
    baseline: list[ReportRemark] | None
    """The remarks on the baseline, or None without one."""
    footnote: str
    regressed: Collection[Cell] = ()

    @classmethod
    def of(cls, report: Report) -> Self:
        tally = VerdictTally.of(report.results, unpaired=len(report.unpaired))
        counts, baseline = tally.counts() or [StyledPhrase("no models found", "")], None
        regressed: Collection[Cell] = ()
        if isinstance(report, BaselineReport):
            baseline = [_difference(each) for each in sorted(report.differences, key=lambda each: not each.regression)]
            if regressions := len(regressed := report.regressed_cells):
                counts.insert(0, StyledPhrase(count(regressions, "regression"), "fail"))
        footnote = f"* {STARRED}" if tally.starred else ""
        return cls(_WORDS[report.exit_status], counts, list(_gaps(report)), baseline, footnote, regressed)

    @property
    def remarks(self) -> list[ReportRemark]:
        return [*self.gaps, *(self.baseline or ())]

    @property
    def summary(self) -> str:
        return f"{self.word.words}: {', '.join(phrase.words for phrase in self.counts)}"


def worst_first(report: Report) -> list[Result]:
    """The results with the worst first. Skips come last, since they have nothing to show."""
    order = [*(verdict for verdict in WORST_FIRST if verdict is not Verdict.SKIPPED), Verdict.SKIPPED]
    return sorted(report.results, key=lambda result: (order.index(result.verdict), result.cell))


def _gaps(report: Report) -> Iterator[ReportRemark]:
    for subject, message in report.gaps:
        yield ReportRemark("inconclusive", "unproven", printable(subject), f"{printable(message)}.")
    if all(result.verdict is Verdict.SKIPPED for result in report.results):
        yield ReportRemark("inconclusive", "unproven", "this run", "Nothing was checked.")


def _difference(difference: BaselineDifference) -> ReportRemark:
    return ReportRemark(
        "fail" if difference.regression else "inconclusive" if difference.kind == "other_inputs" else "muted",
        _LABELS.get(difference.kind, difference.kind),
        printable(f"{difference.converted} on {difference.target}"),
        printable(difference.message),
    )
