"""Running commands on one device through adbutils, with timeouts and with errors fit to show."""

import asyncio
import socket
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from paritop.core.concurrency import run_in_thread
from paritop.core.waiting import time_limit
from paritop.errors import ModelError, RunnerHungError, RunnerLostError
from paritop.targets.adb.connection.server import AdbServer
from paritop.targets.adb.connection.stream import ShellStream

T = TypeVar("T")
FULL = "No space left on device"
STALL_SECONDS = 30.0
"""How long a device may make no progress before it counts as lost."""
LATE_SECONDS = 2.0
"""Once a heartbeat has gone unanswered for this long, any timeout is blamed on the device."""


class DeviceConnection:
    def __init__(self, server: AdbServer, serial: str) -> None:
        self.serial = serial
        self.closed = False
        self.asked_at: float | None = None
        """When the heartbeat that is still unanswered was sent."""
        self.missed_work = False
        """Something failed while the device was silent."""
        self._server = server
        self._streams: set[ShellStream] = set()

    def lost(self, activity: str, detail: str = "") -> RunnerLostError:
        return RunnerLostError(f"{self.serial} was disconnected while {activity}. Reconnect it", detail)

    @property
    def silent(self) -> bool:
        return self.asked_at is not None and time.monotonic() - self.asked_at > LATE_SECONDS

    def stalled(self, activity: str) -> RunnerLostError:
        self.missed_work |= self.silent
        return RunnerHungError(f"{self.serial} did not answer while {activity}. Wake it, or reconnect it")

    def require_awake(self, activity: str) -> None:
        """Fail at once if the device is known to be silent, so that not every check waits for it."""
        if self.missed_work and self.silent:
            raise self.stalled(activity)

    async def features(self) -> list[str]:
        self.require_awake("being identified")
        return str(await self._call(lambda device: device.get_features(), "being identified")).split(",")

    async def start(self, command: str, activity: str) -> ShellStream:
        """Start a command whose stream the caller will close. What it writes is private to adb's user."""

        def connect(device: Any) -> socket.socket:
            connection = device.open_transport(timeout=STALL_SECONDS)
            try:
                connection.send_command(f"shell,v2,raw:umask 077; {command}")
                connection.check_okay()
                return socket.socket(fileno=connection.conn.detach())
            finally:
                connection.conn.close()

        stream = ShellStream(
            *await asyncio.open_connection(sock=await self._call(connect, activity, socket.socket.close))
        )
        if self.closed:
            await stream.close()
            raise self.lost(activity)
        self._streams = {stream, *(other for other in self._streams if not other.ended)}
        return stream

    @asynccontextmanager
    async def command(self, command: str, activity: str) -> AsyncIterator[ShellStream]:
        """A command that must have succeeded by the end of the block."""
        self.require_awake(activity)
        stream = await self.start(command, activity)
        try:
            yield stream
        except TimeoutError:
            raise self.stalled(activity) from None
        except ConnectionError:
            await stream.ending()
        finally:
            await stream.close()
        detail = stream.log.take()
        if stream.status is None:
            raise self.lost(activity, detail)
        if stream.status:
            cause = detail.rpartition(": ")[2] or await stream.ending()
            step = "Free some space on it" if FULL in detail else "Check its storage and permissions"
            raise ModelError(f"{self.serial} failed while {activity}: {cause}. {step}", detail)

    async def run(self, script: str, activity: str) -> str:
        """The output of a shell script. It goes in on stdin, since adb limits the length of a command."""
        output = b""
        async with self.command("exec sh", activity) as stream, time_limit(STALL_SECONDS):
            await stream.send([script.encode(errors="surrogateescape") + b"\n"])
            output = await stream.finish()
        return output.decode(errors="replace")

    async def close(self) -> None:
        """End every command. Whoever waits for one sees a lost connection."""
        self.closed = True
        await asyncio.gather(*(stream.close() for stream in self._streams))

    async def _call(self, call: Callable[[Any], T], activity: str, discard: Callable[[T], object] | None = None) -> T:
        def work() -> T:
            from paritop.targets.adb.connection import client  # It takes 0.2 s, so not on the event loop.

            try:
                return call(client.QuietClient(self._server.host, self._server.port).device(self.serial))
            except (client.AdbTimeout, TimeoutError):
                raise self.stalled(activity) from None
            except (client.AdbError, OSError, EOFError, ValueError) as error:
                raise self.lost(activity, f"adb: {error}") from None

        if self.closed:
            raise self.lost(activity)
        return await run_in_thread(work, discard)
