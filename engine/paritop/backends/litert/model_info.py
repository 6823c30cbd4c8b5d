"""Reading a TFLite file's interface and precision."""

import json
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from paritop.backends.litert.model_file import (
    TYPES,
    TfliteEndpoint,
    TfliteEntryPoint,
    TfliteFile,
    numbers,
    reading,
    tables,
    text,
)
from paritop.backends.litert.schema import schema
from paritop.backends.shared import fingerprints
from paritop.backends.shared.hint_nodes import SMALL_CONSTANT, HintNode, HintRole
from paritop.backends.shared.interface_hints import HintGraph
from paritop.backends.shared.operator_families import family_of
from paritop.core.graph import OpFamily
from paritop.core.model import USAGE_KEYS, ModelInfo, Precision, Signature
from paritop.core.tensors import Array, QuantizationGrid, TensorSpec

_MOVES = {"BROADCAST_TO", "CAST", "EXPAND_DIMS", "RESHAPE", "SLICE", "SQUEEZE", "STRIDED_SLICE", "TRANSPOSE", "UNPACK"}
_PLAIN_TYPES = ("float16", "float32", "int32", "int64")
_GRID_TYPES = ("int8", "uint8", "int16")


def describe(path: Path) -> ModelInfo:
    file = TfliteFile(path)
    with reading():
        graphs = [_Subgraph(file, graph) for graph in file.graphs]
        return ModelInfo(
            signatures=tuple(graphs[entry.subgraph].signature(name, entry) for name, entry in file.entries.items()),
            precision=max((graph.precision() for graph in graphs), key=lambda precision: precision.coarseness),
            made_from=_made_from(file.model.Description() or b"", graphs[0].tensors),
            metadata=_usage(path),
            stateful="VAR_HANDLE" in file.ops or any(one.IsVariable() for graph in graphs for one in graph.tensors),
            runtime="tensorflow" if file.flex_ops else "",
            fingerprints=fingerprints.fingerprints(kernel for graph in graphs for kernel in graph.float_kernels()),
        )


def _usage(path: Path) -> tuple[tuple[str, str], ...]:
    """Ultralytics appends a zip archive to the file."""
    try:
        with zipfile.ZipFile(path) as archive, archive.open("metadata.json") as file:
            recorded = json.loads(file.read(1 << 20))
        return tuple((key, json.dumps(recorded[key])) for key in USAGE_KEYS)
    except (zipfile.BadZipFile, KeyError, ValueError, TypeError, OSError):
        return ()


def _made_from(description: bytes, tensors: Sequence[Any]) -> tuple[str, ...]:
    if b"onnx2tf" in description:
        return ("onnx",)
    # Google's converter for PyTorch names each tensor after the classes of its modules.
    return ("pt2",) if any(b"torch.nn.modules." in (each.Name() or b"") for each in tensors) else ()


def grid_of(tensor: Any) -> QuantizationGrid | None:
    dtype, parameters = TYPES[tensor.Type()], tensor.Quantization()
    if dtype not in _GRID_TYPES or not parameters or parameters.ScaleLength() != 1 or not parameters.Scale(0) > 0:
        return None
    zero_point = parameters.ZeroPoint(0) if parameters.ZeroPointLength() else 0
    return QuantizationGrid(parameters.Scale(0), zero_point, np.iinfo(dtype).min, np.iinfo(dtype).max)


