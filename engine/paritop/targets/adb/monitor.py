"""Following adb devices as they come and go, and offering each as a target."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import aclosing, suppress
from typing import TYPE_CHECKING

from paritop.core.concurrency import spawn
from paritop.errors import ParitopError
from paritop.events import DevicesChanged, DeviceStatus
from paritop.targets.adb.connection.server import AdbServer, DeviceList, watch_device_lists

if TYPE_CHECKING:  # What runs models on a device is imported once there is one.
    from paritop.targets.adb.cache.runtime_cache import RuntimeCache
    from paritop.targets.adb.target import DeviceTarget


class DeviceMonitor:
    """`on_change` is called on the event loop after `listed`, `targets`, `statuses` or `hint` changes."""

    def __init__(self, wanted: Sequence[str] | None, on_change: Callable[[], None]) -> None:
        self.listed = False
        """The first list of devices, or the absence of a server, is known."""
        self.targets: dict[str, DeviceTarget] = {}
        """By serial. A device gets a new one when it reconnects, recovers from a silence or changes state."""
        self.statuses: tuple[DeviceStatus, ...] = ()
        self.hint = ""
        """Why no device is attached."""
        self.timed_out = False
        """The server gave no list in time, so there may be devices that are not known."""
        self._wanted = wanted
        self._on_change = on_change
        self._devices: dict[str, DeviceTarget] = {}
        self._hint = ""
        self._cache: RuntimeCache | None = None
        self._chores: set[asyncio.Task[None]] = set()

    async def run(self) -> None:
        """Follow devices until cancelled, then close every runner and connection."""
        try:
            await self._follow()
            await asyncio.Event().wait()
        finally:
            await asyncio.gather(*(each.close() for each in (self._cache, *self._devices.values()) if each))
            await asyncio.gather(*self._chores)

    async def _follow(self) -> None:
        """Follow the adb server's list of devices. Returns only when there is nothing to follow."""
        nowhere = AdbServer("", 0)
        if self._wanted is not None and not self._wanted:
            return self._update(nowhere, DeviceList(hint="Devices are turned off"))
        try:
            server = AdbServer.from_environment()
        except ValueError as error:
            return self._update(nowhere, DeviceList(hint=str(error)))
        async with aclosing(watch_device_lists(server)) as updates:
            async for listing in updates:
                self._update(server, listing)

    def _update(self, server: AdbServer, listing: DeviceList) -> None:
        serials = sorted(listing.states) if self._wanted is None else self._wanted
        states = {serial: listing.states.get(serial, "absent") for serial in serials}
        previous, self._devices = self._devices, {}
        for serial, state in states.items():
            if serial in previous and previous[serial].status.state == state:
                self._devices[serial] = previous.pop(serial)
            else:
                self._connect(server, serial, state)
        for gone in previous.values():
            spawn(self._chores, gone.close())
        self._hint, self.timed_out = listing.hint, listing.timed_out
        self._publish()

    def _connect(self, server: AdbServer, serial: str, state: str) -> None:
        from paritop.targets.adb.cache.runtime_cache import RuntimeCache
        from paritop.targets.adb.target import DeviceTarget

        self._cache = self._cache or RuntimeCache()
        device = self._devices[serial] = DeviceTarget(server, serial, state, self._cache, self._publish)
        spawn(self._chores, _identify(device))
        if state == "device":
            spawn(self._chores, device.storage.tidy())
            spawn(self._chores, self._renew_after_silence(server, device))

    async def _renew_after_silence(self, server: AdbServer, device: "DeviceTarget") -> None:
        """Replace a device's target once it recovers from a silence, which makes every check on it run again."""
        with suppress(ParitopError):
            await device.recovery()
            if self._devices.get(device.name) is device and not device.connection.closed:
                self._connect(server, device.name, "device")
                self._publish()
                await device.close()

    def _publish(self) -> None:
        current = (True, dict(self._devices), tuple(d.status for d in self._devices.values()), self._hint)
        if current != (self.listed, self.targets, self.statuses, self.hint):
            self.listed, self.targets, self.statuses, self.hint = current
            self._on_change()


async def _identify(device: "DeviceTarget") -> None:
    with suppress(ParitopError):  # Its status says why, and the next check asks again.
        await device.identify()


async def list_devices() -> DevicesChanged:
    """List and identify each device once. Nothing is built, downloaded or pushed."""
    done = asyncio.Event()

    def on_change() -> None:
        if all(status.platform or status.problem for status in monitor.statuses):
            done.set()

    monitor = DeviceMonitor(None, on_change)
    async with asyncio.TaskGroup() as group:
        monitoring = group.create_task(monitor.run())
        await done.wait()
        found = DevicesChanged(monitor.statuses, monitor.hint)
        monitoring.cancel()
    return found
