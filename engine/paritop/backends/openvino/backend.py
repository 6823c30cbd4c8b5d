"""OpenVINO IR, and ONNX, on OpenVINO."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from paritop.backends.onnxruntime import model_info as onnx_info
from paritop.backends.openvino import model_file, model_info
from paritop.backends.openvino.compiling import compile_for, saturates, widened
from paritop.backends.openvino.inspector import OpenVinoInspector
from paritop.backends.openvino.model_file import OpenedModel
from paritop.backends.openvino.shortcuts import in_file, shortcuts
from paritop.backends.openvino.startup import CORE, ov
from paritop.backends.shared.tensors import portable, require_known
from paritop.core.backend import Backend
from paritop.core.model import ModelInfo
from paritop.core.runtime_options import RuntimeOptions, Shortcut
from paritop.core.tensors import Array, Tensors

_SMALL_BYTES = 64 << 20
"""A model with fewer weights is worth holding twice, since compiling it again takes a second or so."""


class LoadedOpenVinoModel:
    def __init__(self, path: Path, options: RuntimeOptions) -> None:
        try:
            model, self._inputs, self._outputs, _ = _open(path)
            if options.expose:
                inner = model_file.inner_tensors(model)
                require_known(options.expose, inner | self._outputs)
                for name in options.expose:
                    if name not in self._outputs:
                        self._outputs[name] = len(model.outputs)
                        model.add_results([ov.opset13.result(inner[name])])
            self._compiled, self.notes = compile_for(widened(model), options)
        except RuntimeError as problem:
            raise ValueError(model_file.cause(problem)) from None
        self._options = in_file(model, options)
        weights = sum(op.get_byte_size() for op in model.get_ops() if op.get_type_name() == "Constant")
        self.is_reusable = weights < _SMALL_BYTES and options.device == "CPU" and not model.get_variables()
        self.reset()

    def reset(self) -> None:
        self._request = self._compiled.create_infer_request()

    def shortcuts(self, inputs: Tensors) -> list[Shortcut]:
        return shortcuts(self._compiled, self._options)

    def run(self, signature: str, inputs: Tensors, output_names: list[str]) -> list[Array]:
        require_known(output_names, self._outputs, "output")
        try:
            for name, index in self._inputs.items():
                self._request.set_input_tensor(index, ov.Tensor(np.array(inputs[name], order="C")))
            self._request.infer()
        except RuntimeError as problem:
            raise ValueError(model_file.cause(problem)) from None
        return [
            portable(name, self._request.get_output_tensor(self._outputs[name]).data.copy()) for name in output_names
        ]


def _open(path: Path) -> OpenedModel:
    return _read_onnx(path) if path.suffix == ".onnx" else model_file.read(path).cloned()


def _read_onnx(path: Path) -> OpenedModel:
    """Read an ONNX file, and find each declared input and output among OpenVINO's ports.

    OpenVINO drops inputs that nothing reads, and may rename an input that is also an output.
    """
    (signature,) = onnx_info.describe(path).signatures
    model = CORE.read_model(path)
    declared = [spec.name for spec in signature.inputs]
    inputs = {}
    for index, port in enumerate(model.inputs):
        known = [name for name in declared if name in (*port.get_names(), port.get_node().get_friendly_name())]
        inputs[known[0] if known else declared[index]] = index
    named = {name: index for index, port in enumerate(model.outputs) for name in port.get_names()}
    outputs = {spec.name: named.get(spec.name, index) for index, spec in enumerate(signature.outputs)}
    return OpenedModel(model, inputs, outputs, {})


class OpenVinoBackend:
    version: str = ov.__version__.partition("-")[0]

    def describe(self, path: Path) -> ModelInfo:
        info = onnx_info.describe(path) if path.suffix == ".onnx" else model_info.describe(path)
        return replace(info, may_saturate=info.precision.calibrated and saturates())

    def load(self, path: Path, options: RuntimeOptions) -> LoadedOpenVinoModel:
        return LoadedOpenVinoModel(path, options)

    def inspect(self, path: Path, signature: str, options: RuntimeOptions) -> OpenVinoInspector:
        try:
            return OpenVinoInspector(_open(path), path.with_suffix(".bin"), options)
        except RuntimeError as problem:
            raise ValueError(model_file.cause(problem)) from None


BACKEND: Backend = OpenVinoBackend()
