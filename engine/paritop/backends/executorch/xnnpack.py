"""What a stretch computes in and returns, read from the graph that XNNPACK's delegate stores."""

import struct

from flatbuffers.table import Table  # type: ignore[import-untyped]

from paritop.core.model import Precision

_HEADER_MAGIC = b"XH00"
_VALUES, _OUTPUTS, _UNION_TYPE, _UNION, _FIRST_FIELD, _CONSTANT_INDEX = 8, 14, 4, 6, 4, 10
"""Places in the vtables of the delegate's schema.fbs. FlatBuffers keeps them from one version to the next."""
_QUANTIZED_VALUE = 2
_FLOATS = {0: "float32", 1: "float32", 12: "float32", 13: "float32", 2: "float16", 14: "bfloat16"}
_ON_THE_FLY = (9, 11)
_FINE_TO_COARSE = ["float32", "float16", "bfloat16", Precision.WEIGHTS, Precision.DYNAMIC, Precision.INT8]


def coarsest_type(delegate: bytes) -> str:
    """A float type, or the `Precision` of a quantized stretch."""
    graph = _graph(delegate)
    found, field = ["float32"], graph.Offset(_VALUES)
    for index in range(graph.VectorLen(field) if field else 0):
        value = Table(graph.Bytes, graph.Indirect(graph.Vector(field) + 4 * index))
        tensor = _child(value, _UNION)
        if _number(value, _UNION_TYPE, "B") == _QUANTIZED_VALUE:
            tensor = _child(tensor, _FIRST_FIELD)
        kind = _number(tensor, _FIRST_FIELD, "h")
        integers = Precision.WEIGHTS if _number(tensor, _CONSTANT_INDEX, "I") else Precision.INT8
        found.append(_FLOATS.get(kind) or (Precision.DYNAMIC if kind in _ON_THE_FLY else integers))
    return str(max(found, key=_FINE_TO_COARSE.index))


def output_count(delegate: bytes) -> int:
    graph = _graph(delegate)
    return int(graph.VectorLen(graph.Offset(_OUTPUTS)))


def _graph(delegate: bytes) -> Table:
    if delegate[4:8] == _HEADER_MAGIC:
        start, size = struct.unpack_from("<II", delegate, 10)
        delegate = delegate[start : start + size]
    return Table(delegate, struct.unpack_from("<I", delegate)[0])


def _child(table: Table, place: int) -> Table:
    return Table(table.Bytes, table.Indirect(table.Pos + table.Offset(place)))


def _number(table: Table, place: int, code: str) -> int:
    offset = table.Offset(place)
    return int(struct.unpack_from(f"<{code}", table.Bytes, table.Pos + offset)[0]) if offset else 0
