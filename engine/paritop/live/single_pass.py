"""Reading a folder once, for the commands that need its pairs or one check and no engine."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from paritop.checks.check import Check
from paritop.checks.error_results import result_from_error
from paritop.checks.resources import CheckResources
from paritop.checks.spec import CheckSpec, SampleObserver
from paritop.core.concurrency import running
from paritop.core.model import timeout_for
from paritop.core.waiting import stall_limit
from paritop.errors import UsageError
from paritop.live.planning.cells import CellPlanner
from paritop.live.planning.controls import Controls
from paritop.live.planning.models_folder import ModelsFolder
from paritop.live.planning.targets import TargetList
from paritop.results import Cell, Result
from paritop.runners.approvals import Approvals
from paritop.runners.workers import HostWorkers
from paritop.settings import Settings


@dataclass(frozen=True)
class SinglePass:
    workers: HostWorkers
    resources: CheckResources
    planner: CellPlanner

    def check(self, target: str, observer: SampleObserver | None = None) -> Check | Result:
        """The check of the first pair on a target, not yet run, or the result that says why there can be none."""
        cell = Cell(self.planner.pairs()[0], target)
        planned = self.planner.cells().get(cell)
        if isinstance(planned, Result):
            return planned
        if not isinstance(planned, CheckSpec):
            absent = UsageError(f"there is no target {target}. Attach its device, or correct the name")
            return result_from_error(cell, target, 0, absent)
        return Check(cell, planned, self.resources, None, lambda progress: None, observer)


def _is_paired(folder: ModelsFolder) -> bool:
    """Pair the models once all are read, and tell whether that is done. Pairing may start reading a further folder."""
    if not any(entry.task for entry in folder.catalog.entries.values()):
        folder.replan()
    return not any(entry.task for entry in folder.catalog.entries.values())


@asynccontextmanager
async def single_pass(folder: ModelsFolder, settings: Settings) -> AsyncIterator[SinglePass]:
    """Read and pair every model of the folder and list the devices, for use within the block."""
    workers, resources, controls = HostWorkers(), CheckResources(), Controls(settings)
    changed, crashes = asyncio.Event(), list[BaseException]()
    targets = TargetList(workers, controls, changed.set, follow=False)

    approvals = Approvals(folder.path, settings.allow_commands)

    def crashed(bug: BaseException) -> None:
        crashes.append(bug)
        changed.set()

    async with AsyncExitStack() as stack:
        folder.open(workers, approvals, changed.set, live=False)
        stack.callback(folder.delete_copies)
        stack.callback(resources.cache.close)
        for part in (workers, resources.functions, resources.processors, folder.catalog):
            stack.push_async_callback(part.close)
        await stack.enter_async_context(running(targets.monitor.run(), crashed))
        async with stall_limit("listing the folder", settings.timeout or 0):
            await folder.scan(settings)
        while not targets.monitor.listed or not _is_paired(folder):
            await changed.wait()
            changed.clear()
            if crashes:
                raise crashes[0]
        listed = targets.update(folder.config, folder.path, folder.survey.files)
        largest = max((model.size for model in folder.models.values()), default=0)
        async with stall_limit("running the models", max(settings.timeout or 0, timeout_for(largest))):
            yield SinglePass(workers, resources, CellPlanner(folder, controls, listed, approvals, {}))
