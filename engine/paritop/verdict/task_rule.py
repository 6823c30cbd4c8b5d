"""The `task` rule: the agreement, the score and each class are held against their limits.

A figure that meets its limit passes, and one that misses it by more than chance explains fails. Between those the data
is too little to tell.
"""

import math
from dataclasses import dataclass, replace

from paritop.config.schema import TaskTolerance
from paritop.metrics.decibels import show_share
from paritop.results import ClassChange, HarmedClass, TaskResult, Tolerance, Verdict
from paritop.settings import MAX_SAMPLES
from paritop.verdict.chance import Tally
from paritop.verdict.class_rule import ClassTallies, judge_classes
from paritop.verdict.limits import CLASS_SLACK

_ROUNDING = 1e-9


@dataclass(frozen=True)
class TaskTallies:
    """What each sample adds to a task's figures."""

    agreement: Tally
    score: Tally | None = None
    """The conversion's, out of the source's."""
    classes: ClassTallies = ClassTallies()  # noqa: RUF009


@dataclass(frozen=True, kw_only=True)
class TaskOutcome:
    verdict: Verdict
    headline: str
    message: str
    tolerance: Tolerance
    task: TaskResult
    """With the classes that suffer, and the samples that are needed."""


def judge_task(task: TaskResult, tallies: TaskTallies, rule: TaskTolerance) -> TaskOutcome:
    assert task.agreement is not None
    same = f"{math.floor(100 * task.agreement + _ROUNDING)}% same"
    proofs = [(tallies.agreement.proof_of_less(rule.agreement), same)]
    text = f"{task.summary}: the agreement is {show_share(task.agreement)} (needs {100 * rule.agreement:g}%)"
    if tallies.score and task.source_score is not None and task.converted_score is not None:
        proof = tallies.score.proof_of_less(rule.score)
        proofs.append((proof, f"{100 * (task.converted_score - task.source_score):.1f} pts"))
        text += f", and its {task.score_name} is {show_share(task.converted_score)} against the source's "
        text += show_share(task.source_score) + f" (needs {show_share(rule.score * task.source_score)})" * (proof > 0)
    class_limit = max(rule.agreement - CLASS_SLACK, 0) if rule.class_agreement is None else rule.class_agreement
    harmed = judge_classes(tallies.classes, class_limit, 1 - rule.agreement)
    if harmed:
        worst = harmed[0][0]
        proofs.append((max(proof for _, proof in harmed), f"class {worst.change}"))
        text += f". {'But for' if max(proofs[:-1])[0] == 0 else 'For'} {describe_class(worst)}"
        text += f" (a class needs {100 * class_limit:.4g}%)"

    strongest = max(proof for proof, _ in proofs)
    verdict = _verdict(strongest)
    needed = _rounded_up(task.samples / strongest) if verdict is Verdict.INCONCLUSIVE else None
    return TaskOutcome(
        verdict=verdict,
        headline=next(headline for proof, headline in proofs if _verdict(proof) is verdict),
        message=text + (_what_would_settle(needed) if needed else ""),
        tolerance=Tolerance(rule="task", limit=rule.agreement, tightest=task.agreement, description=text),
        task=replace(task, harmed_classes=tuple(each for each, _ in harmed), samples_needed=needed),
    )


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
    """To two digits, since it is an estimate."""
    step = 10 ** max(int(math.log10(count)) - 1, 0)
    return int(math.ceil(count / step) * step)
