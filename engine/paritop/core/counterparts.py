"""An input or an output of the source, with the conversion's that stands for it. `mapping/` finds them."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from paritop.core.layouts import Layout
from paritop.core.quantization import decode
from paritop.core.ranked_rows import in_same_order, tied_with_the_last
from paritop.core.tensors import Array, Tensors, TensorSpec
from paritop.core.waveforms import stretched_like

SampleOutputs = tuple[Tensors, Tensors]
"""The source's outputs and the conversion's, for one sample."""
WORST_SCORE_DB = -20.0


class MatchedBy(StrEnum):
    """What decided that two tensors are counterparts. The values are the words that results show."""

    NAME = "name"
    SHAPE = "shape"
    VALUE = "value"
    ELIMINATION = "elimination"
    MISSING = "missing"
    """An output that has no counterpart."""
    UNUSED = "unused, and dropped"
    """An input that has no counterpart, and needs none."""


@dataclass(frozen=True)
class InputMapping:
    """Where one input of the source goes in the conversion."""

    source: TensorSpec
    converted: TensorSpec | None
    layout: Layout
    by: MatchedBy

    @property
    def specs(self) -> list[TensorSpec]:
        return [self.source, self.converted] if self.converted else [self.source]


def describe_match(by: MatchedBy, layout: Layout, source: TensorSpec, converted: TensorSpec | None) -> str:
    if converted is None:
        return by.value
    types = f"{source.dtype} to {converted.dtype}" if source.dtype != converted.dtype else ""
    how = "position" if by is MatchedBy.NAME and converted.by_position else by
    return ", ".join(filter(None, (f"by {how}", layout.label, types)))


@dataclass(frozen=True)
class BoxScale:
    """One model gives coordinates as shares of the input's size, where the other gives pixels."""

    axis: int
    """The axis that holds a box's values, in the source's layout and counted from the last."""
    factors: tuple[float, ...]
    """One factor for each position along `axis`. It is 1 for the scores."""
    what: str
    """Such as "boxes and keypoints"."""
    size: tuple[int, int]
    """The input's width and height."""

    @property
    def source_has_shares(self) -> bool:
        return self.factors[0] < 1

    @property
    def array(self) -> Array:
        """The factors, shaped to broadcast against the source's tensor."""
        return np.array(self.factors, np.float32).reshape(-1, *[1] * (-1 - self.axis))

    def to_source(self, values: Array) -> Array:
        """Convert box coordinates to the source's unit.

        Values of another shape are left as they are, so that the comparison of shapes rejects them.
        """
        fits = values.ndim >= -self.axis and values.shape[self.axis] == len(self.factors)
        return values * self.array if fits else values


@dataclass(frozen=True)
class OutputPart:
    """The values of one kind in a detector's output, such as "boxes" or "scores"."""

    name: str
    axis: int
    columns: tuple[int, ...]


@dataclass(frozen=True)
class OutputMapping:
    """An output of the source and its counterpart."""

    source: TensorSpec
    converted: TensorSpec | None
    layout: Layout
    by: MatchedBy
    score: float = WORST_SCORE_DB
    """How well the values agreed when it was chosen, in dB."""
    box_scale: BoxScale | None = None
    has_ranked_rows: bool = False
    """It lists the best boxes by their scores, as an end-to-end detector does."""
    parts: tuple[OutputPart, ...] = ()
    """Empty unless the models' metadata says that it is a detector's."""
    may_stretch: bool = False
    """The model computes the output's length, so rounding can change the length of a waveform."""

    @property
    def holds_boxes(self) -> bool:
        return bool(self.parts)

    @property
    def step(self) -> float:
        """The coarser of the two sides' quantization steps, or 0. With a box scale it is that of the scores."""
        return max((spec.grid.scale for spec in (self.source, self.converted) if spec and spec.grid), default=0.0)

    def to_real(self, aligned: Array) -> Array:
        """Dequantize the values from `align`, and convert them to the source's units."""
        assert self.converted
        return self.in_source_units(decode(aligned, self.converted))

    def undecided(self, expected: Array, actual: Array) -> Array | None:
        """A mask of the values that depend on how a tie at the end of a ranked list is broken. NaNs are never in it."""
        tied = tied_with_the_last(expected) if self.has_ranked_rows and expected.dtype.kind == "f" else None
        return None if tied is None else tied & np.isfinite(actual)

    def in_source_units(self, real: Array) -> Array:
        return self.box_scale.to_source(real) if self.box_scale else real

    def align(self, run: SampleOutputs) -> Array | None:
        """The conversion's output as it stores it, in the source's layout and order. None if the shapes do not fit."""
        assert self.converted
        reference, stored = run[0][self.source.name], run[1][self.converted.name]
        stored = stretched_like(reference, stored) if self.may_stretch else stored
        if self.layout.axes:
            fits = reference.ndim == len(self.layout.axes) and self.layout.arrange(reference.shape) == stored.shape
        else:
            fits = reference.squeeze().shape == stored.squeeze().shape
        if not fits:
            return None
        aligned = self.layout.to_source(stored, reference.shape)
        if not self.has_ranked_rows:
            return aligned
        order = in_same_order(decode(reference, self.source), self.to_real(aligned))
        return np.take_along_axis(aligned, order[..., None], axis=1)
