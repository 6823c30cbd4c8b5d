"""Writing a few operators of an ONNX model as a model of their own."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np
import onnx

from paritop.backends.onnxruntime.graph_cut import GraphCut
from paritop.backends.onnxruntime.reading.model_file import OnnxFile
from paritop.backends.onnxruntime.reading.nodes import CODES, make_constant, make_node, make_value, reads, rename
from paritop.backends.shared.tensors import require_known
from paritop.core.graph import Op
from paritop.core.graph_walk import ordered
from paritop.core.onnx_schema import schema
from paritop.core.tensors import Tensors
from paritop.core.wire import ELEMENT_TYPES


class ExtractionSource(Protocol):
    """What extraction needs from the model's inspector."""

    file: OnnxFile
    last_inputs: Tensors

    @property
    def ops(self) -> dict[str, Op]: ...

    def cut(self) -> GraphCut: ...

    def types(self, names: Collection[str]) -> dict[str, int]: ...

    def compute(self, inputs: Tensors, overrides: Tensors, names: Sequence[str]) -> Tensors: ...


def write(
    inspector: ExtractionSource, nodes: Sequence[str], values: Tensors, destination: Path
) -> tuple[list[str], list[str]]:
    """Write `model.onnx`, which takes and gives real values, and return the names of its inputs and its outputs."""
    require_known(nodes, inspector.ops, "operator")
    file, ops = inspector.file, [op for name, op in inspector.ops.items() if name in nodes]
    read, written = [name for op in ops for name in op.inputs], [name for op in ops for name in op.outputs]
    inputs = [name for name in dict.fromkeys(read) if name not in written]
    outputs = [name for name in written if name not in read]
    if missing := [name for name in (*inputs, *outputs) if name not in values]:
        raise ValueError(f"the values of {', '.join(missing)} are missing. Capture them first")
    cut, types = inspector.cut(), inspector.types([*inputs, *outputs])
    given = {name: CODES[values[name].dtype.name] for name in (*inputs, *outputs)}
    adapted = {name for name, code in types.items() if name in cut.coded or code != given[name]}
    outer = {name: name for name in (*inputs, *outputs)}
    for name in inputs:
        if name in adapted:
            outer[name] = cut.feed(name, types[name], given[name])
        else:
            cut.writers.pop(name, None)
    for name in adapted.intersection(outputs):
        outer[name] = f"{name}#given"
        cut.add(make_node("Cast", [cut.real(name)], outer[name], to=given[name]))
    ends = [outer[name] for name in outputs]
    _fold(inspector, cut, ends, {*inputs, *written}, values)

    def ports(names: list[str]) -> list[schema.ValueInfoProto]:
        return [make_value(outer[name], given[name], values[name].shape) for name in names]

    model = file.part(file.upstream(ends, cut.writers), ports(inputs), ports(outputs))
    rename(model.graph, {name: f"{name}#stored" for name in adapted} | {outer[name]: name for name in adapted})
    file.embed(model)
    onnx.load_external_data_for_model(model, str(file.mapped.path.parent))
    destination.mkdir(parents=True, exist_ok=True)
    (destination / "model.onnx").write_bytes(model.SerializeToString())
    return [value.name for value in model.graph.input], outputs


def _fold(inspector: ExtractionSource, cut: GraphCut, ends: list[str], inside: set[str], values: Tensors) -> None:
    """Make constants of the shapes and scales that come from tensors which the extract does not have."""
    file = inspector.file
    outside = {*file.inputs, *(name for op in inspector.ops.values() for name in op.outputs)} - inside

    def sources(name: str) -> list[str]:
        return reads(cut.writers[name]) if name in cut.writers else []

    needed = ordered(ends, lambda name: sources(name) if outside.isdisjoint(sources(name)) else ())
    if folded := [name for name in needed if not outside.isdisjoint(sources(name))]:
        known = {name: value for name, value in values.items() if name in outside or name in inside}
        for name, value in inspector.compute(
            inspector.last_inputs or _blanks(inspector, values), known, folded
        ).items():
            cut.add(make_constant(name, value))


def _blanks(inspector: ExtractionSource, values: Tensors) -> Tensors:
    """Inputs that give the right shapes, as far as the file or the values tell them."""
    blanks = {}
    for name, code in inspector.types(inspector.file.inputs).items():
        dims = [dim.dim_value for dim in inspector.file.inputs[name].type.tensor_type.shape.dim]
        if name in values or all(size > 0 for size in dims):
            blanks[name] = np.zeros(values[name].shape if name in values else dims, ELEMENT_TYPES.get(code, "float32"))
    return blanks
