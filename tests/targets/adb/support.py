"""Helpers that the device tests share."""

import asyncio
import os
from contextlib import asynccontextmanager

import pytest

from paritop.config.load import load
from paritop.errors import UnavailableError
from paritop.live.planning.survey import survey
from paritop.targets.adb.cache.runtime_cache import RuntimeCache
from paritop.targets.adb.configured_target import builtin_targets
from paritop.targets.adb.monitor import DeviceMonitor
from paritop.targets.adb.platforms import PLATFORMS
from paritop.workspace.scan import FolderListing


def cannot_run(reason: str):
    """Skip, except where a device is required, as in CI."""
    if os.environ.get("PARITOP_REQUIRE_DEVICE") == "1":
        pytest.fail(f"PARITOP_REQUIRE_DEVICE is set, but {reason}", pytrace=False)
    pytest.skip(reason)


class WatchedMonitor(DeviceMonitor):
    def __init__(self, wanted):
        self._changed = asyncio.Event()
        super().__init__(wanted, self._changed.set)

    async def until(self, condition):
        async with asyncio.timeout(30):
            while not condition():
                self._changed.clear()
                await self._changed.wait()

    def states(self):
        return {status.serial: status.state for status in self.statuses}


@asynccontextmanager
async def monitoring(wanted=None):
    """A running hub that has had its first list."""
    monitor = WatchedMonitor(wanted)
    task = asyncio.create_task(monitor.run())
    try:
        await monitor.until(lambda: monitor.listed)
        yield monitor
    finally:
        task.cancel()
        await asyncio.wait([task], timeout=5)
        assert task.cancelled(), task


async def run_on(target, model, inputs, stage=lambda *progress: None, timeout=60, signature=0):
    async with target.open(model, timeout, stage) as session:
        return await session.run(model.info.signatures[signature], inputs)


async def official(name, abi):
    """The path of an official Android library."""
    try:
        bundle, _ = await RuntimeCache().library(name, PLATFORMS[abi], lambda *progress: None)
    except UnavailableError as error:
        cannot_run(error.message)
    return next(iter(bundle.files.values()))


def columns(target, folder, toml="", accelerators=()):
    """A device's columns under this paritop.toml, by the last part of their names. The CPU's is ""."""
    (folder / "paritop.toml").write_text(toml)
    config = load(folder)
    found = builtin_targets(target, config.devices, folder, survey(folder, config, FolderListing()).files, accelerators)
    return {column.name.partition("/")[2]: column for column in found}
