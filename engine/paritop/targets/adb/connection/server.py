"""Finding the adb server, starting one when that could help, and following its list of devices."""

import asyncio
import os
import socket
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass, field
from pathlib import Path

from paritop.core import system
from paritop.core.concurrency import run_in_thread
from paritop.core.waiting import time_limit
from paritop.targets.adb.connection.adb_program import find_adb, install_command
from paritop.targets.adb.host_programs import run_on_host

RETRY_SECONDS = 2.0
USB_DEVICES = Path("/sys/bus/usb/devices")
ANSWER_SECONDS = 3.0
"""How long the server may take to accept a connection, and then to send its first list of devices."""
_ADB_INTERFACE = {"bInterfaceClass": "ff", "bInterfaceSubClass": "42", "bInterfaceProtocol": "01"}
_ATTACH = "Plug in a device, or run `adb connect HOST:PORT`"


@dataclass(frozen=True)
class AdbServer:
    host: str
    port: int

    @classmethod
    def from_environment(cls) -> "AdbServer":
        """The server that adbutils would use. Raises ValueError for a bad port."""
        port = os.environ.get("ANDROID_ADB_SERVER_PORT") or "5037"
        if not (port.strip().isdecimal() and 0 < int(port) < 65536):
            raise ValueError(f"ANDROID_ADB_SERVER_PORT is {port!r}. Set it to a port number, or unset it")
        return cls(os.environ.get("ANDROID_ADB_SERVER_HOST") or "127.0.0.1", int(port))

    @property
    def local(self) -> bool:
        return self.host in ("127.0.0.1", "localhost")

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


@dataclass(frozen=True)
class DeviceList:
    states: dict[str, str] = field(default_factory=dict)
    """adb's word for each device, by serial."""
    hint: str = ""
    """Why there are no devices."""
    timed_out: bool = False
    """The server was too slow to answer, so it may well have devices."""


async def watch_device_lists(server: AdbServer) -> AsyncGenerator[DeviceList]:
    """The devices now and after every change, for ever, across restarts of the server."""
    start_failure: str | None = None  # None until a start is tried; empty if it worked.
    while True:
        answered = False
        try:
            async with aclosing(_track(server)) as updates:
                async for states in updates:
                    answered, start_failure = True, None
                    yield DeviceList(states, "" if states else f"No device is attached. {_ATTACH}")
        except (OSError, EOFError, ValueError) as error:
            if answered:
                hint = f"The adb server at {server} stopped. Start it, and `adb connect` any network device again"
            elif not server.local:
                hint = f"No adb server answers at {server}. Start one there, or unset ANDROID_ADB_SERVER_HOST"
            elif not isinstance(error, ConnectionRefusedError):
                hint = f"What listens at {server} does not answer as adb does. Run `adb kill-server`, or free the port"
            elif start_failure is None and await run_in_thread(_server_could_matter):
                start_failure = await _start(server)
                continue
            else:
                hint = start_failure or f"No adb server is running. {_ATTACH}"
            yield DeviceList(hint=hint, timed_out=isinstance(error, TimeoutError))
        await asyncio.sleep(RETRY_SECONDS)


async def _track(server: AdbServer) -> AsyncGenerator[dict[str, str]]:
    # adbutils' own tracker cannot be stopped, and says nothing when the first list is empty.
    address = (server.host, server.port)
    connection = await run_in_thread(lambda: socket.create_connection(address, ANSWER_SECONDS), socket.socket.close)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    reader, writer = await asyncio.open_connection(sock=connection)

    async def read_states() -> dict[str, str]:
        text = (await reader.readexactly(int(await reader.readexactly(4), 16))).decode(errors="replace")
        rows = (line.partition("\t") for line in text.splitlines())
        return {serial: state.split(" (")[0].split(";")[0] for serial, _, state in rows if state}

    try:
        request = b"host:track-devices"
        writer.write(b"%04x%s" % (len(request), request))
        async with time_limit(ANSWER_SECONDS):
            if await reader.readexactly(4) != b"OKAY":
                raise ValueError("not an adb server")
            states = await read_states()
        while True:
            yield states
            states = await read_states()
    finally:
        writer.transport.abort()


def _server_could_matter() -> bool:
    """Whether an adb device may be plugged in. Only on Linux can that be ruled out without a server."""
    return system.NAME != system.LINUX or any(map(_is_adb_interface, USB_DEVICES.glob("*:*")))


def _is_adb_interface(folder: Path) -> bool:
    try:
        return all((folder / name).read_text().strip() == value for name, value in _ADB_INTERFACE.items())
    except OSError:
        return False


async def _start(server: AdbServer) -> str:
    """Start the adb server. Returns why it did not start, or ""."""
    adb = await run_in_thread(find_adb)
    if not adb:
        return f"adb is not installed. Run `{install_command()}`, or set ADBUTILS_ADB_PATH"
    started, output = await run_on_host(adb, "-P", str(server.port), "start-server", timeout=20)
    last_line = output.rpartition("\n")[2]
    return "" if started else f"The adb server did not start ({last_line}). Run `adb start-server` to see why"
