"""Advice that is worked out in the background, while the checks go on."""

import asyncio
import shutil
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from paritop.advice import delivery
from paritop.advice.checked_cell import CheckedCell
from paritop.advice.progress import Countdown
from paritop.checks.error_results import own_bug
from paritop.checks.resources import CheckResources
from paritop.checks.spec import CheckSpec
from paritop.core.concurrency import spawn
from paritop.core.waiting import stall_limit
from paritop.errors import CheckCancelledError, ParitopError
from paritop.formats.registry import FORMATS
from paritop.layers.inspection import LayerInspection
from paritop.live.scheduling.job import Job
from paritop.results import Advice, Cell
from paritop.runners.workers import HostWorkers
from paritop.targets.inspected_model import ReportStep, ignore_step
from paritop.workspace.snapshots import SnapshotStore

if TYPE_CHECKING:
    from paritop.advice.adviser import Advised


class AdviceJob:
    """The advice for one cell, on its files and its data as they were when it was asked for."""

    def __init__(self, spec: CheckSpec, conversion: Path) -> None:
        self.progress = Countdown()
        """It has the `step`, the `share` that is done and the `seconds_left`."""
        self.advice: Advice | None = None
        self.problem: ParitopError | None = None
        """Either `advice` or `problem` is set once the job is over."""
        self._spec, self._conversion = spec, conversion
        self._over = asyncio.Event()
        self._advised: Advised | None = None
        self._task: asyncio.Task[None] | None = None
        self._folder: Path | None = None
        self._listeners: list[ReportStep] = [self.progress]

    @property
    def done(self) -> bool:
        return self._over.is_set()

    @property
    def has_file(self) -> bool:
        """Whether there is a file to write that differs from the conversion."""
        return self._advised is not None and self._advised.model not in (None, self._spec.converted)

    async def result(self) -> Advice:
        """Wait for the advice, or raise ParitopError with the reason. Cancelling this does not stop the job."""
        await self._over.wait()
        if self.problem:
            raise self.problem
        assert self.advice
        return self.advice

    def cancel(self) -> None:
        if not self.done:
            self._drop(CheckCancelledError("The advice was stopped. Ask for it again"))

    async def write(self, path: Path | str | None = None) -> Path:
        """Write the advised file, by default beside the conversion under a free name. It replaces nothing."""
        await self.result()
        assert self._advised
        place = self._free_name() if path is None else Path(path)
        await delivery.deliver(self._advised, self._conversion, place)
        return place

    def _free_name(self) -> Path:
        return delivery.free_name(self._conversion, FORMATS[self._spec.converted.format])

    def _drop(self, why: ParitopError) -> None:
        self.advice, self.problem, self._advised = None, why, None
        if self._task and not self.done:
            self._task.cancel()
        elif self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)
        self._over.set()


class AdviceDesk:
    """Runs advice jobs one at a time, on workers of their own and at a low priority, so that no check has to wait."""

    def __init__(self, folder: Path, workers: HostWorkers, resources: CheckResources) -> None:
        self._folder, self._foreground, self._resources = folder, workers, resources
        self._jobs: dict[tuple[Cell, int | None], AdviceJob] = {}
        self._tasks: set[asyncio.Task[Any]] = set()
        self._turn = asyncio.Lock()
        self._store: SnapshotStore | None = None

    def start(self, cell: Cell, checked: Job, keep: int | None, report: ReportStep = ignore_step) -> AdviceJob:
        """Start an advice job for a cell, or return the running or finished one for the same spec."""
        from paritop.advice.adviser import require_count

        require_count(keep)
        assert checked.check
        spec, job = checked.check.check_spec, self._jobs.get((cell, keep))
        if job and job._spec == spec and not job.problem:
            job._listeners.append(report)
            return job
        job = self._jobs[cell, keep] = AdviceJob(spec, self._folder / spec.converted.name)
        job._listeners.append(report)

        async def finished() -> CheckedCell:
            await checked.done.wait()
            assert checked.check and checked.result is not None
            return CheckedCell(checked.check, checked.found or LayerInspection(), checked.result)

        job._task = spawn(self._tasks, self._work(job, finished, keep))
        return job

    def keep_only(self, specs: Mapping[Cell, CheckSpec]) -> None:
        """Drop the jobs whose cell has other files, data or settings by now, since they are about another verdict."""
        for (cell, keep), job in list(self._jobs.items()):
            if specs.get(cell) != job._spec:
                del self._jobs[cell, keep]
                job._drop(ParitopError(f"{cell.pair.converted} or its inputs have changed. Ask for advice again"))

    async def close(self) -> None:
        for job in self._jobs.values():
            job._drop(CheckCancelledError("The engine has stopped. Ask for advice while it runs"))
        await asyncio.gather(*self._tasks, return_exceptions=True)
        if self._store:
            self._store.close()

    async def _work(self, job: AdviceJob, finished: Callable[[], Awaitable[CheckedCell]], keep: int | None) -> None:
        from paritop.advice.adviser import Adviser

        def tell(step: str, share: float) -> None:
            for listener in job._listeners:
                listener(step, share)

        workers = HostWorkers(background_of=self._foreground)
        try:
            cell = await finished()
            async with self._turn, stall_limit("working out the advice", job._spec.options.timeout):
                self._store = self._store or SnapshotStore()
                job._folder = self._store.new_folder()
                adviser = Adviser(workers, self._resources, job._folder)
                job._advised = await adviser.advise(cell, keep, job._free_name().name, tell)
                job.advice = job._advised.advice
        except ParitopError as problem:
            job.problem = problem
        except Exception as bug:
            job.problem = own_bug(bug)
        finally:
            job._over.set()
            await workers.close()
            if job.problem and job._folder:
                shutil.rmtree(job._folder, ignore_errors=True)
