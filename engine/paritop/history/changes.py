"""Whether one result is better or worse than another, and where."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum

from paritop.metrics.shown import NO_KL, show_kl, show_share
from paritop.results import OutputResult, Reason, Result, Verdict

MARGIN_DB = 0.5
"""A smaller difference is no change."""
TASK_MARGIN = 0.001
"""A smaller difference in a task's agreement or its score is no change."""
AGREEMENT, MAIN_SCORE = "agreement", "score"
"""Keys of `task_figures`. The further scores go by their own names."""
KL, SPECTRAL_DISTANCE, WORD_ERRORS = "kl", "spectral_distance_db", "wer"
ERRORS = {KL: "KL divergence", SPECTRAL_DISTANCE: "spectral distance", WORD_ERRORS: "word error rate"}
"""The keys and the names of the figures for which lower is better. They are no shares, and may be above 1."""
FLOORS = {KL: NO_KL, SPECTRAL_DISTANCE: 0.01}
"""Values below these count as zero. Both figures span decades, so a change in them is a ratio."""
MARGIN_RATIO = 10 ** (MARGIN_DB / 10)
"""KL grows with the error's power, so its margin is that of the decibels: 12%."""
LARGEST_ERROR = 999.0
"""The cap on an error, which also stands for one that is infinite or NaN."""
CEILING_DB = 100.0
"""Above this there is only float32's rounding, which differs from one processor to the next."""
_VERDICT_RANKS = {Verdict.ERROR: 0, Verdict.FAIL: 1, Verdict.INCONCLUSIVE: 2, Verdict.PASS: 3}


class Direction(StrEnum):
    BETTER = "better"
    WORSE = "worse"
    SAME = "same"


@dataclass(frozen=True)
class SnrChange:
    """One output or layer, in dB. Infinity is exact, minus infinity is broken, and None is absent on that side."""

    name: str
    before: float | None
    after: float | None

    @property
    def delta_db(self) -> float | None:
        if self.before is None or self.after is None:
            return None
        before, after = min(self.before, CEILING_DB), min(self.after, CEILING_DB)
        return 0.0 if before == after else after - before

    @property
    def direction(self) -> Direction:
        delta = round(self.delta_db or 0.0, 6)
        return Direction.SAME if abs(delta) < MARGIN_DB else Direction.BETTER if delta > 0 else Direction.WORSE


@dataclass(frozen=True, kw_only=True)
class ResultChanges:
    direction: Direction
    lowest: SnrChange
    """The worst output before against the worst output after."""
    outputs: tuple[SnrChange, ...]
    layers: tuple[SnrChange, ...]
    """The change at each layer that both results have, in the error that has built up until there."""
    own_layers: tuple[SnrChange, ...]
    """The change in the error that each of those layers adds itself."""
    same_inputs: bool
    """Whether both results had the same inputs. If not, a small difference may be chance."""


def is_about_the_models(result: Result) -> bool:
    """Whether a result belongs in the history. One that was skipped, cancelled or not approved does not."""
    return result.verdict is not Verdict.SKIPPED and result.reason not in (Reason.UNAPPROVED, Reason.CANCELLED)


def compare_results(before: Result, after: Result) -> ResultChanges:
    """Compare two results. The verdict decides first, and then the task. Of outputs, the worst one decides."""
    old, new = (
        {each.source: snr for each in result.outputs if (snr := output_snr_db(each)) is not None}
        for result in (before, after)
    )
    outputs = tuple(SnrChange(name, old.get(name), new.get(name)) for name in new | old)
    lowest = SnrChange("", min(old.values(), default=None), min(new.values(), default=None))
    moves = {change.direction for change in outputs}
    by_task = task_directions(task_figures(before), task_figures(after))
    if Verdict.SKIPPED in (before.verdict, after.verdict):
        direction = Direction.SAME
    elif before.verdict is not after.verdict:
        direction = (
            Direction.BETTER if _VERDICT_RANKS[after.verdict] > _VERDICT_RANKS[before.verdict] else Direction.WORSE
        )
    elif by_task:
        others = {each.direction for each in outputs if after.task and each.name not in after.task.outputs}
        direction = _worst({*by_task.values(), *(others & {Direction.WORSE})})
    elif Direction.WORSE in moves and lowest.direction is not Direction.BETTER:
        direction = Direction.WORSE
    else:
        direction = Direction.BETTER if Direction.BETTER in moves else Direction.SAME
    return ResultChanges(
        direction=direction,
        lowest=lowest,
        outputs=outputs,
        layers=_layer_changes(*({layer.source: layer.snr_db for layer in each.layers} for each in (before, after))),
        own_layers=_layer_changes(
            *({layer.source: layer.own_snr_db for layer in each.layers} for each in (before, after))
        ),
        same_inputs=_what_was_fed(before) == _what_was_fed(after),
    )


