"""ONNX's message classes, without the rest of the onnx package, whose import takes a second."""

import importlib.util
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from paritop.core.tensors import Array
from paritop.core.wire import ELEMENT_TYPES

if TYPE_CHECKING:
    from onnx import onnx_ml_pb2 as schema
else:
    if (_package := importlib.util.find_spec("onnx")) is None:
        raise ModuleNotFoundError("No module named 'onnx'")
    _file = Path(_package.origin).with_name("onnx_ml_pb2.py")
    _spec = importlib.util.spec_from_file_location("onnx.onnx_ml_pb2", _file)
    schema = importlib.util.module_from_spec(_spec)
    _spec.loader.exec_module(schema)

__all__ = ["schema", "to_array"]


def to_array(tensor: schema.TensorProto) -> Array:
    """The values of a tensor of one of `ELEMENT_TYPES` that holds its own data."""
    dtype = np.dtype(ELEMENT_TYPES[tensor.data_type])
    if tensor.raw_data:
        return np.frombuffer(tensor.raw_data, dtype).reshape(tensor.dims)
    fields = (tensor.float_data, tensor.double_data, tensor.int32_data, tensor.int64_data, tensor.uint64_data)
    numbers = [number for field in fields for number in field]
    stored = {"float16": "uint16", "complex64": "float32", "complex128": "float64"}.get(dtype.name, dtype.name)
    return np.array(numbers, stored).view(dtype).reshape(tensor.dims)
