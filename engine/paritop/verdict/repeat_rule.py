"""Whether two runs of a conversion on the same inputs differ by more than rounding explains.

A GPU may add in another order each time, so equal bits are not asked for. Two runs that only round differently are
about as near to each other as the better one is to the source.
"""

import math
from dataclasses import dataclass, replace
from enum import Enum

import numpy as np

from paritop.core.counterparts import OutputMapping, SampleOutputs
from paritop.core.model import Precision
from paritop.core.quantization import encode
from paritop.core.tensors import Tensors
from paritop.inputs.masks import AttentionMask
from paritop.metrics.shown import show_db
from paritop.results import Finding, FindingKind, Reason, Result, Verdict
from paritop.verdict.limits import SAME_AS_HOST_DB, WORSE_DB
from paritop.verdict.probe_rule import UsualError, compare_on_probe


class LaterRun(Enum):
    NEXT = "the second"
    AFTER_OTHERS = "a run after other inputs"


@dataclass(frozen=True, kw_only=True)
class RunsApart:
    """One output on the first run after a load, and on a later run with the same inputs."""

    output: str
    when: LaterRun
    between_db: float
    first_db: float
    later_db: float
    """`first_db` and `later_db` are each run's agreement with the source."""

    def exceeds(self, rounding_db: float) -> bool:
        """Whether the runs differ by clearly more than rounding, which alone would leave them at `rounding_db`."""
        return self.between_db < min(rounding_db, max(self.first_db, self.later_db)) - WORSE_DB


def rounding_between_runs_db(precision: Precision) -> float:
    return SAME_AS_HOST_DB.get(precision, SAME_AS_HOST_DB[Precision.FP16])


def compare_runs(
    output: OutputMapping, first: SampleOutputs, later: Tensors, when: LaterRun, usual: UsualError, mask: AttentionMask
) -> RunsApart | None:
    """Compare one output between two runs.

    None for a missing output, and for labels and indices, which the last bit can change at a tie.
    """
    source, expected = output.source, first[0]
    if not output.converted or (np.dtype(source.dtype).kind in "iub" and not source.quantized):
        return None

    def against(reference: Tensors, actual: Tensors) -> float:
        return compare_on_probe(output, (reference, actual), usual, mask).agreement_db

    def between(one: Tensors, other: Tensors) -> float:
        if (aligned := output.align((expected, one))) is None:
            return -math.inf
        with np.errstate(all="ignore"):
            return against({source.name: encode(output.to_real(aligned), source)}, other)

    return RunsApart(
        output=source.alias or source.name,
        when=when,
        # Both ways, since a NaN in the reference is not counted.
        between_db=min(between(first[1], later), between(later, first[1])),
        first_db=against(expected, first[1]),
        later_db=against(expected, later),
    )


def failed_on_repeat(result: Result, found: RunsApart) -> Result:
    """The failed result for runs that differ. The fault is the target's, so no operator is named."""
    target, when = result.cell.target, found.when.value
    if found.first_db < found.later_db - WORSE_DB:
        message = f"Its first run on {target} is wrong, and {when} gives another answer to the same inputs"
        fix = "Discard one run after each load, and report it to the makers of the delegate or the driver"
    else:
        only = "Only its first run" if found.later_db < found.first_db - WORSE_DB else "No two runs"
        message = f"{only} on {target} can be trusted: {when} gives another answer to the same inputs"
        fix = "Use another delegate, driver or version of the runtime, and report it to their makers"
    evidence = (
        f"{found.output}: against the source the first run {_reaches(found.first_db)}, and {when} "
        f"{_reaches(found.later_db)}; rounding does not explain that"
    )
    finding = Finding(kind=FindingKind.UNREPEATABLE, message=message, evidence=evidence, fix=fix)
    return replace(
        result,
        verdict=Verdict.FAIL,
        message=f"{message}. {fix}",
        headline="1st run",
        reason=Reason.UNREPEATABLE,
        findings=(finding,),
        outputs_only=False,
    )


def _reaches(snr_db: float) -> str:
    words = {math.inf: "is exact", -math.inf: "has NaN, infinity or another shape"}
    return words.get(snr_db) or f"reaches {show_db(snr_db)}"
