"""Tiny models, each with one awkward feature, as `Model`s that a target can open."""

import hashlib
from dataclasses import replace
from pathlib import Path

import flatbuffers
import numpy as np
import onnx
import onnx.parser
from ai_edge_litert import schema_py_generated as schema

from paritop.core.model import Model, ModelInfo
from paritop.core.signature import Signature
from paritop.core.tensors import TensorSpec

_OP = schema.BuiltinOperator


def as_model(path: Path, inputs, outputs, signature="", **info) -> Model:
    """A device goes by the tensors' names and order alone."""

    def specs(names):
        return tuple(TensorSpec(name=name, dtype="float32", shape=None) for name in names)

    signatures = (Signature(name=signature, inputs=specs(inputs), outputs=specs(outputs)),)
    return Model(
        name=path.name,
        format=path.suffix[1:],
        digest=hashlib.sha256(path.read_bytes()).hexdigest(),
        path=path,
        info=ModelInfo(signatures=signatures, **info),
    )


def onnx_model(path: Path, text: str, weights=None, external: str = "") -> Model:
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 18]> graph {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in (weights or {}).items())
    (path.parent / external).parent.mkdir(exist_ok=True)
    onnx.save(model, path, save_as_external_data=bool(external), location=external, size_threshold=0)
    names = ([value.name for value in values] for values in (model.graph.input, model.graph.output))
    return as_model(path, *names, companions=(external,) if external else ())


def adder(path: Path, amount: float = 1, size: int = 1, external: str = "") -> Model:
    """y = x + amount, with `size` weights."""
    text = "(float[n] x) => (float[n] y) { most = ReduceMax(w) y = Add(x, most) }"
    return onnx_model(path, text, {"w": np.full(size, amount, np.float32)}, external)


def endless(path: Path) -> Model:
    """It loops `turns` times."""
    return onnx_model(
        path,
        """(int64 turns, float[1] x) => (float[1] y) {
            y = Loop(turns, , x) <body = step (int64 i, bool go, float[1] a) => (bool again, float[1] b) {
                again = Identity(go)
                b = Neg(a)
            }>
        }""",
    )


def tflite_model(path: Path, tensors, operators, inputs, outputs, signature="", variables=()) -> Model:
    """`tensors` maps names to constant arrays or to (dtype, shape), with -1 for a dynamic size.

    `operators` are (code name, inputs, outputs) and perhaps options. A signature lists its tensors in reverse.
    """
    model, graph, index = schema.ModelT(), schema.SubGraphT(), list(tensors).index
    model.version, model.subgraphs, model.buffers, model.operatorCodes = 3, [graph], [schema.BufferT()], []
    graph.tensors, graph.operators = [], []
    graph.inputs, graph.outputs = list(map(index, inputs)), list(map(index, outputs))
    for name, content in tensors.items():
        tensor = schema.TensorT()
        if isinstance(content, np.ndarray):
            tensor.buffer = len(model.buffers)
            model.buffers.append(schema.BufferT())
            model.buffers[-1].data = np.frombuffer(content.tobytes(), np.uint8)
            content = content.dtype.name, content.shape
        tensor.name, tensor.isVariable = name, name in variables
        tensor.type = getattr(schema.TensorType, content[0].upper())
        tensor.shape, tensor.shapeSignature = [abs(size) for size in content[1]], list(content[1])
        graph.tensors.append(tensor)
    for name, sources, results, *options in operators:
        code, operator = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = getattr(_OP, name, _OP.CUSTOM)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        code.customCode = None if hasattr(_OP, name) else name
        operator.opcodeIndex = len(model.operatorCodes)
        operator.inputs, operator.outputs = list(map(index, sources)), list(map(index, results))
        for option in options:
            operator.builtinOptions = option
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, type(option).__name__[:-1])
        model.operatorCodes.append(code)
        graph.operators.append(operator)
    if signature:
        model.signatureDefs = [_signature(signature, graph.inputs, graph.outputs)]
    _save(path, model)
    return as_model(path, inputs, [f"out{n}" for n in range(len(outputs))], signature, stateful=bool(variables))


def _save(path, model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    path.write_bytes(builder.Output())


def rewrite(path: Path, change) -> None:
    model = schema.ModelT.InitFromPackedBuf(path.read_bytes())
    change(model)
    _save(path, model)


def move_weights_behind(path: Path) -> None:
    """As ai-edge-quantizer stores them: after the FlatBuffer, which holds only their offsets."""
    model = schema.ModelT.InitFromPackedBuf(path.read_bytes())
    start, behind = 4096, b""
    for buffer in (each for each in model.buffers if each.data is not None):
        buffer.offset, buffer.size = start + len(behind), len(buffer.data)
        behind += bytes(buffer.data) + bytes(-len(buffer.data) % 16)
        buffer.data = None
    _save(path, model)
    assert path.stat().st_size < start
    path.write_bytes(path.read_bytes().ljust(start, b"\0") + behind)


def scaler(path: Path, behind: bool = False, offset: float = 3) -> Model:
    """y = tanh(x * (1, 2, 3, 4) + offset)."""
    constants = {"w": np.float32([1, 2, 3, 4]), "b": np.full(4, offset, np.float32)}
    operators = [("MUL", "xw", "m"), ("ADD", "mb", "a"), ("TANH", "a", "y")]
    tflite_model(path, dict.fromkeys("xmay", ("float32", (1, 4))) | constants, operators, "x", "y")
    if behind:
        move_weights_behind(path)
    return as_model(path, "x", ["out0"])


def _signature(key, inputs, outputs):
    def entries(indices):
        for number, tensor_index in enumerate(reversed(indices)):
            entry = schema.TensorMapT()
            entry.name, entry.tensorIndex = f"alias{number}", tensor_index
            yield entry

    definition = schema.SignatureDefT()
    definition.signatureKey, definition.inputs, definition.outputs = key, list(entries(inputs)), list(entries(outputs))
    return definition


def subtractor(path: Path, signature: str = "") -> Model:
    """(a - b, a + b), with a dynamic batch."""
    tensors = dict.fromkeys(("a", "b", "difference", "sum"), ("float32", (-1, 3)))
    operators = [("SUB", ["a", "b"], ["difference"]), ("ADD", ["a", "b"], ["sum"])]
    return tflite_model(path, tensors, operators, ["a", "b"], ["difference", "sum"], signature)


def two_signatures(path: Path) -> Model:
    """The first casts x to integers, which XNNPACK cannot. The second is the subtractor."""
    second = subtractor(path, "second")
    other = schema.ModelT.InitFromPackedBuf(path.read_bytes())
    tensors = {"x": ("float32", (-1, 3)), "y": ("int32", (-1, 3))}
    first = tflite_model(path, tensors, [("CAST", "x", "y")], "x", "y", "first")

    def append(model):
        for operator in other.subgraphs[0].operators:
            operator.opcodeIndex += 1
        other.signatureDefs[0].subgraphIndex = 1
        for name in ("subgraphs", "operatorCodes", "signatureDefs"):
            getattr(model, name).extend(getattr(other, name))

    rewrite(path, append)
    signatures = first.info.signatures + second.info.signatures
    return replace(as_model(path, (), ()), info=ModelInfo(signatures=signatures))
