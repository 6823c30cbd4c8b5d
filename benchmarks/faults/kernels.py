"""What a fault is in any format, and the faults in kernels and biases, which all formats share."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

FUSED_STEPS = 3
"""How many light operators after a faulty one still count as its place."""


class Site(Protocol):
    """One operator of a loaded model. Each format adds what its own faults need."""

    @property
    def kernel_shape(self) -> tuple[int, ...] | None:
        """That of a convolution's or a dense layer's kernel, with any spatial axes last."""

    @property
    def has_bias(self) -> bool: ...

    def rewrite_kernel(self, change: Callable[[np.ndarray], np.ndarray]) -> None:
        """`change` gets the output channels first, and any spatial axes last."""

    def lose_bias(self) -> None: ...

    def placing_names(self) -> list[str]:
        """The names that count as finding a fault here."""

    def save(self, path: Path) -> None:
        """Write the whole model as it now is."""


@dataclass(frozen=True)
class Mutation:
    name: str
    fits: Callable[[Any], bool]
    apply: Callable[[Any], None]
    """Both take a `Site` of the format that lists this mutation."""


def _of_kernel(
    name: str, change: Callable[[np.ndarray], np.ndarray], suits: Callable[[tuple[int, ...]], bool] = bool
) -> Mutation:
    return Mutation(
        name, lambda at: len(at.kernel_shape or ()) > 1 and suits(at.kernel_shape), lambda at: at.rewrite_kernel(change)
    )


def _without_the_last_eighth(kernel: np.ndarray) -> np.ndarray:
    kernel[-max(len(kernel) // 8, 1) :] = 0
    return kernel


def _two_channels_swapped(kernel: np.ndarray) -> np.ndarray:
    kernel[[0, -1]] = kernel[[-1, 0]]
    return kernel


MUTATIONS = (
    Mutation("lost bias", lambda at: at.has_bias, lambda at: at.lose_bias()),
    _of_kernel("transposed kernel", lambda kernel: kernel.swapaxes(-1, -2), lambda shape: shape[-1] == shape[-2] > 1),
    _of_kernel("lost channels", _without_the_last_eighth),
    _of_kernel("scaled kernel", lambda kernel: kernel * 1.2),
    _of_kernel("flipped kernel", lambda kernel: kernel[..., ::-1], lambda shape: len(shape) > 2 and shape[-1] > 1),
    _of_kernel("swapped channels", _two_channels_swapped),
    _of_kernel("slightly scaled kernel", lambda kernel: kernel * 1.03),
)
