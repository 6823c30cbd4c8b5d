"""The live loop: files, devices and requests come in, and events go out."""

import asyncio
from collections.abc import Coroutine, Iterable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

from paritop.checks.references import CheckResources
from paritop.checks.spec import SampleObserver
from paritop.config import load
from paritop.config.schema import Config
from paritop.core.model import Model
from paritop.core.paths import FileStamp, stamp
from paritop.errors import UsageError
from paritop.events import Activity, DevicesChanged, Event, Finished, Idle, Planned, Reading, Unapproved
from paritop.formats.registry import format_of
from paritop.history.store import HistoryStore
from paritop.layers.inspector import LayerInspector
from paritop.live.converters import Converters
from paritop.live.event_queue import EventQueue
from paritop.live.planning.rows import Plan, plan, reapply
from paritop.live.planning.survey import Survey, script_of, survey
from paritop.live.planning.targets import device_targets, host_targets
from paritop.live.planning.wishes import Wishes
from paritop.live.scheduling.scheduler import Scheduler
from paritop.live.watcher import FolderWatcher
from paritop.results import HOST, Cell, Pair, Verdict
from paritop.runners import pool
from paritop.runners.approvals import Approvals
from paritop.runners.workers import HostWorkers
from paritop.settings import Settings
from paritop.targets.adb.monitor import DeviceMonitor
from paritop.targets.adb.target import DeviceTarget
from paritop.targets.target import Target
from paritop.workspace.catalog import ModelCatalog
from paritop.workspace.scan import ListingCache
from paritop.workspace.snapshots import SnapshotStore