class _Subgraph:
    def __init__(self, file: TfliteFile, graph: Any) -> None:
        self._file, self._model, self._graph, self._ops = file, file.model, graph, file.ops
        self.tensors = tables(graph, "Tensors")

    def precision(self) -> Precision:
        found = Precision.FP32
        for tensor in self.tensors:
            dtype = TYPES[tensor.Type()]
            if dtype.startswith(("int", "uint")) and tensor.Quantization() and tensor.Quantization().ScaleLength():
                if dtype in ("int8", "uint8") and not self._is_constant(tensor):
                    return Precision.INT8
                found = Precision.WEIGHTS
            elif dtype in ("float16", "bfloat16") and found is Precision.FP32:
                found = Precision.FP16
        hybrid = found is Precision.WEIGHTS and any(map(self._is_hybrid, tables(self._graph, "Operators")))
        return Precision.DYNAMIC if hybrid else found

    def _is_hybrid(self, operator: Any) -> bool:
        """Whether it multiplies floats by integer weights, for which it rounds the floats too."""
        if family_of(self._ops[operator.OpcodeIndex()]) not in (OpFamily.CONV, OpFamily.DENSE, OpFamily.RECURRENT):
            return False
        types = {TYPES[self.tensors[index].Type()] for index in numbers(operator, "Inputs") if index >= 0}
        return "float32" in types and not types.isdisjoint(("int8", "uint8", "int4"))

    def signature(self, name: str, entry: TfliteEntryPoint) -> Signature:
        graph = HintGraph(map(self._hint, tables(self._graph, "Operators")))
        inputs, outputs = ([(port.index, self._spec(port)) for port in side] for side in (entry.inputs, entry.outputs))
        return graph.signature(name, inputs, outputs)

    def _spec(self, port: TfliteEndpoint) -> TensorSpec:
        tensor = self.tensors[port.index]
        dims = numbers(tensor, "ShapeSignature") or numbers(tensor, "Shape")
        grid = grid_of(tensor)
        return TensorSpec(
            name=port.name,
            alias=port.alias,
            dtype=TYPES[tensor.Type()],
            shape=tuple(dim if dim >= 0 else None for dim in dims),
            grid=grid,
            quantized=grid is not None,
        )

    def float_kernels(self) -> Iterator[Array]:
        for tensor in self.tensors:
            shape = numbers(tensor, "Shape")
            if TYPES[tensor.Type()] in ("float32", "float16") and fingerprints.is_wanted(shape):
                values = self._values(tensor)
                yield from [values.reshape(shape)] if values.size == np.prod(shape) else ()

    def _values(self, tensor: Any) -> Array:
        """There are none unless it is a constant of a plain type, and holds no quantized values."""
        dtype = TYPES[tensor.Type()]
        return self._file.buffer(tensor.Buffer()).view(dtype) if dtype in _PLAIN_TYPES else np.empty(0)

    def _hint(self, operator: Any) -> HintNode:
        operands = [self.tensors[index] for index in numbers(operator, "Inputs") if index >= 0]
        small = (values for values in map(self._values, operands) if values.size <= SMALL_CONSTANT)
        return replace(
            self._to_hint_node(operator),
            operator=(kind := self._ops[operator.OpcodeIndex()]),
            name=kind,
            constants=[each for values in small for each in values.tolist()],
            stored_shape=numbers(operands[0], "Shape") if operands and self._is_constant(operands[0]) else (),
            input_names=[text(tensor.Name()) for tensor in operands] if kind == "IF" else (),
        )

    def _to_hint_node(self, operator: Any) -> HintNode:
        op, inputs, outputs = (
            self._ops[operator.OpcodeIndex()],
            numbers(operator, "Inputs"),
            numbers(operator, "Outputs"),
        )
        if op in _MOVES:
            return HintNode(HintRole.MOVE, inputs, outputs, inputs[:1])
        if op in ("SELECT", "SELECT_V2", "CONCATENATION"):
            return HintNode(HintRole.MOVE, inputs, outputs, inputs[op != "CONCATENATION" :])
        if op in ("SHAPE", "RANK"):
            return HintNode(HintRole.SHAPE, inputs, outputs)
        if op == "GATHER":
            options = schema.GatherOptions()
            if table := operator.BuiltinOptions():
                options.Init(table.Bytes, table.Pos)
            rows = numbers(self.tensors[inputs[0]], "Shape")
            return HintNode(
                HintRole.LOOKUP, inputs, outputs, inputs[1:2], rows[options.Axis() if table else 0] if rows else 1
            )
        if op == "EMBEDDING_LOOKUP":
            return HintNode(HintRole.LOOKUP, inputs, outputs, inputs[:1], self.tensors[inputs[1]].Shape(0))
        if op == "QUANTIZE":
            return HintNode(HintRole.QUANTIZE, inputs, outputs, inputs, grid=grid_of(self.tensors[outputs[0]]))
        if op == "DEQUANTIZE":
            return HintNode(HintRole.DEQUANTIZE, inputs, outputs, inputs, grid=grid_of(self.tensors[inputs[0]]))
        if op in ("MUL", "DIV", "ADD", "SUB") and (value := self._small(self.tensors[inputs[1]])):
            number = {"MUL": value, "DIV": 1 / value, "ADD": value, "SUB": -value}[op]
            return HintNode(
                HintRole.SCALE if op in ("MUL", "DIV") else HintRole.SHIFT, inputs, outputs, inputs[:1], number
            )
        if op == "ASSIGN_VARIABLE":
            return HintNode(HintRole.OTHER, inputs, inputs[:1])
        return HintNode(HintRole.OTHER, inputs, outputs)

    def _is_constant(self, tensor: Any) -> bool:
        buffer = self._model.Buffers(tensor.Buffer())
        return bool(buffer.DataLength() or buffer.Size())

    def _small(self, tensor: Any) -> float:
        """The mean of a float constant that has at most one value for each colour, else 0."""
        values = self._values(tensor)
        return float(values.mean()) if values.dtype.kind == "f" and 0 < values.nbytes <= 16 else 0.0
