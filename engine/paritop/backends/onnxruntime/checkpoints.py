"""Tensors that are kept from one stretch of a model, so that a later one need not start from the inputs."""

from collections.abc import Iterable, Sequence

from paritop.backends.onnxruntime.reading.model_file import OnnxFile
from paritop.backends.onnxruntime.reading.nodes import Node
from paritop.core.graph_walk import ordered
from paritop.core.tensors import Tensors

_KEPT_BYTES = 48 << 20
"""The memory for checkpoints, besides those that the next stretch reads."""


class Checkpoints:
    """The intermediate tensors that are kept. All are of one sample, and in the types that the model stores."""

    def __init__(self, file: OnnxFile) -> None:
        self._file = file
        self._results: dict[str, list[str]] = {}
        """For each tensor, those that are computed directly from it."""
        for node in file.nodes:
            for name in file.reads(node):
                self._results.setdefault(name, []).extend(filter(None, node.output))
        self._inputs: Tensors = {}
        self._values: Tensors = {}
        self._latest: Tensors = {}
        self._done: set[str] = set()

    def usable(self, inputs: Tensors, changed: Iterable[str], wanted: Iterable[str]) -> Tensors:
        """The checkpoints that a run on these inputs can start from, whatever the `changed` tensors are set to.

        None is downstream of a `wanted` tensor: runs round differently, and the results must be consistent with each
        other.
        """
        if not self._values or not self._are_of(inputs):
            return {}
        values, writers = self._values | self._latest, self._file.writers
        stale = [*changed, *(result for name in wanted for result in self._results.get(name, ()))]
        valid = values.keys() - ordered(stale, lambda name: self._results.get(name, ()))
        return {name: values[name] for name in valid if valid.issuperset(filter(None, writers[name].output))}

    def note_latest(self, inputs: Tensors, values: Tensors) -> None:
        """Keep the latest results too. Tensors are asked for in order, so the next are likely to come from these."""
        if self._values and self._are_of(inputs):
            self._latest = {name: array for name, array in values.items() if name in self._file.writers}

    def frontier(self, inputs: Tensors, nodes: Sequence[Node]) -> list[str]:
        """Note that these nodes are about to run, and return those of their results that are still to be read."""
        if not self._are_of(inputs):
            self._inputs, self._values, self._done = inputs, {}, set()
        self._latest = {}
        own = [node for node in nodes if self._file.writers.get(node.output[0]) is node]
        self._done.update(name for node in own for name in node.output)
        waiting = (node for node in own if any(map(self._is_awaited, node.output)))
        return [name for node in waiting for name in node.output if name and not self._file.is_constant(name)]

    def keep(self, values: Tensors) -> None:
        self._values |= values
        spare = sorted((name for name in self._values if not self._is_awaited(name)), key=self._size)
        excess = sum(map(self._size, spare)) - _KEPT_BYTES
        while excess > 0:
            excess -= self._values.pop(spare.pop()).nbytes

    def _size(self, name: str) -> int:
        return self._values[name].nbytes

    def _is_awaited(self, name: str) -> bool:
        return not self._done.issuperset(self._results.get(name, ()))

    def _are_of(self, inputs: Tensors) -> bool:
        return inputs.keys() == self._inputs.keys() and all(
            array.shape == self._inputs[name].shape and array.tobytes() == self._inputs[name].tobytes()
            for name, array in inputs.items()
        )
