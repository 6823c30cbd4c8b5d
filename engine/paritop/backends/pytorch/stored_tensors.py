"""The tensors in a .pt2, as views of the file. torch writes them into the archive uncompressed."""

import mmap
import struct
import zipfile
from contextlib import closing
from functools import cached_property
from pathlib import Path

import numpy as np

from paritop.core.dtypes import dtype_named
from paritop.core.mapped_arrays import map_file
from paritop.core.pt2.archive import Archive
from paritop.core.pt2.pickles import StoredTensor
from paritop.core.tensors import Array

_ENTRY_HEADER = struct.Struct("<26xHH")
"""The header of a zip entry. It ends with the lengths of the name and of the extra field, which the data follow."""


class ArchivedTensors:
    def __init__(self, path: Path) -> None:
        self._path = path

    @cached_property
    def _data(self) -> bytes | mmap.mmap:
        return map_file(self._path)

    @cached_property
    def _tensors(self) -> dict[str, StoredTensor]:
        with closing(Archive(self._path)) as archive:
            return archive.raw_tensors

    def view(self, name: str, dtype: str) -> Array | None:
        """A tensor as a view of the file, by its name in the state dict. None if only torch can read it."""
        stored = self._tensors.get(name)
        if not stored or stored.entry.compress_type != zipfile.ZIP_STORED or not stored.entry.file_size:
            return None
        item, header = dtype_named(dtype), stored.entry.header_offset
        start = header + _ENTRY_HEADER.size + sum(_ENTRY_HEADER.unpack_from(self._data, header))
        strides = [each * item.itemsize for each in stored.strides]
        return np.ndarray(tuple(stored.sizes), item, self._data, start + stored.offset * item.itemsize, strides)
