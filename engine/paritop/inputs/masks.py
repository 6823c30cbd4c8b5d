"""The positions that an attention mask hides. What a model computes there is never used, so it does not count."""

import re
from dataclasses import dataclass

import numpy as np

from paritop.core.model import Signature
from paritop.core.tensors import Array, Tensors

_NAME = re.compile(r"(attention|attn|input)_?mask", re.IGNORECASE)


@dataclass(frozen=True)
class AttentionMask:
    padding: Array | None = None
    """True at each hidden position, by batch and token."""

    @classmethod
    def of(cls, signature: Signature, inputs: Tensors) -> "AttentionMask":
        """Only one mask of ones and zeros is unambiguous: an encoder and a decoder may have one each."""
        masks = [inputs[spec.name] for spec in signature.inputs if _NAME.search(f"{spec.name} {spec.alias}")]
        if len(masks) != 1 or masks[0].ndim != 2 or not np.isin(masks[0], (0, 1)).all():
            return cls()
        return cls(masks[0] == 0) if masks[0].any() and not masks[0].all() else cls()

    def hidden(self, source: Array) -> Array | None:
        """Where a tensor of the source has one entry for each token, the hidden ones. It broadcasts against it.

        None if the source sets them to a constant, since a conversion must then do the same.
        """
        if self.padding is None or source.shape[:2] != self.padding.shape:
            return None
        there = source[self.padding]
        is_set = there.size > 1 and (there == there.flat[0]).all()
        if is_set and (self.padding.all() or (source != there.flat[0]).any()):
            return None
        return self.padding.reshape(*self.padding.shape, *[1] * (source.ndim - 2))
