"""Which tensors of an ONNX model are quantized, and how."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from paritop.backends.onnxruntime.model_file import OnnxFile, operand, settings
from paritop.backends.shared.operator_families import family_of
from paritop.core.graph import OpFamily
from paritop.core.onnx_schema import schema
from paritop.core.tensors import QuantizationGrid

_BINARY = ("QLinearAdd", "QLinearMul", "QLinearMatMul", "QLinearConv")
_KEEP_CODING = ("Identity", "MaxPool", "NhwcMaxPool", "Pad", "Resize", "Relu", "Clip")


@dataclass(frozen=True)
class TensorQuantization:
    """The names of a tensor's scale and zero point."""

    scale: str
    zero: str = ""
    axis: int | None = None
    domain: str = ""
    accumulator: bool = False
    """The result of an integer product, which the model itself multiplies by the scale."""


def codings(file: OnnxFile) -> dict[str, TensorQuantization]:
    found: dict[str, TensorQuantization] = {}
    for node in file.nodes:
        for name, coding in _declared(node, file):
            if name and coding.scale and not file.is_constant(name):
                found.setdefault(name, coding)
    movers = [node for node in file.nodes if node.op_type in _KEEP_CODING or family_of(node.op_type) is OpFamily.MOVE]
    for node in (*movers, *reversed(movers)):
        names = [node.input[0], *(node.output if node.op_type == "Split" else node.output[:1])]
        shared = next((found[name] for name in names if name in found), None)
        if shared and not shared.accumulator and not file.is_constant(names[-1]):
            found |= {name: found.get(name, shared) for name in names if not file.is_constant(name)}
    return found


def _declared(node: schema.NodeProto, file: OnnxFile) -> Iterator[tuple[str, TensorQuantization]]:
    kind, inputs, result = node.op_type, node.input, node.output[0]

    def at(index: int) -> TensorQuantization:
        return TensorQuantization(operand(node, index), operand(node, index + 1))

    if kind in ("QuantizeLinear", "DequantizeLinear"):
        coding = TensorQuantization(inputs[1], operand(node, 2), settings(node).get("axis"), node.domain)
        yield result if kind == "QuantizeLinear" else inputs[0], coding
    elif kind == "DynamicQuantizeLinear":
        yield result, TensorQuantization(node.output[1], node.output[2])
    elif kind in ("QLinearConcat", "QLinearWhere"):
        joins = kind == "QLinearConcat"
        yield result, at(0 if joins else 7)
        yield from ((inputs[index], at(index + 1)) for index in (range(2, len(inputs), 3) if joins else (1, 4)))
    elif kind in (*_BINARY, "QGemm"):
        yield from ((inputs[0], at(1)), (inputs[3], at(4)), (result, at(7 if kind == "QGemm" else 6)))
    elif kind.startswith("QLinear"):
        yield from ((inputs[0], at(1)), (result, at(3)))
    elif kind == "Mul" and (cast := file.writers.get(inputs[0])) and cast.op_type == "Cast":
        product = file.writers.get(cast.input[0])
        if product and product.op_type in ("MatMulInteger", "ConvInteger"):
            yield from ((name, TensorQuantization(inputs[1], accumulator=True)) for name in (inputs[0], cast.input[0]))


def grids(file: OnnxFile, coded: dict[str, TensorQuantization]) -> dict[str, QuantizationGrid]:
    found = {}
    for name, coding in coded.items():
        scale = None if coding.accumulator else file.constant(coding.scale)
        zero = file.constant(coding.zero) if coding.zero else np.zeros(1, np.uint8)
        if scale is not None and zero is not None and scale.size == 1 and zero.dtype.kind in "iu" and scale.item() > 0:
            limits = np.iinfo(zero.dtype)
            found[name] = QuantizationGrid(scale.item(), zero.item(), limits.min, limits.max)
    decoders = (node for node in file.nodes if node.op_type == "DequantizeLinear" and node.input[0] in found)
    return found | {node.output[0]: found[node.input[0]] for node in decoders}
