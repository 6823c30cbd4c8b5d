"""An ONNX or .ort file whose weights stay on disk.

Parsing a file copies all its weights, and each session made from it copies them again. Here each large initializer is
rewritten as external data that points into the file itself. ONNX Runtime and NumPy then map the same pages.
"""

import math
import mmap
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from paritop.backends.onnxruntime.ort_format import as_onnx, is_ort
from paritop.core.mapped_arrays import map_file
from paritop.core.onnx_schema import schema, to_array
from paritop.core.tensors import Array
from paritop.core.wire import ELEMENT_TYPES

LEAST_MAPPED_BYTES = 1 << 14
"""Smaller tensors stay in the message, since shape inference must be able to read them."""
_Ways = Mapping[str, Mapping[int, str]]
_TO_INITIALIZERS: _Ways = {"model": {7: "graph"}, "graph": {5: "tensor"}, "tensor": {9: "data"}}
"""For each kind of message, the numbers of the fields that lead to weights, with what they hold."""
_TO_ALL_TENSORS: _Ways = {
    "model": {7: "graph"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph"},
    "tensor": {4: "data", 9: "data"},
}
_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


class MappedOnnx:
    def __init__(self, path: Path, everywhere: bool = False, alone: bool = False) -> None:
        """`everywhere` also maps the tensors of nodes and bodies. `alone` forbids reading any other file."""
        self.path, self.alone = path, alone
        self._data, self._ways = map_file(path), _TO_ALL_TENSORS if everywhere else _TO_INITIALIZERS
        self._others: dict[str, bytes | mmap.mmap] = {}
        self.outline = self._outline()
        """The serialized model, without the weights that are mapped."""

    def is_own(self, tensor: schema.TensorProto) -> bool:
        """Whether its values are in this very file."""
        return _place(tensor).get("location", self.path.name) == self.path.name

    def size(self, tensor: schema.TensorProto) -> int:
        """How many bytes of a file it takes. Where that is not declared, as many as in float32."""
        return int(place.get("length", 4 * math.prod(tensor.dims))) if (place := _place(tensor)) else 0

    def array(self, tensor: schema.TensorProto) -> Array:
        """The values of a tensor of one of `ELEMENT_TYPES`. Those that are mapped cost no memory of their own."""
        if not tensor.external_data:
            return to_array(tensor)
        return self.raw(tensor, np.dtype(ELEMENT_TYPES[tensor.data_type]), math.prod(tensor.dims)).reshape(tensor.dims)

    def raw(self, tensor: schema.TensorProto, dtype: np.dtype[np.generic], count: int) -> Array:
        """The first so many elements of its raw data."""
        if not (place := _place(tensor)):
            return np.frombuffer(tensor.raw_data, dtype, count)
        if not (self.is_own(tensor) or place["location"] in self._others):
            if self.alone:
                raise FileNotFoundError(place["location"])
            self._others[place["location"]] = map_file(self.path.parent / place["location"])
        data = self._others.get(place.get("location", ""), self._data)
        return np.frombuffer(data, dtype, count, int(place.get("offset", 0)))

    def restore(self, model: schema.ModelProto) -> None:
        """Put this file's weights back into a model that is to be written elsewhere."""
        for tensor in (each for each in model.graph.initializer if each.external_data and self.is_own(each)):
            tensor.raw_data = self.detach(tensor).tobytes()

    def detach(self, tensor: schema.TensorProto) -> Array:
        """Take from a tensor the place of its raw data, and return those bytes."""
        data = self.raw(tensor, np.dtype(np.uint8), int(_place(tensor).get("length", -1)))  # Or to the file's end.
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
        return data

    def _outline(self) -> bytes:
        if is_ort(self.path):
            outline: bytes = as_onnx(self._data, self._placed_if_large).SerializeToString()
            return outline
        try:
            return self._rewritten(0, len(self._data), "model")
        except (IndexError, KeyError):
            return bytes(self._data)  # It is damaged, which a real parser will say.

    def _placed_if_large(self, offset: int, length: int) -> schema.TensorProto | None:
        return placed(self.path.name, offset, length) if length >= LEAST_MAPPED_BYTES else None

    def _rewritten(self, start: int, end: int, message: str) -> bytes:
        parts, copied, reference = [], start, b""
        for number, head, body, stop in self._delimited_fields(start, end):
            if stop - body >= LEAST_MAPPED_BYTES and (held := self._ways[message].get(number)):
                parts.append(self._data[copied:head])
                copied = stop
                if held != "data":
                    inner = self._rewritten(body, stop, held)
                    parts += [field_head(number, len(inner)), inner]
                else:
                    reference = self._reference(body, stop - body)  # Last, to overrule a `data_location` after it.
        return b"".join([*parts, self._data[copied:end], reference])

    def _reference(self, offset: int, length: int) -> bytes:
        reference: bytes = placed(self.path.name, offset, length).SerializeToString()
        return reference

    def _delimited_fields(self, at: int, end: int) -> Iterator[tuple[int, int, int, int]]:
        """The length-delimited protobuf fields in a range: each one's number, tag offset, content offset and end."""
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


def placed(location: str, offset: int, length: int) -> schema.TensorProto:
    """The fields of a tensor that say where its raw data is."""
    tensor = schema.TensorProto(data_location=schema.TensorProto.EXTERNAL)
    for key, value in (("location", location), ("offset", offset), ("length", length)):
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def field_head(number: int, size: int) -> bytes:
    """What comes before so many bytes of a message's field."""
    return _varint(number << 3 | _DELIMITED) + _varint(size)


def _place(tensor: schema.TensorProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in tensor.external_data}


def _varint(value: int) -> bytes:
    return bytes([value & 127 | 128]) + _varint(value >> 7) if value > 127 else bytes([value])
