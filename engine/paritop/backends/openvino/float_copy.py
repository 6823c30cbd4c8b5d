"""Rewriting an OpenVINO model so that it rounds nothing."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from paritop.backends.openvino.folding import CONVERTS, as_constant
from paritop.backends.openvino.graph_reader import IrGraph
from paritop.backends.openvino.layers import DTYPES, NARROW_FLOATS, IrLayer, IrPort, bodies_of
from paritop.backends.openvino.quantizers import IrQuantizer
from paritop.backends.openvino.startup import ov
from paritop.core.tensors import Array

_NO_CLIP = (-np.inf, np.inf)


def float_model(
    model: Any, found: IrGraph, constant: Callable[[str], Array], clips: Mapping[str, tuple[float, float]]
) -> Any:
    """A copy of the model that `found` was read from, whose layers must have unique names. They keep those."""

    def replacement(layer: IrLayer, node: Any) -> Any:
        port = IrPort(layer)
        name = found.names.of.get(port, "")
        if name in found.graph.constants:
            is_packed = port.element not in DTYPES and port.element not in NARROW_FLOATS
            dtype = "float32" if port.element in NARROW_FLOATS else DTYPES.get(port.element)
            return None if is_packed else as_constant(constant(name), dtype)
        if layer in found.quantizers:
            return _unrounded(node, found.quantizers[layer], clips.get(name, _NO_CLIP))
        if layer in found.code_casts or (layer.type in CONVERTS and port.element in NARROW_FLOATS):
            return ov.opset13.convert(node.input_value(0), "f32")
        return None

    def rewrite(part: Any, layers: list[IrLayer]) -> None:
        nodes = {node.get_friendly_name(): node for node in part.get_ops()}
        for layer in layers:
            if layer in found.decoders and found.names.of[IrPort(layer)] not in found.graph.constants:
                continue
            node = nodes[layer.node.get_friendly_name()]
            for body, inner in zip(bodies_of(node), layer.bodies, strict=True):
                rewrite(body, inner)
            if (new := replacement(layer, node)) is not None:
                node.output(0).replace(new.output(0))
                new.set_friendly_name(node.get_friendly_name())
            else:
                _widen(layer, node)

    copy = model.clone()
    for variable in copy.get_variables():
        if (info := variable.get_info()).data_type.to_string() in NARROW_FLOATS:
            info.data_type = ov.Type.f32
            variable.update(info)
    rewrite(copy, found.layers)
    return copy


def _unrounded(node: Any, quantizer: IrQuantizer, clip: tuple[float, float]) -> Any:
    """It always ends in a layer of its own, so that the quantizer's result can be fed apart from its input."""
    ops = ov.opset13
    result = ops.convert(node.input_value(0), "f32")
    if quantizer.line:
        factor, shift = map(as_constant, quantizer.line)
        result = ops.add(ops.multiply(result, factor), shift)
    for limit, bound in zip(clip, (ops.maximum, ops.minimum), strict=True):
        result = bound(result, np.float32(limit)) if np.isfinite(limit) else result
    rank = node.get_output_partial_shape(0).rank
    if rank.is_static and rank != result.get_output_partial_shape(0).rank:  # Its ranges have more axes than its input.
        result = ops.multiply(result, np.ones((1,) * rank.get_length(), np.float32))
    return result


def _widen(layer: IrLayer, node: Any) -> None:
    """Most layers take their type from what they read, which is float32 by now."""
    if layer.type == "Parameter" and layer.elements[0] in NARROW_FLOATS:
        node.set_element_type(ov.Type.f32)
    elif layer.elements and layer.elements[0] in NARROW_FLOATS and not layer.bodies and "output_type" in layer.given:
        node.set_attribute("output_type", "f32")
    node.validate_and_infer_types()
