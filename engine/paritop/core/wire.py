"""The messages between paritop and a runner, be it a host worker or the C program on a device.

Integers are little-endian, and a text is its u32 length followed by UTF-8:

    message = u32 kind, u32 text count, u32 tensor count, texts, tensors
    tensor  = text name, u32 ONNX element type, u32 rank, i64 dimensions, u64 byte count, bytes

A runner first says OK [its runtime's version], or ERROR [why] if it cannot start. It then answers each request
with OK, ERROR [why] or ERROR [why, "unavailable"], holds one model at a time, and exits when its input ends.
A host worker adds "other format" to the last of these if no machine could run such a file in that way.

    LOAD     [path, RuntimeOptions as JSON]        -> OK [notes...]            (options: host only, optional)
    RUN      [signature, output names...], inputs  -> OK [nanoseconds that it took], outputs
    STEP     [signature, starts, then for each output: name, next input, rows], inputs -> as RUN
    STEP     []                                    -> OK, once it has let go of the inputs that it holds
    ACCELERATION []                                -> OK [], or OK [adapter, "software" or "", operators taken,
                                                      all operators, types of those left...] if an accelerator ran last
    ADAPTER  ["fp32" or "fp16"]                    -> as ACCELERATION, of a GPU that has just computed so   (host only)
    SHORTCUTS [path], inputs                       -> OK [a Shortcut as JSON...]   (host only, of the loaded model)
    DESCRIBE [path]                                -> OK [ModelInfo as JSON]   (host only)
    FIX_NOISE [path, new path]                     -> OK, once it has written that copy   (host only)
    EXAMPLE  [path]                                -> OK, the inputs that the file holds   (host only)
    INSPECT  [a request of `core.requests`], tensors -> OK [its answer as JSON], tensors   (host only)
    RELEASE  []                                    -> OK, once it has let go of every model   (host only)

Inputs and outputs are complete and in the order of `Signature`, so a runtime may go by name or by position.

STEP is RUN for a decoder, whose cache stays in the runner. Unless `starts` is empty its inputs are complete, and the
runner holds them until a STEP fails or another starts. Later steps bring only those that have changed. An output with
a `next input` takes that one's place. It is sent back whole if `rows` is -1 and not at all if it is 0. Otherwise, if it
has three axes, only so many rows from the end of the second are sent.
"""

# Users' own interpreters load this file by itself, so it imports nothing from paritop and runs on Python 3.9.
from __future__ import annotations

import os
import struct
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from enum import IntEnum
from typing import IO, TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from paritop.core.tensors import Array, Tensors

ELEMENT_TYPES = {
    1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64", 9: "bool",
    10: "float16", 11: "float64", 12: "uint32", 13: "uint64", 14: "complex64", 15: "complex128",
}  # fmt: skip
UNAVAILABLE, OTHER_FORMAT, DISK_FULL = "unavailable", "other format", "disk full"
ALL_ROWS = -1
_CODES = {name: code for code, name in ELEMENT_TYPES.items()}
_MAX_TEXT = 1 << 26
_MAX_RANK = 32
LARGE_BYTES = 1 << 22
"""The size from which NumPy asks for huge pages, which are many times quicker to fill than those of `bytes`."""


class MessageKind(IntEnum):
    OK = 1
    ERROR = 2
    LOAD = 3
    RUN = 4
    DESCRIBE = 5
    INSPECT = 6
    EXAMPLE = 7
    RELEASE = 8
    SHORTCUTS = 9
    STEP = 10
    ACCELERATION = 11
    FIX_NOISE = 12
    ADAPTER = 13


@dataclass(frozen=True)
class Message:
    kind: MessageKind
    texts: list[str] = field(default_factory=list)
    tensors: Tensors = field(default_factory=dict)


def last_rows(values: Array, rows: int) -> Array:
    """What STEP sends of an output."""
    return values[:, -rows:] if rows > 0 and values.ndim == 3 else values


def encode(message: Message) -> list[bytes | memoryview]:
    parts: list[bytes | memoryview] = [struct.pack("<III", message.kind, len(message.texts), len(message.tensors))]
    parts += map(_text, message.texts)
    for name, array in message.tensors.items():
        header = struct.pack(f"<II{array.ndim}qQ", _CODES[array.dtype.name], array.ndim, *array.shape, array.nbytes)
        parts += [_text(name) + header, np.ascontiguousarray(array).reshape(-1).view(np.uint8).data]
    return parts


def decode() -> Generator[int, bytes | memoryview, Message]:
    """Parse one message with no I/O: yields how many bytes it needs next. Raises ValueError on nonsense."""
    number, text_count, tensor_count = struct.unpack("<III", (yield 12))
    message = Message(MessageKind(number))
    for _ in range(text_count):
        message.texts.append((yield from _read_text()))
    for _ in range(tensor_count):
        name = yield from _read_text()
        code, rank = struct.unpack("<II", (yield 8))
        if code not in ELEMENT_TYPES or rank > _MAX_RANK:
            raise ValueError(f"a tensor of element type {code} and rank {rank}")
        *shape, size = struct.unpack(f"<{rank}qQ", (yield 8 * rank + 8))
        message.tensors[name] = np.frombuffer((yield size), ELEMENT_TYPES[code]).reshape(shape)
    return message


def _text(text: str) -> bytes:
    data = text.encode(errors="surrogateescape")
    return struct.pack("<I", len(data)) + data


def _read_text() -> Generator[int, bytes | memoryview, str]:
    (size,) = struct.unpack("<I", (yield 4))
    if size > _MAX_TEXT:
        raise ValueError(f"a text of {size} bytes")
    return str((yield size), "utf-8", "surrogateescape")


def serve(start: Callable[[], tuple[str, Callable[[Message], Message]]]) -> None:
    """Be a runner on standard input and output. `start` gives the version and the function that answers requests."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # Whatever a runtime prints is log, not protocol.
    answer = None
    while True:
        try:
            if answer is None:
                version, answer = start()
                parts = encode(Message(MessageKind.OK, [version]))
            elif request := read(requests):
                parts = encode(answer(request))
            else:
                return
        except Exception as problem:
            parts = encode(Message(MessageKind.ERROR, [str(problem).strip() or type(problem).__name__]))
        replies.writelines(parts)
        replies.flush()
        request, parts = None, []  # An idle runner holds no tensors.
        if answer is None:
            return


def read(stream: IO[bytes]) -> Message | None:
    """The next message, or None at the end of the stream. It blocks."""
    parser = decode()
    try:
        size = next(parser)
        while len(data := _read_exactly(stream, size)) == size:
            size = parser.send(data)
    except StopIteration as end:
        message: Message = end.value
        return message
    return None


def _read_exactly(stream: Any, size: int) -> bytes | memoryview:
    if size < LARGE_BYTES:
        return bytes(stream.read(size))
    data = np.empty(size, np.uint8).data
    return data[: stream.readinto(data)].toreadonly()
