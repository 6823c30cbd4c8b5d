"""The number types that an OpenVINO layer computes in and stores its constants in."""

from typing import Any

import numpy as np

from paritop.backends.openvino.operators import constant, kernel_place
from paritop.backends.shared.graph_walk import ordered
from paritop.core.graph import ChannelGrids, FloatType, OpFamily, OpNumerics, coarsest
from paritop.core.tensors import Array

FLOAT_TYPES = {"f16": FloatType.FP16, "bf16": FloatType.BF16}
_OPAQUE = ("Loop", "TensorIterator", "If", "FakeConvert")


def numerics(layer: Any, family: OpFamily, stored: set[str], computes_in: FloatType) -> OpNumerics:
    """`stored` names the layers that are made of weights alone. The plugin `computes_in` one type at most."""
    parts = {
        at: _parts(port.get_node())
        for at, port in enumerate(layer.input_values())
        if port.get_node().get_name() in stored
    }
    steps = {at: step for at, each in parts.items() if (step := _steps(each, stored)) is not None}
    kernel = steps.pop(at, None) if (at := kernel_place(layer, family, stored)) is not None else None
    integers = kernel is not None or bool(steps)
    unknown = layer.get_type_name() in _OPAQUE or (family in (OpFamily.RECURRENT, OpFamily.OTHER) and integers)
    ports = layer.outputs() if family is OpFamily.CAST else [*layer.outputs(), *layer.input_values()]
    return OpNumerics(
        arithmetic=None if unknown else coarsest([computes_in, *map(_float_type, ports)]),
        constants=coarsest(_float_type(part.output(0)) for each in parts.values() for part in each),
        kernel_step=0.0 if kernel is None else float(kernel.max()),
        per_channel=kernel is not None and kernel.size > 1,
        constant_step=max((float(step.max()) for step in steps.values()), default=0.0),
    )


def channel_grids(quantizer: Any, stored: set[str]) -> ChannelGrids | None:
    """The ranges of a FakeQuantize that has one for each channel."""
    low, high = constant(quantizer, 3, stored), constant(quantizer, 4, stored)
    if low is None or high is None:
        return None
    low, high = np.broadcast_arrays(low, high)
    return ChannelGrids(low.shape, low.ravel().tolist(), high.ravel().tolist(), quantizer.get_attributes()["levels"])


def _float_type(port: Any) -> FloatType:
    return FLOAT_TYPES.get(port.get_element_type().to_string(), FloatType.FP32)


def _parts(last: Any) -> list[Any]:
    """The layers that make up a constant, each after those that it reads."""
    layers = {last.get_name(): last}

    def sources(name: str) -> list[str]:
        found = {port.get_node().get_name(): port.get_node() for port in layers[name].input_values()}
        layers.update(found)
        return list(found)

    return [layers[name] for name in ordered([last.get_name()], sources)]


def _steps(parts: list[Any], stored: set[str]) -> Array | None:
    """The quantization steps of a constant: a FakeQuantize's, or the scales that its integers are multiplied by."""
    widened = False
    for part in parts:
        kind = part.get_type_name()
        if kind == "FakeQuantize" and (grids := channel_grids(part, stored)):
            return np.asarray(np.abs(np.subtract(grids.high, grids.low)) / (grids.levels - 1))
        widened |= kind == "Convert" and part.get_input_element_type(0).bitwidth <= 8
        if widened and kind == "Multiply" and (scale := constant(part, 1, stored)) is not None:
            return np.asarray(np.abs(scale))
    return None
