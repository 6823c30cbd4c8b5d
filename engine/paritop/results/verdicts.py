"""The verdicts, and the cells that they are about."""

from enum import StrEnum
from typing import NamedTuple

HOST = "host"


class Verdict(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    INCONCLUSIVE = "inconclusive"
    ERROR = "error"
    SKIPPED = "skipped"


ONLY_ROUNDING = "No operator is wrong: this is what its rounding costs"
GIVE_DATA = "Check it on real inputs with --data, since generated ones say little about its accuracy"
"""Two sentences in the message of a `Reason.COSTLY` result. Reports show them apart from its figures."""


class Reason(StrEnum):
    """Why a verdict is what it is, for the cases that programs treat specially. Later releases may add more."""

    NO_SIGNAL = "no_signal"
    """`inconclusive`: the output hardly responds to the inputs, so agreement proves nothing."""
    NOT_FINITE = "not_finite"
    """`fail`: one side has NaN or infinity where the other has a number."""
    COSTLY = "costly"
    """`inconclusive` or `fail`: no operator is wrong, but its rounding costs much."""
    EXCLUDED = "excluded"
    """`skipped`: paritop.toml excludes the cell."""
    REFERENCE_TARGET = "reference_target"
    """`skipped`: the pair's other targets are compared with this one."""
    OTHER_FORMAT = "other_format"
    """`skipped`: the target's runtime does not take the format."""
    SWITCHED_OFF = "switched_off"
    """`skipped`: the user switched the target off."""
    UNAPPROVED = "unapproved"
    """`error`: the cell needs a command that the user has not approved."""
    CANCELLED = "cancelled"
    """`error`: the user stopped the check."""
    DOUBTFUL_DATA = "doubtful_data"
    """`inconclusive`: the data lies far from a calibrated range, or the source itself does no better than chance."""
    CALIBRATION = "calibration"
    """`fail`: it was calibrated on other inputs than the source takes. `inconclusive`: that may be so."""
    UNTESTED = "untested"
    """`inconclusive`: all that was tested agrees, and a fault may well lie in what was not."""
    TOKENIZER = "tokenizer"
    """`fail`: the tokenizer, the special tokens or the chat template that it brings are not the source's."""
    UNREPEATABLE = "unrepeatable"
    """`fail`: the target's first run and a later one give different answers to the same inputs."""
    WITHIN_CHANCE = "within_chance"
    """`inconclusive`: the task misses a limit by no more than chance explains. See `TaskResult.samples_needed`."""


class Pair(NamedTuple):
    """A source and one model converted from it, as paths relative to the folder."""

    source: str
    converted: str


class Cell(NamedTuple):
    """One pair on one target."""

    pair: Pair
    target: str
