"""Running a TFLite file on LiteRT's GPU accelerator, through its compiled-model interface."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from paritop.backends.litert.gpu_adapter import disconnect, working_adapter
from paritop.backends.litert.gpu_log import GpuLog
from paritop.backends.litert.model_file import TfliteEndpoint, TfliteFile, numbers, tables
from paritop.backends.shared.tensors import require_known
from paritop.core.acceleration import Acceleration
from paritop.core.layouts import Shape
from paritop.core.runtime_options import RuntimeOptions
from paritop.core.tensors import Array, Tensors
from paritop.errors import UnavailableError

_REFUSES = "LiteRT's GPU accelerator does not take this file"
_EXCLUDE = "`exclude` it there in paritop.toml"
_BUFFER_TYPES = ("float32", "float16", "int64", "int32", "int16", "int8", "uint8", "bool")
"""The types that LiteRT's Python interface names. They are passed as bytes, since it takes no int16 array."""


@dataclass(frozen=True)
class _Buffers:
    """A signature's inputs and outputs by their names, in LiteRT's order."""

    shapes: list[Shape]
    inputs: dict[str, Any]
    outputs: dict[str, Any]


class TfliteOnGpu:
    def __init__(self, file: TfliteFile, options: RuntimeOptions) -> None:
        self.notes: list[str] = []
        self._file, self._in_fp16 = file, options.gpu == "fp16"
        self._adapter = working_adapter(self._in_fp16)
        self._content = file.path.read_bytes()  # The file may be gone when it is compiled for another size.
        self._buffers: dict[str, _Buffers] = {}
        self._operators = sum(graph.OperatorsLength() for graph in file.graphs)
        self._model, self._log = self._compile()
        if self._log.left_on_cpu >= self._operators:
            lacking = f": it lacks {', '.join(types)} with these shapes and types" if (types := self._refused) else ""
            raise UnavailableError(
                f"LiteRT's GPU accelerator took none of its {self._operators} operators{lacking}. "
                f"That would test nothing, so convert it another way or {_EXCLUDE}"
            )

    @property
    def _refused(self) -> tuple[str, ...]:
        return self._log.refused_types

    def acceleration(self) -> Acceleration:
        return Acceleration(
            adapter=self._adapter.name,
            is_software=self._adapter.is_software,
            taken=self._operators - self._log.left_on_cpu,
            operators=self._operators,
            fallen_back=self._refused,
        )

    def _compile(self) -> tuple[Any, GpuLog]:
        """Compile for the GPU alone, or else with the CPU too.

        Only the first proves that the GPU runs every operator.
        """
        for with_cpu in (False, True):
            try:
                with (log := GpuLog()).listening():
                    model = self._adapter.compile(self._content, self._in_fp16, with_cpu)
            except RuntimeError:
                continue
            if log.driver_error:
                disconnect()
                break
            if with_cpu and not log.left_on_cpu:
                raise UnavailableError("LiteRT does not say what its GPU accelerator took. Upgrade paritop")
            return model, log
        raise UnavailableError(f"{_REFUSES}: {self._obstacle(log)}, or {_EXCLUDE}")

    def _obstacle(self, log: GpuLog) -> str:
        """Why the file did not compile, and what to do about it."""
        tensors = [tensor for graph in self._file.graphs for tensor in tables(graph, "Tensors")]
        if any(tensor.IsVariable() for tensor in tensors):
            return "it has variable tensors, as a fused LSTM does. Convert it with the recurrence unrolled"
        if said := log.driver_error or log.complaint:
            return f"{said}. Convert it another way"
        # LiteRT tells the next cause only once in each process.
        has_bodies = len(self._file.graphs) > len(self._file.entries)
        if has_bodies or any(-1 in numbers(each, "ShapeSignature") for each in tensors):
            return "it needs the size of every tensor before a run. Convert it with fixed input sizes and no loops"
        return "it gives no reason. Convert it another way"

    def run(self, signature: str, inputs: Tensors, output_names: list[str]) -> list[Array]:
        entry, index = self._file.entries[signature], list(self._file.entries).index(signature)
        require_known(output_names, [port.name for port in entry.outputs])
        shapes = [inputs[port.name].shape for port in entry.inputs]
        if (buffers := self._buffers.get(signature)) and buffers.shapes == shapes:
            return self._invoke(index, buffers, inputs, output_names)
        if buffers and "VAR_HANDLE" not in self._file.ops:
            # LiteRT 2.4.1 can give wrong values when it resizes a model that has run. Only a state is worth that risk.
            self._buffers.clear()
            self._model, self._log = self._compile()
        try:
            with (log := GpuLog()).listening():  # The shaders are compiled now.
                self._buffers.pop(signature, None)
                buffers = self._allocate(signature, index, inputs)
                outputs = self._invoke(index, buffers, inputs, output_names)
        except RuntimeError as problem:
            said = log.driver_error or log.complaint or problem
            raise ValueError(f"LiteRT's GPU accelerator failed on it: {said}") from None
        if log.driver_error:
            disconnect()
            raise UnavailableError(f"{self._adapter.name} failed on it: {log.driver_error}. Try another GPU or driver")
        if log.left_on_cpu >= self._operators:
            raise ValueError("LiteRT's GPU accelerator takes none of its operators at these sizes")
        self._buffers[signature] = buffers
        return outputs

    def _allocate(self, signature: str, index: int, inputs: Tensors) -> _Buffers:
        model, entry = self._model, self._file.entries[signature]
        known = model.get_signature_by_index(index)
        fed, ends = _in_order(entry.inputs, known["inputs"]), _in_order(entry.outputs, known["outputs"])
        tensors = self._file.graphs[entry.subgraph].Tensors
        for at, port in enumerate(fed):
            if tensors(port.index).ShapeSignatureLength():  # LiteRT does nothing if the size is the same.
                model.resize_input_tensor(at, inputs[port.name].shape, index, strict=False)
        return _Buffers(
            [inputs[port.name].shape for port in entry.inputs],
            _by_name(fed, model.create_input_buffers(index)),
            _by_name(ends, model.create_output_buffers(index)),
        )

    def _invoke(self, index: int, buffers: _Buffers, inputs: Tensors, output_names: list[str]) -> list[Array]:
        for name, buffer in buffers.inputs.items():
            buffer.write(np.ascontiguousarray(inputs[name]).reshape(-1).view(np.int8))
        self._model.run_by_index(index, list(buffers.inputs.values()), list(buffers.outputs.values()))
        return [_read(buffers.outputs[name]) for name in output_names]


def _in_order(ports: list[TfliteEndpoint], aliases: list[str]) -> list[TfliteEndpoint]:
    """The ports in LiteRT's order: that of the signature, or of the subgraph in a file with none."""
    by_alias = {port.alias: port for port in ports}
    return [by_alias[alias] for alias in aliases] if by_alias.keys() >= set(aliases) else ports


def _by_name(ports: list[TfliteEndpoint], buffers: list[Any]) -> dict[str, Any]:
    found = {port.name: buffer for port, buffer in zip(ports, buffers, strict=True)}
    for name, buffer in found.items():
        if buffer.get_tensor_details()["dtype"] not in _BUFFER_TYPES:
            raise UnavailableError(
                f"LiteRT's Python interface cannot pass the type of {name} to a GPU. "
                f"Convert it with float32 inputs and outputs, or {_EXCLUDE}"
            )
    return found


def _read(buffer: Any) -> Array:
    details = buffer.get_tensor_details()
    dtype, shape = np.dtype(details["dtype"]), details["shape"]
    return np.frombuffer(buffer.read(math.prod(shape) * dtype.itemsize, np.int8), dtype).reshape(shape)
