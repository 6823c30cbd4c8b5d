"""Rewriting a TFLite subgraph in float32."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from paritop.backends.litert.constants import number_type, real_values
from paritop.backends.litert.kernels import is_rounded
from paritop.backends.litert.rewriting import blank, builtin, clipping, conversion, holding, in_float
from paritop.backends.litert.subgraph import TfliteOperator, TfliteSubgraph, TfliteTensor
from paritop.core.tensors import Tensors


class TfliteFloatCopier:
    """Makes a float copy, in which each tensor has a twin of the same name.

    Constants are decoded when a part is packed.
    """

    def __init__(self, constants: Tensors, clips: Mapping[str, tuple[float, float]]) -> None:
        self._constants, self._clips = constants, clips
        self._twins: dict[TfliteTensor, TfliteTensor] = {}
        self._copies: dict[TfliteSubgraph, TfliteSubgraph] = {}

    def twin(self, tensor: TfliteTensor) -> TfliteTensor:
        if tensor not in self._twins:
            if tensor.name in self._constants:
                twin = holding(tensor, partial(self._constants.__getitem__, tensor.name))
            elif tensor.is_constant and (number_type(tensor).rounds or tensor.decoded_from or tensor.table.sparsity):
                twin = holding(tensor, partial(real_values, tensor))
            else:
                twin = blank(tensor) if is_rounded(tensor) else tensor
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
        limits = self._clips.get(tensor.name)
        if not limits or not (steps := clipping(start := blank(tensor), limits, self.twin(tensor))):
            return self.twin(tensor)
        operators += steps
        return start

    def _in_float(self, operator: TfliteOperator, outputs: list[TfliteTensor]) -> list[TfliteOperator]:
        if operator.type in ("QUANTIZE", "DEQUANTIZE"):
            return [replace(builtin("CAST", [self.twin(operator.operands[0])], outputs[0]), name=operator.name)]
        return in_float(operator, [each and self.twin(each) for each in operator.inputs], outputs, self.copied)

    def _kept(self, operator: TfliteOperator, outputs: list[TfliteTensor]) -> list[TfliteOperator]:
        """The operator as it is, between conversions to and from its own types."""
        inputs, results, before, after = list(operator.inputs), list(outputs), [], []
        for at, tensor in enumerate(operator.inputs):
            if tensor and not is_rounded(tensor):
                inputs[at] = self.twin(tensor)
            elif tensor and tensor.stored is None and not tensor.table.isVariable and not tensor.unreadable:
                inputs[at] = rounded = replace(tensor, decoded_from=None)
                before.append(conversion(self.twin(tensor), rounded))
        for at, tensor in enumerate(operator.outputs):
            if is_rounded(tensor) and not tensor.unreadable:
                results[at] = tensor
                after.append(conversion(tensor, outputs[at]))
        return [*before, replace(operator, inputs=inputs, outputs=results), *after]
