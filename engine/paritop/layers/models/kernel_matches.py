"""How the kernels of two operators relate. That is worked out once, and holds for every sample."""

from dataclasses import dataclass

from paritop.core.tensors import Array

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

    def keep(self, operators: tuple[str, str], match: KernelMatch) -> None:
        if (size := match.rounded.values.nbytes if match.rounded else 0) <= self._room:
            self.known[operators] = match
            self._room -= size
