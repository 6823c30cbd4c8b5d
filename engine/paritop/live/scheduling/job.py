"""The state of one cell."""

import asyncio
from dataclasses import dataclass, field

from paritop.checks.check import Check
from paritop.checks.spec import CheckSpec
from paritop.layers.inspection import LayerInspection
from paritop.results import Result, Verdict


@dataclass
class Job:
    basis: CheckSpec | Result | None = None
    """What `task` or `result` comes from."""
    check: Check | None = None
    task: asyncio.Task[None] | None = None
    result: Result | None = None
    waiting: str = ""
    """Why `result` is not current, while no task is running."""
    forced: bool = False
    inspection: asyncio.Task[None] | None = None
    found: LayerInspection | None = None
    inspected: Check | None = None
    """The check that `found` comes from: its own, or the host's."""
    settled: asyncio.Event = field(default_factory=asyncio.Event)
    """Set once `found` is final for `basis`. The pair's other targets wait for it, through any rerun."""
    retry: asyncio.TimerHandle | None = None
    mishaps: int = 0
    """How often in a row a worker or a device was lost for this `basis`."""

    @property
    def device(self) -> str | None:
        return self.basis.target.device if isinstance(self.basis, CheckSpec) else None

    @property
    def failed(self) -> bool:
        return self.result is not None and self.result.verdict is Verdict.FAIL

    @property
    def current(self) -> bool:
        """Whether `result` stands. A quantized model's pass does not until its layers are done."""
        overturnable = self.inspecting and self.result is not None and self.result.outputs_only
        return not (self.task or self.waiting or overturnable)

    @property
    def inspecting(self) -> bool:
        return self.inspection is not None and not self.inspection.done()

    def cancel(self) -> None:
        """Stop its check, if that is running."""
        if self.task:
            self.task.cancel()
            self.task = self.basis = None

    def discard(self) -> None:
        """Stop all that is being done for it."""
        self.cancel()
        self.found = self.inspected = None
        self.settled.clear()
        if self.inspection:
            self.inspection.cancel()
        if self.retry:
            self.retry.cancel()
        self.inspection = self.retry = None
