"""Recognising bias correction, in which a quantizer shifts a bias to cancel the mean error of its rounding.

NNCF measures that error on a flat picture, which has each channel's mean everywhere. A real feature map differs from
its mean along the border, and a window's taps see different parts of it. So on a small map NNCF shifts a bias by more
than rounding does.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from paritop.core.graph import Op
from paritop.core.layouts import Shape
from paritop.core.tensors import Array, QuantizationGrid
from paritop.layers.constants import factors
from paritop.layers.constants.search import Origin
from paritop.layers.constants.stored import StoredConstant
from paritop.layers.models.graph_index import INERT, KEEP_RANGE, PRODUCTS, GraphIndex
from paritop.metrics.decibels import decibels, power
from paritop.verdict import limits

_NNCF_THRESHOLD = 2
"""NNCF drops a correction that moves any channel by this many times that channel's bias."""


@dataclass(frozen=True)
class CorrectableBias:
    """The bias of a convolution or matrix product whose weights are rounded and whose input is quantized."""

    op: Op
    bias: StoredConstant
    input_grid: QuantizationGrid
    gains: Array
    """How far each channel may be shifted, for an error of 1 in every input."""

    def by_rounding(self, origins: Sequence[Origin]) -> Array | None:
        """The source's bias, if this one differs by no more than an error of one step in every input causes."""
        shifted = self._shifted(origins, limits.WORSE_DB)
        return next((exact for exact in shifted if (self._excess(exact) <= 0).all()), None)

    def by_border(self, origins: Sequence[Origin]) -> tuple[Array, float] | None:
        """The source's bias, with the share of the map that must be border to explain the rest of the shift.

        That allows much on a small map. So the shift must look like a correction: it moves most channels, and not all
        alike, it leaves the bias nearer to the source's than none would be, and NNCF would have accepted it.
        """
        low, high = self.input_grid.span
        has_window = math.prod(self.op.attributes.get("kernel") or ()) > 1
        # Such a shift is roughly a multiple of a bias that centres its channel, so only a precise multiple is ruled
        # out.
        for exact in self._shifted(origins, limits.ALIKE_DB + limits.WORSE_DB) if has_window else ():
            shift = self.bias.values - exact
            is_spread = (np.abs(shift) > self.bias.half_steps()).mean() > 1 / 2
            is_uneven = decibels(power(shift), power(shift - shift.mean())) <= limits.ALIKE_DB
            is_accepted = (np.abs(shift) <= _NNCF_THRESHOLD * np.abs(exact) + self.bias.half_steps()).all()
            if is_spread and is_uneven and is_accepted and power(shift) < power(exact):
                deviation = (high - low) / limits.DEVIATIONS_IN_RANGE
                return exact, float((self._excess(exact) / (deviation * self.gains)).max())
        return None

    def border_share(self, input_shape: Shape) -> float:
        """The share of the input that the outermost tap of the convolution's window does not see."""
        kernel, groups = self.op.attributes["kernel"], self.op.attributes.get("groups") or 1
        channels = self.op.weights * groups // (self.bias.values.size * math.prod(kernel))
        sizes = input_shape[2:] if input_shape[1:2] == (channels,) else input_shape[1:-1]
        dilations = self.op.attributes.get("dilations") or [1] * len(kernel)
        missed = ((taps - 1) * apart / 2 / size for taps, apart, size in zip(kernel, dilations, sizes, strict=False))
        return float(1 - math.prod(max(1 - each, 0) for each in missed))

    def _shifted(self, origins: Sequence[Origin], multiple_db: float) -> list[Array]:
        """The source's biases that this may be a shifted form of. One that is zeroed or scaled was not corrected."""
        values = self.bias.values
        exact = (each.values.reshape(values.shape) for each in origins) if values.any() else ()
        return [each for each in exact if _explained_by_factor_db(values, each) <= multiple_db]

    def _excess(self, exact: Array) -> Array:
        allowed = self.input_grid.scale * self.gains + self.bias.half_steps()
        return np.asarray(np.abs(self.bias.values - exact) - allowed)


def correctable_biases(graph: GraphIndex, constants: Mapping[str, StoredConstant]) -> dict[str, CorrectableBias]:
    found = {}
    for op in (each for each in graph.ops if each.family in PRODUCTS and each.weights):
        own = {name: constants[name] for name in graph.constants_of([op]) if name in constants}
        kernel = next((each for each in own.values() if each.held.size == op.weights), None)
        if kernel is None or not kernel.stored_as.rounds or not (grid := _coarsest_grid(graph, op.inputs[0])):
            continue
        for name in graph.constants_of([op, *_adding_a_bias(graph, op)]) & constants.keys():
            bias = constants[name]
            if bias is not kernel and bias.values.dtype.kind == "f" and op.weights % bias.values.size == 0:
                norms = _channel_norms(kernel.held[...], bias.values.size)
                gains = limits.REWRITE_FACTOR * (norms + np.sqrt(np.square(norms).mean()))
                found[name] = CorrectableBias(op, bias, grid, gains.reshape(bias.values.shape))
    return found


def _explained_by_factor_db(values: Array, exact: Array) -> float:
    """By how many dB one fitted factor reduces the difference. It is 0 for a few values, which any factor may fit."""
    left = power(values - factors.fitted(exact, values, [None]))
    return decibels(power(values - exact), left) if values.size >= limits.LEAST_SLICE else 0.0


def _adding_a_bias(graph: GraphIndex, op: Op) -> list[Op]:
    readers = graph.readers[op.outputs[0]]
    while len(readers) == 1 and readers[0].family in INERT:
        readers = graph.readers[readers[0].outputs[0]]
    return [each for each in readers if each.kind == "add" and len(each.inputs) == 1]


def _channel_norms(kernel: Array, channels: int) -> Array:
    """The L2 norm of each output channel's weights. Every format has those channels first or last."""
    core = np.atleast_1d(kernel.squeeze())
    is_last = core.shape[-1] == channels and core.shape[0] != channels
    rows = core.reshape(-1, channels).T if is_last else core.reshape(channels, -1)
    return np.asarray(np.linalg.norm(rows.astype(np.float32, copy=False), axis=1))


def _coarsest_grid(graph: GraphIndex, tensor: str) -> QuantizationGrid | None:
    """A tensor's quantization parameters, or else the coarsest of the tensors that it takes its elements from."""
    if tensor in graph.grids:
        return graph.grids[tensor]
    op = graph.writer.get(tensor)
    grids = (_coarsest_grid(graph, name) for name in op.inputs) if op and op.family in KEEP_RANGE else ()
    return max(filter(None, grids), key=lambda grid: grid.scale, default=None)
