"""OpenVINO IR, and ONNX, on OpenVINO."""

from pathlib import Path
from typing import Any

import numpy as np

from paritop.backends import onnx_info, openvino_info, openvino_ir
from paritop.backends.exposure import portable, require_known
from paritop.backends.openvino_device import compile_for, widened
from paritop.backends.openvino_inspect import OpenVinoInspector
from paritop.backends.openvino_setup import CORE, ov
from paritop.core.model import ModelInfo
from paritop.core.runtime_options import RuntimeOptions
from paritop.core.tensors import Array, Tensors

__all__ = ["VERSION", "Loaded", "describe", "inspect"]

VERSION: str = ov.__version__.partition("-")[0]


def describe(path: Path) -> ModelInfo:
    return onnx_info.describe(path) if path.suffix == ".onnx" else openvino_info.describe(path)


def inspect(path: Path, signature: str, chosen: RuntimeOptions) -> OpenVinoInspector:
    try:
        return OpenVinoInspector(*(_read_onnx(path) if path.suffix == ".onnx" else _read_ir(path)), chosen)
    except RuntimeError as problem:
        raise ValueError(openvino_ir.cause(problem)) from None


class Loaded:
    def __init__(self, path: Path, chosen: RuntimeOptions) -> None:
        try:
            model, self._inputs, self._outputs = _read_onnx(path) if path.suffix == ".onnx" else _read_ir(path)
            if chosen.expose:
                inner = openvino_ir.inner_tensors(model)
                require_known(chosen.expose, inner | self._outputs)
                for name in chosen.expose:
                    if name not in self._outputs:
                        self._outputs[name] = len(model.outputs)
                        model.add_results([ov.opset13.result(inner[name])])
            self._compiled, self.notes = compile_for(widened(model), chosen)
        except RuntimeError as problem:
            raise ValueError(openvino_ir.cause(problem)) from None
        self.reset()

    def reset(self) -> None:
        self._request = self._compiled.create_infer_request()

    def run(self, signature: str, inputs: Tensors, output_names: list[str]) -> list[Array]:
        require_known(output_names, self._outputs, "output")
        try:
            for name, index in self._inputs.items():
                self._request.set_input_tensor(index, ov.Tensor(np.array(inputs[name], order="C")))
            self._request.infer()
        except RuntimeError as problem:
            raise ValueError(openvino_ir.cause(problem)) from None
        return [
            portable(name, self._request.get_output_tensor(self._outputs[name]).data.copy()) for name in output_names
        ]


def _read_ir(path: Path) -> tuple[Any, dict[str, int], dict[str, int]]:
    """The model, and the positions of its inputs and of its outputs by their names in its description."""
    model = openvino_ir.read(path)
    inputs, outputs = (
        {name: index for index, name in enumerate(openvino_ir.port_names(ports))}
        for ports in (model.inputs, model.outputs)
    )
    return model.clone(), inputs, outputs


def _read_onnx(path: Path) -> tuple[Any, dict[str, int], dict[str, int]]:
    """OpenVINO drops inputs that nothing reads, and may rename an input that is also an output."""
    (signature,) = onnx_info.describe(path).signatures
    model = CORE.read_model(path)
    declared = [spec.name for spec in signature.inputs]
    inputs = {}
    for index, port in enumerate(model.inputs):
        known = [name for name in declared if name in (*port.get_names(), port.get_node().get_friendly_name())]
        inputs[known[0] if known else declared[index]] = index
    named = {name: index for index, port in enumerate(model.outputs) for name in port.get_names()}
    return model, inputs, {spec.name: named.get(spec.name, index) for index, spec in enumerate(signature.outputs)}
