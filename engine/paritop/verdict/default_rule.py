"""The default rule for one output: its signal-to-noise ratio, whole and in parts, against a limit in dB."""

import math
import statistics
from dataclasses import dataclass

import numpy as np

from paritop.core.layouts import Shape
from paritop.core.model import Precision
from paritop.metrics.accumulator import MetricsAccumulator
from paritop.metrics.comparison import BlockDifference
from paritop.metrics.decibels import decibels
from paritop.metrics.shown import show_db
from paritop.results import Tolerance
from paritop.verdict.channels import ChannelErrors
from paritop.verdict.limits import (
    CHANNEL_SLACK_DB,
    COST_LIMIT_DB,
    ELEMENT_SLACK_DB,
    EXACT_DB,
    EXACT_PART_DB,
    ROUNDING_STEPS,
    RUINOUS_DB,
    stress_slack,
)
from paritop.verdict.outcome import NO_SIGNAL, RuleOutcome


@dataclass(frozen=True, kw_only=True)
class VerdictContext:
    """What a verdict depends on, besides the values."""

    precision: Precision
    real_inputs: bool = False
    range_is_guessed: bool = False
    recorded: bool = False


@dataclass(frozen=True)
class Limit:
    """The least signal-to-noise ratio that an output must reach."""

    db: float
    basis: str = ""
    """Where the limit comes from, in words. Empty if the user set it."""
    is_cost: bool = False
    """It limits only the cost of rounding: the operators are known to be faithful, on very large inputs too."""
    whose: str = "the declared tolerance"
    """Which of the limits this is, for the message of an output that misses it."""


COST_LIMIT = Limit(
    COST_LIMIT_DB, "every operator is faithful", is_cost=True, whose="the limit when rounding is the only error"
)


class DefaultRule:
    """Holds one output to the default tolerance."""

    def __init__(
        self,
        accumulators: tuple[MetricsAccumulator, MetricsAccumulator],
        context: VerdictContext,
        step: float,
        discrete: bool,
    ) -> None:
        """`accumulators` hold the ordinary and the stress samples. `step` is the output's quantization step, or 0.

        A `discrete` output holds labels or indices, which are either equal or not.
        """
        self._metrics, self._stress_metrics = accumulators
        self._context, self._step, self._discrete = context, step, discrete
        self._channels = ChannelErrors()
        self._unequal = 0

    def add(self, difference: BlockDifference, shape: Shape) -> None:
        """Add one block of an output of this shape."""
        if self._discrete:
            self._unequal += int(np.count_nonzero(difference.error))
        else:
            self._channels.add(difference, shape)

    @property
    def exact(self) -> bool:
        """Whether the output agrees to float32's rounding, and every channel varies by far more than its error."""
        if self._discrete or min(self._stress_metrics.snr_by_sample(), default=math.inf) < EXACT_PART_DB:
            return False
        return self.outcome(Limit(EXACT_DB)).passed and self._channels.all_move(EXACT_PART_DB)

    def outcome(self, limit: Limit) -> RuleOutcome:
        if self._discrete:
            total = sum(sample.compared for sample in self._metrics.samples)
            allowed = math.floor(total * 10 ** (-limit.db / 20))
            reached = decibels(total**2, self._unequal**2)
            reason = f"{self._unequal} of {total} values differ, and {allowed} may"
            headline = f"{self._unequal} differ" if self._unequal else "exact"
            return RuleOutcome(reached >= limit.db, headline, reason, self._tolerance(limit, reached))
        # Leave out a sample that misses the limit only by the output's own quantization step.
        informative = [
            (sample, snr)
            for sample, snr in zip(self._metrics.samples, self._metrics.snr_by_sample(), strict=True)
            if snr >= limit.db or sample.max_abs > ROUNDING_STEPS * self._step
        ]
        some_agree = any(snr >= limit.db and sample.signal for sample, snr in informative)
        whole = min((snr for _, snr in informative), default=math.inf)
        if whole >= limit.db and not some_agree and len(informative) < len(self._metrics.samples):
            unproven = f"its values are too small to tell from its quantization step of {self._step:.3g}"
            return RuleOutcome(
                False,
                NO_SIGNAL,
                "",
                self._tolerance(limit, min(self._metrics.snr_by_sample())),
                unproven,
                no_signal=True,
            )
        parts = self._parts(limit)
        stress = math.inf if limit.is_cost else min(self._stress_metrics.snr_by_sample(), default=math.inf)
        reached = min(whole, stress + stress_slack(self._context.precision), *(figure for figure, _ in parts))
        tolerance = self._tolerance(limit, reached)
        if reached >= limit.db:
            return RuleOutcome(True, show_db(whole), "", tolerance)
        if whole < limit.db:
            reason = f"{show_db(whole)}, needs {limit.db:g} ({limit.whose})"
            return RuleOutcome(
                False, show_db(whole), reason, tolerance, self._doubt(limit, reason, reached, some_agree)
            )
        if (part := min(parts))[0] < limit.db:
            return RuleOutcome(False, "in part", part[1], tolerance, self._doubt(limit, part[1], reached, False))
        needs = limit.db - stress_slack(self._context.precision)
        reason = f"{show_db(stress)} on very large inputs, needs {needs:g} there ({limit.whose}, relaxed)"
        return RuleOutcome(False, show_db(stress), reason, tolerance, on_stress=True)

    def _parts(self, limit: Limit) -> list[tuple[float, str]]:
        """The worst elements and the worst channel, each as the limit in dB that it would just meet, with a message."""
        parts = [(math.inf, "")]
        typical = statistics.median(sample.peak for sample in self._metrics.samples)
        for sample in self._metrics.samples:
            if sample.max_abs > ROUNDING_STEPS * self._step:
                figure = 2 * decibels(max(sample.peak, typical), sample.max_abs) + ELEMENT_SLACK_DB
                parts.append(
                    (figure, f"one element is off by {sample.max_abs:.3g}, where the largest is {sample.peak:.3g}")
                )
        if channel := self._channels.worst(self._step):
            needs = limit.db - CHANNEL_SLACK_DB
            reason = f"index {channel.index} of axis {channel.axis} has {show_db(channel.snr_db)} on its own scale"
            parts.append((channel.snr_db + CHANNEL_SLACK_DB, f"{reason}, needs {needs:g} ({limit.whose}, relaxed)"))
        return parts

    def _doubt(self, limit: Limit, reason: str, reached: float, some_agree: bool) -> str:
        context = self._context
        if context.real_inputs or not context.precision.quantized or not limit.basis or limit.is_cost:
            return ""
        if context.precision.calibrated and context.range_is_guessed and some_agree:
            return f"some inputs agree and some do not, and its calibrated range is unknown: {reason}"
        if reached >= RUINOUS_DB:
            return f"{reason}, but a faithful quantized model can lose that much on random inputs"
        return ""

    def _tolerance(self, limit: Limit, reached: float) -> Tolerance:
        needs = f"needs {limit.db:g} dB" + (limit.basis and f" ({limit.basis})")
        reaches = "is exact" if reached == math.inf else f"reaches {show_db(reached)}"
        description = (
            f"{limit.basis}, and it {reaches} (needs {limit.db:g})" if limit.is_cost else f"{needs}, {reaches}"
        )
        return Tolerance(rule="default", limit=limit.db, tightest=reached, description=description)
