"""What is kept of a decoder's inner tensors at one step, and what can be changed in a source for one script."""

from functools import lru_cache
from typing import Any

import msgspec
import numpy as np

from paritop.core.mapped_arrays import ArrayInFile
from paritop.core.tensors import Array

KEPT_ELEMENTS = 1 << 15


class InnerTensor(msgspec.Struct, frozen=True):
    name: str
    """The tensor's name, which need not be unique."""
    shape: tuple[int, ...]
    op: str = ""
    """The type of the operator or the module that computes it."""
    module: str = ""
    """In a source, the dotted path of the innermost module that was running then."""
    reads: tuple[int, ...] = ()
    """In a source, the nearest tensors that it is computed from, by their places in the list of its run."""


class Change(msgspec.Struct, frozen=True):
    """How a source is made to differ from its folder."""

    config: dict[str, Any] = {}
    """Overrides of keys in its configuration."""
    attributes: dict[str, Any] = {}
    """Overrides of modules' attributes, each named by the module's path, a dot and the attribute's name."""
    parameters: dict[str, ArrayInFile] = {}
    jitter: dict[str, float] = {}
    """Random noise to add to the outputs of leaf modules, to imitate rounding.

    The values are relative sizes. A module gets the largest whose key is in its class's name, in lower case.
    """


class Modules(msgspec.Struct, frozen=True):
    """All that a source holds."""

    parameters: dict[str, ArrayInFile]
    """The parameters and the buffers. Tied ones are listed under both names, and stored once."""
    config: dict[str, Any]
    types: dict[str, str]
    """Each module's class, by its path."""
    attributes: dict[str, Any]
    """The modules' plain numbers, as `Change` names them."""

    @property
    def text_config(self) -> dict[str, Any]:
        """The configuration of the text decoder."""
        return self.config.get("text_config") or self.config


def kept_of(tensor: Array) -> Array:
    """A flat copy in float32: all of a small tensor, and of a large one its end and a sample fixed by its size."""
    if tensor.size <= KEPT_ELEMENTS:
        return np.array(tensor, np.float32, order="C").ravel()
    return np.asarray(tensor.flat[_places(tensor.size)], np.float32)


@lru_cache(64)
def _places(size: int) -> Array:
    half = KEPT_ELEMENTS // 2
    drawn = np.sort(np.random.default_rng(size).integers(0, size - half, half))
    return np.concatenate([drawn, np.arange(size - half, size)])
