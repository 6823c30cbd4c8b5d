"""A Keras model in the common vocabulary, with one operator for each call of a layer."""

from typing import Any

import numpy as np

from paritop.backends.shared.unique_names import fresh
from paritop.backends.tensorflow.keras import constants, operators
from paritop.backends.tensorflow.keras.constants import HeldConstant
from paritop.backends.tensorflow.keras.layer_calls import LayerCall, LayerCalls
from paritop.backends.tensorflow.keras.model import KerasModel, keras
from paritop.backends.tensorflow.rounding import NARROW_FLOATS
from paritop.backends.tensorflow.startup import tf
from paritop.core.graph import Graph, NumberType, Op, OpFamily, coarsest


class LayerGraph:
    def __init__(self, opened: KerasModel) -> None:
        self.opened, self.calls = opened, LayerCalls(opened)
        self.held: dict[str, HeldConstant] = {}
        self.names: dict[tuple[int, int | str | None], str] = {}
        """The constants' names, by the `id` of a variable, of a layer with a key, or of a call with a position."""
        self._taken = {*self.calls.names.keys, *self.calls.names.aliases}
        self._traced = opened.traced.graph.get_operations()
        ops = (*map(self._op, self.calls.all), *self.calls.names.copies())
        self.graph = Graph(
            ops=ops,
            constants={name: one.described() for name, one in self.held.items()},
            has_float_copy=all(op.arithmetic is not NumberType.UNKNOWN for op in ops),
        )

    def _op(self, call: LayerCall) -> Op:
        layer, names = call.node.operation, self.calls.names.of
        name, family = names[call.outputs[0]], operators.family(layer)
        operands = self._arguments(call, name, family)
        for one in constants.weights(layer):
            operands.append(self._add((id(one.held), None), one.held.path, one))
        for key, one in constants.settings(layer).items():
            operands.append(self._add((id(layer), key), f"{layer.name}/{key}", one))
        operands += self._literals(layer, operands)
        parts = constants.parts(layer)
        quantizes_input = any(getattr(part, "inputs_quantizer", None) for part in parts)
        return Op(
            name=name,
            type=type(layer).__name__,
            kind=operators.kind(layer),
            family=family,
            operands=tuple(operands),
            inputs=tuple(operands),
            outputs=tuple(names[tensor] for tensor in call.outputs),
            attributes=operators.attributes(layer, len(getattr(call.node.outputs[0], "shape", ()))),
            weights=operators.kernel_size(layer),
            ids=(operands[0], layer.input_dim) if isinstance(layer, keras.layers.Embedding) else None,
            arithmetic=_arithmetic(call, quantizes_input),
            quantizes_input=quantizes_input,
        )

    def _add(self, key: tuple[int, int | str | None], name: str, constant: HeldConstant) -> str:
        if key not in self.names:
            self.names[key] = fresh(name, self._taken)
            self.held[self.names[key]] = constant
        return self.names[key]

    def _arguments(self, call: LayerCall, name: str, family: OpFamily) -> list[str]:
        tensors, found = dict(zip(map(id, call.node.input_tensors), call.inputs, strict=True)), []
        in_float = family is OpFamily.ARITHMETIC and any("float" in one.dtype for one in call.node.input_tensors)

        def note(place: int, value: Any) -> None:
            if id(value) in tensors:
                found.append(self.calls.names.of[tensors[id(value)]])
            elif (values := operators.values_of(value)).dtype.kind in "biuf":
                values = values.astype(np.float32) if in_float and values.dtype.kind in "iu" else values
                found.append(self._add((id(call), place), f"{name}/operand_{place}", HeldConstant(values)))

        call.arguments(note)
        return found

    def _literals(self, layer: Any, operands: list[str]) -> list[str]:
        """The other floats that it uses, such as an epsilon or the scale of attention. Converters store them."""
        held = [self.held[name].held for name in operands if name in self.held]
        known, found = {one.tobytes() for one in held if isinstance(one, np.ndarray)}, []
        for op in self._traced[self.opened.spans.get(id(layer), slice(0))]:
            if op.type == "Const" and op.outputs[0].dtype == tf.float32:
                values = np.asarray(tf.get_static_value(op.outputs[0]))
                if values.size == 1 and values.tobytes() not in known:
                    known.add(values.tobytes())
                    found.append(
                        self._add((id(layer), op.name), f"{layer.name}/{values.item():g}", HeldConstant(values))
                    )
        return found


def _arithmetic(call: LayerCall, quantizes_input: bool) -> NumberType:
    layer, parts = call.node.operation, constants.parts(call.node.operation)
    quantized = [part for part in parts if getattr(part, "quantization_mode", None) and constants.own_weights(part)]
    if "Quant" in type(layer).__name__ or not all(map(constants.int8_view, quantized)):
        return NumberType.UNKNOWN
    types = [*(part.compute_dtype for part in parts), *(getattr(one, "dtype", "") for one in call.node.outputs)]
    return NumberType.INT8 if quantizes_input else coarsest(NARROW_FLOATS.get(one, NumberType.FP32) for one in types)
