"""The one figure that says how good a conversion is: its score where there are labels, else its agreement, else dB."""

import math
from collections.abc import Sequence
from enum import Enum, auto

from paritop.history.changes import CEILING_DB
from paritop.results import Result, Score, TaskResult, Tolerance
from paritop_tui.formatting.numbers import decibels
from paritop_tui.formatting.snr import lowest_db
from paritop_tui.formatting.task import points, score_line, scores_of
from paritop_tui.formatting.text import printable
from paritop_tui.formatting.units import share


class Measure(Enum):
    """The most telling first. Of each, more is better."""

    SCORE = auto()
    AGREEMENT = auto()
    SNR = auto()

    def of(self, result: Result) -> float | None:
        if self is Measure.SNR:
            return lowest_db(result)
        if result.task is None:
            return None
        return result.task.converted_score if self is Measure.SCORE else result.task.agreement

    @property
    def best(self) -> float:
        """More than this is no better."""
        return CEILING_DB if self is Measure.SNR else 1.0

    def text(self, result: Result) -> str:
        """In at most 6 columns, under `title`. Empty if the result lacks it."""
        if (figure := self.of(result)) is None:
            return ""
        return decibels(figure) if self is Measure.SNR else share(figure)

    def title(self, results: Sequence[Result]) -> str:
        if self is not Measure.SCORE:
            return "same" if self is Measure.AGREEMENT else "dB"
        names = (each.task.score_name for each in reversed(results) if each.task)
        return printable(next(filter(None, names), "score"))


def measure_of(saves: Sequence[Result]) -> Measure:
    """The most telling one that the last of them with any figure has."""
    found = (measure for each in reversed(saves) for measure in Measure if measure.of(each) is not None)
    return next(found, Measure.SNR)


def closeness(result: Result) -> tuple[float, float, float]:
    """For sorting, with the furthest from its source first."""
    task, snr = result.task, lowest_db(result)
    score = worst_score(task) if task else None
    agreement = task.agreement if task and task.agreement is not None else 1
    return -_loss(score) if score else 0, agreement, math.inf if snr is None else snr


def worst_score(task: TaskResult) -> Score | None:
    """The one that loses most. The main one, if none loses more."""
    return max(scores_of(task), key=_loss, default=None)


def _loss(score: Score) -> float:
    return max(round(score.source - score.converted, 3), 0)


def points_between(before: float, after: float) -> float:
    """Of two shares as they are shown."""
    return float(points(before, after))


def deciding_task_rule(result: Result) -> Tolerance | None:
    """The task rule's account, if the result's headline is a figure of its task."""
    tolerances = (each.tolerance for each in result.outputs if each.headline == result.headline)
    return next((each for each in tolerances if each and each.rule == "task"), None)


def telling_figure(result: Result) -> str:
    """Its headline. With labels, a pass gives its worst score, which says more than the agreement."""
    if not (score := result.task and worst_score(result.task)):
        return result.headline
    if deciding_task_rule(result):
        return score_line(score) if result.passed else result.headline
    return f"{result.headline} · {score_line(score)}"