def of_outputs(before: Result, after: Result) -> ResultChanges:
    """Compare two results without their layers, of which there may be thousands."""
    return compare_results(replace(before, layers=()), replace(after, layers=()))


def _what_was_fed(result: Result) -> object:
    """A key for the inputs that the source got. How a conversion names or lays them out does not matter."""
    data = result.data and (result.data.name, result.data.preprocessing)
    return result.seed, result.samples, data, [(each.source, each.shape, each.values) for each in result.inputs]


def _worst(directions: set[Direction]) -> Direction:
    return next((each for each in (Direction.WORSE, Direction.BETTER) if each in directions), Direction.SAME)


def task_figures(result: Result) -> dict[str, float]:
    """The task's figures that decide better and worse, scores first. One that beats the source's is capped at it."""
    if (task := result.task) is None:
        return {}
    figures = {}
    if task.converted_score is not None and task.source_score is not None:
        figures[MAIN_SCORE] = min(task.converted_score, task.source_score)
    figures |= {each.name: min(each.converted, each.source) for each in task.scores[1:]}
    if task.agreement is not None:
        figures[AGREEMENT] = task.agreement
    errors = {key: max(task.figures[key], floor) for key, floor in FLOORS.items() if key in task.figures}
    if "converted_wer" in task.figures:
        errors[WORD_ERRORS] = max(task.figures["converted_wer"], task.figures.get("source_wer", 0))
        figures.pop(MAIN_SCORE, None)  # The score only repeats the word error rate.
    errors = {key: float(f"{each:.4g}") if each < LARGEST_ERROR else LARGEST_ERROR for key, each in errors.items()}
    return errors | {name: round(figure, 4) for name, figure in figures.items()}


def show_figure(key: str, figure: float) -> str:
    """Format one of `task_figures`, in at most 7 columns."""
    if key == KL:
        return show_kl(figure)
    return f"{figure:.{int(figure < 9.995) + 1}f} dB" if key == SPECTRAL_DISTANCE else show_share(figure)


def figure_name(key: str, result: Result) -> str:
    """What the user calls one of `task_figures`."""
    if key != MAIN_SCORE or not (task := result.task):
        return ERRORS.get(key, key)
    return task.scores[0].name if task.scores else task.score_name


def task_directions(before: Mapping[str, float], after: Mapping[str, float]) -> dict[str, Direction]:
    """Whether each figure that both have is better, worse or the same.

    The score matters most: the agreement may fall by as much as that rises. Beside a distance the agreement is left
    out, since a few tokens that are nearly tied move it by chance.
    """
    steps = {name: _gain(name, before[name], after[name]) for name in after if name in before}
    if steps.keys() & FLOORS.keys():
        steps.pop(AGREEMENT, None)
    if AGREEMENT in steps and -steps.get(MAIN_SCORE, 0) <= steps[AGREEMENT] < 0:
        steps[AGREEMENT] = 0
    return {
        name: Direction.SAME if abs(step) < TASK_MARGIN else Direction.BETTER if step > 0 else Direction.WORSE
        for name, step in steps.items()
    }


def _gain(key: str, before: float, after: float) -> float:
    if key in FLOORS:
        return (before > after * MARGIN_RATIO) - (after > before * MARGIN_RATIO)
    return round(before - after if key in ERRORS else after - before, 6)


def output_snr_db(output: OutputResult) -> float | None:
    """Its signal-to-noise ratio, or minus infinity if it is missing, misshapen or NaN where the source is not."""
    metrics = output.metrics
    if output.verdict is Verdict.FAIL and (metrics is None or output.reason is Reason.NOT_FINITE):
        return -math.inf
    if metrics is None:
        return None
    return math.inf if metrics.max_abs == 0 else metrics.snr_db


def _layer_changes(before: Mapping[str, float | None], after: Mapping[str, float | None]) -> tuple[SnrChange, ...]:
    changes = (SnrChange(name, before.get(name), snr) for name, snr in after.items())
    return tuple(change for change in changes if change.delta_db is not None)
