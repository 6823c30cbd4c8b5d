"""The real values of what an ONNX file stores. Nothing is read or decoded until it is asked for."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from paritop.backends.onnxruntime.ort_format import is_ort
from paritop.backends.onnxruntime.reading.model_file import OnnxFile
from paritop.backends.onnxruntime.reading.narrow_types import FLOATS, NARROW_FLOATS, NARROW_TYPES
from paritop.backends.onnxruntime.reading.nodes import Node, Tensor, operand, settings
from paritop.backends.onnxruntime.reading.scopes import StoredProto
from paritop.backends.onnxruntime.rounding.coding import Coding
from paritop.core.backend import DecodedConstant
from paritop.core.coded_array import CodedArray
from paritop.core.graph import SMALL_CONSTANT, NumberType, coarsest
from paritop.core.tensors import Array
from paritop.core.wire import ELEMENT_TYPES

BYTES = (Tensor.INT8, Tensor.UINT8)
_AFFINE: dict[str, Callable[[Array, Array], Array]] = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply}


@dataclass(frozen=True)
class Stored:
    shape: tuple[int, ...]
    code: int
    """Its element type."""
    stored_as: NumberType
    read: Callable[[], DecodedConstant]
    from_bytes: bool = False
    """It is 8-bit integers cast to floats, which plain arithmetic may go on to decode."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def values(self) -> Array:
        return self.read().values

    def coded(self) -> tuple[CodedArray, Array] | None:
        """See `CodedInspector.coded_constant`."""
        return self.read.coded() if isinstance(self.read, _Dequantizer) else None


@dataclass(frozen=True)
class _Dequantizer:
    """Reads the constant that stored codes stand for."""

    codes: Stored
    scale: Stored
    zero: Stored | None
    coding: Coding

    def __call__(self) -> DecodedConstant:
        return scaled(*self._parts(), self.scale.stored_as)

    def coded(self) -> tuple[CodedArray, Array] | None:
        if self.codes.code not in BYTES or self.coding.block or self.scale.stored_as is not NumberType.FP32:
            return None
        codes, zeros, steps, gaps = self._parts()
        return CodedArray(codes, zeros, steps), _half_steps(steps, gaps)

    def _parts(self) -> tuple[Array, Array, Array, Array]:
        narrow, codes = NARROW_TYPES[self.codes.code], self.codes.values()
        zeros = spread(self.zero.values(), self.coding, codes.shape) if self.zero else np.zeros((), np.float32)
        is_blocked = self.coding.block and narrow.mantissa is None
        gaps = gaps_in_blocks(codes, narrow.high) if is_blocked else narrow.step(codes)
        return codes, zeros, spread(self.scale.values(), self.coding, codes.shape), gaps


def stored_tensors(file: OnnxFile, types: Mapping[str, int]) -> dict[str, Stored]:
    """The file's stored tensors, and the result of each node that only decodes one."""
    found = {name: each for name, tensor in file.tensors.items() if (each := plain(file, tensor))}
    if is_ort(file.mapped.path):
        found |= _widened(found)
    for node in file.all_nodes:
        if (source := found.get(operand(node, 0))) and (each := _decoded(file, node, source, found, types)):
            found[node.output[0]] = each
    return found


def plain(file: OnnxFile, tensor: StoredProto) -> Stored | None:
    """A stored tensor as it is. None if it holds no numbers that can be read."""
    code = (tensor if isinstance(tensor, Tensor) else tensor.values).data_type
    if code not in ELEMENT_TYPES and code not in NARROW_TYPES:
        return None
    return Stored(tuple(tensor.dims), code, _number_type(code), lambda: DecodedConstant(file.array(tensor)))


