"""What is known about a pair before its verdict: from its outputs, and from its operators."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from paritop.core.model import Precision
from paritop.results import OutputResult, Result


@dataclass(frozen=True, kw_only=True)
class JudgedOutput:
    """One output over all the samples."""

    alone: OutputResult
    """Under the user's tolerance, or else under the limit for a pair whose operators cannot be seen."""
    as_cost: OutputResult
    """Under the user's tolerance, or else under the limit on what faithful rounding may cost."""
    label: str
    """Its name in a message."""
    declared: bool = False
    """It has a tolerance of the user's own, or that of a recording."""
    exact: bool = False
    """It agrees to fp32's own rounding, and no part of it is saturated."""
    broken: bool = False
    """It is missing, or not finite on one side only. No rounding explains that."""


@dataclass(frozen=True, kw_only=True)
class OutputEvidence:
    """What running the samples has shown."""

    base: Result
    """The fields that no verdict depends on. If there are no `outputs` it is the whole result, such as an error."""
    outputs: tuple[JudgedOutput, ...] = ()
    precision: Precision = Precision.FP32
    real_inputs: bool = False
    recorded: bool = False
    responds: bool = True
    """Some output depends on an input's values."""
    missing_signature: str | None = None
    caveats: tuple[str, ...] = ()
    """What a pass does not cover."""
    reordering: str = ""
    """The line of paritop.toml under which the outputs would agree, if they hold the same values in another order."""
    may_saturate: bool = False
    """This processor's usual int8 kernels do not add exactly."""
    on_exact_kernels: "OutputEvidence | None" = None
    """The same check on kernels that do, where the usual ones may have spoilt it."""


@dataclass(frozen=True, kw_only=True)
class BeforeHead:
    """How an output agrees before its last operators, which magnify or hide rounding."""

    operator: str
    snr_db: float


@dataclass(frozen=True, kw_only=True)
class OperatorEvidence:
    """What testing the operators one by one has shown."""

    fault: str = ""
    """A sentence about the first operator that is not faithful."""
    covered: bool = False
    """All were tested, and closely enough to prove something."""
    in_part: bool = False
    """Too few could be tested to prove it, and none of those is wrong."""
    before_head: Mapping[str, BeforeHead] = field(default_factory=dict)
    """By the source's output."""
    costliest: tuple[str, ...] = ()
    """The operators whose rounding loses most, the worst first."""
    broke: str = ""
    """Why the tests ended early, if a worker crashed or hung."""
    only_on_host: bool = False
    """They were tested on the host. Nothing is known of this target but that its outputs are no worse."""
