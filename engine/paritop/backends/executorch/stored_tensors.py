"""The values that a .pte file, or the .ptd file beside it, stores for a tensor."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from executorch.exir._serialize._cord import Cord
from executorch.extension.flat_tensor.serialize.serialize import FlatTensorSerializer

from paritop.backends.executorch import model_file
from paritop.core.dtypes import dtype_named
from paritop.core.mapped_arrays import map_file
from paritop.core.tensors import Array


class PlanTensors:
    def __init__(self, path: Path) -> None:
        self._path, self._file = path, model_file.read(path)

    def array(self, tensor: Any, mapped: bool = False) -> Array:
        """A tensor's stored values.

        A mutable buffer has its first value, or zeros, as in the runtime, if none is stored.
        """
        name = model_file.dtype_name(tensor)
        dtype, shape = dtype_named(name), [tensor.sizes[axis] for axis in tensor.dim_order]
        if model_file.is_external(tensor):
            data = self._external[tensor.extra_tensor_info.fully_qualified_name]
        elif not tensor.data_buffer_idx:
            return np.zeros(tensor.sizes, dtype)
        elif tensor.allocation_info:
            data = self._file.mutable_data[tensor.data_buffer_idx].storage
        else:
            index = tensor.data_buffer_idx
            data = self._in_file[index] if mapped else self._file.program.constant_buffer[index].storage
        return np.ndarray(shape, dtype, data).transpose(np.argsort(tensor.dim_order))

    @cached_property
    def _in_file(self) -> list[Any]:
        """The constants as views of the file. The deserializer gives only copies, but they lie in the file in order."""
        whole, start, found = map_file(self._path), 0, list[Any]()
        for data in (each.storage for each in self._file.program.constant_buffer):
            place = whole.find(data, start)
            found.append(data if place < 0 else memoryview(whole)[place : place + len(data)])
            start = max(start, place + len(data))
        return found

    @cached_property
    def _external(self) -> dict[str, Any]:
        weights = self._path.with_suffix(".ptd")
        if not weights.is_file():
            raise ValueError(f"its weights are in a file of their own. Put it beside the model, as {weights.name}")
        payload = FlatTensorSerializer().deserialize(Cord(weights.read_bytes()))
        return {name: payload.buffers[entry.buffer_index] for name, entry in payload.named_data.items()}
