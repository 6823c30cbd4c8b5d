"""Inspecting a TFLite file, or its float copy, by running the parts that are asked for."""

from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path

import msgspec

from paritop.backends.litert import constants, weights
from paritop.backends.litert.float_copy import TfliteFloatCopier
from paritop.backends.litert.graph import graph_of, in_float
from paritop.backends.litert.interpreter import LoadedTfliteModel
from paritop.backends.litert.mixing import mixed
from paritop.backends.litert.model_file import TfliteFile, reading
from paritop.backends.litert.packing import packed, part_of
from paritop.backends.litert.saving import TfliteSaver
from paritop.backends.litert.signature import read_signature
from paritop.backends.litert.subgraph import TfliteSubgraph, TfliteTensor
from paritop.backends.shared.inspector import BaseInspector
from paritop.backends.shared.tensors import require_known
from paritop.core.backend import DecodedConstant
from paritop.core.graph import Graph
from paritop.core.mixing import MixPlan
from paritop.core.tensors import Array, Tensors
from paritop.core.wire import ELEMENT_TYPES

_STATEFUL = ("VAR_HANDLE", "RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL")
_SMALL_MODEL = 1 << 27
"""A part of fewer bytes stays loaded beside the next one."""


class _LoadedPart:
    def __init__(self, part: TfliteSubgraph, start: Callable[[bytes], LoadedTfliteModel]) -> None:
        content = packed(part)
        self.inputs, self.size, self._running, self._spent = part.inputs, len(content), start(content), False
        self._stateful = any(
            operator.type in _STATEFUL or any(each.table.isVariable for each in operator.operands)
            for operator in part.all_operators()
        )

    def run(self, feeds: list[Array]) -> list[Array]:
        if self._spent:
            self._running.reset()
        self._spent = self._stateful
        return self._running.run_by_position(feeds)


class _SubgraphInspector(BaseInspector):
    def __init__(
        self,
        top: TfliteSubgraph,
        named: dict[str, TfliteTensor],
        aliases: Mapping[str, str],
        start: Callable[[bytes], LoadedTfliteModel],
        read_graph: Callable[[], Graph],
    ) -> None:
        """`named` has the tensors of the bodies too."""
        super().__init__({tensor.name for tensor in top.tensors}, aliases)
        self._top, self._named, self._start, self._read_graph = top, named, start, read_graph
        self._operators = {each.name: (each, subgraph) for subgraph in top.family for each in subgraph.operators}
        self._loaded: dict[tuple[tuple[TfliteTensor, ...], frozenset[TfliteTensor]], _LoadedPart] = {}

    @cached_property
    def _graph(self) -> Graph:
        with reading():
            return self._read_graph()

    def graph(self) -> Graph:
        return self._graph

    def constant(self, name: str) -> DecodedConstant:
        require_known([name], self._graph.constants, "constant")
        return constants.decoded(self._named[name])

    def _weights(self, op: str) -> dict[str, Array | None]:
        require_known([op], self._operators, "operator")
        operator, subgraph = self._operators[op]
        if any(each.coding or each.unreadable for each in operator.operands):
            return {}
        return {"kernel": weights.kernel_of(operator, subgraph), "bias": weights.bias_of(operator, subgraph)}

    def _compute(self, inputs: Tensors, overrides: Tensors, names: list[str]) -> Tensors:
        tensors = [self._named[name] for name in names]
        values = {each.name: constants.to_real(each, inputs[each.name]) for each in tensors if each.name in inputs}
        values |= {each.name: constants.real_values(each) for each in tensors if each.is_constant}
        if results := tuple(each for each in tensors if self._is_computed(each) and not each.is_constant):
            part = self._part(results, frozenset(self._named[name] for name in overrides))
            feeds = [
                inputs[each.name] if each in self._top.inputs else constants.to_stored(each, overrides[each.name])
                for each in part.inputs
            ]
            for tensor, stored in zip(results, part.run(feeds), strict=True):
                values[tensor.name] = constants.to_real(tensor, stored)
        return values

    def _expose(self, names: list[str], path: Path) -> tuple[list[str], list[str]]:
        part = part_of(self._top, (), [self._named[name] for name in names if self._is_computed(self._named[name])])
        path.write_bytes(packed(part))
        return [each.name for each in part.inputs], [each.name for each in part.outputs]

    def _is_computed(self, tensor: TfliteTensor) -> bool:
        return tensor in self._top.writers and tensor.dtype in ELEMENT_TYPES.values()

    def _part(self, results: tuple[TfliteTensor, ...], cuts: frozenset[TfliteTensor]) -> _LoadedPart:
        if not (part := self._loaded.pop(key := (results, cuts), None)):
            self._loaded = {at: each for at, each in list(self._loaded.items())[-1:] if each.size < _SMALL_MODEL}
            part = _LoadedPart(part_of(self._top, cuts, results), self._start)
        self._loaded[key] = part
        return part


class TfliteInspector(_SubgraphInspector):
    def __init__(self, file: TfliteFile, signature: str, start: Callable[[bytes], LoadedTfliteModel]) -> None:
        """`start` loads a model that was made from the file."""
        read = read_signature(file, signature)
        super().__init__(read.top, read.names.keys, read.names.aliases, start, lambda: graph_of(read))
        self._file = file

    def float_copy(self, constants: Tensors, clips: Mapping[str, tuple[float, float]]) -> _SubgraphInspector:
        copier = TfliteFloatCopier(constants, {self._aliases.get(name, name): each for name, each in clips.items()})
        named = {name: copier.twin(tensor) for name, tensor in self._named.items()}
        top = copier.copied(self._top)
        return _SubgraphInspector(top, named, self._aliases, self._start, lambda: in_float(self._graph, named))

    def write_mixed(self, plan: MixPlan, path: Path) -> list[Path]:
        clips, ranges = (
            {self._aliases.get(name, name): limits for name, limits in each.items()}
            for each in (plan.clips, plan.ranges)
        )
        require_known(plan.activations, self._operators.keys() | self._aliases.keys(), "operator")
        require_known([*plan.constants, *ranges], self._named)
        plan = msgspec.structs.replace(plan, clips=clips, ranges=ranges)
        self._saver.save(mixed(self._top, plan, shares_variables=len(self._file.entries) > 1), path)
        return [path]

    @cached_property
    def _saver(self) -> TfliteSaver:
        return TfliteSaver(self._file, self._top)
