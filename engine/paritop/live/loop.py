"""The live loop: files, devices and requests come in, and events go out."""

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import AsyncExitStack
from pathlib import Path

from paritop.checks.resources import CheckResources
from paritop.core.concurrency import running
from paritop.core.model import Model
from paritop.core.waiting import keep_awake, stall_limit
from paritop.events import Activity, DevicesChanged, Event, Finished, Idle, Planned, Reading, Unapproved
from paritop.history.store import HistoryStore
from paritop.layers.inspector import LayerInspector
from paritop.live.advising import AdviceDesk
from paritop.live.converters import Converters
from paritop.live.event_queue import EventQueue
from paritop.live.planning.cells import CellPlanner
from paritop.live.planning.controls import Controls
from paritop.live.planning.models_folder import ModelsFolder
from paritop.live.planning.targets import TargetList
from paritop.live.scheduling.memory_budget import MemoryBudget
from paritop.live.scheduling.scheduler import Scheduler
from paritop.results import HOST, Cell, Pair, Verdict
from paritop.runners import pool
from paritop.runners.approvals import Approvals
from paritop.runners.installation import overwritten_builds
from paritop.runners.workers import HostWorkers


class LiveLoop:
    """Connects the parts of an engine. Each owns its own state, and this only says when to scan and to plan."""

    def __init__(self, folder: ModelsFolder, controls: Controls, watch: bool) -> None:
        self.folder, self.controls, self.watch = folder, controls, watch
        self.events = EventQueue()
        self.approvals = Approvals(folder.path, controls.settings.allow_commands)
        self.pairs: tuple[Pair, ...] = ()
        """The folder's pairs that the settings select."""
        self._wake = asyncio.Event()
        self._must_scan = self._must_plan = True
        self._workers, self._resources = HostWorkers(), CheckResources()
        self._inspector = LayerInspector(self._workers, is_watching=watch)
        self.targets = TargetList(self._workers, controls, self.changed, follow=watch)
        self.scheduler = Scheduler(
            self._resources,
            self._inspector,
            MemoryBudget(self._workers),
            self._emit,
            self._wake.set,
            self.changed if watch else None,
        )
        self.advice = AdviceDesk(folder.path, self._workers, self._resources)
        self.history = HistoryStore(folder.path, self.events.emit, self._wake.set, live=watch)
        self._converters = Converters(folder.path, self.approvals, self._emit, self.rescan, self._workers)
        self._release: asyncio.TimerHandle | None = None
        self._exit = AsyncExitStack()

    async def start(self) -> None:
        folder, crashed = self.folder, self.events.queue.put_nowait
        self._exit.callback(keep_awake())
        folder.open(self._workers, self.approvals, self.changed, live=self.watch)
        self._exit.callback(folder.delete_copies)
        self._exit.callback(self._resources.cache.close)
        functions = self._resources.functions
        self._exit.push_async_callback(self._inspector.aclose)
        for part in (
            self.history,
            self._workers,
            functions,
            self._resources.processors,
            self._converters,
            folder.catalog,
        ):
            self._exit.push_async_callback(part.close)
        await self._exit.enter_async_context(running(self.targets.monitor.run(), crashed))
        self._exit.push_async_callback(self.scheduler.close)
        self._exit.push_async_callback(self.advice.close)
        if self.watch:
            from paritop.live.watcher import FolderWatcher

            watcher = FolderWatcher(folder.path, folder.matters, self._touched)
            watching = watcher.run(self.controls.settings.poll, folder.has_unseen_changes, self._warn)
            await self._exit.enter_async_context(running(watching, crashed))
        await self._exit.enter_async_context(running(self._run(), crashed))

    async def stop(self) -> None:
        await self._exit.aclose()
        if self._release:
            self._release.cancel()

    def changed(self) -> None:
        self._must_plan = True
        self._wake.set()

    def rescan(self) -> None:
        self._must_scan = True
        self.changed()

    def rerun(self, cells: Iterable[Cell]) -> None:
        chosen, catalog = list(cells), self.folder.catalog
        self.events.expect_idle()
        self.scheduler.force(chosen)
        rows = filter(None, (self.folder.plan.rows.get(cell.pair) for cell in chosen))
        parts = {name for row in rows for side in row.parts for name in side}
        for name in {name for cell in chosen for name in cell.pair} | parts:
            if (entry := catalog.entries.get(name)) and entry.problem:
                catalog.reread(entry)
        self.rescan()

    def convert(self, cells: Iterable[Cell]) -> int:
        keys = {row.converter for cell in cells if (row := self.folder.plan.rows.get(cell.pair)) and row.converter}
        keys &= {each.key for each in self.folder.survey.conversions if self.approvals.allows(each.text)}
        self.events.expect_idle()
        self._converters.force(keys)
        self.rescan()
        return len(keys)

    def _touched(self, paths: Sequence[Path] | None) -> None:
        self.folder.doubt_listings(paths)
        self.folder.catalog.touch()
        self.rescan()

    def _emit(self, event: Event) -> None:
        self.events.emit(event)
        if not self.folder.fixed:
            self.history.observe(event)
        if isinstance(event, Finished) and event.result.verdict is Verdict.FAIL:
            row = self.folder.plan.rows.get(event.result.cell.pair)
            if row and row.converter and event.result.target == HOST and self._converters.doubt(row.converter):
                self.changed()

    def _warn(self, text: str) -> None:
        self._emit(Activity(text, warning=True))
        self._wake.set()

    async def _run(self) -> None:
        await self.history.publish_stored()
        for build in overwritten_builds():
            self._warn(f"{build.problem}. Run `{build.command}`")
        while True:
            self._wake.clear()
            if self._must_scan:
                self._must_scan = False
                await self._scan()
                self._must_plan = True
            if self._must_plan:
                self._must_plan = False
                await self._plan()
            reading = [entry for entry in self.folder.catalog.entries.values() if entry.task]
            working = self.scheduler.busy or self._converters.busy
            if not working and all(entry.writing for entry in reading):
                self._tidy()
            unfinished = self._must_scan or self._must_plan or reading or working or self.history.busy
            if self.targets.monitor.listed and not unfinished:
                self._emit(Idle())
            await self._wake.wait()

    async def _scan(self) -> None:
        settings = self.controls.settings
        self._converters.scans_started += 1
        if news := self.folder.reload_config():
            self._emit(news)
        async with stall_limit("listing the folder", settings.timeout or 0):
            await self.folder.scan(settings, trust_folder_times=not settings.poll)  # A network drive's may lag.

    async def _plan(self) -> None:
        folder, paused, monitor = self.folder, self.controls.paused, self.targets.monitor
        if monitor.listed:
            self.events.state(DevicesChanged(monitor.statuses, monitor.hint))
        targets = self.targets.update(folder.config, folder.path, folder.survey.files)
        if (contents := folder.replan()) is not None:
            self.events.files(contents, dict.fromkeys(folder.plan.rows, len(targets)), paused)
        if not folder.planned:
            return
        self._converters.update(folder.survey.conversions, folder.content, paused, folder.models, folder.files_of)
        planner = CellPlanner(folder, self.controls, targets, self.approvals, self._converters.status)
        self.pairs = tuple(planner.pairs())
        self.events.state(Planned(self.pairs, tuple(planner.columns()), folder.plan.unpaired, folder.config_problem))
        self.scheduler.update(planner.cells(), targets, paused)
        self.advice.keep_only(self.scheduler.check_specs())
        self.events.state(Reading(folder.unread))
        self.events.state(Unapproved(planner.needing_approval()))
        await self._resources.functions.keep_only(planner.functions)

    def _tidy(self) -> None:
        """Let go of the copies and the cached outputs that no cell needs."""
        specs, cache = self.scheduler.check_specs().values(), self._resources.cache
        sides = [side for spec in specs for side in (spec.source, spec.converted)]
        self.folder.catalog.tidy([side for side in sides if isinstance(side, Model)])
        cache.keep_only({spec.source for spec in specs} | set(self.folder.models.values()))
        if self._release:
            self._release.cancel()
        self._release = asyncio.get_running_loop().call_later(pool.IDLE_SECONDS, cache.clear)