def _widened(stored: Mapping[str, Stored]) -> dict[str, Stored]:
    """The tensors that were fp16 until ONNX Runtime's optimiser widened them for the CPU, judged by their values.

    Masks and round numbers fit fp16 too, so some weights must have fractions that use the last of its bits.
    """

    def narrowed(each: Stored) -> Stored:
        return replace(each, stored_as=NumberType.FP16, read=lambda: DecodedConstant(each.values().astype(np.float16)))

    def fits(values: Array) -> bool:
        with np.errstate(over="ignore"):
            return all((part.astype(np.float16) == part).all() for part in (values.flat[:SMALL_CONSTANT], values))

    def is_rounded(values: Array) -> bool:
        return values.size > SMALL_CONSTANT and bool(
            (values[values.astype(np.float16).view(np.uint16) % 2 == 1] % 1).any()
        )

    found = {name: each for name, each in stored.items() if each.code == Tensor.FLOAT and fits(each.values())}
    has_weights = any(is_rounded(each.values()) for each in found.values())
    return {name: narrowed(each) for name, each in found.items()} if has_weights else {}


def linear_coding(node: Node) -> Coding:
    """The quantization parameters of a QuantizeLinear or a DequantizeLinear."""
    given = settings(node)
    return Coding(operand(node, 1), operand(node, 2), given.get("axis", 1), given.get("block_size", 0), node.domain)


def dequantized(codes: Stored, coding: Coding, stored: Mapping[str, Stored]) -> Stored | None:
    """The constant that stored codes stand for. None unless the scale and the zero point are stored too."""
    narrow, scale, zero = NARROW_TYPES.get(codes.code), stored.get(coding.scale), stored.get(coding.zero)
    if not narrow or not scale or (coding.zero and not zero):
        return None
    return Stored(codes.shape, scale.code, narrow.number, _Dequantizer(codes, scale, zero, coding))


def gaps_in_blocks(codes: Array, highest: float) -> Array:
    """The gap to allow around each code of a block: 2 steps for the highest code, and 1 for the others.

    A symmetric block puts its peak on the lowest code, so the highest stands for up to a whole step more.
    """
    return np.where(codes == highest, np.float32(2), np.float32(1))


def scaled(codes: Array, zeros: Array | None, steps: Array, gaps: Array, scale_type: NumberType) -> DecodedConstant:
    """Dequantize codes, with the bound on their rounding error. `gaps` are those between neighbouring codes."""
    values = CodedArray(codes, np.zeros((), np.float32) if zeros is None else np.asarray(zeros), steps)[...]
    return _also_rounded(DecodedConstant(values, _half_steps(steps, gaps)), scale_type, times=2)


def _half_steps(steps: Array, gaps: Array) -> Array:
    return np.asarray(np.abs(steps, dtype=np.float32) / 2 * gaps)


