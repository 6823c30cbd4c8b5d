"""Which of a source's conversions are worth shipping: those that no other beats on quality, size and latency."""

from collections.abc import Collection, Iterable

from paritop.history.changes import Direction, of_outputs
from paritop.results import HOST, Cell, Reason, Result
from paritop_tui.formatting.units import time_ms

LEGEND = "★ no other file beats it (☆ if it does not pass)"
LATENCY_FACTOR, LATENCY_FLOOR_MS = 2.0, 0.1
"""Checks share the processors, so one file's latency varies. Only a difference beyond both of these counts."""
SIZE_FACTOR = 1.02
"""Sizes within this factor count as equal, since names and metadata account for as much."""


def candidates(results: Collection[Result]) -> list[Result]:
    """The results whose operators are right, so that the only question is what their rounding costs.

    An operator that is wrong on the host may be wrong in the file, whatever another target shows.
    """
    wrong = {each.converted for each in results if each.first_divergence and each.cell.target == HOST}
    sound = (each for each in results if each.passed or each.reason in (Reason.COSTLY, Reason.WITHIN_CHANCE))
    return [each for each in sound if each.outputs and not each.first_divergence and each.converted not in wrong]


def advantages(one: Result, other: Result) -> list[str]:
    """The respects in which `one` beats `other`. Empty unless it is at least as good in all, on the same data."""
    if (one.samples, one.data and one.data.name) != (other.samples, other.data and other.data.name):
        return []
    # Against each other, each can be the worse: one score may rise and another fall.
    directions = of_outputs(other, one).direction, of_outputs(one, other).direction
    leads = {
        "closer to the source": -1 if directions[0] is Direction.WORSE else int(directions[1] is Direction.WORSE),
        "smaller": _lead(one.converted_bytes, other.converted_bytes, SIZE_FACTOR, 0),
        "faster": _lead(time_ms(one), time_ms(other), LATENCY_FACTOR, LATENCY_FLOOR_MS),
    }
    return [] if min(leads.values()) < 0 else [words for words, lead in leads.items() if lead]


def _lead(cost: float | None, other: float | None, factor: float, floor: float) -> int:
    """1 if the cost is clearly the lower, and -1 if it is clearly the higher, or may be."""
    if cost is None or other is None:
        return 0 if cost is other else -1
    return (other > cost * factor + floor) - (cost > other * factor + floor)


def unbeaten(results: Collection[Result], files: int) -> dict[Cell, Result]:
    """The results of one source that no other beats on the same target. There are none if it has only one file."""
    sound = candidates(results) if files > 1 else []
    targets = dict.fromkeys(each.cell.target for each in sound)
    return {one.cell: one for on in targets for one in _front(each for each in sound if each.cell.target == on)}


def star(result: Result) -> str:
    """The mark of one that is unbeaten."""
    return "★" if result.passed else "☆"


def _front(results: Iterable[Result]) -> list[Result]:
    """The results that no other beats.

    With margins, beating can go in a circle. So a file that is beaten beats no later one, and one always remains.
    """
    front: list[Result] = []
    for result in results:
        if not any(advantages(each, result) for each in front):
            front = [*(each for each in front if not advantages(result, each)), result]
    return front
