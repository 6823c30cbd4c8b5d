"""Handing large arrays from one process to another through files, so that no weights are copied into memory."""

import mmap
from collections.abc import Iterator
from pathlib import Path
from typing import IO
from weakref import WeakKeyDictionary

import msgspec
import numpy as np

from paritop.core.tensors import Array

_ALIGNMENT = 64
_BLOCK_BYTES = 1 << 24
_mapped: WeakKeyDictionary[mmap.mmap, tuple[Path, int]] = WeakKeyDictionary()
"""The path and the address of each file that this process has mapped."""


def map_file(path: Path) -> bytes | mmap.mmap:
    """Memory-map a file for reading. An array that is a view of it can be handed on without being written again."""
    if not path.stat().st_size:
        return b""
    with path.open("rb") as file:
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    _mapped[data] = path.absolute(), np.frombuffer(data, np.uint8).ctypes.data
    return data


class ArrayInFile(msgspec.Struct, frozen=True):
    """Where an array lies."""

    path: str
    offset: int
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None = None


class ArrayReader:
    """Reads `ArrayInFile`s, and maps each file only once."""

    def __init__(self) -> None:
        self._files: dict[str, bytes | mmap.mmap] = {}

    def __call__(self, place: ArrayInFile) -> Array:
        if place.path not in self._files:
            self._files[place.path] = map_file(Path(place.path))
        return np.ndarray(place.shape, place.dtype, self._files[place.path], place.offset, place.strides)


def place_of(array: Array) -> ArrayInFile | None:
    """Where the array lies, if it is a view of a mapped file."""
    for data, (path, address) in list(_mapped.items()):
        if array.size and 0 <= (offset := array.ctypes.data - address) < len(data):
            return ArrayInFile(str(path), offset, array.dtype.name, array.shape, array.strides)
    return None


def store(array: Array, file: IO[bytes]) -> ArrayInFile:
    """Say where the array lies. Unless that is in a mapped file already, it is first appended to `file`."""
    if place := place_of(array):
        return place
    file.write(bytes(-file.tell() % _ALIGNMENT))
    place = ArrayInFile(file.name, file.tell(), array.dtype.name, array.shape)
    file.writelines(byte_blocks(array, _BLOCK_BYTES))
    return place


def byte_blocks(array: Array, block_bytes: int, dtype: str | None = None) -> Iterator[memoryview]:
    """Its bytes in C order, some rows at a time, so that a large array is never copied whole. `dtype` converts it."""
    rows = np.atleast_1d(array)
    step = max(1, block_bytes * len(rows) // max(array.nbytes, 1))
    for start in range(0, len(rows), step):
        yield np.ascontiguousarray(rows[start : start + step], dtype).reshape(-1).view(np.uint8).data
