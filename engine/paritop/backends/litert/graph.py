"""A TFLite model's operators and constants in the common vocabulary."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from paritop.backends.litert import constants, weights
from paritop.backends.litert.kernels import KERNELS, is_hybrid, is_rounded, variable_uses
from paritop.backends.litert.model_file import text
from paritop.backends.litert.schema import schema
from paritop.backends.litert.signature import TfliteSignature
from paritop.backends.litert.subgraph import TfliteOperator, TfliteSubgraph, TfliteTensor
from paritop.backends.shared.float_ops import without_rounding
from paritop.backends.shared.operator_families import activation, clipping, family_of, is_recurrence, kind_of, resizing
from paritop.core.graph import Constant, Graph, NumberType, Op, OpFamily, coarsest
from paritop.core.tensors import QuantizationGrid

_FUSED = {code: name for name, code in vars(schema.ActivationFunctionType).items() if name.isupper()}
_CLIPS = {"RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}
_READ_SHAPES = ("SHAPE", "RANK", "ZEROS_LIKE", "RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL")
_GRID_LIMITS = {name: (np.iinfo(name).min, np.iinfo(name).max) for name in ("int8", "uint8", "int16")}


def graph_of(signature: TfliteSignature) -> Graph:
    reader, top, aliases = _Reader(signature.top), signature.top, signature.names.aliases
    ops = (*reader.read(top), *signature.names.copies())
    uses = variable_uses(top).values()
    return Graph(
        ops=ops,
        bodies=tuple(op for body in top.family[1:] for op in reader.read(body)),
        constants=reader.constants,
        grids=reader.grids | {alias: reader.grids[name] for alias, name in aliases.items() if name in reader.grids},
        state=tuple(
            (stored.name, read.name)
            for each in uses
            for storing, stored in each
            for reading, read in each
            if not storing.outputs and reading.outputs and not stored.is_constant
        ),
        has_float_copy=True,
    )


def grid_of(tensor: TfliteTensor) -> QuantizationGrid | None:
    if not (coding := tensor.coding) or tensor.dtype not in _GRID_LIMITS or coding.scale.ndim or not coding.scale > 0:
        return None
    return QuantizationGrid(float(coding.scale), int(coding.zero.flat[0]), *_GRID_LIMITS[tensor.dtype])


class _Reader:
    def __init__(self, top: TfliteSubgraph) -> None:
        self.constants: dict[str, Constant] = {}
        self.grids = {tensor.name: grid for tensor in top.inputs if (grid := grid_of(tensor))}
        self._top, self._ops = top, dict[TfliteSubgraph, list[Op]]()
        self._given: dict[TfliteTensor, str] = {}
        """The inputs of a body go by the names of what its first caller gives it."""
        self._varying = set(top.inputs)
        self._tables: set[TfliteTensor] = set()
        """Computed tensors that only hold elements of a rounded constant, so that nothing more is rounded."""
        self._assigned: dict[TfliteOperator, TfliteTensor] = {}
        """What each READ_VARIABLE finds that the same run has stored."""
        for uses in variable_uses(top).values():
            last = None
            for operator, value in (use for use in uses if use[0] in top.operators):
                if not operator.outputs:
                    last = value
                elif last:
                    self._assigned[operator] = last

    def read(self, subgraph: TfliteSubgraph) -> list[Op]:
        if subgraph not in self._ops:
            self._ops[subgraph] = [self._op(each, subgraph) for each in subgraph.operators if not each.decodes]
        return self._ops[subgraph]

    def _name(self, tensor: TfliteTensor | None) -> str:
        return self._given.get(tensor, tensor.name) if tensor else ""

    def _op(self, operator: TfliteOperator, subgraph: TfliteSubgraph) -> Op:
        operands = [*operator.inputs, *filter(None, [self._assigned.get(operator)])]
        inputs = [] if operator.type in _READ_SHAPES else [each for each in operands if each]
        if not self._varying.isdisjoint(inputs):
            self._varying.update(operator.outputs)
        self._note_tensors(operator)
        custom, inside = text(operator.code.customCode), self._inside(operator)
        family = self._family(operator, custom, inside)
        arithmetic, quantizes_input = self._arithmetic(operator, inside)
        is_branch = operator.type == "IF" and subgraph is self._top
        return Op(
            name=operator.name,
            type=custom or operator.type,
            kind="nonzero" if operator.type == "WHERE" else kind_of(custom.removeprefix("Flex") or operator.type),
            family=family,
            operands=tuple(map(self._name, operands)),
            inputs=tuple(map(self._name, inputs)),
            outputs=tuple(each.name for each in operator.outputs),
            attributes=_attributes(operator, family, subgraph),
            weights=sum(math.prod(part.shape) for part in weights.kernel_parts(operator, subgraph)),
            ids=self._ids(operator),
            condition=text(operator.operands[0].table.name) if is_branch else "",
            arithmetic=arithmetic,
            quantizes_input=quantizes_input,
        )

    def _note_tensors(self, operator: TfliteOperator) -> None:
        for tensor in operator.operands:
            if tensor.is_constant and tensor.name not in self.constants and constants.is_numeric(tensor):
                self.constants[tensor.name] = constants.outline(tensor)
                if operator.unknown and tensor.coding:
                    self.constants[tensor.name] = Constant(tensor.shape, NumberType.UNKNOWN)
        for tensor in operator.outputs:
            if grid := grid_of(operator.operands[0] if operator.type == "DEQUANTIZE" else tensor):
                self.grids[tensor.name] = grid

    def _inside(self, operator: TfliteOperator) -> list[Op]:
        for body in (each for each in operator.bodies if each not in self._ops):
            for inner, outer in zip(body.inputs, operator.operands[operator.type == "IF" :], strict=False):
                self._varying.add(inner)
                if outer.is_constant or outer in self._tables:
                    self._tables.add(inner)
                else:
                    self._given[inner] = self._name(outer)
        return [op for body in operator.bodies for op in self.read(body)]

    def _family(self, operator: TfliteOperator, custom: str, inside: list[Op]) -> OpFamily:
        if operator.type == "GATHER" and operator.inputs[0] not in self._varying:
            return OpFamily.LOOKUP
        if operator.type == "WHILE" and is_recurrence([op.type for op in inside]):
            return OpFamily.RECURRENT
        if custom and family_of(custom.removeprefix("Flex")) is OpFamily.RANDOM:
            return OpFamily.RANDOM
        return OpFamily.OTHER if operator.type == "WHERE" else family_of(operator.type)

    def _ids(self, operator: TfliteOperator) -> tuple[str, int] | None:
        if operator.type not in ("GATHER", "EMBEDDING_LOOKUP"):
            return None
        table, ids = operator.operands[:: 1 if operator.type == "GATHER" else -1]
        return self._name(ids), table.shape[operator.options.get("axis", 0)] if table.shape else 1

    def _arithmetic(self, operator: TfliteOperator, inside: list[Op]) -> tuple[NumberType, bool]:
        """An operator's `Op.arithmetic`, and whether it quantizes its input."""
        if operator.unknown:
            return NumberType.UNKNOWN, False
        if inside:
            found = coarsest(op.arithmetic for op in inside)
            return found, found.rounds and all(op.quantizes_input for op in inside if op.arithmetic is found)
        if is_hybrid(operator):
            return NumberType.INT8, True
        rounded = [each for each in operator.operands if is_rounded(each) and operator.type not in _READ_SHAPES]
        computed = [each for each in rounded if not each.is_constant and each not in self._tables]
        if rounded and not computed and operator.type in KERNELS and KERNELS[operator.type].copies:
            self._tables.update(operator.outputs)
            return NumberType.FP32, False
        return coarsest(map(constants.number_type, (*computed, *operator.outputs))), False


