"""Writing subgraphs, or a part of one, as a TFLite model."""

import io
import math
import struct
from collections.abc import Collection, Sequence
from copy import copy
from dataclasses import replace
from typing import Any

import flatbuffers  # type: ignore[import-untyped]
import numpy as np

from paritop.backends.litert.schema import schema
from paritop.backends.litert.subgraph import TfliteOperator, TfliteSubgraph, TfliteTensor
from paritop.core.graph_walk import ordered
from paritop.core.tensors import Array

_RESOURCES = ("VAR_HANDLE", "HASHTABLE")
_VERSION = 3
_ALIGNMENT = 64
MAX_OFFSET = (1 << 31) - (1 << 27)
"""About the largest offset within a flatbuffer. Data beyond it is found by its position in the file."""


def part_of(whole: TfliteSubgraph, cuts: Collection[TfliteTensor], results: Sequence[TfliteTensor]) -> TfliteSubgraph:
    """What computes `results`, if the readers of `cuts` read new inputs of the same names instead."""

    def sources(operator: TfliteOperator) -> list[TfliteOperator]:
        return [whole.writers[each] for each in operator.operands if each in whole.writers and each not in cuts]

    needed = ordered([whole.writers[each] for each in results], sources)
    inside = [operator for each in needed for body in each.bodies for operator in body.all_operators()]
    if any(operator.type in _RESOURCES for operator in (*needed, *inside)):
        needed = ordered([*needed, *(each for each in whole.operators if not each.outputs)], sources)
    kept = set(needed)
    fed: dict[TfliteTensor | None, TfliteTensor] = {each: replace(each, stored=None, load=None) for each in cuts}
    operators = [
        replace(one, inputs=[fed.get(each, each) for each in one.inputs]) for one in whole.operators if one in kept
    ]
    starts = {*whole.inputs, *fed.values()}
    inputs = dict.fromkeys(each for operator in operators for each in operator.operands if each in starts)
    return TfliteSubgraph(inputs=list(inputs), outputs=list(results), operators=operators)


def packed(top: TfliteSubgraph) -> bytes:
    return TflitePacker(top.family).packed(schema.ModelT())


def _aligned(size: int) -> int:
    return size + -size % _ALIGNMENT


class TflitePacker:
    """Packs a model.

    The constants follow the flatbuffer, so they are written once and never pass through the builder.
    """

    def __init__(self, subgraphs: list[TfliteSubgraph]) -> None:
        self.subgraphs, self._codes, self._buffers = subgraphs, dict[Any, int](), dict[object, _Buffer]()
        self.tables = [self._table(each) for each in subgraphs]

    def buffer(self, key: object, data: Array) -> int:
        """Add a buffer, and return its new index. The key of one from the file is its index there."""
        return self._buffer(key, TfliteTensor(dtype="uint8", shape=data.shape, table=None, stored=data))

    def _buffer(self, key: object, tensor: TfliteTensor) -> int:
        return self._buffers.setdefault(key, _Buffer(tensor, len(self._buffers) + 1)).index

    def packed(self, model: Any) -> bytes:
        """The bytes of the file. `model` is a `ModelT`, with whatever else the file is to have."""
        buffers, size = self._buffers.values(), 0
        model.version, model.subgraphs = _VERSION, self.tables
        model.operatorCodes, model.buffers = list(self._codes), [schema.BufferT(), *buffers]
        for buffer in buffers:
            buffer.start = _aligned(size + 4)
            size = buffer.start + buffer.size
        builder = flatbuffers.Builder(1 << 16)
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        structure, file = builder.Output(), io.BytesIO()
        file.write(structure)
        file.seek(_aligned(len(structure)) + size + _ALIGNMENT)  # XNNPACK reads a little beyond the end.
        file.write(b"\0")
        with file.getbuffer() as content:
            for buffer in buffers:
                buffer.write(content, len(structure))
        return file.getvalue()

    def _table(self, subgraph: TfliteSubgraph) -> Any:
        graph, places = copy(subgraph.table), dict[TfliteTensor | None, int]({None: -1})
        graph.tensors, graph.operators = [], []

        def place(tensor: TfliteTensor | None) -> int:
            if tensor and tensor not in places:
                table = copy(tensor.table)
                table.name, table.buffer = tensor.name, 0
                if tensor.load or tensor.stored is not None:
                    key = tensor if tensor.load else tensor.table.buffer
                    table.buffer = self._buffer(key, tensor)
                if tensor.block_tables:
                    table.quantization = copy(table.quantization)
                    table.quantization.details = copy(table.quantization.details)
                    vars(table.quantization.details).update(
                        {key: place(one) for key, one in tensor.block_tables.items()}
                    )
                places[tensor] = len(graph.tensors)
                graph.tensors.append(table)
            return places[tensor]

        def placed(tensors: Sequence[TfliteTensor | None]) -> Any:
            return np.array([place(each) for each in tensors], np.int32)

        graph.inputs = placed(subgraph.inputs)
        for operator in subgraph.operators:
            table = copy(operator.table)
            table.opcodeIndex = self._codes.setdefault(operator.code, len(self._codes))
            table.inputs, table.outputs = placed(operator.inputs), placed(operator.outputs)
            table.intermediates = placed(operator.intermediates) if operator.intermediates else None
            if operator.calls:
                slot = "builtinOptions" if table.builtinOptions else "builtinOptions2"
                setattr(table, slot, options := copy(getattr(table, slot)))
                for key, bodies in operator.calls.items():
                    indices = [self.subgraphs.index(body) for body in bodies]
                    setattr(options, key, indices[0] if isinstance(getattr(options, key), int) else indices)
            graph.operators.append(table)
        graph.outputs = placed(subgraph.outputs)
        return graph


class _Buffer:
    """Stands in for a `BufferT`, and leaves the position of its data to be filled in."""

    def __init__(self, tensor: TfliteTensor, index: int) -> None:
        self._tensor, self.index, self.start, self._slot = tensor, index, 0, 0
        stored = tensor.stored
        self.size = math.prod(tensor.shape) * np.dtype(tensor.dtype).itemsize if stored is None else stored.size

    def Pack(self, builder: Any) -> Any:
        schema.BufferStart(builder)
        if self.start + self.size < MAX_OFFSET:
            schema.BufferAddData(builder, -1)
        else:
            schema.BufferAddSize(builder, self.size)
            schema.BufferAddOffset(builder, 1)
        self._slot = builder.Offset()
        return schema.BufferEnd(builder)

    def write(self, content: memoryview, structure: int) -> None:
        tensor, slot, start = self._tensor, structure - self._slot, _aligned(structure) + self.start
        if self.start + self.size < MAX_OFFSET:
            struct.pack_into("<I", content, slot, start - 4 - slot)
            struct.pack_into("<I", content, start - 4, self.size)
        else:
            struct.pack_into("<Q", content, slot, start)
        data = np.frombuffer(content, np.uint8, self.size, start)
        if tensor.load:
            data.view(tensor.dtype).reshape(tensor.shape)[...] = tensor.load()
        elif tensor.stored is not None:
            data[:] = tensor.stored
