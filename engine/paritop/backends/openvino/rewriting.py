"""The steps that put a layer in float32, which the float copy takes for all layers and a mixed file for some."""

from typing import Any

import numpy as np

from paritop.backends.openvino.folding import as_constant
from paritop.backends.openvino.layers import DTYPES, NARROW_FLOATS, IrLayer, IrPort, bodies_of
from paritop.backends.openvino.quantizers import IrQuantizer
from paritop.backends.openvino.startup import ov
from paritop.core.tensors import Array


def counterparts(clone: Any, layers: list[IrLayer]) -> dict[IrLayer, Any]:
    """The node of a clone for each of these layers, and of those in their bodies. Their names must be unique."""
    nodes = {node.get_friendly_name(): node for node in clone.get_ops()}
    found = {layer: nodes[layer.node.get_friendly_name()] for layer in layers}
    for layer in layers:
        for body, inner in zip(bodies_of(found[layer]), layer.bodies, strict=True):
            found |= counterparts(body, inner)
    return found


def is_packed(port: IrPort) -> bool:
    """Whether it holds integers of a few bits, which no constant in float can stand for."""
    return port.element not in DTYPES and port.element not in NARROW_FLOATS


def float_constant(port: IrPort, values: Array) -> Any:
    """A Constant layer in place of this tensor. Whole numbers keep their type."""
    return as_constant(values, "float32" if port.element in NARROW_FLOATS else DTYPES[port.element])


def unrounded(value: Any, layer: IrLayer, quantizer: IrQuantizer, clip: tuple[float, float] | None) -> Any:
    """What a quantizer makes of a tensor in float32, apart from rounding it. That may be the tensor itself."""
    ops = ov.opset13
    if quantizer.line:
        factor, shift = map(as_constant, quantizer.line)
        value = ops.add(ops.multiply(value, factor), shift).output(0)
    if clip:
        value = _clipped(value, *clip).output(0)
    rank = layer.node.get_output_partial_shape(0).rank
    if rank.is_static and rank != value.get_partial_shape().rank:  # Its ranges have more axes than its input.
        value = ops.multiply(value, np.ones((1,) * rank.get_length(), np.float32)).output(0)
    return value


def _clipped(value: Any, low: float, high: float) -> Any:
    if (low, high) == (0, np.inf):
        return ov.opset13.relu(value)
    most = float(np.finfo(np.float32).max)
    return ov.opset13.clamp(value, max(float(low), -most), min(float(high), most))


def widen(layer: IrLayer, node: Any) -> None:
    """Switch a layer's narrow floats to float32. Most layers take their type from their inputs, and need no change."""
    if layer.type == "Parameter" and layer.elements[0] in NARROW_FLOATS:
        node.set_element_type(ov.Type.f32)
    elif layer.elements and layer.elements[0] in NARROW_FLOATS and not layer.bodies:
        for key in {"output_type", "destination_type"} & layer.given.keys():
            node.set_attribute(key, "f32")
    node.validate_and_infer_types()
