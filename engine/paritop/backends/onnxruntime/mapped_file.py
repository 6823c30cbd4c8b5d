"""An ONNX file whose weights stay on disk.

Parsing a file copies all its weights, and each session made from it copies them again. Here each large initializer is
rewritten as external data that points into the file itself. ONNX Runtime and NumPy then map the same pages.
"""

import math
import mmap
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from paritop.core.onnx_schema import schema, to_array
from paritop.core.tensors import Array
from paritop.core.wire import ELEMENT_TYPES

_LEAST_MAPPED_BYTES = 1 << 14
"""Shape inference must be able to read the small ones."""
_PATH_TO_WEIGHTS = (7, 5, 9)
"""The field numbers of ModelProto.graph, GraphProto.initializer and TensorProto.raw_data."""
_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


class MappedOnnx:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._data = _mapped(path)
        self._others: dict[str, bytes | mmap.mmap] = {}
        try:
            self.outline = self._rewritten(0, len(self._data), _PATH_TO_WEIGHTS)
            """The serialized model, without the weights that are mapped."""
        except (IndexError, KeyError):
            self.outline = bytes(self._data)  # It is damaged, which a real parser will say.

    def is_own(self, tensor: schema.TensorProto) -> bool:
        """Whether its values are in this very file."""
        return _place(tensor).get("location", self.path.name) == self.path.name

    def size(self, tensor: schema.TensorProto) -> int:
        """How many bytes of a file it takes. Where that is not declared, as many as in float32."""
        return int(place.get("length", 4 * math.prod(tensor.dims))) if (place := _place(tensor)) else 0

    def array(self, tensor: schema.TensorProto) -> Array:
        """The values of a tensor of one of `ELEMENT_TYPES`. Those that are mapped cost no memory of their own."""
        if not (place := _place(tensor)):
            return to_array(tensor)
        if not (self.is_own(tensor) or place["location"] in self._others):
            self._others[place["location"]] = _mapped(self.path.parent / place["location"])
        data, dtype = self._others.get(place["location"], self._data), ELEMENT_TYPES[tensor.data_type]
        return np.frombuffer(data, dtype, math.prod(tensor.dims), int(place.get("offset", 0))).reshape(tensor.dims)

    def restore(self, model: schema.ModelProto) -> None:
        """Put this file's weights back into a model that is to be written elsewhere."""
        for tensor in (each for each in model.graph.initializer if each.external_data and self.is_own(each)):
            start, size = (int(_place(tensor)[key]) for key in ("offset", "length"))
            tensor.raw_data = self._data[start : start + size]
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")

    def _rewritten(self, start: int, end: int, path: tuple[int, ...]) -> bytes:
        parts, copied, reference = [], start, b""
        for number, head, body, stop in self._delimited_fields(start, end):
            if number == path[0] and stop - body >= _LEAST_MAPPED_BYTES:
                parts.append(self._data[copied:head])
                copied = stop
                if path[1:]:
                    inner = self._rewritten(body, stop, path[1:])
                    parts += [_varint(number << 3 | _DELIMITED), _varint(len(inner)), inner]
                else:
                    reference = self._reference(body, stop - body)  # Last, to overrule a `data_location` after it.
        return b"".join([*parts, self._data[copied:end], reference])

    def _reference(self, offset: int, length: int) -> bytes:
        tensor = schema.TensorProto(data_location=schema.TensorProto.EXTERNAL)
        for key, value in (("location", self.path.name), ("offset", offset), ("length", length)):
            tensor.external_data.add(key=key, value=str(value))
        reference: bytes = tensor.SerializeToString()
        return reference

    def _delimited_fields(self, at: int, end: int) -> Iterator[tuple[int, int, int, int]]:
        """Of each, its number, and where its tag starts, its content starts and it ends."""
        while at < end:
            head, (tag, at) = at, self._read_varint(at)
            if tag & 7 == _DELIMITED:
                size, body = self._read_varint(at)
                if (at := body + size) > end:
                    raise IndexError
                yield tag >> 3, head, body, at
            else:
                at = self._read_varint(at)[1] if tag & 7 == _VARINT else at + _FIXED_SIZES[tag & 7]

    def _read_varint(self, at: int) -> tuple[int, int]:
        value = 0
        for shift in range(0, 70, 7):
            byte, at = self._data[at], at + 1
            value |= (byte & 127) << shift
            if byte < 128:
                return value, at
        raise IndexError


def _mapped(path: Path) -> bytes | mmap.mmap:
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if path.stat().st_size else b""


def _place(tensor: schema.TensorProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in tensor.external_data}


def _varint(value: int) -> bytes:
    return bytes([value & 127 | 128]) + _varint(value >> 7) if value > 127 else bytes([value])
