"""Running a few nodes in float64, on ONNX's own reference implementation."""

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from paritop.backends.onnxruntime.reading.model_file import OnnxFile
from paritop.backends.onnxruntime.reading.nodes import Tensor, make_tensor, nested, retype
from paritop.core.onnx_schema import schema
from paritop.core.tensors import Array, Tensors


def run(file: OnnxFile, part: schema.ModelProto, given: Tensors) -> Tensors:
    """The outputs of a part of a file that has no floats narrower than float32."""
    graph = part.graph
    feeds = given | {tensor.name: file.array(tensor) for tensor in graph.initializer}
    feeds |= {each.values.name: file.array(each) for each in graph.sparse_initializer}
    feeds |= {value.name: file.supplied[value.name].read() for value in graph.input if value.name in file.supplied}
    graph.ClearField("initializer")
    graph.ClearField("sparse_initializer")
    for node in nested(graph.node):
        if node.op_type.endswith("Window") and all(one.name != "output_datatype" for one in node.attribute):
            node.attribute.add(name="output_datatype", type="INT", i=Tensor.FLOAT)
        retype(node, [Tensor.FLOAT], Tensor.DOUBLE)
        for one in (each for each in node.attribute if each.name == "stash_type"):
            one.i = Tensor.FLOAT  # The reference takes no other, and keeps the type of its input anyway.
        for one in (each for each in node.attribute if each.t.data_type == Tensor.FLOAT):
            one.t.CopyFrom(make_tensor(_wide(file.array(one.t))))
    evaluator = ReferenceEvaluator(onnx.ModelProto.FromString(part.SerializeToString()))
    results = evaluator.run(None, {name: _wide(array) for name, array in feeds.items()})
    found = zip(graph.output, results, strict=True)
    return {value.name: np.asarray(each) for value, each in found if isinstance(each, np.ndarray | np.generic)}


def _wide(array: Array) -> Array:
    return array.astype(np.float64) if array.dtype.kind == "f" else array
