"""Telling the skips that paritop.toml asks for from those that leave a gap."""

from paritop.results import Reason, Result

_INTENDED: dict[Reason | None, str] = {Reason.EXCLUDED: "excluded", Reason.REFERENCE_TARGET: "reference"}


def intended_skip(result: Result) -> str:
    """One word, "excluded" or "reference", for a cell that is not meant to run. Otherwise empty."""
    return _INTENDED.get(result.reason, "")


def switched_off(result: Result) -> bool:
    """A key did it, and is soon forgotten, so it does leave a gap."""
    return result.reason is Reason.SWITCHED_OFF
