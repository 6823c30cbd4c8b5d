"""A Keras model as one flat list of calls, with those of its nested models in their place."""

import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from paritop.backends.shared.unique_names import UniqueTensorNames
from paritop.backends.tensorflow.keras.model import KerasModel, keras, numbered, unwrapped


@dataclass(frozen=True)
class LayerCall:
    node: Any
    inputs: list[int]
    """The number of each tensor in `node.input_tensors`."""
    outputs: list[int]

    def arguments(self, convert: Callable[[int, Any], Any]) -> tuple[list[Any], dict[str, Any]]:
        """The positional and named arguments, with `convert` applied to each tensor, number or array and its place."""
        places = itertools.count()

        def converted(value: Any) -> Any:
            leaves = keras.tree.flatten(value)
            if isinstance(value, keras.KerasTensor) or (leaves and all(map(_is_number, leaves))):
                return convert(next(places), value)
            if isinstance(value, dict):
                return {key: converted(item) for key, item in value.items()}
            return type(value)(map(converted, value)) if type(value) in (list, tuple) else value

        given = self.node.arguments
        return list(map(converted, given.args)), {key: converted(value) for key, value in given.kwargs.items()}


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) or (hasattr(value, "dtype") and not isinstance(value, keras.KerasTensor))


class LayerCalls:
    def __init__(self, opened: KerasModel) -> None:
        self.all: list[LayerCall] = []
        self.symbols: list[Any] = [symbol for _, symbol in opened.inputs.values()]
        self._labels: list[tuple[int, str]] = []
        self._uses: Counter[str] = Counter()
        known = self._add(unwrapped(opened.model), {id(symbol): at for at, symbol in enumerate(self.symbols)}, "")
        ports = [(known[id(symbol)], name) for name, (_, symbol) in (*opened.inputs.items(), *opened.outputs.items())]
        self.names = UniqueTensorNames(ports, self._labels)
        self.writers = {tensor: at for at, call in enumerate(self.all) for tensor in call.outputs}

    def _add(self, model: Any, known: dict[int, int], scope: str) -> dict[int, int]:
        for depth in sorted(model._nodes_by_depth, reverse=True):
            for node in model._nodes_by_depth[depth]:
                if node.operation and not node.is_input and all(id(one) in known for one in node.input_tensors):
                    outputs = self._call(node, [known[id(one)] for one in node.input_tensors], scope)
                    known.update(zip(map(id, node.outputs), outputs, strict=True))
        return known

    def _call(self, node: Any, inputs: list[int], scope: str) -> Sequence[int]:
        name, inner = scope + node.operation.name, unwrapped(node.operation)
        if isinstance(inner, keras.Function) and len(inputs) == len(inner.inputs):
            known = self._add(inner, dict(zip(map(id, inner.inputs), inputs, strict=True)), f"{name}/")
            return [known[id(symbol)] for symbol in inner.outputs]
        outputs = list(range(len(self.symbols), len(self.symbols) + len(node.outputs)))
        self.symbols += node.outputs
        self._labels += [(tensor, numbered(name, index)) for index, tensor in enumerate(outputs, self._uses[name])]
        self._uses[name] += len(outputs)
        self.all.append(LayerCall(node, inputs, outputs))
        return outputs
