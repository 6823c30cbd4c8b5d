"""What a stretch computes in and returns, read from the graph that XNNPACK's delegate stores."""

import struct

from flatbuffers.table import Table  # type: ignore[import-untyped]

from paritop.backends.shared.aten.program import DelegateTypes
from paritop.core.graph import NumberType, coarsest

_HEADER_MAGIC = b"XH00"
_VALUES, _OUTPUTS, _UNION_TYPE, _UNION, _FIRST_FIELD, _CONSTANT_INDEX = 8, 14, 4, 6, 4, 10
"""Places in the vtables of the delegate's schema.fbs. FlatBuffers keeps them from one version to the next."""
_QUANTIZED_VALUE = 2
_TYPES = {
    **dict.fromkeys((0, 1, 12, 13), NumberType.FP32),
    **dict.fromkeys((3, 4, 6), NumberType.INT8),
    **dict.fromkeys((5, 7), NumberType.INT32),
    **dict.fromkeys((8, 10), NumberType.INT4),
    2: NumberType.FP16,
    14: NumberType.BF16,
}
"""The number type of each XNNDatatype value."""
_ON_THE_FLY = (9, 11)


def inner_types(delegate: bytes) -> DelegateTypes:
    graph = _graph(delegate)
    activations, weights, field = set[int](), set[int](), graph.Offset(_VALUES)
    for index in range(graph.VectorLen(field) if field else 0):
        value = Table(graph.Bytes, graph.Indirect(graph.Vector(field) + 4 * index))
        tensor = _child(value, _UNION)
        if _number(value, _UNION_TYPE, "B") == _QUANTIZED_VALUE:
            tensor = _child(tensor, _FIRST_FIELD)
        (weights if _number(tensor, _CONSTANT_INDEX, "I") else activations).add(_number(tensor, _FIRST_FIELD, "h"))
    calibrated = activations.difference(_ON_THE_FLY)
    return DelegateTypes(_coarsest(calibrated), _coarsest(weights), quantizes_input=calibrated != activations)


def _coarsest(datatypes: set[int]) -> NumberType:
    return coarsest(_TYPES.get(each, NumberType.UNKNOWN) for each in datatypes)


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
