"""The `task` rule: enough of the answers must stay the same, and enough of the source's score must be left."""

import math

from paritop.config.schema import TaskTolerance
from paritop.metrics.decibels import show_share
from paritop.results import TaskResult, Tolerance
from paritop.verdict.outcome import RuleOutcome

_ROUNDING = 1e-9


def judge_task(task: TaskResult, rule: TaskTolerance) -> RuleOutcome:
    assert task.agreement is not None
    agrees = task.agreement >= rule.agreement - _ROUNDING
    parts = [f"{task.summary}: the agreement is {show_share(task.agreement)} (needs {100 * rule.agreement:g}%)"]
    headline, scores = f"{math.floor(100 * task.agreement + _ROUNDING)}% same", True
    if task.source_score is not None and task.converted_score is not None:
        least = rule.score * task.source_score
        scores = task.converted_score >= least - _ROUNDING
        parts.append(
            f"its {task.score_name} is {show_share(task.converted_score)} against the source's "
            f"{show_share(task.source_score)}" + (f" (needs {show_share(least)})" if not scores else "")
        )
        if agrees and not scores:
            headline = f"{100 * (task.converted_score - task.source_score):.1f} pts"
    text = ", and ".join(parts)
    tolerance = Tolerance(rule="task", limit=rule.agreement, tightest=task.agreement, description=text)
    return RuleOutcome(agrees and scores, headline, text, tolerance)
