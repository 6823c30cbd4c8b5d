"""The one-line answer to "is my conversion right, everywhere?"."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

from paritop.results import Result, Verdict
from paritop_tui.formatting.skips import is_intended_skip

STARRED = "it passed, but not all of it was tested"
_OPERATORS = "its operators on this target, and rounding can hide a fault in one"
WORST_FIRST = (Verdict.FAIL, Verdict.ERROR, Verdict.INCONCLUSIVE, Verdict.SKIPPED, Verdict.PASS)


class StyledPhrase(NamedTuple):
    words: str
    style: str


def verdict_word(result: Result) -> str:
    """The verdict, with a star on a pass that left something untested."""
    return "pass*" if result.starred else result.verdict.value


def untested(result: Result) -> list[str]:
    """Why a pass is starred."""
    return [*([_OPERATORS] if result.outputs_only else []), *result.untested] if result.passed else []


@dataclass(frozen=True, kw_only=True)
class VerdictTally:
    """Counts of current results. A stale result counts as pending, and as nothing else."""

    verdicts: Counter[Verdict]
    starred: int
    pending: int
    unpaired: int
    intended_skips: int
    cancelled: int = 0
    """Cells that show their last verdict, since their check was stopped."""
    config_problem: bool = False
    """The results follow an earlier paritop.toml than the one on disk."""
    awaiting_devices: bool = False
    """adb has not answered yet, so columns may be missing."""

    @classmethod
    def of(cls, results: Iterable[Result], *, pending: int = 0, unpaired: int = 0) -> Self:
        results = list(results)
        return cls(
            verdicts=Counter(result.verdict for result in results),
            starred=sum(result.starred for result in results),
            pending=pending,
            unpaired=unpaired,
            intended_skips=sum(is_intended_skip(result) for result in results),
        )

    def overall(self) -> StyledPhrase:
        """The overall answer. It is green only when every model passed on every target that is meant for it."""
        if self.verdicts[Verdict.FAIL]:
            return StyledPhrase("FAILING", "fail")
        if self.verdicts[Verdict.ERROR]:
            return StyledPhrase("UNPROVEN", "error")
        if self.verdicts[Verdict.INCONCLUSIVE] or self.cancelled:
            return StyledPhrase("UNPROVEN", "inconclusive")
        if self.config_problem:
            return StyledPhrase("BAD CONFIG", "error")
        if self.pending or self.awaiting_devices:
            return StyledPhrase("PENDING", "pending")
        if not self.verdicts[Verdict.PASS]:
            return StyledPhrase("NOTHING CHECKED", "skipped")
        if self.verdicts[Verdict.SKIPPED] > self.intended_skips or self.unpaired:
            return StyledPhrase("PASS, WITH GAPS", "inconclusive")
        return StyledPhrase("ALL PASS*" if self.starred else "ALL PASS", "pass")

    def counts(self) -> list[StyledPhrase]:
        """The counts that are not zero, worst first."""
        counts = [(self.verdicts[verdict], verdict.value, verdict.value) for verdict in WORST_FIRST]
        counts += [(self.cancelled, "cancelled", "muted"), (self.pending, "pending", "pending")]
        counts += [(self.unpaired, "unpaired", "muted")]
        return [StyledPhrase(f"{number} {word}", style) for number, word, style in counts if number]
