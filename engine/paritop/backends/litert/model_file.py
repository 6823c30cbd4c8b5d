"""The structure of a TFLite file, read in place."""

import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from flatbuffers import flexbuffers  # type: ignore[import-untyped]

from paritop.backends.litert.schema import schema
from paritop.backends.shared.tensors import unique
from paritop.core.mapped_arrays import map_file
from paritop.core.tensors import Array

TYPES = {code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()}
_OPS = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_OUTPUTS_SLOT = 8
"""Where a SubGraph's vtable points at its outputs."""


@dataclass(frozen=True)
class TfliteEndpoint:
    name: str
    alias: str
    index: int


@dataclass(frozen=True)
class TfliteEntryPoint:
    """A signature, or the first subgraph of a file that has none."""

    subgraph: int
    inputs: list[TfliteEndpoint]
    outputs: list[TfliteEndpoint]


@contextmanager
def reading() -> Iterator[None]:
    try:
        yield
    except (struct.error, IndexError, KeyError, RecursionError, TypeError, ValueError):
        raise ValueError("it is cut short or damaged") from None


def text(data: bytes | None) -> str:
    return (data or b"").decode(errors="replace")


def numbers(table: Any, field: str) -> list[int]:
    return getattr(table, f"{field}AsNumpy")().tolist() if getattr(table, f"{field}Length")() else []


def tables(table: Any, field: str) -> list[Any]:
    return [getattr(table, field)(i) for i in range(getattr(table, f"{field}Length")())]


class TfliteFile:
    def __init__(self, path: Path) -> None:
        self.path, self._data = path, map_file(path)
        if self._data[4:8] != b"TFL3":
            raise ValueError("it is not a TFLite file")
        with reading():
            self.model = schema.Model.GetRootAs(self._data, 0)
            self.graphs = tables(self.model, "Subgraphs")
            self.codes = codes = list(map(schema.OperatorCodeT.InitFromObj, tables(self.model, "OperatorCodes")))
            self.ops = [_OPS.get(max(code.builtinCode, code.deprecatedBuiltinCode), "CUSTOM") for code in codes]
            self.custom = [text(code.customCode) for code in codes]
            self.entries = {
                text(entry.SignatureKey()): self._entry(entry) for entry in tables(self.model, "SignatureDefs")
            } or {"": self._entry(None)}
        self.flex_ops = sorted({name for name in self.custom if name.startswith("Flex")})
        self.custom_ops = sorted(set(self.custom) - {"", *self.flex_ops})

    def _entry(self, definition: Any) -> TfliteEntryPoint:
        subgraph = definition.SubgraphIndex() if definition else 0
        graph = self.graphs[subgraph]

        def ports(side: str) -> list[TfliteEndpoint]:
            aliases = {one.TensorIndex(): text(one.Name()) for one in (tables(definition, side) if definition else ())}
            indices = numbers(graph, side)
            names = unique(text(graph.Tensors(index).Name()) for index in indices)
            return [
                TfliteEndpoint(name, aliases.get(index, ""), index) for name, index in zip(names, indices, strict=True)
            ]

        return TfliteEntryPoint(subgraph, ports("Inputs"), ports("Outputs"))

    def tensor_indices(self, subgraph: int) -> dict[str, int]:
        names = unique(text(tensor.Name()) for tensor in tables(self.graphs[subgraph], "Tensors"))
        return {name: index for index, name in enumerate(names)}

    def buffer(self, index: int) -> Array:
        """A buffer's bytes. A large file keeps them after its flatbuffer."""
        buffer = self.model.Buffers(index)
        if buffer.Offset() > 1:
            return self.after_structure(buffer.Offset(), buffer.Size())
        return np.asarray(buffer.DataAsNumpy() if buffer.DataLength() else (), np.uint8)

    def after_structure(self, offset: int, size: int) -> Array:
        return np.frombuffer(self._data, np.uint8, size, offset)

    def flex_nodes(self) -> list[bytes]:
        """The serialized TensorFlow NodeDef of every Flex operator."""
        with reading():
            return [
                bytes(flexbuffers.GetRoot(operator.CustomOptionsAsNumpy().tobytes()).AsVector[1].AsStringBytes)
                for graph in self.graphs
                for operator in tables(graph, "Operators")
                if self.custom[operator.OpcodeIndex()].startswith("Flex")
            ]

    def with_outputs(self, extra: Mapping[int, Sequence[int]]) -> bytes:
        """A copy in which these tensors of each subgraph are outputs too, so that delegates must produce them.

        The longer lists go at the end, and nothing else moves.
        """
        if len(self._data) >= (1 << 31) - (1 << 20):
            raise ValueError("the inner tensors of a TFLite file over 2 GB cannot be read. Compare its outputs only")
        data = bytearray(self._data)
        data += bytes(-len(data) % 4)
        for subgraph, indices in extra.items():
            graph = self.graphs[subgraph]
            computed = {index for operator in tables(graph, "Operators") for index in numbers(operator, "Outputs")}
            outputs = numbers(graph, "Outputs")
            outputs += sorted(computed.intersection(indices).difference(outputs))
            if slot := graph._tab.Offset(_OUTPUTS_SLOT):
                struct.pack_into("<I", data, graph._tab.Pos + slot, len(data) - graph._tab.Pos - slot)
                data += struct.pack(f"<I{len(outputs)}i", len(outputs), *outputs)
        return bytes(data)
