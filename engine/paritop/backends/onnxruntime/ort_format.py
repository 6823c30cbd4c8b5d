"""Reading an .ort file as the ONNX model that it holds, by the flatbuffers schema in ONNX Runtime's own package."""

import importlib
import mmap
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from paritop.core.onnx_schema import schema

_IDENTIFIER = b"ORTM"
_Kind = schema.AttributeProto
_TENSOR, _SEQUENCE, _MAP = 1, 2, 3
_FIXED_SIZE, _NAMED_SIZE = 1, 2

PlaceWeights = Callable[[int, int], "schema.TensorProto | None"]
"""From the offset and the length of a tensor's data: the fields that point there, or None if it is to be copied."""


def is_ort(path: Path) -> bool:
    """Whether it is an .ort file, judged by the suffix as ONNX Runtime does."""
    return path.suffix.lower() == ".ort"


def as_onnx(data: bytes | mmap.mmap, place: PlaceWeights) -> schema.ModelProto:
    if data[4:8] != _IDENTIFIER:
        raise ValueError("it is not in ONNX Runtime's own format. If it is an ONNX file, rename it to end in .onnx")
    try:
        session = _table("InferenceSession").GetRootAs(data, 0)
        int(session.OrtVersion())  # It is stored last, so a file that is cut short lacks it.
        return _Reader(data, place).model(session.Model())
    except (struct.error, ValueError, TypeError, AttributeError, IndexError, OverflowError, RecursionError):
        raise ValueError("it is cut short or damaged") from None


def _table(name: str) -> Any:
    importlib.import_module("onnxruntime.tools.ort_format_model")  # It puts the schema's package on the path.
    return getattr(importlib.import_module(f"ort_flatbuffers_py.fbs.{name}"), name)


def _each(table: Any, vector: str) -> Iterator[Any]:
    return map(getattr(table, vector), range(getattr(table, f"{vector}Length")()))


def _text(stored: bytes | None) -> str:
    return (stored or b"").decode()


class _Reader:
    def __init__(self, data: bytes | mmap.mmap, place: PlaceWeights) -> None:
        self._start, self._place = np.frombuffer(data, np.uint8).ctypes.data, place

    def model(self, stored: Any) -> schema.ModelProto:
        model = schema.ModelProto(ir_version=stored.IrVersion(), producer_name=_text(stored.ProducerName()))
        for each in _each(stored, "OpsetImport"):
            model.opset_import.add(domain=_text(each.Domain()), version=each.Version())
        for each in _each(stored, "MetadataProps"):
            model.metadata_props.add(key=_text(each.Key()), value=_text(each.Value()))
        self._graph(stored.Graph(), model.graph)
        return model

    def _graph(self, stored: Any, graph: schema.GraphProto) -> None:
        graph.name = "graph"
        types = {_text(each.Name()): each.Type() for each in _each(stored, "NodeArgs")}
        inputs, outputs = (list(map(_text, _each(stored, side))) for side in ("Inputs", "Outputs"))
        for each in _each(stored, "Nodes"):
            self._node(each, graph.node.add())
        inner = [name for node in graph.node for name in node.output if types.get(name) and name not in outputs]
        for values, names in ((graph.input, inputs), (graph.output, outputs), (graph.value_info, inner)):
            for name in names:
                _type(types.get(name), values.add(name=name).type)
        graph.initializer.extend(map(self._tensor, _each(stored, "Initializers")))
        for each in _each(stored, "SparseInitializers"):
            numbers, indices = self._tensor(each.Values()), self._tensor(each.Indices())
            graph.sparse_initializer.add(values=numbers, indices=indices, dims=_each(each, "Dims"))

    def _node(self, stored: Any, node: schema.NodeProto) -> None:
        node.name, node.op_type, node.domain = map(_text, (stored.Name(), stored.OpType(), stored.Domain()))
        node.input.extend(map(_text, _each(stored, "Inputs")))
        node.output.extend(map(_text, _each(stored, "Outputs")))
        for each in _each(stored, "Attributes"):
            self._attribute(each, node.attribute.add(name=_text(each.Name()), type=each.Type()))

    def _attribute(self, stored: Any, attribute: schema.AttributeProto) -> None:
        match attribute.type:
            case _Kind.FLOAT:
                attribute.f = stored.F()
            case _Kind.INT:
                attribute.i = stored.I()
            case _Kind.STRING:
                attribute.s = stored.S() or b""
            case _Kind.TENSOR:
                attribute.t.CopyFrom(self._tensor(stored.T()))
            case _Kind.GRAPH:
                self._graph(stored.G(), attribute.g)
        attribute.floats.extend(_each(stored, "Floats"))
        attribute.ints.extend(_each(stored, "Ints"))
        attribute.strings.extend(_each(stored, "Strings"))
        attribute.tensors.extend(map(self._tensor, _each(stored, "Tensors")))

    def _tensor(self, stored: Any) -> schema.TensorProto:
        tensor = schema.TensorProto(name=_text(stored.Name()), data_type=stored.DataType(), dims=_each(stored, "Dims"))
        tensor.string_data.extend(_each(stored, "StringData"))
        if stored.RawDataLength():
            raw = stored.RawDataAsNumpy()
            placed = self._place(raw.ctypes.data - self._start, raw.nbytes)
            tensor.MergeFrom(placed or schema.TensorProto(raw_data=raw.tobytes()))
        return tensor


def _type(stored: Any, found: schema.TypeProto) -> None:
    def held(name: str) -> Any:
        table = _table(name)()
        table.Init(stored.Value().Bytes, stored.Value().Pos)
        return table

    if (kind := stored and stored.ValueType()) == _SEQUENCE:
        _type(held("SequenceType").ElemType(), found.sequence_type.elem_type)
    elif kind == _MAP:
        found.map_type.key_type = held("MapType").KeyType()
        _type(held("MapType").ValueType(), found.map_type.value_type)
    elif kind == _TENSOR:
        tensor = held("TensorTypeAndShape")
        found.tensor_type.elem_type = tensor.ElemType()
        if tensor.Shape():
            found.tensor_type.shape.SetInParent()
            found.tensor_type.shape.dim.extend(_size(each.Value()) for each in _each(tensor.Shape(), "Dim"))


def _size(stored: Any) -> schema.TensorShapeProto.Dimension:
    size = schema.TensorShapeProto.Dimension()
    if (kind := stored and stored.DimType()) == _FIXED_SIZE:
        size.dim_value = stored.DimValue()
    elif kind == _NAMED_SIZE:
        size.dim_param = _text(stored.DimParam())
    return size
