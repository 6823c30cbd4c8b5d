"""A program in a terminal of 160x48. Output is only recorded while it runs, so that reading it takes no core."""

import os
import pty
import subprocess
import termios
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

import psutil
import pyte

_COLUMNS, _LINES = 160, 48


class Terminal:
    def __init__(self, command: Sequence[str | Path]) -> None:
        self._end, other = pty.openpty()
        termios.tcsetwinsize(other, (_LINES, _COLUMNS))
        self._chunks: list[tuple[float, bytes]] = []
        self._news = threading.Condition()
        self.started = time.perf_counter()
        environment = {**os.environ, "TERM": "xterm-256color", "COLORTERM": "truecolor"}
        self.process = psutil.Popen(command, stdin=other, stdout=other, stderr=other, env=environment)
        os.close(other)
        self._reader = threading.Thread(target=self._read)
        self._reader.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.terminate()
        self._reader.join()
        os.close(self._end)
        self.process.wait()

    def press(self, key: str) -> float:
        now = time.perf_counter()
        os.write(self._end, key.encode())
        return now

    def wait_for(self, text: str | tuple[str, ...], after: float = 0, seconds: float = 300) -> float:
        """When this text, or one of these, was first written, after that moment."""
        with self._news:
            index = len(self._chunks)
            while index and self._chunks[index - 1][0] > after:
                index -= 1
            tail = b""
            while self._news.wait_for(lambda: index < len(self._chunks), seconds):  # noqa: B023
                when, data = self._chunks[index]
                if any(each.encode() in tail + data for each in ([text] if isinstance(text, str) else text)):
                    return when
                index, tail = index + 1, data[-100:]
        raise subprocess.TimeoutExpired(str(text), seconds)

    def screens(self) -> Iterator[tuple[float, list[str]]]:
        """The screen after each burst of output."""
        stream = pyte.ByteStream(screen := pyte.Screen(_COLUMNS, _LINES))
        lines = [""] * _LINES
        for when, data in list(self._chunks):
            stream.feed(data)
            for y in screen.dirty:
                lines[y] = "".join(screen.buffer[y][x].data for x in range(_COLUMNS))
            screen.dirty.clear()
            yield when, list(lines)

    def _read(self) -> None:
        with suppress(OSError):
            while data := os.read(self._end, 1 << 16):
                with self._news:
                    self._chunks.append((time.perf_counter(), data))
                    self._news.notify_all()
