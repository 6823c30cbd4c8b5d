"""Removing paritop's files from devices."""

import asyncio
from contextlib import aclosing
from dataclasses import dataclass

from paritop.errors import ParitopError, UsageError
from paritop.targets.adb.connection.device_connection import DeviceConnection
from paritop.targets.adb.connection.server import AdbServer, watch_device_lists
from paritop.targets.adb.device_info import state_problem
from paritop.targets.adb.storage.device_storage import DeviceStorage


@dataclass(frozen=True)
class CleanupResult:
    serial: str
    freed_bytes: int = 0
    kept_bytes: int = 0
    """In use by a paritop that is running."""
    problem: str = ""


async def clean(serial: str | None = None) -> list[CleanupResult]:
    """Remove paritop's files from one device, or from all that are attached."""
    try:
        server = AdbServer.from_environment()
    except ValueError as error:
        raise UsageError(str(error)) from None
    async with aclosing(watch_device_lists(server)) as updates:
        states = (await anext(updates)).states
    serials = sorted(states) if serial is None else [serial]
    return await asyncio.gather(
        *(_clean(DeviceConnection(server, each), states.get(each, "absent")) for each in serials)
    )


async def _clean(connection: DeviceConnection, state: str) -> CleanupResult:
    if state != "device":
        return CleanupResult(connection.serial, problem=state_problem(connection.serial, state))
    try:
        return CleanupResult(connection.serial, *await DeviceStorage(connection).clean())
    except ParitopError as error:
        return CleanupResult(connection.serial, problem=error.message)
    finally:
        await connection.close()
