"""One connection of one device, as a place to run models."""

import asyncio
import shlex
from collections.abc import AsyncIterator, Callable, Hashable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import replace
from functools import partial

from cachetools import LRUCache

from paritop.core.acceleration import Acceleration
from paritop.core.concurrency import SharedTasks
from paritop.core.model import Model
from paritop.errors import ModelError, ParitopError, RunnerLostError, UnavailableError
from paritop.events import DeviceStatus
from paritop.formats.registry import FORMATS, QUIET_ENVIRONMENT, runtimes
from paritop.runners.pool import RunnerPool
from paritop.runners.runner import Runner
from paritop.targets.adb.cache.runtime_cache import RuntimeCache
from paritop.targets.adb.cache.wheels import RUNTIMES
from paritop.targets.adb.condition import DeviceCondition
from paritop.targets.adb.connection.device_connection import DeviceConnection
from paritop.targets.adb.connection.heartbeat import watch_for_recovery
from paritop.targets.adb.connection.server import AdbServer
from paritop.targets.adb.device_info import DeviceInfo, read_device_info, state_problem
from paritop.targets.adb.gpu_trial import android_adapter, try_gpu
from paritop.targets.adb.options import DeviceOptions
from paritop.targets.adb.runner_package import RunnerPackage, assemble_package
from paritop.targets.adb.session import DeviceSession, explain_loss
from paritop.targets.adb.storage.device_storage import DeviceStorage, FileBundle
from paritop.targets.adb.storage.layout import DEVICE_ROOT
from paritop.targets.adb.upgrading_session import UpgradingSession
from paritop.targets.target import ReportStage, Session


