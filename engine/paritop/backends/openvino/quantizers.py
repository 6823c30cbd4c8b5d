"""The layers that round floats and give floats. Each type is one class, and one entry of `_QUANTIZERS`."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from paritop.backends.openvino.folding import fold, half_gaps, values_of
from paritop.backends.openvino.layers import NARROW_FLOATS, IrLayer
from paritop.core.graph import NumberType
from paritop.core.tensors import Array, QuantizationGrid

_BY_LEVELS = {16: NumberType.INT4, 1 << 8: NumberType.INT8, 1 << 16: NumberType.INT16}


class IrQuantizer(Protocol):
    rounds_to: NumberType
    line: tuple[Array, Array] | None
    """The factor and the shift that it applies besides rounding, if any."""
    gives_codes: bool
    """Its results are successive whole numbers."""

    def grid(self, of_input: bool = False) -> QuantizationGrid | None:
        """The grid of its result, or with `of_input` the values of its input that it leaves unchanged."""

    def max_error(self, result: Array) -> Array: ...


class _FakeQuantize:
    def __init__(self, layer: IrLayer, limits: list[Array]) -> None:
        self._levels = layer.given["levels"]
        low, high, first, last = self._limits = np.broadcast_arrays(*(each.astype(np.float64) for each in limits))
        self.rounds_to = next((kind for most, kind in _BY_LEVELS.items() if self._levels <= most), NumberType.INT32)
        self.line, self.gives_codes = None, False
        rescales = not (np.array_equal(low, first) and np.array_equal(high, last))
        has_width = (low < high) & np.isfinite(self._limits).all() if rescales else low <= high
        if self._levels <= 2 or not has_width.all():  # It is a step function, or it mirrors what it clips.
            self.rounds_to = NumberType.UNKNOWN
        elif rescales:
            factor = (last - first) / (high - low)
            shift = first - low * factor
            self.gives_codes = bool(((last - first == self._levels - 1) & (first % 1 == 0)).all())
            # A zero point is whole, but the limits that imply it are float32. Zero must stay zero once it is decoded.
            is_whole = self.gives_codes & (np.abs(shift - shift.round()) <= self._levels * np.finfo(np.float32).eps)
            self.line = factor, np.where(is_whole, shift.round(), shift)

    def grid(self, of_input: bool = False) -> QuantizationGrid | None:
        ends = self._limits[:2] if of_input else self._limits[2:]
        low, high = np.minimum(*ends), np.maximum(*ends)
        whole = QuantizationGrid.between(float(low.min()), float(high.max()), self._levels)
        if whole is None or not (np.ptp(low) or np.ptp(high)):
            return whole
        if low.size not in low.shape:  # Its ranges vary along several axes.
            return None
        spans = tuple(zip(low.ravel().tolist(), high.ravel().tolist(), strict=True))
        axis = low.shape.index(low.size) - low.ndim
        return QuantizationGrid(whole.scale, whole.zero_point, whole.low, whole.high, spans, axis)

    def max_error(self, result: Array) -> Array:
        return np.asarray(np.abs(self._limits[3] - self._limits[2]) / (self._levels - 1) / 2, np.float32)


class _FakeConvert:
    """OpenVINO's FakeConvert, which rounds `x * scale - shift` to float8, and undoes the shift and the scale."""

    def __init__(self, layer: IrLayer, operands: list[Array]) -> None:
        self._element = layer.given["destination_type"]
        self._scale, self._shift = operands[0].astype(np.float32), operands[1] if operands[1:] else 0
        self.rounds_to = NARROW_FLOATS.get(self._element, NumberType.UNKNOWN)
        self.line: tuple[Array, Array] | None = None
        self.gives_codes = False

    def grid(self, of_input: bool = False) -> None:
        """None, since floats have no even steps."""

    def max_error(self, result: Array) -> Array:
        codes = result * self._scale - self._shift
        return np.asarray(half_gaps(codes, values_of(self._element)) / np.abs(self._scale))


_QUANTIZERS: dict[str, Callable[[IrLayer, list[Array]], IrQuantizer]] = {
    "FakeQuantize": _FakeQuantize,
    "FakeConvert": _FakeConvert,
}


def quantizer_of(layer: IrLayer) -> IrQuantizer | None:
    """The quantizer that a layer is.

    None if it is none, or cannot be read, as when it computes its range at each run.
    """
    if layer.type not in _QUANTIZERS:
        return None
    settings = [value for port in layer.reads[1:] if (value := fold(port)) is not None]
    found = _QUANTIZERS[layer.type](layer, settings) if len(settings) == len(layer.reads) - 1 else None
    return found if found and found.rounds_to is not NumberType.UNKNOWN else None