class Loop:
    def __init__(self, folder: Path, settings: Settings, watch: bool, fixed: Config | None = None) -> None:
        """With a `fixed` configuration only what it names is checked, and paritop.toml is not read."""
        self.folder, self.settings, self.watch = folder, settings, watch
        self.config = fixed or load.load(folder)
        self.reseeds = 0
        self.paused = False
        self.observer: tuple[str, SampleObserver] | None = None
        """A target, which is then the only one to run, and who is shown each of its runs."""
        self.pins: dict[Pair, tuple[str, ...]] = {}
        self.switched_off: frozenset[str] = frozenset()
        self.extract_to: Path | None = None
        self.plan = Plan()
        self.pairs: tuple[Pair, ...] = ()
        """Those of the plan that are asked for."""
        self.unread: tuple[str, ...] = ()
        self.targets: dict[str, Target] = {}
        self.announcer = EventQueue()
        self.approvals = Approvals(folder, settings.allow_commands)
        self._fixed, self._config_problem = fixed is not None, ""
        self._wake = asyncio.Event()
        self._must_scan = self._must_wish = True
        self._workers, self._services = HostWorkers(), CheckResources()
        self._inspector = LayerInspector(self._workers)
        self.scheduler = Scheduler(
            self._services, self._inspector, self._emit, self._wake.set, self.changed if watch else None
        )
        self._converters = Converters(folder, self.approvals, self._emit, self.rescan, self._workers)
        self._hub = DeviceMonitor(settings.devices, self.changed)
        self.history = HistoryStore(folder, self.announcer.emit, self._wake.set, live=watch)
        self._devices: list[DeviceTarget] | None = None
        self._found = Survey()
        self._partly_watched = False
        self._known: ListingCache = {}
        self._release: asyncio.TimerHandle | None = None
        self._distant: dict[Path, FileStamp | None] = {}
        self._plan_basis: object = None
        self._pairing_basis: object = None
        self._exit = AsyncExitStack()

    @property
    def seed(self) -> int:
        return (self.config.seed or 0 if self.settings.seed is None else self.settings.seed) + self.reseeds

    @property
    def models(self) -> dict[str, Model]:
        return {name: entry.model for name, entry in self._catalog.entries.items() if entry.model}

    def start(self) -> None:
        store = SnapshotStore()
        self._catalog = ModelCatalog(self._workers, store, self.changed, live=self.watch)
        self._exit.callback(store.close)
        self._exit.push_async_callback(self.history.close)
        for part in (self._workers, self._inspector, self._services.functions, self._converters, self._catalog):
            self._exit.push_async_callback(part.close)
        self._spawn(self._hub.run())
        self._exit.push_async_callback(self.scheduler.close)
        if self.watch:
            watcher = FolderWatcher(self.folder, self._matters, self._hint)
            self._spawn(watcher.run(self.settings.poll, self._has_unseen_changes, self._warn))
        self._spawn(self._run())

    async def stop(self) -> None:
        await self._exit.aclose()
        if self._release:
            self._release.cancel()

    def changed(self) -> None:
        self._must_wish = True
        self._wake.set()

    def rescan(self) -> None:
        self._must_scan = True
        self.changed()

    def _hint(self) -> None:
        self._catalog.touch()
        self.rescan()

    def rerun(self, cells: Iterable[Cell]) -> None:
        chosen = list(cells)
        self.announcer.expect_idle()
        self.scheduler.force(chosen)
        for name in {name for cell in chosen for name in cell.pair}:
            if (entry := self._catalog.entries.get(name)) and entry.problem:
                self._catalog.reread(entry)
        self.rescan()

    def convert(self, cells: Iterable[Cell]) -> int:
        keys = {row.converter for cell in cells if (row := self.plan.rows.get(cell.pair)) and row.converter}
        keys &= {each.key for each in self._found.conversions if self.approvals.allows(each.text)}
        self.announcer.expect_idle()
        self._converters.force(keys)
        self.rescan()
        return len(keys)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)

        def crashed(_: object) -> None:
            if not task.cancelled() and (bug := task.exception()):
                self.announcer.queue.put_nowait(bug)

        async def stop() -> None:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)

        task.add_done_callback(crashed)
        self._exit.push_async_callback(stop)

    def _emit(self, event: Event) -> None:
        self.announcer.emit(event)
        if not self._fixed:
            self.history.observe(event)
        if isinstance(event, Finished) and event.result.verdict is Verdict.FAIL:
            row = self.plan.rows.get(event.result.cell.pair)
            if row and row.converter and event.result.target == HOST and self._converters.doubt(row.converter):
                self.changed()

    def _warn(self, text: str) -> None:
        self._emit(Activity(text, warning=True))
        self._wake.set()

    def _matters(self, path: Path) -> bool:
        """Whether a change to this file calls for a scan. It runs on the watcher's thread."""
        if format_of(path.name) or path.name == load.FILE_NAME or path in self._catalog.stamps:
            return True
        of_a_model = path.suffix.lower() in (".bin", ".npy") or path.parent.name in ("variables", "assets")
        return (
            of_a_model
            or bool(self._found.files)
            or any(claim.recording or not claim.converted for claim in self._found.claims)
        )

    def _has_unseen_changes(self) -> bool:
        stamps = self._catalog.stamps | self._distant
        return self._partly_watched or any(stamp(path) != seen for path, seen in stamps.items())

    async def _run(self) -> None:
        await self.history.publish_stored()
        while True:
            self._wake.clear()
            if self._must_scan:
                self._must_scan = False
                await self._scan()
                self._must_wish = True
            if self._must_wish:
                self._must_wish = False
                await self._wish()
            reading = [entry for entry in self._catalog.entries.values() if entry.task]
            working = self.scheduler.busy or self._converters.busy
            if not working and all(entry.writing for entry in reading):
                self._tidy()
            if self._hub.listed and not (self._must_scan or self._must_wish or reading or working or self.history.busy):
                self._emit(Idle())
            await self._wake.wait()

    def _tidy(self) -> None:
        check_specs = self.scheduler.check_specs()
        sides = [side for check_spec in check_specs for side in (check_spec.source, check_spec.converted)]
        self._catalog.tidy([side for side in sides if isinstance(side, Model)])
        self._services.cache.keep_only({check_spec.source for check_spec in check_specs} | set(self.models.values()))
        if self._release:
            self._release.cancel()
        self._release = asyncio.get_running_loop().call_later(pool.IDLE_SECONDS, self._services.cache.clear)

    async def _scan(self) -> None:
        self._converters.scans_started += 1
        if not self._fixed:
            self._reload_config()
        known = None if self.settings.poll else self._known  # The times of folders on network drives may lag.
        found = await asyncio.to_thread(survey, self.folder, self.config, not self._fixed, known)
        self._partly_watched |= bool(found.unreadable)  # Such a folder gets no watch, even once it can be read.
        self._found, self._distant = found, found.distant_stamps(self.folder)
        await self._catalog.refresh(found.models)

    def _reload_config(self) -> None:
        try:
            loaded, problem = load.load(self.folder), ""
        except UsageError as error:
            loaded, problem = self.config, error.message
        if problem and problem != self._config_problem:
            self._warn(f"The last good configuration stays in use. {problem}")
        elif loaded != self.config:
            self._emit(Activity(f"{load.FILE_NAME} changed"))
        self.config, self._config_problem = loaded, problem

    async def _wish(self) -> None:
        self._follow_devices()
        self.targets = {
            **host_targets(self.config, self.folder, self._workers),
            **device_targets(
                self._devices or (), self.config, self.folder, self._found.files, self.settings.accelerators
            ),
        }
        # Pairing needs to know each newcomer, so until then the pairs stay as they were.
        entries = self._catalog.entries
        self.unread = tuple(name for name, entry in entries.items() if not (entry.content or entry.writing))
        if not self.unread:
            self._replan()
        elif self._plan_basis is None:
            return
        else:
            self.plan = reapply(self.plan, self._found)
        self._converters.update(self._found.conversions, self._content, self.paused, self.models)
        wishes = Wishes(
            folder=self.folder,
            config=self.config,
            settings=self.settings,
            seed=self.seed,
            found=self._found,
            entries=entries,
            targets=self.targets,
            switched_off=self.switched_off,
            approvals=self.approvals,
            converting=self._converters.status,
            allow_self=self._fixed,
            observer=self.observer,
            pins=self.pins,
            extract_to=self.extract_to,
        )
        self.pairs = tuple(wishes.pairs(self.plan))
        self.announcer.state(Planned(self.pairs, tuple(wishes.columns()), self.plan.unpaired, self._config_problem))
        self.scheduler.update(wishes.of(self.plan), self.targets, self.paused)
        self.announcer.state(Reading(self.unread))
        self.announcer.state(Unapproved(wishes.needing_approval()))
        await self._services.functions.keep_only(wishes.functions)

    def _follow_devices(self) -> None:
        if self._hub.listed:
            if self.watch or self._devices is None:  # In a single pass, a device that drops out keeps its cells.
                self._devices = [device for _, device in sorted(self._hub.targets.items())]
            self.announcer.state(DevicesChanged(self._hub.statuses, self._hub.hint))

    def _content(self, source: str) -> str | None:
        if entry := self._catalog.entries.get(source):
            return None if entry.task else entry.model.digest if entry.model else ""
        return "function" if script_of(source) else ""

    def _replan(self) -> None:
        entries, found = self._catalog.entries, self._found
        contents: dict[str, object] = {name: entry.content for name, entry in entries.items()}
        basis = contents, found.claims, found.recordings, found.files, found.unreadable
        if basis != self._plan_basis:
            # Pairs depend on what the models take and give, which most saves leave as it was.
            outlines = {name: entry.model.info if entry.model else entry.content for name, entry in entries.items()}
            if (pairing_basis := (outlines, *basis[1:])) != self._pairing_basis:
                self.plan = plan(entries, found)
            self._plan_basis, self._pairing_basis = basis, pairing_basis
            declared = {claim.source: claim.recording for claim in found.claims if claim.recording}
            checks = dict.fromkeys(self.plan.rows, len(self.targets))
            self.announcer.files({**found.files, **found.recordings, **declared, **contents}, checks, self.paused)
