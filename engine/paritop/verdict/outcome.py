"""The outcome of applying a tolerance rule to the samples so far."""

from dataclasses import dataclass

from paritop.results import Tolerance

NO_SIGNAL = "no signal"
"""The headline of an output that showed nothing to compare."""


@dataclass(frozen=True)
class RuleOutcome:
    """Whether an output meets its tolerance, and why not."""

    passed: bool
    headline: str
    message: str
    """Why the output did not pass."""
    tolerance: Tolerance
    unproven: str = ""
    """Why the outcome proves nothing either way. Empty if it is conclusive."""
    no_signal: bool = False
    """The output showed nothing to compare."""
    on_stress: bool = False
    """Only the sample of very large inputs failed."""


def describe_not_finite(count: int, *, source_has_inf: bool, conversion_is_finite: bool) -> str:
    """Say which model has the NaN or the infinity. A conversion can also lose an infinity of the source's."""
    values = "1 value is" if count == 1 else f"{count} values are"
    if conversion_is_finite:
        return f"{values} infinite in the source, but finite in the conversion"
    if source_has_inf:
        return f"{values} NaN or infinite in one model, and something else in the other"
    return f"{values} NaN or infinite in the conversion, but not in the source"
