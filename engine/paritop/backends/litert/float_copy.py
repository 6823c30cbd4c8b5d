"""Rewriting a TFLite subgraph in float32."""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from paritop.backends.litert.constants import real_values
from paritop.backends.litert.kernels import is_rounded
from paritop.backends.litert.schema import schema
from paritop.backends.litert.subgraph import TfliteOperator, TfliteSubgraph, TfliteTensor
from paritop.core.tensors import Array, Tensors

_Step = tuple[str, Array]
"""A binary operator, and its second operand."""


class TfliteFloatCopier:
    """Each tensor has a twin in float32 of the same name. Constants are decoded only when a part is packed."""

    def __init__(self, constants: Tensors, clips: Mapping[str, tuple[float, float]]) -> None:
        self._constants, self._clips = constants, clips
        self._twins: dict[TfliteTensor, TfliteTensor] = {}
        self._copies: dict[TfliteSubgraph, TfliteSubgraph] = {}

    def twin(self, tensor: TfliteTensor) -> TfliteTensor:
        if tensor not in self._twins:
            twin = _blank(tensor, "float32" if is_rounded(tensor) else tensor.dtype)
            if tensor.name in self._constants:
                twin.load = partial(self._constants.__getitem__, tensor.name)
            elif tensor.is_constant and (is_rounded(tensor) or tensor.decoded_from or tensor.table.sparsity):
                twin.load = partial(real_values, tensor)
            elif not is_rounded(tensor):
                twin = tensor
            self._twins[tensor] = tensor if tensor.unreadable else twin
        return self._twins[tensor]

    def copied(self, subgraph: TfliteSubgraph) -> TfliteSubgraph:
        if subgraph not in self._copies:
            operators: list[TfliteOperator] = []
            inputs = [self._unclipped(each, operators) for each in subgraph.inputs]
            for operator in (each for each in subgraph.operators if not each.decodes):
                after: list[TfliteOperator] = []
                outputs = [self._unclipped(each, after) for each in operator.outputs]
                operators += [*(self._kept if operator.unknown else self._in_float)(operator, outputs), *after]
            outputs, tensors = (list(map(self.twin, each)) for each in (subgraph.outputs, subgraph.tensors))
            self._copies[subgraph] = TfliteSubgraph(
                inputs=inputs, outputs=outputs, operators=operators, tensors=tensors
            )
        return self._copies[subgraph]

    def _unclipped(self, tensor: TfliteTensor, operators: list[TfliteOperator]) -> TfliteTensor:
        """The tensor to write in place of this one's twin. What then clips it is added to `operators`."""
        limits = zip(("MAXIMUM", "MINIMUM"), self._clips.get(tensor.name, ()), strict=False)
        if not (steps := [(kind, np.asarray(limit)) for kind, limit in limits if np.isfinite(limit)]):
            return self.twin(tensor)
        operators += _chain(start := _blank(tensor), steps, self.twin(tensor))
        return start

    def _in_float(self, operator: TfliteOperator, outputs: list[TfliteTensor]) -> list[TfliteOperator]:
        inputs, before = [each and self.twin(each) for each in operator.inputs], []
        for at, read in operator.reads_as.items():
            if (tensor := operator.inputs[at]) and (written := tensor.coding):
                factor = read.scale.astype(np.float64) / np.where(written.scale, written.scale, np.inf)
                inputs[at] = misread = _blank(tensor)
                steps = [("MUL", factor), ("ADD", (written.zero - read.zero) * read.scale)]
                before += _chain(self.twin(tensor), steps, misread)
        if operator.type in ("QUANTIZE", "DEQUANTIZE"):
            return [replace(_builtin("CAST", inputs, outputs[0]), name=operator.name)]
        table = operator.table
        if operator.options.get("quantizedBiasType"):
            table = copy(table)
            table.builtinOptions = copy(table.builtinOptions)
            table.builtinOptions.quantizedBiasType = schema.TensorType.FLOAT32
        calls = {key: list(map(self.copied, bodies)) for key, bodies in operator.calls.items()}
        return [*before, replace(operator, table=table, inputs=inputs, outputs=outputs, intermediates=[], calls=calls)]

    def _kept(self, operator: TfliteOperator, outputs: list[TfliteTensor]) -> list[TfliteOperator]:
        """The operator as it is, between conversions to and from its own types."""
        inputs, results, before, after = list(operator.inputs), list(outputs), [], []
        for at, tensor in enumerate(operator.inputs):
            if tensor and not is_rounded(tensor):
                inputs[at] = self.twin(tensor)
            elif tensor and tensor.stored is None and not tensor.table.isVariable and not tensor.unreadable:
                inputs[at] = rounded = replace(tensor, decoded_from=None)
                before.append(_builtin("QUANTIZE" if tensor.coding else "CAST", [self.twin(tensor)], rounded))
        for at, tensor in enumerate(operator.outputs):
            if is_rounded(tensor) and not tensor.unreadable:
                results[at] = tensor
                after.append(_builtin("DEQUANTIZE" if tensor.coding else "CAST", [tensor], outputs[at]))
        return [*before, replace(operator, inputs=inputs, outputs=results), *after]


def _blank(like: TfliteTensor, dtype: str = "float32") -> TfliteTensor:
    """One of the same name and shape, with no data and no quantization."""
    table = copy(like.table)
    table.type, table.quantization, table.sparsity = getattr(schema.TensorType, dtype.upper()), None, None
    return TfliteTensor(name=like.name, dtype=dtype, shape=like.shape, table=table)


def _chain(start: TfliteTensor, steps: list[_Step], end: TfliteTensor) -> list[TfliteOperator]:
    operators = []
    for count, (kind, values) in enumerate(steps, 1):
        table = schema.TensorT()
        table.shape = list(shape := np.shape(values))
        number = TfliteTensor(dtype="float32", shape=shape, table=table, load=partial(np.asarray, values))
        operators.append(_builtin(kind, [start, number], start := end if count == len(steps) else _blank(end)))
    return operators


def _builtin(kind: str, inputs: list[TfliteTensor | None], output: TfliteTensor) -> TfliteOperator:
    return TfliteOperator(type=kind, code=_code(kind), table=schema.OperatorT(), inputs=inputs, outputs=[output])


@cache
def _code(kind: str) -> Any:
    code = schema.OperatorCodeT()
    code.builtinCode = code.deprecatedBuiltinCode = getattr(schema.BuiltinOperator, kind)
    return code
