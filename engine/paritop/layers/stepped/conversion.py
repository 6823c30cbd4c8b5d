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
    """A constant that surely comes from one of the source's parameters, and differs by more than rounding."""

    name: str
    parameter: str
    """The source's name for it, such as "model.layers.7.self_attn.q_proj.weight"."""
    finding: Finding
    """How it differs."""
    file: int = 0


class CopyMend(NamedTuple):
    """A candidate cause, with a float copy in which it is corrected. It holds if that copy agrees with the source."""

    finding: Finding
    decoder: WatchedDecoder


@dataclass(frozen=True, kw_only=True)
class FloatCopy:
    """The conversion in float32, with the source's constants put back for all that are right."""

    decoder: WatchedDecoder | None
    """The float copy itself. None if it cannot be made: then the outputs decide, unless a constant is wrong."""
    reference: WatchedDecoder | None = None
    """The source's float copy, if the source is rounded too."""
    alternative: WatchedDecoder | None = None
    """The float copy with other plausible values for the constants that could not be put back exactly."""
    suspects: Sequence[WrongConstant] = ()
    """Constants that differ in a way that the graph may compensate for. They only explain a fault in their module."""
    wrong: Sequence[WrongConstant] = ()
    """The constants that are surely wrong, in the order in which they are read."""
    doubt: str = ""
    """Why its constants are neither shown to be right nor to be wrong, in words that follow "but"."""
    roundoff: Mapping[str, float] = field(default_factory=dict)
    """The relative error of the modules in which even the float copy rounds more than float32.

    The key is part of the name of the source's module class in lower case, such as "gelu", or "" for all modules.
    """
    stated: Mapping[str, Any] = field(default_factory=dict)
    """The settings that the conversion's files declare, which are all tried as causes.

    The keys are "rope_theta", "epsilon", "sliding_window", "rope_parameters" and "turned_share", which is the share of
    a head that RoPE rotates. A value may be a list.
    """
    wrong_settings: Sequence[Cause] = ()
    """Settings whose values in the file differ from the source's. They are wrong even where rounding hides them."""
    mends: Callable[[str], Iterable[CopyMend]] = lambda module: ()
    of_runtime: Callable[[Finding], Finding | None] = lambda cause: None
    """Rewords a cause as the runtime's fault, if the file has the source's setting and the runtime ignores it."""
    notes: Sequence[str] = ()


class SteppedConversion(Protocol):
    async def float_copy(self, source: Modules) -> FloatCopy:
        """Compare the constants with the source's, and make the float copy."""

    async def kernels(self, script: Script, real: Array) -> LayerInspection:
        """Test the target's kernels, for a faithful file. `real` are the logits on the check's own target.

        The standing is `FAITHFUL`, `FAITHFUL_ON_HOST`, `UNSEEN`, `UNEXPLAINED`, or a fault.
        """


@dataclass(frozen=True)
class OpenFiles:
    """A conversion's files, opened for inspection."""

    spec: CheckSpec
    plain: Sequence[RunnerSession]
    """Each of its parts on the host, with `optimise=False`."""
    folder: Path
    """The folder for the files that its float copies need."""


OpenConversion = Callable[[OpenFiles], SteppedConversion]
