"""Inspecting a model that is not stepped. Its graph is that of a run on the sample in question."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from cachetools import LRUCache

from paritop.backends.pytorch.inspector import TorchInspector
from paritop.backends.transformers.calls import ModelCall
from paritop.backends.transformers.recording import RunRecorder, Values
from paritop.core.backend import DecodedConstant
from paritop.core.graph import Graph
from paritop.core.tensors import Tensors

_KEPT_RUNS = 8


def record(call: ModelCall, inputs: Tensors, only: Sequence[str] = ()) -> RunRecorder:
    """Record one run, keeping the operators that the outputs depend on, or `only` these outputs."""

    def run(given: Values) -> Values:
        return {name: each for name, each in call.run(given).items() if name in only or not only}

    return RunRecorder(call.model, run, {name: torch.tensor(values) for name, values in inputs.items()})


class RunInspector(TorchInspector):
    def graph(self) -> Graph:
        return replace(super().graph(), is_recorded=True)


class FolderInspector:
    """The inspector of a Hugging Face model.

    With no inputs it has no graph, since Python chooses what runs by the inputs' sizes and even by their values.
    """

    def __init__(self, call: ModelCall) -> None:
        self._call = call
        self._runs: LRUCache[object, RunInspector] = LRUCache(_KEPT_RUNS)

    def inlining_branches(self, inputs: Tensors) -> RunInspector:
        key = tuple((name, each.shape, hash(each.tobytes())) for name, each in inputs.items())
        if key not in self._runs:
            recording = record(self._call, inputs)
            self._runs[key] = RunInspector(recording.evaluate, recording.reader())
        return self._runs[key]

    def graph(self) -> Graph:
        return Graph(ops=(), is_recorded=True)

    def constant(self, name: str) -> DecodedConstant:
        raise KeyError(name)

    def weights(self, op: str) -> Tensors:
        raise KeyError(op)

    def compute(self, inputs: Tensors, overrides: Tensors, names: Sequence[str]) -> Tensors:
        return self.inlining_branches(inputs).compute(inputs, overrides, names)
