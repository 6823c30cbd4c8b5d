"""Where a graph of ATen operators rounds: which tensors hold quantized integers, and what each call computes in."""

import re
from collections.abc import Callable
from dataclasses import replace

from paritop.backends.shared.aten import operators
from paritop.backends.shared.aten.constants import AtenConstants, number_type
from paritop.backends.shared.aten.program import AtenCall, AtenProgram
from paritop.backends.shared.aten.quantizers import AtenQuantizer, quantizer_of
from paritop.core.graph import NumberType, OpFamily, coarsest
from paritop.core.tensors import Array, QuantizationGrid

_QUANTIZED = re.compile(r"(?!.*choose_qparams).*(quant(?!ile)|int[48]pack|_int_mm|_scaled_mm)")
_REARRANGING = (OpFamily.MOVE, OpFamily.CONCAT, OpFamily.PAD, OpFamily.CAST)


class AtenRounding:
    def __init__(self, program: AtenProgram, read: Callable[[str], Array]) -> None:
        self.program, self.constants = program, AtenConstants(program, read)
        self.calls = [
            call
            for call in program.all_calls
            if call.outputs[0] not in self.constants.decoders and not call.operator.startswith("assert_")
        ]
        """The calls that neither decode a constant nor only assert something."""
        self.fixed = set(filter(self.constants.is_fixed, self.constants.types))
        """The tensors that are the same in every run."""
        for call in self.calls:
            if self.fixed.issuperset(call.inputs) and operators.family(call, program) is not OpFamily.RANDOM:
                self.fixed.update(call.outputs)
        self.quantizers = {call.name: found for call in self.calls if (found := self._quantizer(call))}
        self.integers: dict[str, AtenQuantizer] = {}
        """The tensors that hold quantized integers, each with its quantization parameters."""
        self._find_integers()

    def _quantizer(self, call: AtenCall) -> AtenQuantizer | None:
        """The quantization parameters of a call, or None if it does not quantize or dequantize.

        Also None for stored integers that are not read directly, and for computed scales that do not broadcast.
        """
        found = quantizer_of(call, self.program)
        if not found:
            return None
        writer = self.program.writers.get(call.inputs[0])
        if (
            found.kind == "dequantize"
            and call.inputs[0] in self.fixed
            and not (writer and writer.operator.startswith("quantize"))
        ):
            return None
        shape = self.program.shape(call.inputs[0])
        counts = found.block_counts(shape)
        fits = all(count in (1, size) for count, size in zip(counts, shape, strict=True))
        shapes = [self.program.shape(name) for name in found.tensors if not self.constants.is_fixed(name)]
        padded = ((*each, *[1] * (len(shape) - len(each))) for each in shapes)
        return found if all(set(each) <= {1} or (fits and each == counts) for each in padded) else None

    def _find_integers(self) -> None:
        """Fill `integers`.

        A tensor gets the parameters of the quantizer that writes it, or else of one that reads it.
        """
        for kind, calls in (("quantize", self.calls), ("dequantize", self.calls[::-1])):
            for call in calls if self.quantizers else ():
                found, moved = self.quantizers.get(call.name), self._moved(call)
                if found and found.kind == kind:
                    self.integers.setdefault(call.outputs[0] if kind == "quantize" else call.inputs[0], found)
                elif found := next((self.integers[name] for name in moved if name in self.integers), None):
                    if any(found.blocks):  # Its channels may be elsewhere now, so these integers stand for themselves.
                        found = replace(found, kind="", scale=1.0, zero=0.0, blocks=())
                    self.integers |= {name: found for name in moved if name not in self.integers}

    def _moved(self, call: AtenCall) -> list[str]:
        """The operands and results of a call that only selects or rearranges elements."""
        moves = operators.family(call, self.program) in _REARRANGING or "max_pool" in call.operator
        if not moves or not call.inputs or call.arguments.get("dtype") is not None or _QUANTIZED.match(call.target):
            return []
        dtype = self.program.dtype(call.outputs[0])
        ports = (*call.inputs, *call.outputs) if self.program.dtype(call.inputs[0]) == dtype else ()
        return [name for name in ports if self.program.dtype(name) == dtype]

    def is_dynamic(self, quantizer: AtenQuantizer) -> bool:
        return not all(map(self.constants.is_fixed, quantizer.tensors))

    def grid(self, quantizer: AtenQuantizer, tensor: str) -> QuantizationGrid | None:
        if self.is_dynamic(quantizer) or not quantizer.kind:
            return None
        return quantizer.grid(*quantizer.parameters(self.program.shape(tensor), self.constants.values))

    def arithmetic(self, call: AtenCall) -> NumberType:
        if call.delegate:
            if (inner := call.inner_types) is None:
                return NumberType.UNKNOWN
            return coarsest([inner.activations, inner.weights, *[NumberType.INT8] * inner.quantizes_input])
        if quantizer := self.quantizers.get(call.name):
            return quantizer.type
        read = operators.values_read(call)
        ports = [name for name in (*read, *call.outputs) if name in self.program.tensors]
        types = [number_type(self.program.dtype(name)) for name in ports if not self.constants.is_fixed(name)]
        integers = [self.integers[name].type for name in ports if name in self.integers]
        is_unknown = (
            _QUANTIZED.match(call.target)
            or any(self.program.tensors[name].is_opaque for name in ports)
            or (integers and not self._moved(call))
            or (call.target.endswith(".dtype") and call.operator == "view" and coarsest(types).rounds)
        )
        return NumberType.UNKNOWN if is_unknown else coarsest([*types, *integers])
