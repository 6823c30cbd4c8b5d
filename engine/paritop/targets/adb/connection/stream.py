"""A process on a device, as adb's shell protocol presents it: packets of u8 channel, u32 length, bytes."""

import asyncio
import struct
from collections.abc import Sequence
from enum import IntEnum

from paritop.runners.pipe import LogTail, describe_exit

_HEADER = struct.Struct("<BI")
_PACKET_BYTES = 1 << 18
_ANSWER_BYTES = 1 << 24
_ENDING_SECONDS = 2.0


class _Channel(IntEnum):
    STDIN = 0
    STDOUT = 1
    STDERR = 2
    EXIT = 3
    CLOSE_STDIN = 4


class ShellStream:
    """A `Pipe` to one command. Closing the connection is what ends the command."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.log = LogTail()
        self.status: int | None = None
        """The exit status. It stays None if the connection is lost first."""
        self._writer = writer
        self._stdout = asyncio.StreamReader(limit=_ANSWER_BYTES)
        self._pump = asyncio.create_task(self._demultiplex(reader))

    @property
    def memory(self) -> int:
        return 0

    @property
    def ended(self) -> bool:
        return self._pump.done()

    async def send(self, parts: Sequence[bytes | memoryview]) -> None:
        # One packet for many small parts: adb waits for an acknowledgement of each write.
        pending = bytearray()
        for part in parts:
            for start in range(0, len(part), _PACKET_BYTES):
                pending += part[start : start + _PACKET_BYTES]
                if len(pending) >= _PACKET_BYTES:
                    await self._write(_Channel.STDIN, pending)
                    pending.clear()
        if pending:
            await self._write(_Channel.STDIN, pending)

    async def receive(self, size: int) -> bytes:
        return await self._stdout.readexactly(size)

    async def receive_until(self, end: bytes) -> bytes:
        return await self._stdout.readuntil(end)

    async def finish(self) -> bytes:
        """End the command's input, wait for it to exit, and return the rest of its output."""
        if not self.ended:
            await self._write(_Channel.CLOSE_STDIN, b"")
        return await self._stdout.read()

    async def ending(self) -> str | None:
        """How the command ended, or None if the connection broke first."""
        await asyncio.wait([self._pump], timeout=_ENDING_SECONDS)
        if self.status is None:
            return None
        return describe_exit(128 - self.status if self.status > 128 else self.status)

    async def close(self) -> None:
        self._writer.transport.abort()
        await asyncio.wait([self._pump])

    async def _write(self, channel: _Channel, data: bytes | bytearray) -> None:
        if self._writer.is_closing():
            raise ConnectionResetError("the connection is closed")
        self._writer.write(_HEADER.pack(channel, len(data)) + data)
        await self._writer.drain()

    async def _demultiplex(self, reader: asyncio.StreamReader) -> None:
        try:
            while self.status is None:
                channel, size = _HEADER.unpack(await reader.readexactly(_HEADER.size))
                data = await reader.readexactly(size)
                if channel == _Channel.STDOUT:
                    self._stdout.feed_data(data)
                elif channel == _Channel.STDERR:
                    self.log.add(data)
                elif channel == _Channel.EXIT and data:
                    self.status = data[0]
        except (EOFError, OSError):
            pass
        finally:
            self._stdout.feed_eof()
            self._writer.transport.abort()