def spread(parameter: Array, coding: Coding, shape: tuple[int, ...]) -> Array:
    """A scale or a zero point in float32, so that it broadcasts against a tensor of this shape."""
    parameter = parameter.astype(np.float32)
    if parameter.size == 1:
        return parameter.reshape(())
    axis = coding.axis % len(shape)
    if coding.block:
        return np.take(parameter, np.arange(shape[axis]) // coding.block, axis)
    if parameter.size == max(parameter.shape):
        return parameter.reshape([-1 if at == axis else 1 for at in range(len(shape))])
    return parameter if parameter.ndim == len(shape) else np.expand_dims(parameter, -2)


def _number_type(code: int) -> NumberType:
    is_float = code in FLOATS or code in (Tensor.COMPLEX64, Tensor.COMPLEX128)
    return NARROW_FLOATS.get(code, NumberType.FP32 if is_float else NumberType.WHOLE)


def _also_rounded(decoded: DecodedConstant, number: NumberType, times: int = 1) -> DecodedConstant:
    """Widen the error of a quantized constant by that of so many roundings to a narrow float."""
    share = {NumberType.FP16: 2.0**-11, NumberType.BF16: 2.0**-8}.get(number)
    if share is None or decoded.max_error is None:
        return decoded
    return DecodedConstant(decoded.values, decoded.max_error + np.abs(decoded.values, dtype=np.float32) * times * share)


def _decoded(
    file: OnnxFile, node: Node, source: Stored, found: Mapping[str, Stored], types: Mapping[str, int]
) -> Stored | None:
    kind, code, second = node.op_type, types.get(node.output[0], 0), found.get(operand(node, 1))
    if kind == "Identity" or (kind == "Sum" and len(node.input) == 1):
        return source
    if kind in ("Cast", "CastLike"):
        return _cast(source, code)
    if kind == "DequantizeLinear":
        real = dequantized(source, linear_coding(node), found)
        if real and code in NARROW_FLOATS:  # Its result is rounded, whatever type the next operator computes in.
            return _cast(replace(real, code=Tensor.FLOAT), code)
        return real and replace(real, code=code)
    if kind == "QuantizeLinear":
        return _quantized(source, linear_coding(node), code, found)
    if kind in _AFFINE and source.from_bytes and second and second.size < source.size:
        return _affine(kind, source, second) if len(second.shape) <= len(source.shape) else None
    if kind == "Transpose" and source.code in BYTES:
        order = settings(node).get("perm", range(len(source.shape))[::-1])
        shape = tuple(source.shape[axis] for axis in order)
        return replace(source, shape=shape, read=lambda: DecodedConstant(source.values().transpose(order)))
    if kind == "Reshape" and source.code in BYTES and (sizes := readable(second)) is not None and sizes.all():
        shape = np.broadcast_to(0, source.size).reshape(sizes).shape
        return replace(source, shape=shape, read=lambda: DecodedConstant(source.values().reshape(shape)))
    if kind == "ConstantOfShape" and code in (*BYTES, Tensor.INT32) and (sizes := readable(source)) is not None:
        value, shape = file.array(node.attribute[0].t).reshape(()), tuple(sizes.tolist())  # PyTorch's zero points.
        return Stored(shape, code, NumberType.WHOLE, lambda: DecodedConstant(np.broadcast_to(value, shape)))
    return None


def readable(stored: Stored | None) -> Array | None:
    """Its values, unless they are in a file that is not to be read."""
    try:
        return stored.values() if stored else None
    except FileNotFoundError:
        return None


def _cast(source: Stored, code: int) -> Stored | None:
    if code not in ELEMENT_TYPES and code not in FLOATS:
        return None
    is_float = source.code in FLOATS
    if code == source.code or (is_float and code in (Tensor.FLOAT, Tensor.DOUBLE) and source.code != Tensor.DOUBLE):
        return replace(source, code=code)

    def read() -> DecodedConstant:
        values, error = source.read()
        with np.errstate(all="ignore"):
            if code in ELEMENT_TYPES:
                values = values.astype(ELEMENT_TYPES[code])
            else:
                values = NARROW_TYPES[code].rounded(values.astype(np.float32))
        return _also_rounded(DecodedConstant(values, error if code in FLOATS else None), _number_type(code))

    number = coarsest([source.stored_as, _number_type(code)]) if code in FLOATS else NumberType.WHOLE
    from_bytes = code in FLOATS and (source.from_bytes or (source.code in BYTES and source.size > SMALL_CONSTANT))
    return Stored(source.shape, code, number, read, from_bytes)


def _quantized(source: Stored, coding: Coding, code: int, found: Mapping[str, Stored]) -> Stored | None:
    narrow, scale, zero = NARROW_TYPES.get(code), found.get(coding.scale), found.get(coding.zero)
    if not narrow or not scale or (coding.zero and not zero):
        return None

    def read() -> DecodedConstant:
        steps = source.values().astype(np.float32) / spread(scale.values(), coding, source.shape)
        if narrow.mantissa is None:
            steps = np.rint(steps) + (spread(zero.values(), coding, source.shape) if zero else 0)
        return DecodedConstant(narrow.rounded(steps).astype(ELEMENT_TYPES.get(code, "float32")))

    return Stored(source.shape, code, _number_type(code), read)


def _affine(kind: str, source: Stored, other: Stored) -> Stored:
    def read() -> DecodedConstant:
        (values, error), given = source.read(), other.values().astype(np.float32)
        if kind == "Mul":
            error = np.abs(given) * (np.float32(0.5) if error is None else error)
        result = DecodedConstant(_AFFINE[kind](values.astype(np.float32), given), error)
        return _also_rounded(result, other.stored_as, times=2)

    shape = np.broadcast_shapes(source.shape, other.shape)
    return replace(source, shape=shape, stored_as=NumberType.INT8 if kind == "Mul" else source.stored_as, read=read)
