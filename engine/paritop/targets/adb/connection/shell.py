"""A shell that stays open on a device. A question costs a round trip, where a new shell costs many."""

import asyncio
from contextlib import nullcontext
from secrets import token_hex

from paritop.core.waiting import time_limit
from paritop.targets.adb.connection.device_connection import DeviceConnection
from paritop.targets.adb.connection.stream import ShellStream


class PersistentShell:
    def __init__(self, connection: DeviceConnection, tag: str, prelude: str = "") -> None:
        """`tag` shows in its command line. `prelude` runs whenever it starts."""
        self._connection, self._tag, self._prelude = connection, tag, prelude
        self._stream: ShellStream | None = None
        self._turn = asyncio.Lock()

    async def ask(self, script: str, activity: str, timeout: float | None) -> str:
        """Run a script and return its output. It must neither exit nor read its input. If cancelled, it still runs."""
        start, end = token_hex(8), token_hex(8)
        async with self._turn:
            if self._stream is None or self._stream.ended:
                self._stream = await self._connection.start(f"exec sh -s {self._tag}", activity)
                script = f"exec 2>/dev/null\n{self._prelude}\n{script}"
            try:
                async with time_limit(timeout) if timeout else nullcontext():
                    await self._stream.send([f"echo {start}\n{script}\necho {end}\n".encode(errors="surrogateescape")])
                    reply = await self._stream.receive_until(f"{end}\n".encode())
            except TimeoutError:
                raise self._connection.stalled(activity) from None
            except (EOFError, OSError):
                raise self._connection.lost(activity) from None
        return reply.decode(errors="replace").partition(f"{start}\n")[2].removesuffix(f"{end}\n")
