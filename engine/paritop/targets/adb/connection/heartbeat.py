"""Noticing that a device which adb still lists has stopped answering, and that it is back."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from paritop.errors import RunnerLostError
from paritop.targets.adb.connection.device_connection import DeviceConnection
from paritop.targets.adb.connection.shell import PersistentShell

BEAT_SECONDS = 2.0
ALARM_SECONDS = 10.0


async def watch_for_recovery(connection: DeviceConnection, on_silence: Callable[[bool], None]) -> None:
    """Send heartbeats, and return when the device answers after a silence that made work fail."""
    shell, loop = PersistentShell(connection, "paritop-pulse"), asyncio.get_running_loop()
    while not connection.missed_work:
        connection.asked_at = time.monotonic()
        alarm = loop.call_later(ALARM_SECONDS, on_silence, True)
        try:
            while not await _answers(shell):
                if connection.closed:
                    raise connection.lost("being watched")
                await asyncio.sleep(BEAT_SECONDS)
        finally:
            alarm.cancel()
        connection.asked_at = None
        on_silence(False)
        if not connection.missed_work:
            await asyncio.sleep(BEAT_SECONDS)


async def _answers(shell: PersistentShell) -> bool:
    with suppress(RunnerLostError):
        await shell.ask("", "being watched", None)
        return True
    return False
