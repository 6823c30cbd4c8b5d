"""How far the advice has come, and how long the rest will take."""

import time
from collections.abc import Callable

from paritop.targets.inspected_model import ReportStep

_LEAST_SHARE, _LEAST_SECONDS = 0.03, 1.0
"""How much must be done before the time left is estimated."""


class Progress:
    """Tracks progress in runs of the model. The work ahead is estimated, and the share never goes back."""

    def __init__(self, report: ReportStep) -> None:
        self._report, self._step = report, ""
        self._left = self._share = 0.0

    def expect(self, runs: float) -> None:
        """Set the number of runs that are expected from now until the end."""
        self._left = runs

    def begin(self, step: str) -> None:
        self._step = step
        self._report(step, self._share)

    def advance(self, runs: float) -> None:
        runs = min(runs, self._left / 2)
        if runs:
            self._share += (1 - self._share) * runs / self._left
            self._left -= runs
        self._report(self._step, self._share)


class Countdown:
    """Follows the reports of one piece of advice. It is a `ReportStep`."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.step, self.share = "waiting for its turn", 0.0
        self._clock = clock
        self._started = self._advanced = clock()

    def __call__(self, step: str, share: float) -> None:
        if share != self.share or not share:
            self._advanced = self._clock()
        self.step, self.share = step, share
        self._started = self._started if share else self._advanced

    @property
    def seconds_left(self) -> float | None:
        """The estimated time left. None until enough has been done to tell."""
        if self.share < _LEAST_SHARE or (spent := self._advanced - self._started) < _LEAST_SECONDS:
            return None
        left = spent * (1 - self.share) / self.share
        return max(left - (self._clock() - self._advanced), left / 4)
