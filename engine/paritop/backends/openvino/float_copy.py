"""Rewriting an OpenVINO model so that it rounds nothing."""

from collections.abc import Callable, Mapping
from typing import Any

from paritop.backends.openvino.folding import CONVERTS
from paritop.backends.openvino.graph_reader import IrGraph
from paritop.backends.openvino.layers import NARROW_FLOATS, IrLayer, IrPort
from paritop.backends.openvino.rewriting import counterparts, float_constant, is_packed, unrounded, widen
from paritop.backends.openvino.startup import ov
from paritop.core.tensors import Array


def float_model(
    model: Any, found: IrGraph, constant: Callable[[str], Array], clips: Mapping[str, tuple[float, float]]
) -> Any:
    """A copy of the model that `found` was read from, whose layers must have unique names. They keep those."""

    def replacement(layer: IrLayer, node: Any) -> Any:
        port = IrPort(layer)
        name = found.names.of.get(port, "")
        if name in found.graph.constants:
            return None if is_packed(port) else float_constant(port, constant(name))
        if layer in found.quantizers:  # It ends in a layer of its own, so that its result can be fed apart.
            own = ov.opset13.convert(node.input_value(0), "f32").output(0)
            return unrounded(own, layer, found.quantizers[layer], clips.get(name)).get_node()
        if layer in found.code_casts or (layer.type in CONVERTS and port.element in NARROW_FLOATS):
            return ov.opset13.convert(node.input_value(0), "f32")
        return None

    def rewrite(layers: list[IrLayer]) -> None:
        for layer in layers:
            if layer in found.decoders and found.names.of[IrPort(layer)] not in found.graph.constants:
                continue
            for body in layer.bodies:
                rewrite(body)
            if (new := replacement(layer, node := nodes[layer])) is not None:
                node.output(0).replace(new.output(0))
                new.set_friendly_name(node.get_friendly_name())
            else:
                widen(layer, node)

    copy = model.clone()
    for variable in copy.get_variables():
        if (info := variable.get_info()).data_type.to_string() in NARROW_FLOATS:
            info.data_type = ov.Type.f32
            variable.update(info)
    nodes = counterparts(copy, found.layers)
    rewrite(found.layers)
    return copy
