"""Whether a device is throttled or charging, either of which changes its latency."""

import asyncio
import re
import time
from contextlib import suppress

from paritop.core.waiting import time_limit
from paritop.errors import ParitopError
from paritop.targets.adb.connection.device_connection import DeviceConnection

READ_SECONDS = 5.0
"""How long a device may take to report its condition."""
_FRESH_SECONDS, _STALE_SECONDS = 10.0, 60.0
_SCRIPT = """
exec 2>/dev/null
if command -v dumpsys; then
  dumpsys thermalservice | grep 'Thermal Status:'
  exec dumpsys battery
fi
for each in /sys/class/power_supply/*; do
  scope=; read scope <"$each/scope"; read status <"$each/status" && echo "battery:$scope:$status"
done
for each in /sys/class/thermal/cooling_device*; do
  read kind <"$each/type" && read state <"$each/cur_state" && echo "cooling:$kind:$state"
done
read flags </sys/devices/platform/soc/soc:firmware/get_throttled && echo "firmware:$flags"
"""
_CHARGING = re.compile(r"^\s*status: 2\s*$|^battery:(?!Device).*:Charging$", re.MULTILINE)
"""Matches a battery that is charging, but not one whose scope is Device, such as a mouse's."""
_SLOWED = re.compile(r"^cooling:.*(cpufreq|devfreq|Processor|powerclamp).*:[1-9]\d*$", re.MULTILINE)
"""The cooling devices that lower a clock. Others are fans."""
_THERMAL_STATUSES = ("none", "light", "moderate", "severe", "critical", "emergency", "shutdown")
_PI_SLOWED = 0b1110
"""The bits in which a Raspberry Pi's firmware says that it is capped, throttled or at its temperature limit now."""


class DeviceCondition:
    """A device's throttling and charging state.

    It is read in the background, so no check waits for it or fails by it.
    """

    def __init__(self, connection: DeviceConnection) -> None:
        self._connection = connection
        self._reading: asyncio.Task[None] | None = None
        self._notes: tuple[str, ...] = ()
        self._asked_at = self._read_at = -float("inf")

    @property
    def notes(self) -> tuple[str, ...]:
        return self._notes if time.monotonic() - self._read_at < _STALE_SECONDS else ()

    def refresh(self) -> None:
        """Start a new reading, unless the last is recent."""
        if time.monotonic() - self._asked_at > _FRESH_SECONDS and (not self._reading or self._reading.done()):
            self._asked_at = time.monotonic()
            self._reading = asyncio.create_task(self._read())

    async def close(self) -> None:
        if self._reading:
            self._reading.cancel()
            await asyncio.wait([self._reading])

    async def _read(self) -> None:
        # Not `connection.run`, which would count a slow answer against the device.
        with suppress(ParitopError, OSError, TimeoutError):
            stream = await self._connection.start(_SCRIPT, "telling its condition")
            try:
                async with time_limit(READ_SECONDS):
                    said = await stream.finish()
            finally:
                await stream.close()
            self._notes, self._read_at = describe(said.decode(errors="replace")), time.monotonic()


def describe(said: str) -> tuple[str, ...]:
    """Return the note for what a device has said, or none if nothing is unusual."""
    states = []
    if status := re.search(r"Thermal Status: ([1-6])\b", said):
        states.append(f"throttled (thermal status {_THERMAL_STATUSES[int(status[1])]})")
    flags = re.search(r"^firmware:([0-9a-f]+)$", said, re.MULTILINE)
    if _SLOWED.search(said) or (flags and int(flags[1], 16) & _PI_SLOWED):
        states.append("throttled")
    if _CHARGING.search(said):
        states.append("charging")
    return (f"the device was {' and '.join(states)}, which may change its latency",) if states else ()
