"""The tensors in a .pt2, as views of the file. torch writes them into the archive uncompressed."""

import json
import mmap
import posixpath
import struct
import zipfile
from functools import cached_property
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from paritop.core.mapped_arrays import map_file
from paritop.core.tensors import Array

_LISTS = ("model_weights_config.json", "model_constants_config.json")
_ENTRY_HEADER = struct.Struct("<26xHH")
"""It ends with the lengths of the entry's name and of its extra field, which the data follow."""


class ArchivedTensors:
    def __init__(self, path: Path) -> None:
        self._path = path

    @cached_property
    def _data(self) -> bytes | mmap.mmap:
        return map_file(self._path)

    @cached_property
    def _entries(self) -> dict[str, tuple[zipfile.ZipInfo, Any]]:
        with zipfile.ZipFile(self._path) as archive:
            return {
                name: (
                    archive.getinfo(posixpath.join(posixpath.dirname(listing), each["path_name"])),
                    each["tensor_meta"],
                )
                for listing in archive.namelist()
                if listing.endswith(_LISTS)
                for name, each in json.loads(archive.read(listing))["config"].items()
                if not each["use_pickle"]
            }

    def view(self, name: str, dtype: str) -> Array | None:
        """By its name in the state dict. None if only torch can read it."""
        entry, layout = self._entries.get(name, (None, None))
        if not entry or not layout or entry.compress_type != zipfile.ZIP_STORED or not entry.file_size:
            return None
        item = np.dtype(getattr(ml_dtypes, dtype, dtype))
        start = (
            entry.header_offset + _ENTRY_HEADER.size + sum(_ENTRY_HEADER.unpack_from(self._data, entry.header_offset))
        )
        sizes, strides = ([each["as_int"] for each in layout[key]] for key in ("sizes", "strides"))
        start += layout["storage_offset"]["as_int"] * item.itemsize
        return np.ndarray(sizes, item, self._data, start, [each * item.itemsize for each in strides])
