"""The positions that a padding mask hides. What a model computes there is never used, so it does not count."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from paritop.core.tensors import Array, Tensors
from paritop.inputs.samples import InputPlan


@dataclass(frozen=True)
class AttentionMask:
    padding: Array | None = None
    """True at each hidden position, by batch and token. None unless there is one mask, and it hides some."""
    _by_output: Mapping[str, tuple[Array, int]] = field(default_factory=dict)
    """For each output that has an entry per token: the hidden positions, and its token axis."""

    @classmethod
    def of(cls, plans: Sequence[InputPlan], inputs: Tensors) -> "AttentionMask":
        """The mask of one sample. Only an input that the source is known to treat as a padding mask hides anything."""
        masks = [(plan.mask, inputs[plan.name] == plan.mask.padding) for plan in plans if plan.mask]
        by_output = {name: (where, axis) for mask, where in masks if where.any() for name, axis in mask.token_axes}
        hides = len(masks) == 1 and masks[0][1].any() and not masks[0][0].is_filled_in
        return cls(masks[0][1] if hides else None, by_output)

    def hidden_in(self, output: str, source: Array) -> Array | None:
        """The hidden entries of one of the source's outputs. It broadcasts against it."""
        if output not in self._by_output:
            return None
        padding, axis = self._by_output[output]
        axes = (int(axis == 0), axis)
        if source.ndim <= max(axes) or tuple(source.shape[each] for each in axes) != padding.shape:
            return None
        return np.moveaxis(padding.reshape(*padding.shape, *[1] * (source.ndim - 2)), (0, 1), axes)

    def hidden(self, source: Array) -> Array | None:
        """The hidden entries of an inner tensor whose first axes are the batch and the tokens.

        None if the source sets them to a constant, since a conversion must then do the same.
        """
        if self.padding is None or source.shape[:2] != self.padding.shape:
            return None
        there = source[self.padding]
        is_set = there.size > 1 and (there == there.flat[0]).all()
        if is_set and (self.padding.all() or (source != there.flat[0]).any()):
            return None
        return self.padding.reshape(*self.padding.shape, *[1] * (source.ndim - 2))
