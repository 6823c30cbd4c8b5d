"""Inspecting an ONNX model on ONNX Runtime."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
from cachetools import LRUCache

from paritop.backends.onnxruntime import graph as onnx_graph
from paritop.backends.onnxruntime import quantization, weights
from paritop.backends.onnxruntime.checkpoints import Checkpoints
from paritop.backends.onnxruntime.graph_cut import GraphCut
from paritop.backends.onnxruntime.model_file import CODES, OnnxFile, make_node, make_value, single_node_session
from paritop.backends.onnxruntime.numerics import OnnxNumerics
from paritop.backends.shared import kernel_layout
from paritop.backends.shared.inspector import BaseInspector, stored_as
from paritop.backends.shared.tensors import require_known
from paritop.core.graph import Graph, Op
from paritop.core.onnx_schema import schema
from paritop.core.tensors import Array, Tensors
from paritop.core.wire import ELEMENT_TYPES, LARGE_BYTES

_DTYPES = {f"tensor({name})": name for name in CODES} | {"tensor(float)": "float32", "tensor(double)": "float64"}
_FLOAT_PRODUCTS = ("Conv", "ConvTranspose", "FusedConv", "FusedGemm", "Gemm", "MatMul")
_KEPT_SESSION_BYTES = 1 << 30
"""The limit for all kept sessions. The weights that each reads count too, though most are only mapped."""
_BYTES_OF_A_SESSION = 64 << 20
"""What each is charged besides, for its threads."""
_LEAST_KEPT_NODES = 100
"""Fewer load in no time. Their tensors tend to be large too, and sessions that lie between those fragment the heap."""


class OnnxInspector(BaseInspector):
    def __init__(
        self, path: Path, options: Callable[[], Any] = lambda: None, providers: Sequence[str] = (), exact: bool = False
    ) -> None:
        self.file, self._options, self._providers, self._exact = OnnxFile(path), options, providers, exact
        self.coded = quantization.codings(self.file)
        self.last_inputs: Tensors = {}
        self._kernel_shapes: dict[str, tuple[int, ...]] = {}
        self._dtypes = {
            name: ELEMENT_TYPES.get(value.type.tensor_type.elem_type, "") for name, value in self.file.inputs.items()
        }
        self._last: dict[tuple[frozenset[str], ...], _Computation] = {}
        self._sessions: LRUCache[bytes, tuple[Any, int]] = LRUCache(_KEPT_SESSION_BYTES, itemgetter(1))
        """By their models. Each sample asks for much the same stretches."""
        self._checkpoints, self._is_advancing = Checkpoints(self.file), False
        super().__init__(self.file.inputs.keys() | self.file.writers.keys(), {})

    @cached_property
    def ops(self) -> dict[str, Op]:
        return {op.name: op for op in onnx_graph.operators(self.file, self.coded)}

    def graph(self) -> Graph:
        grids = quantization.grids(self.file, self.coded)
        numerics = OnnxNumerics(self.file, self.ops.values(), self.coded, grids)
        ops = tuple(replace(op, numerics=numerics.of(op)) for op in self.ops.values())
        takes_kernels = tuple(op.name for op in ops if self._takes_kernel(op))
        return Graph(ops=ops, grids=grids, takes_kernels=takes_kernels, resumes=True)

    def advance(self, inputs: Tensors, names: Sequence[str]) -> Tensors:
        self._is_advancing = True
        try:
            return self.compute(inputs, {}, names)
        finally:
            self._is_advancing = False

    def _takes_kernel(self, op: Op) -> bool:
        scaled = op.attributes.get("alpha", 1.0) != 1.0
        return op.type in _FLOAT_PRODUCTS and bool(op.weights) and not scaled

    def extract(self, operators: Sequence[str], values: Tensors, folder: Path) -> tuple[list[str], list[str]]:
        from paritop.backends.onnxruntime.extract import (
            write,  # It needs the whole onnx package, which is slow to import.
        )

        return write(self, operators, values, folder)

    def dtypes(self, names: Collection[str]) -> dict[str, str]:
        """The types that these tensors are stored in. Those of no plain type are left out."""
        if unknown := [name for name in names if name not in self._dtypes]:
            self._learn(self._session(GraphCut(self.file, {}), unknown), dict(zip(unknown, unknown, strict=True)))
        return {name: self._dtypes[name] for name in names if self._dtypes[name]}

    def _weights(self, op: str) -> dict[str, Array | None]:
        require_known([op], self.ops, "operator")
        return weights.weights(self.file.writers[self.ops[op].outputs[0]], self.file, self.coded)

    def _compute(self, inputs: Tensors, overrides: Tensors, names: list[str]) -> Tensors:
        self.last_inputs = inputs
        changed = [*overrides, *(self.ops[op].outputs[0] for op in self._kernels)]
        known = self._checkpoints.usable(inputs, changed, names)
        key = frozenset(names), frozenset(overrides), frozenset(self._kernels), frozenset(known)
        if self._is_advancing or key not in self._last:
            self._last.clear()
            self._last[key] = self._prepare(overrides, names, known)
        values = self._last[key](inputs | known, overrides)
        if not (overrides or self._kernels or self._is_advancing):
            stored = (name for name in values if name not in self.coded and self._dtypes[name])
            self._checkpoints.note_latest(inputs, {name: values[name] for name in stored})
        return {name: _widened(array) for name, array in values.items()}

    def _expose(self, names: list[str], path: Path) -> tuple[list[str], list[str]]:
        cut = GraphCut(self.file, self.coded)
        ends = {cut.real(name): name for name in names}
        typed = [
            make_value(one.name, _DTYPES[one.type])
            for one in self._session(cut, ends).get_outputs()
            if _DTYPES.get(one.type)
        ]
        model = self.file.part(self.file.upstream(ends, cut.writers), cut.inputs.values(), typed)
        self.file.mapped.restore(model)
        path.write_bytes(model.SerializeToString())
        return [value.name for value in model.graph.input], [ends[value.name] for value in typed]

    def _prepare(self, overridden: Collection[str], names: list[str], known: Tensors) -> "_Computation":
        cut, feeds = GraphCut(self.file, self.coded), {}
        cut.resume_from(known)
        for name, dtype in self.dtypes(overridden).items():
            fed_dtype = "float32" if name in self.coded else dtype
            feeds[cut.feed(name, dtype, fed_dtype)] = name, np.dtype(fed_dtype)
        kernels = {op: self._cut_kernel(cut, op) for op in self._kernels}
        ends = {name: cut.real(name) for name in names}
        for name, end in ends.items():
            if end in cut.inputs:
                ends[name] = f"{name}#real"
                cut.add(make_node("Identity", [end], ends[name]))
        stored = {name: cut.own(name) for name in names if name not in self._dtypes}
        wanted, kept = [*ends.values(), *stored.values()], []
        if self._is_advancing:
            kept = self._checkpoints.frontier(self.last_inputs, self.file.upstream(wanted, cut.writers))
        session = self._session(cut, dict.fromkeys([*wanted, *kept]))
        self._learn(session, stored)
        plain = {one.name for one in session.get_outputs() if one.type in _DTYPES}
        ends = {name: end for name, end in ends.items() if end in plain}
        kept = [one.name for one in session.get_outputs() if one.name in kept and _DTYPES.get(one.type)]
        asked = list(dict.fromkeys([*ends.values(), *kept]))
        needed = {one.name for one in session.get_inputs()}

        def run(inputs: Tensors, overrides: Tensors) -> Tensors:
            given = {own: value for name, value in inputs.items() if (own := cut.own(name)) in needed}
            given |= {fed: stored_as(overrides[name], dtype) for fed, (name, dtype) in feeds.items() if fed in needed}
            given |= {fed: store(self._kernels[op]) for op, (fed, store) in kernels.items() if fed in needed}
            results = dict(zip(asked, session.run(asked, given), strict=True)) if asked else {}
            if kept and self._is_advancing:
                self._checkpoints.keep({name: results[name] for name in kept})
            return {name: results[end] for name, end in ends.items()}

        return run

    def _cut_kernel(self, cut: GraphCut, op: str) -> tuple[str, Callable[[Array], Array]]:
        """The input that now feeds an operator's kernel, and what brings a canonical kernel into its layout."""
        node = self.file.writers[self.ops[op].outputs[0]]
        name = weights.kernel_name(node, self.file)
        if op not in self._kernel_shapes:
            self._kernel_shapes[op] = np.shape(self.file.constant(name))  # type: ignore[arg-type]
        fed = cut.feed_constant(cut.own(node.output[0]), name, self.dtypes(self.ops[op].outputs)[node.output[0]])
        canonical = partial(weights.canonical, node=node, file=self.file)
        return fed, lambda kernel: kernel_layout.to_stored(kernel, self._kernel_shapes[op], canonical)

    def _session(self, cut: GraphCut, ends: Collection[str]) -> Any:
        nodes = self.file.upstream(ends, cut.writers)
        model = self.file.part(nodes, cut.inputs.values(), [schema.ValueInfoProto(name=end) for end in ends])
        load = partial(self.file.session, model, self._options(), self._providers, self._exact)
        # An accelerator's session would hold on to that device's memory.
        if len(nodes) < _LEAST_KEPT_NODES or self._providers or _may_hold_a_generator(model):
            return load()
        if (key := model.SerializeToString()) in self._sessions:
            return self._sessions[key][0]
        size = len(key) + sum(map(self.file.mapped.size, model.graph.initializer)) + _BYTES_OF_A_SESSION
        session = load()
        if size <= _KEPT_SESSION_BYTES:
            self._sessions[key] = session, size
        return session

    def _learn(self, session: Any, ends: dict[str, str]) -> None:
        """The runtime knows the types that its own operators give, unlike ONNX's inference."""
        types = {one.name: one.type for one in session.get_outputs()}
        self._dtypes |= {name: _DTYPES.get(types[end], "") for name, end in ends.items()}


def _may_hold_a_generator(model: schema.ModelProto) -> bool:
    """A seeded random operator draws other numbers in a session's second run. A subgraph may have one too."""
    nodes = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    return any(each.name == "seed" or each.HasField("g") for node in nodes for each in node.attribute)


def _widened(array: Array) -> Array:
    """The runtime widens fp16 many times quicker than NumPy does."""
    if array.dtype != np.float16 or array.nbytes < LARGE_BYTES:
        return array
    return np.asarray(_widening().run(None, {"half": array})[0])


@cache
def _widening() -> Any:
    cast = make_node("Cast", ["half"], "full", to=CODES["float32"])
    return single_node_session(cast, {"half": "float16"}, "float32")


_Computation = Callable[[Tensors, Tensors], Tensors]
