"""What the inspector of an ONNX file and that of its float copy share: running any part of a model."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from cachetools import LRUCache

from paritop.backends.onnxruntime.checkpoints import Checkpoints
from paritop.backends.onnxruntime.graph_cut import GraphCut
from paritop.backends.onnxruntime.part_sessions import PartSessions, may_hold_a_generator, output_types, widened
from paritop.backends.onnxruntime.reading.model_file import OnnxFile
from paritop.backends.onnxruntime.reading.nodes import Node, Tensor, make_node, make_value
from paritop.backends.onnxruntime.rounding.coding import Coding, Recoder
from paritop.backends.onnxruntime.weights import weights
from paritop.backends.shared.inspector import BaseInspector, stored_as
from paritop.backends.shared.tensors import require_known
from paritop.core.graph import Op
from paritop.core.graph_walk import data_path
from paritop.core.onnx_schema import schema
from paritop.core.runtime_options import RuntimeOptions
from paritop.core.tensors import Array, Tensors
from paritop.core.wire import ELEMENT_TYPES

_Computation = Callable[[Tensors, Tensors], Tensors]
_KEPT_COMPUTATIONS = 2
_KEPT_VIEWS = 4


class OnnxRunner(BaseInspector):
    def __init__(
        self,
        file: OnnxFile,
        options: RuntimeOptions,
        constants: Collection[str],
        coded: Mapping[str, Coding],
        recoder: Recoder,
    ) -> None:
        """`constants` are those that can be asked for and overridden as any other tensor can."""
        self.file, self._options, self._coded, self._recoder = file, options, coded, recoder
        self.last_inputs: Tensors = {}
        self._sessions = PartSessions(file, options)
        self._types = {name: value.type.tensor_type.elem_type for name, value in file.inputs.items()}
        self._last: LRUCache[tuple[frozenset[str], ...], _Computation] = LRUCache(_KEPT_COMPUTATIONS)
        self._is_seeded = may_hold_a_generator(file.nodes)
        self._views: LRUCache[tuple[tuple[str, bool], ...], Self] = LRUCache(_KEPT_VIEWS)
        self._checkpoints, self._is_advancing = Checkpoints(file), False
        super().__init__({*file.inputs, *file.writers, *constants}, {})

    @abstractmethod
    def _float_node(self, op: str) -> Node | None:
        """The float node for an operator. None if it works on codes."""

    @abstractmethod
    def _stored_values(self, name: str) -> Array | None:
        """The real values of a constant, unless they must be computed."""

    @abstractmethod
    def _taking(self, ways: Mapping[str, bool]) -> Self:
        """A copy of this inspector, with the Ifs of these names replaced by the bodies that these conditions choose."""

    @cached_property
    def ops(self) -> dict[str, Op]:
        """The operators that lead from the inputs to the outputs, by name."""
        return {op.name: op for op in data_path(self.graph().ops, self.file.inputs, self.file.outputs)}

    def cut(self) -> GraphCut:
        return GraphCut(self.file, self._coded, self._recoder)

    def advance(self, inputs: Tensors, names: Sequence[str]) -> Tensors:
        self._is_advancing = True
        try:
            return self.compute(inputs, {}, names)
        finally:
            self._is_advancing = False

    def inlining_branches(self, inputs: Tensors) -> Self:
        conditions = {node.name: node.input[0] for node in self.file.nodes if node.op_type == "If"}
        values = self.compute(inputs, {}, list(conditions.values())) if conditions else {}
        if not (ways := tuple((op, bool(values[name].all())) for op, name in conditions.items() if name in values)):
            return self
        if ways not in self._views:
            self._views[ways] = self._taking(dict(ways))
        return self._views[ways].inlining_branches(inputs)

    def extract(self, operators: Sequence[str], values: Tensors, folder: Path) -> tuple[list[str], list[str]]:
        from paritop.backends.onnxruntime import extract  # It needs the whole onnx package, which is slow to import.

        return extract.write(self, operators, values, folder)

    def types(self, names: Collection[str]) -> dict[str, int]:
        """The element types that these are stored in. What is no tensor is left out.

        The runtime knows the types that its own operators give, unlike ONNX's inference.
        """
        self._types |= {name: self._recoder.code(name, self._coded[name]) for name in names if name in self._coded}
        if unknown := [name for name in names if name not in self._types]:
            self._types |= output_types(self._sessions.plain(self._part(self.cut(), unknown)))
        return {name: self._types[name] for name in names if self._types[name]}

    def evaluate(self, constant: str) -> Array:
        if (values := self._stored_values(constant)) is not None:
            return values
        end = (cut := self.cut()).real(constant)
        session = self._sessions.plain(self._part(cut, [end]))
        return np.asarray(session.run([end], self._sessions.constants(session))[0])

    @cached_property
    def _op_names(self) -> set[str]:
        return {op.name for op in self.graph().ops}

    def _weights(self, op: str) -> dict[str, Array | None]:
        require_known([op], self._op_names, "operator")
        return weights(node, self.file.is_constant, self.evaluate) if (node := self._float_node(op)) else {}

    def _compute(self, inputs: Tensors, overrides: Tensors, names: list[str]) -> Tensors:
        self.last_inputs = inputs
        stored = {name: each for name in names if (each := self._stored_values(name)) is not None}
        if not (names := [name for name in names if name not in stored]):
            return stored
        known = self._checkpoints.usable(inputs, overrides, names)
        key = frozenset(names), frozenset(overrides), frozenset(known)
        if self._is_advancing or self._is_seeded:
            self._last.clear()
        if key not in self._last:
            self._last[key] = self._prepare(overrides, names, known)
        values = self._last[key](inputs | known, overrides)
        if not (overrides or self._is_advancing):
            as_stored = (name for name in values if name not in self._coded and self._types.get(name) in ELEMENT_TYPES)
            self._checkpoints.note_latest(inputs, {name: values[name] for name in as_stored})
        return stored | {name: widened(array) for name, array in values.items()}

    def _expose(self, names: list[str], path: Path) -> tuple[list[str], list[str]]:
        cut = self.cut()
        ends = {cut.real(name): name for name in names}
        types = output_types(self._sessions.plain(self._part(cut, ends)))
        typed = [make_value(end, code) for end, code in types.items() if code in ELEMENT_TYPES]
        model = self.file.part(self.file.upstream(ends, cut.writers), cut.inputs.values(), typed)
        self.file.embed(model)
        path.write_bytes(model.SerializeToString())
        return [value.name for value in model.graph.input], [ends[value.name] for value in typed]

    def _fed_cut(
        self, overridden: Collection[str], names: Sequence[str], known: Tensors
    ) -> tuple[GraphCut, dict[str, tuple[str, int]], dict[str, str]]:
        """The cut, the tensor and the type that each new input stands for, and where each of `names` comes out."""
        cut, feeds = self.cut(), {}
        cut.resume_from(known)
        for name, code in self.types(overridden).items():
            fed_code = code if code in ELEMENT_TYPES and name not in self._coded else Tensor.FLOAT
            feeds[cut.feed(name, code, fed_code)] = name, fed_code
        real = cut.relay if self._options.optimise and not self._is_advancing else cut.real
        ends = {name: real(name) for name in names}
        for name, end in ends.items():
            if end in cut.inputs:
                ends[name] = f"{name}#real"
                cut.add(make_node("Identity", [end], ends[name]))
        return cut, feeds, ends

    def _prepare(self, overridden: Collection[str], names: list[str], known: Tensors) -> _Computation:
        cut, feeds, ends = self._fed_cut(overridden, names, known)
        kept = []
        if self._is_advancing:
            kept = self._checkpoints.frontier(self.last_inputs, self.file.upstream(ends.values(), cut.writers))
        session = self._sessions.running(self._part(cut, dict.fromkeys([*ends.values(), *kept])))
        types, constants = output_types(session), self._sessions.constants(session)
        self._types |= {name: types[end] for name, end in ends.items() if end == cut.own(name)}
        ends = {name: end for name, end in ends.items() if types[end] in ELEMENT_TYPES}
        kept = [name for name in kept if types[name] in ELEMENT_TYPES]
        asked = list(dict.fromkeys([*ends.values(), *kept]))
        needed = {one.name for one in session.get_inputs()}

        def run(inputs: Tensors, overrides: Tensors) -> Tensors:
            given = constants | {own: value for name, value in inputs.items() if (own := cut.own(name)) in needed}
            for fed, (name, code) in feeds.items():
                if fed in needed:
                    given[fed] = stored_as(overrides[name], np.dtype(ELEMENT_TYPES[code]))
            results = dict(zip(asked, session.run(asked, given), strict=True)) if asked else {}
            if kept and self._is_advancing:
                self._checkpoints.keep({name: results[name] for name in kept})
            return {name: results[end] for name, end in ends.items()}

        return run

    def _part(self, cut: GraphCut, ends: Collection[str]) -> schema.ModelProto:
        outputs = [schema.ValueInfoProto(name=end) for end in ends]
        return self.file.part(self.file.upstream(ends, cut.writers), cut.inputs.values(), outputs)
