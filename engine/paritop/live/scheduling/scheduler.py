"""Keeping each cell's result in step with what it should be computed from."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from paritop.checks.check import Check
from paritop.checks.error_results import own_bug
from paritop.checks.memory_needs import is_large
from paritop.checks.replay import replay
from paritop.checks.resources import CheckResources
from paritop.checks.spec import CheckSpec
from paritop.core.concurrency import spawn
from paritop.core.waiting import stall_limit
from paritop.errors import (
    CheckCancelledError,
    DiskFullError,
    ParitopError,
    RunnerHungError,
    RunnerLostError,
    UsageError,
)
from paritop.events import Event, Finished, Inspected, Inspecting, Pending, Stage
from paritop.layers import other_targets
from paritop.layers.calibration import InputStyle
from paritop.layers.inspection import LayerInspection
from paritop.layers.inspector import LayerInspector
from paritop.layers.need import needs_inspection
from paritop.live.planning.cells import CellPlan
from paritop.live.scheduling.job import Job, Phase
from paritop.live.scheduling.memory_budget import MemoryBudget
from paritop.live.scheduling.progress import StepReporter
from paritop.live.scheduling.turns import Turns
from paritop.results import HOST, Cell, Pair, Result
from paritop.targets.host import HostTarget
from paritop.targets.inspected_model import ReportStep
from paritop.targets.target import Target
from paritop.values import Values
from paritop.verdict.decision import failing_probe, is_settled, so_far
from paritop.verdict.evidence import Standing

_YIELD_SECONDS = 2.0
"""How long an inspection waits for other checks to finish first. It is limited because one of them may hang."""
RETRY_SECONDS = (1, 3, 10)
"""The delays before retries after losing a worker, which may have been killed from outside. A hang gets one retry."""


class Scheduler:
    def __init__(
        self,
        resources: CheckResources,
        inspector: LayerInspector,
        memory: MemoryBudget,
        emit: Callable[[Event], None],
        on_change: Callable[[], None],
        on_retry: Callable[[], None] | None,
    ) -> None:
        """`on_retry` asks for an `update`. Without it only an inspection that crashed is tried again."""
        self.first: Pair | None = None
        """The pair whose checks go before all others. After them, the latest to be planned go first."""
        self._emit, self._on_change, self._on_retry = emit, on_change, on_retry
        self._updates = 0
        self._resources, self._inspector, self._memory = resources, inspector, memory
        self._jobs: dict[Cell, Job] = {}
        self._tasks: set[asyncio.Task[Any]] = set()
        self._slots: dict[str, Turns] = {}

    @property
    def busy(self) -> bool:
        return any(job.busy for job in self._jobs.values())

    @property
    def cells(self) -> list[Cell]:
        return list(self._jobs)

    def results(self) -> dict[Cell, Result | None]:
        """Each cell's current result, or None where it has none."""
        return {cell: job.current for cell, job in self._jobs.items()}

    def check_specs(self) -> dict[Cell, CheckSpec]:
        """The spec that each cell's result comes from, or will."""
        return {cell: job.check.check_spec for cell, job in self._jobs.items() if job.check}

    async def values(self, cell: Cell, sample: int, layer: str | None) -> Values:
        job = self._jobs.get(cell)
        if job is None or job.result is None or job.held:
            raise ParitopError(f"{cell.pair.converted} has no current result on {cell.target}. Wait for its check")
        if not job.check or not job.result.outputs:
            raise ParitopError(f"Nothing was compared: {job.result.message}")
        probe = failing_probe(job.check.outputs.evidence, job.found.evidence if job.found else None)
        which = probe if probe and sample == job.result.samples else sample
        if isinstance(which, int) and not 0 <= sample < job.result.samples:
            raise UsageError(f"there is no sample {sample}. Choose one from 0 to {job.result.samples - 1}")
        if layer is None:
            return await replay(job.check, which, bool(job.found and job.found.has_fault))
        if not (job.found and job.inspected and layer in job.found.matches):
            raise ParitopError(f"{layer} has no known counterpart in {cell.pair.converted}. Choose an aligned layer")
        return await self._inspector.values(job.inspected, job.found.matches[layer], which)

    def for_advice(self, cell: Cell) -> tuple[Cell, Job]:
        """The cell and the job to base advice on.

        Advice runs on the host's CPU, so any other cell uses the host's. Both must then pass, or neither.
        """
        own = self._jobs.get(cell)
        target = own.basis.target if own and isinstance(own.basis, CheckSpec) else None
        chosen = cell if isinstance(target, HostTarget) and not target.options.gpu else Cell(cell.pair, HOST)
        job = self._jobs.get(chosen)
        if job is None or job.current is None or not job.check:
            raise ParitopError(f"{cell.pair.converted} has no result with figures on the host. Wait for its check")
        if own and own.current is not None and job.current.passed != own.current.passed:
            raise ParitopError(
                f"Advice is worked out on the host, where the verdict is {job.current.verdict}, and on {cell.target} "
                f"it is {own.current.verdict}. So it would not be about this cell: see its detail"
            )
        return chosen, job

    def force(self, cells: Iterable[Cell]) -> None:
        """Run these again at the next `update`, both sides, even if nothing changed or watching is paused."""
        jobs = list(filter(None, map(self._jobs.get, cells)))
        self._resources.cache.forget({job.check.check_spec.source for job in jobs if job.check})
        for job in jobs:
            job.discard()
            job.forced = True

    def cancel(self, cells: Iterable[Cell]) -> int:
        """Stop the work on these. A verdict that is already final stays, without its layers."""
        stopped = CheckCancelledError("its check was cancelled. Run it again")
        busy = [(cell, job) for cell in cells if (job := self._jobs.get(cell)) and job.busy]
        for cell, job in busy:
            assert job.task and job.check
            job.task.cancel()
            job.task = None
            self._advance(job, cell, Phase.DONE, job.check.error_result(stopped) if job.result is None else job.result)
        return len(busy)

    def update(self, plans: Mapping[Cell, CellPlan], targets: Mapping[str, Target], paused: bool) -> None:
        """Start, hold or discard jobs to match the plans. `plans` lists each pair's host cell before its others."""
        self._updates += 1
        for cell in self._jobs.keys() - plans.keys():
            self._jobs[cell].discard()
            self._resources.failing_probes.pop(cell, None)
        self._jobs = {cell: self._jobs.get(cell) or Job() for cell in plans}
        for cell, planned in plans.items():
            job, device = self._jobs[cell], targets[cell.target].device
            if isinstance(planned, Stage):
                self._hold(job, Pending(cell, planned, device=device))
                continue
            if planned == job.basis:
                if job.held:
                    job.held = None
                    self._publish(job, cell)
            elif paused and not job.forced:
                self._hold(job, Pending(cell, Stage.PAUSED, device=device))
            else:
                self._hold(job, Pending(cell, Stage.QUEUED, device=device))
                job.discard()
                if job.forced or job.check is None or job.check.check_spec != planned:
                    job.mishaps.clear()
                job.basis, job.check, job.held, job.forced = planned, None, None, False
                if isinstance(planned, CheckSpec):
                    self._start(cell, job, planned)
                else:
                    self._advance(job, cell, Phase.DONE, planned)

    async def close(self) -> None:
        for job in self._jobs.values():
            job.discard()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _hold(self, job: Job, why: Pending) -> None:
        is_news = job.held != why.stage
        job.hold(why.stage)
        if is_news:
            self._emit(why)

    def _start(self, cell: Cell, job: Job, check_spec: CheckSpec) -> None:
        def report(event: Pending | Inspecting) -> None:
            if job.task is task and not job.held:
                self._emit(event)

        async def work() -> None:
            try:
                async with stall_limit(f"checking {cell.pair.converted}", check_spec.options.timeout):
                    await steps()
            except RunnerLostError as loss:
                check.lost = loss.bare()
                if job.task is task:  # A verdict that is already final stays, without its layers.
                    self._advance(job, cell, Phase.DONE, check.error_result(loss) if job.result is None else job.result)
                    self._consider_retry(cell, job, loss)

        async def steps() -> None:
            if leading and (check_spec.target.device == HOST or is_large(check_spec)):
                await leading.mapped.wait()  # Not while holding the turn or the memory that it needs.
            turns = self._slots.setdefault(check_spec.target.device, Turns(check_spec.target.slots))
            # The memory comes first, so that waiting for it keeps no small check from its turn.
            async with self._memory.holding(check_spec), turns.take(lambda: (cell.pair != self.first, -update)):
                result = await check.run()
                await self._inspector.screening.run(check)
            check.release_waiters()
            if job.task is not task:  # An old result never overwrites a newer one.
                return
            found = inspected = None
            if needs_inspection(check):
                settled = is_settled(check.outputs.evidence)
                self._advance(job, cell, *((Phase.EXPLAINING, result) if settled else (Phase.TESTING, None)))
                self._on_change()
                found, inspected = await self._inspect(check, leader, StepReporter(cell, report))
                result = found.result(check.outputs.evidence)
            if job.task is task:
                job.found, job.inspected = found, inspected
                result = self._remember_failing_probe(cell, check, found, result)
                self._advance(job, cell, Phase.DONE, result)
                self._consider_retry(cell, job, check.lost or check.crashed_on_guess or (found.lost if found else None))

        def report_bug(ended: asyncio.Task[None]) -> None:
            if not ended.cancelled() and (bug := ended.exception()) and job.task is ended:
                self._advance(job, cell, Phase.DONE, check.error_result(own_bug(bug)))

        leader, update = self._leader(cell, check_spec), self._updates
        leading = leader.check if leader else None
        check = job.check = Check(cell, check_spec, self._resources, leading, report)
        job.phase = Phase.CHECKING
        task = job.task = spawn(self._tasks, work())
        task.add_done_callback(lambda _: self._on_change())
        task.add_done_callback(lambda _: check.release_waiters())
        task.add_done_callback(report_bug)

    def _remember_failing_probe(
        self, cell: Cell, check: Check, found: LayerInspection | None, result: Result
    ) -> Result:
        """Remember the probe that failed, so that the next check tries it first and says so once it agrees."""
        remembered = self._resources.failing_probes
        if probe := failing_probe(check.outputs.evidence, found.evidence if found else None):
            remembered[cell] = probe
        elif (
            result.passed and (probe := remembered.pop(cell, None)) and probe in check.outputs.evidence.probes.compared
        ):
            return replace(result, notes=(*result.notes, f"It now agrees on {probe.description}, where it had failed."))
        return result

    async def _inspect(self, check: Check, leader: Job | None, report: ReportStep) -> tuple[LayerInspection, Check]:
        """Inspect a check's layers, or reuse the host's inspection if it applies. Also returns the check inspected."""
        while leader and not leader.done.is_set():
            await leader.done.wait()
        host = leader.check if leader and leader.check and leader.check.outputs.samples else None
        if host and isinstance(style := host.outputs.redraw, InputStyle):  # It measured the cost on other inputs.
            check.outputs = await check.measure_again(style)
        if leader and host and (borrowed := other_targets.from_host(check, host, leader.found)):
            return borrowed, host
        device = check.check_spec.target.device
        checking = [each for each in self._jobs.values() if each.phase is Phase.CHECKING and each.device == device]
        with suppress(TimeoutError):
            async with asyncio.timeout(_YIELD_SECONDS):
                for each in checking:
                    if each.check:
                        await each.check.sampled.wait()
        async with self._memory.holding(check.check_spec):
            found = await self._inspector.inspect(check, report=report)
            if type(found.lost) is RunnerLostError and not self._on_retry:
                # A runtime may crash by chance on one of the many parts that it is given, which no user ships.
                found = await self._inspector.inspect(check, report=report)
        is_seen = found.layers or found.findings or found.evidence.file_is_faithful
        if not leader or is_seen or found.evidence.standing is Standing.ABORTED:
            return found, check
        # This target's own inspection showed nothing, so its verdict depends on the host's.
        if leader.found and leader.found.lost:
            raise leader.found.lost.bare()
        if leader.check and isinstance(leader.check.lost, RunnerHungError):
            raise leader.check.lost.bare()
        if host:
            found = other_targets.unproven_here(check, host, leader.found, found)
        return found, check

    def _consider_retry(self, cell: Cell, job: Job, lost: RunnerLostError | None) -> None:
        def retry(update: Callable[[], None]) -> None:
            for other, each in self._jobs.items():
                if each is job or (cell.target == HOST and other.pair == cell.pair):  # They build on the host's.
                    each.discard()
            update()

        delays = RETRY_SECONDS[:1] if isinstance(lost, RunnerHungError) else RETRY_SECONDS
        tried = job.mishaps[type(lost)] if lost else 0
        if isinstance(lost, DiskFullError):  # There may be room at any time.
            tried = min(tried, len(delays) - 1)
        if lost and self._on_retry and tried < len(delays):
            job.retry = asyncio.get_running_loop().call_later(delays[tried], retry, self._on_retry)
            job.mishaps[type(lost)] += 1

    def _leader(self, cell: Cell, check_spec: CheckSpec) -> Job | None:
        host = self._jobs.get(Cell(cell.pair, HOST)) if cell.target != HOST else None
        if host and isinstance(host.basis, CheckSpec) and replace(host.basis, target=check_spec.target) == check_spec:
            return host
        return None

    def _advance(self, job: Job, cell: Cell, phase: Phase, result: Result | None) -> None:
        explained, tested = job.phase is Phase.EXPLAINING, job.phase is Phase.TESTING
        job.phase, job.result = phase, result
        if phase is Phase.DONE:
            job.done.set()
        if job.held:
            return
        if result is None or not (explained or tested):
            self._publish(job, cell)
            return
        if tested:  # Listeners look for layers in an `Inspected`.
            job.announced = True
            self._emit(Finished(result, inspecting=True))
        self._emit(Inspected(result))

    def _publish(self, job: Job, cell: Cell) -> None:
        """Tell the state of a cell whose samples have run."""
        if job.result is not None:
            self._emit(Finished(job.result, unchanged=job.announced, inspecting=job.phase is Phase.EXPLAINING))
            job.announced = True
        elif job.check:
            partial = so_far(job.check.outputs.evidence)
            self._emit(Pending(cell, Stage.TESTING, partial=partial, device=partial.device))
