"""The `task` rule: the agreement, every score and each class are held against their limits.

A figure that meets its limit passes, and one that misses it by more than chance explains fails. Between those the data
is too little to tell.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from paritop.config.schema import TaskTolerance
from paritop.metrics.shown import show_kl, show_share
from paritop.results import ClassChange, HarmedClass, Score, TaskKind, TaskResult, Tolerance, Verdict
from paritop.settings import MAX_SAMPLES
from paritop.verdict.chance import Tally
from paritop.verdict.class_rule import ClassTallies, judge_classes
from paritop.verdict.limits import CLASS_SLACK, ENOUGH_TOKENS, WER_DOUBT
from paritop.verdict.object_limits import OVERLAP_SLACK

_ROUNDING = 1e-9


@dataclass(frozen=True, kw_only=True)
class Divergences:
    """A decoder's KL divergence, as each sample's sum over its number of tokens."""

    kl: Tally
    same_top: float
    on_cache: Tally | None
    """The KL on the steps that generate text on the cache, if `kl` is that of the prompts."""

    @property
    def mean(self) -> float:
        return self.kl.share or 0.0

    @property
    def cache_slack(self) -> float:
        tokens = float(self.on_cache.counts @ self.on_cache.total) if self.on_cache else 0
        return ENOUGH_TOKENS / tokens if 0 < tokens < ENOUGH_TOKENS else 1

    @property
    def tightest(self) -> float:
        return max(self.mean, ((self.on_cache and self.on_cache.share) or 0) / self.cache_slack)


@dataclass(frozen=True)
class TaskTallies:
    """What each sample adds to a task's figures."""

    agreement: Tally
    scores: tuple[Tally, ...] = ()
    """The conversion's score as a share of the source's, for each of `TaskResult.scores`."""
    classes: ClassTallies = ClassTallies()  # noqa: RUF009
    overlap: float | None = None
    """The mean IoU of a detector's boxes with the source's, if no labels say what their drift costs."""
    partly_read: tuple[str, ...] = ()
    """Outputs that the task reads only in part, so that it cannot pass them as a whole."""
    divergences: Divergences | None = None


@dataclass(frozen=True, kw_only=True)
class TaskOutcome:
    verdict: Verdict
    headline: str
    message: str
    tolerance: Tolerance
    task: TaskResult
    """The task's result, with its harmed classes and the number of samples needed filled in."""


class Figure(NamedTuple):
    proof: float
    headline: str
    sentence: str


def judge_task(task: TaskResult, tallies: TaskTallies, rule: TaskTolerance) -> TaskOutcome:
    """Hold a task's figures against `rule`. The one that decides the verdict leads the message and is the headline."""
    assert task.agreement is not None
    least = rule.least_agreement
    agreement = Figure(
        tallies.agreement.proof_of_less(least),
        f"{math.floor(100 * task.agreement + _ROUNDING)}% same",
        f"{task.summary}: the agreement is {show_share(task.agreement)} (needs {100 * least:g}%)",
    )
    scores = [_score(*each, rule.score) for each in zip(task.scores, tallies.scores, strict=True)]
    if is_wer := bool(scores and task.kind is TaskKind.TRANSCRIPTION):
        scores = [_word_errors(task, scores[0].proof, rule.score)]
    by_kl = kl_figures(tallies.divergences, rule.kl) if tallies.divergences and rule.kl else []
    # Two correct decoders often choose different words, so the KL or the word error rate replaces the agreement.
    agreements = [] if rule.agreement is None and (by_kl or is_wer) else [agreement]
    class_limit = max(least - CLASS_SLACK, 0) if rule.class_agreement is None else rule.class_agreement
    harmed = judge_classes(tallies.classes, class_limit, 1 - least)
    classes = [
        Figure(proof, f"class {each.change}", f"for {describe_class(each)} (a class needs {100 * class_limit:.4g}%)")
        for each, proof in harmed
    ]
    figures = [*scores, *by_kl, *agreements, *classes]
    strongest = max(each.proof for each in figures)
    verdict = _verdict(strongest)
    if verdict is Verdict.PASS:
        # A detector's headline is its mAP, which can fall even while all its boxes still match.
        lead = scores[0] if scores and (is_wer or task.kind is TaskKind.DETECTION) else [*by_kl, agreement][0]
        text = ", and ".join(each.sentence for each in (*by_kl[:1], *agreements, *scores[:1]))
    else:
        lead = next(each for each in figures if _verdict(each.proof) is verdict)
        text = lead.sentence
    needed = _rounded_up(task.samples / strongest) if verdict is Verdict.INCONCLUSIVE else None
    least_overlap = 1 - OVERLAP_SLACK * (1 - least)
    if verdict is Verdict.PASS and tallies.overlap is not None and tallies.overlap < least_overlap:
        verdict, lead = Verdict.INCONCLUSIVE, _loose_boxes(tallies.overlap, least_overlap)
        text = lead.sentence
    is_unsure = is_wer and agreement.proof and rule.agreement is None
    if verdict is Verdict.PASS and is_unsure and tallies.scores[0].interval()[0] < rule.score - WER_DOUBT:
        verdict = Verdict.INCONCLUSIVE
        text += f". But only {task.summary}, so that may be luck. Give it more sounds"
    limit, reached = least, task.agreement
    if tallies.divergences and rule.kl and not agreements:
        limit, reached = rule.kl, tallies.divergences.tightest
    elif not agreements:
        limit, reached = rule.score, tallies.scores[0].share or 0
    return TaskOutcome(
        verdict=verdict,
        headline=lead.headline,
        message=text + (_what_would_settle(needed) if needed else ""),
        tolerance=Tolerance(rule="task", limit=limit, tightest=reached, description=text),
        task=replace(task, harmed_classes=tuple(each for each, _ in harmed), samples_needed=needed),
    )


