"""A source's logits on disk. With a large vocabulary, those of a few texts would fill all the memory that is kept."""

import math
import mmap
import os
import shutil
import tempfile
import threading
from collections.abc import Hashable
from contextlib import suppress
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np
from blake3 import blake3

from paritop.core.home import cache_dir
from paritop.core.tensors import Array, Tensors

SPILL_BYTES = 32 << 30
FREE_SHARE = 4
"""The file grows only while the disk has this many times its size free."""
_ALIGNMENT = 64
_WINDOW_BYTES = 128 << 20
"""Arrays share a mapping of this much of the file, since each mapping holds a file descriptor while it is in use."""


class _Place(NamedTuple):
    offset: int
    shape: tuple[int, ...]
    dtype: str

    @property
    def size(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


class Spill:
    """A file of logits beside the snapshots.

    Logits give a text away, so the file has no name, and vanishes however paritop ends. Single entries are not evicted:
    each check reads in the same order, so dropping the oldest would drop each just before it is needed.
    """

    def __init__(self) -> None:
        self._folder = cache_dir("snapshots")
        self._file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        self._kept: dict[Hashable, dict[str, _Place]] = {}
        self._by_content: dict[Hashable, _Place] = {}
        self._windows: WeakValueDictionary[int, mmap.mmap] = WeakValueDictionary()
        self._used: set[_Place] = set()
        self._size, self._is_full, self._lock = 0, False, threading.Lock()

    def get(self, key: Hashable) -> Tensors | None:
        if (places := self._kept.get(key)) is None:
            return None
        self._used.update(places.values())
        return {name: self._mapped(place) for name, place in places.items()}

    def add(self, key: Hashable, tensors: Tensors) -> bool:
        """Store these outputs, and return whether there was room. It blocks."""
        with self._lock:
            try:
                self._kept[key] = places = {name: self._write(array) for name, array in tensors.items()}
                self._used.update(places.values())
            except (OSError, ValueError):  # The disk is full, or the file has been closed meanwhile.
                self._kept.pop(key, None)
                self._is_full = True
            return key in self._kept

    def is_outdated(self) -> bool:
        """Whether it is full of what the checks since the last call had no use for, such as other data's logits."""
        used, was_full, self._used, self._is_full = self._used, self._is_full, set(), False
        return was_full and 2 * sum(place.size for place in used) < self._size

    def close(self) -> None:
        with self._lock, suppress(OSError):
            self._kept = {}
            self._file.close()

    def _write(self, array: Array) -> _Place:
        data = array.reshape(-1).view("uint8").data if array.flags.c_contiguous else array.tobytes()
        if (key := (blake3(data).digest(), array.shape, array.dtype.str)) not in self._by_content:
            end = self._size + array.nbytes
            if end > min(SPILL_BYTES, shutil.disk_usage(self._folder).free // FREE_SHARE):
                raise OSError
            self._file.seek(self._size)
            self._file.write(data)
            self._file.flush()
            self._by_content[key], self._size = _Place(self._size, *key[1:]), end + -end % _ALIGNMENT
        return self._by_content[key]

    def _mapped(self, place: _Place) -> Array:
        if not place.size:
            return np.empty(place.shape, place.dtype)
        start, end = place.offset - place.offset % _WINDOW_BYTES, place.offset + place.size
        if (window := self._windows.get(start)) is None or start + len(window) < end:
            length = max(end - start, min(os.fstat(self._file.fileno()).st_size - start, _WINDOW_BYTES))
            window = self._windows[start] = mmap.mmap(
                self._file.fileno(), length, access=mmap.ACCESS_READ, offset=start
            )
        return np.ndarray(place.shape, place.dtype, window, place.offset - start)
