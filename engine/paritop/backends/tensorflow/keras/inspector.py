"""Inspecting a Keras model, by calling its layers one after another."""

from collections.abc import Callable
from typing import Any

from paritop.backends.shared.graph_walk import ordered, trimmed
from paritop.backends.shared.inspector import BaseInspector
from paritop.backends.shared.tensors import require_known
from paritop.backends.tensorflow.keras import operators
from paritop.backends.tensorflow.keras.layer_calls import LayerCall, LayerCalls
from paritop.backends.tensorflow.keras.model import KerasModel, keras
from paritop.backends.tensorflow.startup import eager_context, tf
from paritop.core.graph import Graph, Op
from paritop.core.tensors import Array, Tensors


class KerasInspector(BaseInspector):
    def __init__(self, load: Callable[[], KerasModel]) -> None:
        self._opened, self._load = load(), load
        self._calls, self._context = LayerCalls(self._opened), eager_context()
        super().__init__(self._calls.names.keys, self._calls.names.aliases)

    def _live(self) -> LayerCalls:
        """Loading a model with another number of threads costs every other its variables."""
        if self._context is not eager_context():
            self._opened = self._load()
            self._calls, self._context = LayerCalls(self._opened), eager_context()
        return self._calls

    def graph(self) -> Graph:
        ops = [*map(self._op, self._live().all), *self._calls.names.copies()]
        plain = (
            op.name
            for op, call in zip(ops, self._calls.all, strict=False)
            if operators.takes_kernel(call.node.operation)
        )
        return Graph(ops=tuple(trimmed(ops, self._opened.inputs, self._opened.outputs)), takes_kernels=tuple(plain))

    def _op(self, call: LayerCall) -> Op:
        layer, names = call.node.operation, self._calls.names.of
        return Op(
            name=names[call.outputs[0]],
            type=type(layer).__name__,
            family=operators.family(layer),
            inputs=tuple(names[tensor] for tensor in call.inputs),
            outputs=tuple(names[tensor] for tensor in call.outputs),
            attributes=operators.attributes(layer, len(getattr(call.node.outputs[0], "shape", ()))),
            weights=operators.kernel_size(layer),
        )

    def _weights(self, op: str) -> dict[str, Array | None]:
        calls = self._live()
        require_known([op], calls.names.keys, "layer")
        return operators.weights(calls.all[calls.writers[calls.names.keys[op]]].node.operation)

    def _compute(self, inputs: Tensors, overrides: Tensors, names: list[str]) -> Tensors:
        calls = self._live()
        own, cuts = self._tensors_of(inputs), self._tensors_of(overrides)

        def writers(tensors: list[int]) -> list[int]:
            return [calls.writers[tensor] for tensor in tensors if tensor in calls.writers]

        wanted = [calls.names.keys[name] for name in names]
        needed = ordered(writers(wanted), lambda at: writers([one for one in calls.all[at].inputs if one not in cuts]))
        steps = [calls.all[at] for at in sorted(needed)]
        last_reader, kept = {tensor: at for at, call in enumerate(steps) for tensor in call.inputs}, set(wanted)
        for variable, value in self._opened.initial:
            variable.assign(value)
        for at, call in enumerate(steps):
            operands = [cuts[tensor] if tensor in cuts else own[tensor] for tensor in call.inputs]
            by_symbol = dict(zip(map(id, call.node.input_tensors), operands, strict=True))
            arguments, options = call.node.arguments.fill_in(by_symbol)
            with operators.with_kernel(call.node.operation, self._kernels.get(calls.names.of[call.outputs[0]])):
                results = call.node.operation(*arguments, **options)
            own.update(zip(call.outputs, keras.tree.flatten(results), strict=False))
            for tensor in call.inputs:
                if last_reader[tensor] == at and tensor not in kept:
                    own.pop(tensor, None)
        return {calls.names.of[one]: own[one].numpy() for one in wanted if isinstance(own.get(one), tf.Tensor)}

    def _tensors_of(self, arrays: Tensors) -> dict[int, Any]:
        keys, symbols = self._calls.names.keys, self._calls.symbols
        return {keys[name]: tf.cast(array, symbols[keys[name]].dtype) for name, array in arrays.items()}
