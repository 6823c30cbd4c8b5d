"""An input or an output of the source, with the conversion's that stands for it. `mapping/` finds them."""

from dataclasses import dataclass
from enum import StrEnum

from paritop.core.layouts import Layout
from paritop.core.tensors import Array, Tensors, TensorSpec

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
class OutputMapping:
    """An output of the source and its counterpart."""

    source: TensorSpec
    converted: TensorSpec | None
    layout: Layout
    by: MatchedBy
    score: float = WORST_SCORE_DB
    """How well the values agreed when it was chosen, in dB."""

    def align(self, run: SampleOutputs) -> Array | None:
        """The conversion's output as it stores it, in the source's layout. None if the shapes do not fit."""
        assert self.converted
        reference, stored = run[0][self.source.name], run[1][self.converted.name]
        if self.layout.axes:
            fits = reference.ndim == len(self.layout.axes) and self.layout.arrange(reference.shape) == stored.shape
        else:
            fits = reference.squeeze().shape == stored.squeeze().shape
        return self.layout.to_source(stored, reference.shape) if fits else None
