"""A quantized constant that is dequantized a block at a time, so that its real values never take memory or disk."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from paritop.core.tensors import Array


@dataclass(frozen=True, eq=False)
class CodedArray:
    """It stands for `(codes - zeros) * steps`. Indexing it gives those real values, in float32."""

    codes: Array
    zeros: Array
    steps: Array
    """`zeros` and `steps` are in float32, and broadcast against `codes`."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.codes.shape

    @property
    def size(self) -> int:
        return self.codes.size

    def __getitem__(self, place: Any) -> Array:
        values = np.array(self.codes[place], np.float32)
        if self.zeros.any():
            values -= broadcast_part(self.zeros, self.shape, place)
        values *= broadcast_part(self.steps, self.shape, place)
        return values


def broadcast_part(parameter: Array, shape: tuple[int, ...], place: Any) -> Array:
    """What a parameter that broadcasts against this shape is at `place`. A single number stays one."""
    return parameter.reshape(()) if parameter.size == 1 else np.broadcast_to(parameter, shape)[place]
