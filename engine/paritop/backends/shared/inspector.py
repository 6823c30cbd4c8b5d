"""What the inspectors of all formats do alike."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np

from paritop.backends.shared.tensors import portable, require_known
from paritop.core.backend import DecodedConstant
from paritop.core.graph import Graph
from paritop.core.tensors import Array, Tensors


class BaseInspector(ABC):
    def __init__(self, tensors: Collection[str], aliases: Mapping[str, str]) -> None:
        self._tensors, self._aliases = tensors, aliases

    @abstractmethod
    def graph(self) -> Graph: ...

    @abstractmethod
    def constant(self, name: str) -> DecodedConstant: ...

    @abstractmethod
    def _weights(self, op: str) -> Mapping[str, Array | None]: ...

    @abstractmethod
    def _compute(self, inputs: Tensors, overrides: Tensors, names: list[str]) -> Tensors: ...

    def _expose(self, names: list[str], path: Path) -> tuple[list[str], list[str]]:
        """Write a model with as many of these outputs as can be. Returns the names of its inputs and of its outputs."""
        raise NotImplementedError

    def expose(self, inputs: Tensors, names: Sequence[str], path: Path) -> tuple[list[str], dict[str, int], Tensors]:
        sources = {name: self._aliases.get(name, name) for name in names}
        inner = [name for name in dict.fromkeys(sources.values()) if name in self._tensors and name not in inputs]
        fed, ends = self._expose(inner, path) if inner else ([], [])
        places = {name: at for at, name in enumerate(ends)}
        positions = {name: places[source] for name, source in sources.items() if source in places}
        return fed, positions, self.compute(inputs, {}, [name for name, source in sources.items() if source in inputs])

    def weights(self, op: str) -> Tensors:
        found = {} if op in self._aliases else self._weights(op)
        return {key: np.atleast_1d(value) for key, value in found.items() if value is not None}

    def compute(self, inputs: Tensors, overrides: Tensors, names: Sequence[str]) -> Tensors:
        overrides = {name: value for name, value in overrides.items() if name not in self._aliases}
        require_known(overrides, self._tensors)
        sources = {name: self._aliases.get(name, name) for name in names}
        wanted = [name for name in dict.fromkeys(sources.values()) if name in self._tensors]
        values = self._compute(inputs, overrides, wanted) if wanted else {}
        found = {}
        for name, source in sources.items():
            value = overrides[source] if name != source and source in overrides else values.get(source)
            if value is not None and (plain := _plain(name, value)) is not None:
                found[name] = plain
        return found


def _plain(name: str, value: Array) -> Array | None:
    try:
        array = portable(name, value)
    except ValueError:
        return None
    return array.astype(np.float32) if array.dtype == np.float16 else array


def stored_as(values: Array, dtype: np.dtype[np.generic]) -> Array:
    """Real values in a tensor's own type."""
    if dtype.kind in "iu" and values.dtype.kind == "f":
        values = np.clip(np.rint(values.astype(np.float64)), np.iinfo(dtype.name).min, np.iinfo(dtype.name).max)
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray(values, dtype, order="C")
