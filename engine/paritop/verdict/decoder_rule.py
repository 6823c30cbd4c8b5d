"""The default rule for a decoder. Decibels mislead on logits, so the KL divergence says what its rounding costs."""

import statistics
from dataclasses import dataclass, replace

from paritop.core.model import Precision
from paritop.metrics.shown import NO_KL, show_kl, show_share
from paritop.results import ONLY_ROUNDING, OutputResult, Reason, Tolerance, Verdict
from paritop.verdict.evidence import JudgedOutput, TaskEvidence
from paritop.verdict.limits import COST_LIMIT_DB, KL_LIMIT, RUINOUS_KL, UNSEEN_KL
from paritop.verdict.task_rule import Divergences, kl_figures


@dataclass(frozen=True, kw_only=True)
class MadeUp:
    """The generated inputs that a decoder was fed in place of the user's data."""

    name: str
    is_random: bool
    wanted: str
    """The kind of data that the user could give instead, such as "texts"."""

    @property
    def advice(self) -> str:
        return f"Give it your own {self.wanted} with --data"


@dataclass(frozen=True)
class DecoderRule:
    """Judges a decoder's logits by their KL divergence, and with them the cache that later logits come from."""

    task: TaskEvidence
    found: Divergences
    precision: Precision
    made_up: MadeUp | None
    own_limit: float | None

    def judge(self, output: JudgedOutput) -> JudgedOutput:
        if output.declared or output.broken or output.by_outputs.metrics is None:
            return output
        alone = (
            self._without_operator_tests(output.by_outputs)
            if self.precision.coarseness
            else self._in_float(output.by_outputs)
        )
        return replace(output, by_outputs=alone, as_cost=self._cost(output.as_cost))

    @property
    def _limit(self) -> float:
        return self.own_limit or KL_LIMIT

    @property
    def _figures(self) -> str:
        where = f" on {self.made_up.name}" if self.made_up else ""
        return f"KL {show_kl(self.found.mean)} and {show_share(self.found.same_top)} same top tokens{where}"

    @property
    def _headline(self) -> str:
        return f"KL {show_kl(self.found.mean)}"

    @property
    def _is_ruinous(self) -> bool:
        return any(each.proof >= 1 for each in kl_figures(self.found, RUINOUS_KL))

    def _in_float(self, by_db: OutputResult) -> OutputResult:
        """Keep the verdict in dB, and show the KL divergence too. float32's errors are too small for KL to judge."""
        if by_db.verdict is not Verdict.PASS and (by_db.reason or self.found.mean < NO_KL):
            return by_db
        return replace(by_db, headline=self._headline, message=f"{self._figures}. {by_db.message}")

    def _cost(self, by_db: OutputResult) -> OutputResult:
        result, made_up = self._against(by_db, self._limit), self.made_up
        if result.verdict is Verdict.PASS:
            if by_db.reason is Reason.NO_SIGNAL:
                return by_db
            if made_up and made_up.is_random and by_db.verdict is not Verdict.PASS:
                return _unproven(result, f"{self._figures}, but {by_db.message}. {made_up.advice}", Reason.COSTLY)
            is_exact = not self.precision.coarseness and self.found.mean < NO_KL and by_db.verdict is Verdict.PASS
            if self.task.too_few_samples and not is_exact:
                return replace(_unproven(result, self.task.too_few_samples, None), headline="few data")
            return replace(result, message=f"{result.message}, and every operator is faithful")
        message = f"{result.message}. {ONLY_ROUNDING}"
        if self._is_ruinous and not made_up:
            message += f". With a KL above {RUINOUS_KL:g} it acts like another model. Quantize it with more bits"
            return replace(result, message=message, reason=Reason.COSTLY)
        bear = 'If you can bear that, set tolerance = { rule = "task", kl = ... } in paritop.toml'
        if self.found.tightest > RUINOUS_KL:
            bear = f"Above {RUINOUS_KL:g} it fails, but chance could explain that with so few samples. Give it more"
        return _unproven(result, f"{message}. {made_up.advice if made_up else bear}", Reason.COSTLY)

    def _without_operator_tests(self, by_db: OutputResult) -> OutputResult:
        """Judge a lossy decoder whose operators were not tested.

        A fault can cost less than correct quantization does, so only a very small KL divergence passes.
        """
        result = self._against(by_db, min(self._limit, UNSEEN_KL))
        is_gross = not self.precision.quantized and statistics.median(by_db.snr_by_sample) < COST_LIMIT_DB
        if self._is_ruinous:
            return self._against(by_db, RUINOUS_KL)
        if is_gross:
            return self._in_float(by_db)
        if by_db.reason is Reason.NO_SIGNAL:
            return by_db
        if result.verdict is Verdict.PASS and by_db.verdict is Verdict.PASS:
            return result
        seen = f"{self._figures}, but {by_db.message}" if result.verdict is Verdict.PASS else result.message
        message = f"{seen}. Its operators could not be tested, so that may be rounding or a fault"
        advice = f". {self.made_up.advice}" if self.made_up and self.made_up.is_random else ""
        return _unproven(result, message + advice, Reason.UNTESTED)

    def _against(self, output: OutputResult, limit: float) -> OutputResult:
        """Hold the KL divergence against `limit`, with no allowance for chance.

        If only the steps on the cache miss it, their figure is the headline.
        """
        whole, *cached = kl_figures(self.found, limit)
        miss = next((each for each in (whole, *cached) if each.proof), None)
        text = f"{self._figures} (KL may be {limit:g})"
        if miss and miss is not whole:
            text = f"{self._figures}, but {miss.sentence}"
        return replace(
            output,
            verdict=Verdict.FAIL if miss else Verdict.PASS,
            headline=(miss or whole).headline,
            message=text,
            reason=None,
            tolerance=Tolerance(rule="task", limit=limit, tightest=self.found.tightest, description=text),
        )


def _unproven(result: OutputResult, message: str, reason: Reason | None) -> OutputResult:
    return replace(result, verdict=Verdict.INCONCLUSIVE, message=message, reason=reason)
