"""Writing a whole ONNX file, with no more than one of its weights in memory at a time."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from paritop.backends.onnxruntime.mapped_file import LEAST_MAPPED_BYTES, field_head, placed
from paritop.backends.onnxruntime.reading.model_file import OnnxFile, SuppliedConstant
from paritop.backends.onnxruntime.reading.nodes import MICROSOFT, Tensor, nested
from paritop.core.onnx_schema import schema
from paritop.core.tensors import Array
from paritop.core.wire import ELEMENT_TYPES

_LARGEST_MESSAGE = (1 << 31) - 1
_ALIGNMENT = 1 << 12
"""The alignment of external data, so that a runtime can map it."""
_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9


class _Weight(NamedTuple):
    tensor: Tensor
    """The tensor's message, without its data."""
    size: int
    read: Callable[[], Array]

    def head(self) -> bytes:
        """All that comes before its data in a graph."""
        start = self.tensor.SerializeToString() + field_head(_RAW_DATA, self.size)
        return field_head(_INITIALIZER, len(start) + self.size) + start


def save(file: OnnxFile, path: Path) -> list[Path]:
    """Write the model, and return its files.

    The weights go into a second file if the original's are in one, or if they are too large for one message.
    """
    model = _outline(file)
    weights = list(_take_weights(file, model.graph))
    size = model.ByteSize() + sum(len(each.head()) + each.size for each in weights)
    has_data_file = any(isinstance(each, Tensor) and not file.mapped.is_own(each) for each in file.tensors.values())
    if weights and (has_data_file or size > _LARGEST_MESSAGE - _ALIGNMENT):
        with (beside := path.with_name(f"{path.name}.data")).open("wb") as data:
            for tensor, length, read in weights:
                data.write(bytes(-data.tell() % _ALIGNMENT))
                tensor.MergeFrom(placed(beside.name, data.tell(), length))
                model.graph.initializer.append(tensor)
                data.write(read().data)
        path.write_bytes(model.SerializeToString())
        return [path, beside]
    graph = model.graph.SerializeToString()
    model.ClearField("graph")
    with path.open("wb") as whole:
        whole.write(model.SerializeToString())
        whole.write(field_head(_GRAPH, len(graph) + sum(len(each.head()) + each.size for each in weights)) + graph)
        for each in weights:
            whole.write(each.head())
            whole.write(each.read().data)
    return [path]


def _outline(file: OnnxFile) -> schema.ModelProto:
    """The model, in which the large constants are references or inputs. Functions have been written out."""
    original, model = file.model, file.part(file.nodes, (), file.model.graph.output)
    for own, given in ((model, original), (model.graph, original.graph)):
        if given.doc_string:
            own.doc_string = given.doc_string
    model.producer_name, model.producer_version = original.producer_name, original.producer_version
    model.domain, model.model_version = original.domain, original.model_version
    model.metadata_props.extend(original.metadata_props)
    model.graph.metadata_props.extend(original.graph.metadata_props)
    model.graph.input.extend(file.inputs.values())
    model.graph.value_info.extend(value for value in original.graph.value_info if value.name in file.writers)
    nodes = list(nested(model.graph.node))
    if any(node.domain == MICROSOFT for node in nodes) and all(one.domain != MICROSOFT for one in model.opset_import):
        model.opset_import.add(domain=MICROSOFT, version=1)
    for tensor in (one.t for node in nodes for one in node.attribute if one.t.external_data):
        tensor.raw_data = file.mapped.detach(tensor).tobytes()
    return model


def _take_weights(file: OnnxFile, graph: schema.GraphProto) -> Iterator[_Weight]:
    """Take the large constants out of the outline."""
    for at in reversed(range(len(graph.input))):
        if supplied := file.supplied.get(name := graph.input[at].name):
            del graph.input[at]
            size = math.prod(supplied.shape) * np.dtype(ELEMENT_TYPES[supplied.code]).itemsize
            tensor = Tensor(name=name, data_type=supplied.code, dims=supplied.shape)
            yield _Weight(tensor, size, partial(_in_order, supplied))
    for at in reversed(range(len(graph.initializer))):
        if (tensor := graph.initializer[at]).external_data:
            if len(data := file.mapped.detach(tensor)) < LEAST_MAPPED_BYTES:
                tensor.raw_data = data.tobytes()
            else:
                yield _Weight(graph.initializer.pop(at), len(data), partial(np.asarray, data))


def _in_order(constant: SuppliedConstant) -> Array:
    return np.ascontiguousarray(constant.read(), ELEMENT_TYPES[constant.code])
