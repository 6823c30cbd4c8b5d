"""The operators of a subgraph that is being written, with conversions wherever a reader needs another type."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from paritop.backends.litert.coding import same_coding
from paritop.backends.litert.ranges import span_of
from paritop.backends.litert.rewriting import Limits, blank, builtin, clipping, conversion, stored_again, with_options
from paritop.backends.litert.schema import schema
from paritop.backends.litert.subgraph import TfliteOperator, TfliteTensor

_ACTIVATIONS: dict[Limits, str] = {(0, np.inf): "RELU", (0, 6): "RELU6", (-1, 1): "RELU_N1_TO_1"}
_LIMITS = {getattr(schema.ActivationFunctionType, name): limits for limits, name in _ACTIVATIONS.items()}
_FUSING = ("ADD", "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "MUL", "SUB")
_REQUANTIZED = {"int8": ("int8", "uint8"), "uint8": ("int8", "uint8"), "int16": ("int8", "int16")}
"""What QUANTIZE makes of each type on every runtime. That of TFLite 2.16 does not widen."""


def same_form(one: TfliteTensor, other: TfliteTensor) -> bool:
    return one.dtype == other.dtype and same_coding(one.coding, other.coding)


class TfliteForms:
    """Collects operators and converts tensors.

    A value's forms are its copies in other types and ranges, each made once.
    """

    def __init__(self) -> None:
        self.operators: list[TfliteOperator] = []
        self._converted: dict[TfliteTensor, list[TfliteTensor]] = defaultdict(list)
        self._limits: dict[TfliteTensor, Limits] = {}
        """What its writer clips a tensor to."""

    def converted(self, source: TfliteTensor, like: TfliteTensor, name: str = "") -> TfliteTensor:
        if found := next((each for each in (source, *self._converted[source]) if same_form(each, like)), None):
            return found
        start, result = source, blank(like, like.dtype, like.coding)
        result.name = name or f"{source.name}_{like.dtype}"
        if "float32" not in (source.dtype, like.dtype) and like.dtype not in _REQUANTIZED.get(source.dtype, ()):
            start = self.in_float(source)
        self.operators.append(conversion(start, result))
        self._converted[source].append(result)
        return result

    def in_float(self, source: TfliteTensor) -> TfliteTensor:
        """A tensor's float form. A constant stays stored as it is, unless it is a bias, which is no larger in float."""
        if source.is_constant and source.dtype in ("int32", "int64"):
            return stored_again(source)
        if source.stored is not None and source.coding and not self._converted[source]:
            self._converted[source].append(self._dequantized(source))
        return self.converted(source, blank(source))

    def _dequantized(self, constant: TfliteTensor) -> TfliteTensor:
        """Dequantize a constant with the coding that its kernel used, which need not be the declared one."""
        codes = constant if constant.block_tables else blank(constant, constant.dtype, constant.coding)
        codes = replace(codes, name=f"{constant.name}_{constant.dtype}", stored=constant.stored)
        if sparsity := constant.table.sparsity:
            codes.table.sparsity, dense = sparsity, blank(codes, codes.dtype, codes.coding)
            self.operators.append(builtin("DENSIFY", [codes], codes := dense))
        self.operators.append(conversion(codes, result := blank(constant)))
        return result

    def add(self, operator: TfliteOperator, limits: Limits | None = None) -> None:
        """Add an operator. It also clips its first result to `limits`, if it can fuse that activation."""
        fused = operator.options.get("fusedActivationFunction") if operator.type in _FUSING else None
        if limits in _ACTIVATIONS and fused == 0 and not self._is_within(operator.outputs[0], limits):
            fused = getattr(schema.ActivationFunctionType, _ACTIVATIONS[limits])
            operator = with_options(operator, fusedActivationFunction=fused)
        if own := _LIMITS.get(getattr(schema.ActivationFunctionType, operator.type, fused)):
            self._limits[operator.outputs[0]] = own
        self.operators.append(operator)

    def clipped(self, source: TfliteTensor, limits: Limits | None) -> TfliteTensor:
        if not limits or self._is_within(source, limits):
            return source
        result = blank(source, source.dtype, source.coding)
        result.name, self._limits[result] = f"{source.name}_clipped", limits
        if (kind := _ACTIVATIONS.get(limits)) in ("RELU", "RELU6"):
            self.operators.append(builtin(kind, [source], result))
        else:
            self.operators += clipping(source, limits, result)
        return result

    def _is_within(self, tensor: TfliteTensor, limits: Limits) -> bool:
        slack = float(tensor.coding.scale.max()) / 2 if tensor.coding else 0
        lows, highs = zip(span_of(tensor), self._limits.get(tensor, (-np.inf, np.inf)), strict=True)
        return bool(max(lows) >= limits[0] - slack and min(highs) <= limits[1] + slack)
