"""The result of a check that could not be made."""

import traceback

from paritop.errors import (
    CheckCancelledError,
    ExcludedError,
    MismatchError,
    ModelError,
    OtherFormatError,
    ParitopError,
    ReferenceTargetError,
    SwitchedOffError,
    UnapprovedError,
    UnavailableError,
)
from paritop.formats.registry import format_of
from paritop.results import Cell, Reason, Result, Verdict

_VERDICTS = {UnavailableError: Verdict.SKIPPED, MismatchError: Verdict.INCONCLUSIVE}
_REASONS: dict[type[ParitopError], Reason] = {
    ExcludedError: Reason.EXCLUDED,
    ReferenceTargetError: Reason.REFERENCE_TARGET,
    OtherFormatError: Reason.OTHER_FORMAT,
    SwitchedOffError: Reason.SWITCHED_OFF,
    UnapprovedError: Reason.UNAPPROVED,
    CheckCancelledError: Reason.CANCELLED,
}


def own_bug(bug: BaseException) -> ModelError:
    return ModelError(f"paritop itself failed ({bug!r}). Please report it", "".join(traceback.format_exception(bug)))


def result_from_error(cell: Cell, device: str, seed: int, problem: ParitopError) -> Result:
    kind = format_of(cell.pair.converted)
    return Result(
        source=cell.pair.source,
        converted=cell.pair.converted,
        device=device,
        target=cell.target,
        runtime=kind.runtime if kind else None,
        seed=seed,
        verdict=next((verdict for cause, verdict in _VERDICTS.items() if isinstance(problem, cause)), Verdict.ERROR),
        message=problem.message,
        detail=problem.detail,
        reason=_REASONS.get(type(problem)),
    )
