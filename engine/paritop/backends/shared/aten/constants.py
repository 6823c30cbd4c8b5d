"""The constants of a graph of ATen operators, with the casts and quantizers that decode them applied."""

import math
from collections.abc import Callable

import numpy as np

from paritop.backends.shared.aten import operators
from paritop.backends.shared.aten.program import AtenCall, AtenProgram
from paritop.backends.shared.aten.quantizers import dequantized, quantizer_of
from paritop.core.backend import DecodedConstant
from paritop.core.dtypes import dtype_named
from paritop.core.graph import SMALL_CONSTANT, Constant, NumberType, OpFamily, coarsest
from paritop.core.tensors import Array


def number_type(dtype: str) -> NumberType:
    if dtype.startswith("float8"):
        return NumberType.FP8
    plain = NumberType.FP32 if dtype.startswith(("float", "complex")) else NumberType.WHOLE
    return {"float16": NumberType.FP16, "bfloat16": NumberType.BF16}.get(dtype, plain)


class AtenConstants:
    """Decodes the constants of an ATen program.

    `read` returns a tensor that the file stores. A buffer that changes counts as one, with its first value.
    """

    def __init__(self, program: AtenProgram, read: Callable[[str], Array]) -> None:
        self._program, self._read = program, read
        stored = {name: each for name, each in program.tensors.items() if each.is_constant or each.is_state}
        self.types = {name: number_type(each.dtype) for name, each in stored.items()}
        """What each constant was rounded to, decoded ones included."""
        self.decoders: dict[str, AtenCall] = {}
        """The call that decodes each constant, by the constant's name."""
        for call in program.all_calls:
            if found := self._decoded_type(call):
                self.types[call.outputs[0]], self.decoders[call.outputs[0]] = found, call

    def is_fixed(self, tensor: str) -> bool:
        return tensor in self.types and not self._program.tensors[tensor].is_state

    def _decoded_type(self, call: AtenCall) -> NumberType | None:
        read = operators.values_read(call)
        if not read or len(call.outputs) > 1 or not all(map(self.is_fixed, read)):
            return None
        before, after = self.types[read[0]], number_type(self._program.dtype(call.outputs[0]))
        if quantizer := quantizer_of(call, self._program):
            return after if quantizer.kind == "quantize" else coarsest([after, quantizer.type])
        if operators.family(call, self._program) is not OpFamily.CAST or "quantize" in call.operator:
            return None
        if call.operator == "copy" or call.outputs[0] not in self._program.tensors:
            return None
        if after is NumberType.WHOLE:
            return after if self._program.dtype(read[0]) == self._program.dtype(call.outputs[0]) else None
        is_float = before is not NumberType.WHOLE or math.prod(self.shape(read[0])) <= SMALL_CONSTANT
        return coarsest([before, after]) if is_float else None

    def shape(self, tensor: str) -> tuple[int, ...]:
        return tuple(map(int, np.asarray(self._program.shape(tensor))))

    def described(self, name: str) -> Constant:
        stored = name
        while stored in self.decoders:
            stored = self.decoders[stored].inputs[0]
        values = self.values(name).ravel().tolist() if self._program.tensors[stored].values else []
        is_whole = self.types[name] is NumberType.WHOLE
        return Constant(self.shape(name), self.types[name], tuple(map(int if is_whole else float, values)))

    def values(self, name: str) -> Array:
        return self.decoded(name).values

    def decoded(self, name: str) -> DecodedConstant:
        tensor, call = self._program.tensors[name], self.decoders.get(name)
        if call is None:
            stored = np.reshape(tensor.values, self.shape(name)) if tensor.values else self._read(name)
            return _in_type(stored, None, tensor.dtype)
        values, error = self.decoded(call.inputs[0])
        if quantizer := quantizer_of(call, self._program):
            scale, zero = quantizer.parameters(values.shape, self.values)
            if quantizer.kind != "dequantize":
                values = quantizer.rounded(values, scale, zero)
            if quantizer.kind != "quantize":
                values, error = dequantized(values, scale, zero), np.asarray(np.abs(scale) / 2, np.float32)
        return _in_type(values, error, tensor.dtype)


def _in_type(values: Array, error: Array | None, dtype: str) -> DecodedConstant:
    """Round to one of torch's types. Those that NumPy lacks come back as float32."""
    kind = number_type(dtype)
    with np.errstate(over="ignore"):
        values = values.astype(dtype_named(dtype), copy=False)
    limits = None
    if kind.rounds:
        import ml_dtypes  # It is slow to import, and a float32 model does not need it.

        limits = ml_dtypes.finfo(values.dtype)  # type: ignore[no-untyped-call, unused-ignore]
    if kind in (NumberType.BF16, NumberType.FP8):
        values = values.astype(np.float32)
    if limits and (error is not None or kind is NumberType.FP8):
        exponent = np.frexp(np.maximum(np.abs(values), float(limits.tiny), dtype=np.float32))[1]
        error = np.asarray(np.ldexp(np.float32(limits.eps) / 4, exponent) + (0 if error is None else error))
    return DecodedConstant(values, error)