class DeviceTarget:
    """A device's CPU target, which also holds what its other targets share.

    It lasts while the adb state is unchanged.
    """

    def __init__(self, server: AdbServer, serial: str, state: str, cache: RuntimeCache, on_change: Callable[[], None]):
        self.name = self.device = serial
        self.slots, self.approval = 1, ""
        problem = "" if state == "device" else state_problem(serial, state)
        self.status = DeviceStatus(serial=serial, state=state, problem=problem)
        self._identity = DeviceInfo(problem=problem) if problem else None
        self._cache = cache
        self._on_change = on_change
        self.connection = DeviceConnection(server, serial)
        self.storage = DeviceStorage(self.connection)
        self._condition = DeviceCondition(self.connection)
        self._identifying: SharedTasks[DeviceInfo] = SharedTasks()
        self._watching: SharedTasks[None] = SharedTasks()
        self._pools: dict[str, RunnerPool] = {}
        """By the command that starts their runners."""
        self._commands: dict[Hashable, str] = {}
        """The latest runner command for each target, runtime and build."""
        self._need_newer: LRUCache[tuple[str, str], bool] = LRUCache(256)
        """The columns and the digests of the models that their usual runtime was too old for."""
        self._proven: dict[tuple[str, ...], Acceleration] = {}
        """The GPUs that have passed their trial, by the runner's arguments."""
        self._sessions = 0

    async def identify(self) -> DeviceInfo:
        """Ask the device what it is, unless it has already answered. The outcome shows in `status`."""
        return self._identity or await self._identifying.join(None, self._identify)

    async def recovery(self) -> None:
        """Wait until the device answers again after a silence that made checks fail. Raises once it is closed."""
        await self._watching.join(None, lambda: watch_for_recovery(self.connection, self._show_silence))

    def open(
        self, model: Model, timeout: float, stage: ReportStage, expose: Sequence[str] = ()
    ) -> AbstractAsyncContextManager[Session]:
        return self.open_as(self.name, DeviceOptions(), model, timeout, stage)

    @asynccontextmanager
    async def open_as(
        self, column: str, setup: DeviceOptions, model: Model, timeout: float, stage: ReportStage
    ) -> AsyncIterator[Session]:
        async def open_newer() -> DeviceSession:
            session = await stack.enter_async_context(self._open(column, setup, model, timeout, stage, newer=True))
            self._need_newer[column, model.digest] = True
            return session

        async with AsyncExitStack() as stack:
            usual = self._open(column, setup, model, timeout, stage, newer=(column, model.digest) in self._need_newer)
            yield UpgradingSession(await stack.enter_async_context(usual), open_newer)

    @asynccontextmanager
    async def _open(
        self, column: str, setup: DeviceOptions, model: Model, timeout: float, stage: ReportStage, newer: bool
    ) -> AsyncIterator[DeviceSession]:
        identity = await self.identify()
        if identity.platform is None:
            raise UnavailableError(identity.problem)
        runtime = model.info.runtime or FORMATS[model.format].runtime
        if runtime not in RUNTIMES:
            reason = f"{model.name} needs {runtime}, which runs on the host only"
            raise UnavailableError(". ".join(filter(None, (reason, runtimes()[runtime].on_devices))))
        bundle = FileBundle.of_model(model)
        self._condition.refresh()
        package = await assemble_package(self._cache, identity, runtime, setup, stage, newer)
        program = await self._cache.runner(identity.platform, stage)
        self._sessions += 1
        try:
            async with AsyncExitStack() as stack:
                try:
                    await stack.enter_async_context(self.storage.holding([program, *package.bundles, bundle], stage))
                except OSError as error:
                    raise ModelError(f"A file for {self.name} could not be read ({error}). Rerun") from None
                pool = self._pool((column, newer), runtime, program, package)
                try:
                    runner = await stack.enter_async_context(pool.lease(model.digest))
                except RunnerLostError as error:
                    raise explain_loss(self.connection, error, "starting its runner") from None
                except ModelError as refusal:
                    raise UnavailableError(refusal.message, refusal.detail) from None
                yield DeviceSession(
                    runner,
                    model,
                    bundle.main,
                    timeout,
                    compiles_shaders=bool(package.gpu_trial),
                    connection=self.connection,
                    package=package,
                    setup=setup,
                    condition=self._condition,
                    known=await self._adapter(runner, package, setup, identity.platform.android),
                )
        finally:
            self._sessions -= 1
            await self._close_unused_pools()

    async def close(self) -> None:
        """End all work on the device, and take the models off it. A check in progress gets a RunnerLostError."""
        if self.status.state == "device":
            await self.storage.leave()
        await self.connection.close()
        work = (self._identifying, self._watching, self._condition, self.storage)
        await asyncio.gather(*(each.close() for each in work), self._close_unused_pools())

    async def _adapter(
        self, runner: Runner, package: RunnerPackage, setup: DeviceOptions, android: bool
    ) -> Acceleration:
        """What is to compute in place of the CPU. A GPU must first pass its trial, once."""
        if not (setup.accelerator and package.gpu_trial):
            return Acceleration(adapter=setup.accelerator.title if setup.accelerator else "")
        if package.arguments not in self._proven:
            try:
                await try_gpu(runner, package.gpu_trial.main, self.name, setup.accelerator.precision)
            except RunnerLostError as error:
                raise explain_loss(self.connection, error, "trying its GPU") from None
            known = await android_adapter(self.connection) if android else Acceleration(adapter="")
            self._proven[package.arguments] = known
        return self._proven[package.arguments]

    def _pool(self, use: Hashable, runtime: str, program: FileBundle, package: RunnerPackage) -> RunnerPool:
        environment = shlex.join(f"{name}={value}" for name, value in QUIET_ENVIRONMENT.items())
        search = ":".join(bundle.folder for bundle in package.bundles) + "${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
        arguments = shlex.join([program.main, *package.arguments])
        command = f'export {environment} LD_LIBRARY_PATH="{search}"; ulimit -c 0; cd {DEVICE_ROOT} && exec {arguments}'
        if command not in self._pools:
            start = partial(self.connection.start, command, f"starting {runtime}")
            self._pools[command] = RunnerPool(runtime, start, keep=1)
        self._commands[use, runtime] = command
        return self._pools[command]

    async def _close_unused_pools(self) -> None:
        # Closing a pool under a session would cancel its request, where the check needs to see a failure.
        if not self._sessions:
            unused = [each for each in self._pools if self.connection.closed or each not in self._commands.values()]
            await asyncio.gather(*[self._pools.pop(command).close() for command in unused])

    def _show_silence(self, silent: bool) -> None:
        warning = f"{self.name} is not answering. Wake it, or reconnect it"
        if silent != (self.status.problem == warning):
            usual = self._identity.problem if self._identity else ""
            self.status = replace(self.status, problem=warning if silent else usual)
            self._on_change()

    async def _identify(self) -> DeviceInfo:
        try:
            identity = await read_device_info(self.connection)
            runtimes = await self._cache.versions(identity.platform, identity.page_size) if identity.platform else ()
        except ParitopError as error:
            self.status = replace(self.status, problem=error.message)
            self._on_change()
            raise
        self._identity = identity
        self.status = replace(
            self.status, name=identity.name, platform=identity.title, runtimes=runtimes, problem=identity.problem
        )
        self._on_change()
        return identity
