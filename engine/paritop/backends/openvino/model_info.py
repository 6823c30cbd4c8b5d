"""Reading an OpenVINO IR's interface and precision."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from paritop.backends.openvino import model_file
from paritop.backends.shared import fingerprints
from paritop.backends.shared.hint_nodes import SMALL_CONSTANT, HintNode, HintRole, arithmetic, grid_between
from paritop.backends.shared.interface_hints import HintGraph
from paritop.core.model import ModelInfo, Precision
from paritop.core.tensors import QuantizationGrid, TensorSpec

DTYPES = {
    "f16": "float16", "f32": "float32", "f64": "float64", "boolean": "bool", "bf16": "float32",
    **{f"{sign}{bits}": f"{name}{bits}" for sign, name in (("i", "int"), ("u", "uint")) for bits in (8, 16, 32, 64)},
}  # fmt: skip
_MOVES = {"Broadcast", "Convert", "Reshape", "Slice", "Split", "Squeeze", "StridedSlice", "Transpose", "Unsqueeze"}
_ARITHMETIC = {"Multiply": "*", "Divide": "/", "Add": "+", "Subtract": "-"}
_TENSORFLOW = ("saved_model", "keras", "frozen_graph")
_FRAMEWORKS = {"onnx": ("onnx",), "tflite": ("tflite",), "tf": _TENSORFLOW, "pytorch": ("pt2",)}
_SUFFIXES = {".onnx": ("onnx",), ".tflite": ("tflite",), ".pb": ("frozen_graph",)}


def describe(path: Path) -> ModelInfo:
    model = model_file.read(path)
    ops = model.get_ordered_ops()
    stored = stored_layers(ops)
    graph = HintGraph(_hint(op, stored) for op in ops)
    return ModelInfo(
        signatures=(graph.signature("", _specs(model.inputs), _specs(model.outputs)),),
        precision=max(_precisions(ops, stored), key=lambda level: level.coarseness, default=Precision.FP32),
        made_from=_made_from(model),
        stateful=bool(model.get_variables()),
        fingerprints=fingerprints.fingerprints(op.data for op in ops if _is_float_kernel(op)),
    )


def key_of(port: Any) -> tuple[str, int]:
    return port.get_node().get_name(), port.get_index()


def _specs(ports: list[Any]) -> list[tuple[tuple[str, int], TensorSpec]]:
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
        specs.append((key_of(port), spec))
    return specs


def _size_limits(dimension: Any) -> tuple[int, int]:
    greatest = dimension.get_max_length()
    return dimension.get_min_length(), greatest if greatest >= 0 else sys.maxsize


def stored_layers(ops: list[Any]) -> set[str]:
    """The layers that are made of weights alone."""
    found: set[str] = set()
    for op in ops:
        sources = [port.get_node().get_name() for port in op.input_values()]
        if op.get_type_name() not in ("Parameter", "ReadValue") and found.issuperset(sources):
            found.add(op.get_name())
    return found


def _small(port: Any) -> float | None:
    """The mean of a constant that has at most one value for each colour."""
    op = port.get_node()
    if op.get_type_name() == "Convert":
        return _small(op.input_value(0))
    if op.get_type_name() != "Constant" or not 1 <= np.prod(list(port.get_shape())) <= 4:
        return None
    return (
        float(op.get_data(dtype=np.float32, copy=True).mean())
        if port.get_element_type().to_string() in DTYPES
        else None
    )


def _numbers(port: Any) -> list[float]:
    op = port.get_node()
    if op.get_type_name() == "Convert":
        return _numbers(op.input_value(0))
    if op.get_type_name() != "Constant" or np.prod(list(port.get_shape())) > SMALL_CONSTANT:
        return []
    return list(op.data.ravel().tolist()) if _is_plain(port.get_element_type().to_string()) else []


def _is_plain(element_type: str) -> bool:
    return element_type in DTYPES and element_type != "bf16"


def _is_float_kernel(op: Any) -> bool:
    is_float = op.get_type_name() == "Constant" and op.get_output_element_type(0).to_string() in ("f16", "f32")
    return is_float and fingerprints.is_wanted(op.get_output_shape(0))


def _hint(op: Any, stored: set[str]) -> HintNode:
    sources = op.input_values()
    limits = [op.get_attributes()[key] for key in ("min", "max")] if op.get_type_name() == "Clamp" else []
    is_table = bool(sources) and key_of(sources[0])[0] in stored and sources[0].get_partial_shape().is_static
    return replace(
        _to_hint_node(op, stored),
        operator=op.get_type_name(),
        name=op.get_friendly_name(),
        constants=[*limits, *(each for port in sources for each in _numbers(port))],
        stored_shape=tuple(sources[0].get_shape()) if is_table else (),
    )


def _to_hint_node(op: Any, stored: set[str]) -> HintNode:
    kind, sources = op.get_type_name(), op.input_values()
    inputs, outputs = list(map(key_of, sources)), list(map(key_of, op.outputs()))
    if kind in _MOVES or kind == "Result":
        return HintNode(HintRole.MOVE, inputs, outputs, inputs[:1])
    if kind in ("Select", "Concat"):
        return HintNode(HintRole.MOVE, inputs, outputs, inputs[kind == "Select" :])
    if kind == "ShapeOf":
        return HintNode(HintRole.SHAPE, inputs, outputs)
    if kind == "Gather":
        table, axis = sources[0].get_partial_shape(), _small(sources[2])
        if inputs[0][0] in stored and table.is_static and axis is not None:
            return HintNode(HintRole.LOOKUP, inputs, outputs, inputs[1:2], list(table.to_shape())[int(axis)])
        return HintNode(HintRole.MOVE, inputs, outputs, inputs[:1])
    if kind == "FakeQuantize":
        return HintNode(HintRole.ROUND, inputs, outputs, inputs[:1], grid=grid_of(op))
    if kind in _ARITHMETIC:
        return arithmetic(_ARITHMETIC[kind], inputs, outputs, [_small(port) or 0.0 for port in sources])
    # A variable carries what is assigned to it to whatever reads it.
    if kind == "Assign":
        outputs.append((op.get_attributes()["variable_id"], -1))
    elif kind == "ReadValue":
        inputs.append((op.get_attributes()["variable_id"], -1))
    return HintNode(HintRole.OTHER, inputs, outputs)


def grid_of(op: Any) -> QuantizationGrid | None:
    limits = op.input_values()[1:3]
    low, high = map(_small, limits)
    if low is None or high is None or any(np.prod(list(port.get_shape())) != 1 for port in limits):
        return None
    return grid_between(low, high, op.get_attributes()["levels"])


def _precisions(ops: list[Any], stored: set[str]) -> Iterator[Precision]:
    for op in ops:
        kind = op.get_type_name()
        if kind == "FakeQuantize":
            coarse = op.get_name() not in stored and op.get_attributes()["levels"] <= 256
            yield Precision.INT8 if coarse else Precision.WEIGHTS
        elif kind == "FakeConvert":
            yield Precision.INT8
        elif kind in ("Constant", "Parameter", "Convert"):
            element = op.get_output_element_type(0)
            if element.to_string() in ("f16", "bf16"):
                yield Precision.FP16
            elif kind == "Constant" and element.bitwidth <= 8 and element.to_string() != "boolean" and _is_weight(op):
                yield Precision.WEIGHTS
        elif kind in ("Loop", "TensorIterator", "If") and hasattr(op, "get_function"):
            for body in [op.get_function(0), op.get_function(1)] if kind == "If" else [op.get_function()]:
                inner = body.get_ordered_ops()
                yield from _precisions(inner, stored_layers(inner))


def _is_weight(constant: Any) -> bool:
    """A table of narrow numbers that is widened to floats, unlike a mask or an operand of integer arithmetic."""
    readers = [port.get_node() for port in constant.output(0).get_target_inputs()]
    widened = any(op.get_type_name() == "Convert" and op.get_output_element_type(0).is_real() for op in readers)
    return widened and len(constant.get_output_shape(0)) > 1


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
