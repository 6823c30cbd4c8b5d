"""A conversion's latency once it is warm, and how much of it an accelerator took."""

from collections.abc import Hashable
from dataclasses import replace
from statistics import median, quantiles

from paritop.core.acceleration import Acceleration
from paritop.results import Result
from paritop.targets.target import Session


class RunLog:
    """Collects the latency and the accelerator's report from a session's runs."""

    def __init__(self) -> None:
        self._acceleration: Acceleration | None = None
        self._warm: set[Hashable] = set()
        self._times_ms: list[float] = []
        self._has_clock = False

    async def add(self, session: Session, shapes: Hashable) -> None:
        """Record the last run.

        The first on each `shapes` is not timed, since it allocates memory or compiles shaders.
        """
        if shapes not in self._warm:
            self._warm.add(shapes)
            self._has_clock |= session.latency_ms is not None
            self._acceleration = await session.acceleration()
        elif session.latency_ms is not None and not self._is_software:
            self._times_ms.append(session.latency_ms)

    @property
    def _is_software(self) -> bool:
        return bool(self._acceleration and self._acceleration.is_software)

    @property
    def has_only_warmed_up(self) -> bool:
        """Whether it has had only warm-up runs, so that one more on known shapes would give a latency."""
        return self._has_clock and not self._times_ms and not self._is_software

    def with_latency(self, result: Result) -> Result:
        times, quartiles = self._times_ms, None
        if len(times) > 1:
            low, _, high = quantiles(times, method="inclusive")
            quartiles = low, high
        typical = median(times) if times else None
        return replace(result, latency_ms=typical, latency_quartiles_ms=quartiles, timed_runs=len(times))

    def with_acceleration(self, result: Result) -> Result:
        found = self._acceleration
        return replace(result, acceleration=found, notes=(*_notes(found), *result.notes)) if found else result


def _notes(found: Acceleration) -> list[str]:
    notes = []
    if found.is_software:
        notes.append(f"It ran on {found.adapter or 'its GPU'}, a software driver, so its latency is left out.")
    elif found.adapter:
        notes.append(f"It ran on {found.adapter}.")
    if share := _share(found):
        notes.append(f"The accelerator took {share}.")
    return notes


def _share(found: Acceleration) -> str:
    """Words such as "12 of 14 operators, and left GATHER to the CPU". Empty if the runtime does not tell."""
    left = ", ".join(dict.fromkeys(found.fallen_back))
    if found.taken is None or found.operators is None:
        return left and f"a part of it, and left {left} to the CPU"
    if found.taken >= found.operators:
        return f"all {found.operators} operators" if found.operators > 1 else "its one operator"
    return f"{found.taken} of {found.operators} operators, and left {left or 'the rest'} to the CPU"
