"""Inspecting a TFLite file, by running copies of the parts that are asked for."""

from collections.abc import Callable
from pathlib import Path

from paritop.backends.litert import graph as tflite_graph
from paritop.backends.litert import weights
from paritop.backends.litert.interpreter import LoadedTfliteModel
from paritop.backends.litert.model_file import TfliteFile
from paritop.backends.litert.subgraph import TfliteSubgraph
from paritop.backends.shared.inspector import BaseInspector
from paritop.backends.shared.tensors import require_known
from paritop.core.graph import Graph
from paritop.core.tensors import Array, Tensors


class TfliteInspector(BaseInspector):
    def __init__(self, file: TfliteFile, signature: str, start: Callable[[bytes], LoadedTfliteModel]) -> None:
        self._subgraph, self._start = TfliteSubgraph(file, signature), start
        self._last: dict[tuple[tuple[int, ...], frozenset[int]], tuple[LoadedTfliteModel, list[tuple[int, bool]]]] = {}
        self._stateful = "VAR_HANDLE" in file.ops or any(tensor.isVariable for tensor in self._subgraph.tensors)
        super().__init__(self._subgraph.names.keys, self._subgraph.names.aliases)

    def graph(self) -> Graph:
        return tflite_graph.graph(self._subgraph)

    def _weights(self, op: str) -> dict[str, Array | None]:
        subgraph = self._subgraph
        require_known([op], subgraph.names.keys, "operator")
        operator = subgraph.operators[subgraph.writers[subgraph.names.keys[op]]]
        return {
            "kernel": weights.kernel_of(operator, subgraph),
            "bias": weights.bias_of(operator, subgraph),
        }

    def _compute(self, inputs: Tensors, overrides: Tensors, names: list[str]) -> Tensors:
        subgraph, keys, name_of = self._subgraph, self._subgraph.names.keys, self._subgraph.names.of
        values = {keys[name]: inputs[name] for name in names if name in inputs}
        results = tuple(
            keys[name] for name in names if keys[name] in subgraph.writers and subgraph.is_plain(keys[name])
        )
        if results:
            running, ports = self._running(results, frozenset(keys[name] for name in overrides))
            feeds = [subgraph.stored(at, overrides[name_of[at]]) if cut else inputs[name_of[at]] for at, cut in ports]
            values |= zip(results, running.run_by_position(feeds), strict=True)
        return {name_of[index]: subgraph.real(index, value) for index, value in values.items()}

    def _expose(self, names: list[str], path: Path) -> tuple[list[str], list[str]]:
        subgraph, keys = self._subgraph, self._subgraph.names.keys
        ends = [name for name in names if keys[name] in subgraph.writers and subgraph.is_plain(keys[name])]
        content, ports = subgraph.part((), [keys[name] for name in ends])
        path.write_bytes(content)
        return [subgraph.names.of[index] for index, _ in ports], ends

    def _running(
        self, results: tuple[int, ...], cuts: frozenset[int]
    ) -> tuple[LoadedTfliteModel, list[tuple[int, bool]]]:
        if (key := (results, cuts)) not in self._last:
            self._last.clear()
            content, ports = self._subgraph.part(cuts, results)
            self._last[key] = self._start(content), ports
        elif self._stateful:
            self._last[key][0].reset()
        return self._last[key]
