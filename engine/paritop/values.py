"""The tensors behind a result."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from paritop.core.counterparts import OutputPart
from paritop.core.tensors import Array, Tensors
from paritop.errors import UsageError


@dataclass(frozen=True, kw_only=True, eq=False)
class Compared:
    """An output or a layer as real values: dequantized, and in the source's layout."""

    name: str
    """The tensor's name in the source."""
    source: Array
    converted: Array | None
    """None if the conversion lacks it. If it does not fit the source's shape, it keeps its own shape."""
    channel_axis: int | None
    """None if the tensor has fewer than two axes."""
    parts: tuple[OutputPart, ...] = ()
    """For a detector's output, its parts, such as boxes and scores."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Values:
    """One sample of one cell."""

    inputs: Tensors
    """The inputs as they were fed to the source."""
    converted_inputs: Tensors
    """The inputs as they were fed to the conversion, under the conversion's names."""
    tensors: tuple[Compared, ...]
    """In the order of `Result.outputs`, or the one layer that was asked for."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a new .npz, with the keys input/NAME, converted_input/NAME, source/NAME and converted/NAME."""
        arrays = {f"input/{name}": array for name, array in self.inputs.items()}
        arrays |= {f"converted_input/{name}": array for name, array in self.converted_inputs.items()}
        for position, each in enumerate(self.tensors):
            name = f"{each.name}#{position}" if f"source/{each.name}" in arrays else each.name
            arrays[f"source/{name}"] = each.source
            if each.converted is not None:
                arrays[f"converted/{name}"] = each.converted
        try:
            with Path(path).open("xb") as file:
                np.savez(file, allow_pickle=False, **arrays)
        except OSError as problem:
            raise UsageError(f"{path} cannot be written: {problem.strerror}. Choose another name") from None


def channel_axis(rank: int, channels_last: bool) -> int | None:
    return None if rank < 2 else rank - 1 if channels_last else 1
