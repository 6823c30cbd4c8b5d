"""Telling how far an inspection has come, no more often than anyone can read."""

import time
from collections.abc import Callable

from paritop.events import Inspecting
from paritop.results import Cell

INTERVAL_SECONDS = 0.5


class StepReporter:
    """Reports an inspection's progress at intervals. One that ends within the first interval reports nothing."""

    def __init__(self, cell: Cell, emit: Callable[[Inspecting], None]) -> None:
        self._cell, self._emit = cell, emit
        self._due = time.monotonic() + INTERVAL_SECONDS

    def __call__(self, step: str, share: float) -> None:
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + INTERVAL_SECONDS
            self._emit(Inspecting(self._cell, step, int(100 * share)))
