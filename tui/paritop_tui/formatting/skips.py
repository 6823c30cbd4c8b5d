"""Tells the skips that paritop.toml asks for from those that leave a gap."""

from paritop.results import Reason, Result

_LABELS: dict[Reason | None, str] = {
    Reason.EXCLUDED: "excluded",
    Reason.REFERENCE_TARGET: "reference",
    Reason.SWITCHED_OFF: "off",
}


def is_intended_skip(result: Result) -> bool:
    """Whether the cell is not meant to run. Switching a target off is soon forgotten, so that does leave a gap."""
    return result.reason in (Reason.EXCLUDED, Reason.REFERENCE_TARGET)


def skip_label(result: Result) -> str:
    """One word for why the user's own choice skipped the cell. It is empty for any other result."""
    return _LABELS.get(result.reason, "")