def _attributes(operator: TfliteOperator, family: OpFamily, subgraph: TfliteSubgraph) -> dict[str, Any]:
    options, operands, kind = operator.options, operator.operands, operator.type
    function = kind if family is OpFamily.ACTIVATION else _FUSED[options.get("fusedActivationFunction", 0)]
    found = clipping(*_CLIPS[function]) if function in _CLIPS else activation(function)
    found |= {key: options[key] for key in ("axis", "alpha", "beta", "approximate") if key in options}
    if family in (OpFamily.CONV, OpFamily.POOL) and options:
        axes = "DHW" if "strideD" in options else "HW"
        found |= {
            "strides": [options[f"stride{axis}"] for axis in axes],
            "dilations": [options.get(f"dilation{axis}Factor", 1) for axis in axes],
            "padding": "same" if options["padding"] == schema.Padding.SAME else "valid",
        }
        if family is OpFamily.POOL:
            found["kernel"] = [options["filterHeight"], options["filterWidth"]]
            found |= {"count_include_pad": False} if kind == "AVERAGE_POOL_2D" else {}
        elif len(operands[1].shape) == len(axes) + 2:
            kernel = weights.LAYOUTS[kind](np.broadcast_to(0, operands[1].shape)).shape
            shape = operands[2 if "TRANSPOSE" in kind else 0].shape
            found |= {"kernel": list(kernel[2:]), "groups": max(shape[-1] // max(kernel[1], 1), 1) if shape else 1}
    elif family is OpFamily.RESIZE:
        mode = "linear" if kind == "RESIZE_BILINEAR" else "nearest"
        found |= resizing(mode, options.get("alignCorners", False), options.get("halfPixelCenters", False))
    elif family is OpFamily.SOFTMAX or kind in ("TOPK_V2", "L2_NORMALIZATION"):
        found["axis"] = -1
    elif (family in (OpFamily.PAD, OpFamily.REDUCE, OpFamily.RANK) and kind != "REDUCE_WINDOW") or kind == "TRANSPOSE":
        if weights.is_fixed(operands[1], subgraph):
            value = weights.fixed_values(operands[1], subgraph)
            key = {OpFamily.PAD: "padding", OpFamily.MOVE: "perm"}.get(family, "axis")
            found[key] = value.item() if family is OpFamily.RANK else value.T.ravel().tolist()
        if family is OpFamily.PAD:
            found["fill"] = ("reflect", "symmetric")[options["mode"]] if "mode" in options else "constant"
    return found


def in_float(graph: Graph, tensors: dict[str, TfliteTensor]) -> Graph:
    """The graph of a float copy that has these tensors."""
    outlines = {
        name: old if old.stored_as is NumberType.UNKNOWN else constants.outline(tensors[name])
        for name, old in graph.constants.items()
    }
    return replace(
        graph, ops=without_rounding(graph.ops), bodies=without_rounding(graph.bodies), constants=outlines, grids={}
    )