def _score(score: Score, tally: Tally, limit: float) -> Figure:
    source, converted = show_share(score.source), show_share(score.converted)
    headline = f"{score.name.removesuffix('50-95')} {100 * (score.converted - score.source):+.1f}"
    if not (proof := tally.proof_of_less(limit)):
        return Figure(proof, headline, f"its {score.name} is {converted} against the source's {source}")
    needed = show_share(limit * score.source)
    return Figure(proof, headline, f"{score.name} falls from {source} to {converted} (needs {needed})")


def _word_errors(task: TaskResult, proof: float, limit: float) -> Figure:
    source, converted = (task.figures[f"{side}_wer"] for side in ("source", "converted"))
    allowed = source + (1 - limit) * task.scores[0].source
    sentence = f"its word error rate is {converted:.1%} against the source's {source:.1%} (it may be {allowed:.1%})"
    return Figure(proof, f"WER {100 * (converted - source):+.1f}", sentence)


def kl_figures(found: Divergences, limit: float) -> list[Figure]:
    """The KL divergence on the data, followed by that on the cache if it was measured separately."""
    text = f"KL {show_kl(found.mean)} and {show_share(found.same_top)} same top tokens (KL may be {limit:g})"
    figures = [Figure(found.kl.proof_of_more(limit), f"KL {show_kl(found.mean)}", text)]
    if found.on_cache and (kl := found.on_cache.share) is not None:
        text = f"KL is {show_kl(kl)} while it generates with its KV cache (it may be {limit:g})"
        figures.append(Figure(found.on_cache.proof_of_more(limit * found.cache_slack), f"KL {show_kl(kl)}", text))
    return figures


def _loose_boxes(overlap: float, limit: float) -> Figure:
    shown = math.floor(1000 * overlap) / 1000
    sentence = f"its boxes overlap the source's with a mean IoU of only {shown:.3f} (needs {limit:.3f})"
    return Figure(0, f"IoU {shown:.3f}", f"{sentence}. Give it labelled pictures, which say what that costs")


def describe_class(harmed: HarmedClass) -> str:
    what = f"{'small regions of ' * harmed.small_regions}class {harmed.name}"
    giver, other = ("source", "conversion") if harmed.change is ClassChange.LOST else ("conversion", "source")
    samples = f"{harmed.samples} sample{'s' * (harmed.samples != 1)}"
    share = show_share(harmed.agreement)
    return f"{what}, which the {giver} finds in {samples}, the {other} agrees on {share} of the answers"


def _what_would_settle(samples: int) -> str:
    text = f". Chance could explain that miss, and about {samples:,} samples like these would settle it"
    if samples > MAX_SAMPLES:
        text += f". A check takes up to {MAX_SAMPLES:,}: give it more, or a tolerance if the task can bear the miss"
    return text


def _verdict(proof: float) -> Verdict:
    return Verdict.FAIL if proof >= 1 else Verdict.INCONCLUSIVE if proof else Verdict.PASS


def _rounded_up(count: float) -> int:
    """Round up to two significant digits, since it is an estimate."""
    step = 10 ** max(int(math.log10(count)) - 1, 0)
    return int(math.ceil(count / step) * step)
