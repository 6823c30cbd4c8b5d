"""Removing paritop's files from devices."""

import asyncio
from contextlib import aclosing
from dataclasses import dataclass

from paritop.errors import ParitopError, UsageError
from paritop.targets.adb.link import Link
from paritop.targets.adb.probe import state_problem
from paritop.targets.adb.server import Server, listings
from paritop.targets.adb.store import Store


@dataclass(frozen=True)
class Cleaned:
    serial: str
    freed_bytes: int = 0
    kept_bytes: int = 0
    """In use by a paritop that is running."""
    problem: str = ""


async def clean(serial: str | None = None) -> list[Cleaned]:
    """One device, or all that are attached."""
    try:
        server = Server.from_environment()
    except ValueError as error:
        raise UsageError(str(error)) from None
    async with aclosing(listings(server)) as updates:
        states = (await anext(updates)).states
    serials = sorted(states) if serial is None else [serial]
    return await asyncio.gather(*(_clean(Link(server, each), states.get(each, "absent")) for each in serials))


async def _clean(link: Link, state: str) -> Cleaned:
    if state != "device":
        return Cleaned(link.serial, problem=state_problem(link.serial, state))
    try:
        return Cleaned(link.serial, *await Store(link).clean())
    except ParitopError as error:
        return Cleaned(link.serial, problem=error.message)
    finally:
        await link.close()
