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
