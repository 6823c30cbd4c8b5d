"""How to mend a conversion whose rounding costs too much."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from paritop.results.strict_json import strict_json
from paritop.results.verdicts import Verdict


class Mend(StrEnum):
    """What the advice changes in an operator, from the cheapest to the most expensive."""

    RANGE = "range"
    """Its result gets a new calibrated range."""
    INT16 = "int16"
    """Its activations have 16 bits."""
    FLOAT_ACTIVATIONS = "float_activations"
    """Its activations are in float, and its weights stay quantized."""
    FLOAT = "float"
    """Its weights are in float too."""


@dataclass(frozen=True, kw_only=True)
class OperatorCost:
    """An operator of the source, and the signal-to-noise ratio that its rounding alone leaves at the outputs."""

    name: str
    type: str
    snr_db: float
    added_bytes: int
    """By how much the file grows if its weights are kept in float."""
    weights_snr_db: float
    activations_snr_db: float
    """`snr_db` for the rounding of the weights alone, and of the activations alone. Infinite where nothing rounds."""
    mend: Mend | None
    """What the advice does to it."""


@dataclass(frozen=True, kw_only=True)
class RangeChange:
    """A calibrated range that does not fit the user's data, and the one that does."""

    tensor: str
    calibrated: tuple[float, float]
    fitted: tuple[float, float]
    clips: bool
    """True if the data exceeds the calibrated range, and False if the range is far too wide."""


@dataclass(frozen=True, kw_only=True)
class AdvicePoint:
    """The conversion with some of its rounding mended. It is a real file, unless it has no verdict."""

    kept: int
    """How many operators have activations in float or in 16 bits."""
    size_bytes: int
    snr_db: float
    """The signal-to-noise ratio over all outputs and samples together."""
    agreement: float | None = None
    score: float | None = None
    passes: bool | None = None
    """All three are None without data and a known task."""
    verdict: Verdict | None = None
    """As `paritop check` gives it, by the task or else by the outputs."""
    message: str = ""
    """The reason for the verdict."""
    float_weights: int = 0
    in_16_bits: int = 0
    """How many of the `kept` have their weights in float, and their activations in 16 bits."""
    new_ranges: int = 0
    latency_ms: float | None = None
    """The quickest of a few runs on the host."""
    is_all_float: bool = False


@dataclass(frozen=True, kw_only=True)
class Advice:
    """What to keep in float."""

    source: str
    converted: str
    samples: int
    """How many samples each point is judged on."""
    on_real_data: bool
    keep_float: tuple[str, ...]
    """The source's names for the operators that the advised point has `kept`."""
    operators: tuple[OperatorCost, ...]
    """Every operator that rounds, in the order in which to keep them in float."""
    curve: tuple[AdvicePoint, ...]
    """The mixes that were evaluated. The first point is the unchanged conversion."""
    settings: Mapping[str, str]
    """For each quantizer that writes the conversion's format, the argument that asks for it."""
    advised: int
    """The index in `curve` of the advised point."""
    weights_snr_db: float
    activations_snr_db: float
    """The signal-to-noise ratio at the outputs if only the weights are rounded, and if only the activations are."""
    ranges: tuple[RangeChange, ...] = ()
    """The advised point's new calibration ranges, the costliest first."""
    fitted_on: int = 0
    """How many of the samples the new ranges were fitted on. Other samples showed that they help."""
    score_name: str = ""
    notes: tuple[str, ...] = ()

    @property
    def point(self) -> AdvicePoint:
        return self.curve[self.advised]

    def to_json(self) -> dict[str, Any]:
        return strict_json(self)
