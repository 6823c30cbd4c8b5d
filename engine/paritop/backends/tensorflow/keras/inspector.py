"""Inspecting a Keras model, by calling its layers one after another."""

from collections.abc import Callable, Mapping
from typing import Any

from paritop.backends.shared.inspector import BaseInspector
from paritop.backends.shared.tensors import require_known
from paritop.backends.tensorflow.keras import constants, float_copy, operators
from paritop.backends.tensorflow.keras.graph import LayerGraph
from paritop.backends.tensorflow.keras.layer_calls import LayerCall
from paritop.backends.tensorflow.keras.model import KerasModel, keras
from paritop.backends.tensorflow.rounding import NARROW_FLOATS, unrounded
from paritop.backends.tensorflow.startup import eager_context, tf
from paritop.core.backend import DecodedConstant, ModelInspector
from paritop.core.graph import Graph
from paritop.core.graph_walk import ordered
from paritop.core.tensors import Array, Tensors


class KerasInspector(BaseInspector):
    def __init__(self, load: Callable[[], KerasModel]) -> None:
        self._load = load
        self._open()
        super().__init__(self._outline.calls.names.keys, self._outline.calls.names.aliases)

    def _open(self) -> None:
        self._outline, self._context = LayerGraph(self._load()), eager_context()
        self._initial = list(self._outline.opened.initial)

    def _live(self) -> LayerGraph:
        """The layer graph, opened again if need be.

        Loading a model with other threads invalidates every other's variables.
        """
        if self._context is not eager_context():
            self._open()
        return self._outline

    def graph(self) -> Graph:
        return self._outline.graph

    def constant(self, name: str) -> DecodedConstant:
        require_known([name], self._outline.held, "constant")
        return self._live().held[name].decoded()

    def float_copy(self, constants: Tensors, clips: Mapping[str, tuple[float, float]]) -> ModelInspector:
        require_known(constants, self._outline.held, "constant")
        return KerasFloatCopy(lambda: self._live().opened, constants)

    def _weights(self, op: str) -> dict[str, Array | None]:
        calls = self._live().calls
        require_known([op], calls.names.keys, "layer")
        return operators.weights(self._layer(calls.all[calls.writers[calls.names.keys[op]]]))

    def _compute(self, inputs: Tensors, overrides: Tensors, names: list[str]) -> Tensors:
        calls = self._live().calls
        own, cuts = self._tensors_of(inputs), self._tensors_of(overrides)

        def writers(tensors: list[int]) -> list[int]:
            return [calls.writers[tensor] for tensor in tensors if tensor in calls.writers]

        wanted = [calls.names.keys[name] for name in names]
        needed = ordered(writers(wanted), lambda at: writers([one for one in calls.all[at].inputs if one not in cuts]))
        steps = [calls.all[at] for at in sorted(needed)]
        last_reader, kept = {tensor: at for at, call in enumerate(steps) for tensor in call.inputs}, set(wanted)
        for variable, value in self._initial:
            variable.assign(value)
        for at, call in enumerate(steps):
            results = self._run(call, [cuts[tensor] if tensor in cuts else own[tensor] for tensor in call.inputs])
            own.update(zip(call.outputs, keras.tree.flatten(results), strict=False))
            for tensor in call.inputs:
                if last_reader[tensor] == at and tensor not in kept:
                    own.pop(tensor, None)
        return {calls.names.of[one]: own[one].numpy() for one in wanted if isinstance(own.get(one), tf.Tensor)}

    def _run(self, call: LayerCall, tensors: list[Any]) -> Any:
        fed = dict(zip(map(id, call.node.input_tensors), tensors, strict=True))
        arguments, options = call.arguments(
            lambda place, value: fed[id(value)] if id(value) in fed else self._argument(call, place, value)
        )
        return self._layer(call)(*arguments, **options)

    def _tensors_of(self, arrays: Tensors) -> dict[int, Any]:
        keys, symbols = self._outline.calls.names.keys, self._outline.calls.symbols
        return {keys[name]: tf.cast(array, self._dtype(symbols[keys[name]].dtype)) for name, array in arrays.items()}

    def _layer(self, call: LayerCall) -> Any:
        return call.node.operation

    def _argument(self, call: LayerCall, place: int, value: Any) -> Any:
        return value

    def _dtype(self, declared: str) -> str:
        return declared


class KerasFloatCopy(KerasInspector):
    """The float copy of a Keras model.

    It shares the layers that are in float32 and keep their constants. A layer's literals cannot be replaced.
    """

    def __init__(self, load: Callable[[], KerasModel], replaced: Tensors) -> None:
        self._replaced = replaced
        super().__init__(load)

    def _open(self) -> None:
        super()._open()
        self._copies: dict[int, Any] = {}
        graph = self._outline.graph
        changed = {*self._replaced, *(name for name, one in graph.constants.items() if one.stored_as.rounds)}
        for op, call in zip(graph.ops, self._outline.calls.all, strict=False):
            layer = call.node.operation
            if id(layer) not in self._copies and (op.arithmetic.rounds or not changed.isdisjoint(op.operands)):
                self._copies[id(layer)] = copy = float_copy.in_float32(layer, self._outline, self._replaced)
                states = keras.tree.flatten([getattr(part, "states", None) or [] for part in constants.parts(copy)])
                self._initial += [(state, state.numpy()) for state in states]

    def graph(self) -> Graph:
        return unrounded(super().graph(), self._replaced)

    def constant(self, name: str) -> DecodedConstant:
        return DecodedConstant(self._replaced[name] if name in self._replaced else super().constant(name).values)

    def _layer(self, call: LayerCall) -> Any:
        return self._copies.get(id(call.node.operation), call.node.operation)

    def _argument(self, call: LayerCall, place: int, value: Any) -> Any:
        name = self._outline.names.get((id(call), place))
        if name in self._replaced or (tf.is_tensor(value) and value.dtype.name in NARROW_FLOATS):
            return tf.convert_to_tensor(self.constant(str(name)).values)
        return value

    def _dtype(self, declared: str) -> str:
        return "float32" if declared in NARROW_FLOATS else declared
