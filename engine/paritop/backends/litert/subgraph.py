"""One entry point of a TFLite file as plain objects: its tensors, their constants, and copies of parts of it."""

from collections.abc import Collection, Sequence
from copy import copy
from typing import Any

import flatbuffers  # type: ignore[import-untyped]
import numpy as np

from paritop.backends.litert.model_file import TYPES, TfliteFile, reading, tables, text
from paritop.backends.litert.schema import schema
from paritop.backends.shared.graph_walk import UniqueTensorNames, ordered
from paritop.backends.shared.inspector import stored_as
from paritop.backends.shared.kernel_layout import dequantized
from paritop.core.tensors import Array
from paritop.core.wire import ELEMENT_TYPES

_RESOURCES = ("VAR_HANDLE", "HASHTABLE")
CALLS = ("WHILE", "IF", "CALL", "CALL_ONCE", "STABLEHLO_")


def listed(indices: Any) -> list[int]:
    return [] if indices is None else [int(index) for index in indices]


class TfliteSubgraph:
    def __init__(self, file: TfliteFile, signature: str) -> None:
        self.file, self.entry = file, file.entries[signature]
        with reading():
            self._graph = schema.SubGraphT.InitFromObj(file.graphs[self.entry.subgraph])
        self.tensors: list[Any] = self._graph.tensors
        self.operators: list[Any] = self._graph.operators or []
        self.writers = {index: at for at, one in enumerate(self.operators) for index in listed(one.outputs)}
        ports = [(port.index, port.name) for port in (*self.entry.inputs, *self.entry.outputs)]
        self.names = UniqueTensorNames(ports, [(index, text(tensor.name)) for index, tensor in enumerate(self.tensors)])

    def kind(self, operator: Any) -> str:
        return str(self.file.ops[operator.opcodeIndex])

    def is_plain(self, index: int) -> bool:
        return TYPES[self.tensors[index].type] in ELEMENT_TYPES.values()

    def _coding(self, index: int) -> tuple[Array, Array, int] | None:
        coding = self.tensors[index].quantization
        if "int" not in TYPES[self.tensors[index].type] or not coding or coding.scale is None or not any(coding.scale):
            return None
        return np.asarray(coding.scale), np.array(listed(coding.zeroPoint) or [0]), coding.quantizedDimension

    def real(self, index: int, values: Array) -> Array:
        return dequantized(values, *coding) if (coding := self._coding(index)) else values

    def stored(self, index: int, values: Array) -> Array:
        if coding := self._coding(index):
            scale, zero, axis = coding
            values = dequantized(values, 1 / scale.astype(np.float64), -zero * scale.astype(np.float64), axis)
        return stored_as(values, np.dtype(TYPES[self.tensors[index].type]))

    def constant(self, index: int) -> Array | None:
        """Its real values, if it is stored, or merely decoded or rearranged from what is."""
        if index < 0:
            return None
        tensor = self.tensors[index]
        if index in self.writers:
            operator = self.operators[self.writers[index]]
            kind, sources = self.kind(operator), listed(operator.inputs)
            if kind not in ("CAST", "DEQUANTIZE", "QUANTIZE", "RESHAPE", "TRANSPOSE", "EXPAND_DIMS", "SQUEEZE"):
                return None
            if (values := self.constant(sources[0])) is None:
                return None
            if kind == "TRANSPOSE":
                return None if (order := self.constant(sources[1])) is None else values.transpose(listed(order))
            return values.reshape(listed(tensor.shape)) if values.size == np.prod(listed(tensor.shape)) else None
        data, dtype, shape = self.file.buffer(tensor.buffer), TYPES[tensor.type], listed(tensor.shape)
        if not data.size or tensor.sparsity or not (self.is_plain(index) or dtype == "int4"):
            return None
        if dtype == "int4":
            data, dtype = (np.stack([data << 4, data], -1).view(np.int8) >> 4).ravel(), "int8"
        return self.real(index, data.view(dtype)[: int(np.prod(shape))].reshape(shape))

    def part(self, cuts: Collection[int], results: Sequence[int]) -> tuple[bytes, list[tuple[int, bool]]]:
        """A model that computes `results`, in which the readers of `cuts` read new inputs instead.

        Also its inputs: the tensor of each, and whether it stands for a cut.
        """
        operators = self._needed(cuts, results)
        places: dict[tuple[int, bool], int] = {}

        def place(index: int, cut: bool = False) -> int:
            return index if index < 0 else places.setdefault((index, cut), len(places))

        graph = schema.SubGraphT()
        graph.operators = [copy(operator) for operator in operators]
        for operator in graph.operators:
            operator.inputs = [place(index, index in cuts) for index in listed(operator.inputs)]
            operator.outputs = [place(index) for index in listed(operator.outputs)]
            operator.intermediates = [place(index) for index in listed(operator.intermediates)]
        graph.outputs = [place(index) for index in results]
        declared = {port.index for port in self.entry.inputs}
        inputs = [(index, cut) for index, cut in places if cut or index in declared]
        graph.inputs = [places[key] for key in inputs]
        graph.tensors = [copy(self.tensors[index]) for index, _ in places]
        calls = any(self.kind(operator).startswith(CALLS) for operator in operators)
        others = [schema.SubGraphT.InitFromObj(other) for other in self.file.graphs[1:]] if calls else []
        for at in graph.inputs:
            graph.tensors[at].buffer = 0
        return self._packed([graph, *others]), inputs

    def _needed(self, cuts: Collection[int], results: Sequence[int]) -> list[Any]:
        def sources(at: int) -> list[int]:
            reads = listed(self.operators[at].inputs)
            return [self.writers[index] for index in reads if index in self.writers and index not in cuts]

        needed = ordered([self.writers[index] for index in results], sources)
        if any(self.kind(self.operators[at]) in _RESOURCES for at in needed):
            effects = [at for at, operator in enumerate(self.operators) if not listed(operator.outputs)]
            needed = ordered([*needed, *effects], sources)
        return [self.operators[at] for at in sorted(needed)]

    def _packed(self, graphs: list[Any]) -> bytes:
        model, buffers = schema.ModelT(), {0: 0}
        for tensor in (tensor for graph in graphs for tensor in graph.tensors or ()):
            tensor.buffer = buffers.setdefault(tensor.buffer, len(buffers))
        model.version, model.subgraphs = self.file.model.Version(), graphs
        model.operatorCodes = list(map(schema.OperatorCodeT.InitFromObj, tables(self.file.model, "OperatorCodes")))
        model.buffers = [_Buffer(self.file.buffer(index)) for index in buffers]
        builder = flatbuffers.Builder(sum(buffer.data.size + 64 for buffer in model.buffers) + (1 << 20))
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        return bytes(memoryview(builder.Bytes)[builder.Head() :])


class _Buffer:
    """Packs its data on the boundary that the kernels expect, which the generated class does not."""

    def __init__(self, data: Array) -> None:
        self.data = data

    def Pack(self, builder: Any) -> Any:
        builder.Prep(16, self.data.size)
        data = builder.CreateNumpyVector(self.data) if self.data.size else None
        schema.BufferStart(builder)
        if data:
            schema.BufferAddData(builder, data)
        return schema.BufferEnd(builder)
