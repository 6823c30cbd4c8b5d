"""From the verdicts on the outputs to the verdict on the pair."""

import math
from collections.abc import Sequence
from dataclasses import replace

from paritop.results import OutputResult, Reason, Result, Verdict
from paritop.verdict.evidence import OutputEvidence
from paritop.verdict.outcome import NO_SIGNAL

_WORST_LAST = (Verdict.PASS, Verdict.INCONCLUSIVE, Verdict.SKIPPED, Verdict.ERROR, Verdict.FAIL)


def is_worse(verdict: Verdict, other: Verdict) -> bool:
    return _WORST_LAST.index(verdict) > _WORST_LAST.index(other)


def worst_output(results: Sequence[OutputResult]) -> OutputResult:
    """The output that decides the pair's verdict."""

    def badness(output: OutputResult) -> tuple[int, float]:
        snr = output.metrics.snr_db if output.metrics else None
        rank = [Verdict.FAIL, Verdict.INCONCLUSIVE, Verdict.PASS].index(output.verdict)
        return rank, -math.inf if snr is None else snr

    return min(results, key=badness)


def result_of_worst(outputs: OutputEvidence, results: Sequence[OutputResult]) -> Result:
    """The pair's result, with the verdict, message and headline of its worst output."""
    worst = worst_output(results)
    verdict, message, headline, reason = worst.verdict, worst.message, worst.headline, worst.reason
    if outputs.missing_signature is not None:
        message = f"the signature {outputs.missing_signature} is missing"
        verdict, headline, reason = Verdict.FAIL, "missing", None
    elif verdict is Verdict.PASS and not outputs.responds:
        verdict, message = Verdict.INCONCLUSIVE, "no output depends on an input's values"
        headline, reason = NO_SIGNAL, Reason.NO_SIGNAL
    return replace(
        outputs.base, verdict=verdict, message=message, headline=headline, reason=reason, outputs=tuple(results)
    )
