"""The state of one cell."""

import asyncio
from collections import Counter
from dataclasses import dataclass, field
from enum import Enum, auto

from paritop.checks.check import Check
from paritop.checks.spec import CheckSpec
from paritop.errors import RunnerLostError
from paritop.events import Stage
from paritop.layers.inspection import LayerInspection
from paritop.results import Reason, Result


class Phase(Enum):
    """How far the work on a cell has come. It goes down this list, and may skip the two inspections."""

    NEW = auto()
    CHECKING = auto()
    """Its samples are waiting for their turn, or running."""
    TESTING = auto()
    """Its outputs are not conclusive, so the verdict waits for the tests of its operators."""
    EXPLAINING = auto()
    """It has its verdict, and its layers are being inspected to explain that."""
    DONE = auto()


@dataclass
class Job:
    basis: CheckSpec | Result | None = None
    """The spec or the ready-made result that `task` or `result` comes from."""
    phase: Phase = Phase.NEW
    task: asyncio.Task[None] | None = None
    check: Check | None = None
    result: Result | None = None
    announced: bool = False
    """Whether listeners have been told `result`."""
    held: Stage | None = None
    """Why it is not current whatever its phase, such as a file that is being written."""
    forced: bool = False
    found: LayerInspection | None = None
    inspected: Check | None = None
    """The check that the layers of `found` come from: its own, or the host's."""
    done: asyncio.Event = field(default_factory=asyncio.Event)
    """Set in the last phase. The pair's other targets wait for it, through any rerun."""
    retry: asyncio.TimerHandle | None = None
    mishaps: Counter[type[RunnerLostError]] = field(default_factory=Counter)
    """How often a worker or a device was lost for this `basis`. Each kind of loss has retries of its own."""

    @property
    def device(self) -> str | None:
        return self.basis.target.device if isinstance(self.basis, CheckSpec) else None

    @property
    def current(self) -> Result | None:
        return None if self.held else self.result

    @property
    def busy(self) -> bool:
        return self.phase not in (Phase.NEW, Phase.DONE) and not self.held

    def hold(self, why: Stage) -> None:
        """Mark the result as not current, and cancel a running check, which then starts anew.

        An inspection goes on, since a file is often saved with the same content.
        """
        self.held = why
        if self.phase is Phase.CHECKING or (self.result is not None and self.result.reason is Reason.CANCELLED):
            self.discard()

    def discard(self) -> None:
        """Stop all that is being done for it, so that it starts anew."""
        for work in (self.task, self.retry):
            if work:
                work.cancel()
        self.basis = self.task = self.retry = self.result = self.found = self.inspected = None
        self.phase, self.announced = Phase.NEW, False
        self.done.clear()
