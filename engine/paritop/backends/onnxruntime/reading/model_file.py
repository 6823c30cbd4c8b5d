"""An ONNX file, parsed once, and models made of parts of it."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from paritop.backends.onnxruntime.mapped_file import MappedOnnx
from paritop.backends.onnxruntime.reading.narrow_types import NARROW_TYPES
from paritop.backends.onnxruntime.reading.nodes import (
    STANDARD_DOMAINS,
    Node,
    Tensor,
    bodies,
    make_tensor,
    make_value,
    nested,
    reads,
)
from paritop.backends.onnxruntime.reading.scopes import Flattened, StoredProto
from paritop.backends.shared.operator_families import family_of
from paritop.core.graph import OpFamily
from paritop.core.graph_walk import ordered
from paritop.core.onnx_schema import schema
from paritop.core.tensors import Array
from paritop.core.wire import ELEMENT_TYPES


class SuppliedConstant(NamedTuple):
    """A constant that a session takes as an input, so that it is never copied into a message."""

    code: int
    shape: tuple[int, ...]
    read: Callable[[], Array]


@dataclass(eq=False)
class OnnxFile:
    mapped: MappedOnnx
    model: schema.ModelProto
    """The model's message, which is kept for its versions, its metadata and its outputs."""
    inputs: dict[str, schema.ValueInfoProto]
    nodes: list[Node]
    """The nodes of the main graph, in topological order."""
    tensors: dict[str, StoredProto]
    """All that it stores, in Constant nodes and in bodies too."""
    supplied: dict[str, SuppliedConstant] = field(default_factory=dict)

    @classmethod
    def open(cls, path: Path, alone: bool = False) -> "OnnxFile":
        """Parse a file. With `alone`, the files beside it are never read."""
        mapped = MappedOnnx(path, everywhere=True, alone=alone)
        try:
            model = schema.ModelProto.FromString(mapped.outline)
        except DecodeError:
            raise ValueError("it is cut short, or is not an ONNX file") from None
        if not model.graph.output or not model.opset_import:
            raise ValueError("it is cut short, or is not an ONNX file: it declares no outputs or no operator set")
        flat = Flattened(model)
        inputs = {value.name: value for value in model.graph.input if value.name not in flat.tensors}
        return cls(mapped, model, inputs, flat.nodes, flat.tensors)

    def __post_init__(self) -> None:
        self.outputs = [value.name for value in self.model.graph.output]
        self.opset = max((one.version for one in self.model.opset_import if one.domain in STANDARD_DOMAINS), default=1)
        self.nodes = [node for node in self.nodes if any(node.output)]
        self._reads = {id(node): reads(node) for node in self.nodes}
        self.writers = {name: node for node in self.nodes for name in node.output if name}
        self.nodes = self.upstream(self.writers, self.writers)

    @cached_property
    def all_nodes(self) -> list[Node]:
        """All nodes, including those of subgraphs."""
        return list(nested(self.nodes))

    @cached_property
    def bodies(self) -> list[schema.GraphProto]:
        return [body for node in self.all_nodes for body in bodies(node)]

    @cached_property
    def _varying(self) -> set[str]:
        found = {*self.inputs, *(value.name for body in self.bodies for value in body.input)}
        for node in self.all_nodes:
            if not found.isdisjoint(self.reads(node)) or family_of(node.op_type) is OpFamily.RANDOM:
                found.update(node.output)
        return found

    def is_constant(self, name: str) -> bool:
        """Whether it is stored, or computed from nothing but what is stored."""
        return bool(name) and name not in self._varying

    def reads(self, node: Node) -> list[str]:
        return self._reads.get(id(node)) or reads(node)

    def upstream(self, names: Iterable[str], writers: Mapping[str, Node]) -> list[Node]:
        tensors = ordered(names, lambda name: self.reads(writers[name]) if name in writers else ())
        return list({id(writers[name]): writers[name] for name in tensors if name in writers}.values())

    def array(self, tensor: StoredProto) -> Array:
        """The numbers that it stores. Floats that NumPy lacks come as float32."""
        if isinstance(tensor, schema.SparseTensorProto):
            values, places = self.array(tensor.values), self.array(tensor.indices)
            dense = np.zeros(tensor.dims, values.dtype)
            (dense if places.ndim > 1 else dense.reshape(-1))[tuple(np.atleast_2d(places.T))] = values
            return dense
        if tensor.data_type in ELEMENT_TYPES:
            return self.mapped.array(tensor)
        narrow, count = NARROW_TYPES[tensor.data_type], math.prod(tensor.dims)
        if tensor.int32_data:
            data = np.array(tensor.int32_data).astype(f"uint{max(narrow.bits, 8)}").view(np.uint8)
        else:
            data = self.mapped.raw(tensor, np.dtype(np.uint8), -(-count * narrow.bits // 8))
        return narrow.from_bytes(data, count).reshape(tensor.dims)

    def part(
        self, nodes: Sequence[Node], inputs: Iterable[schema.ValueInfoProto], outputs: Iterable[schema.ValueInfoProto]
    ) -> schema.ModelProto:
        """A model of these nodes, with the constants and the inputs that they read."""
        model = schema.ModelProto(ir_version=max(self.model.ir_version, 4), opset_import=self.model.opset_import)
        graph = model.graph
        graph.name = self.model.graph.name or "part"
        graph.node.extend(nodes)
        graph.output.extend(outputs)
        used = dict.fromkeys([*(name for node in nodes for name in self.reads(node)), *(v.name for v in graph.output)])
        graph.input.extend(value for value in inputs if value.name in used)
        defined = {*(name for node in nodes for name in node.output), *(value.name for value in graph.input)}
        for name in (each for each in used if each not in defined):
            if isinstance(tensor := self.tensors.get(name), Tensor):
                graph.initializer.add().CopyFrom(tensor)
                graph.initializer[-1].name = name
            elif tensor is not None:
                graph.sparse_initializer.add().CopyFrom(tensor)
                graph.sparse_initializer[-1].values.name = name
            elif supplied := self.supplied.get(name):
                graph.input.append(make_value(name, supplied.code, supplied.shape))
        return model

    def embed(self, model: schema.ModelProto) -> None:
        """Put into a part that is to be written elsewhere the constants that it would take from this file."""
        self.mapped.restore(model)
        for value in [each for each in model.graph.input if each.name in self.supplied]:
            code, _, read = self.supplied[value.name]
            model.graph.initializer.append(make_tensor(np.asarray(read(), ELEMENT_TYPES[code])))
            model.graph.initializer[-1].name = value.name
            model.graph.input.remove(value)
