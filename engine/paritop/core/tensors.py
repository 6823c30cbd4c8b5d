"""Tensors, and what a model declares about its inputs and outputs."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Tensors = dict[str, Array]
Dim = int | str | None
"""A size, the name of a dynamic size, or a dynamic size with no name."""


@dataclass(frozen=True)
class QuantizationGrid:
    """Quantization parameters. The tensor can hold scale * (q - zero_point), for q from low to high."""

    scale: float
    zero_point: int
    low: int
    high: int
    channel_spans: tuple[tuple[float, float], ...] = ()
    """The range of each channel, where they differ. The fields above are then those of a range that holds them all."""
    channel_axis: int = -1
    """Counted from the last axis, so it is negative."""

    @classmethod
    def between(cls, low: float, high: float, levels: int) -> "QuantizationGrid | None":
        """The grid of `levels` values from `low` to `high`. None if the range is empty or infinite."""
        if levels < 2 or not 0 < high - low < float("inf"):
            return None
        scale = (high - low) / (levels - 1)
        return cls(scale, round(-low / scale), 0, levels - 1)

    @property
    def span(self) -> tuple[float, float]:
        return self.scale * (self.low - self.zero_point), self.scale * (self.high - self.zero_point)


@dataclass(frozen=True)
class Threshold:
    """A value of an input at which the graph compares, clips or rounds it."""

    value: float
    exact: bool
    """Nothing rounds the input on its way there."""


@dataclass(frozen=True, kw_only=True)
class TensorSpec:
    """An input or an output."""

    name: str
    dtype: str
    shape: tuple[Dim, ...] | None
    alias: str = ""
    """Its name in the model's signature."""
    grid: QuantizationGrid | None = None
    """Its quantization, or for a float tensor that of the operator next to it."""
    calibrated_span: tuple[float, float] | None = None
    """For an input, the range that the first quantizer covers, in the input's units even if it is scaled first."""
    quantized: bool = False
    """It holds the grid's integers, not real values."""
    id_limit: int | None = None
    """An input that indexes a table with this many rows."""
    pixels: bool = False
    """An input that the model first scales down from 0..255."""
    scaling: float = 1.0
    """By how much the model first multiplies an input."""
    unit_pixels: bool = False
    """An input that the model first standardises from 0..1."""
    connected: bool = True
    """An input that reaches an output, or an output that depends on an input's values."""
    moves_outputs: bool = False
    """An input whose values reach an output, and not only its shape."""
    is_ignored_on_purpose: bool = False
    """An input that is only multiplied by zero. That is how people keep one that an exporter would drop."""
    thresholds: tuple[Threshold, ...] = ()
    is_tested_for_nan: bool = False
    is_selector: bool = False
    """An input that is only tested for equality with its `thresholds`."""
    is_length: bool = False
    """An input that is compared with a range of positions."""
    sets_sizes: bool = False
    """An input whose values decide how large a tensor is, or how long a loop runs."""
    in_formats_layout: bool = False
    """An output of a convolution, a pooling or a resize, so its channels are where its format has them."""
    size_limits: tuple[tuple[int, int], ...] = ()
    """The least and the greatest size of each axis, where the format can declare them."""
    example_shape: tuple[int, ...] | None = None
    """The shape of the example input that the model was exported with, if the file holds one."""
    by_position: bool = False
    """Its name is only a number, and programs address it by its place."""
    memory_order: tuple[int, ...] = ()
    """Its axes from the outermost in memory to the innermost, if the model declares another order than the usual."""
    place: int | None = None
    """Its position among the method's inputs or outputs, where those that are no tensors move it."""
    item_ranks: tuple[int, ...] = ()
    """For an input with no shape that takes one item of a batch at a time: the ranks that an item can have."""

    @property
    def calibrated_range(self) -> tuple[float, float] | None:
        """The range of an input's own grid, or else of the first grid behind its scaling."""
        return self.grid.span if self.grid else self.calibrated_span


def spec_of(name: str, array: Array) -> TensorSpec:
    return TensorSpec(name=name, dtype=array.dtype.name, shape=array.shape)


def within(tensors: Tensors, room: int) -> Tensors:
    """The tensors that fit in `room` bytes, taken in order."""
    chosen = {}
    for name, array in tensors.items():
        if array.nbytes <= room:
            chosen[name], room = array, room - array.nbytes
    return chosen
