"""What the examination of a stepped pair needs from the conversion, whatever its format."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from paritop.checks.spec import CheckSpec
from paritop.core.tensors import Array
from paritop.core.watching import Modules
from paritop.decoders.script import Script
from paritop.layers.inspection import LayerInspection
from paritop.layers.stepped.causes import Cause
from paritop.layers.stepped.watched import WatchedDecoder
from paritop.results import Finding
from paritop.targets.target import RunnerSession


@dataclass(frozen=True, kw_only=True)
class WrongConstant:
    """One that is surely made from one of the source's, and is not that one, rounded."""

    name: str
    parameter: str
    """The source's name for it, such as "model.layers.7.self_attn.q_proj.weight"."""
    finding: Finding
    """How it differs."""
    file: int = 0


class Mend(NamedTuple):
    """A cause that is tested by taking it out of the float copy."""

    finding: Finding
    decoder: WatchedDecoder


@dataclass(frozen=True, kw_only=True)
class FloatCopy:
    """The conversion in float32, with the source's constants put back for all that are right."""

    decoder: WatchedDecoder | None
    """None if it cannot be made. Then the outputs decide, unless a constant is wrong."""
    reference: WatchedDecoder | None = None
    """The float copy of a source that rounds too."""
    alternative: WatchedDecoder | None = None
    """The same with other values, as likely as its own, for the constants that could not be put back exactly."""
    suspects: Sequence[WrongConstant] = ()
    """Those that differ in a way that the graph may make up for. They only explain a fault in their module."""
    wrong: Sequence[WrongConstant] = ()
    """In the order in which they are read."""
    doubt: str = ""
    """Why its constants are neither shown to be right nor to be wrong, in words that follow "but"."""
    roundoff: Mapping[str, float] = field(default_factory=dict)
    """Where even the copy rounds more than float32: by how much, as a share of its size, for a part of the name of
    the source's class of module in lower case, such as "gelu". The key "" stands for all of them.
    """
    stated: Mapping[str, Any] = field(default_factory=dict)
    """What its files say of "rope_theta", "epsilon", "sliding_window" and "rope_parameters", or lists of such.

    "turned_share" is how much of a head RoPE turns. They are all tried as causes.
    """
    wrong_settings: Sequence[Cause] = ()
    """Those that its file has, and the source has otherwise. They are wrong even where rounding hides them."""
    mends: Callable[[str], Iterable[Mend]] = lambda module: ()
    of_runtime: Callable[[Finding], Finding | None] = lambda cause: None
    """A cause in other words, if the file says what the source does and its runtime does something else."""
    notes: Sequence[str] = ()


class SteppedConversion(Protocol):
    async def float_copy(self, source: Modules) -> FloatCopy:
        """The first question, and what the second is asked of."""

    async def kernels(self, script: Script, real: Array) -> LayerInspection:
        """The third question, of a file that is faithful. `real` are the logits on the check's own target.

        The answer is `FAITHFUL`, `FAITHFUL_ON_HOST`, `UNEXPLAINED`, or a fault.
        """


@dataclass(frozen=True)
class OpenFiles:
    """A conversion, ready to be looked into."""

    spec: CheckSpec
    plain: Sequence[RunnerSession]
    """Each of its parts on the host, with `optimise=False`."""
    folder: Path
    """For the files that its copies need."""


OpenConversion = Callable[[OpenFiles], SteppedConversion]
