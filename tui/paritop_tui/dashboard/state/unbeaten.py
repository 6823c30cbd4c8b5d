"""Which of a source's conversions are worth shipping: those that no other beats on quality, size and latency."""

from collections.abc import Iterable

from paritop.history.changes import Direction
from paritop.results import Reason, Result
from paritop_tui.dashboard.state.cell_state import of_outputs

LATENCY_FACTOR, LATENCY_FLOOR_MS = 2.0, 0.1
"""Checks share the processors, so one file's latency varies. Only a difference beyond both of these counts."""
SIZE_FACTOR = 1.02
"""Less is a matter of names and metadata."""


def is_candidate(result: Result) -> bool:
    """Whether its operators are right, and the only question is what its rounding costs."""
    is_sound = result.passed or result.reason in (Reason.COSTLY, Reason.WITHIN_CHANCE)
    return is_sound and bool(result.outputs) and not result.first_divergence


def advantages(one: Result, other: Result) -> list[str]:
    """In what `one` beats `other`. It is empty unless it is at least as good in everything, on the same data."""
    if (one.samples, one.data and one.data.name) != (other.samples, other.data and other.data.name):
        return []
    # Against each other, each can be the worse: one score may rise and another fall.
    directions = of_outputs(other, one).direction, of_outputs(one, other).direction
    leads = {
        "closer to the source": -1 if directions[0] is Direction.WORSE else int(directions[1] is Direction.WORSE),
        "smaller": _lead(one.converted_bytes, other.converted_bytes, SIZE_FACTOR, 0),
        "faster": _lead(one.latency_ms, other.latency_ms, LATENCY_FACTOR, LATENCY_FLOOR_MS),
    }
    return [] if min(leads.values()) < 0 else [words for words, lead in leads.items() if lead]


def _lead(cost: float | None, other: float | None, factor: float, floor: float) -> int:
    """1 if the cost is clearly the lower, and -1 if it is clearly the higher, or may be."""
    if cost is None or other is None:
        return 0 if cost is other else -1
    return (other > cost * factor + floor) - (cost > other * factor + floor)


def unbeaten(candidates: Iterable[Result]) -> list[Result]:
    """With margins, beating can go in a circle. So a file that is beaten beats no later one, and one always remains."""
    front: list[Result] = []
    for result in candidates:
        if not any(advantages(each, result) for each in front):
            front = [*(each for each in front if not advantages(result, each)), result]
    return front
