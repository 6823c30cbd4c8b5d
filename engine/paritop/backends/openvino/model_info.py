"""Reading an OpenVINO IR's interface and precision."""

import sys
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any

from paritop.backends.openvino import model_file
from paritop.backends.openvino.graph_reader import IrGraph
from paritop.backends.openvino.layers import DTYPES, IrLayer, IrPort
from paritop.backends.shared import fingerprints
from paritop.backends.shared.interface.precision import precision_of
from paritop.backends.shared.interface.signature import signature_of
from paritop.core.model import ModelInfo
from paritop.core.tensors import TensorSpec

_TENSORFLOW = ("saved_model", "keras", "frozen_graph")
_FRAMEWORKS = {"onnx": ("onnx",), "tflite": ("tflite",), "tf": _TENSORFLOW, "pytorch": ("pt2",)}
_SUFFIXES = {".onnx": ("onnx",), ".tflite": ("tflite",), ".pb": ("frozen_graph",)}


def describe(path: Path) -> ModelInfo:
    opened = model_file.read(path)
    model, found = opened.model, IrGraph(opened)
    specs = _specs(model.inputs), _specs(model.outputs)
    signature = signature_of(found.graph, "", *specs)
    if rescaled := {IrPort(layer): each for layer, each in found.quantizers.items() if each.line}:
        # An input is rounded over the range that its quantizer takes, and not over the one that it gives.
        taken = {found.names.of[port]: grid for port, each in rescaled.items() if (grid := each.grid(of_input=True))}
        graph = replace(found.graph, grids=found.graph.grids | taken)
        lines = ((found.names.of[port], each.line) for port, each in rescaled.items() if each.line)
        codings = {name: (float(factor.mean()), float(shift.mean())) for name, (factor, shift) in lines}
        signature = replace(signature, inputs=signature_of(graph, "", *specs, codings).inputs)
    return ModelInfo(
        signatures=(signature,),
        precision=precision_of(found.graph, opened.outputs),
        made_from=_made_from(model),
        stateful=bool(model.get_variables()),
        fingerprints=fingerprints.fingerprints(each.node.data for each in found.layers if _is_float_kernel(each)),
    )


def _specs(ports: list[Any]) -> list[TensorSpec]:
    specs = []
    for name, port in zip(model_file.port_names(ports), ports, strict=True):
        shape, kind = port.get_partial_shape(), port.get_element_type().to_string()
        spec = TensorSpec(
            name=name,
            alias=next((other for other in model_file.names(port) if other != name and not other.isdigit()), ""),
            dtype=DTYPES.get(kind, kind),
            shape=None if shape.rank.is_dynamic else tuple(d.get_length() if d.is_static else None for d in shape),
            size_limits=() if shape.rank.is_dynamic else tuple(map(_size_limits, shape)),
        )
        specs.append(spec)
    return specs


def _size_limits(dimension: Any) -> tuple[int, int]:
    greatest = dimension.get_max_length()
    return dimension.get_min_length(), greatest if greatest >= 0 else sys.maxsize


def _is_float_kernel(layer: IrLayer) -> bool:
    is_float = layer.type == "Constant" and layer.elements[0] in ("f16", "f32")
    return is_float and fingerprints.is_wanted(layer.node.get_output_shape(0))


def _made_from(model: Any) -> tuple[str, ...]:
    def recorded(key: str) -> str:
        where = ["conversion_parameters", key]
        return str(model.get_rt_info(where).astype(str)) if model.has_rt_info(where) else ""

    if model.has_rt_info(["nncf"]):  # NNCF keeps what the IR that it was given recorded.
        return ("openvino",)
    if recorded("framework") == "pytorch":
        return _FRAMEWORKS["pytorch"]
    source = PurePath(recorded("input_model"))
    if source.name and not source.suffix:  # The only folder that OpenVINO converts.
        return ("saved_model",)
    return _SUFFIXES.get(source.suffix.lower()) or _FRAMEWORKS.get(recorded("framework"), ())
