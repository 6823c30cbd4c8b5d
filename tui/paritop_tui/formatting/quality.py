"""The one figure that says how good a conversion is: KL for a decoder, else its score, its agreement or dB."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum, auto

from paritop.history.changes import CEILING_DB, FLOORS
from paritop.results import Result, Score, TaskResult, Tolerance
from paritop_tui.formatting.language import DIVERGENCE, SAME_TOP, SPECTRA, LanguageFigure
from paritop_tui.formatting.numbers import decibels
from paritop_tui.formatting.snr import lowest_db
from paritop_tui.formatting.task import points, score_line, scores_of
from paritop_tui.formatting.units import share

_FARTHEST = 10.0
"""A KL divergence or a spectral distance at which nothing of the source is left."""


class MeasureKind(IntEnum):
    """The kinds of measure, the most informative first."""

    DISTANCE = auto()
    SCORE = auto()
    AGREEMENT = auto()
    SNR = auto()


@dataclass(frozen=True)
class Measure:
    """A figure of quality, for which higher is better."""

    kind: MeasureKind
    title: str
    is_main: bool = True
    """The main score is known by its place, since releases have named it differently."""
    distance: LanguageFigure | None = None
    """Less of this is better, so the measure is how far it lies towards its floor, on a logarithmic scale."""

    def of(self, result: Result) -> float | None:
        if self.distance:
            if (distance := self.distance.of(result)) is None:
                return None
            floor = FLOORS[self.distance.key]
            return math.log(max(distance, floor) / _FARTHEST, floor / _FARTHEST) if distance < _FARTHEST else 0.0
        if self.kind is MeasureKind.SNR:
            return lowest_db(result)
        if self.kind is MeasureKind.AGREEMENT:
            return result.task.agreement if result.task else None
        return score.converted if (score := self.score(result)) else None

    def score(self, result: Result) -> Score | None:
        scores = scores_of(result.task) if result.task and self.kind is MeasureKind.SCORE else ()
        return next((each for each in scores if self.is_main or each.name == self.title), None)

    @property
    def best(self) -> float:
        """The value beyond which higher is no better."""
        return CEILING_DB if self.kind is MeasureKind.SNR else 1.0

    def text(self, result: Result) -> str:
        """A result's figure in at most 7 columns, to stand under `title`. Empty if the result lacks it."""
        if self.distance:
            return self.distance.text(result)
        if (figure := self.of(result)) is None:
            return ""
        return decibels(figure) if self.kind is MeasureKind.SNR else share(figure)


SCORE, AGREEMENT = Measure(MeasureKind.SCORE, "score"), Measure(MeasureKind.AGREEMENT, "same")
SNR = Measure(MeasureKind.SNR, "dB")


def measure_of(results: Sequence[Result]) -> Measure:
    """The most informative measure that any of the results has. Of several scores, the one with the largest loss."""
    for figure in DIVERGENCE, SPECTRA:
        if any(figure.of(each) is not None for each in results):
            return Measure(MeasureKind.DISTANCE, figure.title, distance=figure)
    tasks = [each.task for each in reversed(results) if each.task]
    scores = [(score, not place) for task in tasks for place, score in enumerate(scores_of(task))]
    if not scores:
        return AGREEMENT if any(task.agreement is not None for task in tasks) else SNR
    worst, is_main = max(scores, key=lambda each: _loss(each[0]))
    return Measure(MeasureKind.SCORE, (scores[0][0] if is_main else worst).name, is_main)


def measure_of_saves(saves: Sequence[Result]) -> Measure:
    """The measure for a cell's saves. The last that ran decides the kind, since the data may have been taken away."""
    kind = measure_of([each for each in saves if each.outputs][-1:]).kind
    return measure_of([each for each in saves if measure_of([each]).kind is kind])


def closeness(result: Result) -> tuple[float, float, float]:
    """A sort key that puts the conversion that is furthest from its source first."""
    task, snr = result.task, lowest_db(result)
    score = worst_score(task) if task else None
    agreement = task.agreement if task and task.agreement is not None else 1
    if (measure := measure_of([result])).distance:
        agreement = measure.of(result) or 0
    return -_loss(score) if score else 0, agreement, math.inf if snr is None else snr


def worst_score(task: TaskResult) -> Score | None:
    """The score that loses most, or the main one if none loses more."""
    return max(scores_of(task), key=_loss, default=None)


def _loss(score: Score) -> float:
    return max(round(score.source - score.converted, 3), 0)


def points_between(before: float, after: float) -> float:
    """The difference in percentage points between two shares as they are shown."""
    return float(points(before, after))


def deciding_task_rule(result: Result) -> Tolerance | None:
    """The task rule's account, if the result's headline is a figure of its task."""
    tolerances = (each.tolerance for each in result.outputs if each.headline == result.headline)
    return next((each for each in tolerances if each and each.rule == "task"), None)


def telling_figure(result: Result) -> str:
    """A result's headline. With labels, a pass gives its worst score, which says more than the agreement."""
    if same_top := SAME_TOP.text(result):
        return result.headline and f"{result.headline} · {same_top} {SAME_TOP.title}"
    if not (score := result.task and worst_score(result.task)):
        return result.headline
    if deciding_task_rule(result):
        return score_line(score) if result.passed else result.headline
    return f"{result.headline} · {score_line(score)}"
