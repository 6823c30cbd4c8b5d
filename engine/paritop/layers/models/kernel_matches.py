"""How the kernels of two operators relate. That is worked out once, and holds for every sample."""

import uuid
from collections.abc import Set
from dataclasses import dataclass

from paritop.core.tensors import Array, Tensors

_KEPT_BYTES = 256 << 20


@dataclass(frozen=True)
class RoundedKernel:
    """The source's kernel as the conversion has rounded it."""

    values: Array
    """In the source's scale and order."""
    doubt: Array | None = None
    """If a factor was folded into each output channel: by what share its estimate may be off."""
    whole: bool = True
    """False if some channels are still the source's own, so that their rounding needs an allowance."""


@dataclass(frozen=True)
class KernelMatch:
    """With nothing set, the two kernels are unrelated."""

    rounded: RoundedKernel | None = None
    is_equal: bool = False
    bias_shifts: Array | None = None
    overflow: Array | None = None
    """See `accumulator_overflow`."""
    bias: Array | None = None


class KernelMatches:
    """Those of one inspection, by the names of both operators, for as long as there is room."""

    def __init__(self) -> None:
        self.known: dict[tuple[str, str], KernelMatch] = {}
        self._room = _KEPT_BYTES
        self._labels: dict[int, str] = {}
        """For the rounded kernels in `known`, by their identity."""

    def keep(self, operators: tuple[str, str], match: KernelMatch) -> None:
        size = match.rounded.values.nbytes if match.rounded else 0
        if size <= self._room and operators not in self.known:
            self.known[operators] = match
            self._room -= size
            if match.rounded:
                self._labels[id(match.rounded.values)] = uuid.uuid4().hex

    def labels(self, kernels: Tensors) -> dict[str, str]:
        """For those that are kept here, names that no other kernel ever has. A worker can keep them under those."""
        return {op: self._labels[id(kernel)] for op, kernel in kernels.items() if id(kernel) in self._labels}

    def has_labelled(self, labels: Set[str]) -> bool:
        return labels <= set(self._labels.values())
