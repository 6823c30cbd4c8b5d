"""The chains of layers that decode a stored tensor, such as Constant, Convert, Subtract, Multiply and Reshape."""

import math
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from paritop.backends.openvino.folding import CONVERTS, fold, half_gaps, values_of
from paritop.backends.openvino.layers import FLOATS, NARROW_FLOATS, IrLayer, IrPort
from paritop.backends.openvino.quantizers import quantizer_of
from paritop.backends.shared.operator_families import family_of
from paritop.core.backend import DecodedConstant
from paritop.core.graph import SMALL_CONSTANT, Constant, NumberType, OpFamily, coarsest
from paritop.core.tensors import Array

_CODES = {
    **dict.fromkeys(("i4", "u4", "u1", "u2", "u3", "u6", "nf4", "f4e2m1"), NumberType.INT4),
    **dict.fromkeys(("f8e4m3", "f8e5m2"), NumberType.FP8),
    **dict.fromkeys(("i8", "u8"), NumberType.INT8),
    **dict.fromkeys(("i16", "u16"), NumberType.INT16),
    "i32": NumberType.INT32,
}
_TOP_CODES = {"i4": 7, "i8": 127}
_EPSILONS = {NumberType.FP16: 2.0**-10, NumberType.BF16: 2.0**-7}
_SMALLEST_HALF = 2.0**-24


class _Link(NamedTuple):
    """What is known of a tensor on its way from a Constant."""

    stored_as: NumberType
    before: IrPort | None = None
    """The tensor that it is decoded from."""
    needs_scale: bool = False
    """It holds codes, unless no scale follows."""
    is_scaled: bool = False


class IrConstants:
    def __init__(self, layers: Iterable[IrLayer]) -> None:
        """Each layer must come after those that it reads."""
        self._links: dict[IrPort, _Link] = {}
        for layer in layers:
            if layer.is_stored and (link := self._link(layer)):
                self._links[IrPort(layer)] = link

    def __contains__(self, port: IrPort) -> bool:
        return port in self._links

    def _link(self, layer: IrLayer) -> _Link | None:
        port = IrPort(layer)
        if layer.type == "Constant":
            if port.element in _CODES:
                return _Link(_CODES[port.element], needs_scale=True)
            return _Link(NARROW_FLOATS.get(port.element, NumberType.FP32))
        if not layer.reads or port.shape is None:
            return None
        if layer.type == "Gather":  # Codes of a few bits pick from a table of the file's own.
            codes = self._links.get(layer.reads[1])
            is_codebook = codes and codes.stored_as is NumberType.INT4 and port.element in FLOATS
            return _Link(NumberType.INT4, needs_scale=True) if is_codebook else None
        data = layer.reads[0]
        if layer.type == "Multiply":
            data = next((each for each in layer.reads if each in self and self._links[each].needs_scale), data)
        if (link := self._links.get(data)) is None:
            return None
        link = link._replace(before=data)
        if layer.type in CONVERTS:
            if port.element in NARROW_FLOATS and not link.needs_scale:
                return link._replace(stored_as=coarsest([link.stored_as, NARROW_FLOATS[port.element]]))
            is_wider = port.element in ("i32", "i64") or link.stored_as is NumberType.INT4
            is_exact = link.needs_scale and (is_wider or data.layer.type == "FakeQuantize")
            return link if port.element in FLOATS or is_exact else None
        if layer.type == "Reshape":
            return link if link.is_scaled or (link.needs_scale and link.stored_as is not NumberType.INT32) else None
        if port.shape != data.shape or port.element not in FLOATS:
            return None
        if quantizer := quantizer_of(layer):
            return _Link(coarsest([link.stored_as, quantizer.rounds_to]), data, needs_scale=quantizer.gives_codes)
        if layer.type == "Multiply" and link.needs_scale:
            return _Link(link.stored_as, data, is_scaled=True)
        return link if layer.type == "Subtract" and link.needs_scale else None

    def described(self, port: IrPort) -> Constant:
        shape, kind = port.shape or (), self._stored_as(port)
        if math.prod(shape) > SMALL_CONSTANT or (values := fold(port)) is None:
            return Constant(shape, kind)
        return Constant(shape, kind, tuple(map(int if kind is NumberType.WHOLE else float, values.ravel().tolist())))

    def _stored_as(self, port: IrPort) -> NumberType:
        link = self._links[port]
        if link.needs_scale and link.stored_as not in (NumberType.FP8, NumberType.INT4):
            is_kernel = any(family_of(each.type) in (OpFamily.CONV, OpFamily.DENSE) for each in port.layer.readers)
            if not is_kernel or link.stored_as is NumberType.INT32:  # The scale of a kernel may follow its product.
                return NumberType.FP32 if port.element in FLOATS else NumberType.WHOLE
        elif port.element not in FLOATS:
            return NumberType.UNKNOWN if link.needs_scale else NumberType.WHOLE
        return link.stored_as

    def decoded(self, port: IrPort, known: dict[IrPort, Array]) -> DecodedConstant:
        """Decode a constant, with its error bound.

        `known` has the values of Constant layers that are not to be read from the model.
        """
        chain = [port]
        while before := self._links[chain[0]].before:
            chain.insert(0, before)
        values, error = _required(chain[0], known), None
        if self._links[chain[0]].needs_scale and self._stored_as(port) not in (NumberType.WHOLE, NumberType.FP32):
            error = _error_of_codes(chain[0], values)
        for before, step in pairwise(chain):
            result = _required(step, {before: values})
            if quantizer := quantizer_of(step.layer):
                earlier = _EPSILONS.get(self._links[before].stored_as, 0) / 2 * np.abs(result).max(initial=0)
                error = quantizer.max_error(result) + (earlier if error is None else error)
            elif error is not None and step.layer.type == "Multiply":
                scale = step.layer.reads[step.layer.reads[0] == before]
                error = self._scaled(error, values, scale, chain[0].element)
            elif error is not None and error.ndim and step.layer.type == "Reshape":
                error = np.broadcast_to(error, values.shape).reshape(result.shape)
            values = result
        return DecodedConstant(values, error)

    def _scaled(self, error: Array, codes: Array, scale: IrPort, element: str) -> Array:
        steps = _required(scale, {}).astype(np.float32)
        if element in _TOP_CODES and (steps < 0).any():
            # NNCF gives the largest weight the lowest code, whatever its sign. Its opposite is a step beyond the top.
            error = np.where(codes == _TOP_CODES[element], np.float32(1), error)
        found = error * np.abs(steps)
        if scale in self and (epsilon := _EPSILONS.get(self._links[scale].stored_as)):
            # The codes were chosen before the scale was rounded, and perhaps after the weights were.
            found = found + np.abs(codes).max(initial=0) * np.maximum(np.abs(steps) * epsilon, _SMALLEST_HALF)
        return np.asarray(found, np.float32)


def _error_of_codes(port: IrPort, codes: Array) -> Array:
    if port.layer.type == "Gather":
        return half_gaps(codes, np.unique(_required(port.layer.reads[0], {})).astype(np.float32))
    return half_gaps(codes, values_of(port.element)) if port.element in FLOATS else np.asarray(0.5, np.float32)


def _required(port: IrPort, known: dict[IrPort, Array]) -> Array:
    if (values := fold(port, known)) is None:
        raise ValueError(f"OpenVINO cannot work out a constant that a {port.layer.type} layer gives")
    return values
