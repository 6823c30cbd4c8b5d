"""An ONNX file, parsed once, and models made of parts of it."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from paritop.backends.onnxruntime.mapped_file import MappedOnnx
from paritop.backends.onnxruntime.model_info import INTEGER_SUMS, inner_graphs
from paritop.backends.onnxruntime.session import CPU, find_weights_in, leave_weights_mapped, session_options
from paritop.backends.shared.graph_walk import ordered
from paritop.core.onnx_schema import schema
from paritop.core.runtime_options import RuntimeOptions
from paritop.core.tensors import Array
from paritop.core.wire import ELEMENT_TYPES

CODES = {name: code for code, name in ELEMENT_TYPES.items()}
_SAME_SIZE = ("Cast", "DequantizeLinear", "Identity", "QuantizeLinear", "Reshape", "Squeeze", "Transpose", "Unsqueeze")


def settings(node: schema.NodeProto) -> dict[str, Any]:
    """Its attributes that are numbers, text or lists of numbers."""
    kinds, found = schema.AttributeProto, {}
    for one in node.attribute:
        plain = {kinds.INT: one.i, kinds.FLOAT: one.f, kinds.INTS: list(one.ints), kinds.FLOATS: list(one.floats)}
        if (value := one.s.decode(errors="replace") if one.type == kinds.STRING else plain.get(one.type)) is not None:
            found[one.name] = value
    return found


def operand(node: schema.NodeProto, at: int) -> str:
    return node.input[at] if at < len(node.input) else ""


def reads(node: schema.NodeProto) -> list[str]:
    """Its inputs, and what its bodies capture."""
    inner: list[str] = []
    own: set[str] = set()
    for graph in inner_graphs(node):
        inner += [*(name for one in graph.node for name in one.input), *(value.name for value in graph.output)]
        own.update(name for one in graph.node for name in one.output)
        own.update([value.name for value in graph.input], [tensor.name for tensor in graph.initializer])
    return [name for name in (*node.input, *(name for name in dict.fromkeys(inner) if name not in own)) if name]


def make_node(kind: str, inputs: Sequence[str], *outputs: str, domain: str = "", **numbers: int) -> schema.NodeProto:
    fields = [schema.AttributeProto(name=key, i=value, type="INT") for key, value in numbers.items()]
    return schema.NodeProto(op_type=kind, domain=domain, input=inputs, output=outputs, attribute=fields)


def make_constant(name: str, value: Array) -> schema.NodeProto:
    tensor = schema.TensorProto(data_type=CODES[value.dtype.name], dims=value.shape, raw_data=value.tobytes())
    node = make_node("Constant", [], name)
    node.attribute.add(name="value", type="TENSOR", t=tensor)
    return node


def make_value(name: str, dtype: str, shape: Sequence[int] | None = None) -> schema.ValueInfoProto:
    value = schema.ValueInfoProto(name=name)
    value.type.tensor_type.elem_type = CODES[dtype]
    if shape is not None:
        value.type.tensor_type.shape.SetInParent()
        value.type.tensor_type.shape.dim.extend(schema.TensorShapeProto.Dimension(dim_value=size) for size in shape)
    return value


def _unshare_kernels(graph: schema.GraphProto) -> None:
    """The rewrite for exact sums fails on a kernel or a zero point that two nodes share, as in a Siamese network."""
    signed = {each.name: each for each in graph.initializer if each.data_type == schema.TensorProto.INT8}
    seen: set[str] = set()
    for node in (each for each in graph.node if each.op_type in INTEGER_SUMS):
        for at, name in enumerate(node.input):
            if name in signed and name in seen:
                copy = graph.initializer.add()
                copy.CopyFrom(signed[name])
                copy.name = node.input[at] = f"{name}#{len(graph.initializer)}"
            seen.add(name)


def single_node_session(node: schema.NodeProto, inputs: Mapping[str, str], dtype: str) -> Any:
    """`inputs` gives their types, and `dtype` is that of its output."""
    model = schema.ModelProto(ir_version=8, opset_import=[schema.OperatorSetIdProto(version=13)])
    model.graph.node.append(node)
    model.graph.input.extend(make_value(*item) for item in inputs.items())
    model.graph.output.append(make_value(node.output[0], dtype))
    options = session_options(RuntimeOptions(threads=1))
    options.enable_cpu_mem_arena = False
    return onnxruntime.InferenceSession(model.SerializeToString(), options, [CPU])


class OnnxFile:
    def __init__(self, path: Path) -> None:
        self.path, self.mapped = path, MappedOnnx(path)
        self.model = schema.ModelProto.FromString(self.mapped.outline)
        graph = self.model.graph
        self.nodes = list(graph.node)
        self._reads = {id(node): reads(node) for node in self.nodes}
        self.writers = {name: node for node in self.nodes for name in node.output if name}
        self._initializers = {tensor.name: tensor for tensor in graph.initializer}
        self.inputs = {value.name: value for value in graph.input if value.name not in self._initializers}
        self.opset = max((one.version for one in self.model.opset_import if one.domain in ("", "ai.onnx")), default=1)
        self._fed = set(self.inputs)
        for node in self.upstream(self.writers, self.writers):
            if not self._fed.isdisjoint(self.reads(node)):
                self._fed.update(node.output)
        self._fed.discard("")

    def reads(self, node: schema.NodeProto) -> list[str]:
        return self._reads.get(id(node)) or reads(node)

    def upstream(self, names: Iterable[str], writers: Mapping[str, schema.NodeProto]) -> list[schema.NodeProto]:
        tensors = ordered(names, lambda name: self.reads(writers[name]) if name in writers else ())
        return list({id(writers[name]): writers[name] for name in tensors if name in writers}.values())

    def is_constant(self, name: str) -> bool:
        return bool(name) and name not in self._fed

    def _stored(self, name: str) -> schema.TensorProto | None:
        node = self.writers.get(name)
        if node and node.op_type == "Constant" and node.attribute[0].HasField("t"):
            return node.attribute[0].t
        return self._initializers.get(name)

    def stored_shape(self, name: str) -> list[int] | None:
        """The shape that a constant has in the file, before it is decoded or rearranged."""
        while name in self.writers and self.writers[name].op_type in _SAME_SIZE:
            name = self.writers[name].input[0]
        if (tensor := self._stored(name)) is not None:
            return list(tensor.dims)
        return None if (value := self.constant(name)) is None else list(value.shape)

    def constant(self, name: str) -> Array | None:
        """Its value, if no input bears on it. One that has to be computed comes as float32."""
        if not self.is_constant(name):
            return None
        tensor = self._stored(name)
        code = tensor.data_type if tensor is not None and tensor.data_type in ELEMENT_TYPES else None
        if tensor is not None and code:
            return self.mapped.array(tensor)
        cast = make_node("Cast", [name], f"{name}#value", to=code or CODES["float32"])
        model = self.part(
            [*self.upstream([name], self.writers), cast], [], [schema.ValueInfoProto(name=cast.output[0])]
        )
        return np.asarray(self.session(model).run(None, {})[0])

    def part(
        self,
        nodes: Sequence[schema.NodeProto],
        inputs: Iterable[schema.ValueInfoProto],
        outputs: Iterable[schema.ValueInfoProto],
    ) -> schema.ModelProto:
        """A model of these nodes, with the initializers and the inputs that they read."""
        whole, used = self.model, dict.fromkeys(name for node in nodes for name in self.reads(node))
        model = schema.ModelProto(ir_version=max(whole.ir_version, 4), opset_import=whole.opset_import)
        model.functions.extend(whole.functions)
        graph = model.graph
        graph.name = whole.graph.name or "part"
        graph.node.extend(nodes)
        graph.input.extend(value for value in inputs if value.name in used)
        graph.output.extend(outputs)
        for name in used:
            if name in self._initializers:
                graph.initializer.add().CopyFrom(self._initializers[name])
        graph.sparse_initializer.extend(one for one in whole.graph.sparse_initializer if one.values.name in used)
        return model

    def session(
        self, model: schema.ModelProto, options: Any = None, providers: Sequence[str] = (), exact_sums: bool = False
    ) -> Any:
        """Runs every node as it is written, unless only an optimizer can give it its `exact_sums`."""
        options = options or onnxruntime.SessionOptions()
        options.log_severity_level = 4
        levels = onnxruntime.GraphOptimizationLevel
        rewrite = exact_sums and any(node.op_type in INTEGER_SUMS for node in model.graph.node)
        if rewrite:
            _unshare_kernels(model.graph)
        options.graph_optimization_level = levels.ORT_ENABLE_EXTENDED if rewrite else levels.ORT_DISABLE_ALL
        options.enable_cpu_mem_arena = False  # A session that is kept would hold on to all that it ever computed.
        options.enable_mem_pattern = False
        find_weights_in(options, self.path.parent)
        leave_weights_mapped(options, model.graph.node)
        return onnxruntime.InferenceSession(
            model.SerializeToString(), options, providers=providers or [CPU], enable_fallback=False
        )
