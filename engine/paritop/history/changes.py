"""Whether one result is better or worse than another, and where."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from paritop.results import OutputResult, Reason, Result, Verdict

MARGIN_DB = 0.5
"""A smaller difference is no change."""
TASK_MARGIN = 0.001
"""The same, for a task's agreement and its score."""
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
    """Those that both results have, with the error that has built up until each."""
    own_layers: tuple[SnrChange, ...]
    """The same, with only what each adds itself."""
    same_inputs: bool
    """If not, a small difference may be chance."""


def is_about_the_models(result: Result) -> bool:
    """A check that was skipped, cancelled or not approved is no step in their history."""
    return result.verdict is not Verdict.SKIPPED and result.reason not in (Reason.UNAPPROVED, Reason.CANCELLED)


def compare_results(before: Result, after: Result) -> ResultChanges:
    """The verdict decides first, and then the task. Where outputs move both ways, the worst one decides."""
    old, new = (
        {each.source: snr for each in result.outputs if (snr := output_snr_db(each)) is not None}
        for result in (before, after)
    )
    outputs = tuple(SnrChange(name, old.get(name), new.get(name)) for name in new | old)
    lowest = SnrChange("", min(old.values(), default=None), min(new.values(), default=None))
    moves = {change.direction for change in outputs}
    same_inputs = (before.seed, before.samples, before.inputs) == (after.seed, after.samples, after.inputs)
    if Verdict.SKIPPED in (before.verdict, after.verdict):
        direction = Direction.SAME
    elif before.verdict is not after.verdict:
        direction = (
            Direction.BETTER if _VERDICT_RANKS[after.verdict] > _VERDICT_RANKS[before.verdict] else Direction.WORSE
        )
    elif (by_task := task_direction(task_figures(before), task_figures(after))) and same_inputs:
        others = {each.direction for each in outputs if after.task and each.name not in after.task.outputs}
        direction = Direction.WORSE if Direction.WORSE in others else by_task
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
        same_inputs=same_inputs,
    )


def task_figures(result: Result) -> dict[str, float]:
    """Those that better and worse go by. A score above the source's is luck, and counts as the source's."""
    if (task := result.task) is None or task.agreement is None:
        return {}
    if task.converted_score is None or task.source_score is None:
        return {"agreement": round(task.agreement, 4)}
    return {"agreement": round(task.agreement, 4), "score": round(min(task.converted_score, task.source_score), 4)}


def task_direction(before: Mapping[str, float], after: Mapping[str, float]) -> Direction | None:
    """It is worse if either figure falls. None if the two have no figure in common."""
    steps = [after[name] - before[name] for name in before.keys() & after.keys()]
    if not steps:
        return None
    return (
        Direction.WORSE
        if min(steps) <= -TASK_MARGIN
        else Direction.BETTER
        if max(steps) >= TASK_MARGIN
        else Direction.SAME
    )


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
