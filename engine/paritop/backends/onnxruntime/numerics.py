"""The number types that each node of an ONNX model computes in and stores its constants in."""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from paritop.backends.onnxruntime.model_file import OnnxFile, operand, reads, settings
from paritop.backends.onnxruntime.model_info import inner_graphs
from paritop.backends.onnxruntime.quantization import TensorQuantization
from paritop.backends.onnxruntime.weights import kernel_name, kernel_scale
from paritop.backends.shared.operator_families import family_of
from paritop.core.graph import FloatType, Op, OpFamily, OpNumerics, coarsest
from paritop.core.onnx_schema import schema
from paritop.core.tensors import Array, QuantizationGrid

_HALVES: dict[int, FloatType] = {
    schema.TensorProto.FLOAT16: FloatType.FP16,
    schema.TensorProto.BFLOAT16: FloatType.BF16,
}
_SHAPES = ("Shape", "Size")
_NO_FLOAT_RESULT = (*_SHAPES, "ArgMax", "ArgMin", "NonZero", "Equal", "Greater", "Less", "QuantizeLinear")
_OPERAND_SCALES = {"QLinearAdd": (0, 3), "QLinearMul": (0, 3)}
_INT8_ACCURACY_LEVEL = 4
_BIAS_TYPE = schema.TensorProto.INT32
_NARROW = (schema.TensorProto.INT8, schema.TensorProto.UINT8)


class OnnxNumerics:
    def __init__(
        self,
        file: OnnxFile,
        ops: Iterable[Op],
        coded: dict[str, TensorQuantization],
        grids: dict[str, QuantizationGrid],
    ) -> None:
        self._file, self._coded, self._grids = file, coded, grids
        graph = file.model.graph
        tested = {name for op in ops for name in file.writers[op.outputs[0]].output}
        self._value_writers = {
            name: node for name, node in file.writers.items() if node.op_type not in _SHAPES and name not in tested
        }
        """A shape, or a range that is taken at run time, does not make the layers before it part of a constant."""
        self._makers = lru_cache(8)(lambda constant: file.upstream([constant], self._value_writers))
        declared = {value.name: value.type.tensor_type.elem_type for value in graph.input}
        self._stored = {tensor.name: tensor.data_type for tensor in graph.initializer}
        self._stored |= {
            node.output[0]: node.attribute[0].t.data_type for node in file.nodes if node.op_type == "Constant"
        }
        self._types = {name: _HALVES[code] for name, code in (declared | self._stored).items() if code in _HALVES}
        for node in file.upstream(file.writers, file.writers):
            if node.op_type == "Cast":
                found = _HALVES.get(settings(node).get("to", 0), FloatType.FP32)
            else:
                operands = node.input[1:] if node.op_type == "CastLike" else node.input
                found = coarsest(map(self._type, () if node.op_type in _NO_FLOAT_RESULT else operands))
            if found is not FloatType.FP32:
                self._types.update(dict.fromkeys(node.output, found))

    def of(self, op: Op) -> OpNumerics:
        file, node = self._file, self._file.writers[op.outputs[0]]
        operands = reads(node)[: 1 if node.op_type == "CastLike" else None]
        constants = [name for name in operands if name not in op.inputs]
        parts = {part for name in constants for part in self._parts(name)}
        kernel = kernel_name(node, file)
        scale = kernel_scale(node, file, self._coded) if kernel else None
        scale = self._decoding_scale(kernel) if kernel and scale is None else scale
        others = [self._decoding_scale(name) for name in constants if name != kernel]
        others += [
            file.constant(operand(node, at + 1))
            for at in _OPERAND_SCALES.get(node.op_type, ())
            if file.is_constant(node.input[at])
        ]
        steps = [float(np.abs(each).max()) for each in others if each is not None]
        has_integers = scale is not None or bool(steps) or any(self._stored.get(name) in _NARROW for name in parts)
        unknown = (
            any(inner_graphs(node))
            or (op.family in (OpFamily.RECURRENT, OpFamily.OTHER) and has_integers)
            or (node.op_type == "QuantizeLinear" and node.output[0] not in self._grids)
            or ((has_integers or self._any_half(parts)) and any(map(self._is_product, constants)))
            or any(function.name == node.op_type for function in file.model.functions)
        )
        # Widening a half to a float rounds nothing.
        tensors = node.output if op.family is OpFamily.CAST else (*node.input, *node.output)
        return OpNumerics(
            arithmetic=None if unknown else coarsest(map(self._type, tensors)),
            constants=coarsest(map(self._type, parts)),
            kernel_step=0.0 if scale is None else float(np.abs(scale).max()),
            per_channel=scale is not None and scale.size > 1,
            constant_step=max(steps, default=0.0),
            quantizes_input=node.op_type.startswith("DynamicQuantize")
            or settings(node).get("accuracy_level") == _INT8_ACCURACY_LEVEL,
        )

    def _type(self, name: str) -> FloatType:
        return self._types.get(name, FloatType.FP32)

    def _any_half(self, names: Iterable[str]) -> bool:
        return coarsest(map(self._type, names)) is not FloatType.FP32

    def _is_product(self, constant: str) -> bool:
        """Whether whole layers compute it, as they do a decoder's learned queries. Those are never tested."""
        nodes = self._makers(constant)
        return any(family_of(node.op_type) in (OpFamily.CONV, OpFamily.DENSE) for node in nodes)

    def _parts(self, constant: str) -> list[str]:
        """A constant, and all that it is computed from."""
        nodes = self._makers(constant)
        return [constant, *(name for node in nodes for name in node.input)]

    def _decoding_scale(self, constant: str) -> Array | None:
        """The scale of the integers that it is dequantized from. Those of a bias are too fine to matter."""
        for node in self._makers(constant):
            if node.op_type == "DequantizeLinear" and self._stored.get(node.input[0]) != _BIAS_TYPE:
                return self._file.constant(node.input[1])
        return None
